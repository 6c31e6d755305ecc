"""What kind of device there is. Prediction needs this without the wait for Lightning."""

import ctypes
import platform

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def native_precision(accelerator: str) -> str:
    """Mixed precision only where the hardware has it: emulated, it is many times slower than float32."""
    if accelerator == "cuda":
        major, _ = torch.cuda.get_device_capability()
        return "bf16-mixed" if major >= 8 else "16-mixed" if major == 7 else "32-true"
    has_bf16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return "bf16-mixed" if accelerator == "cpu" and has_bf16 else "32-true"


def keep_freed_memory() -> None:
    """glibc hands a step's activations back to the system, and the next step pays a page fault for every 4 kB."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def best_accelerator() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
