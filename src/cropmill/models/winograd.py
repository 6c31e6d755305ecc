"""A 3×3 convolution as a few matrix products, after Lavin and Gray, 2016: "Fast Algorithms for Convolutional Neural
Networks". An 8×8 tile takes 100 multiplications for each pair of channels in place of 576. Autograd does the rest."""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

# With infinity. An 8×8 tile is then off by 1 part in 30,000 in float32, and a 4×4 one by 1 in 60 in bf16.
POINTS = 0, 3 / 4, -3 / 4, 3 / 2, -3 / 2, 1 / 3, -1 / 3, 3, -3
TILE = len(POINTS) - 1
SHORT_SIDE = 4  # up to here, one product transforms both axes sooner than two, and bf16 has digits enough
# Beyond these, moving the transformed pixels or filters costs more than the saved multiplications.
LONGEST_SIDE, FEWEST_CHANNELS, FEWEST_IMAGES = {torch.float32: 2 * TILE, torch.bfloat16: SHORT_SIDE}, 32, 32


@cache
def _transforms(length: int) -> tuple[Tensor, Tensor, Tensor]:
    """Toom-Cook's matrices along one axis, for all its tiles and its padding: for inputs, filters and outputs."""
    tiles = math.ceil(length / TILE)
    tile = math.ceil(length / tiles)
    points = torch.tensor(POINTS[: tile + 1], dtype=torch.float64)

    def powers(count: int) -> Tensor:
        return torch.cat([points[:, None] ** torch.arange(count), torch.eye(count)[-1:]])

    one = torch.linalg.inv(powers(tile + 2)).T
    inputs = torch.cat([pad(one, (n * tile, (tiles - 1 - n) * tile)) for n in range(tiles)])[:, 1 : length + 1]
    outputs = torch.block_diag(*[powers(tile).T] * tiles)[:length]
    return inputs.float().contiguous(), powers(3).repeat(tiles, 1).float(), outputs.float()


def _along_both(transforms: Sequence[Tensor], pixels: Tensor) -> Tensor:
    """`pixels` is height × width × anything."""
    down, across = transforms
    if max(*down.shape, *across.shape) <= SHORT_SIDE + 2:
        both = torch.kron(down, across) @ pixels.reshape(len(pixels) * across.shape[1], -1)
    else:
        rows = (down @ pixels.flatten(1)).view(len(down), across.shape[1], -1)
        both = torch.bmm(across.expand(len(down), -1, -1), rows)
    return both.view(len(down), len(across), *pixels.shape[2:])


def winograd(images: Tensor, filters: Tensor) -> Tensor:
    """The same as `conv2d(images, filters, padding=1)`."""
    inputs, taps, outputs = zip(*map(_transforms, images.shape[2:]), strict=True)
    spread = _along_both(inputs, images.permute(2, 3, 0, 1))
    weights = (torch.kron(*taps) @ filters.permute(2, 3, 1, 0).reshape(9, -1)).view(-1, images.shape[1], len(filters))
    mixed = torch.bmm(spread.flatten(0, 1), weights).unflatten(0, spread.shape[:2])
    return _along_both(outputs, mixed).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


def convolve_for_training(images: Tensor, filters: Tensor) -> Tensor:
    """By whichever way is faster. cuDNN has Winograd's own."""
    count, channels, *sides = images.shape
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else images.dtype
    repays = count >= FEWEST_IMAGES and channels >= FEWEST_CHANNELS and max(sides) <= LONGEST_SIDE.get(dtype, 0)
    if repays and images.is_cpu:
        return winograd(images, filters)
    return conv2d(images, filters, padding=1)
