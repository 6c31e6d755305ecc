"""What kind of device there is. Prediction needs this without the wait for Lightning."""

import torch


def native_precision(accelerator: str) -> str:
    """Mixed precision only where the hardware has it: emulated, it is many times slower than float32."""
    if accelerator == "cuda":
        major, _ = torch.cuda.get_device_capability()
        return "bf16-mixed" if major >= 8 else "16-mixed" if major == 7 else "32-true"
    has_bf16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return "bf16-mixed" if accelerator == "cpu" and has_bf16 else "32-true"


def best_accelerator() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
