"""What a job keeps of its images, and where: decoded photos in memory, and frozen stages' output on the disk."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from xxhash import xxh3_64_hexdigest

from cropmill.augment.random import Array
from cropmill.data.decoding.photos import Photos
from cropmill.data.loading.cache import CachedPhotos
from cropmill.data.loading.features import Features
from cropmill.errors import UserError
from cropmill.launch.sharing import lasting_memory
from cropmill.storage.cache import reserve
from cropmill.system import free_memory, jobs_at_once

if TYPE_CHECKING:
    from cropmill.training.datamodule import ImageData


class Caching:
    def __init__(self, data: "ImageData") -> None:
        self._data, self.is_in_sweep = data, False
        self._features: dict[str, Features] = {}

    @property
    def _share(self) -> float:
        return self._data.settings.data.cache_share if self._data.settings.data.cache == "auto" else 0.9

    @cached_property
    def _sweeps_cache(self) -> tuple[Array, str] | None:
        """The photos that a sweep's jobs decode once between them, whichever fold each holds out, and their memory."""
        train, provenance = self._data.dataset.train, self._data.dataset.provenance
        if (
            not (self.is_in_sweep and train and provenance and isinstance(train.images, Photos))
            or self._data.settings.data.cache == "none"
            or train.images.is_remote
        ):
            return None
        photos, side = train.images, min(self._data.train_pipeline().size)
        rows = self._data.dataset.rows_with(train)
        key = (
            provenance.fingerprint,
            self._data.preprocessing.pixels,
            side,
            len(photos),
            xxh3_64_hexdigest(rows.tobytes()),
        )
        room = free_memory() * jobs_at_once() * self._share
        path = lasting_memory(key, lambda: CachedPhotos.bytes_needed(photos, rows, side) <= room)
        return (rows, path) if path else None

    def photos(self, ranks: int) -> CachedPhotos:
        rows, path = self._sweeps_cache or (self._data.train_split.rows, None)
        return CachedPhotos(
            self._data.train_split.photos,
            rows,
            min(self._data.train_pipeline().size),
            self._data.threads,
            ranks > 1,
            path,
        )

    @cached_property
    def splits(self) -> frozenset[str]:
        """Those that fit: training photos first, then the resized validation and test images."""
        if self._data.settings.model.cached_views:
            return frozenset()
        data, chosen = self._data.settings.data, {"train"} if self._sweeps_cache else set()
        repeats = self._data.dataset.train is not None and self._data.epochs > 1
        if data.cache == "none" or (data.cache == "auto" and not repeats):
            return frozenset(chosen)
        free = free_memory()
        room = free * self._share
        for name, split in self._data.dataset.splits.items():
            if not isinstance(split.images, Photos) or name in chosen:
                continue
            if name == "train" and split.images.is_remote and data.cache == "auto":
                continue  # laying the cache out would read every header before the first step
            if name == "train":
                needed = CachedPhotos.bytes_needed(split.images, split.rows, min(self._data.train_pipeline().size))
            else:
                needed = 4 * len(split) * math.prod(self._data.eval_pipeline.size)
            if needed <= room:
                chosen.add(name)
                room -= needed
            elif data.cache == "ram" and name == "train":
                raise UserError(
                    f"data.cache=ram needs {needed / 1e9:.1f} GB, but {free / 1e9:.1f} GB is free. "
                    "Set data.cache=auto, or make the photos smaller with `cropmill pack max_side=...`."
                )
        return frozenset(chosen)

    def features(self, key: str, rows: Array, shape: Sequence[int]) -> Features:
        if key not in self._features:
            data, size = self._data.settings.data, 4 * len(rows) * math.prod(shape)
            folder = reserve({key: size}, data.options.get("disk_cache_gb")).get(key) if data.cache == "auto" else None
            if folder is None and size > free_memory() * self._share:
                raise UserError(
                    f"the frozen stages' output takes {size / 1e9:.1f} GB, which fits neither in memory nor, with "
                    "data.cache=auto, in the disk cache. Free some room, or set model.cached_views=0."
                )
            self._features[key] = Features(rows, shape, folder)
        return self._features[key]
