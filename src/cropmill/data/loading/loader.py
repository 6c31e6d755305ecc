"""The loader: an order, a pipeline and a feed, giving batches that are ready for a model."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cache
from itertools import accumulate, islice, pairwise
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cropmill.augment.engine import Engine
from cropmill.augment.execute import Executor
from cropmill.augment.pipeline import Pipeline
from cropmill.augment.random import Draw
from cropmill.data.loading.cache import CachedPhotos, ResizedCache
from cropmill.data.loading.feeds import ArrayFeed, Block, Fed, PhotoFeed
from cropmill.data.loading.order import Order
from cropmill.data.threads import one_core
from cropmill.errors import UserError

BLOCK_PIXELS = 1 << 21  # small batches are planned and augmented several at a time, up to this size
SMALL_SIDE = 128  # larger images are resized faster one at a time than by the batch kernel


class Batch(NamedTuple):
    images: Tensor  # normalised, (n, channels, height, width)
    labels: Tensor  # class numbers (n,), or with mixup, cutmix or several labels an image, probabilities (n, classes)
    indices: Tensor  # each image's place in the split that its source returned

    views = 1  # type: ignore[misc]  # of each image, which lie side by side; 0 if a batch may part them

    def by_view(self, values: Tensor) -> tuple[Tensor, ...]:
        """Cut values that have a row for each sample into one tensor for each view, with a row for each image."""
        if not self.views:
            raise UserError("an image's views don't stay in one batch. Make data.batch_size a multiple of aug.views.")
        return values.unflatten(0, (-1, self.views)).unbind(1)

    def __reduce__(self) -> tuple[object, ...]:
        return _batch, (self.views, *self)


@cache
def _batch_type(views: int) -> type[Batch]:
    """The count belongs to the type, because Lightning and DDP rebuild a tuple from its type and its items."""
    return Batch if views == 1 else type("Batch", (Batch,), {"views": views, "__slots__": ()})


def _batch(views: int, *items: Tensor) -> Batch:
    return _batch_type(views)(*items)


def lives_on_device(order: Order, pipeline: Pipeline) -> bool:
    size = order.split.image_size
    return size is not None and max(size) <= SMALL_SIDE and pipeline.one_size_throughout


class Epochs:
    """A loader's place in its order. Each full pass is a new epoch."""

    batch_sampler = None  # Lightning looks for this too

    def __init__(self, order: Order) -> None:
        self.order = order
        self.epoch = 0
        self.first_batch = 0  # where the next pass starts; with `epoch`, this is all the state there is
        self._given = 0  # batches of the pass that is under way
        self.seconds_waited = 0.0

    def __len__(self) -> int:
        """The batches of a whole epoch, which is what Lightning wants after a resume too."""
        return len(self.order)

    def state_dict(self) -> dict[str, int]:
        """The next batch to be given. Lightning keeps this in its checkpoints."""
        return {"epoch": self.epoch, "batch": self.first_batch or self._given}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.epoch, self.first_batch, self._given = state["epoch"], state["batch"], 0

    @property
    def sampler(self) -> "Epochs":
        """Lightning, and loops written for a DistributedSampler, look here for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.epoch, self.first_batch, self._given = epoch, 0, 0

    def __iter__(self) -> Iterator[Batch]:
        asked = time.perf_counter()
        epoch, first = self.epoch, self.first_batch
        self.first_batch = 0
        for number, batch in enumerate(self._batches(epoch, first), first):
            if number == len(self.order) - 1:  # here, because a caller that counts batches never comes back for more
                self.epoch = epoch + 1
            self._given = (number + 1) % len(self.order)
            self.seconds_waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def _batches(self, epoch: int, first: int) -> Iterator[Batch]:
        raise NotImplementedError


class Loader(Epochs):
    """The caller owns the tensors that it yields."""

    def __init__(
        self,
        order: Order,
        pipeline: Pipeline,
        *,
        device: torch.device | str = "cpu",
        threads: int = 1,
        compiles: bool = False,
        cache: bool | CachedPhotos = False,
        dtype: Literal["float32", "float16", "bfloat16"] = "float32",
        pipeline_in: Callable[[int], Pipeline] | None = None,
    ) -> None:
        """`cache` holds training photos whole or, if it is True, keeps evaluation's as resized.

        `pipeline_in` gives each epoch's pipeline, where that changes.
        """
        on_device = lives_on_device(order, pipeline)
        super().__init__(order)
        self.pipeline = pipeline
        self.engine = Engine(device, compiles, beside_threads=not on_device, sizes_vary=pipeline_in is not None)
        self.reorder: Callable[[Order], Order] | None = None  # asked as each pass begins
        self._pipeline_in = pipeline_in
        self._dtype = getattr(torch, dtype)
        split, normalisation = order.split, pipeline.target.normalisation
        self._executor = Executor(self.engine, normalisation)
        self._feed: ArrayFeed | PhotoFeed
        if on_device:
            self._feed = ArrayFeed(split, self._executor)
        elif isinstance(cache, CachedPhotos):
            self._feed = PhotoFeed(cache, normalisation, self.engine, threads)
        else:
            self._feed = PhotoFeed(split.photos, normalisation, self.engine, threads, ResizedCache() if cache else None)

    def _batches(self, epoch: int, first: int) -> Iterator[Batch]:
        if self.reorder:
            self.order = self.reorder(self.order)
        if self._pipeline_in:
            self.pipeline = self._pipeline_in(epoch)
        pixels = max(np.prod(self.pipeline.size), np.prod(self.order.split.image_size or 1))
        per_block = max(BLOCK_PIXELS * self.order.ranks // (int(pixels) * self.order.batch_size), 1)
        start = first - first % per_block
        blocks = self._feed(self.pipeline, self._blocks(epoch, start, per_block))
        batches = (batch for fed in blocks for batch in self._finish(fed))
        return islice(_outside_autocast(batches, self.engine.device), first - start, None)

    def _blocks(self, epoch: int, start: int, per_block: int) -> Iterator[Block]:
        rows = self.order.rows(epoch)
        for first in range(start, len(self.order), per_block):
            batches = [self.order.positions(batch) for batch in range(first, min(first + per_block, len(self.order)))]
            positions = np.concatenate(batches)
            draw = Draw.at(self.order.seed, epoch, positions, rows[positions])
            yield Block(rows[positions], draw, list(map(len, batches)))

    def _finish(self, fed: Fed) -> Iterator[Batch]:
        block, plan, words = fed
        executor, split = self._executor, self.order.split
        views = 0 if self.order.batch_size % self.order.views else self.order.views
        with one_core() if isinstance(self._feed, PhotoFeed) else nullcontext():
            images = executor.floats(executor.run(plan.steps, words) if len(words) else words)
            labels, indices = self.engine.upload_together([split.labels[block.rows], block.rows])
            labels = labels.float() if split.is_multi_label else labels
            edges = list(accumulate(block.batch_sizes, initial=0))
            if plan.mix:
                # A partner is in the same batch, and is never another view of the same image.
                partners = np.concatenate([np.roll(np.arange(*span), self.order.views) for span in pairwise(edges)])
                labels = (
                    labels if split.is_multi_label else torch.nn.functional.one_hot(labels, len(split.classes)).float()
                )
                first_view = np.arange(len(images)) // (views or 1) * (views or 1)  # whose draw the others share
                mix = replace(plan.mix, box=plan.mix.box[first_view], weight=plan.mix.weight[first_view])
                images, labels = executor.mix(mix, images, labels, partners)
            images = images.to(self._dtype)
        return map(_batch_type(views), *(_cut(whole, edges) for whole in (images, labels, indices)))


def _outside_autocast(batches: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    """A caller's autocast would round the kernels' products. It is back in force whenever the caller is."""
    while True:
        with ExitStack() as stack:
            for kind in filter(torch.is_autocast_enabled, {"cpu", device.type}):
                stack.enter_context(torch.autocast(kind, enabled=False))
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def _cut(whole: Tensor, edges: list[int]) -> list[Tensor]:
    """Tensors that autograd and `torch.save` see as unrelated. On the CPU that needs no copy."""
    if len(edges) == 2:
        return [whole]
    if whole.is_cpu and whole.dtype != torch.bfloat16:
        array = whole.numpy()
        return [torch.from_numpy(array[start:stop]) for start, stop in pairwise(edges)]
    return [whole[start:stop].clone() for start, stop in pairwise(edges)]
