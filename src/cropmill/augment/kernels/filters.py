"""Kernels that mix each pixel with its neighbours."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from cropmill.augment.engine import fusable, upload
from cropmill.augment.kernels.colour import away_from
from cropmill.augment.kernels.pixels import each, pack, planes
from cropmill.augment.window import fold


@fusable
def sharpen(words: Tensor, factor: Tensor) -> Tensor:
    """Scale the distance from Pillow's SMOOTH filter, which leaves the border alone."""
    if min(words.shape[1:]) < 3:
        return words.clone()

    def smoothed(plane: Tensor) -> Tensor:
        rows = plane[:, :-2] + plane[:, 1:-1] + plane[:, 2:]
        centre = plane[:, 1:-1, 1:-1]
        inner = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:] + 4 * centre) * (1 / 13)
        return plane + pad(inner.round() - centre, (1, 1, 1, 1))

    return pack(away_from(smoothed(plane), plane, factor) for plane in planes(words))


@lru_cache(maxsize=8)
def _reflected(length: int, reach: int, device: torch.device) -> Tensor:
    return upload(fold(np.arange(-reach, length + reach), length, "reflect"), device)


def blur(words: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """A separable filter with each sample's own taps, reflected at the edges."""
    rgb = torch.stack(planes(words))
    for dim, taps in (2, down), (3, across):
        length, reach = rgb.shape[dim], taps.shape[1] // 2
        padded = rgb.index_select(dim, _reflected(length, reach, words.device))
        rgb = torch.full_like(rgb, 0)
        for start, weight in enumerate(taps.unbind(1)):
            rgb += padded.narrow(dim, start, length) * each(weight)
    return pack(rgb.round())
