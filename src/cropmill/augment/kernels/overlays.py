"""Kernels that lay something over normalised images: a colour, noise or another image."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from cropmill.augment.engine import fusable
from cropmill.augment.kernels.pixels import each

NOISE_STARTS = 1 << 20


@fusable
def blend_box(images: Tensor, other: Tensor, box: Tensor, weight: Tensor) -> Tensor:
    """Take `weight` of `other` inside `box` (top, left, bottom, right): erasing, cutout, mixup and cutmix."""
    ys, xs = (torch.arange(side, dtype=torch.float32, device=images.device) for side in images.shape[2:])
    top, left, bottom, right = box.float()[..., None].unbind(1)
    down = ((ys >= top) & (ys < bottom)) * weight[:, None]
    share = down[:, None, :, None] * ((xs >= left) & (xs < right))[:, None, None, :]
    return images * (1 - share) + other * share


@lru_cache(maxsize=4)
def _normal_runs(length: int, device: torch.device) -> Tensor:
    numbers = np.random.default_rng(0).standard_normal(NOISE_STARTS + length, np.float32)
    return torch.from_numpy(numbers * np.float32(0.5**0.5)).to(device).unfold(0, length, 1)


def _noise(like: Tensor, starts: Tensor) -> Tensor:
    """Standard normal noise: the sum of two runs from one fixed sequence, so `starts` (n, 2) decides it."""
    runs = _normal_runs(like[0].numel(), like.device)
    return runs[starts[:, 0]].add_(runs[starts[:, 1]]).view(like.shape)


def fill_box_with_noise(images: Tensor, starts: Tensor, box: Tensor) -> Tensor:
    return blend_box(images, _noise(images, starts), box, images.new_ones(len(images)))


def add_noise(images: Tensor, starts: Tensor, mean: Tensor, sigma: Tensor, low: Tensor, high: Tensor) -> Tensor:
    noisy = _noise(images, starts).mul_(each(sigma)).add_(each(mean)).add_(images)
    return noisy.clamp_(each(low), each(high))


def add_colour(images: Tensor, colour: Tensor) -> Tensor:
    return images + each(colour)
