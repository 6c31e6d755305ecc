"""Ops that hold other ops."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cropmill.arguments import NonNegative, Probability
from cropmill.augment.plan import Op, Plan
from cropmill.augment.random import Draw


def in_turn(ops: Iterable[Op], plan: Plan, draw: Draw) -> Plan:
    for op in ops:
        plan = op.plan(plan, draw.split())
    return plan


@dataclass(frozen=True)
class RandomApply:
    transforms: tuple[Any, ...]
    p: Probability = 0.5

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return plan.when(draw.uniform() < self.p, lambda some: in_turn(self.transforms, some, draw))


@dataclass(frozen=True)
class RandomChoice:
    """Each sample gets one of the ops, with odds in proportion to `p`."""

    transforms: tuple[Any, ...]
    p: tuple[NonNegative, ...] | None = None

    def __post_init__(self) -> None:
        if not self.transforms or (self.p and (len(self.p) != len(self.transforms) or not any(self.p))):
            raise ValueError("it needs at least one op, and p needs a weight for each, not all of them 0")

    @property
    def sets_scale(self) -> bool:
        return all(getattr(op, "sets_scale", False) for op in self.transforms)

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        edges = np.cumsum(self.p or [1] * len(self.transforms))
        choice = edges.searchsorted(draw.uniform(0, edges[-1]), side="right")
        for number, op in enumerate(self.transforms):
            plan = plan.when(choice == number, partial(op.plan, draw=draw.split()))
        return plan
