"""Holes, noise and lighting. They act on normalised floats, so nothing is rounded to 8 bits."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cropmill.arguments import NonNegative, Probability, Share
from cropmill.augment.kernels.overlays import NOISE_STARTS, add_colour, add_noise, blend_box, fill_box_with_noise
from cropmill.augment.ops.geometry import first_that_fits, random_extents
from cropmill.augment.ops.types import PositiveRange, Range
from cropmill.augment.plan import Plan
from cropmill.augment.random import Array, Draw
from cropmill.errors import UserError

# The principal components of ImageNet's RGB values, as published with fb.resnet.torch. Each column is a vector.
EIGENVALUES = np.array([0.2175, 0.0188, 0.0045])
EIGENVECTORS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])


def box_around(centre: Array, reach: Array, size: Array) -> Array:
    """(top, left, bottom, right), cut off at the image's edges."""
    return np.concatenate([np.maximum(centre - reach, 0), np.minimum(centre + reach, size)], 1)


def _by_channel(plan: Plan, values: Array | float | tuple[float, ...]) -> Array:
    return np.broadcast_to(np.asarray(values, float), (len(plan), plan.target.normalisation.channels))


def _paint(plan: Plan, box: Array, colour: Array) -> Plan:
    return plan.apply(blend_box, colour[..., None, None], box, 1.0, floats=True)


@dataclass(frozen=True)
class RandomErasing:
    """Zhong et al., 2020. `value` is in normalised units, so 0 is the mean colour, unless a Normalize op follows."""

    p: Probability = 0.5
    scale: Range = (0.02, 0.33)
    ratio: PositiveRange = (0.3, 3.3)
    value: float | tuple[float, ...] | Literal["random"] = 0.0
    inplace: bool = False

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        extents = random_extents(plan.size, self.scale, self.ratio, draw)[..., ::-1]  # here ratio is height over width
        extent = first_that_fits(extents, (extents < plan.size[:, None]).all(2), 0)
        corner = draw.integers(plan.size - extent + 1, 2)
        box = np.concatenate([corner, corner + extent], 1)
        return plan.when(draw.uniform() < self.p, lambda some: self._erase(some, box, draw))

    def _erase(self, plan: Plan, box: Array, draw: Draw) -> Plan:
        if self.value == "random":
            return plan.apply(fill_box_with_noise, draw.integers(NOISE_STARTS, 2), box, floats=True)
        normalisation = plan.target.normalisation
        if np.size(self.value) not in (1, normalisation.channels):
            raise UserError(f"RandomErasing's value needs one number, or one for each of {normalisation.channels}.")
        colour = _by_channel(plan, self.value)
        if plan.before_normalize:
            colour = normalisation.black + colour * 255 * normalisation.scale
        return _paint(plan, box, colour)


@dataclass(frozen=True)
class Cutout:
    """DeVries and Taylor, 2017: a square of the mean colour, centred anywhere, so it may hang over the edge."""

    fraction: Share = 0.5  # of the short side
    p: Probability = 1.0

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        reach = np.maximum(plan.size.min(1, keepdims=True) * self.fraction // 2, 1).astype(np.int64)
        box = box_around(draw.integers(plan.size, 2), reach, plan.size)
        return plan.when(draw.uniform() < self.p, lambda some: _paint(some, box, _by_channel(some, 0.0)))


@dataclass(frozen=True)
class GaussianNoise:
    """Add noise to each value. `mean` and `sigma` are on the scale of 0 to 1."""

    mean: float = 0.0
    sigma: NonNegative = 0.1
    clip: bool = True

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        black, span = plan.target.normalisation.black, 255 * plan.target.normalisation.scale
        limits = (black, black + span) if self.clip else (-np.inf, np.inf)
        params = (_by_channel(plan, values) for values in (self.mean * span, self.sigma * span, *limits))
        return plan.apply(add_noise, draw.integers(NOISE_STARTS, 2), *params, floats=True)


@dataclass(frozen=True)
class Lighting:
    """Krizhevsky et al., 2012: add a random mix of the principal components of ImageNet's colours."""

    std: NonNegative = 0.1

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        rgb = (EIGENVECTORS * (draw.normal(3) * self.std * EIGENVALUES)[:, None]).sum(2)
        return plan.apply(add_colour, plan.target.normalisation.change(rgb), floats=True)
