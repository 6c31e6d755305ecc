"""Random pixels, for checking speed."""

import numpy as np

from cropmill.data.split import Split
from cropmill.errors import UserError

MAX_BYTES = 8 << 30


def fake(
    split: str, image_size: tuple[int, int], channels: int | None, count: int = 1024, num_classes: int = 10
) -> Split:
    shape = (count if split == "train" else max(count // 8, 1), *image_size, channels or 3)
    if min(count, num_classes) < 1 or np.prod(shape, dtype=float) > MAX_BYTES:
        raise UserError(
            f"data.count and data.num_classes should be at least 1, and the images fit in {MAX_BYTES >> 30} GiB."
        )
    pixels = np.random.default_rng(list(split.encode())).integers(0, 256, shape, np.uint8)
    return Split(pixels, np.arange(len(pixels)) % num_classes, list(map(str, range(num_classes))), "fake data")
