"""Decoded photos in memory. A cache changes how soon a batch comes, and never its pixels."""

import mmap
import socket
from pathlib import Path

import numpy as np
import torch.distributed as dist

from cropmill.augment.random import Array
from cropmill.data.decoding.photos import Box, Patch, Photos
from cropmill.data.decoding.resizing import HEADROOM, SHRINKS
from cropmill.data.threads import in_parallel
from cropmill.system import memory_barrier, memory_file

SCALES = (1, *reversed(SHRINKS))


def machine_memory(length: int, shared: bool, path: str | None = None) -> Array:
    """Zeroed bytes that take up no room until written. If `shared`, all ranks call this, and a machine has one copy.

    The memory has no name in any file system, so it goes when the last rank does, however that ends. With a
    `path`, it is that file, and holds what earlier jobs have put there.
    """
    if path:
        with Path(path).open("r+b") as file:
            file.truncate(length)
            return np.frombuffer(mmap.mmap(file.fileno(), length), np.uint8)
    made = memory_file() if shared else None
    if made is None:
        return np.zeros(length, np.uint8)
    with made[0] as own:
        own.truncate(length)
        offers: list[tuple[str, str]] = [("", "")] * dist.get_world_size()
        dist.all_gather_object(offers, (socket.gethostname(), made[1]))
        first = next(path for host, path in offers if host == socket.gethostname())
        try:
            with Path(first).open("r+b") as file:
                memory = mmap.mmap(file.fileno(), length)
        except OSError:  # ranks in separate containers
            memory = mmap.mmap(own.fileno(), length)
        dist.barrier()
    return np.frombuffer(memory, np.uint8)


def _lengths(sizes: Array, least_side: int) -> Array:
    """(n, scales): the words to keep of each photo, at each scale that a resize to `least_side` could ask for."""
    scales = np.array(SCALES)
    useful = (scales == 1) | (sizes.min(1, keepdims=True) >= HEADROOM * scales * least_side)
    return (-(-sizes[:, :, None] // scales)).prod(1) * useful


def _sizes_of(photos: Photos, rows: Array, threads: int, shared: bool) -> Array:
    """If `shared`, all ranks call this, and each reads its part of the headers."""
    own = np.array_split(rows, dist.get_world_size())[dist.get_rank()] if shared else rows
    sizes = photos.known_sizes(own)
    sizes = (
        np.reshape(list(in_parallel(photos.size, own.tolist(), photos.readers(threads))), (-1, 2))
        if sizes is None
        else sizes
    )
    if not shared:
        return sizes
    parts = [sizes] * dist.get_world_size()
    dist.all_gather_object(parts, sizes)
    return np.concatenate(parts)


class CachedPhotos(Photos):
    """Keeps each of `rows` whole, from the first time that it is read."""

    def __init__(
        self, photos: Photos, rows: Array, least_side: int, threads: int, shared: bool, path: str | None = None
    ) -> None:
        self._photos = photos
        self._sizes = np.zeros((len(photos), 2), np.int64)
        self._sizes[rows] = _sizes_of(photos, rows, threads, shared)
        lengths = _lengths(self._sizes, least_side)
        self._starts = np.where(lengths > 0, lengths.cumsum().reshape(lengths.shape) - lengths, -1)
        # After the pixels, for each photo and scale: its patch's height, width, top and left, and then its scale,
        # which is written last and says that the rest is ready.
        total = int(lengths.sum())
        memory = machine_memory(4 * (total + 5 * lengths.size), shared, path).view(np.int32)
        self._words, self._patches = memory[:total], memory[total:].reshape(*lengths.shape, 5)

    @staticmethod
    def bytes_needed(photos: Photos, rows: Array, least_side: int) -> int:
        """An estimate from a few hundred headers."""
        sample = rows[:: max(len(rows) // 256, 1)].tolist()
        return int(4 * _lengths(np.array([photos.size(row) for row in sample]), least_side).sum(1).mean() * len(rows))

    def __len__(self) -> int:
        return len(self._photos)

    def name(self, index: int) -> str:
        return self._photos.name(index)

    def size(self, index: int) -> tuple[int, int]:
        height, width = self._sizes[index].tolist()
        return height, width

    def known_sizes(self, indices: Array) -> Array:
        return self._sizes[indices]

    def read(self, index: int, box: Box, shrink: int = 1) -> Patch:
        level = SCALES.index(shrink)
        start, entry = int(self._starts[index, level]), self._patches[index, level]
        if start < 0:
            return self._photos.read(index, box, shrink)
        if not entry[4]:
            patch = self._photos.read(index, (0, 0, *self.size(index)), shrink)
            if patch.scale == shrink:
                self._store(patch, start, entry)
            else:  # this format has no cheap scaling, so the full-size copy serves
                self._store(patch, int(self._starts[index, 0]), self._patches[index, 0])
                entry[4] = 1
        if entry[4] != shrink:
            return self.read(index, box)
        memory_barrier()
        height, width, top, left, scale = entry.tolist()
        return Patch(self._words[start : start + height * width].reshape(height, width), top, left, scale)

    def _store(self, patch: Patch, start: int, entry: Array) -> None:
        self._words[start : start + patch.words.size].reshape(patch.words.shape)[:] = patch.words
        entry[:4] = *patch.words.shape, patch.top, patch.left
        memory_barrier()
        entry[4] = patch.scale


class ResizedCache:
    """Evaluation images after their resize. Each rank scores the same images every time, so nothing is shared."""

    def __init__(self) -> None:
        self._words: dict[int, Array] = {}

    def lacking(self, indices: Array) -> Array:
        return indices[[index not in self._words for index in indices.tolist()]]

    def get(self, index: int, out: Array) -> bool:
        kept = self._words.get(index)
        if kept is None or kept.shape != out.shape:
            return False
        out[:] = kept
        return True

    def put(self, index: int, words: Array) -> None:
        self._words[index] = words.copy()
