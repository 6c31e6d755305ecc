"""The work of `cropmill evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback
from rich.progress import MofNCompleteColumn
from torch import Tensor, nn

from cropmill.augment.preprocessing import Preprocessing
from cropmill.data.dataset import Dataset, read_splits, without_damage
from cropmill.data.split import Split
from cropmill.errors import UserError, closest
from cropmill.plugins import findable, refuse_untrusted
from cropmill.progress import bar
from cropmill.ranks import is_first_rank
from cropmill.runs import summary
from cropmill.runs.job import Job
from cropmill.runs.predictions import prediction, prediction_file
from cropmill.runs.report import worst_mistakes, write_report
from cropmill.runs.trained import Trained, scoring_batch_size
from cropmill.settings import DataSettings, Settings
from cropmill.terminal import facts, say
from cropmill.training.datamodule import ImageData
from cropmill.training.hardware import Hardware
from cropmill.training.inputs import open_dataset, source_of
from cropmill.training.module import Classifier
from cropmill.training.scores import Outcomes

MOST_OBLONG = 2  # rectangular evaluation crops what is longer than this many times its width
SHAPE_STEPS = 7  # between a square and that


def work(job: Job) -> None:
    trained = Trained.for_job(job, Settings.of(job.config))
    is_own_data = _adopt_own_data(job, trained)
    settings = Settings.of(job.config)
    hardware = Hardware.choose(replace(settings.trainer, precision=settings.test.precision))
    hardware.take()
    threads = settings.data.threads or hardware.cores
    with findable(job.config, job.config_dir):
        name, dataset = _split_to_score(settings.data, job.config["split"], is_own_data, threads)
    restrict, preprocessing = settings.data.recipe.only_own_classes, trained.card.preprocessing
    split = _matched(trained, dataset.first, restrict)
    size = preprocessing.pipeline().size
    batch_size = scoring_batch_size(job, settings.data, size, hardware.accelerator, hardware.ranks)
    settings = replace(settings, data=replace(settings.data, eval_batch_size=batch_size))
    data = ImageData(settings, Dataset(None, None, split), preprocessing, "cpu", threads)
    data.scored = _by_shape(split, preprocessing) if job.config["rectangular"] else [(split, preprocessing)]
    network = trained.for_scoring(own.pipeline().size for _, own in data.scored)
    if restrict:
        network = _Among(network, trained.card.classes, split.classes)
    height, width = data.eval_pipeline.size
    facts(
        {
            "model": f"{trained.card.architecture.name}, {trained.weights} weights, {len(split.classes):,} classes",
            "data": f"{split.origin}: {len(split):,} {name} images at {height}×{width}"
            + (" or longer" if len(data.scored) > 1 else ""),
            "device": hardware,
        }
    )
    for line in dataset.remarks():
        say(line)

    module = Classifier(network, settings)
    with bar(MofNCompleteColumn()) as progress:
        task = progress.add_task("Scoring", total=len(split))
        advance = Callback()
        advance.on_test_batch_end = lambda *args: progress.advance(task, len(args[3].labels) * hardware.ranks)  # type: ignore[method-assign]
        hardware.trainer(settings.trainer, callbacks=[advance]).test(module, datamodule=data, verbose=False)
    if is_first_rank():
        _conclude(
            job, split, module.outcomes["raw"], {"split": name, "weights": trained.weights, "tta": settings.test.tta}
        )


def _adopt_own_data(job: Job, trained: Trained) -> bool:
    """Without `data=`, the checkpoint's own dataset is meant, with any `data.` keys that were given."""
    stored, chosen = trained.card.data, job.config["data"]
    is_same = all(stored.get(key) == chosen[key] for key in ("_target_", "root"))
    if job.was_given("data") and not is_same:
        return False
    if not stored:
        raise UserError("there is no dataset to score on. Add one, such as data=imagenet.")
    if not is_same:
        refuse_untrusted({"data": stored}, str(job.config["ckpt"]), job.config["trust"], job.config_dir)
    given = {key: value for key, value in chosen.items() if job.was_given(f"data.{key}")}
    job.config["data"] = stored | {"mirror": None} | given  # a stranger's file doesn't choose whom we contact
    return True


def _split_to_score(data: DataSettings, wanted: str | None, is_own_data: bool, threads: int) -> tuple[str, Dataset]:
    """Only that split is read, unless it is the hold-out, which the training images decide."""
    source, names = cache(source_of(data)), [wanted] if wanted else ["test", "val", "train"]
    for name in names:
        if (name == "test" or not is_own_data) and (split := source(name)):
            dataset = read_splits({"test": split}.get, data.classes)
            return name, without_damage(dataset, data.on_error, threads)
    if wanted != "test" and (is_own_data or wanted == "val"):
        splits = open_dataset(data, threads, source).splits
        if (name := wanted or "val") in splits:
            return name, Dataset(None, None, splits[name])
        if not wanted:
            raise UserError(
                f"{splits['train'].origin} has only the images that were trained on. Add split=train, or another data=."
            )
    kind = f"labelled {wanted}" if wanted else "labelled"
    raise UserError(f"there are no {kind} images in {data.root}. Check data.root and split.")


class _Among(nn.Module):
    """Only some of a network's logits."""

    def __init__(self, network: nn.Module, classes: Sequence[str], kept: Sequence[str]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("kept", torch.tensor([classes.index(name) for name in kept]))

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images).index_select(1, self.get_buffer("kept"))


def _matched(trained: Trained, split: Split, restrict: bool) -> Split:
    """Classes are matched by name."""
    known = set(trained.card.classes)
    for name, count in zip(split.classes, split.class_counts, strict=True):
        if count and name not in known:
            raise UserError(
                f"{split.origin} has the class '{name}', which the model doesn't know{closest(name, known)}. "
                "Rename it, choose the shared classes with data.classes, or use another dataset."
            )
    shared = [name for name in split.classes if name in known]
    return split.relabelled(shared if restrict else trained.card.classes)


def _by_shape(split: Split, preprocessing: Preprocessing) -> list[tuple[Split, Preprocessing]]:
    """Groups of similar shape. The short side is as usual, and the long side grows in steps of a seventh of it."""
    photos, side = split.photos, min(preprocessing.target.size)
    sizes = np.array([photos.size(row) for row in split.rows.tolist()])
    oblong = np.minimum(sizes / sizes.min(1, keepdims=True), MOST_OBLONG)
    shapes = side + np.floor((oblong - 1) * SHAPE_STEPS + 1e-9).astype(np.int64) * (side // SHAPE_STEPS)
    return [
        (split.only(split.rows[(shapes == shape).all(1)]), preprocessing.resized((int(shape[0]), int(shape[1]))))
        for shape in np.unique(shapes, axis=0)
    ]


def _conclude(job: Job, split: Split, outcomes: Outcomes, about: dict[str, Any]) -> None:
    folder, names, photos = job.folder, np.array(split.classes, object), split.photos
    result = {"test": outcomes.summary(), **about}
    with prediction_file(folder.path / "predictions.csv") as add:
        rows = zip(outcomes.indices.tolist(), outcomes.best, outcomes.probabilities, outcomes.labels, strict=True)
        add(
            [
                prediction(photos.name(i), names[best], chances) | {"true_label": names[label]}
                for i, best, chances, label in rows
            ]
        )
    write_report(job, result, about["split"], outcomes, split.classes, worst_mistakes(split, outcomes), [])
    folder.write_config(job.config)
    folder.set_status("finished", **result)
    summary.show_scores(result)
    say(f"Results: {folder.shown}")
