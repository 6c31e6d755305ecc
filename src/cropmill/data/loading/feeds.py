"""The two ways that pixels reach the device: small images live there, and photos are decoded by threads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby, takewhile
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cropmill.augment.buffers import Recycler
from cropmill.augment.engine import Engine
from cropmill.augment.execute import Executor
from cropmill.augment.normalisation import Normalisation
from cropmill.augment.pipeline import Pipeline
from cropmill.augment.plan import Plan, SampleError, Step
from cropmill.augment.random import Array, Draw
from cropmill.data.decoding.photos import Photos, to_words
from cropmill.data.loading.cache import ResizedCache
from cropmill.data.loading.render import Renderer, host_steps
from cropmill.data.split import Split
from cropmill.data.threads import ahead, thread_pool
from cropmill.errors import UserError

CHUNK = 8  # photos to a task
DEVICE_SHARE = 0.25  # of a GPU's memory, at most, for one split


class Block(NamedTuple):
    """The samples of one or more consecutive batches, which are planned and augmented together."""

    rows: Array
    draw: Draw
    batch_sizes: Sequence[int]


Fed = tuple[Block, Plan, Tensor]  # words on the device, and the steps that are still to be done to them


class ArrayFeed:
    def __init__(self, split: Split, executor: Executor) -> None:
        assert not isinstance(split.images, Photos)
        self._executor, self._size = executor, split.image_size
        self._slots = np.zeros(len(split.labels), np.int64)
        self._slots[split.rows] = np.arange(len(split))
        self._words = torch.empty(len(split), *split.images.shape[1:3], dtype=torch.int32)
        for at in range(0, len(split), 256):
            self._words.numpy()[at : at + 256] = to_words(split.images[split.rows[at : at + 256]])
        device = executor.engine.device
        if device.type != "cuda" or self._words.nbytes < DEVICE_SHARE * torch.cuda.mem_get_info(device)[1]:
            self._words = self._words.to(device)

    def __call__(self, pipeline: Pipeline, blocks: Iterable[Block]) -> Iterator[Fed]:
        for block in blocks:
            plan = pipeline.plan(np.full((len(block.rows), 2), self._size), block.draw)
            words, steps = self._executor.picked(plan.steps, self._words, self._slots[block.rows])
            yield block, replace(plan, steps=tuple(steps)), words


class PhotoFeed:
    """While one block trains, the threads decode the next two and read the headers of a third.

    Remote photos are asked for two blocks before that.
    """

    def __init__(
        self,
        photos: Photos,
        normalisation: Normalisation,
        engine: Engine,
        threads: int,
        resized: ResizedCache | None = None,
    ) -> None:
        self._photos, self._threads, self._resized = photos, threads, resized
        self._engine, self._device = engine, engine.device
        self._on_host = Executor(Engine(), normalisation)
        self._recycler = Recycler()
        self._copy_stream = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None

    def __call__(self, pipeline: Pipeline, blocks: Iterable[Block]) -> Iterator[Fed]:
        with thread_pool(self._threads) as pool:
            fetching = ahead(map(self._expect, blocks), 2 if self._photos.is_remote else 0)
            measuring = ahead(((block, self._measure(pool, block)) for block in fetching), 1)
            decoding = ahead((self._decode(pool, pipeline, block, sizes()) for block, sizes in measuring), 2)
            for block, plan, words, tasks in decoding:
                for task in tasks:
                    task.result()
                yield block, plan, self._to_device(words)

    def _expect(self, block: Block) -> Block:
        self._photos.expect(block.rows if self._resized is None else self._resized.lacking(block.rows))
        return block

    def _measure(self, pool: ThreadPoolExecutor, block: Block) -> Callable[[], Array]:
        known = self._photos.known_sizes(block.rows)
        if known is not None:
            return lambda: known
        chunks = np.array_split(block.rows, self._threads)
        tasks = [pool.submit(list, map(self._photos.size, chunk.tolist())) for chunk in chunks]
        return lambda: np.array([size for task in tasks for size in task.result()], np.int64).reshape(-1, 2)

    def _decode(
        self, pool: ThreadPoolExecutor, pipeline: Pipeline, block: Block, sizes: Array
    ) -> tuple[Block, Plan, Tensor, list[Future[None]]]:
        try:
            plan = pipeline.plan(sizes, block.draw)
        except SampleError as error:
            raise UserError(f"{self._photos.name(block.rows[error.row])}: {error}") from None
        count = host_steps(plan)
        batched = plan.steps[count].source if count < len(plan.steps) else plan.size
        shape = (len(plan), *(batched[0].tolist() if len(plan) else pipeline.size))
        if self._copy_stream:
            words = torch.empty(shape, dtype=torch.int32, pin_memory=True)
        else:
            words = self._recycler.empty(shape, np.int32)
        renderer, out = Renderer(plan.steps[:count], sizes, self._on_host), words.numpy()

        # Without a compiler or a GPU, colour changes cost more than decoding, so the threads share them too.
        is_slow = self._device.type == "cpu" and not self._engine.compiles
        colours = list(
            takewhile(lambda step: isinstance(step, Step) and not step.floats and is_slow, plan.steps[count:])
        )

        def render(photos: list[tuple[int, list[int]]]) -> None:
            for index, rows in photos:
                if self._resized is None:
                    renderer.render(self._photos, index, rows, out)
                elif not self._resized.get(index, out[rows[0]]):
                    renderer.render(self._photos, index, rows, out)
                    self._resized.put(index, out[rows[0]])
            if colours:
                own = slice(photos[0][1][0], photos[-1][1][-1] + 1)
                self._on_host.run(colours, words[own], own)

        indices = block.rows.tolist()
        views = [(index, list(rows)) for index, rows in groupby(range(len(indices)), indices.__getitem__)]
        chunk = min(CHUNK, max(len(views) // self._threads, 1))
        tasks = [pool.submit(render, views[at : at + chunk]) for at in range(0, len(views), chunk)]
        return block, replace(plan, steps=plan.steps[count + len(colours) :]), words, tasks

    def _to_device(self, words: Tensor) -> Tensor:
        if self._copy_stream is None:
            return words.to(self._device)
        with torch.cuda.stream(self._copy_stream):  # beside the last step's work, which is still queued
            copied = words.to(self._device, non_blocking=True)
        working = torch.cuda.current_stream(self._device)
        working.wait_stream(self._copy_stream)
        copied.record_stream(working)
        return copied
