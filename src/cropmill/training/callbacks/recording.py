"""Writing what has been logged as rows, and adding the run's own state to each checkpoint."""

import math
from dataclasses import asdict
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer

from cropmill.runs.history import History
from cropmill.training.callbacks.position import BetweenSteps
from cropmill.training.run import Run


class Recording(BetweenSteps):
    """A row for each logged step, each validation and the test. `history` is None except on rank 0."""

    def __init__(self, run: Run, history: History | None) -> None:
        super().__init__(run)
        self._history = history
        self._losses: list[tuple[int, torch.Tensor]] = []  # with their steps; still on the device
        self._lr = run.settings.lr

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        stored, ranks = self.run.state.tallies, trainer.world_size
        self.run.figures.load_state_dicts(stored[trainer.global_rank :: ranks])

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: torch.Tensor) -> None:
        """The rate that this step uses, of the parameters that get `optim.lr`."""
        groups, peak = trainer.optimizers[0].param_groups, self.run.settings.lr
        own = next((group for group in groups if group.get("peak_lr") == peak), None)
        self._lr = own["lr"] if own else max(group["lr"] for group in groups)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        if isinstance(loss, torch.Tensor):  # Lightning has divided it by the number of batches in a step
            step = self.run.state.step + (not self.run.has_stepped)
            self._losses.append((step, loss.detach()))

    def between_steps(self, trainer: Trainer, epoch_has_ended: bool) -> None:
        self._end_step(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.is_logged_step |= bool(self._losses)  # as when a callback has stopped the run
        self._end_step(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking and not self.run.settings.model.probe:  # a probe is scored by that check
            self.run.figures.take("evaluation")
            return
        self.run.tick()
        row = self.run.publish(trainer, "evaluation")
        self.run.of_epoch |= row
        self.run.write_row(trainer, row)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.is_logged_step |= bool(self._losses)
        self._end_step(trainer)
        self.run.unwritten = self.run.publish(trainer, "epoch")  # for the callbacks after this; Monitor writes them

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        run, state = self.run, self.run.state
        self._collect_losses(trainer)
        run.tick()
        state.rows = self._history.sync() if self._history else 0
        state.tallies = run.gathered(run.figures.state_dict())
        checkpoint |= {"cropmill": run.spec.to_plain(), "weights": run.weights, "state": asdict(state)}
        checkpoint["held_out"] = run.held_out
        for key in "hyper_parameters", "hparams_name":  # they would hold the network, and the config has the rest
            checkpoint.pop(key, None)

    def _end_step(self, trainer: Trainer) -> None:
        run, state = self.run, self.run.state
        if run.is_logged_step:
            run.is_logged_step = False
            self._collect_losses(trainer)
            own = {"lr": float(self._lr)} | (
                {"train/loss": math.fsum(state.losses) / len(state.losses)} if state.losses else {}
            )
            state.losses = []
            run.tick()
            row = run.publish(trainer, "step", own)
            run.of_epoch |= row
            run.write_row(trainer, row)

    def _collect_losses(self, trainer: Trainer) -> None:
        """The only place where training waits for the device."""
        if self._losses:
            steps, tensors = zip(*self._losses, strict=True)
            stacked = torch.stack(tensors).float().flatten() * trainer.accumulate_grad_batches
            losses = trainer.strategy.reduce(stacked, reduce_op="mean").tolist()
            self.run.state.losses += losses
            self.run.unchecked_losses += zip(steps, losses, strict=True)
            self._losses.clear()
