"""Whether a run that is stopped and resumed ends with the same bits as one that isn't, on the best device there is."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import torch

from benchmarks.inputs import Inputs
from benchmarks.kills import start_training
from cropmill.console import say, table
from cropmill.runs.folder import RunFolder

RUN = "data=fake data.count=4096 aug=pad_crop model=resnet20 model.drop_path=0.1 logger=csv"
EPOCHS = 12
CHOICES = {"by default": (), "+trainer.deterministic=true": ("+trainer.deterministic=true",)}


def _weights(path: Path, words: tuple[str, ...], is_stopped: bool) -> torch.Tensor:
    folder, process = RunFolder(path), start_training(*RUN.split(), *words, f"hydra.run.dir={path}")
    if is_stopped:
        while not folder.last.exists() and process.poll() is None:
            time.sleep(0.01)
        process.terminate()
        process.wait()
        assert folder.status == "interrupted"
        process = start_training(f"resume={path}")
    assert process.wait() == 0
    return torch.cat([own.flatten() for own in torch.load(folder.last, "cpu")["state_dict"].values()])


def run(inputs: Inputs) -> None:
    length = f"trainer.max_epochs={inputs.epochs or EPOCHS}"
    with ThreadPoolExecutor(max(inputs.threads // 2, 1)) as pool:
        weights = {
            (name, kind): pool.submit(
                _weights, inputs.scratch / f"exact{number}", (length, *CHOICES[name]), kind == "resumed"
            )
            for number, (name, kind) in enumerate(product(CHOICES, ("whole", "repeated", "resumed")))
        }

    def gap(name: str, kind: str) -> str:
        largest = (weights[name, kind].result() - weights[name, "whole"].result()).abs().max()
        return f"{largest:.2g}" if largest else "identical"

    say("\nThe largest difference in any weight, from an undisturbed run of ResNet-20")
    table(["", "run again", "resumed"], [(name, gap(name, "repeated"), gap(name, "resumed")) for name in CHOICES])
