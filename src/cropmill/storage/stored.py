"""A large file that is read in pieces, wherever it lies."""

import io
import mmap
import os
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from cropmill.errors import UserError


class ChangedError(UserError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} was changed or removed while it was in use. Restore it and resume, or start anew.")


class StoredFile(ABC):
    name: str  # its path or URL
    size: int
    version: str  # changes whenever the content does
    is_remote = False
    is_at_hand = True  # no read will wait for the network

    @abstractmethod
    def read(self, start: int, stop: int) -> bytes:
        """Any thread may call this. The result is shorter only where the file ends."""

    def view(self, start: int, stop: int) -> memoryview:
        """For a reader that touches only some of these bytes."""
        return memoryview(self.read(start, stop))

    def stream(self, buffer: int = io.DEFAULT_BUFFER_SIZE, stop: int | None = None) -> BinaryIO:
        """As an open file that ends at `stop`, for a library."""
        return io.BufferedReader(_Stream(self, self.size if stop is None else stop), buffer)


class _Stream(io.RawIOBase):
    def __init__(self, file: StoredFile, size: int) -> None:
        self._file, self._size, self._at = file, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._file.read(self._at, min(self._at + len(buffer), self._size)) if self._at < self._size else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


class LocalFile(StoredFile):
    """Opened for each read, because a dataset may have more shards than a process may have open files."""

    def __init__(self, path: Path) -> None:
        self.name, status = str(path.absolute()), path.stat()
        self.size, self._written = status.st_size, status.st_mtime_ns
        self.version = f"{status.st_ino} {self.size} {self._written} {status.st_ctime_ns}"

    def read(self, start: int, stop: int) -> bytes:
        try:
            with io.FileIO(self.name) as file:
                status = os.fstat(file.fileno())
                if (status.st_size, status.st_mtime_ns) != (self.size, self._written):
                    raise ChangedError(self.name)
                file.seek(start)
                return file.read(max(min(stop, self.size) - start, 0))
        except FileNotFoundError:
            raise ChangedError(self.name) from None

    def view(self, start: int, stop: int) -> memoryview:
        return self._mapped[start:stop]

    @cached_property
    def _mapped(self) -> memoryview:
        return mapped(self.name)


def mapped(path: str) -> memoryview:
    with io.FileIO(path) as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
