"""Crops, resizes, pads and flips. A `size` that is left out is the pipeline's own."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from cropmill.arguments import Probability, Share, Side, Size
from cropmill.augment.kernels.pixels import word
from cropmill.augment.ops.types import Fill, PositiveRange, Range
from cropmill.augment.plan import Plan, SampleError
from cropmill.augment.random import Array, Draw
from cropmill.augment.window import Interpolation, PaddingMode

Margin = Annotated[int, Field(ge=0, le=4096)]
Padding = Margin | tuple[Margin, Margin] | tuple[Margin, Margin, Margin, Margin]
ATTEMPTS = 10  # torchvision tries this many boxes before it gives up


def _margins(padding: Padding) -> tuple[Array, Array]:
    """(top, left) and (bottom, right), from torchvision's left, top, right, bottom."""
    left, top, right, bottom = np.resize(padding, 4)
    return np.array([top, left]), np.array([bottom, right])


def _scaled_to(size: Array, wanted: Array, axis: Array) -> Array:
    """Each size with its side on `axis` made as `wanted`, and the other in proportion."""
    rows = np.arange(len(size))
    wanted = np.broadcast_to(wanted, size.shape)
    return np.maximum(size * wanted[rows, axis, None] // size[rows, axis, None], 1)


def _covering(size: Array, wanted: Array) -> Array:
    """The smallest size of the same shape that covers `wanted`. For a square, that sets the short side."""
    return _scaled_to(size, wanted, (wanted / size).argmax(1))


def _within(size: Array, wanted: Array) -> Array:
    """The largest size of the same shape that fits in `wanted`."""
    return np.maximum((size / (size / wanted).max(1, keepdims=True)).round().astype(np.int64), 1)


_CROP_MODES = {"center": _covering, "border": _within, "squash": lambda size, wanted: wanted}


def first_that_fits(extents: Array, fits: Any, otherwise: Array | int) -> Array:
    """From (n, attempts, 2) extents, each sample's first one that fits."""
    return np.where(fits.any(1)[:, None], extents[np.arange(len(fits)), fits.argmax(1)], otherwise)


def random_extents(size: Array, scale: Range, ratio: PositiveRange, draw: Draw) -> Array:
    """(n, attempts, 2) boxes with a uniform share of the area and a log-uniform width over height."""
    area = size.prod(1, keepdims=True) * draw.uniform(scale[0], scale[1], ATTEMPTS)
    aspect = np.exp(draw.uniform(np.log(ratio[0]), np.log(ratio[1]), ATTEMPTS))
    return np.sqrt(np.stack([area / aspect, area * aspect], 2)).round().astype(np.int64)


@dataclass(frozen=True)
class Resize:
    """A number sets the short side, and [height, width] both sides; a null side follows the other.

    With no size, the short side becomes the pipeline's size over `crop_fraction`, or with `squash`, both sides
    become the pipeline's size. With no arguments at all, the pipeline's `crop_mode` may have both sides or the long
    side take the short side's place.
    """

    size: Side | tuple[Side | None, Side | None] | None = None
    interpolation: Interpolation | None = None
    max_size: Side | None = None
    antialias: Literal[True] = True
    crop_fraction: Share | None = None
    squash: bool = False
    sets_scale = True

    def __post_init__(self) -> None:
        if self.size == (None, None) or (self.size and (self.squash or self.crop_fraction)):
            raise ValueError("give it one of size, crop_fraction and squash")

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        if self.squash:
            size = plan.target.scaled(None)
        elif self.size is None:
            wanted = np.array(plan.target.size) / (self.crop_fraction or plan.target.crop_fraction)
            fit = _CROP_MODES["center" if self.crop_fraction else plan.target.crop_mode]
            size = fit(plan.size, (wanted + 1e-6).astype(np.int64))
        elif isinstance(self.size, int):
            size = _covering(plan.size, plan.target.scaled(self.size))
        else:
            size = plan.target.scaled([side or 1 for side in self.size])
            if None in self.size:
                size = _scaled_to(plan.size, size, np.full(len(plan), int(self.size[0] is None)))
        if self.max_size:
            longest = size.max(-1, keepdims=True)
            size = np.where(longest > self.max_size, np.maximum(size * self.max_size // longest, 1), size)
        return plan.resize(size, self.interpolation)


@dataclass(frozen=True)
class RandomResize:
    """Set the short side to a number from `min_size` up to, but not including, `max_size`."""

    min_size: Side
    max_size: Side
    interpolation: Interpolation | None = None
    antialias: Literal[True] = True
    sets_scale = True

    def __post_init__(self) -> None:
        if self.min_size >= self.max_size:
            raise ValueError("min_size should be less than max_size")

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        side = self.min_size + draw.integers(self.max_size - self.min_size)
        return plan.resize(_covering(plan.size, plan.target.scaled(side[:, None])), self.interpolation)


@dataclass(frozen=True)
class RandomResizedCrop:
    """Resize a box of random area and shape."""

    size: Size | None = None
    scale: Range = (0.08, 1.0)
    ratio: PositiveRange = (3 / 4, 4 / 3)
    interpolation: Interpolation | None = None
    antialias: Literal[True] = True
    sets_scale = True

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        extents = random_extents(plan.size, self.scale, self.ratio, draw)
        fits: Any = ((extents > 0) & (extents <= plan.size[:, None])).all(2)
        # When none fits: the largest central box whose shape is allowed.
        allowed = (plan.size[:, ::-1] * [1 / self.ratio[0], self.ratio[1]]).round().astype(np.int64)
        extent = first_that_fits(extents, fits, np.clip(allowed, 1, plan.size))
        room = plan.size - extent
        corner = np.where(fits.any(1)[:, None], draw.integers(room + 1, 2), room // 2)
        return plan.resize(plan.target.scaled(self.size), self.interpolation, box=(corner, extent))


@dataclass(frozen=True)
class CenterCrop:
    """Keep the middle. An image that is too small is padded with black, or for `crop_mode` border, with the mean."""

    size: Size | None = None
    sets_scale = True

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        size = plan.target.scaled(self.size)
        room = plan.size - size
        fill = word(plan.target.normalisation.mean_colour) if plan.target.crop_mode == "border" else 0
        return plan.crop(np.where(room >= 0, (room / 2).round().astype(np.int64), -(-room // 2)), size, fill=fill)


@dataclass(frozen=True)
class RandomCrop:
    """Pad, then keep a box at a random place."""

    size: Size | None = None
    padding: Padding | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: PaddingMode = "constant"

    @property
    def sets_scale(self) -> bool:
        """Padding and cropping back only shifts an image, which should already be of the right size."""
        return self.size is not None or self.padding is None

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        size = plan.target.scaled(self.size)
        before, after = _margins(self.padding or 0)
        room = plan.size + before + after - size
        short = np.maximum(-room, 0)
        too_small = short.any(1) & plan.active
        if too_small.any() and not self.pad_if_needed:
            row = int(too_small.argmax())
            raise SampleError(
                f"RandomCrop needs {size[0]}×{size[1]} pixels, but has {plan.size[row, 0]}×{plan.size[row, 1]}. "
                "Put a Resize before it, or give it pad_if_needed: true.",
                row,
            )
        corner = draw.integers(room + 2 * short + 1, 2) - before - short
        return plan.crop(corner, size, self.padding_mode, word(self.fill))


@dataclass(frozen=True)
class Pad:
    padding: Padding
    fill: Fill = 0
    padding_mode: PaddingMode = "constant"

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        before, after = _margins(self.padding)
        return plan.crop(-before, plan.size + before + after, self.padding_mode, word(self.fill))


@dataclass(frozen=True)
class RandomHorizontalFlip:
    p: Probability = 0.5

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return plan.mirror(where=draw.uniform() < self.p)


@dataclass(frozen=True)
class AlternatingFlip:
    """Jordan, 2024: mirror each image in every second epoch, so that two epochs show both of its sides."""

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return plan.mirror(where=draw.every_other_epoch())


@dataclass(frozen=True)
class RandomVerticalFlip:
    p: Probability = 0.5

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return plan.mirror(where=draw.uniform() < self.p, vertical=True)
