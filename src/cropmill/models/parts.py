"""Finding a network's head and stages, whoever wrote it."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn


def head_of(network: nn.Module) -> nn.Module:
    """The layer that gives the logits."""
    own = getattr(network, "get_classifier", lambda: None)()
    if isinstance(own, nn.Linear | nn.Conv2d):
        return own
    layers = [module for module in network.modules() if isinstance(module, nn.Linear | nn.Conv2d)]
    return layers[-1] if layers else network


def blocks_of(module: nn.Module, depth: int = 0) -> Iterator[nn.Module]:
    for child in module.children():
        opens = type(child) in (nn.Sequential, nn.ModuleList) and depth < 2
        yield from blocks_of(child, depth + 1) if opens else [child]


def stage_numbers(network: nn.Module) -> dict[nn.Parameter, int]:
    """Each parameter's stage, counted back from the head, which is 0. A norm belongs to the block before it."""
    head = set(head_of(network).parameters())
    stages: list[list[nn.Parameter]] = [list(network.parameters(recurse=False))]  # such as position embeddings
    for block in blocks_of(network):
        own = [parameter for parameter in block.parameters() if parameter not in head]
        if any(parameter.ndim > 1 for parameter in own):
            stages.append([])
        stages[-1] += own
    last = len(stages)
    numbers = {parameter: last - max(number, 1) for number, stage in enumerate(stages) for parameter in stage}
    return {
        parameter: 0 if parameter in head else numbers.get(parameter, last - 1) for parameter in network.parameters()
    }


def replace_module(network: nn.Module, name: str, new: nn.Module) -> None:
    parent, _, child = name.rpartition(".")
    setattr(network.get_submodule(parent), child, new)


def first_conv(network: nn.Module) -> tuple[str, nn.Conv2d]:
    return next((name, module) for name, module in network.named_modules() if isinstance(module, nn.Conv2d))


def shrink_stem(network: nn.Module) -> None:
    """An ImageNet stem divides the resolution by 2 or 4 at once. Make it a 3×3 convolution that keeps it."""
    if not any(isinstance(module, nn.Conv2d) for module in network.modules()):
        return
    name, conv = first_conv(network)
    if conv.stride == (1, 1):
        return
    kept = nn.Conv2d(conv.in_channels, conv.out_channels, 3, padding=1, bias=conv.bias is not None)
    nn.init.kaiming_normal_(kept.weight, mode="fan_out")
    replace_module(network, name, kept)
    convs = 0
    for name, module in list(network.named_modules()):
        convs += isinstance(module, nn.Conv2d)
        if isinstance(module, nn.MaxPool2d) and convs <= 3 and module.stride not in (1, (1, 1)):
            return replace_module(network, name, nn.Identity())


def subsample_before_narrow_shortcuts(network: nn.Module) -> None:
    """oneDNN corrupts memory in the backward pass of a channels-last 1×1 convolution with a stride and under 16 input
    channels, as GENet and FastViT have. Dropping the pixels first is the same function."""
    for conv in network.modules():
        is_pointwise = isinstance(conv, nn.Conv2d) and conv.kernel_size == (1, 1) and conv.padding == (0, 0)
        if isinstance(conv, nn.Conv2d) and is_pointwise and conv.stride != (1, 1) and conv.in_channels < 16:
            conv.register_forward_pre_hook(partial(_subsampled, conv.stride))
            conv.stride = 1, 1


def _subsampled(stride: tuple[int, ...], conv: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]


class Blur(nn.Module):
    """A fixed 3×3 binomial filter on each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        taps = torch.tensor([0.25, 0.5, 0.25])
        self.register_buffer("filter", taps.outer(taps).repeat(channels, 1, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.conv2d(x, self.get_buffer("filter"), padding=1, groups=x.shape[1])


def blur_before_strides(network: nn.Module) -> None:
    """Antialias each strided convolution after the stem (Zhang, 2019)."""
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.Conv2d) and module.stride != (1, 1) and module.in_channels >= 16:
            replace_module(network, name, nn.Sequential(Blur(module.in_channels), module))
