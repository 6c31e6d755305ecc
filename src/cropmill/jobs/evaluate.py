"""The work of `cropmill evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback
from rich.progress import MofNCompleteColumn
from torch import Tensor, nn

from cropmill.augment.preprocessing import Preprocessing
from cropmill.config.idle import no_effect
from cropmill.config.idle_rules import NO_FOLDER, reads_no_folder
from cropmill.config.settings import Settings
from cropmill.config.trust import findable, refuse_untrusted
from cropmill.console import bar, facts, say
from cropmill.data.dataset import Dataset
from cropmill.data.split import Split, class_name
from cropmill.errors import UserError, closest
from cropmill.files import given_root, without_passwords
from cropmill.jobs.scoring import scoring_batch_size, trained_for
from cropmill.jobs.selection import Selection, select
from cropmill.launch.cluster import is_first_rank
from cropmill.launch.job import Job
from cropmill.reports import summary
from cropmill.reports.predictions import prediction_file, scored_rows
from cropmill.reports.run import worst_mistakes, write_report
from cropmill.runs.folder import RunFolder
from cropmill.runs.trained import Trained
from cropmill.storage.remote import was_read_before
from cropmill.training.callbacks.scoring import Scoring
from cropmill.training.datamodule import ImageData
from cropmill.training.hardware import Hardware
from cropmill.training.module import Classifier
from cropmill.training.task import task_of

MOST_OBLONG = 2  # rectangular evaluation crops what is longer than this many times its width
SHAPE_STEPS = 7  # between a square and that
LAYOUT_KEYS = ("split_folders", "label_file", "split_column", "group_column", "group_pattern", "include")


def work(job: Job) -> None:
    trained = trained_for(job, Settings.of(job.config))
    is_own_data = _adopt_own_data(job, trained)
    _adopt_task(job, trained)
    settings = Settings.of(job.config)
    hardware = Hardware.choose(replace(settings.trainer, precision=settings.test.precision))
    hardware.take()
    threads = settings.data.threads or hardware.cores
    with findable(job.config, job.config_dir):
        selection = select(job, settings.data, trained, is_own_data, threads)
    dataset, name = selection.dataset, selection.name
    restrict, preprocessing = settings.data.recipe.only_own_classes, trained.spec.preprocessing
    split = _matched(trained, dataset.first, restrict)
    size = preprocessing.pipeline().size
    batch_size = scoring_batch_size(job, settings.data, size, hardware.accelerator, hardware.ranks)
    settings = replace(settings, data=replace(settings.data, eval_batch_size=batch_size))
    data = ImageData(settings, Dataset(None, None, split), preprocessing, "cpu", threads)
    data.scored = _by_shape(split, preprocessing) if job.config["rectangular"] else [(split, preprocessing)]
    network = trained.for_scoring(own.pipeline().size for _, own in data.scored)
    if restrict:
        network = _Among(network, trained.spec.classes, split.classes)
    height, width = data.eval_pipeline.size
    kind = "images" if name == "all" else f"{name} images"
    facts(
        {
            "model": f"{trained.spec.architecture.name}, {trained.weights} weights, {len(split.classes):,} classes",
            "data": f"{split.origin}: {len(split):,} {kind} at {height}×{width}"
            + (" or longer" if len(data.scored) > 1 else ""),
            "overlap": _overlap(selection.trained_on, trained),
            "device": hardware,
        }
    )
    for line in dataset.remarks():
        say(line)

    module, scoring = Classifier(network), Scoring(settings, task_of(trained.spec, split.classes if restrict else None))
    with bar(MofNCompleteColumn()) as progress:
        task = progress.add_task("Scoring", total=len(split))
        advance = Callback()
        advance.on_test_batch_end = lambda *args: progress.advance(task, len(args[3].labels) * hardware.ranks)  # type: ignore[method-assign]
        hardware.trainer(settings.trainer, callbacks=[scoring, advance]).test(module, datamodule=data, verbose=False)
    if is_first_rank():
        _conclude(job, split, scoring, selection, {"weights": trained.weights, "tta": settings.test.tta})


def _overlap(trained_on: int | None, trained: Trained) -> str:
    if trained_on is None:
        return "unknown: these weights don't list the images that they were trained on"
    has_copies = trained.path and (folder := RunFolder.holding(trained.path)) and folder.signatures.exists()
    how = "" if has_copies or trained.spec.version == 1 else ", counting identical images only"
    return f"the model trained on {f'{trained_on:,}' if trained_on else 'none'} of them{how}"


def _adopt_own_data(job: Job, trained: Trained) -> bool:
    """Without `data=`, the checkpoint's `data` section is meant, with any keys that were given.

    Says whether that is the run's own dataset, and not another folder of the same kind.
    """
    stored, chosen = trained.spec.data, job.config["data"]
    meant = chosen if job.was_given("data") or not stored else stored
    if job.was_given("data.root") and reads_no_folder(meant["_target_"], meant.get("name")) and not job.sweep:
        raise no_effect("data.root", NO_FOLDER)
    is_same_kind = stored.get("_target_") == chosen["_target_"]
    is_there = bool(stored) and _place_of(stored) == _place_of(chosen)
    if job.was_given("data") and stored.get("name") != chosen.get("name"):
        is_there = False
    if (job.was_given("data") or job.was_given("experiment")) and not (is_same_kind and is_there):
        return False
    if not stored:
        raise UserError("there is no dataset to score on. Add one, such as data=imagenet.")
    if not (is_same_kind and is_there):
        refuse_untrusted({"data": stored}, str(job.config["ckpt"]), job.config["trust"], job.config_dir)
    is_own = is_there or not job.was_given("data.root")
    if (
        not job.was_given("data.root")
        and isinstance(root := given_root(stored["root"]), str)
        and not was_read_before(root)
    ):
        raise UserError(
            f"this model's dataset is at {root}, which you haven't used here. To read it, add data.root={root}."
        )
    if not is_own:  # how the run's own folder is laid out says nothing of this one
        stored = {key: value for key, value in stored.items() if key not in LAYOUT_KEYS}
    given = {key: value for key, value in chosen.items() if job.was_given(f"data.{key}") and key != "recipe"}
    recipe = stored["recipe"] | {k: v for k, v in chosen["recipe"].items() if job.was_given(f"data.recipe.{k}")}
    # A stranger's file doesn't choose whom we contact.
    job.config["data"] = stored | {"mirror": None, "recipe": recipe} | given
    return is_own or stored["recipe"]["standard"]


def _place_of(data: dict[str, Any]) -> object:
    return root.resolve() if isinstance(root := given_root(data["root"]), Path) else without_passwords(root)


def _adopt_task(job: Job, trained: Trained) -> None:
    is_multi_label = trained.spec.thresholds is not None
    if job.was_given("data.multi_label") and job.config["data"]["multi_label"] != is_multi_label:
        raise no_effect(
            "data.multi_label", f"this model gives {'several labels' if is_multi_label else 'one label'} an image"
        )
    if job.was_given("data.label_separator") and not is_multi_label:
        raise no_effect("data.label_separator", "this model gives one label an image")
    job.config["data"]["multi_label"] = is_multi_label
    job.config["optim"]["loss"] = "bce" if is_multi_label else job.config["optim"]["loss"]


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
    known = set(map(class_name, trained.spec.classes))
    for name, count in zip(split.classes, split.class_counts, strict=True):
        if count and name not in known:
            raise UserError(
                f"{split.origin} has the class '{name}', which the model doesn't know{closest(name, known)}. "
                "Rename it, choose the shared classes with data.classes, or use another dataset."
            )
    shared = [name for name in split.classes if name in known]
    return split.relabelled(shared if restrict else trained.spec.classes)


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


def _conclude(job: Job, split: Split, scoring: Scoring, selection: Selection, about: dict[str, Any]) -> None:
    folder = job.folder
    outcomes, own = scoring.outcomes["raw"], scoring.metric_values["raw"]
    kinds = selection.names[split.rows.argsort()]  # as the outcomes are sorted
    scores = {kind: outcomes[kinds == kind].summary() for kind in set(kinds)} | {
        selection.name: outcomes.summary() | own
    }
    result = scores | {"split": selection.name, "trained_on": selection.trained_on, **about}
    with prediction_file(folder.predictions) as add:
        add(scored_rows(scoring.task, split, outcomes.answers(5), kinds))
    write_report(job, result, selection.name, outcomes, split.classes, worst_mistakes(split, outcomes), [])
    folder.write_config(job.config)
    folder.set_status("finished", **result)
    summary.show_scores(result, list(own))
    say(f"Results: {folder.shown}")
