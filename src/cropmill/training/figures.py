"""What `self.log` is given, gathered until it goes into a row of metrics.csv."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from cropmill.errors import UserError


@dataclass
class Tally:
    reduction: str  # mean, sum, max or min; or last, which over ranks is a mean
    total: float = 0.0
    weight: float = 0.0

    def add(self, value: float, weight: float) -> None:
        if self.reduction == "last":
            self.total = self.weight = 0.0
        if self.reduction in ("max", "min"):
            self.total = {"max": max, "min": min}[self.reduction](self.total, value) if self.weight else value
        else:
            self.total += value if self.reduction == "sum" else value * weight
        self.weight += weight

    @property
    def value(self) -> float:
        return self.total / self.weight if self.reduction in ("mean", "last") else self.total


def merged(tallies: Iterable[dict[str, Tally]]) -> dict[str, Tally]:
    """Several ranks' tallies as one."""
    found: dict[str, Tally] = {}
    for own in tallies:
        for name, tally in own.items():
            whole = found.setdefault(name, Tally(tally.reduction.replace("last", "mean")))
            whole.add(tally.value, tally.weight)
    return found


class Figures:
    """This rank's. A scope is `step`, `epoch` or `evaluation`. Tensors stay on their device until a row needs them."""

    def __init__(self) -> None:
        self._tallies: dict[str, dict[str, Tally]] = defaultdict(dict)
        self._waiting: list[tuple[Tally, Any, float]] = []
        self._metrics: dict[str, dict[str, Metric]] = defaultdict(dict)

    def add(self, scope: str, name: str, value: Any, reduction: Any, weight: float) -> None:
        if isinstance(value, Metric):  # it keeps its own sums
            if scope != "step":
                self._metrics[scope][name] = value
                return
            value = value._forward_cache
        reduction = getattr(reduction, "__name__", reduction)
        if reduction not in ("mean", "sum", "max", "min", "last"):
            raise UserError(f"self.log('{name}') has reduce_fx={reduction}. Use mean, sum, max or min.")
        if isinstance(value, Tensor):
            if value.numel() != 1:
                raise ValueError(f"self.log('{name}') was given {value.numel()} values, and it takes one")
            value = value.detach().clone()
        else:
            value = float(value)
        if weight:  # a rank may have no images in evaluation's last batch
            self._waiting.append((self._tallies[scope].setdefault(name, Tally(reduction)), value, weight))

    def own_value(self, scope: str, name: str) -> float:
        if name in self._metrics[scope]:
            return float(self._metrics[scope][name].compute())
        self._fold()
        return self._tallies[scope][name].value if name in self._tallies[scope] else math.nan

    def take(self, scope: str) -> dict[str, Tally]:
        self._fold()
        taken = self._tallies.pop(scope, {})
        for name, metric in self._metrics.pop(scope, {}).items():
            taken[name] = Tally("mean", float(metric.compute()), 1)
            metric.reset()
        return taken

    def state_dict(self) -> dict[str, Any]:
        self._fold()
        return {scope: {name: asdict(tally) for name, tally in own.items()} for scope, own in self._tallies.items()}

    def load_state_dicts(self, states: list[dict[str, Any]]) -> None:
        """Several, if there were more ranks then than there are now."""
        for scope in {scope for state in states for scope in state}:
            each = [{name: Tally(**plain) for name, plain in state.get(scope, {}).items()} for state in states]
            self._tallies[scope] = each[0] if len(each) == 1 or scope == "step" else merged(each)

    def _fold(self) -> None:
        """A GPU's values come over in one copy, because each copy waits for it."""
        there = [value for _, value, _ in self._waiting if isinstance(value, Tensor) and value.is_cuda]
        fetched = iter(torch.stack([own.reshape(()) for own in there]).tolist() if there else ())
        for tally, value, weight in self._waiting:
            tally.add(next(fetched) if isinstance(value, Tensor) and value.is_cuda else float(value), weight)
        self._waiting.clear()
