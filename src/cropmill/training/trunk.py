"""Running a network's frozen stages over a split, once for all the ranks, jobs and runs that need the same."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from filelock import Timeout
from torch import Tensor, nn
from xxhash import xxh3_128

from cropmill.augment.random import Array
from cropmill.console import tracked
from cropmill.data.loading.features import Features
from cropmill.data.loading.loader import Loader
from cropmill.data.loading.order import Order
from cropmill.data.split import Split
from cropmill.errors import UserError
from cropmill.models.cut import inputs_of
from cropmill.storage.cache import reserve
from cropmill.system import free_memory
from cropmill.training.datamodule import ImageData
from cropmill.training.views import autocast

BATCH_PIXELS = {"cpu": 1 << 18, "cuda": 1 << 22, "mps": 1 << 21}  # a CPU is fastest while a batch fits its cache
SAMPLE = 4  # images


@dataclass
class Trunk:
    """`network` is on `device`, in evaluation mode. View 0 is evaluation's, and the others are drawn by `aug.train`."""

    data: ImageData
    network: nn.Module
    device: torch.device
    precision: str

    def sample(self, split: Split, view: int = 0) -> Tensor:
        return next(iter(self._loader(split, self._rows_with(split)[:SAMPLE], view))).images

    def features(self, split: Split, entries: Sequence[str], view: int = 0) -> list[Features]:
        """What each of the network's modules `entries` is given."""
        rows, dataset = self._rows_with(split), self.data.dataset
        assert dataset.provenance is not None
        name = "train" if split.images is self.data.train_split.images else "val"
        drawn = view and (view, self.data.settings.seed, self.data.train_pipeline().ops)
        contents = dataset.provenance.fingerprint, _digest(dataset.provenance.contents.digests)
        images = contents, name, _digest(rows), self.data.preprocessing, drawn
        # The outputs for a few images stand for the weights, the precision and the code, the user's own too.
        outputs = self._outputs(entries, self.sample(split, view))
        stores = [
            self._store((images, entry, _digest(own)), rows, own.shape[1:])
            for entry, own in zip(entries, outputs, strict=True)
        ]
        for waits in False, True:  # first what no other process is working on
            lacking = [chunk for chunk in stores[0].chunks if any(store.lacks(chunk) for store in stores)]
            for chunk in tracked(lacking, len(lacking), "Running the frozen stages") if lacking else ():
                with suppress(Timeout), ExitStack() as claims:
                    for store in stores:
                        claims.enter_context(store.claim(chunk, waits))
                    self._fill(stores, chunk, split, entries, view)
        return stores

    def _fill(self, stores: Sequence[Features], chunk: int, split: Split, entries: Sequence[str], view: int) -> None:
        if any(store.lacks(chunk) for store in stores):
            loader = self._loader(split, stores[0].rows_in(chunk), view)
            outputs = zip(*(self._outputs(entries, batch.images) for batch in loader), strict=True)
            for store, parts in zip(stores, outputs, strict=True):
                if store.lacks(chunk):
                    store.put(chunk, np.concatenate(parts))

    def _rows_with(self, split: Split) -> Array:
        """A hold-out is stored with the training images, so that all folds share them."""
        splits = self.data.dataset.train, self.data.dataset.val
        return np.unique(np.concatenate([own.rows for own in splits if own and own.images is split.images]))

    def _loader(self, split: Split, rows: Array, view: int) -> Loader:
        data = self.data
        pipeline = data.train_pipeline() if view else data.preprocessing.pipeline(split.image_size, split.channels)
        count = max(BATCH_PIXELS[self.device.type] // (pipeline.size[0] * pipeline.size[1]), SAMPLE)
        order = Order(split.only(rows), data.settings.data.eval_batch_size or count, train=False)
        order = replace(order, seed=data.settings.seed + int(rows[0])) if view else order
        loader = Loader(order, pipeline, device=self.device, threads=data.threads)
        loader.set_epoch(view)
        return loader

    def _outputs(self, entries: Sequence[str], images: Tensor) -> list[Array]:
        with autocast(self.device, self.precision):
            return [own.cpu().numpy() for own in inputs_of(self.network, entries, images)]

    def _store(self, key: object, rows: Array, shape: Sequence[int]) -> Features:
        settings, size = self.data.settings.data, 4 * len(rows) * int(np.prod(shape))
        room = settings.options.get("disk_cache_gb")
        folder = reserve({key: size}, room).get(key) if settings.cache == "auto" else None
        if folder is None and size > free_memory() * self.data.cache_share:
            raise UserError(
                f"the frozen stages' output takes {size / 1e9:.1f} GB, which fits neither in memory nor, with "
                "data.cache=auto, in the disk cache. Free some room, or set model.cached_views=0."
            )
        return Features(rows, shape, folder)


def _digest(values: Array) -> str:
    return xxh3_128(np.ascontiguousarray(values).data).hexdigest()
