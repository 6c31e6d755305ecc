"""JPEGs that can be cropped before they are decoded.

A restart marker resets the decoder, so the stretch between two markers (a tile) stands alone. Joining the tiles
under a crop, renumbering their markers and correcting the size in the header gives a smaller, valid JPEG.
"""

import tempfile
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cropmill.augment.random import Array
from cropmill.data.decoding import jpeg
from cropmill.data.decoding.photos import Box, Patch

# A tile costs about 6 bytes: its marker, its padding, a DC value coded afresh and its entry in the index.
LEAST_TILE_BYTES = 96
MOST_UNITS = 32  # minimum coded units to a tile, which keeps a tile's length within 16 bits
_MARKERS = (0xD0 + np.arange(1 << 16) % 8).astype(np.uint8)


class Layout(NamedTuple):
    tile_height: int
    tile_width: int
    size_at: int
    scan_at: int
    margin: int  # pixels that a crop needs around it, because subsampled chroma is interpolated


class Tiled(NamedTuple):
    """`data` is a JPEG, perhaps widened to a whole number of tiles. `lengths` include each tile's marker."""

    data: Any
    lengths: Array  # (rows, columns)
    layout: Layout


def encode(image: Image.Image, sampling: tuple[int, int], expected_bytes: float, **quality: Any) -> Tiled:
    """Tiles are as narrow as `expected_bytes`, the size without them, makes worthwhile."""
    unit_height, unit_width = (8, 8) if image.mode == "L" else (8 * sampling[0], 8 * sampling[1])
    unit_bytes = expected_bytes * unit_height * unit_width / (image.height * image.width)
    units = min(int(np.ceil(LEAST_TILE_BYTES / unit_bytes)), MOST_UNITS, -(-image.width // unit_width))
    columns = -(-image.width // (units * unit_width))
    if -(-image.width // unit_width) != columns * units:  # a tile may not run on into the next row
        image = _widened(image, columns * units * unit_width)
    subsampling = 0 if image.mode == "L" else {(1, 1): 0, (1, 2): 1, (2, 2): 2}[sampling]
    fits = "qtables" in quality or expected_bytes < 0.8 * image.height * image.width  # Pillow's room for optimising
    with tempfile.TemporaryFile() as file:  # Pillow lets other threads run only while it writes to a real file
        image.save(
            file, "JPEG", optimize=fits, restart_marker_blocks=units, subsampling=subsampling, comment=b"", **quality
        )
        file.seek(0)
        data = file.read()
    header = jpeg.parse(data)
    assert header is not None
    scan = np.frombuffer(data, np.uint8)[header.scan_at :]
    ends = np.flatnonzero((scan[:-1] == 0xFF) & (scan[1:] != 0)) + 2
    lengths = np.diff(ends, prepend=0).astype("<u2").reshape(-1, columns)
    layout = Layout(unit_height, units * unit_width, header.size_at, header.scan_at, int(subsampling > 0))
    return Tiled(data, lengths, layout)


def _widened(image: Image.Image, width: int) -> Image.Image:
    """Repeat the last column, as the encoder itself does to fill a block."""
    wide = Image.new(image.mode, (width, image.height))
    wide.paste(image)
    last = image.crop((image.width - 1, 0, image.width, image.height))
    wide.paste(last.resize((width - image.width, image.height), Image.Resampling.NEAREST), (image.width, 0))
    return wide


def decode(tiled: Tiled, box: Box, shrink: int) -> Patch | None:
    """Only the tiles under `box` are read. None means that they are damaged."""
    data, lengths, (tile_height, tile_width, size_at, scan_at, margin) = tiled
    rows, columns = lengths.shape
    margin *= shrink
    top, left = max(box[0] - margin, 0) // tile_height, max(box[1] - margin, 0) // tile_width
    bottom, right = min(-(-(box[2] + margin) // tile_height), rows), min(-(-(box[3] + margin) // tile_width), columns)

    ends = lengths[:bottom].cumsum(dtype=np.int64).reshape(bottom, columns)[top:] + scan_at
    starts = ends[:, left] - lengths[top:bottom, left]
    joined = bytearray().join(
        [data[:scan_at], *map(data.__getitem__, map(slice, starts.tolist(), ends[:, right - 1].tolist()))]
    )
    markers = lengths[top:bottom, left:right].cumsum(dtype=np.int64)
    numbers = _MARKERS[: len(markers)] if len(markers) <= len(_MARKERS) else np.resize(_MARKERS, len(markers))
    np.frombuffer(joined, np.uint8, offset=scan_at - 1)[markers] = numbers
    joined[-2:] = jpeg.END
    words = jpeg.decode(joined, size_at, (bottom - top) * tile_height, (right - left) * tile_width, shrink)
    return None if words is None else Patch(words, top * tile_height, left * tile_width, shrink)
