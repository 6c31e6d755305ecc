"""Runs kernels on a device: compiled where that repays, and in pieces that suit a CPU's caches."""

import logging
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cropmill.augment.plan import Kernel
from cropmill.augment.random import Array

EAGER_PIECE = 1 << 17  # pixels; each eager operation makes a temporary, and these should stay in the cache
COMPILED_PIECE = 1 << 21
ALIGNMENT = 16  # bytes; a compiled kernel would copy an argument that has less
FEW = 4  # up to this length, a dimension counts channels or parameters, and not pixels
MOST_VARIANTS = 64  # of one kernel, by size and options. torch's own limit is 8, and past it nothing is compiled


def fusable[K: Kernel](kernel: K) -> K:
    """Mark a kernel that compiling speeds up. The lengths of its positional arguments may vary."""
    kernel.fusable = True  # type: ignore[attr-defined]
    return kernel


def _plain(values: Array) -> Array:
    return np.array(values, np.float32 if values.dtype.kind == "f" else None, order="C")


def upload(values: Array | Tensor, device: torch.device) -> Tensor:
    """Numbers on a device, without waiting for the work queued there. An array's floats become float32."""
    if isinstance(values, np.ndarray):
        values = torch.from_numpy(_plain(values))
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


@cache
def _compiled(kernel: Kernel, frees_gil: bool) -> Kernel:
    from torch._inductor import list_options

    options: dict[str, Any] = {
        "assert_indirect_indexing": False,  # the kernels clamp their own indices
        "cpp_wrapper": frees_gil,  # slower to compile, but only this wrapper lets other threads run meanwhile
        "compile_threads": 1,  # one small kernel at a time needs no pool of compiler processes
    }
    if torch.backends.cpu.get_cpu_capability() == "AVX2" and "cpp.march" in list_options():
        # ATen loads integer vectors through memcpy. Tuned for AVX2 chips, GCC splits that copy in two, which
        # stalls each load and makes these kernels 3 to 6 times slower. This tuning keeps the copy whole.
        options["cpp.march"] = "native -mtune=skylake-avx512"
    return torch.compile(kernel, dynamic=False, options=options)


class Engine:
    """With `sizes_vary`, a kernel is compiled once for images of any size, and not again for each."""

    def __init__(
        self,
        device: torch.device | str = "cpu",
        compiles: bool = False,
        beside_threads: bool = False,
        sizes_vary: bool = False,
    ) -> None:
        self.device = torch.device(device)
        self.compiles, self._sizes_vary = compiles, sizes_vary
        self._frees_gil = beside_threads and self.device.type == "cpu"

    def upload(self, values: Array | Tensor) -> Tensor:
        return upload(values, self.device)

    def upload_together(self, arrays: Sequence[Array]) -> list[Tensor]:
        """In one copy, because to a GPU a copy of a few numbers costs as much as one of many."""
        if self.device.type != "cuda" or len(arrays) < 2:
            return list(map(self.upload, arrays))
        arrays = list(map(_plain, arrays))
        *starts, length = accumulate((-(-array.nbytes // ALIGNMENT) * ALIGNMENT for array in arrays), initial=0)
        joined = np.empty(length, np.uint8)
        for array, start in zip(arrays, starts, strict=True):
            joined[start : start + array.nbytes] = array.ravel().view(np.uint8)
        whole = self.upload(joined)
        return [
            whole[start : start + array.nbytes].view(getattr(torch, array.dtype.name)).view(array.shape)
            for array, start in zip(arrays, starts, strict=True)
        ]

    def pieces(self, count: int, pixels_each: int) -> Iterator[slice]:
        """Cut `count` samples into runs of about equal length."""
        limit = COMPILED_PIECE if self.compiles else EAGER_PIECE
        parts = min(count, -(-count * pixels_each // limit) if self.device.type == "cpu" else 1)
        return (slice(count * part // parts, count * (part + 1) // parts) for part in range(parts))

    def run(self, kernel: Kernel, *batched: Tensor, **options: Any) -> Tensor:
        # torch.compile would specialise on a batch of one, and compile again.
        if not (self.compiles and getattr(kernel, "fusable", False) and min(map(len, batched)) > 1):
            return kernel(*batched, **options)

        from torch._dynamo import config, mark_dynamic, maybe_mark_dynamic
        from torch._dynamo.exc import TorchDynamoException

        tensors = [tensor.detach() for tensor in batched]  # or the guards would look at what a slice was cut from
        for tensor in tensors:
            mark_dynamic(tensor, 0)
            for dim in range(1, tensor.ndim) if self._sizes_vary else ():
                if tensor.shape[dim] > FEW:
                    maybe_mark_dynamic(tensor, dim)
        try:
            with torch.no_grad(), config.patch(recompile_limit=MOST_VARIANTS):
                return _compiled(kernel, self._frees_gil)(*tensors, **options)
        except TorchDynamoException as error:
            reason = str(error).strip().splitlines()[0]
            logging.getLogger("cropmill").warning("Augmenting without a compiler, which is slower (%s).", reason)
            self.compiles = False
            return kernel(*tensors, **options)
