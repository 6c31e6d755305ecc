"""AutoAugment, RandAugment and TrivialAugment: each sample picks from one set of changes."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from cropmill.arguments import Natural
from cropmill.augment.kernels.colour import autocontrast, equalize
from cropmill.augment.kernels.filters import sharpen
from cropmill.augment.ops.affine import Sampling, affine
from cropmill.augment.ops.colour import BRIGHTNESS, CONTRAST, SATURATION, adjust, posterize, solarize
from cropmill.augment.ops.types import Fill
from cropmill.augment.plan import Plan
from cropmill.augment.random import Array, Draw

CHANGES = (
    "Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", "Brightness", "Color", "Contrast",
    "Sharpness", "Posterize", "Solarize", "AutoContrast", "Equalize", "Invert",
)  # fmt: skip
CHOICES = len(CHANGES) - 1  # only AutoAugment's policies use Invert
Bins = Annotated[int, Field(ge=2)]


@dataclass(frozen=True)
class Reach:
    """How far each change goes at full strength."""

    shear: float
    rotate: float
    enhance: float
    bits_dropped: int
    shift_share: float = 0
    shift_pixels: float = 0


STANDARD = Reach(shear=0.3, rotate=30, enhance=0.9, bits_dropped=4, shift_share=150 / 331)
WIDE = Reach(shear=0.99, rotate=135, enhance=0.99, bits_dropped=6, shift_pixels=32)


def change(
    plan: Plan, choice: Array, strength: Array, sign: Array, reach: Reach, interpolation: Sampling, fill: Fill | None
) -> Plan:
    """Make change number `choice` to each sample, at a strength from 0 to 1."""
    chose = {name: choice == number for number, name in enumerate(CHANGES)}
    signed = strength * sign
    shift = np.trunc(signed[:, None] * (plan.size * reach.shift_share + reach.shift_pixels))
    shear = np.degrees(np.arctan(signed * reach.shear))
    sheared = chose["ShearX"] | chose["ShearY"]
    centre = plan.size / 2 * ~sheared[:, None]  # the published policies shear about the top left corner
    move = partial(
        affine,
        interpolation=interpolation,
        fill=fill,
        angle=-signed * reach.rotate * chose["Rotate"],
        translate=(shift[:, 1] * chose["TranslateX"], shift[:, 0] * chose["TranslateY"]),
        shear=(shear * chose["ShearX"], shear * chose["ShearY"]),
        center=(centre[:, 1], centre[:, 0]),
    )
    factor = 1 + signed * reach.enhance
    kind = np.where(chose["Color"], SATURATION, np.where(chose["Contrast"], CONTRAST, BRIGHTNESS))
    bits = (8 - strength * reach.bits_dropped).round().astype(np.int64)
    threshold = (255 * (1 - strength) * chose["Solarize"]).round(6)
    return (
        plan.when(sheared | chose["TranslateX"] | chose["TranslateY"] | chose["Rotate"], move)
        .when(chose["Brightness"] | chose["Color"] | chose["Contrast"], lambda some: adjust(some, kind, factor))
        .when(chose["Sharpness"], lambda some: some.apply(sharpen, factor))
        .when(chose["Posterize"], lambda some: posterize(some, bits))
        .when(chose["Solarize"] | chose["Invert"], lambda some: solarize(some, threshold))
        .when(chose["AutoContrast"], lambda some: some.apply(autocontrast))
        .when(chose["Equalize"], lambda some: some.apply(equalize))
    )


def _sign(draw: Draw) -> Array:
    return 2 * draw.integers(2) - 1


@cache
def _published(policy: str) -> Array:
    """torchvision's table, as (sub-policy, stage, [change, probability, strength])."""
    from torchvision.transforms import AutoAugment as Reference
    from torchvision.transforms import AutoAugmentPolicy

    pairs = Reference(AutoAugmentPolicy(policy)).policies
    return np.array([[(CHANGES.index(name), p, (level or 0) / 9) for name, p, level in pair] for pair in pairs])


@dataclass(frozen=True)
class AutoAugment:
    """Cubuk et al., 2019: one of 25 learned pairs of changes."""

    policy: Literal["imagenet", "cifar10", "svhn"] = "imagenet"
    interpolation: Sampling = "nearest"
    fill: Fill | None = None

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        table = _published(self.policy)
        for number, p, strength in table[draw.integers(len(table))].transpose(1, 2, 0):
            choice = np.where(draw.uniform() < p, number, 0)
            plan = change(plan, choice, strength, _sign(draw), STANDARD, self.interpolation, self.fill)
        return plan


@dataclass(frozen=True)
class RandAugment:
    """Cubuk et al., 2020: `num_ops` random changes at one strength."""

    num_ops: Annotated[int, Field(ge=0, le=32)] = 2
    magnitude: Natural = 9
    num_magnitude_bins: Bins = 31
    interpolation: Sampling = "nearest"
    fill: Fill | None = None

    def __post_init__(self) -> None:
        if self.magnitude >= self.num_magnitude_bins:
            raise ValueError(f"magnitude should be less than num_magnitude_bins, {self.num_magnitude_bins}")

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        strength = np.full(len(plan), self.magnitude / (self.num_magnitude_bins - 1))
        for _ in range(self.num_ops):
            plan = change(plan, draw.integers(CHOICES), strength, _sign(draw), STANDARD, self.interpolation, self.fill)
        return plan


@dataclass(frozen=True)
class TrivialAugmentWide:
    """Müller and Hutter, 2021: one random change at a random strength."""

    num_magnitude_bins: Bins = 31
    interpolation: Sampling = "nearest"
    fill: Fill | None = None

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        strength = draw.integers(self.num_magnitude_bins) / (self.num_magnitude_bins - 1)
        return change(plan, draw.integers(CHOICES), strength, _sign(draw), WIDE, self.interpolation, self.fill)
