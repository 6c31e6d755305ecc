"""The one callback: it decides when to log, validate, save and stop, and keeps all ranks in agreement."""

import math
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pytorch_lightning
import torch
import torch.distributed as dist
from pytorch_lightning import Callback, LightningModule, Trainer

from cropmill.errors import UserError
from cropmill.runs import checkpoint
from cropmill.runs.checkpoint import Card
from cropmill.runs.journal import Journal
from cropmill.launch.signals import Stopped, on_stop
from cropmill.training.datamodule import ImageData
from cropmill.training.module import Classifier

NAN_BATCHES = 20  # in a row; float16 recovers from fewer


@dataclass
class State:
    """All that a run remembers besides its weights and its optimiser."""

    epoch: int = 0  # the next batch to train is number `batch` of this epoch
    batch: int = 0
    step: int = 0
    images: int = 0
    seconds: float = 0.0
    seconds_waited: float = 0.0
    losses: list[float] = field(default_factory=list)  # since the last row of metrics.csv
    nan_batches: int = 0
    nan_since: int = 0
    rows: int = 0  # of metrics.csv
    best: dict[str, Any] | None = None  # the best validation so far
    stale: int = 0  # validations since then


def is_done(state: State, data: ImageData) -> bool:
    patience = data.settings.trainer.patience
    return state.step >= data.total_steps or (patience is not None and state.stale >= patience)


class Conductor(Callback):
    def __init__(self, module: Classifier, data: ImageData, card: Card, state: State, journal: Journal) -> None:
        self.module, self.data, self.card, self.state, self.journal = module, data, card, state, journal
        self.settings = data.settings
        self.handlers = ExitStack()
        self._signal = 0
        self._group: Any = None
        self._weights = "ema" if module.ema else "raw"  # those that the next checkpoint offers for use
        self._is_best = False
        self._clock = self._saved_at = time.perf_counter()
        self._window = (0, 0.0, 0.0)  # images, seconds and seconds waited, at the last row or validation

    @property
    def is_done(self) -> bool:
        return is_done(self.state, self.data)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.world_size > 1:
            self._group = dist.new_group(backend="gloo")  # on the CPU, so that agreeing never waits for a GPU
        self.handlers.enter_context(on_stop(lambda number: setattr(self, "_signal", number)))
        self._tick()
        self._open_window()
        self.journal.begin(self.state.step, self.data.total_steps)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        state, every = self.state, self.settings.checkpoint
        state.batch = self.module.batch_number(batch_idx) + 1
        state.images += len(batch.indices) * trainer.world_size
        if trainer.global_step == state.step:
            return  # gradients are still accumulating
        state.step = trainer.global_step
        self.journal.advance(state.step, state.epoch, self.data.epochs)
        ends_epoch = state.batch == self.data.batches_per_epoch or self.is_done
        if ends_epoch or state.step % self.settings.trainer.log_every_n_steps == 0:
            self._log_training()
        if self.is_done:
            trainer.should_stop, trainer.check_val_every_n_epoch = True, 1  # which has Lightning validate now
        if not ends_epoch:
            overdue = bool(every.every_minutes and time.perf_counter() - self._saved_at > 60 * every.every_minutes)
            signal, overdue = self._agreed(self._signal, overdue)  # type: ignore[assignment]
            if signal or overdue or (every.every_n_steps and state.step % every.every_n_steps == 0):
                self._save(trainer, stop=signal)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        self._tick()
        state = self.state
        summaries = {weights: outcomes.summary() for weights, outcomes in self.module.outcomes.items()}
        self._weights = max(reversed(summaries), key=lambda weights: summaries[weights]["top1"])
        chosen, best = summaries[self._weights], state.best["top1"] if state.best else -1
        calibrated = self.module.outcomes[self._weights].calibrated()
        self.card = replace(self.card, temperature=calibrated.temperature)
        state.stale = 0 if chosen["top1"] > best else state.stale + 1
        self._is_best = chosen["top1"] >= best  # of equals, the later has trained for longer
        if self._is_best:
            where = {"epoch": self.place()["epoch"], "step": state.step, "weights": self._weights}
            state.best = calibrated.summary() | where
        self.journal.scored(self.place(), {"val" if w == "raw" else "val_ema": s for w, s in summaries.items()})

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.state.batch == self.data.batches_per_epoch:
            self.state.epoch, self.state.batch = self.state.epoch + 1, 0
        trainer.should_stop = self.is_done
        self._is_best |= self.data.dataset.val is None
        self._save(trainer, stop=self._agreed(self._signal)[0])
        self._tick()
        self._open_window()

    def place(self) -> dict[str, float]:
        """The first columns of a row. `epoch` counts those that are done, so it may be a fraction."""
        state = self.state
        return {
            "step": state.step,
            "epoch": state.epoch + state.batch / self.data.batches_per_epoch,
            "seconds": state.seconds,
        }

    def _tick(self) -> None:
        now = time.perf_counter()
        self.state.seconds, self._clock = self.state.seconds + now - self._clock, now
        self.state.seconds_waited += self.data.take_seconds_waited()

    def _open_window(self) -> None:
        self._window = (self.state.images, self.state.seconds, self.state.seconds_waited)

    def _agreed(self, *numbers: int) -> list[int]:
        """The largest of each, over all ranks."""
        if self._group is None:
            return list(numbers)
        shared = torch.tensor(numbers, dtype=torch.int64)
        dist.all_reduce(shared, dist.ReduceOp.MAX, self._group)
        return shared.tolist()

    def _log_training(self) -> None:
        state = self.state
        self._collect_losses()
        self._tick()
        place = self.place()
        images, seconds, waited = self._window
        row = {
            "lr": self.module.lr,
            "train/loss": math.fsum(state.losses) / len(state.losses),
            "images_per_second": (state.images - images) / (state.seconds - seconds),
            "data_wait": (state.seconds_waited - waited) / (state.seconds - seconds),
        }
        self.journal.add(place | row)
        state.losses = []
        self._open_window()

    def _collect_losses(self) -> None:
        """The only place where training waits for the device. It stops a run that has diverged."""
        state, module = self.state, self.module
        if not module.losses:
            return
        losses = module.trainer.strategy.reduce(torch.stack(module.losses), reduce_op="mean").tolist()
        module.losses.clear()
        state.losses += losses
        for left, loss in zip(reversed(range(len(losses))), losses, strict=True):
            if not state.nan_batches:
                state.nan_since = state.step - left // self.settings.trainer.accumulate_grad_batches
            state.nan_batches = 0 if math.isfinite(loss) else state.nan_batches + 1
        if state.nan_batches >= NAN_BATCHES or (state.nan_batches and self._weights_are_broken()):
            raise self._diverged(f"the loss has been NaN or infinite since step {state.nan_since}")

    def _weights_are_broken(self) -> bool:
        network = self.module.network
        tensors = [t for t in (*network.parameters(), *network.buffers()) if t.is_floating_point() and t.numel()]
        return bool(self._agreed(bool(tensors) and bool(torch.stack(torch._foreach_norm(tensors, 1)).isnan().any()))[0])

    def _diverged(self, what: str) -> UserError:
        float16 = ", float16 (try trainer.precision=32-true)" if self.module.trainer.precision == "16-mixed" else ""
        return UserError(
            f"{what}. Likely causes: too high a learning rate (optim.lr={self.settings.lr:g}), too little optim.warmup"
            f"{float16}, or a faulty op or model of your own. trainer.gradient_clip_val=1 may help."
        )

    def _save(self, trainer: Trainer, stop: int) -> None:
        state, folder = self.state, self.journal.folder
        self._collect_losses()
        if self._weights_are_broken():  # the last good checkpoint stays
            raise self._diverged(f"the weights have become NaN by step {state.step}")
        self._tick()
        state.rows = self.journal.sync()
        strategy, precision = trainer.strategy, trainer.precision_plugin
        stored = {
            "cropmill": self.card.to_plain(),
            "weights": self._weights,
            "state": asdict(state),
            "state_dict": strategy.lightning_module_state_dict(),
            "optimizer_states": [strategy.optimizer_state(optimiser) for optimiser in trainer.optimizers],
            "lr_schedulers": [],
            "epoch": state.epoch,
            "global_step": state.step,
            "pytorch-lightning_version": pytorch_lightning.__version__,
        } | ({type(precision).__qualname__: scaler} if (scaler := precision.state_dict()) else {})
        if trainer.is_global_zero:
            checkpoint.save(stored, folder.last, also=folder.best if self._is_best else None)
        self._is_best, self._saved_at = False, time.perf_counter()
        if stop:
            self._agreed(0)  # no rank leaves before the checkpoint is whole
            raise Stopped(stop)


def place_trainer(trainer: Trainer, state: State) -> None:
    """Checkpoints hold none of Lightning's loop state. Lightning sees a resumed epoch as a short one."""
    progress: Any = trainer.fit_loop.epoch_progress.current
    progress.ready = progress.started = progress.processed = progress.completed = state.epoch
    trainer.fit_loop.epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed = state.step
