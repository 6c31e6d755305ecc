"""The LightningDataModule: a loader for each split, on this rank's device."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from pytorch_lightning import LightningDataModule
from xxhash import xxh3_64_hexdigest

from cropmill.augment.pipeline import Pipeline
from cropmill.augment.preprocessing import Preprocessing
from cropmill.config.settings import Settings
from cropmill.console import say
from cropmill.data.dataset import Dataset
from cropmill.data.loading.features import FeatureLoader, Features
from cropmill.data.loading.loader import Epochs, Loader
from cropmill.data.loading.order import Order
from cropmill.data.split import Split
from cropmill.data.splitting.provenance import Provenance
from cropmill.errors import UserError
from cropmill.launch.cluster import is_first_rank
from cropmill.launch.sharing import once
from cropmill.models.build import PretrainedInput, expected_input
from cropmill.system import usable_cores
from cropmill.training.caching import Caching
from cropmill.training.inputs import choose_preprocessing, is_imagenet, open_dataset, training_ops, training_size

# Compiling takes 5 to 30 s. It saves 3 to 50 ns a pixel on a CPU, and a hundredth of that on a GPU.
COMPILE_FROM = {"cpu": 10**9, "cuda": 10**11}  # pixels in the whole job
GPU_EVAL_PIXELS = 1 << 20  # in a batch, at least: with fewer, the GPU waits for its kernels to be launched
SIZE_STEPS = 4  # progressive resizing passes through at most this many smaller sizes


class ImageData(LightningDataModule):
    def __init__(
        self,
        settings: Settings,
        dataset: Dataset,
        preprocessing: Preprocessing,
        device: torch.device | str,
        threads: int,
    ) -> None:
        super().__init__()
        self.settings, self.dataset, self.preprocessing = settings, dataset, preprocessing
        self.classes = dataset.classes
        self.device, self.threads = torch.device(device), threads
        self.start: tuple[int, int] | None = None  # the epoch and batch that training resumes at
        self.scored: list[tuple[Split, Preprocessing]] = []  # if given, what a test goes through, once
        self.caching = Caching(self)
        self.features: dict[str, list[Features]] = {}  # each view's, for the splits that are read as those
        self._loaders: dict[tuple[str, torch.device, int], Epochs] = {}
        self._pipelines: dict[tuple[int, int], Pipeline] = {}
        # Built now, so that a faulty list of ops is refused before anything else is done.
        self.eval_pipeline = preprocessing.pipeline(dataset.first.image_size, dataset.first.channels)
        if dataset.train:
            self.train_pipeline()

    @classmethod
    def from_settings(
        cls,
        settings: Settings,
        device: torch.device | str = "cpu",
        cores: int | None = None,
        expected: PretrainedInput | None = None,
        donor: Provenance | None = None,
    ) -> "ImageData":
        threads = settings.data.threads or cores or usable_cores()
        if not (
            settings.model.pretrained
            and is_imagenet(settings.data)
            and (settings.data.val_fraction or settings.data.folds)
        ):
            return cls.of_dataset(settings, open_dataset(settings.data, threads, donor), device, threads, expected)
        dataset = open_dataset(replace(settings.data, val_fraction=0, folds=None), threads, donor)
        note = "pretrained weights have seen ImageNet's training images, so none are held out"
        return cls.of_dataset(settings, replace(dataset, notes=[*dataset.notes, note]), device, threads, expected)

    @classmethod
    def of_dataset(
        cls,
        settings: Settings,
        dataset: Dataset,
        device: torch.device | str,
        threads: int,
        expected: PretrainedInput | None = None,
    ) -> "ImageData":
        if expected is None and settings.model.pretrained:
            expected = expected_input(settings.model.target, settings.model.options)
        return cls(settings, dataset, choose_preprocessing(settings, dataset, expected, threads), device, threads)

    @property
    def train_split(self) -> Split:
        if self.dataset.train is None:
            raise UserError(
                f"data={self.settings.choices['data']} has no training images here, only {self.dataset.first.origin}. "
                "Score a model on those with `cropmill evaluate`, or check data.root."
            )
        return self.dataset.train

    @cached_property
    def batches_per_epoch(self) -> int:
        count = len(Order(self.train_split, self.settings.data.batch_size, True, views=self.settings.aug.views))
        limit = self.settings.trainer.limit_train_batches
        return min(count, max(int(count * limit), 1) if isinstance(limit, float) else limit or count)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.batches_per_epoch / self.settings.trainer.accumulate_grad_batches)

    @cached_property
    def total_steps(self) -> int:
        epochs, steps = self.settings.trainer.max_epochs, self.settings.trainer.max_steps
        if steps and epochs is None:
            return steps
        return min(
            (self.settings.data.recipe.epochs if epochs is None else epochs) * self.steps_per_epoch, steps or 2**62
        )

    @property
    def epochs(self) -> int:
        return math.ceil(self.total_steps / self.steps_per_epoch)

    @cached_property
    def compiles(self) -> bool:
        data = self.settings.data
        if data.compile is not None:
            return data.compile
        if self.dataset.train is None or self.settings.model.cached_views:
            return False
        samples = self.epochs * min(
            self.batches_per_epoch * data.batch_size, len(self.train_split) * self.settings.aug.views
        )
        return samples * math.prod(self.train_pipeline().size) >= COMPILE_FROM.get(self.device.type, math.inf)

    def size_in(self, epoch: int) -> tuple[int, int]:
        """The training size. With `data.start_size` it grows in a few equal steps, and is full in the last epoch."""
        data = self.settings.data
        full = training_size(data, self.train_split)
        if data.start_size is None:
            return full
        first, last = (min(share * self.epochs, self.epochs - 1) for share in data.grow)
        grown = (
            1.0
            if epoch >= last
            else max(math.floor((epoch - first) / (last - first or 1) * SIZE_STEPS), 0) / SIZE_STEPS
        )
        height, width = (
            end - round(max(end - start, 0) * (1 - grown) / 2) * 2
            for start, end in zip(data.start_size, full, strict=True)
        )
        return height, width

    def train_pipeline(self, epoch: int | None = None) -> Pipeline:
        split = self.train_split
        size = training_size(self.settings.data, split) if epoch is None else self.size_in(epoch)
        if size not in self._pipelines:
            target, to_gray = (
                replace(self.preprocessing.target, size=size),
                self.preprocessing.channels < split.channels,
            )
            ops = training_ops(self.settings.aug)
            self._pipelines[size] = Pipeline(ops, target, train=True, source_size=split.image_size, to_gray=to_gray)
        return self._pipelines[size]

    def check_scored(self) -> None:
        """Take copies of the training images out of val and test, if remote shards have kept that from being done."""
        before = self.dataset
        if before.check and before.provenance:
            key = "check", before.provenance.fingerprint, xxh3_64_hexdigest(before.provenance.roles.tobytes())
            self.dataset = once(key, before.check, lambda _: False)  # the first fills the cache for the others
            for note in self.dataset.notes[len(before.notes) :] if is_first_rank() else ():
                say(f"note: {note}")

    def _order_of(self, name: str, order: Order) -> Order:
        self.check_scored()
        return replace(order, split=getattr(self.dataset, name) or order.split.only(order.split.rows[:0]))

    def train_dataloader(self) -> Epochs:
        loader = self._loader("train", self.train_split)
        if self.start:
            (loader.epoch, loader.first_batch), self.start = self.start, None
        return loader

    def val_dataloader(self) -> Epochs | list[Loader]:
        """An empty list if there is no such split, which is also how Lightning is told."""
        return self._loader("val", self.dataset.val) if self.dataset.val else []

    def test_dataloader(self) -> Epochs | list[Loader]:
        if self.scored:
            return [self._eval_loader(split, preprocessing) for split, preprocessing in self.scored]
        return self._loader("test", self.dataset.test) if self.dataset.test else []

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # the loader has put it there

    def take_seconds_waited(self) -> float:
        """The time that training has spent waiting for batches since this was last asked."""
        seconds = 0.0
        for loader in self._loaders.values():
            if loader.order.train:
                seconds, loader.seconds_waited = seconds + loader.seconds_waited, 0.0
        return seconds

    def _eval_order(self, split: Split, size: tuple[int, int]) -> Order:
        data, (device, rank, ranks) = self.settings.data, self._place()
        busy = 0 if device.type == "cpu" else min(ranks * GPU_EVAL_PIXELS // math.prod(size), 8 * data.batch_size)
        return Order(split, data.eval_batch_size or max(data.batch_size, busy), train=False, rank=rank, ranks=ranks)

    def _eval_loader(self, split: Split, preprocessing: Preprocessing, cache: bool = False) -> Loader:
        pipeline, device = preprocessing.pipeline(split.image_size, split.channels), self._place()[0]
        order = self._eval_order(split, pipeline.size)
        return Loader(order, pipeline, device=device, threads=self.threads, compiles=self.compiles, cache=cache)

    def train_order(self, rank: int = 0, ranks: int = 1) -> Order:
        data, views = self.settings.data, self.settings.aug.views
        return Order(
            self.train_split,
            data.batch_size,
            True,
            self.settings.seed,
            views,
            data.balance,
            rank,
            ranks,
            self.batches_per_epoch,
        )

    def _place(self) -> tuple[torch.device, int, int]:
        """This process's device and rank, and the number of ranks."""
        if self.trainer:
            return self.trainer.strategy.root_device, self.trainer.global_rank, self.trainer.world_size
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return self.device, torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self.device, 0, 1

    def _loader(self, name: str, split: Split) -> Epochs:
        """The same loader each time, so that it goes on to the next epoch and keeps its cache."""
        device, _, ranks = self._place()
        if (name, device, ranks) not in self._loaders:
            self._loaders[name, device, ranks] = self._new_loader(name, split)
        return self._loaders[name, device, ranks]

    def _new_loader(self, name: str, split: Split) -> Epochs:
        (device, rank, ranks), cache = self._place(), name in self.caching.splits
        if name in self.features:
            size = self.eval_pipeline.size
            order = self.train_order(rank, ranks) if name == "train" else self._eval_order(split, size)
            return FeatureLoader(order, self.features[name], device)
        if name != "train":
            loader = self._eval_loader(split, self.preprocessing, cache)
            loader.reorder = partial(self._order_of, name) if self.dataset.check else None
            return loader
        if ranks > 1:  # they share the cache, so all must choose alike
            votes: list[bool] = [False] * ranks
            torch.distributed.all_gather_object(votes, cache)
            cache = all(votes)
        return Loader(
            self.train_order(rank, ranks),
            self.train_pipeline(),
            device=device,
            threads=self.threads,
            compiles=self.compiles,
            cache=cache and self.caching.photos(ranks),
            dtype=self.settings.aug.dtype,
            pipeline_in=self.train_pipeline if self.settings.data.start_size else None,
        )
