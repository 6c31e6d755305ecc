"""From what Pillow reads to upright, opaque, 8-bit RGB."""

import io
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from cropmill.augment.random import Array
from cropmill.data.decoding.photos import Box, Patch, to_bytes

MAX_PIXELS = 300_000_000
MAX_PNG_METADATA = 64 << 20  # bytes of one profile or text, unpacked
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


class _OurLimits:
    """Pillow's limits are globals, and too low for a phone's 200 megapixels or a printer's colour profile.

    Ours apply while we read.
    """

    def __init__(self) -> None:
        self._lock, self._readers = threading.Lock(), 0
        self._waiting: tuple[int | None, int] = MAX_PIXELS, MAX_PNG_METADATA

    def _swap(self) -> None:
        in_force = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
        (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK), self._waiting = self._waiting, in_force

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._swap()
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                self._swap()


_our_limits = _OurLimits()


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
    with _our_limits:
        try:
            image = Image.open(file, formats=_formats())
        except Image.DecompressionBombError:
            raise ValueError(f"it has more pixels than the limit, {MAX_PIXELS // 10**6} million") from None
        with image:
            refuse_huge(image.height, image.width)
            yield image


def known_orientation(value: object) -> int:
    return value if isinstance(value, int) and value in _TURNS else 1


def orientation_in(info: dict) -> int:
    """From an image's EXIF, or else its XMP. Viewers show an image as stored when that is broken, and so do we."""
    if not any(info.values()):
        return 1
    carrier = Image.Image()
    carrier.info = info
    with suppress(Exception):
        return known_orientation(carrier.getexif().get(ExifTags.Base.Orientation))
    return 1


def orientation_of(image: Image.Image, file: BinaryIO) -> int:
    """What is left to do after loading: Pillow turns a TIFF by itself."""
    if image.format == "PNG" and _has_late_orientation(file):
        image.load()  # Pillow reads what follows the pixels only after decoding them
    return 1 if image.format == "TIFF" else orientation_in(image.info)


def _has_late_orientation(png: BinaryIO) -> bool:
    """Whether EXIF or XMP comes after the first chunk of pixels."""
    png.seek(8)
    is_late = False
    while len(head := png.read(8)) == 8:
        length, kind = struct.unpack(">I4s", head)
        keyword = png.read(min(length, 24)) if kind in (b"iTXt", b"tEXt", b"zTXt") else b""
        if is_late and (kind == b"eXIf" or keyword.startswith((b"XML:com.adobe.xmp", b"Raw profile type exif"))):
            return True
        is_late |= kind == b"IDAT"
        png.seek(length - len(keyword) + 4, io.SEEK_CUR)
    return False


def to_rgb(image: Image.Image, background: int | None = None) -> Image.Image:
    """For an image of 8 bits or fewer. By default, what is transparent becomes white."""
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    rgba = image.convert("RGBA")
    flat = Image.new("RGB", image.size, (255 if background is None else background,) * 3)
    flat.paste(rgba, mask=rgba)
    return flat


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
