"""What a source returns: one split's images and labels."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from cropmill.augment.random import Array
from cropmill.data.decoding.photos import ArrayPhotos, Photos
from cropmill.errors import UserError
from cropmill.files import absolute

_INVISIBLE = dict.fromkeys((0xAD, 0x200B, 0x200E, 0x200F, *range(0x202A, 0x202F), 0x2060, 0xFEFF))
MOST_FLAGS = 1 << 31  # images times classes, with several labels an image


def composed(name: str) -> str:
    """One spelling for a name that macOS and other systems store differently."""
    return unicodedata.normalize("NFC", name)


def class_name(text: str) -> str:
    """Without the differences that can't be seen: kinds of space, spaces at the ends, and marks of no width."""
    return " ".join(composed(text).translate(_INVISIBLE).split()) or text


def ordered_classes(names: Iterable[str]) -> list[str]:
    """Classes that are all numbers are in numeric order."""
    classes = sorted(set(names))
    return sorted(classes, key=int) if all(name.isdecimal() for name in classes) else classes


def label_matrix(lists: Sequence[Sequence[str]], classes: Sequence[str], picks: Array | None = None) -> Array:
    """A row of flags for each list of class names, or for each of the `picks` among those lists."""
    count = max(len(lists), 0 if picks is None else len(picks))
    if count * len(classes) > MOST_FLAGS:
        raise UserError(
            f"{count:,} images times {len(classes):,} classes, such as '{classes[0]}', is past the limit for several "
            f"labels an image, {MOST_FLAGS:,}. Check data.label_column."
        )
    number_of, flags = {name: n for n, name in enumerate(classes)}, np.zeros((len(lists), len(classes)), bool)
    rows = np.repeat(np.arange(len(lists)), list(map(len, lists)) or 0)
    flags[rows, np.array([number_of[name] for own in lists for name in own], np.int64)] = True
    return flags if picks is None else flags[picks]


@dataclass
class Split:
    """`images` is a uint8 array (n, height, width[, 1 or 3]) or Photos, and `labels` index `classes`.

    With several labels an image, `labels` is (n, classes), and true where an image has that class.
    """

    images: Array | Photos
    labels: Array
    classes: Sequence[str]
    origin: str = "the data"  # names the split in messages
    notes: Sequence[str] = ()  # what was passed over, for the user to see
    rows: Array = field(default_factory=lambda: np.array(-1))  # the images in use; all, unless given
    tables: Sequence[Path] = ()  # the files that the labels came from
    groups: Sequence[str] | None = None  # for each image, such as its patient; a group is never split up

    def __post_init__(self) -> None:
        self.labels = np.asarray(self.labels, bool if np.ndim(self.labels) == 2 else np.int64)
        self.classes = [class_name(str(name)) for name in self.classes]
        if not isinstance(self.images, Photos):
            pixels = np.asarray(self.images)
            self.images = pixels = pixels[..., None] if pixels.ndim == 3 else pixels
            if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] not in (1, 3):
                raise UserError(
                    f"{self.origin} holds {pixels.dtype} images shaped {pixels.shape}, "
                    "but they should be uint8, shaped (count, height, width, 1 or 3)."
                )
        if self.labels.shape not in ((len(self.images),), (len(self.images), len(self.classes))):
            raise UserError(f"{self.origin} has {len(self.images):,} images but {self.labels.size:,} labels.")
        if self.groups is not None and len(self.groups) != len(self.labels):
            raise UserError(f"{self.origin} has {len(self.images):,} images but {len(self.groups):,} groups.")
        if self.rows.ndim == 0:
            self.rows = np.arange(len(self.labels))
        used = self.labels[self.rows[: 0 if self.is_multi_label else None]]
        if len(used) and not 0 <= used.min() <= used.max() < len(self.classes):
            raise UserError(
                f"{self.origin} has labels from {used.min()} to {used.max()}, but only {len(self.classes)} classes."
            )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def photos(self) -> Photos:
        return self.images if isinstance(self.images, Photos) else ArrayPhotos(self.images)

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The size of every image, where that is known without reading them."""
        return None if isinstance(self.images, Photos) else (self.images.shape[1], self.images.shape[2])

    @property
    def channels(self) -> int:
        return 3 if isinstance(self.images, Photos) else self.images.shape[3]

    @property
    def is_multi_label(self) -> bool:
        return self.labels.ndim == 2

    def counts_among(self, rows: Array) -> Array:
        """How many of these images have each class."""
        labels = self.labels[rows]
        return labels.sum(0) if self.is_multi_label else np.bincount(labels, minlength=len(self.classes))

    @property
    def class_counts(self) -> Array:
        return self.counts_among(self.rows)

    @cached_property
    def strata(self) -> Array:
        """Each image's class or, of several, its rarest. Those with none come after the last class."""
        if not self.is_multi_label:
            return self.labels
        order = self.class_counts.argsort(kind="stable")
        return np.where(self.labels.any(1), order[self.labels[:, order].argmax(1)], len(self.classes))

    def paths_under(self, root: Path | str) -> Iterator[str]:
        """Of the images in use. A root that is a file stands for its folder."""
        folder = root.parent if isinstance(root, Path) and root.is_file() else root
        under, photos = f"{Path(absolute(folder)).as_posix()}/", self.photos
        return (Path(photos.name(row)).as_posix().removeprefix(under) for row in self.rows.tolist())

    def label_of(self, row: int) -> str:
        """For a caption."""
        labels = np.flatnonzero(self.labels[row]).tolist() if self.is_multi_label else [self.labels[row]]
        return ", ".join(self.classes[label] for label in labels) or "no label"

    def only(self, rows: Array) -> "Split":
        return replace(self, rows=rows)

    def relabelled(self, classes: Sequence[str]) -> "Split":
        """Labels that index `classes`, matched by name. With one label each, images of other classes are left out."""
        number = {class_name(name): label for label, name in enumerate(classes)}
        places = np.array([number.get(name, -1) for name in self.classes], np.int64)
        if self.is_multi_label:
            flags = np.zeros((len(self.labels), len(classes)), bool)
            flags[:, places[places >= 0]] = self.labels[:, places >= 0]
            return replace(self, labels=flags, classes=classes)
        labels = places[self.labels]
        return replace(self, labels=labels, classes=classes, rows=self.rows[labels[self.rows] >= 0])
