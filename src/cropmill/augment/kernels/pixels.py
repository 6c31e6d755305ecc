"""Between words, planes of levels and normalised floats."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from cropmill.augment.engine import fusable
from cropmill.augment.normalisation import LUMA


def word(rgb: Sequence[int] | int) -> int:
    red, green, blue = (rgb,) * 3 if isinstance(rgb, int) else rgb
    return red | green << 8 | blue << 16


def levels(words: Tensor) -> list[Tensor]:
    """Red, green and blue, as integers from 0 to 255."""
    return [words & 255, (words >> 8) & 255, (words >> 16) & 255]


def planes(words: Tensor) -> list[Tensor]:
    return [level.float() for level in levels(words)]


def pack(rgb: Iterable[Tensor]) -> Tensor:
    """Words from three planes between 0 and 255. Fractions are dropped, as torchvision drops them."""
    red, green, blue = (plane.int() for plane in rgb)
    return red | (green << 8) | (blue << 16)


def luma(rgb: Sequence[Tensor]) -> Tensor:
    """Pillow's gray level. It is exact in float32, so gray pixels keep their value."""
    return (rgb[0] * LUMA[0] + rgb[1] * LUMA[1] + rgb[2] * LUMA[2] + 0.5).floor()


def each(values: Tensor) -> Tensor:
    """Values for each sample, or for each sample and channel, shaped to apply to every pixel."""
    return values[..., None, None]


@fusable
def normalise(words: Tensor, out: Tensor, *, shifts: Tensor, scale: Tensor, black: Tensor) -> Tensor:
    """Write into `out` the bytes at `shifts`, one for each channel, scaled and moved."""
    return torch.add(((words[:, None] >> each(shifts)) & 255).float() * each(scale), each(black), out=out)


def quantise(images: Tensor, *, shifts: Tensor, scale: Tensor, black: Tensor) -> Tensor:
    """The inverse of `normalise`."""
    level = ((images - each(black)) / each(scale)).round().clamp(0, 255).int()
    return pack([level[:, 0]] * 3) if len(shifts) == 1 else (level << each(shifts)).sum(1, dtype=torch.int32)
