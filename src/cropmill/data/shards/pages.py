"""Reading one value of a Parquet column, where Arrow would read its whole page or row group.

A page of byte strings has each one's length before it. One pass notes where they lie, and each is then read by itself.
Snappy compresses every 64 kB apart from the rest, so its pages can be entered in the middle too. The layouts are those
of parquet-format's README, Encodings.md and parquet.thrift, and of Snappy's format_description.txt.
"""

import threading
from bisect import bisect_right
from collections.abc import Iterator
from io import SEEK_CUR, BytesIO
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from cropmill.augment.random import Array
from cropmill.storage.stored import StoredFile

CODECS = ("UNCOMPRESSED", "SNAPPY")
ENCODINGS = ("PLAIN", "RLE", "BIT_PACKED", "PLAIN_DICTIONARY", "RLE_DICTIONARY")
DATA, DICTIONARY, DATA_V2 = 0, 2, 3  # kinds of page
PLAIN = 0
SNAPPY_BLOCK = 1 << 16
LONGEST_BLOCK = 32 + SNAPPY_BLOCK + SNAPPY_BLOCK // 6  # compressed
AT_ONCE = 1 << 22  # bytes


def _varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        value |= ((byte := stream.read(1)[0]) & 127) << shift
        if byte < 128:
            return value
    raise ValueError("a number is too long")


def _as_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _as_varint(value >> 7)


def _struct(stream: BinaryIO) -> dict[int, Any]:
    """By field number, in Thrift's compact protocol. A page's header has only flags, integers, strings and structs."""
    fields: dict[int, Any] = {}
    number = 0
    while head := stream.read(1)[0]:
        number, kind = number + (head >> 4) if head >> 4 else _varint(stream) >> 1, head & 15
        if kind in (1, 2):
            fields[number] = kind == 1
        elif kind in (4, 5, 6):
            fields[number] = (value := _varint(stream)) >> 1 ^ -(value & 1)
        elif kind == 8:
            stream.seek(_varint(stream), SEEK_CUR)
        elif kind == 12:
            fields[number] = _struct(stream)
        else:
            raise ValueError(f"a page's header has a field of type {kind}")
    return fields


def _hybrid(data: bytes, width: int, count: int) -> Array:
    """`count` numbers of `width` bits, in runs that are repeated or bit-packed."""
    stream, found, done = BytesIO(data), np.zeros(count, np.int64), 0
    while done < count and width:
        length, is_packed = divmod(_varint(stream), 2)
        if is_packed:
            bits = np.unpackbits(np.frombuffer(stream.read(length * width), np.uint8), bitorder="little")
            run = bits[: len(bits) // width * width].reshape(-1, width) @ (1 << np.arange(width))
        else:
            run = np.full(min(length, count), int.from_bytes(stream.read(-(-width // 8)), "little"))
        found[done : done + len(run)] = run[: count - done]
        done += len(run)
    return found


def _snappy_length(data: bytes, size: int) -> int:
    """How many of these bytes unpack to exactly `size`."""
    at = 0
    while size > 0:
        tag = data[at]
        kind, length = tag & 3, (tag >> 2) + 1
        if kind == 0:
            if length > 60:
                extra = length - 60
                length = int.from_bytes(data[at + 1 : at + 1 + extra], "little") + 1
                at += extra
            at += 1 + length
        elif kind == 1:
            length, at = (tag >> 2 & 7) + 4, at + 2
        else:
            at += 3 if kind == 2 else 5
        size -= length
    if size:
        raise ValueError("the blocks aren't apart")
    return at


class _Body:
    """A page's bytes as they are stored, which is uncompressed."""

    def __init__(self, file: StoredFile, start: int, stop: int, size: int) -> None:
        self._file, self._start, self._stop, self.size = file, start, stop, size

    def pieces(self) -> Iterator[bytes]:
        """All of it, in turn. This comes before any `read`."""
        return (self._file.read(at, min(at + AT_ONCE, self._stop)) for at in range(self._start, self._stop, AT_ONCE))

    def read(self, start: int, stop: int) -> bytes:
        return self._file.read(self._start + start, self._start + stop)


class _SnappyBody(_Body):
    block = SNAPPY_BLOCK

    def pieces(self) -> Iterator[bytes]:
        stream = self._file.stream(min(AT_ONCE, self._stop - self._start), self._stop)
        stream.seek(self._start)
        _varint(stream)
        self._edges, data = [stream.tell()], b""
        for at in range(0, self.size, self.block):
            is_last, size = at + self.block >= self.size, min(self.block, self.size - at)
            data += stream.read() if is_last else stream.read(LONGEST_BLOCK - len(data))
            length = len(data) if is_last else _snappy_length(data, size)
            self._edges.append(self._edges[-1] + length)
            yield _unpacked(data[:length], size)
            data = data[length:]

    def read(self, start: int, stop: int) -> bytes:
        first, last = start // self.block, -(-stop // self.block)
        base = first * self.block
        data = _unpacked(
            self._file.read(self._edges[first], self._edges[last]), min(last * self.block, self.size) - base
        )
        return data[start - base : stop - base]


def _unpacked(blocks: bytes, size: int) -> bytes:
    return bytes(pa.decompress(_as_varint(size) + blocks, size, "snappy", asbytes=True))


class _Cursor:
    """Forwards through a body, holding only the piece at hand."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.pieces, self.at, self._data, self._base = pieces, 0, b"", 0

    def take(self, count: int) -> bytes:
        while self._base + len(self._data) < self.at + count:
            kept = self._data[self.at - self._base :]
            self._base, self._data = self._base + len(self._data) - len(kept), kept + next(self.pieces)
        self.at += count
        return self._data[self.at - count - self._base : self.at - self._base]

    def length(self) -> int:
        return int.from_bytes(self.take(4), "little")


class _Page:
    """`levels` are the bytes that say which values are null, where they lie outside the body."""

    def __init__(self, body: _Body, count: int, depth: int, levels: bytes | None, dictionary: "_Page | None") -> None:
        self._body, self._count, self._depth, self._levels, self._dictionary = body, count, depth, levels, dictionary
        self._entries: Array | None = None  # each value's start and stop, or its number in the dictionary; -1 if null
        self._lock = threading.Lock()

    def value(self, number: int) -> bytes | None:
        with self._lock:
            if self._entries is None:
                self._entries = self._indexed()
        start, stop = self._entries[number].tolist()
        if start < 0:
            return None
        return self._dictionary.value(start) if self._dictionary else self._body.read(start, stop)

    def _indexed(self) -> Array:
        try:
            return self._walk()
        except (ValueError, IndexError, OSError):
            if not isinstance(self._body, _SnappyBody):
                raise
            self._body.block = self._body.size  # the format doesn't promise blocks, though the usual encoders make them
            return self._walk()

    def _walk(self) -> Array:
        cursor, present = _Cursor(self._body.pieces()), np.arange(self._count)
        if self._depth:
            levels = cursor.take(cursor.length()) if self._levels is None else self._levels
            present = np.flatnonzero(_hybrid(levels, self._depth.bit_length(), self._count) == self._depth)
        entries = np.full((self._count, 2), -1)
        if self._dictionary and len(present):
            width = cursor.take(1)[0]
            entries[present, 0] = _hybrid(cursor.take(self._body.size - cursor.at), width, len(present))
        for number in () if self._dictionary else present.tolist():
            length = cursor.length()
            entries[number] = cursor.at, cursor.at + length
            cursor.at += length
        if cursor.at > self._body.size:
            raise ValueError("a value runs past its page")
        for _ in cursor.pieces:  # so that the body knows all its blocks
            pass
        return entries


class Chunk:
    """A row group's part of a column of byte strings. Its pages are found as far as they are needed."""

    def __init__(self, file: StoredFile, about: Any, depth: int) -> None:
        """`about` is Arrow's ColumnChunkMetaData, and `depth` the column's highest definition level."""
        self._file, self._depth, self._is_snappy = file, depth, about.compression == "SNAPPY"
        self._next = min(filter(None, (about.dictionary_page_offset, about.data_page_offset)))
        self._stop, self._count = self._next + about.total_compressed_size, about.num_values
        self._pages, self._firsts = list[_Page](), [0]
        self._dictionary: _Page | None = None
        self._lock = threading.Lock()

    @staticmethod
    def can_read(about: Any) -> bool:
        return about.compression in CODECS and set(about.encodings) <= set(ENCODINGS)

    def value(self, number: int) -> bytes | None:
        with self._lock:
            while self._firsts[-1] <= number:
                self._find_page()
        page = bisect_right(self._firsts, number) - 1
        return self._pages[page].value(number - self._firsts[page])

    def _find_page(self) -> None:
        stream = self._file.stream(1024, self._stop)
        stream.seek(self._next)
        header = _struct(stream)
        kind, size, stop = header[1], header[2], stream.tell() + header[3]
        about, levels, is_snappy = header[{DATA: 5, DICTIONARY: 7, DATA_V2: 8}[kind]], None, self._is_snappy
        if not (stream.tell() <= stop <= self._stop and 0 <= about[1] <= self._count):
            raise ValueError("a page runs past its column")
        if kind == DATA_V2:
            levels, is_snappy, size = stream.read(about[5]), is_snappy and about.get(7, True), size - about[5]
        body = (_SnappyBody if is_snappy and size else _Body)(self._file, stream.tell(), stop, size)
        if kind == DICTIONARY:
            self._dictionary = _Page(body, about[1], 0, None, None)
        else:
            is_plain = about[4 if kind == DATA_V2 else 2] == PLAIN
            self._pages.append(_Page(body, about[1], self._depth, levels, None if is_plain else self._dictionary))
            self._firsts.append(self._firsts[-1] + about[1])
        self._next = stop
