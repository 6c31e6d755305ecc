"""Resizing one image on the CPU, with antialiasing, as Pillow does."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cropmill.augment.random import Array
from cropmill.augment.window import Interpolation
from cropmill.data.decoding.pixels import image_of, words_of

# JPEG's scaled decoding must leave at least this much for the antialiased resize, or the result would differ
# from Pillow's by more than a level.
HEADROOM = 2
SHRINKS = (8, 4, 2)
# What torch.nn.functional.interpolate calls, with antialiasing. Unlike it, these can write into the batch.
_RESIZERS: dict[str, Any] = {
    "nearest": torch.ops.aten._upsample_nearest_exact2d.out,
    "bilinear": partial(torch.ops.aten._upsample_bilinear2d_aa.out, align_corners=False),
    "bicubic": partial(torch.ops.aten._upsample_bicubic2d_aa.out, align_corners=False),
}


def shrink_for(extent: Sequence[int], resized: Sequence[int]) -> int:
    room = min(extent[0] / resized[0], extent[1] / resized[1])
    return next((shrink for shrink in SHRINKS if room >= HEADROOM * shrink), 1)


def _as_batch(words: Array) -> Tensor:
    """Contiguous words as channels-last uint8 (1, 4, height, width). torch's own views would each give up the GIL."""
    return torch.from_numpy(np.ndarray((1, *words.shape, 4), np.uint8, words.data).transpose(0, 3, 1, 2))


def resize(words: Array, size: tuple[int, int], interpolation: Interpolation, out: Array | None = None) -> Array:
    """The result may be written into `out`, which is contiguous."""
    if words.shape == size:
        return words
    if abs(words.strides[0]) < abs(words.strides[1]) and min(words.shape) > 1:  # turned by EXIF
        return resize(words.T, (size[1], size[0]), interpolation).T
    out = np.empty(size, np.int32) if out is None else out
    _RESIZERS[interpolation](_as_batch(np.ascontiguousarray(words)), size, out=_as_batch(out))
    return out


def resize_part(words: Array, part: Sequence[float], size: tuple[int, int], interpolation: Interpolation) -> Array:
    """Resize a box whose edges lie between pixels, which only Pillow can."""
    top, left, bottom, right = part
    box = (left, top, min(right, words.shape[1]), min(bottom, words.shape[0]))
    return words_of(image_of(words).resize((size[1], size[0]), Image.Resampling[interpolation.upper()], box))
