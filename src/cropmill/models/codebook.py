"""A network for small images on a CPU. Its first layer, the only one at full resolution, is found by k-means and never
trained, after Coates, Lee and Ng, 2011: "An Analysis of Single-Layer Networks in Unsupervised Feature Learning"."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, max_pool2d, normalize, silu, unfold

from cropmill.arguments import Count
from cropmill.models.whitening import principal_filters
from cropmill.models.winograd import convolve_for_training

PATCHES, ROUNDS = 100_000, 15  # for k-means
AT_ONCE = 16  # images; their full-size responses stay in a CPU's cache
MOMENTUM = 0.25  # of the norms' statistics, which have few steps to follow the weights

Even = Annotated[int, Field(ge=2, multiple_of=2)]
Stages = list[Annotated[list[Even], Field(min_length=1)]]


class Codebook(nn.Module):
    """How strongly each of the commonest 3×3 patches is present around every `stride`-th pixel."""

    def __init__(self, channels: int, codes: int, stride: int) -> None:
        super().__init__()
        self.half_of_filters = nn.Parameter(torch.randn(codes // 2, channels, 3, 3), requires_grad=False)
        self.stride = stride
        self.norm = nn.BatchNorm2d(codes, momentum=MOMENTUM, affine=False)

    def filters(self) -> Tensor:
        return torch.cat([self.half_of_filters, self.half_of_filters.flip(3)])

    @torch.no_grad()
    def learn_from(self, images: Tensor) -> None:
        """Spherical k-means on whitened patches, in which each centre also stands for its mirror image."""
        patches = unfold(images[: PATCHES // 100], 3, padding=1).mT.flatten(0, 1)
        patches = patches[torch.randint(len(patches), (PATCHES,))]
        directions, scaled = principal_filters(patches)
        whitening = directions.T @ scaled
        patches, centres = patches @ whitening, self.half_of_filters
        for _ in range(ROUNDS):
            both = normalize(self.filters().flatten(1))
            sums = torch.zeros_like(both).index_add_(0, (patches @ both.T).argmax(1), patches)
            own, mirrored = (both + sums).view(2, *centres.shape)
            centres.copy_(own + mirrored.flip(3))
        centres.copy_((normalize(centres.flatten(1)) @ whitening).view(centres.shape))

    def forward(self, images: Tensor) -> Tensor:
        filters = self.filters()
        parts = images.split(AT_ONCE) if images.is_cpu and not torch.compiler.is_compiling() else [images]
        pooled = [
            avg_pool2d(conv2d(part, filters, padding=1).relu_(), self.stride + 2, self.stride, padding=1)
            for part in parts
        ]
        return self.norm(torch.cat(pooled).sqrt())


class Layer(nn.Module):
    """With `mirror`, the second half of the channels is to a mirrored image what the first is to the image."""

    def __init__(self, inputs: int, outputs: int, mirror: bool, kernel: int = 3, pool: bool = False) -> None:
        super().__init__()
        self.pool, self.mirror = pool, mirror
        self.weight = nn.Conv2d(inputs, outputs // (1 + mirror), kernel).weight
        nn.init.dirac_(self.weight.detach()[: inputs // (1 + mirror)])
        self.norm = nn.BatchNorm2d(outputs, momentum=MOMENTUM)
        self.norm.weight.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        filters: Tensor = self.weight
        if self.mirror:
            filters = torch.cat([filters, filters.flip(3).roll(filters.shape[1] // 2, 1)])
        padding = filters.shape[3] // 2
        x = convolve_for_training(x, filters) if self.training and padding else conv2d(x, filters, padding=padding)
        return silu(self.norm(max_pool2d(x, 2, ceil_mode=True) if self.pool else x))


class CodebookNet(nn.Module):
    """`mirror` ties each filter to its mirror image, so that an image teaches both. It is for classes that look the
    same in a mirror, and so not for digits."""

    def __init__(
        self, num_classes: int, channels: int, codes: Even, stride: Count, width: Even, stages: Stages, mirror: bool
    ) -> None:
        super().__init__()
        self.codebook, self.mirror = Codebook(channels, codes, stride), mirror
        self.layers = nn.Sequential(Layer(codes, width, mirror, kernel=1))
        for stage in stages:
            for number, outputs in enumerate(stage, 1):
                self.layers.append(Layer(width, outputs, mirror, pool=number == len(stage) and stage is not stages[-1]))
                width = outputs
        self.head = nn.Linear(width // (1 + mirror), num_classes, bias=False)

    def learn_from(self, images: Tensor) -> None:
        self.codebook.learn_from(images)

    def forward(self, images: Tensor) -> Tensor:
        features = self.layers(self.codebook(images)).mean((2, 3))
        return self.head(features.unflatten(1, (2, -1)).mean(1) if self.mirror else features)
