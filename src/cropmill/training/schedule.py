"""The learning rate as a pure function of the optimiser step, so that there is no state to restore."""

import math
from dataclasses import dataclass

from cropmill.config.settings import OptimSettings

ONE_CYCLE = 0.3, 1 / 25, 1 / 25e4  # the share of the steps spent rising, and the first and last factors, as in torch


def _cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2


@dataclass(frozen=True)
class Schedule:
    optim: OptimSettings
    steps: int
    steps_per_epoch: int

    @property
    def warmup_steps(self) -> int:
        epochs = self.optim.warmup_epochs
        return min(
            round(self.optim.warmup * self.steps if epochs is None else epochs * self.steps_per_epoch), self.steps - 1
        )

    def factor(self, step: int) -> float:
        """What the peak rate is multiplied by for step number `step`, counted from 0."""
        if self.optim.schedule == "one_cycle":
            rising, first, last = ONE_CYCLE
            peak = rising * self.steps - 1
            if step < peak:
                return _cosine(first, 1, step / peak)
            return _cosine(1, last, (step - peak) / (self.steps - 1 - peak))
        warmup = self.warmup_steps
        if step < warmup:
            return (step + 1) / (warmup + 1)
        share = max((step - warmup) / (self.steps - warmup) - self.optim.hold, 0) / (1 - self.optim.hold)
        match self.optim.schedule:
            case "cosine":
                return _cosine(1, 0, share)
            case "linear":
                return 1 - share
            case "step":
                return self.optim.gamma ** sum(
                    step >= round(milestone * self.steps) for milestone in self.optim.milestones
                )
        return 1
