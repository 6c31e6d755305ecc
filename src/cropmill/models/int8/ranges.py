"""Choosing the 256 values that an activation may take. A narrower range has finer steps, and clips more."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

TAIL = 2048  # values at each end; no more than these are clipped


class Grid(NamedTuple):
    scale: np.float32
    zero_point: np.uint8


class Range:
    def __init__(self) -> None:
        self._tails, self._count = [torch.zeros(1), torch.zeros(1)], 0  # how far below zero, and above; falling

    def observe(self, values: Tensor) -> None:
        self._count += values.numel()
        for side, own in enumerate((-values.flatten(), values.flatten())):
            tail = self._tails[side]
            both = torch.cat([tail, own[own > tail[-1]]])
            self._tails[side] = both.topk(min(TAIL, len(both))).values

    def grid(self) -> Grid:
        """With the least squared error, of clipping and of rounding together. Zero is always on it."""
        below, above = (tail.double().numpy() for tail in self._tails)
        high = self._end(above, below[0])
        low = self._end(below, high)
        scale = (high + low) / 255 or 1
        return Grid(np.float32(scale), np.uint8(round(low / scale)))

    def _end(self, tail: np.ndarray, other_end: float) -> float:
        ends = np.linspace(tail[0], tail[-1], 128)
        clipping = np.square((tail - ends[:, None]).clip(min=0)).sum(1) / self._count
        return float(ends[(clipping + ((ends + other_end) / 255) ** 2 / 12).argmin()])
