"""What a network's frozen stages give for each image, stored once and then read in place of the images."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from cropmill.augment.random import Array
from cropmill.data.loading.loader import Batch, Epochs
from cropmill.data.loading.order import Order
from cropmill.data.split import Split
from cropmill.files import atomically

CHUNK = 256  # images, which are computed by one process and stored together


class Features:
    """A float32 array of `shape` for each of `rows`, which are sorted: in the files of `folder`, or else in memory."""

    def __init__(self, rows: Array, shape: Sequence[int], folder: Path | None) -> None:
        self.rows, self.shape, self.folder = rows, tuple(shape), folder
        self.chunks = range(math.ceil(len(rows) / CHUNK))
        self._held: dict[int, Array] = {}

    def rows_in(self, chunk: int) -> Array:
        return self.rows[chunk * CHUNK : (chunk + 1) * CHUNK]

    def lacks(self, chunk: int) -> bool:
        if self.folder is None:
            return chunk not in self._held
        path = self.folder / str(chunk)
        return not path.exists() or path.stat().st_size != 4 * len(self.rows_in(chunk)) * math.prod(self.shape)

    def claim(self, chunk: int, waits: bool) -> AbstractContextManager[object]:
        """Raises filelock's Timeout if another process has it."""
        return FileLock(self.folder / f"{chunk}.lock", timeout=-1 if waits else 0) if self.folder else nullcontext()

    def put(self, chunk: int, values: Array) -> None:
        if self.folder is None:
            self._held[chunk] = values
        else:
            with atomically(self.folder / str(chunk)) as temporary:
                temporary.write_bytes(np.ascontiguousarray(values).data)

    def __getitem__(self, rows: Array) -> Tensor:
        """Read, and not mapped, so that the system's page cache alone decides what stays in memory."""
        found = np.empty((len(rows), *self.shape), np.float32)
        chunks, places = np.divmod(self.rows.searchsorted(rows), CHUNK)
        for chunk in np.unique(chunks).tolist():
            wanted = np.flatnonzero(chunks == chunk)
            if self.folder is None:
                found[wanted] = self._held[chunk][places[wanted]]
                continue
            with (self.folder / str(chunk)).open("rb") as file:
                for number in wanted:
                    file.seek(places[number] * found[number].nbytes)
                    file.readinto(found[number].data)
        return torch.from_numpy(found)


class FeatureLoader(Epochs):
    """Its batches have features for `images`. The epochs take the views in turn."""

    def __init__(self, order: Order, views: Sequence[Features], device: torch.device) -> None:
        super().__init__(order)
        self._views, self._device = views, device

    def _batches(self, epoch: int, first: int) -> Iterator[Batch]:
        order, split, view = self.order.rows(epoch), self.order.split, self._views[epoch % len(self._views)]
        for number in range(first, len(self.order)):
            rows = order[self.order.positions(number)]
            parts = view[rows], labels_of(split, rows), torch.from_numpy(rows)
            yield Batch(*(own.to(self._device) for own in parts))


def labels_of(split: Split, rows: Array) -> Tensor:
    return torch.as_tensor(split.labels[rows], dtype=torch.float32 if split.is_multi_label else None)
