"""Images that are read one at a time, and only in part."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from enum import IntFlag
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from cropmill.augment.pixel_policy import PixelPolicy
from cropmill.augment.random import Array
from cropmill.errors import UserError

Box = tuple[int, int, int, int]  # top, left, bottom, right


class Patch(NamedTuple):
    """Part of an upright image: `words[y, x]` shows the `scale` by `scale` pixels at (top + y·scale, left + x·scale).

    It may lie in a scratch buffer, which its thread's next read overwrites.
    """

    words: Array
    top: int = 0
    left: int = 0
    scale: int = 1

    def cut(self, box: Box) -> Array:
        top, left, bottom, right = box
        return self.words[top - self.top : bottom - self.top, left - self.left : right - self.left]


class Trait(IntFlag):
    """What makes an image's pixels depend on the policy."""

    TURNED = 1
    DEEP = 2  # more than 8 bits, or signed
    TRANSPARENT = 4


class UnreadableError(UserError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"cannot read {name}: {reason}. Replace or remove it.")
        self.name, self.reason = name, reason

    def __reduce__(self) -> tuple[object, ...]:
        return UnreadableError, (self.name, self.reason)

    def bare(self) -> "UnreadableError":
        """A copy to keep: without the traceback, which holds the file's bytes."""
        return UnreadableError(self.name, self.reason)


class Photos(ABC):
    encoding = ""  # tells apart sets of images that have the same digests but not the same pixels
    common_size: tuple[int, int] | None = None  # of all the images, where that is known without reading them
    is_remote = False  # so no image is read before it is needed
    are_shards = False  # so they are divided by their places, which is alike on a disk and in an object store

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def size(self, index: int) -> tuple[int, int]:
        """The upright height and width."""

    @abstractmethod
    def read(self, index: int, box: Box, shrink: int = 1) -> Patch:
        """A patch that covers `box`, reduced by `shrink` (1, 2, 4 or 8) if that is cheaper."""

    def known_sizes(self, indices: Array) -> Array | None:
        """Their sizes as (n, 2), if nothing has to be read to tell."""
        return None

    def name(self, index: int) -> str:
        return f"image {index}"

    def files(self) -> Iterable[str]:
        """Those that the images lie in."""
        return ()

    def expect(self, indices: Array) -> None:  # noqa: B027 (only remote images are fetched ahead)
        """These will soon be read."""

    def readers(self, threads: int) -> int:
        """How many threads a pass over all the images should have."""
        return threads

    def stored_contents(self, signed: bool) -> tuple[Array, Array | None] | None:
        """All the digests and, if `signed`, the signatures, where those were stored with the images."""
        return None

    def check(self, index: int) -> None:
        """Raise UnreadableError for what damage can be found cheaply."""
        self.size(index)

    def adopt(self, policy: PixelPolicy) -> None:  # noqa: B027 (only files need one)
        """Decode by this policy from now on."""

    def digest(self, index: int) -> int:
        """A 64-bit hash of the image's content."""
        return xxh3_64_intdigest((self.whole(index) & 0xFFFFFF).tobytes())

    def stamp(self, index: int) -> int:
        """A 64-bit number that changes whenever the content does, and may be cheaper than the digest."""
        return self.digest(index)

    def whole(self, index: int, shrink: int = 1) -> Array:
        return self.read(index, (0, 0, *self.size(index)), shrink).words


def to_words(pixels: Array) -> Array:
    """From uint8 (..., height, width, 1 or 3) to the int32 words that kernels take."""
    rgbx = np.zeros((*pixels.shape[:-1], 4), np.uint8)
    for channel in range(3):
        rgbx[..., channel] = pixels[..., channel % pixels.shape[-1]]
    return rgbx.view(np.int32)[..., 0]


def to_bytes(words: Array) -> Array:
    """A view of words as uint8 (..., height, width, 4): red, green, blue and a byte that means nothing."""
    return words[..., None].view(np.uint8)


class ArrayPhotos(Photos):
    """An in-memory array, for the code that handles one image at a time."""

    def __init__(self, pixels: Array) -> None:
        self._pixels = pixels

    def __len__(self) -> int:
        return len(self._pixels)

    def size(self, index: int) -> tuple[int, int]:
        return self._pixels.shape[1], self._pixels.shape[2]

    def digest(self, index: int) -> int:
        return xxh3_64_intdigest(self._pixels[index].tobytes())

    def read(self, index: int, box: Box, shrink: int = 1) -> Patch:
        top, left, bottom, right = box
        return Patch(to_words(self._pixels[index, top:bottom, left:right]), top, left)
