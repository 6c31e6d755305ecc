"""Image files on disk, or inside uncompressed archives, listed in flat arrays."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from cropmill.augment.random import Array
from cropmill.data.encoded import EncodedPhotos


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

    def open(self, index: int) -> BinaryIO:
        return io.FileIO(self.name(index))

    def byte_count(self, index: int) -> int:
        return os.stat(self.name(index)).st_size  # noqa: PTH116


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
