"""What a pack stores for one image."""

import io
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

from cropmill.data.decoding import jpeg, pixels
from cropmill.data.decoding.encoded import EncodedPhotos
from cropmill.data.decoding.photos import Photos, to_bytes
from cropmill.data.decoding.resizing import resize
from cropmill.data.pack import tiles
from cropmill.data.pack.tiles import Layout, Tiled

MOST_GROWTH = 1.08  # of a file's size, by tiling
MOST_DRIFT = 0.6  # levels, on average over the image, by encoding it again with its own tables
RESIZED_QUALITY = 95  # for a JPEG that max_side shrinks, when no quality is given
LONGEST_JPEG_SIDE = 60_000  # the format's limit is 65,500, and tiling widens an image
WHOLE = Layout(0, 0, 0, 0, 0)


class Record(NamedTuple):
    """With a layout, `data` is a tiled JPEG and then its tiles' lengths. Without, it is an image file."""

    data: bytes
    height: int  # upright
    width: int
    orientation: int = 1
    layout: Layout = WHOLE
    is_converted: bool = False  # made from the decoded, upright, 8-bit pixels


def record_of(photos: Photos, index: int, max_side: int | None, quality: int | None) -> Record:
    """Each image is decoded here, so a pack never holds a damaged one."""
    height, width = photos.size(index)
    stored = photos.contents(index) if isinstance(photos, EncodedPhotos) else b""
    shrinks = max_side is not None and max(height, width) > max_side
    if isinstance(photos, EncodedPhotos) and photos.holds_files(index) and not shrinks and quality is None:
        header, orientation = jpeg.parse(stored), photos.orientation(index)
        if header and (tiled := _tiled_alike(stored, header)):
            return _tiled_record(tiled, height, width, orientation)
        photos.whole(index)
        return Record(stored, height, width, orientation)
    words = photos.whole(index)
    if max_side and shrinks:
        height, width = (max(round(side * max_side / max(height, width)), 1) for side in (height, width))
    image = pixels.image_of(resize(words, (height, width), "bicubic")).convert("RGB")
    was_jpeg = stored.startswith(b"\xff\xd8")
    if (quality or was_jpeg) and max(height, width) <= LONGEST_JPEG_SIDE:
        options = {"quality": quality or RESIZED_QUALITY}
        plain = len(simplejpeg.encode_jpeg(np.asarray(image), options["quality"], colorsubsampling="420"))
        return _tiled_record(tiles.encode(image, (2, 2), plain, **options), height, width, 1)._replace(
            is_converted=True
        )
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1)
    return Record(png.getvalue(), height, width, is_converted=True)


def _tiled_record(tiled: Tiled, height: int, width: int, orientation: int) -> Record:
    return Record(tiled.data + tiled.lengths.tobytes(), height, width, orientation, tiled.layout)


def _tiled_alike(file: bytes, header: jpeg.Header) -> Tiled | None:
    """The same picture with the same quantisation tables, or None if that would cost fidelity or space.

    Pillow has two bytes a pixel in which to optimise such a file, and fails on one that needs more.
    """
    size = header.height, header.width
    original = jpeg.decode(bytearray(file), header.size_at, *size, 1)
    if original is None or max(size) > LONGEST_JPEG_SIDE or len(file) - header.scan_at > 1.6 * size[0] * size[1]:
        return None
    original = to_bytes(original.copy())
    with pixels.opened(io.BytesIO(file)) as image:
        if image.mode != "L" and header.sampling not in ((1, 1), (1, 2), (2, 2)):
            return None
        if image.mode == "RGB" and simplejpeg.decode_jpeg_header(file, strict=False)[2] != "YCbCr":
            return None  # its tables are for other channels than ours
        tables = [image.quantization[component[3]] for component in image.layer]  # type: ignore[attr-defined]
        tables = tables[:2] if tables[1:2] == tables[2:] else tables
        if image.mode == "L" or header.sampling == (1, 1):
            image.draft("YCbCr", None)  # no detour through RGB
            source = image
        else:  # chroma repeated, not interpolated, so that the encoder's averaging gives back the same samples
            source = Image.fromarray(simplejpeg.decode_jpeg(file, fastupsample=True, strict=False))
        for thrift in 1, 4:  # wider tiles, if narrow ones take too much room
            tiled = tiles.encode(source, header.sampling, (len(file) - header.scan_at) / thrift, qtables=tables)
            if len(tiled.data) + tiled.lengths.nbytes <= MOST_GROWTH * len(file):
                patch = tiles.decode(tiled, (0, 0, *size), 1)
                assert patch is not None
                again = to_bytes(patch.cut((0, 0, *size)))
                drift = (np.maximum(again, original) - np.minimum(again, original)).sum(dtype=np.int64) / (
                    3 * size[0] * size[1]
                )
                return tiled if drift <= MOST_DRIFT else None
    return None
