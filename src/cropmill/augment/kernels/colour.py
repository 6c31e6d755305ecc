"""Kernels that change each pixel's colour."""

import torch
from torch import Tensor

from cropmill.augment.engine import fusable
from cropmill.augment.kernels.pixels import each, levels, luma, pack, planes


def away_from(base: Tensor, plane: Tensor, factor: Tensor) -> Tensor:
    """`base` at factor 0 and `plane` at 1, and further on beyond that."""
    return (base + each(factor) * (plane - base)).clamp(0, 255)


@fusable
def enhance(words: Tensor, factor: Tensor, of_gray: Tensor, of_mean: Tensor) -> Tensor:
    """Scale the distance from black (brightness), each pixel's gray (saturation) or the mean gray (contrast)."""
    rgb = planes(words)
    gray = luma(rgb)
    total = gray.sum(2).long().sum(1)
    count = words.shape[1] * words.shape[2]
    mean = ((total + count // 2) // count).float()
    base = gray * each(of_gray) + each(mean * of_mean)
    return pack(away_from(base, plane, factor) for plane in rgb)


@fusable
def turn_hue(words: Tensor, turns: Tensor) -> Tensor:
    """Rotate HSV's hue. Angles are kept in sixths of a turn times the chroma, which avoids dividing."""
    red, green, blue = planes(words)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    # Levels are whole numbers, so these are 0 or 1. Run eagerly, `where` would take as long as all the rest.
    red_is_less, green_is_less = (value - red).clamp(max=1), (value - green).clamp(max=1)
    twice, full_turn = 2 * chroma, 6 * chroma
    if_not_red = (blue - red + twice).lerp(red - green + 2 * twice, green_is_less)
    hue = (green - blue).lerp(if_not_red, red_is_less) + each(turns) * full_turn

    rounded = value + 0.5

    def channel(from_own_hue: Tensor) -> Tensor:
        distance = from_own_hue.abs()
        distance = distance.minimum((distance - full_turn).abs())  # the shorter way round
        return rounded - (distance - chroma).clamp(min=0).minimum(chroma)

    return pack([channel(hue), channel(hue - twice), channel(hue - 2 * twice)])


@fusable
def remap(words: Tensor, kept_bits: Tensor, invert_from: Tensor) -> Tensor:
    """Mask each level (posterize), and invert those from a threshold up (solarize, invert)."""
    last_kept, mask = each(invert_from - 1), each(kept_bits)
    return pack((level ^ ((last_kept - level) >> 31)) & mask for level in levels(words))  # the shift spreads the sign


@fusable
def autocontrast(words: Tensor) -> Tensor:
    def stretch(plane: Tensor) -> Tensor:
        low, high = plane.amin((1, 2), keepdim=True), plane.amax((1, 2), keepdim=True)
        flat = low == high
        return ((plane - torch.where(flat, 0, low)) / torch.where(flat, 1, (high - low) * (1 / 255))).clamp(0, 255)

    return pack(stretch(plane) for plane in planes(words))


@fusable
def equalize(words: Tensor) -> Tensor:
    """Flatten each channel's histogram through a lookup table, by Pillow's rule."""

    def flattened(level: Tensor) -> Tensor:
        counts = words.new_zeros(len(words), 256).scatter_add(1, level, words.new_ones(1).expand(level.shape))
        up_to = counts.cumsum(1, dtype=torch.int32)
        step = torch.where(up_to < level.shape[1], up_to, 0).amax(1, keepdim=True) // 255  # without the top level
        spread = ((up_to - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
        table = torch.where(step > 0, spread, torch.arange(256, dtype=torch.int32, device=words.device))
        return table.gather(1, level)

    return pack(flattened(level.long()) for level in levels(words.flatten(1))).view_as(words)
