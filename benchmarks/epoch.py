"""A ResNet-20 epoch: cropmill's defaults, stock Lightning, and a bare loop over batches that are already made."""

import contextlib
import io
import logging
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pytorch_lightning as pl
import torch
from torch.nn.functional import cross_entropy

from benchmarks.inputs import Inputs
from benchmarks.reference import torchvision_loader
from benchmarks.timing import race_reported, show, timed
from cropmill.config.compose import compose
from cropmill.jobs import train
from cropmill.launch.job import Job
from cropmill.models.resnet import CifarResNet
from cropmill.runs.folder import RunFolder
from cropmill.runs.history import read_history
from cropmill.training.devices import native_precision
from cropmill.training.views import DTYPES

# Short epochs, in turn: the speed of a shared machine drifts by more than the 5% that is to be shown.
BATCHES, ROUNDS = 80, 2


class Stock(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = CifarResNet(10, 3)

    def training_step(self, batch: Any, batch_idx: int) -> torch.Tensor:
        loss = cross_entropy(self.network(batch[0]), batch[1])
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)


@contextlib.contextmanager
def _finished(overrides: Sequence[str]) -> Iterator[RunFolder]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        job = Job("train", folder, compose("train", [*overrides, "logger=csv"]) | {"overrides": []})
        train.work(job)
        yield job.folder


def job_result(overrides: Sequence[str]) -> dict[str, Any]:
    with _finished(overrides) as folder:
        return folder.result


def job_rows(overrides: Sequence[str]) -> list[dict[str, float]]:
    with _finished(overrides) as folder:
        return read_history(folder.metrics)


def whole_job(overrides: Sequence[str]) -> Callable[[], float]:
    """The images a second that a real job reports: with its logging, and its checkpoint at each epoch's end."""
    return lambda: job_result(overrides)["images_per_second"]


def bare_loop(network: torch.nn.Module, batches: Sequence[Any], device: str) -> Callable[[], float]:
    network = network.to(device, memory_format=torch.channels_last)
    ready = [(batch[0].to(device, memory_format=torch.channels_last), batch[1].to(device)) for batch in batches]
    optimiser = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9, weight_decay=5e-4, nesterov=True, fused=True)
    dtype = DTYPES[native_precision(device)]

    def epoch() -> int:
        for images, labels in ready:
            with torch.autocast(device, dtype, enabled=dtype != torch.float32):
                loss = cross_entropy(network(images), labels, label_smoothing=0.1)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return sum(len(labels) for _, labels in ready)

    return timed(epoch)


def one_layer(num_classes: int, **_: Any) -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, num_classes))


def step_overhead(inputs: Inputs, device: str, steps: int = 3000) -> None:
    """With a network that costs almost nothing, what is left is Lightning's loop, our callbacks and the loader."""
    words = ["data=fake", f"data.count={4 * steps}", "data.batch_size=4", "data.image_size=4", "aug=none"]
    words += [f"trainer.accelerator={device}", "model=small_cnn", f"model._target_={__name__}.one_layer"]
    batches = list(inputs.load(*words).train_dataloader())
    ours, bare = whole_job(words), bare_loop(one_layer(10), batches, device)
    milliseconds = statistics.median(4000 / ours() - 4000 / bare() for _ in range(3))
    print(f"\nA step takes {milliseconds:.2f} ms more than a bare loop's (target: under 1).")


def run(inputs: Inputs, device: str = "cpu", batches: int = BATCHES) -> None:
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    words = [
        "data=fake",
        f"data.count={128 * batches}",
        "aug=pad_crop",
        "data.compile=true",
        f"trainer.accelerator={device}",
    ]
    data = inputs.load(*words)
    loader = torchvision_loader(inputs.load(*words, "data.stride=3"))

    def stock() -> int:
        with contextlib.redirect_stdout(io.StringIO()):
            pl.Trainer(accelerator=device, devices=1, max_epochs=1, default_root_dir=inputs.scratch).fit(
                Stock(), loader
            )
        return 128 * len(loader)

    contenders = {
        "cropmill": whole_job(words),
        "bare loop": bare_loop(CifarResNet(10, 3), list(data.train_dataloader()), device),
        "stock Lightning": timed(stock),
    }
    precision = native_precision(device)
    title = f"ResNet-20, epochs of {batches} batches of 128, {precision}"
    caveat = "; the target of 2x is for hardware with bf16, which this lacks" if precision == "32-true" else ""
    show(
        title + caveat,
        race_reported(contenders, ROUNDS),
        [("cropmill", "bare loop", 0.95), ("cropmill", "stock Lightning", 2)],
    )
    step_overhead(inputs, device)
