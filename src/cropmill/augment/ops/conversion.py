"""Lines of a torchvision Compose whose work every pipeline does anyway, once, at its end."""

from dataclasses import dataclass, replace
from typing import Literal

from cropmill.augment.plan import Plan
from cropmill.augment.random import Draw


@dataclass(frozen=True)
class ToTensor:
    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return plan


@dataclass(frozen=True)
class ToImage(ToTensor):
    pass


@dataclass(frozen=True)
class PILToTensor(ToTensor):
    pass


@dataclass(frozen=True)
class ToDtype(ToTensor):
    dtype: Literal["float32", "torch.float32"] = "float32"
    scale: Literal[True] = True


@dataclass(frozen=True)
class Normalize:
    """States the mean and std, for training and evaluation alike."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    inplace: bool = False

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        return replace(plan, before_normalize=False)
