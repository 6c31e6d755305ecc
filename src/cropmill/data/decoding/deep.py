"""Images of more than 8 bits: from scanners, microscopes, thermal cameras and satellites.

Pillow drops the low byte of 16-bit colour and can't read colour floats, so tifffile and libpng read those.
"""

import io
import logging
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from cropmill.augment.pixel_policy import ValueRange
from cropmill.augment.random import Array
from cropmill.data.decoding import pixels

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = range(3)  # TIFF's photometric interpretations
PNG_DEPTH_AT = 24

logging.getLogger("tifffile").setLevel(logging.ERROR)  # it remarks on every odd tag


class TiffHeader(NamedTuple):
    size: tuple[int, int]
    orientation: int
    has_alpha: bool


class Samples(NamedTuple):
    values: Array  # (height, width, 1 or 3), as stored
    alpha: Array | None = None  # uint8 (height, width, 1)
    inverted: bool = False  # the lowest value is white


def tiff_header(file: BinaryIO) -> TiffHeader | None:
    """None for an 8-bit or damaged TIFF, which is left to Pillow. Bands that aren't gray or RGB are refused."""
    import tifffile

    try:
        with tifffile.TiffFile(file) as tiff:
            page = tiff.pages.first
            is_stack = len(tiff.pages) > 1 and tiff.pages[1].shape == page.shape
            orientation = pixels.known_orientation(page.tags.valueof("Orientation"))
    except Exception:
        return None
    has_alpha = any(page.extrasamples) and page.samplesperpixel in (2, 4)
    bands = page.samplesperpixel - has_alpha
    if page.photometric > RGB or page.dtype is None:
        return None
    if bands not in (1, 3) and (page.photometric, bands) != (RGB, 4):  # RGB with a fourth byte that means nothing
        raise ValueError(f"it has {bands} bands, which aren't supported. Save 1 of them as gray, or 3 as RGB")
    if page.dtype in (np.uint8, np.bool_) and (bands == 1 or page.photometric == RGB):
        return None
    if is_stack:  # channels or slices, of which the first alone would mislead
        raise ValueError("it is a stack of several bands or slices, which isn't supported. Save one plane, or 3 as RGB")
    pixels.refuse_huge(page.imagelength, page.imagewidth)
    return TiffHeader((page.imagelength, page.imagewidth), orientation, has_alpha)


def is_deep(image: Image.Image, head: bytes = b"") -> bool:
    return image.mode.startswith(("I", "F")) or (image.format == "PNG" and head[PNG_DEPTH_AT:][:1] == b"\x10")


def decode(data: bytes) -> Samples:
    if data.startswith(TIFF_STARTS) and (header := tiff_header(io.BytesIO(data))):
        import tifffile

        with tifffile.TiffFile(io.BytesIO(data)) as tiff:
            page = tiff.pages.first
            planes = page.asarray(squeeze=False)[:, 0]  # planes, rows, columns, samples: the first or last is 1
        values = np.moveaxis(planes, 0, 2).reshape(*header.size, -1)
        return _samples(values, header.has_alpha)._replace(inverted=page.photometric == WHITE_IS_ZERO)
    if data.startswith(b"\x89PNG"):
        import imagecodecs

        values = np.atleast_3d(imagecodecs.png_decode(data))
        return _samples(values, values.shape[2] in (2, 4))
    with pixels.opened(io.BytesIO(data)) as image:
        return samples_of(image)


def samples_of(image: Image.Image) -> Samples:
    return Samples(np.atleast_3d(np.asarray(image)))


def _samples(values: Array, has_alpha: bool) -> Samples:
    if not has_alpha:
        return Samples(values[..., :3])
    return Samples(values[..., :-1], _levels(values[..., -1:], "full"))


def _levels(values: Array, value_range: ValueRange | None) -> Array:
    """Values outside the range are clipped, and NaN is black."""
    if values.dtype == np.uint8:
        return values
    if not isinstance(value_range, tuple):
        if values.dtype.kind != "f":
            return (values.astype(np.int64) >> 8).clip(0, 255).astype(np.uint8)
        value_range = 0, 1
    low, high = value_range
    exact = values.astype(np.promote_types(values.dtype, np.float32)).clip(low, high)
    return (np.nan_to_num((exact - low) * (255 / (high - low))) + 0.5).astype(np.uint8)


def to_image(samples: Samples, value_range: ValueRange | None) -> Image.Image:
    """An 8-bit image, which keeps its alpha."""
    levels = _levels(samples.values, value_range)
    levels = 255 - levels if samples.inverted else levels
    levels = levels if samples.alpha is None else np.dstack([levels, samples.alpha])
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
