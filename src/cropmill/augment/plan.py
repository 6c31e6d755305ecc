"""What will be done to each sample of a batch. A plan holds numbers, and never an image."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from cropmill.augment.normalisation import Normalisation
from cropmill.augment.random import Array, Draw
from cropmill.augment.window import Interpolation, PaddingMode, Window
from cropmill.errors import UserError

Kernel = Callable[..., Tensor]
CropMode = Literal["center", "squash", "border"]


class SampleError(UserError):
    """An op can't be applied to the sample in row `row`. Whoever knows that sample's name adds it."""

    def __init__(self, message: str, row: int) -> None:
        super().__init__(message)
        self.row = row


@dataclass(frozen=True)
class Target:
    """What a pipeline delivers, and the defaults of its ops."""

    size: tuple[int, int]
    normalisation: Normalisation
    interpolation: Interpolation = "bilinear"
    crop_fraction: float = 1.0
    sizes_for: int | None = None  # the ops' sizes are written for images of this side, and scale with `size`
    crop_mode: CropMode = "center"  # as in timm: what a Resize with no arguments does with an oblong image

    def scaled(self, size: ArrayLike | None) -> Array:
        """An op's `size` argument as (height, width)."""
        if size is None:
            return np.array(self.size)
        zoom = np.array(self.size) / self.sizes_for if self.sizes_for else np.ones(2)
        return np.maximum(np.floor(np.asarray(size) * zoom + 0.5), 1).astype(np.int64)


@dataclass(frozen=True)
class Step:
    """One kernel, to run on the samples in `active` with their own rows of `params`."""

    kernel: Kernel
    params: tuple[Array, ...]
    options: Mapping[str, Any]
    active: Array
    source: Array  # each sample's size
    floats: bool  # the kernel takes normalised floats, not 8-bit pixels


@dataclass(frozen=True)
class Mix:
    """Each sample takes `weight` of its partner inside `box`: (top, left, bottom, right)."""

    box: Array
    weight: Array


@dataclass(frozen=True)
class Plan:
    target: Target
    size: Array  # (n, 2): each sample's height and width after the steps so far
    active: Array  # the samples that the current op applies to
    steps: tuple[Step | Window, ...] = field(default=())
    mix: Mix | None = None
    before_normalize: bool = False  # a Normalize op is still to come

    @classmethod
    def start(cls, target: Target, sizes: Array) -> "Plan":
        return cls(target, sizes, np.ones(len(sizes), bool))

    def __len__(self) -> int:
        return len(self.size)

    def when(self, where: Array, change: Callable[["Plan"], "Plan"]) -> "Plan":
        """Make a change to only some samples."""
        return replace(change(replace(self, active=self.active & where)), active=self.active)

    def apply(self, kernel: Kernel, *params: ArrayLike, floats: bool = False, **options: Any) -> "Plan":
        """Run `kernel(images, *params, **options)`. Each param has a row for each sample, or is one number for all."""
        if not self.active.any():
            return self
        rows = tuple(np.full(len(self), param) if np.ndim(param) == 0 else np.asarray(param) for param in params)
        return replace(self, steps=(*self.steps, Step(kernel, rows, options, self.active, self.size, floats)))

    def mirror(self, where: Array | bool = True, *, vertical: bool = False) -> "Plan":
        flip = np.zeros((len(self), 2), bool)
        flip[:, 0 if vertical else 1] = self.active & where
        return self._look(replace(Window.whole(self.size), flip=flip))

    def crop(self, corner: ArrayLike, size: ArrayLike, padding_mode: PaddingMode = "constant", fill: int = 0) -> "Plan":
        """Keep `size` pixels from `corner` on. What lies outside the image is padding."""
        offset, size = self._or(corner, 0), self._or(size, self.size)
        window = Window.whole(self.size)
        return self._look(replace(window, offset=offset, size=size, padding_mode=padding_mode, fill=fill))

    def resize(
        self, size: ArrayLike, interpolation: Interpolation | None = None, box: tuple[Array, Array] | None = None
    ) -> "Plan":
        """Resize the whole image, or the `box` given as (corner, extent), with antialiasing."""
        size = self._or(size, self.size)
        window = replace(
            Window.whole(self.size), resized=size, size=size, interpolation=interpolation or self.target.interpolation
        )
        if box is not None:
            window = replace(window, corner=self._or(box[0], 0), extent=self._or(box[1], self.size))
        return self._look(window)

    def blend_with_partner(self, box: Array, weight: ArrayLike) -> "Plan":
        before = self.mix or Mix(np.zeros_like(box), np.zeros(len(self)))
        return replace(self, mix=Mix(self._or(box, before.box), np.where(self.active, weight, before.weight)))

    def _or(self, value: ArrayLike, otherwise: ArrayLike) -> Array:
        return np.where(self.active[:, None], value, otherwise)

    def _look(self, window: Window) -> "Plan":
        if window.does_nothing:
            return self
        last = self.steps[-1] if self.steps else None
        merged = last.then(window) if isinstance(last, Window) else None
        steps = (*self.steps[:-1], merged) if merged else (*self.steps, window)
        return replace(self, size=window.size, steps=steps)


class Op(Protocol):
    def plan(self, plan: Plan, draw: Draw) -> Plan: ...
