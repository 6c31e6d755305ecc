"""A network's logits, with test-time augmentation if that is asked for."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def autocast(device: torch.device, precision: str) -> torch.autocast:
    mixed = precision != "32-true"
    return torch.autocast(device.type, DTYPES[precision] if mixed else None, enabled=mixed)


def logits_of(network: Callable[[Tensor], Tensor], images: Tensor, precision: str, tta: str = "none") -> Tensor:
    """`flip` averages with the mirror image. `translate` gives half the weight to that, and half to the same for
    shifts of one pixel up and left, and down and right (Jordan, 2024)."""

    def once(view: Tensor) -> Tensor:
        with autocast(images.device, precision):
            return network(view.contiguous(memory_format=torch.channels_last) if view.ndim == 4 else view).float()

    def mirrored(view: Tensor) -> Tensor:
        return (once(view) + once(view.flip(3))) / 2

    if tta != "translate":
        return mirrored(images) if tta == "flip" else once(images)
    padded = pad(images, (1, 1, 1, 1), mode="reflect")
    return mirrored(images) / 2 + (mirrored(padded[..., :-2, :-2]) + mirrored(padded[..., 2:, 2:])) / 4
