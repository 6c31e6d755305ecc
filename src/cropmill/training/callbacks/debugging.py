"""The callbacks of `debug=overfit` and `debug=profile`."""

from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from cropmill.console import say, table
from cropmill.training.run import Run


class StopAtLoss(Callback):
    def __init__(self, run: Run, loss: float) -> None:
        self.run, self._loss = run, loss

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        if loss is not None and not self.run.largest(not float(loss) < self._loss)[0]:
            trainer.should_stop, trainer.check_val_every_n_epoch = True, 1
            say(f"The training loss is {float(loss):.4f} at step {self.run.state.step:,}.")


class Profile(Callback):
    """Runs torch's profiler for `steps` batches, after `skip` that warm up."""

    def __init__(self, run: Run, skip: int, steps: int) -> None:
        self.run, self._skip, self._steps, self._seen = run, skip, steps, 0
        self._profiler: torch.profiler.profile | None = None

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._seen += 1
        if self._seen == self._skip and trainer.is_global_zero:
            self._profiler = torch.profiler.profile()
            self._profiler.start()
        elif self._seen == self._skip + self._steps:
            self.on_train_end(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        profiler, self._profiler = self._profiler, None
        if profiler is None:
            return
        profiler.stop()
        profiler.export_chrome_trace(str(self.run.folder.path / "profile.json"))
        steps, key = (
            max(self._seen - self._skip, 1),
            "self_cpu_time_total" if pl_module.device.type == "cpu" else "self_device_time_total",
        )
        slowest = sorted(profiler.key_averages(), key=lambda own: -getattr(own, key))[:15]
        table(
            ["operator", "ms a step", "calls"],
            ([own.key[:60], f"{getattr(own, key) / 1000 / steps:.2f}", own.count // steps] for own in slowest),
        )
        say(f"The whole trace, for Perfetto or chrome://tracing: {self.run.folder.shown}/profile.json")
