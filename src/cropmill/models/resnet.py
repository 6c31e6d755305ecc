"""Residual networks for small images: three groups of blocks, each at half the resolution of the last."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn
from torch.nn.functional import pad, relu

from cropmill.arguments import BelowOne, Count
from cropmill.errors import UserError


def _conv(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight)
    return conv


class DropPath(nn.Module):
    """Stochastic depth (Huang et al., 2016): drop a whole branch, for each sample on its own."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p):
            return x
        return x * x.new_empty(len(x), 1, 1, 1).bernoulli_(1 - self.p).div_(1 - self.p)


def _groups(
    block: Callable[[int, int, int, float], nn.Module], widths: list[int], each: int, drop_path: float
) -> nn.Sequential:
    blocks, inputs = [], 16
    for number in range(3 * each):
        outputs, halves = widths[number // each], number in (each, 2 * each)
        blocks.append(block(inputs, outputs, 2 if halves else 1, drop_path * (number + 1) / (3 * each)))
        inputs = outputs
    return nn.Sequential(*blocks)


def _blocks_per_group(depth: int, other_layers: int) -> int:
    if depth <= other_layers or (depth - other_layers) % 6:
        raise UserError(f"model.depth is {depth}, but it should be 6n + {other_layers}, such as {18 + other_layers}.")
    return (depth - other_layers) // 6


class Block(nn.Module):
    """The shortcut has no weights: where the shape changes, it is subsampled and padded with zeros."""

    def __init__(self, inputs: int, outputs: int, stride: int, drop_path: float) -> None:
        super().__init__()
        self.stride, self.added = stride, outputs - inputs
        self.branch = nn.Sequential(
            _conv(inputs, outputs, stride),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            _conv(outputs, outputs),
            nn.BatchNorm2d(outputs),
            DropPath(drop_path),
        )

    def forward(self, x: Tensor) -> Tensor:
        shortcut = pad(x[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, 0, self.added)) if self.added else x
        return relu(self.branch(x) + shortcut, inplace=True)


class CifarResNet(nn.Module):
    """He et al., 2015, section 4.2."""

    def __init__(self, num_classes: int, channels: int, depth: int = 20, drop_path: float = 0) -> None:
        super().__init__()
        self.stem = nn.Sequential(_conv(channels, 16), nn.BatchNorm2d(16), nn.ReLU(inplace=True))
        self.blocks = _groups(Block, [16, 32, 64], _blocks_per_group(depth, 2), drop_path)
        self.head = nn.Linear(64, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem(images)).mean((2, 3)))


class WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, drop_path: float, dropout: float) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(inputs)
        self.branch = nn.Sequential(
            _conv(inputs, outputs, stride),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Dropout(dropout),
            _conv(outputs, outputs),
            DropPath(drop_path),
        )
        self.projection = _conv(inputs, outputs, stride, size=1) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        active = relu(self.norm(x), inplace=True)
        return self.branch(active) + (x if self.projection is None else self.projection(active))


class WideResNet(nn.Module):
    """Zagoruyko and Komodakis, 2016."""

    def __init__(
        self,
        num_classes: int,
        channels: int,
        depth: int = 28,
        widen: Count = 10,
        dropout: BelowOne = 0,
        drop_path: float = 0,
    ) -> None:
        super().__init__()
        widths = [16 * widen, 32 * widen, 64 * widen]
        self.stem = _conv(channels, 16)
        self.blocks = _groups(partial(WideBlock, dropout=dropout), widths, _blocks_per_group(depth, 4), drop_path)
        self.norm = nn.BatchNorm2d(widths[-1])
        self.head = nn.Linear(widths[-1], num_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(relu(self.norm(self.blocks(self.stem(images))), inplace=True).mean((2, 3)))
