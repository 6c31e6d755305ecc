"""What a source returns: one split's images and labels."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cropmill.augment.random import Array
from cropmill.data.decoding.photos import ArrayPhotos, Photos
from cropmill.errors import UserError

_INVISIBLE = dict.fromkeys((0xAD, 0x200B, 0x200E, 0x200F, *range(0x202A, 0x202F), 0x2060, 0xFEFF))


def composed(name: str) -> str:
    """One spelling for a name that macOS and other systems store differently."""
    return unicodedata.normalize("NFC", name)


def class_name(text: str) -> str:
    """Without the differences that can't be seen: kinds of space, spaces at the ends, and marks of no width."""
    return " ".join(composed(text).translate(_INVISIBLE).split()) or text


@dataclass
class Split:
    """`images` is a uint8 array (n, height, width[, 1 or 3]) or Photos, and `labels` index `classes`."""

    images: Array | Photos
    labels: Array
    classes: Sequence[str]
    origin: str = "the data"  # names the split in messages
    notes: Sequence[str] = ()  # what was passed over, for the user to see
    rows: Array = field(default_factory=lambda: np.array(-1))  # the images in use; all, unless given
    tables: Sequence[Path] = ()  # the files that the labels came from
    groups: Sequence[str] | None = None  # for each image, such as its patient; a group is never split up

    def __post_init__(self) -> None:
        self.labels = np.asarray(self.labels, np.int64)
        self.classes = [class_name(str(name)) for name in self.classes]
        if not isinstance(self.images, Photos):
            pixels = np.asarray(self.images)
            self.images = pixels = pixels[..., None] if pixels.ndim == 3 else pixels
            if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] not in (1, 3):
                raise UserError(
                    f"{self.origin} holds {pixels.dtype} images shaped {pixels.shape}, "
                    "but they should be uint8, shaped (count, height, width, 1 or 3)."
                )
        if self.labels.shape != (len(self.images),):
            raise UserError(f"{self.origin} has {len(self.images):,} images but {self.labels.size:,} labels.")
        if self.groups is not None and len(self.groups) != len(self.labels):
            raise UserError(f"{self.origin} has {len(self.images):,} images but {len(self.groups):,} groups.")
        if self.rows.ndim == 0:
            self.rows = np.arange(len(self.labels))
        used = self.labels[self.rows]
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
    def class_counts(self) -> Array:
        return np.bincount(self.labels[self.rows], minlength=len(self.classes))

    def only(self, rows: Array) -> "Split":
        return replace(self, rows=rows)

    def relabelled(self, classes: Sequence[str]) -> "Split":
        """Labels that index `classes`, matched by name. Images of other classes are left out."""
        number = {class_name(name): label for label, name in enumerate(classes)}
        labels = np.array([number.get(name, -1) for name in self.classes], np.int64)[self.labels]
        return replace(self, labels=labels, classes=classes, rows=self.rows[labels[self.rows] >= 0])
