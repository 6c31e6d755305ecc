"""A source's splits made ready for training: one list of classes, and readable files that are each listed once."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Literal

import numpy as np

from cropmill.augment.pixel_policy import PixelPolicy
from cropmill.augment.random import Array
from cropmill.console import tracked
from cropmill.data.decoding.files import Files
from cropmill.data.decoding.photos import Photos, UnreadableError, to_bytes
from cropmill.data.globs import Globs
from cropmill.data.split import Split, class_name
from cropmill.data.splitting.provenance import Provenance
from cropmill.data.threads import in_parallel
from cropmill.errors import UserError, closest, some

SPLITS = ("train", "val", "test")
CHECKED_UP_TO = 100_000  # files in a split; in a larger one, damage is found when a file is first used

Source = Callable[[str], Split | None]


@dataclass(frozen=True)
class Dataset:
    train: Split | None
    val: Split | None
    test: Split | None
    notes: Sequence[str] = ()
    skipped: Sequence[UnreadableError] = ()
    pixels: PixelPolicy = field(default_factory=PixelPolicy)
    provenance: Provenance | None = None
    check: Callable[[], "Dataset"] | None = None  # still to be done before any image is scored; it reads them all

    @property
    def splits(self) -> dict[str, Split]:
        return {name: split for name in SPLITS if (split := getattr(self, name))}

    @property
    def first(self) -> Split:
        return next(iter(self.splits.values()))

    @property
    def classes(self) -> list[str]:
        return list(self.first.classes)

    def rows_with(self, split: Split) -> Array:
        """Its rows, and the other side's if it is cut into training images and a hold-out. All folds have the same."""
        return np.unique(
            np.concatenate([own.rows for own in (self.train, self.val) if own and own.images is split.images])
        )

    def files(self) -> Iterator[str | Path]:
        """Those that it is read from, as far as its splits tell."""
        for split in self.splits.values():
            yield from split.tables
            yield from split.photos.files()

    @property
    def skipped_list(self) -> str:
        return "".join(f"{error.name}\t{error.reason}\n" for error in self.skipped)

    def remarks(self) -> list[str]:
        """What the user should know was left out."""
        names = some([error.name for error in self.skipped])
        skipped = [f"skipped {len(self.skipped):,} unreadable file(s), listed in skipped.txt: {names}"] if names else []
        return [f"note: {note}" for note in (*self.notes, *skipped)]


def read_splits(source: Source, chosen_classes: Sequence[str] | None = None) -> Dataset:
    """The source's own splits, labelled by the first one's classes."""
    found = {name: split for name in SPLITS if (split := source(name)) is not None}
    notes = list(dict.fromkeys(note for split in found.values() for note in split.notes))
    splits = {name: split for name, split in found.items() if len(split)}
    if not splits or ("train" in found and "train" not in splits):
        where = next((split.origin for split in found.values()), "data.root")
        raise UserError(
            f"{where} has no labelled images. " + "".join(f"{note}. " for note in notes) + "Check data.root."
        )
    first = next(iter(splits.values()))
    classes = list(first.classes) if chosen_classes is None else _chosen(first, chosen_classes)
    for split in splits.values():
        if chosen_classes is None:
            _refuse_unknown_classes(split, first)
    labelled = {name: split.relabelled(classes) for name, split in splits.items()}
    if not next(iter(labelled.values())):
        raise UserError(f"{first.origin} has no images of the classes in data.classes. Choose others.")
    return Dataset(**{name: labelled.get(name) or None for name in SPLITS}, notes=notes)  # type: ignore[arg-type]


def _chosen(split: Split, names: Sequence[str]) -> list[str]:
    wanted = set(map(class_name, names))
    for name in sorted(wanted - set(split.classes)):
        raise UserError(f"data.classes has '{name}', which {split.origin} lacks{closest(name, split.classes)}.")
    return [name for name in split.classes if name in wanted]


def _refuse_unknown_classes(split: Split, first: Split) -> None:
    known = set(first.classes)
    for name, count in zip(split.classes, split.class_counts, strict=True):
        if count and name not in known:
            raise UserError(
                f"{split.origin} has the class '{name}', which {first.origin} lacks{closest(name, known)}. "
                "Rename it, or remove it."
            )


def chosen_by(globs: Globs, split: Split, root: Path | str) -> Split:
    """Without the files that the globs leave out, nor the classes that lose all of theirs."""
    kept = split.only(split.rows[np.fromiter(map(globs.keeps, split.paths_under(root)), bool, len(split))])
    counts = zip(split.classes, split.class_counts, kept.class_counts, strict=True)
    kept = kept.relabelled([name for name, before, now in counts if now or not before])
    note = f"{split.origin}: data.include and data.exclude left out {len(split) - len(kept):,} image(s)"
    return replace(kept, notes=[*split.notes, *[note] * (len(kept) < len(split))])


def unreadable(split: Split, threads: int, *, decode: bool) -> dict[int, UnreadableError]:
    """The rows that fail a quick check or, with `decode`, a full one."""
    photos = split.images
    if not isinstance(photos, Photos):
        return {}

    def attempt(row: int) -> UnreadableError | None:
        try:
            photos.whole(row, shrink=8) if decode else photos.check(row)
        except UnreadableError as error:
            return error.bare()
        return None

    rows = split.rows.tolist()
    results = tracked(in_parallel(attempt, rows, photos.readers(threads)), len(rows), f"Checking {split.origin}")
    return {row: error for row, error in zip(rows, results, strict=True) if error}


def without_damage(dataset: Dataset, on_error: Literal["raise", "skip"], threads: int) -> Dataset:
    """Only training files may be skipped: a score must cover every image that it claims to."""
    for name, split in dataset.splits.items():
        skips = name == "train" and on_error == "skip"
        is_quick = len(split) <= CHECKED_UP_TO and not split.photos.is_remote
        damaged = unreadable(split, threads, decode=skips) if skips or is_quick else {}
        if damaged and skips and len(damaged) < len(split):
            train = split.only(np.setdiff1d(split.rows, list(damaged)))
            dataset = replace(dataset, train=train, skipped=list(damaged.values()))
        elif damaged:
            first, *others = damaged.values()
            also = f" Also unreadable: {some([error.name for error in others])}." if others else ""
            can_skip = name == "train" and len(damaged) < len(split)
            remedy = " data.on_error=skip trains without such files." if can_skip else ""
            remedy = " Evaluation never skips an image." if name != "train" and on_error == "skip" else remedy
            raise UserError(f"{first}{also}{remedy}")
    return dataset


def refuse_respelled_classes(split: Split) -> None:
    """'Cat' beside 'cat', or '1' beside '1.0', is nearly always one class. 'A' beside 'a' is two."""
    seen: dict[str, str] = {}
    for name in split.classes:
        key = unicodedata.normalize("NFKC", name)
        if re.fullmatch(r"-?\d+[.,]0+|-?\d(\.\d+)?[eE]\+?\d\d?", key):  # as a spreadsheet writes a whole number
            key = f"{float(key.replace(',', '.')):.12g}"
        elif len(name) > 2:
            key = key.casefold().rstrip(".")
        if seen.setdefault(key, name) != name:
            raise UserError(
                f"{split.origin} has both the class '{seen[key]}' and the class '{name}'. Spell it one way or, if they "
                "really differ, list all the classes in data.classes."
            )


def without_repeats(split: Split) -> Split:
    """A file that is listed twice counts once. One with two labels has both, if the task allows that."""
    if not isinstance(split.images, Files):
        return split
    _, firsts, numbers = np.unique(split.images.path_hashes[split.rows], return_index=True, return_inverse=True)
    labels = split.labels[split.rows]
    if split.is_multi_label:
        merged = np.zeros_like(split.labels)
        rows, classes = np.nonzero(labels)
        merged[split.rows[firsts[numbers[rows]]], classes] = True
        return replace(split, labels=merged, rows=split.rows[np.sort(firsts)])
    for place in np.flatnonzero(labels != labels[firsts[numbers]])[:1]:
        raise UserError(
            f"{split.origin} labels {split.images.name(split.rows[place])} both "
            f"'{split.classes[labels[firsts[numbers[place]]]]}' and '{split.classes[labels[place]]}'. Keep one row for "
            "each image or, if images can have several labels, set data.multi_label=true."
        )
    if len(firsts) == len(split):
        return split
    note = f"{split.origin}: {len(split) - len(firsts):,} row(s) repeat an earlier one, and count once"
    return replace(split, rows=split.rows[np.sort(firsts)], notes=[*split.notes, note])


def refuse_shared_files(splits: Mapping[str, Split]) -> None:
    """Tables whose images have the same names in different folders can both lead to one folder."""
    listed = [(name, split, split.images) for name, split in splits.items() if isinstance(split.images, Files)]
    for (first_name, first, theirs), (name, split, files) in combinations(listed, 2):
        for row in split.rows[np.isin(files.path_hashes[split.rows], theirs.path_hashes[first.rows])][:1]:
            raise UserError(
                f"{first.origin} and {split.origin} both lead to {files.name(row)}, and no image may be in two splits. "
                "Remove it from one or, if each split has its own folder, name those: "
                f"'data.image_folder={{{first_name}:<folder>,{name}:<folder>}}'."
            )


def measure_statistics(split: Split, gray: bool, threads: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each channel's mean and std on the scale of 0 to 1, from images spread evenly over the split."""
    from cropmill.augment.normalisation import LUMA

    def moments(pixels: np.ndarray) -> np.ndarray:
        values = pixels.reshape(-1, pixels.shape[-1]) / 255
        if gray and values.shape[1] == 3:
            values = (values * LUMA).sum(1, keepdims=True)
        return np.stack([values.mean(0), np.square(values).mean(0)])

    images = split.images
    if isinstance(images, Photos):
        rows = split.rows[:: max(len(split) // 500, 1)].tolist()
        parts = list(
            in_parallel(
                lambda row: moments(to_bytes(_thinned(images.whole(row)))[..., :3]), rows, images.readers(threads), 4
            )
        )
        mean, square = np.mean(parts, 0)
    else:
        mean, square = moments(images[split.rows[:: max(len(split) * images[0].size // 10**7, 1)]])
    std = np.sqrt(np.maximum(square - mean**2, 1e-6))
    return tuple(mean.round(4).tolist()), tuple(std.round(4).tolist())


def _thinned(words: np.ndarray) -> np.ndarray:
    step = max(min(words.shape) // 128, 1)
    return np.ascontiguousarray(words[::step, ::step])
