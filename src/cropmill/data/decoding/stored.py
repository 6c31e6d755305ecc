"""Images that lie inside large files, on a disk or in an object store."""

import io
import threading
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import BinaryIO

import numpy as np
from xxhash import xxh3_64_intdigest

from cropmill.augment.random import Array
from cropmill.data.decoding.encoded import EncodedPhotos
from cropmill.data.decoding.files import Names
from cropmill.storage.remote import REQUESTS
from cropmill.storage.stored import StoredFile

Record = bytes | memoryview
HELD = 8  # calls of `expect` whose images stay in memory; the loader is at most 6 ahead of its decoding

_thread = threading.local()


class StoredPhotos(EncodedPhotos):
    """`counts` says how many of the images each file holds, in turn."""

    def __init__(self, files: Sequence[StoredFile], counts: Sequence[int], exif: bool) -> None:
        super().__init__(sum(counts), exif)
        self._files, self._firsts = files, np.cumsum([0, *counts])
        self._numbers = np.repeat(np.arange(len(files), dtype=np.int32), counts)
        self.is_remote = any(file.is_remote for file in files)
        self._expected: tuple[dict[int, Future[Record]], ...] = ()

    @abstractmethod
    def load(self, index: int) -> Record: ...

    def place_of(self, index: int) -> tuple[int, int]:
        """Its file's number, and its own within that file."""
        number = int(self._numbers[index])
        return number, index - int(self._firsts[number])

    def record(self, index: int) -> Record:
        """An image's header and pixels are often asked for in turn, so each thread keeps its last."""
        for expected in self._expected:
            if index in expected:
                return expected[index].result()
        last = getattr(_thread, "last", (None, 0, b""))
        if last[0] is not self or last[1] != index:
            last = _thread.last = self, index, self.load(index)
        return last[2]

    def contents(self, index: int) -> bytes:
        return bytes(self.record(index))

    def open(self, index: int) -> BinaryIO:
        return io.BytesIO(self.record(index))

    def byte_count(self, index: int) -> int:
        return len(self.record(index))

    def stamp(self, index: int) -> int:
        number, own = self.place_of(index)
        return xxh3_64_intdigest(
            ascii((self._files[number].name, self._files[number].version, self.encoding, own)).encode()
        )

    def files(self) -> Iterable[str]:
        return (file.name for file in self._files)

    def expect(self, indices: Array) -> None:
        waits = self._may_wait
        coming = (n for n in dict.fromkeys(indices.tolist()) if not self._files[self._numbers[n]].is_at_hand)
        loading = {index: self._pool.submit(self.load, index) for index in coming} if waits else {}
        self._expected = (loading, *self._expected[: HELD - 1]) if waits else ()

    def readers(self, threads: int) -> int:
        return max(threads, REQUESTS) if self._may_wait else threads

    @property
    def _may_wait(self) -> bool:
        return self.is_remote and not all(file.is_at_hand for file in self._files)

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(REQUESTS, "cropmill-fetch")


class ArchiveMembers(StoredPhotos):
    """Images that lie whole within one file, at `spans` of (offset, length)."""

    def __init__(self, archive: StoredFile, names: Iterable[str], spans: Array, exif: bool) -> None:
        super().__init__([archive], [len(spans)], exif)
        self._names, self._spans = Names(names), spans

    def name(self, index: int) -> str:
        return f"{self._files[0].name}/{self._names[index]}"

    def load(self, index: int) -> bytes:
        start, length = self._spans[index].tolist()
        return self._files[0].read(start, start + length)

    def byte_count(self, index: int) -> int:
        return int(self._spans[index, 1])
