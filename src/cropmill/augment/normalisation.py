"""How 8-bit RGB becomes a model's input."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cropmill.augment.random import Array
from cropmill.errors import UserError

LUMA = (19595 / 65536, 38470 / 65536, 7471 / 65536)  # ITU-R 601, in Pillow's fixed point


@dataclass(frozen=True)
class Normalisation:
    """Pixels are scaled to run from 0 to `white`, less `mean`, over `std`. Its length is the number of channels."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    white: float = 1.0
    bgr: bool = False

    @property
    def channels(self) -> int:
        return len(self.mean)

    @cached_property
    def scale(self) -> Array:
        """What one 8-bit level adds to each output channel."""
        return self.white / 255 / np.array(self.std)

    @cached_property
    def black(self) -> Array:
        return -np.array(self.mean) / np.array(self.std)

    @cached_property
    def order(self) -> list[int]:
        """Which of red, green and blue each output channel shows."""
        return [2, 1, 0] if self.bgr and self.channels == 3 else list(range(self.channels))

    @cached_property
    def mean_colour(self) -> list[int]:
        """The mean, as levels of red, green and blue."""
        return [round(255 * self.mean[channel] / self.white) for channel in np.resize(self.order, 3)]

    def change(self, rgb: Array) -> Array:
        """A change of RGB on the scale of 0 to 1, as a change of the output channels."""
        chosen = rgb[..., self.order] if self.channels == 3 else (rgb * LUMA).sum(-1, keepdims=True)
        return chosen * 255 * self.scale

    def for_channels(self, channels: int) -> "Normalisation":
        """The same statistics for gray images shown as colour, or for colour shown as gray."""
        if channels == self.channels:
            return self
        if channels == 3:
            return replace(self, mean=self.mean * 3, std=self.std * 3)
        weights = np.array(LUMA)[self.order]
        return replace(self, mean=(float(weights @ self.mean),), std=(float(weights @ self.std),))

    def check(self, channels: int) -> "Normalisation":
        """Refuse statistics that can't be meant for these images."""
        for name, values in ("mean", self.mean), ("std", self.std):
            if len(values) != channels:
                raise UserError(
                    f"the {name} {list(values)} has {len(values)} value(s), but the images have {channels} "
                    "channel(s). Give one value for each channel, or set data.channels."
                )
            if max(values) > self.white:
                raise UserError(
                    f"the {name} {list(values)} is on the scale of 0 to 255, but pixels run from 0 to 1. "
                    "Divide it by 255, or set data.white=255."
                )
        if min(self.std) <= 0:
            raise UserError(f"the std {list(self.std)} would divide by zero or less. Give positive values.")
        return self


NAMED = {
    "imagenet": Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "half": Normalisation((0.5,) * 3, (0.5,) * 3),
    "none": Normalisation((0.0,) * 3, (1.0,) * 3),
    "caffe": Normalisation((104.0, 117.0, 128.0), (1.0,) * 3, white=255.0, bgr=True),
}
