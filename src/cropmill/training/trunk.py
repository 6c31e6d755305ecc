"""Running a network's frozen stages over a split, once for all the ranks, jobs and runs that need the same."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from filelock import Timeout
from torch import Tensor, nn
from xxhash import xxh3_128

from cropmill.augment.random import Array
from cropmill.console import tracked
from cropmill.data.loading.features import CHUNK, Features, labels_of
from cropmill.data.loading.loader import Batch, Loader
from cropmill.data.loading.order import Order
from cropmill.data.loading.side_by_side import side_by_side
from cropmill.data.split import Split
from cropmill.errors import UserError
from cropmill.models.cut import inputs_of
from cropmill.training.datamodule import ImageData
from cropmill.training.hardware import Hardware
from cropmill.training.probe import Examples, pooled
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
    pools: Collection[str] = ()  # the entries of whose input only the mean is kept
    _twins: list[nn.Module] = field(default_factory=list)

    @classmethod
    @contextmanager
    def of(cls, data: ImageData, network: nn.Module, hardware: Hardware) -> Iterator["Trunk"]:
        """The network is left as Lightning expects it."""
        data.check_scored()
        modes = {module: module.training for module in network.modules()}
        network.to(hardware.own_device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        yield cls(data, network, hardware.own_device, hardware.precision)
        network.cpu()
        for module, training in modes.items():
            module.training = training

    @property
    def splits(self) -> dict[str, Split]:
        return {name: split for name, split in self.data.dataset.splits.items() if name != "test"}

    def examples(self, name: str, store: Features) -> Examples:
        split = self.splits[name]
        features = torch.cat([pooled(store[split.rows[at : at + CHUNK]]) for at in range(0, len(split), CHUNK)])
        if not features.isfinite().all():
            raise UserError(f"the network's features for {split.origin} aren't finite. Try trainer.precision=32-true.")
        labels = labels_of(split, split.rows)
        strata = torch.from_numpy(split.strata[split.rows])
        weights = 1 / strata.bincount()[strata] if self.data.settings.data.balance else torch.ones(len(split))
        tensors = (own.to(self.device) for own in (features, labels, weights / weights.mean()))
        return Examples(*tensors, classes=len(split.classes))

    def sample(self, split: Split) -> Tensor:
        return next(iter(self._loader(split, self.data.dataset.rows_with(split)[:SAMPLE], 0))).images

    def features(self, split: Split, entries: Sequence[str], view: int = 0) -> list[Features]:
        """What each of the network's modules `entries` is given."""
        rows, dataset = self.data.dataset.rows_with(split), self.data.dataset
        assert dataset.provenance is not None
        name = "train" if split.images is self.data.train_split.images else "val"
        drawn = view and (view, self.data.settings.seed, self.data.train_pipeline().ops)
        contents = dataset.provenance.fingerprint, _digest(dataset.provenance.contents.digests)
        images = contents, name, _digest(rows), self.data.preprocessing, drawn
        # The outputs for a few images stand for the weights, the precision and the code, the user's own too.
        asked, entries = entries, list(dict.fromkeys(entries))
        outputs = dict(
            zip(entries, self._all_outputs(entries, self._loader(split, rows[:SAMPLE], view))[0], strict=True)
        )
        stores = [
            self.data.caching.features(ascii((images, entry, _digest(own))), rows, own.shape[1:])
            for entry, own in outputs.items()
        ]
        lacking = [chunk for chunk in stores[0].chunks if any(store.lacks(chunk) for store in stores)]
        for waits in False, True:  # first what no other process is working on
            for chunk in tracked(lacking, len(lacking), "Running the frozen stages") if lacking else ():
                with suppress(Timeout), ExitStack() as claims:
                    for store in stores:
                        claims.enter_context(store.claim(chunk, waits))
                    self._fill(stores, chunk, split, entries, view)
            lacking = [chunk for chunk in lacking if any(store.lacks(chunk) for store in stores)]
        return [stores[entries.index(entry)] for entry in asked]

    def _fill(self, stores: Sequence[Features], chunk: int, split: Split, entries: Sequence[str], view: int) -> None:
        if any(store.lacks(chunk) for store in stores):
            outputs = self._all_outputs(entries, self._loader(split, stores[0].rows_in(chunk), view))
            for store, parts in zip(stores, zip(*outputs, strict=True), strict=True):
                if store.lacks(chunk):
                    store.put(chunk, np.concatenate(parts))

    def _all_outputs(self, entries: Sequence[str], batches: Iterable[Batch]) -> list[list[Array]]:
        if self.device.type != "cpu":
            return [self._outputs(entries, batch.images) for batch in batches]
        return [outputs for _, outputs in side_by_side(partial(self._outputs, entries), batches)]

    def _loader(self, split: Split, rows: Array, view: int) -> Loader:
        data = self.data
        pipeline = data.train_pipeline() if view else data.preprocessing.pipeline(split.image_size, split.channels)
        count = max(BATCH_PIXELS[self.device.type] // math.prod(pipeline.size), SAMPLE)
        order = Order(split.only(rows), data.settings.data.eval_batch_size or count, train=False)
        order = replace(order, seed=data.settings.seed + int(rows[0])) if view else order
        loader = Loader(order, pipeline, device=self.device, threads=data.threads)
        loader.set_epoch(view)
        return loader

    def _outputs(self, entries: Sequence[str], images: Tensor) -> list[Array]:
        """Hooks can't be shared among threads, so each call borrows a twin of the network, with the same tensors."""
        try:
            twin = self._twins.pop()
        except IndexError:
            twin = deepcopy(
                self.network, {id(own): own for own in (*self.network.parameters(), *self.network.buffers())}
            )
        with autocast(self.device, self.precision):
            found = zip(entries, inputs_of(twin, entries, images), strict=True)
        self._twins.append(twin)
        return [(pooled(own) if entry in self.pools else own).cpu().numpy() for entry, own in found]


def _digest(values: Array) -> str:
    return xxh3_128(np.ascontiguousarray(values).data).hexdigest()
