"""Choosing the best weights by a logged figure, and stopping when it no longer improves."""

import math
from dataclasses import replace

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from torch import Tensor

from cropmill.errors import UserError, closest
from cropmill.runs.history import monitored
from cropmill.training.callbacks.scoring import SPLIT_OF, Scoring
from cropmill.training.run import Run


class Monitor(Checkpoint):
    """Lightning calls a Checkpoint's `on_train_epoch_end` last, when all of the epoch's figures are in."""

    def __init__(self, run: Run, scoring: Scoring) -> None:
        self.run, self._scoring = run, scoring

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        row = self.run.unwritten | self.run.publish(trainer, "epoch")
        self.run.write_row(trainer, row)
        self.run.of_epoch |= row
        self.judge(trainer)

    def judge(self, trainer: Trainer) -> None:
        """By the figures since it last did."""
        run, state, settings = self.run, self.run.state, self.run.settings.checkpoint
        figures, run.of_epoch = run.of_epoch, {}
        has_val, was_validated = run.data.dataset.val is not None, f"val/{run.task.headline}" in figures
        if has_val and not was_validated:
            return
        value = monitored(figures, settings.monitor, settings.sign)
        if value is None and not state.step and run.data.total_steps:  # only a step would log it
            return
        if value is None and (has_val or not settings.monitor.startswith("val/")):
            raise UserError(
                f"checkpoint.monitor is '{settings.monitor}', which nothing logs in each epoch"
                f"{closest(settings.monitor, figures)}."
            )
        if value is None:
            run.is_best = True  # with nothing to go by, the last weights are kept
            return
        summary, answers = self._choose_weights(figures) if has_val else (None, None)
        score, best = settings.sign * value, -math.inf if state.best_value is None else settings.sign * state.best_value
        state.stale = 0 if score > best else state.stale + 1
        run.is_best = score >= best or state.best_value is None  # of equals, the later has trained for longer
        if run.is_best:
            state.best, state.best_value = summary, value if value == value else None
            run.held_out = answers
        trainer.should_stop |= run.is_done

    def _choose_weights(self, figures: dict[str, float]) -> tuple[dict[str, object], Tensor]:
        """The raw ones or their average, calibrated. Gives their scores and answers."""
        run, settings = self.run, self.run.settings.checkpoint
        name, sign = settings.monitor.removeprefix("val/"), settings.sign
        name, sign = (name, sign) if f"val_ema/{name}" in figures else (run.task.headline, 1)
        run.weights = max(reversed(self._scoring.outcomes), key=lambda own: sign * figures[f"{SPLIT_OF[own]}/{name}"])
        calibrated = self._scoring.outcomes[run.weights].calibrated()
        run.spec = replace(run.spec, **calibrated.calibration)
        where = {"epoch": run.place["epoch"], "step": run.state.step, "weights": run.weights}
        return calibrated.summary() | self._scoring.metric_values[run.weights] | where, calibrated.answers()
