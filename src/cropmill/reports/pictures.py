"""Small pictures of a dataset's images, and of batches."""

import numpy as np
from PIL import Image
from torch import Tensor

from cropmill.augment.engine import Engine
from cropmill.augment.execute import Executor
from cropmill.augment.normalisation import Normalisation
from cropmill.data.decoding.photos import Photos
from cropmill.data.decoding.pixels import image_of
from cropmill.data.decoding.resizing import shrink_for

Captioned = list[tuple[Image.Image, str]]
PICTURES = 24  # in a gallery


def thumbnail(photos: Photos, index: int, side: int = 128) -> Image.Image:
    longest = max(photos.size(index))
    picture = image_of(np.array(photos.whole(index, shrink_for((longest,) * 2, (side,) * 2)))).convert("RGB")
    picture.thumbnail((side, side))
    return picture


def as_pictures(images: Tensor, normalisation: Normalisation) -> list[Image.Image]:
    words = Executor(Engine(), normalisation).words(images.float().cpu())
    return [image_of(own.numpy()).convert("RGB") for own in words]
