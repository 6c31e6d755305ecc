"""A dataset, two ops and a model of your own. In this folder: cropmill train --config-dir conf experiment=shapes"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from cropmill.augment import Draw, Plan
from cropmill.data import Split


def bars(split: str, count: int) -> Split | None:
    """Noise with one bright row or column. For files on disk, give Split a `cropmill.data.Files`."""
    if split == "val":
        return None  # so some training images are held out
    rng = np.random.default_rng(int(split == "test"))
    images, labels = rng.integers(0, 100, (count, 12, 12), np.uint8), np.arange(count) % 2
    for image, label in zip(images, labels, strict=True):
        (image.T if label else image)[rng.integers(12)] = 255
    return Split(images, labels, ["across", "down"])


@dataclass(frozen=True)
class HalfTurn:
    """An op that plans: it draws a number for each sample, and never sees a pixel."""

    p: float = 0.5

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        turned = draw.uniform() < self.p
        return plan.mirror(turned).mirror(turned, vertical=True)


def gamma(images: Tensor, uniform: Tensor, most: float = 2.0) -> Tensor:
    """An op on a batch of floats from 0 to 1. `uniform` has 8 random numbers for each sample."""
    return images.clamp(min=0) ** most ** (2 * uniform[:, 0, None, None, None] - 1)


def one_layer(num_classes: int, channels: int, width: int) -> nn.Module:
    features = nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(width, num_classes))
