"""Keeping count of where a run is, and putting Lightning's loops back there on a resume."""

import math
import random
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from cropmill.training.optim import ready_state
from cropmill.training.run import Run


def seed_host(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002 (for the user's code)


class BetweenSteps(Callback):
    """For work that needs every hook of a step or an epoch to have run, such as saving.

    Lightning calls a module's hooks after the callbacks', so that moment is the start of whatever comes next.
    """

    def __init__(self, run: Run) -> None:
        self.run = run

    def between_steps(self, trainer: Trainer, epoch_has_ended: bool) -> None:
        pass

    def _pause(self, trainer: Trainer, *_: Any) -> None:
        if self.run.just_ended:
            self.between_steps(trainer, self.run.just_ended == "epoch")

    on_train_batch_start = on_train_epoch_start = on_train_end = _pause  # type: ignore[assignment]


class Position(Callback):
    """The first callback. Before each batch it seeds the generators from (seed, epoch, batch, rank), so a resumed run
    draws the same dropout masks, and a checkpoint needs no generator's state."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._ended: Any = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for optimiser in trainer.optimizers:
            ready_state(optimiser, str(trainer.precision))
        self.run.start_clock()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.just_ended, self._ended = self._ended, None
        self._seed(pl_module, -1)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        run, self._ended, self.run.just_ended = self.run, None, self._ended
        if trainer.fit_loop.restarting:  # or Lightning would skip this epoch's plateau schedulers
            trainer.fit_loop.restarting = False
        run.batch_size = len(batch.labels)
        self._seed(pl_module, batch_idx)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """Steps are counted from batches, because a module that optimises by itself may step several optimisers."""
        run, state, data = self.run, self.run.state, self.run.data
        accumulated = run.settings.trainer.accumulate_grad_batches
        state.batch, state.images = batch_idx + 1, state.images + run.batch_size * trainer.world_size
        ends_epoch = state.batch == data.batches_per_epoch
        run.has_stepped = ends_epoch or state.batch % accumulated == 0
        if run.has_stepped:
            state.step, self._ended = state.epoch * data.steps_per_epoch + math.ceil(state.batch / accumulated), "step"
        every = run.settings.trainer.log_every_n_steps
        run.is_logged_step = run.has_stepped and (ends_epoch or run.is_done or state.step % every == 0)
        if run.is_done:
            trainer.should_stop, trainer.check_val_every_n_epoch = True, 1  # which has Lightning validate now

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *_: Any, **__: Any
    ) -> None:
        self.run.batch_size = len(batch.labels)

    on_test_batch_start = on_validation_batch_start

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        state, self._ended = self.run.state, "epoch"
        if state.batch == self.run.data.batches_per_epoch:
            state.epoch, state.batch = state.epoch + 1, 0

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.just_ended, self._ended = self._ended, None
        if not self.run.is_done:
            self.run.state.stopped_short_of = self.run.data.total_steps

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Lightning's own counters were saved halfway through starting something, so they are set from ours."""
        state, loop = self.run.state, trainer.fit_loop
        inner, is_mid_epoch = loop.epoch_loop, state.batch > 0
        loop.epoch_progress.increment_by(state.epoch)
        inner.batch_progress.total.increment_by(state.epoch * self.run.data.batches_per_epoch)
        inner.batch_progress.increment_by(state.batch)
        inner.automatic_optimization.optim_progress.optimizer.step.total.increment_by(checkpoint["global_step"])
        inner.manual_optimization.optim_step_progress.total.increment_by(checkpoint["global_step"])
        inner._batches_that_stepped = state.step
        checkpoint.pop("loops", None)
        if is_mid_epoch:
            loop.epoch_progress.increment_ready()
            loop.epoch_progress.increment_started()
            checkpoint["loops"] = {"fit_loop": loop.state_dict()}

    def _seed(self, module: LightningModule, batch: int) -> None:
        seed = hash((self.run.settings.seed, module.current_epoch, batch, module.global_rank)) % 2**63
        if module.device.type == "cuda":
            torch.cuda.default_generators[module.device.index].manual_seed(seed)
        elif module.device.type == "mps":
            torch.mps.manual_seed(seed)
        seed_host(seed)
