"""Crops, resizes, pads and flips, folded into one set of numbers for each sample."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from cropmill.augment.random import Array

Interpolation = Literal["nearest", "bilinear", "bicubic"]
PaddingMode = Literal["constant", "edge", "reflect", "symmetric"]


def fold(positions: Array, length: Array | int, mode: PaddingMode) -> Array:
    """Where padding reads each position from, along an axis of `length` pixels. -1 stands for the fill colour."""
    if mode == "constant":
        return np.where((positions >= 0) & (positions < length), positions, -1)
    if mode == "edge":
        return np.clip(positions, 0, length - 1)
    repeats_edge = int(mode == "symmetric")
    period = np.maximum(2 * (length - 1 + repeats_edge), 1)
    positions = positions % period
    return np.minimum(positions, period - repeats_edge - positions)


@dataclass(frozen=True)
class Window:
    """Cut a box from the source, resize it, take a view that may reach into padding, and flip that.

    Each array has a row of (vertical, horizontal) for each sample.
    """

    source: Array
    corner: Array
    extent: Array
    resized: Array
    offset: Array
    size: Array
    flip: Array
    interpolation: Interpolation = "bilinear"
    padding_mode: PaddingMode = "constant"
    fill: int = 0

    @classmethod
    def whole(cls, size: Array) -> "Window":
        zero = np.zeros_like(size)
        return cls(size, zero, size, size, zero, size, zero.astype(bool))

    @cached_property
    def resizes(self) -> bool:
        return not np.array_equal(self.extent, self.resized)

    @cached_property
    def cuts(self) -> bool:
        return self.resizes or not np.array_equal(self.extent, self.source)

    @cached_property
    def pads(self) -> bool:
        return bool((self.offset < 0).any() or (self.offset + self.size > self.resized).any())

    @cached_property
    def views_all(self) -> bool:
        return not self.offset.any() and np.array_equal(self.size, self.resized)

    @property
    def does_nothing(self) -> bool:
        return not self.cuts and self.views_all and not self.flip.any()

    def then(self, later: "Window") -> "Window | None":
        """One window that gives exactly the pixels of this one and then `later`, if there is such a window."""
        if later.cuts or (later.pads and not self.views_all):
            return None
        offset = self.offset + np.where(self.flip, self.size - later.size - later.offset, later.offset)
        padder = later if later.pads else self
        return replace(
            self,
            offset=offset,
            size=later.size,
            flip=self.flip ^ later.flip,
            padding_mode=padder.padding_mode,
            fill=padder.fill,
        )

    def positions(self, axis: int, rows: slice) -> Array:
        """For each output row (axis 0) or column (axis 1), its position in the resized box, or -1 for fill."""
        offset, flip, resized = self.offset[rows, axis], self.flip[rows, axis], self.resized[rows, axis]
        # Samples mostly share a few answers, and each is worked out once.
        _, firsts, kinds = np.unique((resized << 32) + 2 * offset + flip, return_index=True, return_inverse=True)
        steps = np.arange(self.size[rows][0, axis])
        positions = offset[firsts, None] + np.where(flip[firsts, None], steps[::-1], steps)
        return fold(positions, resized[firsts, None], self.padding_mode).astype(np.int32).take(kinds, 0)
