"""Which images `cropmill evaluate` scores, and what each of them is to the model."""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from cropmill.augment.pixel_policy import PixelPolicy
from cropmill.augment.random import Array
from cropmill.config.settings import DataSettings
from cropmill.data.dataset import Dataset, Source, refuse_shared_files, without_damage
from cropmill.data.decoding.files import Files
from cropmill.data.split import Split
from cropmill.data.splitting.contents import Contents, contents_of
from cropmill.data.splitting.division import Division
from cropmill.data.splitting.provenance import ROLES, TRAIN, VAL, Provenance
from cropmill.errors import UserError
from cropmill.jobs.training_images import provenance_of
from cropmill.launch.job import Job
from cropmill.runs.trained import Trained
from cropmill.training.inputs import is_imagenet, listed_dataset, source_of, with_policy


class Selection(NamedTuple):
    dataset: Dataset  # with one split
    names: Array  # for each of its rows: train, val, test, or unseen for another dataset's training images
    trained_on: int | None  # None if the model doesn't say

    @property
    def name(self) -> str:
        return str(self.names[0]) if (self.names == self.names[0]).all() else "all"


def select(job: Job, data: DataSettings, trained: Trained, is_own_data: bool, threads: int) -> Selection:
    """Only one split is read: the one that was asked for, or else test, val or all that there is."""
    wanted, source, spec = job.config["split"], source_of(data), trained.spec
    tried = ["val", "train"] if wanted == "val" else [wanted] if wanted else ["test", "val", "train"]
    tried = [name for name in tried if not (name == "val" and is_own_data and data.folds)]  # a fold is part of train
    name = next((name for name in tried if source(name)), None)
    if name is None:
        kind = f"labelled {wanted}" if wanted else "labelled"
        raise UserError(f"there are no {kind} images in {data.root}. Check data.root and split.")
    dataset = _read(source, name, data, spec.preprocessing.pixels, name == "train" and is_own_data, threads)
    as_published = name != "train" and data.recipe.standard and spec.data.get("recipe", {}).get("standard")
    provenance = None if as_published and not spec.images else provenance_of(spec, trained.path, job, data, threads)
    split, roles = dataset.first, None
    if provenance:
        contents = contents_of(split, threads, provenance.contents.signatures is not None)
        roles = _roles(provenance, contents, by_place=is_own_data and name == "train")

    if name == "train" and (is_own_data or wanted == "val"):  # a part of it is meant
        name = wanted or "val"
        if is_own_data and not (provenance and provenance.is_exact):
            raise _lost_split(split, trained)
        if roles is not None and (chosen := roles == ROLES[name]).any():
            dataset, roles = _with_rows(dataset, chosen, name, provenance if is_own_data else None), roles[chosen]
        elif is_own_data:
            raise UserError(
                f"{split.origin} has no image that this model {'held out' if name == 'val' else 'trained on'}. "
                "Add split=train for those that it trained on, or score other images with data.root=<their folder>."
            )
        else:
            drawn = Division(Dataset(split, None, None), data.recipe.standard, threads)
            held = drawn.drawn(data.val_fraction, data.split_seed, 1, 1).val
            if held is None:
                raise UserError(f"there are no labelled val images in {data.root}. Check data.root and split.")
            chosen = np.isin(split.rows, held.rows)
            dataset, roles = _with_rows(dataset, chosen, name, None), None if roles is None else roles[chosen]
            name = "train" if trained.weights == "pretrained" and is_imagenet(data) else name
    elif name == "train":
        name = "test" if not wanted else "train" if roles is None else "unseen"

    names = np.full(len(dataset.first), name, object)
    if roles is not None and not as_published:
        names[roles == TRAIN], names[roles == VAL] = "train", "val"
    return Selection(dataset, names, None if roles is None else int((roles == TRAIN).sum()))


def _read(source: Source, name: str, data: DataSettings, policy: PixelPolicy, may_skip: bool, threads: int) -> Dataset:
    """Decoded as the model's own images were. What the model leaves open, the dataset's settings may say."""
    dataset = listed_dataset(data, {"train" if may_skip else "test": source(name)}.get)
    if name != "train" and not data.recipe.standard and isinstance(dataset.first.images, Files):
        train = None
        with suppress(UserError):  # the training images needn't be here
            train = source("train")
        refuse_shared_files({"train": train, name: dataset.first} if train else {})
    left_open = {key: getattr(data, key) for key, value in asdict(policy).items() if value is None}
    policy = replace(policy, **left_open, exif=policy.exif and data.exif is not False)
    return with_policy(without_damage(dataset, data.on_error, threads), data, threads, policy)


def _roles(provenance: Provenance, contents: Contents, by_place: bool) -> Array:
    """In an unchanged split, even identical images keep the sides that they had."""
    if by_place and np.array_equal(provenance.contents.digests[: len(contents)], contents.digests):
        return provenance.roles[: len(contents)]
    return provenance.roles_of(contents)


def _with_rows(dataset: Dataset, chosen: Array, name: str, provenance: Provenance | None) -> Dataset:
    split, notes = dataset.first, list(dataset.notes)
    if provenance and name == "val" and (had := int((provenance.roles == VAL).sum())) != chosen.sum():
        notes.append(
            f"the run held out {had:,} image(s); {split.origin} now has {chosen.sum():,} of them and their copies"
        )
    return Dataset(None, None, split.only(split.rows[chosen]), notes, pixels=dataset.pixels)


def _lost_split(split: Split, trained: Trained) -> UserError:
    if trained.spec.images:
        return UserError(
            f"{trained.path} was saved before its run had read all of {split.origin}, so it doesn't know which "
            "images it held out. Resume the run, or score other images with data.root=<their folder>."
        )
    return UserError(
        f"{trained.path} is of format 1, which doesn't list its hold-out, and that can't be drawn again: the images in "
        f"{split.origin} have changed, or the checkpoint is apart from its run folder. Restore them and give the run's "
        "folder, or score other images with data.root=<their folder>."
    )
