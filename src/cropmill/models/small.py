"""A network that learns digits and clothes in minutes on a CPU."""

from torch import Tensor, nn

from cropmill.arguments import BelowOne, Count


def _conv(inputs: int, outputs: int, *, pool: bool = False) -> nn.Sequential:
    """Pooling comes before the norm and the activation, which then have a quarter of the work."""
    pooling = nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity()
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(conv, pooling, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class SmallCNN(nn.Module):
    def __init__(
        self, num_classes: int, channels: int, image_size: tuple[int, int], width: Count = 16, dropout: BelowOne = 0
    ) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _conv(channels, width, pool=min(image_size) > 16),
            _conv(width, 2 * width),
            _conv(2 * width, 2 * width, pool=True),
            _conv(2 * width, 4 * width),
            _conv(4 * width, 4 * width, pool=True),
        )
        self.pool = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout(dropout))
        self.head = nn.Linear(16 * width, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.pool(self.features(images)))
