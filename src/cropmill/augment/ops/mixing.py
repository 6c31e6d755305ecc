"""Ops that mix each sample, and its label, with a partner in its batch. They act after all others."""

from dataclasses import dataclass

import numpy as np

from cropmill.arguments import Count, Positive
from cropmill.augment.ops.overlays import box_around
from cropmill.augment.plan import Plan
from cropmill.augment.random import Draw


@dataclass(frozen=True)
class MixUp:
    """Zhang et al., 2018."""

    alpha: Positive = 1.0
    num_classes: Count | None = None  # accepted for torchvision's sake; the dataset knows it

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        everything = np.concatenate([np.zeros_like(plan.size), plan.size], 1)
        return plan.blend_with_partner(everything, 1 - draw.beta(self.alpha))


@dataclass(frozen=True)
class CutMix(MixUp):
    """Yun et al., 2019."""

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        reach = (np.sqrt(1 - draw.beta(self.alpha))[:, None] / 2 * plan.size).astype(np.int64)
        return plan.blend_with_partner(box_around(draw.integers(plan.size, 2), reach, plan.size), 1.0)
