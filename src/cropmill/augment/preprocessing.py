"""Evaluation's preprocessing as plain data, which a checkpoint or an export carries."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cropmill.augment.engine import upload
from cropmill.augment.kernels.pixels import each
from cropmill.augment.parse import parse_ops
from cropmill.augment.pipeline import Pipeline
from cropmill.augment.pixel_policy import PixelPolicy
from cropmill.augment.plan import Target


@dataclass(frozen=True)
class Preprocessing:
    ops: list[Any]  # as written in YAML
    target: Target
    pixels: PixelPolicy = field(default_factory=PixelPolicy)

    @property
    def channels(self) -> int:
        return self.target.normalisation.channels

    def pipeline(self, source_size: tuple[int, int] | None = None, source_channels: int = 3) -> Pipeline:
        to_gray = self.channels < source_channels
        return Pipeline(
            parse_ops(self.ops, "aug.eval"), self.target, train=False, source_size=source_size, to_gray=to_gray
        )

    def described(self) -> dict[str, Any]:
        """For a program that has to do the same without cropmill."""
        target, normalisation = self.target, self.target.normalisation
        return {
            **asdict(self.pixels),
            "ops": self.ops,
            "size": self.pipeline().size,
            "crop_fraction": target.crop_fraction,
            "crop_mode": target.crop_mode,
            "sizes_for": target.sizes_for,
            "interpolation": target.interpolation,
            "antialias": True,
            "channels": "gray" if self.channels == 1 else "BGR" if normalisation.bgr else "RGB",
            "white": normalisation.white,
            "mean": normalisation.mean,
            "std": normalisation.std,
        }

    def convert(self, images: Tensor, other: "Preprocessing") -> Tensor:
        """A batch that was made for this model, at another's size and with its channels, mean and std."""
        ours, theirs = self.target.normalisation, other.target.normalisation
        if ours != theirs:
            numbers = ours.black, ours.scale, theirs.black, theirs.change(np.eye(3) / 255)
            black, scale, their_black, mixing = (upload(own, images.device).to(images.dtype) for own in numbers)
            rgb = ((images - each(black)) / each(scale))[:, upload(np.resize(ours.order, 3), images.device)]
            images = torch.einsum("nchw,cd->ndhw", rgb, mixing) + each(their_black)
        if self.target.size != other.target.size:
            images = torch.nn.functional.interpolate(images, other.target.size, mode="bilinear", antialias=True)
        return images

    def resized(self, size: tuple[int, int]) -> "Preprocessing":
        return replace(self, target=replace(self.target, size=size))
