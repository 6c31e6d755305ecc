"""Image files on disk, or inside uncompressed archives, listed in flat arrays."""

import io
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
from xxhash import xxh3_64_intdigest

from cropmill.augment.random import Array
from cropmill.data.decoding.encoded import EncodedPhotos


def _stamp(path: str | Path, *more: object) -> int:
    """The change time is there because a program can set the modification time back, and can't set that."""
    status = os.stat(path)  # noqa: PTH116
    facts = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, *more
    return xxh3_64_intdigest(os.fsencode(f"{path}{facts}"))


class Names:
    """Many strings in one buffer. A million Python strings would take three times the memory."""

    def __init__(self, names: Iterable[str]) -> None:
        """An item may hold several names, with NUL between them."""
        self._bytes = b"".join(os.fsencode(name) + b"\0" for name in names)
        self._ends = np.flatnonzero(np.frombuffer(self._bytes, np.uint8) == 0)

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, index: int) -> str:
        return os.fsdecode(self._bytes[self._ends[index - 1] + 1 if index else 0 : self._ends[index]])


class Files(EncodedPhotos):
    """The images at `paths`, which are absolute or lie under `root`."""

    def __init__(self, root: str | Path, paths: Iterable[str | Path], exif: bool = True) -> None:
        self._root = str(Path(root).absolute())
        self._paths = Names(map(str, paths))
        super().__init__(len(self._paths), exif)

    def name(self, index: int) -> str:
        return os.path.join(self._root, self._paths[index])  # noqa: PTH118 (pathlib costs more than opening the file)

    @cached_property
    def path_hashes(self) -> Array:
        """Equal for two entries, here or in another list, that have the same path."""
        return np.fromiter((hash(os.path.normpath(self.name(n))) for n in range(len(self))), np.int64, len(self))

    def open(self, index: int) -> BinaryIO:
        return io.FileIO(self.name(index))

    def byte_count(self, index: int) -> int:
        return os.stat(self.name(index)).st_size  # noqa: PTH116

    def stamp(self, index: int) -> int:
        try:
            return _stamp(self.name(index))
        except OSError as error:
            raise self._unreadable(index, error) from error


class ArchiveMembers(EncodedPhotos):
    """Images that lie whole within one file, at `spans` of (offset, length)."""

    def __init__(self, archive: Path, names: Iterable[str], spans: Array, exif: bool) -> None:
        self._archive, self._names, self._spans = archive.absolute(), Names(names), spans
        super().__init__(len(spans), exif)

    def name(self, index: int) -> str:
        return f"{self._archive}/{self._names[index]}"

    def open(self, index: int) -> BinaryIO:
        with self._archive.open("rb") as file:
            file.seek(self._spans[index, 0])
            return io.BytesIO(file.read(self.byte_count(index)))

    def byte_count(self, index: int) -> int:
        return int(self._spans[index, 1])

    def stamp(self, index: int) -> int:
        return _stamp(self._archive, *self._spans[index].tolist())
