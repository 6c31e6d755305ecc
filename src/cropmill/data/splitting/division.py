"""Dividing a source's images into train, val and test, so that no score comes from an image that was trained on."""

from dataclasses import replace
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
    """`standard` is for a published dataset, whose splits stay as its publisher made them."""

    def __init__(self, source: Dataset, standard: bool, threads: int) -> None:
        self.source, self._standard = source, standard
        self.contents = {name: contents_of(split, threads, not standard) for name, split in source.splits.items()}

    @property
    def fingerprint(self) -> str:
        """Changes when an image is added, removed, edited or relabelled, and not when the dataset is moved."""
        digest = xxh3_128(ascii(self.source.classes).encode())
        for name, split in self.source.splits.items():
            digest.update(f"{name}{split.photos.encoding}".encode())
            digest.update(self.contents[name].digests.tobytes() + split.labels[split.rows].tobytes())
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
        parts = [*self.contents.values(), inherited]
        *own, seen = np.split(Contents.joined(parts).groups(), np.cumsum(list(map(len, parts)))[:-1])
        groups = dict(zip(self.contents, own, strict=True))
        splits, notes = self.source.splits, list(self.source.notes)

        if fold and "train" in splits and splits.pop("val", None):
            notes.append("the folds are drawn from the training images, so the dataset's own val isn't used")
            del groups["val"]

        def leave_out(name: str, unwanted: Array | None, because: str) -> None:
            if name in splits and unwanted is not None and (found := np.isin(groups[name], unwanted)).any():
                split = splits[name]
                example = split.photos.name(split.rows[found][0])
                notes.append(f"left {found.sum():,} image(s) out of {name}, such as {example}: {because}")
                splits[name], groups[name] = split.only(split.rows[~found]), groups[name][~found]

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
        return self.recorded(dataset, inherited)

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
        return replace(dataset, provenance=Provenance(contents, np.concatenate(roles), self.fingerprint))

    def restored(self, provenance: Provenance) -> Dataset | None:
        """As a run divided these images, or None if they aren't that run's."""
        if provenance.fingerprint != self.fingerprint:
            return None
        splits: dict[str, Split | None] = dict.fromkeys(ROLES)
        start = 0
        for whole in self.source.splits.values():
            for name, role in ROLES.items():
                if (chosen := provenance.roles[start : start + len(whole)] == role).any():
                    splits[name] = whole.only(whole.rows[chosen])
            start += len(whole)
        return replace(self.source, **splits, provenance=provenance)  # type: ignore[arg-type]


def _irreplaceable(train: Split, groups: Array, scored: Array | None) -> Array | None:
    """A copy leaves the training images rather than the scored ones, unless that would take most of its class."""
    if scored is None:
        return None
    labels = train.labels[train.rows]
    lost = np.bincount(labels[np.isin(groups, scored)], minlength=len(train.classes))
    return groups[(lost > train.class_counts / 2)[labels]]


def _in_groups_of(scored: Split, train: Split) -> Array:
    """Which training images are in a group that the `scored` split has too."""
    if train.groups is None or scored.groups is None:
        return np.zeros(len(train), bool)
    theirs = set(names_in(scored))
    shared = np.array([name in theirs for name in names_in(train)], bool)
    if (np.bincount(train.labels[train.rows[shared]], minlength=len(train.classes)) > train.class_counts / 2).any():
        raise UserError(
            f"{scored.origin} shares its groups with {shared.sum():,} of the {len(train):,} training images, "
            "too many to leave out. Merge the two splits, as data.split_column=false does for a table."
        )
    return shared


def thinned(split: Split, stride: int, fraction: float, seed: int) -> Split:
    split = every_nth(split, stride) if stride > 1 else split
    return stratified_share(split, fraction, seed) if fraction < 1 else split
