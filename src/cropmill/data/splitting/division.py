"""Dividing a source's images into train, val and test, so that no score comes from an image that was trained on."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128

from cropmill.augment.random import Array
from cropmill.data.dataset import Dataset
from cropmill.data.decoding.encoded import EncodedPhotos
from cropmill.data.split import Split
from cropmill.data.splitting.contents import Contents, contents_of
from cropmill.data.splitting.folds import fold_numbers, folds_for, without_folds
from cropmill.data.splitting.groups import joined, names_in
from cropmill.data.splitting.holdout import every_nth, hold_out, stratified_share
from cropmill.data.splitting.provenance import ROLES, TRAIN, UNUSED, Provenance
from cropmill.errors import UserError


class Fold(NamedTuple):
    number: int
    of: int


class Division:
    """`standard` is for a published dataset, whose splits stay as its publisher made them.

    Shards may be remote, and training can't wait until all have been read. So their training images are chosen by
    place alone, and once they have been read, copies of those are taken out of val and test.
    """

    def __init__(self, source: Dataset, standard: bool, threads: int) -> None:
        self.source, self._standard, self._threads = source, standard, threads
        self._by_place, self._is_read = source.first.photos.are_shards, False
        self._places = {
            name: Contents(split.rows.astype(np.uint64) + (ROLES[name] << 48)) for name, split in source.splits.items()
        }
        self.contents = self._places
        if not source.first.photos.is_remote or not self._by_place:
            self._read()

    def _read(self) -> None:
        if not self._is_read:
            splits = self.source.splits.items()
            self.contents = {name: contents_of(split, self._threads, not self._standard) for name, split in splits}
            self._is_read = True

    @property
    def _known(self) -> dict[str, Contents]:
        """What the splits are drawn by."""
        return self._places if self._by_place else self.contents

    @property
    def fingerprint(self) -> str:
        """Changes when an image is added, removed, edited or relabelled, and not when the dataset is moved."""
        digest = xxh3_128(ascii(self.source.classes).encode())
        for name, split in self.source.splits.items():
            digest.update(f"{name}{split.photos.encoding}".encode())
            digest.update(self._known[name].digests.tobytes() + split.labels[split.rows].tobytes())
        return digest.hexdigest()

    def drawn(
        self,
        val_fraction: float,
        seed: int,
        stride: int,
        fraction: float,
        donor: Provenance | None = None,
        fold: Fold | None = None,
    ) -> Dataset:
        """Part copies, hold out validation images if there are none, and then thin out the training images.

        `donor` tells what the weights that training starts from have already trained on. A `fold` takes the
        place of the hold-out, and of the source's own validation images.
        """
        inherited = donor.trained if donor else Contents(np.zeros(0, np.uint64))
        groups, seen = _groups(self._known, inherited[: 0 if self._by_place else None])
        splits, notes = self.source.splits, list(self.source.notes)

        if fold and "train" in splits and splits.pop("val", None):
            notes.append("the folds are drawn from the training images, so the dataset's own val isn't used")
            del groups["val"]

        def leave_out(name: str, unwanted: Array | None, because: str) -> None:
            if name in splits and unwanted is not None and (found := np.isin(groups[name], unwanted)).any():
                splits[name], groups[name] = _without(splits[name], found, name, because, notes), groups[name][~found]

        for name in ("val",) if self._standard else ("val", "test"):
            leave_out(name, seen, "model.init_from has trained on them")
        if not self._standard:
            leave_out("val", groups.get("test"), "test has copies of them")
            for name in ("test", "val") if "train" in splits else ():
                leave_out(
                    name, _irreplaceable(splits["train"], groups["train"], groups.get(name)), "train has copies of them"
                )
                leave_out("train", groups.get(name), f"{name} has copies of them")
        for name in ("test", "val") if "train" in splits else ():
            if name in splits and (shared := _in_groups_of(splits[name], splits["train"])).any():
                notes.append(f"left {shared.sum():,} image(s) out of train: {name} has others of their groups")
                splits["train"], groups["train"] = (
                    splits["train"].only(splits["train"].rows[~shared]),
                    groups["train"][~shared],
                )
        train, val = splits.get("train"), splits.get("val")
        if train is not None:
            if fold or (not val and val_fraction):
                barred = np.isin(groups["train"], seen)
                train, val, remarks = self._held_out(train, groups["train"], barred, fold or val_fraction, seed)
                notes += remarks
                if barred.any():
                    notes.append(f"model.init_from has trained on {barred.sum():,} image(s), so those aren't held out")
            train = thinned(train, stride, fraction, seed)
        dataset = replace(self.source, train=train, val=val or None, test=splits.get("test") or None, notes=notes)
        return self._checked_if_read(self.recorded(dataset, inherited))

    def _checked_if_read(self, dataset: Dataset) -> Dataset:
        if not self._by_place:
            return dataset
        if self._is_read:
            return self._checked(dataset)
        assert dataset.provenance
        is_held_out = dataset.val and dataset.train and dataset.val.images is dataset.train.images
        has_donor = len(dataset.provenance.roles) > sum(map(len, self.contents.values()))
        is_due = (dataset.val and (is_held_out or has_donor)) or (not self._standard and len(dataset.splits) > 1)
        return replace(dataset, check=partial(self._checked, dataset) if is_due else None)

    def _checked(self, dataset: Dataset) -> Dataset:
        """Without the images to be scored that are copies of what the model trains on, or its donor has."""
        assert dataset.provenance
        self._read()
        inherited = dataset.provenance.contents[sum(map(len, self.contents.values())) :]
        groups, seen = _groups(self.contents, inherited)

        def of(split: Split | None) -> Array:
            for name, whole in self.source.splits.items():
                if split and split.images is whole.images:
                    return groups[name][np.searchsorted(whole.rows, split.rows)]
            return seen[:0]

        splits, notes = dataset.splits, list(dataset.notes)
        for name in ("val",) if self._standard else ("test", "val"):
            is_published = self._standard and "val" in self.source.splits
            for unwanted, because in (
                (seen, "model.init_from has trained on them"),
                (of(None if is_published else dataset.train), "train has copies of them"),
                (of(splits.get("test") if name == "val" and not self._standard else None), "test has copies of them"),
            ):
                if (found := np.isin(of(splits.get(name)), unwanted)).any():
                    splits[name] = _without(splits[name], found, name, because, notes)
        kept = replace(dataset, val=splits.get("val") or None, test=splits.get("test") or None, notes=notes, check=None)
        return self.recorded(kept, inherited)

    def _held_out(
        self, train: Split, copies: Array, barred: Array, how: Fold | float, seed: int
    ) -> tuple[Split, Split, list[str]]:
        keeps_copies = not self._standard or isinstance(train.images, EncodedPhotos)
        if train.groups is None and not isinstance(how, Fold):
            return *hold_out(train, how, seed, copies if keeps_copies else None, barred), []
        groups = copies if train.groups is None else joined(copies, names_in(train))
        count, held = (
            (how.of, range(how.number, how.number + 1)) if isinstance(how, Fold) else folds_for(how, len(set(groups)))
        )
        return without_folds(train, fold_numbers(train, count, seed, groups, barred), held)

    def recorded(self, dataset: Dataset, inherited: Contents | None = None) -> Dataset:
        """`dataset`, which was made of the source's images, with a record of where each of them went."""
        roles = []
        for name, whole in self.source.splits.items():
            own = np.full(len(whole.labels), UNUSED, np.uint8)
            for role, split in dataset.splits.items():
                if split.images is whole.images and role in (name, "val" if name == "train" else name):
                    own[split.rows] = ROLES[role]
            roles.append(own[whole.rows])
        contents = Contents.joined([*self.contents.values(), *([inherited] if inherited else [])])
        if inherited:  # those that this run trains on too needn't be listed twice
            known = np.concatenate(roles) == TRAIN
            new = ~np.isin(inherited.digests, contents.digests[: len(known)][known])
            contents = contents[np.concatenate([np.ones_like(known), new])]
            roles.append(np.full(new.sum(), TRAIN, np.uint8))
        return replace(
            dataset, provenance=Provenance(contents, np.concatenate(roles), self.fingerprint, is_read=self._is_read)
        )

    def restored(self, provenance: Provenance) -> Dataset | None:
        """As a run divided these images, or None if they aren't that run's."""
        own = np.concatenate([contents.digests for contents in self.contents.values()])
        is_edited = (
            self._is_read and provenance.is_read and not np.array_equal(provenance.contents.digests[: len(own)], own)
        )
        if provenance.fingerprint != self.fingerprint or is_edited:
            return None
        splits: dict[str, Split | None] = dict.fromkeys(ROLES)
        start = 0
        for whole in self.source.splits.values():
            for name, role in ROLES.items():
                if (chosen := provenance.roles[start : start + len(whole)] == role).any():
                    splits[name] = whole.only(whole.rows[chosen])
            start += len(whole)
        dataset = replace(self.source, **splits, provenance=provenance)  # type: ignore[arg-type]
        return dataset if provenance.is_read else self._checked_if_read(dataset)


def _groups(contents: Mapping[str, Contents], inherited: Contents) -> tuple[dict[str, Array], Array]:
    """A number for each image of each split, and for each that a donor has trained on. Copies share theirs."""
    parts = [*contents.values(), inherited]
    *own, seen = np.split(Contents.joined(parts).groups(), np.cumsum(list(map(len, parts)))[:-1])
    return dict(zip(contents, own, strict=True)), seen


def _without(split: Split, unwanted: Array, name: str, because: str, notes: list[str]) -> Split:
    example = split.photos.name(split.rows[unwanted][0])
    notes.append(f"left {unwanted.sum():,} image(s) out of {name}, such as {example}: {because}")
    return split.only(split.rows[~unwanted])


def _irreplaceable(train: Split, groups: Array, scored: Array | None) -> Array | None:
    """A copy leaves the training images rather than the scored ones, unless that would take most of its class."""
    if scored is None:
        return None
    at_risk = train.counts_among(train.rows[np.isin(groups, scored)]) > train.class_counts / 2
    return groups[np.append(at_risk, False)[train.strata[train.rows]]]


def _in_groups_of(scored: Split, train: Split) -> Array:
    """Which training images are in a group that the `scored` split has too."""
    if train.groups is None or scored.groups is None:
        return np.zeros(len(train), bool)
    theirs = set(names_in(scored))
    shared = np.array([name in theirs for name in names_in(train)], bool)
    if (train.counts_among(train.rows[shared]) > train.class_counts / 2).any():
        raise UserError(
            f"{scored.origin} shares its groups with {shared.sum():,} of the {len(train):,} training images, "
            "too many to leave out. Merge the two splits, as data.split_column=false does for a table."
        )
    return shared


def thinned(split: Split, stride: int, fraction: float, seed: int) -> Split:
    split = every_nth(split, stride) if stride > 1 else split
    return stratified_share(split, fraction, seed) if fraction < 1 else split
