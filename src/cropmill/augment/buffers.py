"""Large host tensors whose memory is used again once their owner has let go of them."""

import math
import weakref

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from cropmill.augment.random import Array


class Recycler:
    """Fresh memory costs a page fault every 4 kB, which for a photo takes longer than normalising it."""

    def __init__(self, keep: int = 4) -> None:
        self._keep = keep
        self._free: list[Array] = []

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Tensor:
        length = math.prod(shape) * np.dtype(dtype).itemsize
        memory = self._free.pop() if self._free else None
        if memory is None or not length <= len(memory) - 64 <= 2 * length:
            memory = np.empty(length + 64, np.uint8)
        aligned = -memory.ctypes.data % 64
        lent: Array = np.ndarray(shape, dtype, memory.data, aligned)
        # The tensor's storage holds `lent`, so this fires only after the last view of the tensor has gone.
        weakref.finalize(lent, self._take_back, memory).atexit = False
        return torch.from_numpy(lent)

    def _take_back(self, memory: Array) -> None:
        if len(self._free) < self._keep:
            self._free.append(memory)
