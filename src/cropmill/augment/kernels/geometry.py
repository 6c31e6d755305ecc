"""Kernels that move pixels."""

import torch
from torch import Tensor

from cropmill.augment.engine import fusable
from cropmill.augment.kernels.pixels import each, pack, planes
from cropmill.augment.window import Interpolation

# With 8-bit levels, weights of 14 bits keep each float32 sum exact, whatever order it is added in.
WEIGHT_STEPS = 1 << 14


@fusable
def window(picks: Tensor, ys: Tensor, xs: Tensor, words: Tensor, *, fill: int) -> Tensor:
    """Of images `picks`, take rows `ys` and columns `xs`, where -1 takes `fill`: any mix of crops, pads and flips."""
    ys, xs = ys[:, :, None], xs[:, None, :]
    return torch.where((ys | xs) >= 0, words[each(picks), ys.clamp(min=0), xs.clamp(min=0)], fill)


def _filter_weights(positions: Tensor, box: Tensor, *, length: int, interpolation: Interpolation) -> Tensor:
    """Pillow's resampling filter along one axis, as (n, outputs, `length`). `box` is corner, extent, resized."""
    corner, extent, resized = each(box).unbind(1)
    source = torch.arange(length, device=box.device) - corner
    step = extent / resized
    centre = (positions.clamp(min=0)[:, :, None] + 0.5) * step
    if interpolation == "nearest":
        return (source == centre.floor().minimum(extent - 1)).float()
    distance = ((source + 0.5 - centre) / step.clamp(min=1)).abs()  # a wider filter when shrinking: antialiasing
    if interpolation == "bilinear":
        weights = (1 - distance).clamp(min=0)
    else:  # Keys's cubic, with a = -0.5
        far = distance.clamp(max=2)
        near = (1.5 * distance - 2.5) * distance * distance + 1
        weights = torch.where(distance < 1, near, ((2.5 - 0.5 * far) * far - 4) * far + 2)
    weights = (torch.where((source >= 0) & (source < extent), weights, 0) * WEIGHT_STEPS).round()
    return (weights / weights.sum(2, keepdim=True) * WEIGHT_STEPS).round() / WEIGHT_STEPS


@fusable
def resample(words: Tensor, ys: Tensor, xs: Tensor, box: Tensor, *, interpolation: Interpolation, fill: int) -> Tensor:
    """`window` on a resized box of each image. It is two matrix products, which suits small images."""
    height, width = words.shape[1:]
    down = _filter_weights(ys, box[..., 0], length=height, interpolation=interpolation)
    across = _filter_weights(xs, box[..., 1], length=width, interpolation=interpolation).transpose(1, 2)
    resized = pack((down @ (plane @ across).round().clamp(0, 255)).round().clamp(0, 255) for plane in planes(words))
    return torch.where((ys >= 0)[:, :, None] & (xs >= 0)[:, None, :], resized, fill)


@fusable
def warp(words: Tensor, matrix: Tensor, *, bilinear: bool, fill: int) -> Tensor:
    """An affine transform. `matrix` (n, 2, 3) takes an output point (x, y, 1) to the point that it shows."""
    height, width = words.shape[1:]
    rows, columns = (torch.arange(side, device=words.device) + 0.5 for side in (height, width))
    x, y = (each(m[:, 0]) * columns + (each(m[:, 1]) * rows[:, None] + each(m[:, 2])) for m in matrix.unbind(1))

    def at(ys: Tensor, xs: Tensor) -> Tensor:
        near_y, near_x = ys.clamp(0, height - 0.5), xs.clamp(0, width - 0.5)
        flat = near_y.int() * width + near_x.int()
        found = words.flatten(1).gather(1, flat.flatten(1).long()).view_as(flat)
        return torch.where((ys >= 0) & (ys < height) & (xs >= 0) & (xs < width), found, fill)

    if not bilinear:
        return at(y, x)
    top, left = (y - 0.5).floor(), (x - 0.5).floor()
    down, across = y - 0.5 - top, x - 0.5 - left
    corners = [planes(at(top + dy, left + dx)) for dy in (0, 1) for dx in (0, 1)]
    return pack(
        (a + (b - a) * across) * (1 - down) + (c + (d - c) * across) * down + 0.5
        for a, b, c, d in zip(*corners, strict=True)
    )
