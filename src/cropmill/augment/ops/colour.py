"""Changes of colour, tone and sharpness."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from cropmill.arguments import NonNegative, Probability, Size
from cropmill.augment.kernels.colour import autocontrast, enhance, equalize, remap, turn_hue
from cropmill.augment.kernels.filters import blur, sharpen
from cropmill.augment.ops.types import AroundZero, PositiveRange, Range
from cropmill.augment.plan import Plan
from cropmill.augment.random import Array, Draw

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


def _around_one(value: Any) -> Any:
    return (max(1 - value, 0), 1 + value) if isinstance(value, int | float) else value


def _fixed(value: Any) -> Any:
    return (value, value) if isinstance(value, int | float) else value


AroundOne = Annotated[Range, BeforeValidator(_around_one)]  # x stands for [1 - x, 1 + x]


def adjust(plan: Plan, kind: Any, factor: Any) -> Plan:
    """Scale BRIGHTNESS, CONTRAST or SATURATION. The kind may differ from sample to sample."""
    return plan.apply(enhance, factor, np.equal(kind, SATURATION) * 1.0, np.equal(kind, CONTRAST) * 1.0)


def grayscale(plan: Plan) -> Plan:
    return adjust(plan, SATURATION, 0.0)


def posterize(plan: Plan, bits: Any) -> Plan:
    return plan.apply(remap, np.int32(256 - 2 ** (8 - bits)), np.int32(256))


def solarize(plan: Plan, threshold: Any) -> Plan:
    return plan.apply(remap, np.int32(255), np.int32(np.ceil(threshold)))


@dataclass(frozen=True)
class ColorJitter:
    """Change brightness, contrast, saturation and hue, in an order that each sample draws."""

    brightness: AroundOne | None = None
    contrast: AroundOne | None = None
    saturation: AroundOne | None = None
    hue: AroundZero | None = None

    def __post_init__(self) -> None:
        if self.hue and max(map(abs, self.hue)) > 0.5:
            raise ValueError("hue should lie between -0.5 and 0.5")

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        limits = np.array(
            [self.brightness or (1, 1), self.contrast or (1, 1), self.saturation or (1, 1), self.hue or (0, 0)]
        )
        amounts = draw.uniform(limits[:, 0], limits[:, 1], 4)
        kinds = np.flatnonzero((limits != [[1], [1], [1], [0]]).any(1))
        for kind in kinds[draw.uniform(count=4)[:, kinds].argsort(1)].T:
            plan = self._change(plan, kind, amounts[np.arange(len(plan)), kind])
        return plan

    @staticmethod
    def _change(plan: Plan, kind: Array, amount: Array) -> Plan:
        plan = plan.when(kind != HUE, lambda some: adjust(some, kind, amount))
        return plan.when(kind == HUE, lambda some: some.apply(turn_hue, amount))


@dataclass(frozen=True)
class Grayscale:
    """Remove the colour. The number of channels is `data.channels`."""

    num_output_channels: Literal[1, 3] | None = None

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return grayscale(plan)


@dataclass(frozen=True)
class RandomGrayscale:
    p: Probability = 0.1

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return plan.when(draw.uniform() < self.p, grayscale)


@dataclass(frozen=True)
class RandomPosterize:
    bits: Annotated[int, Field(ge=0, le=8)]
    p: Probability = 0.5

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return plan.when(draw.uniform() < self.p, lambda some: posterize(some, self.bits))


@dataclass(frozen=True)
class RandomSolarize:
    """Invert the levels from `threshold` up, on the scale of 0 to 255."""

    threshold: Annotated[float, Field(ge=0, le=256)]
    p: Probability = 0.5

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return plan.when(draw.uniform() < self.p, lambda some: solarize(some, self.threshold))


@dataclass(frozen=True)
class RandomInvert:
    p: Probability = 0.5

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return plan.when(draw.uniform() < self.p, lambda some: solarize(some, 0))


@dataclass(frozen=True)
class RandomAutocontrast:
    p: Probability = 0.5

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return plan.when(draw.uniform() < self.p, lambda some: some.apply(autocontrast))


@dataclass(frozen=True)
class RandomEqualize:
    p: Probability = 0.5

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return plan.when(draw.uniform() < self.p, lambda some: some.apply(equalize))


@dataclass(frozen=True)
class RandomAdjustSharpness:
    sharpness_factor: NonNegative
    p: Probability = 0.5

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return plan.when(draw.uniform() < self.p, lambda some: some.apply(sharpen, float(self.sharpness_factor)))


@dataclass(frozen=True)
class GaussianBlur:
    """Blur with a sigma drawn for each axis. `kernel_size` is a number, or [width, height]."""

    kernel_size: Size
    sigma: Annotated[PositiveRange, BeforeValidator(_fixed)] = (0.1, 2.0)

    def __post_init__(self) -> None:
        if not all(side % 2 for side in self.kernel_size):
            raise ValueError("kernel_size should be odd")

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        low, high = self.sigma

        def taps(count: int) -> Array:
            sigma = draw.uniform(low, high) if low < high else np.full(len(plan), low)
            bell = np.exp(-0.5 * ((np.arange(count) - count // 2) / sigma[:, None]) ** 2)
            return bell / bell.sum(1, keepdims=True)

        return plan.apply(blur, taps(self.kernel_size[1]), taps(self.kernel_size[0]))
