"""Image files on disk, listed in flat arrays."""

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

    def relative_name(self, index: int) -> str:
        return self._paths[index]

    def files(self) -> Iterable[str]:
        return map(self.name, range(len(self)))

    @cached_property
    def path_hashes(self) -> Array:
        """Equal for two entries, here or in another list, that have the same path."""
        return np.fromiter((hash(os.path.normpath(self.name(n))) for n in range(len(self))), np.int64, len(self))

    def open(self, index: int) -> BinaryIO:
        return io.FileIO(self.name(index))

    def byte_count(self, index: int) -> int:
        return os.stat(self.name(index)).st_size  # noqa: PTH116

    def stamp(self, index: int) -> int:
        """The change time is there because a program can set the modification time back, and can't set that."""
        try:
            status = os.stat(path := self.name(index))  # noqa: PTH116
        except OSError as error:
            raise self._unreadable(index, error) from error
        facts = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return xxh3_64_intdigest(os.fsencode(f"{path}{facts}"))
