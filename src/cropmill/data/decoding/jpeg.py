"""The fast path for JPEG: read the header, and decode no more than is needed into a reused buffer."""

import struct
import threading
from typing import NamedTuple

import numpy as np
import simplejpeg

from cropmill.augment.random import Array

SEQUENTIAL, PROGRESSIVE = (0xC0, 0xC1), 0xC2  # frame markers (ITU T.81, table B.1)
SCAN, APP1 = 0xDA, 0xE1
XMP = b"http://ns.adobe.com/xap/1.0/\0"
END = b"\xff\xd9"
KEPT_SCRATCH = 1 << 25  # words; a larger buffer is let go after use

_thread = threading.local()


class Header(NamedTuple):
    height: int
    width: int
    size_at: int  # where the frame header holds the height, and then the width
    scan_at: int  # where the coded data begins
    one_pass: bool  # all of each row comes before the next, so decoding can stop early
    sampling: tuple[int, int]  # luma samples to a chroma sample, down and across
    exif: bytes
    xmp: bytes


def parse(data: bytes | bytearray | memoryview) -> Header | None:
    """The header of an 8-bit gray or colour JPEG. Anything else, or anything odd, is None and left to Pillow."""
    if data[:2] != b"\xff\xd8":
        return None
    at, frame, exif, xmp = 2, 0, b"", b""
    try:
        while True:
            prefix, marker, length = struct.unpack_from(">BBH", data, at)
            if prefix != 0xFF or length < 2:
                return None
            if marker == SCAN:
                break
            if marker in SEQUENTIAL or marker == PROGRESSIVE:
                frame = at
            elif marker == APP1 and not exif and data[at + 4 : at + 10] == b"Exif\0\0":
                exif = bytes(data[at + 4 : at + 2 + length])
            elif marker == APP1 and data[at + 4 : at + 4 + len(XMP)] == XMP:
                xmp = bytes(data[at + 4 : at + 2 + length])
            at += 2 + length
        kind, bits, height, width, components, sampling = struct.unpack_from(">xB2xBHHBxB", data, frame)
        one_pass = kind in SEQUENTIAL and data[at + 4] == components
    except (struct.error, IndexError):
        return None
    if not (frame and bits == 8 and components in (1, 3) and height and width):
        return None
    return Header(height, width, frame + 5, at + 2 + length, one_pass, (sampling & 15, sampling >> 4), exif, xmp)


def scratch(purpose: str, words: int) -> Array:
    """This thread's buffer for one purpose. Fresh memory would cost a page fault every 4 kB."""
    buffer = getattr(_thread, purpose, None)
    if buffer is None or len(buffer) < words:
        buffer = np.empty(max(words, 1 << 20), np.int32)
        if words <= KEPT_SCRATCH:
            setattr(_thread, purpose, buffer)
    return buffer[:words]


def decode(data: bytearray | memoryview, size_at: int, height: int, width: int, shrink: int) -> Array | None:
    """Decode `data` as if it were `height` by `width`, which is written into it. None means that it is damaged."""
    struct.pack_into(">HH", data, size_at, height, width)
    rows, columns = -(-height // shrink), -(-width // shrink)
    words = scratch("pixels", rows * columns)
    words[-1] = 0
    smaller = {"min_height": rows, "min_width": columns, "min_factor": shrink} if shrink > 1 else {}
    try:
        simplejpeg.decode_jpeg(data, "RGBX", buffer=words.view(np.uint8), **smaller)
    except ValueError as error:
        # Rows that we didn't ask for draw a complaint once the rest are done. The decoder sets each fourth byte.
        if "extraneous bytes" not in str(error) or not words[-1]:
            return None
    return words.reshape(rows, columns)


def decode_down_to(data: bytearray | memoryview, header: Header, bottom: int, shrink: int) -> Array | None:
    """At least the rows above `bottom`. Two more are decoded, because chroma is interpolated between rows."""
    height = min(header.height, max(bottom, 8 * shrink) + 2 * shrink) if header.one_pass else header.height
    return decode(data, header.size_at, height, header.width, shrink)
