"""The one policy for turning a file into RGB: upright, 8 bits, and over white where it is transparent."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image

from cropmill.augment.random import Array
from cropmill.data.photos import Box, Patch, to_bytes

MAX_PIXELS = 300_000_000
# Named, because some of Pillow's other readers start programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "JPEG2000", "HEIF")

# For each EXIF orientation: the stored image is upside down, is mirrored, and then needs transposing.
_TURNS = {
    1: (False, False, False), 2: (False, True, False), 3: (True, True, False), 4: (True, False, False),
    5: (False, False, True), 6: (True, False, True), 7: (True, True, True), 8: (False, True, True),
}  # fmt: skip


def refuse_huge(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"it has {width:,}×{height:,} pixels, and the limit is {MAX_PIXELS // 10**6} million")


class _OurLimit:
    """Pillow's limit on pixels is a global, and below a phone's 200 megapixels. Ours applies while we read."""

    def __init__(self) -> None:
        self._lock, self._readers, self._theirs = threading.Lock(), 0, Image.MAX_IMAGE_PIXELS

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                Image.MAX_IMAGE_PIXELS = self._theirs


_our_limit = _OurLimit()


@cache
def _formats() -> list[str]:
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


@contextmanager
def opened(file: BinaryIO) -> Iterator[Image.Image]:
    """The image in `file`, whose content decides its format. Nothing is decoded yet."""
    with _our_limit:
        try:
            image = Image.open(file, formats=_formats())
        except Image.DecompressionBombError:
            raise ValueError(f"it has more pixels than the limit, {MAX_PIXELS // 10**6} million") from None
        with image:
            refuse_huge(image.height, image.width)
            yield image


def orientation_in(exif: bytes | None) -> int:
    """Viewers show an image as stored when its EXIF is broken, and so do we."""
    if not exif:
        return 1
    tags = Image.Exif()
    with suppress(Exception):
        tags.load(exif)
        if (value := tags.get(ExifTags.Base.Orientation)) in _TURNS:
            return int(value)
    return 1


def orientation_of(image: Image.Image) -> int:
    """What is left to do after loading: Pillow turns a TIFF by itself."""
    return 1 if image.format == "TIFF" else orientation_in(image.info.get("exif"))


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # 16 bits of gray, or floats from 0 to 1: `convert` would clip them
        values = np.asarray(image)
        gray = (np.nan_to_num(values) * 255 + 0.5 if image.mode == "F" else values >> 8).clip(0, 255).astype(np.uint8)
        if "transparency" in image.info:
            gray[values == image.info["transparency"]] = 255
        return Image.fromarray(gray).convert("RGB")
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    rgba = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(rgba, mask=rgba)
    return white


def words_of(image: Image.Image) -> Array:
    """The words of an RGB or RGBX image."""
    return np.frombuffer(bytearray(image.tobytes("raw", "RGBX")), np.int32).reshape(image.height, image.width)


def image_of(words: Array) -> Image.Image:
    """An RGBX image that shares the words' memory, if they are contiguous."""
    height, width = words.shape
    return Image.frombuffer("RGBX", (width, height), to_bytes(np.ascontiguousarray(words)), "raw", "RGBX", 0, 1)


def turned(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if _TURNS[orientation][2] else size


def stored_box(box: Box, stored: tuple[int, int], orientation: int) -> Box:
    """Where a box of the upright image lies in the stored one."""
    upside_down, mirrored, transposed = _TURNS[orientation]
    top, left, bottom, right = (box[1], box[0], box[3], box[2]) if transposed else box
    if upside_down:
        top, bottom = stored[0] - bottom, stored[0] - top
    if mirrored:
        left, right = stored[1] - right, stored[1] - left
    return top, left, bottom, right


def upright(patch: Patch, stored: tuple[int, int], orientation: int) -> Patch:
    """A patch of the stored image, as a patch of the upright one. Nothing is copied."""
    upside_down, mirrored, transposed = _TURNS[orientation]
    words, top, left, scale = patch
    if upside_down:
        words, top = words[::-1], stored[0] - top - scale * words.shape[0]
    if mirrored:
        words, left = words[:, ::-1], stored[1] - left - scale * words.shape[1]
    return Patch(words.T, left, top, scale) if transposed else Patch(words, top, left, scale)
