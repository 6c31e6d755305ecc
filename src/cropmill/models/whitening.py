"""A network for speed runs, after Jordan, 2024: "94% on CIFAR-10 in 3.29 Seconds on a Single GPU"."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from cropmill.arguments import Count

EPSILON = 5e-4  # keeps the faintest directions from being blown up


def principal_filters(patches: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvectors of the patches' second moments, one to a row, and the same scaled to give unit variance."""
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    return directions.T, (directions / (variances + EPSILON).sqrt()).T


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    """It starts by passing its inputs on unchanged."""
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(conv.weight.detach()[:inputs])
    return conv


def _norm(channels: int) -> nn.BatchNorm2d:
    norm = nn.BatchNorm2d(channels, momentum=0.4)
    norm.weight.requires_grad_(False)
    return norm


class WhiteningNet(nn.Module):
    """A fixed 2×2 convolution that decorrelates patches, and then groups of two convolutions around a pooling."""

    def __init__(
        self,
        num_classes: int,
        channels: int,
        widths: Annotated[Sequence[Count], Field(min_length=1)] = (64, 256, 256),
    ) -> None:
        super().__init__()
        self.whiten = nn.Conv2d(channels, 8 * channels, 2)
        self.whiten.weight.requires_grad_(False)
        self.groups = nn.Sequential(
            *(
                nn.Sequential(
                    _conv(inputs, outputs),
                    nn.MaxPool2d(2),
                    _norm(outputs),
                    nn.GELU(),
                    _conv(outputs, outputs),
                    _norm(outputs),
                    nn.GELU(),
                )
                for inputs, outputs in pairwise([8 * channels, *widths])
            )
        )
        self.head = nn.Linear(widths[-1], num_classes, bias=False)
        nn.init.normal_(self.head.weight)

    @torch.no_grad()
    def learn_from(self, images: Tensor) -> None:
        """Set the first filters to the scaled eigenvectors of the images' patches, and their negatives."""
        _, filters = principal_filters(nn.functional.unfold(images, 2).mT.flatten(0, 1))
        self.whiten.weight.copy_(torch.cat([filters, -filters]).view_as(self.whiten.weight))

    def forward(self, images: Tensor) -> Tensor:
        features = self.groups(nn.functional.gelu(self.whiten(images))).amax((2, 3))
        return self.head(features) / features.shape[1]
