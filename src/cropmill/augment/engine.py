"""Runs kernels on a device: compiled where that repays, and in pieces that suit a CPU's caches."""

import logging
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from cropmill.augment.plan import Kernel
from cropmill.augment.random import Array

K = TypeVar("K", bound=Kernel)

EAGER_PIECE = 1 << 17  # pixels; each eager operation makes a temporary, and these should stay in the cache
COMPILED_PIECE = 1 << 21


def fusable(kernel: K) -> K:
    """Mark a kernel that compiling speeds up. The lengths of its positional arguments may vary."""
    kernel.fusable = True  # type: ignore[attr-defined]
    return kernel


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
    def __init__(
        self, device: torch.device | str = "cpu", compiles: bool = False, beside_threads: bool = False
    ) -> None:
        self.device = torch.device(device)
        self.compiles = compiles
        self._frees_gil = beside_threads and self.device.type == "cpu"

    def upload(self, values: Array | Tensor) -> Tensor:
        """Numbers on the device, without waiting for the work queued there. Floats become float32."""
        if isinstance(values, np.ndarray):
            values = torch.from_numpy(np.array(values, np.float32 if values.dtype.kind == "f" else None, order="C"))
        if self.device.type == "cuda" and values.is_cpu:
            return values.pin_memory().to(self.device, non_blocking=True)
        return values.to(self.device)

    def pieces(self, count: int, pixels_each: int) -> Iterator[slice]:
        """Cut `count` samples into runs of about equal length."""
        limit = COMPILED_PIECE if self.compiles else EAGER_PIECE
        parts = min(count, -(-count * pixels_each // limit) if self.device.type == "cpu" else 1)
        return (slice(count * part // parts, count * (part + 1) // parts) for part in range(parts))

    def run(self, kernel: Kernel, *batched: Array | Tensor, **options: Any) -> Tensor:
        tensors = [self.upload(values) for values in batched]
        # torch.compile would specialise on a batch of one, and compile again.
        if not (self.compiles and getattr(kernel, "fusable", False) and min(map(len, tensors)) > 1):
            return kernel(*tensors, **options)

        from torch._dynamo import mark_dynamic
        from torch._dynamo.exc import TorchDynamoException

        tensors = [tensor.detach() for tensor in tensors]  # or the guards would look at what a slice was cut from
        for tensor in tensors:
            mark_dynamic(tensor, 0)
        try:
            with torch.no_grad():
                return _compiled(kernel, self._frees_gil)(*tensors, **options)
        except TorchDynamoException as error:
            reason = str(error).strip().splitlines()[0]
            logging.getLogger("cropmill").warning("Augmenting without a compiler, which is slower (%s).", reason)
            self.compiles = False
            return kernel(*tensors, **options)
