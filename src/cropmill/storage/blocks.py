"""A remote file's copy in the disk cache, which a machine's processes fill together, block by block.

Beside the sparse copy is a mark for each block: its checksum once it is stored, or the time at which some thread set
out to fetch it. Others wait a while for such a block. If two fetch it all the same, they write the same bytes.
"""

import io
import threading
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from cropmill.storage.stored import mapped

BLOCK = 1 << 15
MOST_AT_ONCE = 256  # blocks in one request
PATIENCE, POLL = 5, 0.02  # seconds
STORED = 1 << 63  # set in a checksum, and never in a time


class Blocks:
    def __init__(self, folder: Path, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self._data, self._marks, self._size, self._fetch = str(folder / "data"), str(folder / "marks"), size, fetch
        self._checked = bytearray(-(-size // BLOCK))  # by this process
        self._lock = threading.Lock()
        for path, length in (self._data, size), (self._marks, 8 * len(self._checked)):
            with io.FileIO(path, "a") as file:
                if file.tell() != length:
                    file.truncate(length)

    @property
    def is_whole(self) -> bool:
        return bool((self._read_marks(0, len(self._checked)) >= STORED).all())

    def read(self, start: int, stop: int) -> bytes:
        return _read(self._data, start, stop)

    @cached_property
    def mapped(self) -> memoryview:
        return mapped(self._data)

    def has(self, start: int, stop: int) -> bool:
        return self._checked.find(0, start // BLOCK, -(-stop // BLOCK)) < 0

    def obtain(self, start: int, stop: int) -> None:
        """This comes before reading those bytes."""
        last = -(-stop // BLOCK)
        while (first := self._checked.find(0, start // BLOCK, last)) >= 0:
            kind, end = self._claim(first, last)
            if kind == "stored":
                self._check(first, end)
            elif kind == "missing":
                self._store(first, end)
            else:
                time.sleep(POLL)

    def fill(self) -> None:
        """Fetch all that no one else has, or is fetching."""
        first = 0
        while first < len(self._checked):
            kind, end = self._claim(first, len(self._checked))
            if kind == "missing":
                self._store(first, end)
            first = end

    def _claim(self, first: int, last: int) -> tuple[str, int]:
        """The state of block `first`, and the end of the run that shares it. A missing run is now the caller's."""
        with self._lock:
            now, marks = int(time.time()), self._read_marks(first, min(last, first + MOST_AT_ONCE))
            is_recent = (now - PATIENCE <= marks) & (marks <= now + PATIENCE)
            kinds = np.select([marks >= STORED, is_recent], ["stored", "claimed"], "missing")
            count = int((kinds == kinds[0]).cumprod().sum())
            if kinds[0] == "missing":
                self._write_marks(first, np.full(count, now))
        return str(kinds[0]), first + count

    def _store(self, first: int, end: int) -> None:
        data = self._fetch(first * BLOCK, min(end * BLOCK, self._size))
        _write(self._data, first * BLOCK, data)
        self._write_marks(first, _checksums(data))
        self._checked[first:end] = b"\1" * (end - first)

    def _check(self, first: int, end: int) -> None:
        """After a power cut, a mark may be there without its block."""
        if np.array_equal(_checksums(_read(self._data, first * BLOCK, end * BLOCK)), self._read_marks(first, end)):
            self._checked[first:end] = b"\1" * (end - first)
        else:
            self._store(first, end)

    def _read_marks(self, first: int, end: int) -> np.ndarray:
        return np.frombuffer(_read(self._marks, 8 * first, 8 * end), "<u8")

    def _write_marks(self, first: int, marks: np.ndarray) -> None:
        _write(self._marks, 8 * first, marks.astype("<u8").tobytes())


def _checksums(data: bytes) -> np.ndarray:
    view = memoryview(data)
    return np.array([xxh3_64_intdigest(view[at : at + BLOCK]) | STORED for at in range(0, len(data), BLOCK)], np.uint64)


def _read(path: str, start: int, stop: int) -> bytes:
    with io.FileIO(path) as file:
        file.seek(start)
        return file.read(stop - start)


def _write(path: str, start: int, data: bytes) -> None:
    with open(path, "r+b") as file:  # noqa: PTH123
        file.seek(start)
        file.write(data)
