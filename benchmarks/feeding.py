"""Whether JPEG files reach a GPU as fast as it trains: whole jobs, against the same jobs on one ready-made batch."""

from collections.abc import Iterator
from functools import cache
from itertools import repeat
from unittest import mock

from benchmarks.epoch import job_rows
from benchmarks.inputs import Inputs
from benchmarks.timing import passes, race, show
from cropmill.data.loading.loader import Batch, Loader
from cropmill.training.devices import best_accelerator

BATCH, BATCHES = 256, 60


def run(inputs: Inputs) -> None:
    photos, device = inputs.copies("many", inputs.originals, BATCH * BATCHES), best_accelerator()
    words = [
        "data=folder",
        f"data.root='{photos}'",
        f"data.batch_size={BATCH}",
        "data.val_fraction=0",
        "data.cache=none",
    ]
    words += ["optim=sgd", "model.pretrained=false", "trainer.max_epochs=3", f"data.threads={inputs.threads}"]
    words += ["data.recipe.standard=true", "aug=resized_crop", f"trainer.log_every_n_steps={BATCHES}"]
    show("Batches alone", race({"from files": passes(inputs.load(*words, device=device).train_dataloader())}, 1))

    def rate(*more: str) -> float:
        """After the first epoch, which tunes the convolutions."""
        _, *later = (row["images_per_second"] for row in job_rows([*words, *more]) if "images_per_second" in row)
        return len(later) / sum(1 / own for own in later)

    first_batch = cache(lambda loader, real=Loader.__iter__: next(real(loader)))

    def ready_made(loader: Loader) -> Iterator[Batch]:
        return repeat(first_batch(loader), len(loader))

    for name in (name for name in ("resnet18", "resnet50") if inputs.only in name):
        rates = {"from files": rate(f"model={name}")}
        with mock.patch.object(Loader, "__iter__", ready_made):
            rates["ready-made"] = rate(f"model={name}")
        title = f"{name} at 224 px, batches of {BATCH}, fed by {inputs.threads} threads"
        show(title, rates, [("from files", "ready-made", 0.95)])
