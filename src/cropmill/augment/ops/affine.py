"""Rotations, shears and shifts."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cropmill.arguments import Probability
from cropmill.augment.kernels.geometry import warp
from cropmill.augment.kernels.pixels import word
from cropmill.augment.ops.types import AroundZero, Fill, PositiveRange
from cropmill.augment.plan import Plan
from cropmill.augment.random import Draw

Sampling = Literal["nearest", "bilinear"]


def affine(
    plan: Plan,
    interpolation: Sampling,
    fill: Fill | None,
    *,
    angle: Any = 0.0,
    translate: tuple[Any, Any] = (0, 0),
    scale: Any = 1.0,
    shear: tuple[Any, Any] = (0.0, 0.0),
    center: tuple[Any, Any] | None = None,
) -> Plan:
    """torchvision's `affine`, with a value for each sample. Angles are clockwise degrees, and pairs are (x, y)."""
    cos, sin = np.cos(np.radians(angle)) / scale, np.sin(np.radians(angle)) / scale
    tan_x, tan_y = np.tan(np.radians(shear[0])), np.tan(np.radians(shear[1]))
    # The inverse: turn back, then undo the shear along y, then the shear along x.
    yx, yy = tan_y * cos - sin, tan_y * sin + cos
    xx, xy = cos + tan_x * yx, sin + tan_x * yy
    centre_x, centre_y = (plan.size[:, 1] / 2, plan.size[:, 0] / 2) if center is None else center
    x, y = centre_x + translate[0], centre_y + translate[1]
    matrix = np.empty((len(plan), 6))
    for column, values in enumerate((xx, xy, centre_x - xx * x - xy * y, yx, yy, centre_y - yx * x - yy * y)):
        matrix[:, column] = values
    return plan.apply(warp, matrix.reshape(-1, 2, 3), bilinear=interpolation == "bilinear", fill=word(fill or 0))


@dataclass(frozen=True)
class RandomRotation:
    """Rotate anticlockwise, keeping the size."""

    degrees: AroundZero
    interpolation: Sampling = "nearest"
    expand: Literal[False] = False
    center: tuple[float, float] | None = None
    fill: Fill = 0

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return affine(plan, self.interpolation, self.fill, angle=-draw.uniform(*self.degrees), center=self.center)


@dataclass(frozen=True)
class RandomAffine:
    degrees: AroundZero
    translate: tuple[Probability, Probability] | None = None
    scale: PositiveRange | None = None
    shear: AroundZero | tuple[float, float, float, float] | None = None
    interpolation: Sampling = "nearest"
    fill: Fill = 0
    center: tuple[float, float] | None = None

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        reach = plan.size[:, ::-1] * (self.translate or (0, 0))
        shift = draw.uniform(-reach, reach, 2).round()
        shear = (*(self.shear or ()), 0, 0, 0, 0)
        return affine(
            plan,
            self.interpolation,
            self.fill,
            angle=draw.uniform(*self.degrees),
            translate=(shift[:, 0], shift[:, 1]),
            scale=draw.uniform(*(self.scale or (1, 1))),
            shear=(draw.uniform(shear[0], shear[1]), draw.uniform(shear[2], shear[3])),
            center=self.center,
        )
