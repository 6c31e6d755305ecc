"""The work of `export int8=true`: quantise on training images, and judge the result on the validation images."""

from pathlib import Path

import numpy as np
import torch

from cropmill.augment.random import keys_of, mix
from cropmill.console import percent, say, tracked
from cropmill.data.loading.loader import Loader
from cropmill.data.loading.order import Order
from cropmill.data.loading.side_by_side import side_by_side
from cropmill.data.split import Split
from cropmill.errors import UserError
from cropmill.jobs.own_splits import own_data, own_splits
from cropmill.jobs.scoring import cpu_batch_size
from cropmill.launch.job import Job
from cropmill.models.int8.quantise import IMAGES, quantise
from cropmill.runs.onnx_model import OnnxNetwork, weights_beside
from cropmill.runs.trained import Trained
from cropmill.system import usable_cores
from cropmill.training.inputs import files_read
from cropmill.training.task import task_of

MOST_LOST = 0.01  # of the task's headline figure
TITLES = {"top1": "top-1", "map": "mAP"}


class Int8:
    def __init__(self, job: Job, trained: Trained) -> None:
        """Finds the images, so that what is amiss with them is said before the slow work."""
        self._spec, self._task, self._threads = trained.spec, task_of(trained.spec), usable_cores()
        data = own_data(job, trained)
        dataset = own_splits(job, trained, data, self._threads)
        self._train, self._val = dataset.splits["train"], dataset.splits["val"]
        self.files = files_read(data, dataset)
        for note in dataset.notes:
            say(f"note: {note}")

    def replace(self, path: Path) -> dict[str, str]:
        """The float model at `path` becomes an int8 one. Gives what the user should know of it."""
        images, before = self._calibration_images(), self._score(path, "Scoring float32")
        quantised = path.with_name(f"{path.name}.int8")
        layers, of, error = quantise(path, quantised, images)
        weights_beside(path).unlink(missing_ok=True)
        quantised.replace(path)
        after = self._score(path, "Scoring int8")
        scores = (
            f"{TITLES[self._task.headline]} {percent(before)} in float32 and {percent(after)} in int8, "
            f"on {len(self._val):,} images"
        )
        if not round(before - after, 9) <= MOST_LOST:
            raise UserError(
                f"int8 loses {100 * (before - after):.2f} points on validation ({scores}), and the limit is "
                f"{100 * MOST_LOST:g}, so it wasn't kept. Leave out int8=true."
            )
        return {
            "int8": f"{layers} of {of} layers, calibrated on {len(images):,} training images; "
            f"the logits' error is {error:.1%} of their spread",
            "val": scores,
        }

    def _loader(self, split: Split) -> Loader:
        pipeline = self._spec.preprocessing.pipeline(split.image_size, split.channels)
        return Loader(Order(split, cpu_batch_size(pipeline.size), train=False), pipeline, threads=self._threads)

    def _calibration_images(self) -> torch.Tensor:
        """A random sample, in random order, and the same each time."""
        rows = self._train.rows[mix(keys_of(8), self._train.rows).argsort()[:IMAGES]]
        images = torch.cat([batch.images for batch in self._loader(self._train.only(np.sort(rows)))])
        return images[rows.argsort().argsort()].contiguous()

    def _score(self, path: Path, description: str) -> float:
        loader, scores = self._loader(self._val), self._task.scores(is_test=True)
        for batch, logits in tracked(side_by_side(OnnxNetwork(path), loader), len(loader), description):
            scores.update(logits, batch.labels, batch.indices)
        return float(scores.outcomes().summary()[self._task.headline])
