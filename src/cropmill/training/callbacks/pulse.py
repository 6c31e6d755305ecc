"""Telling a sweep how far a job is, and how much memory it needs."""

import json
import time
from contextlib import suppress

import psutil
import torch
from pytorch_lightning import Trainer

from cropmill.training.callbacks.position import BetweenSteps
from cropmill.training.callbacks.progress import latest_figures
from cropmill.training.run import Run

EVERY = 0.5  # seconds
CONTEXT_BYTES = 1 << 30  # CUDA's own, in each process


class Pulse(BetweenSteps):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._due, self._memory = 0.0, 0

    def between_steps(self, trainer: Trainer, epoch_has_ended: bool) -> None:
        if not trainer.is_global_zero or time.monotonic() < self._due:
            return
        self._due, device, share = time.monotonic() + EVERY, trainer.strategy.root_device, 0.0
        if device.type == "cuda":
            held = torch.cuda.memory_reserved(device) + CONTEXT_BYTES
            share = held / torch.cuda.mem_get_info(device)[1]
        # As after the first step. Later it includes the cache, which takes only what is free.
        self._memory = self._memory or psutil.Process().memory_info().rss * trainer.num_devices
        pulse = {"step": self.run.state.step, "steps": self.run.data.total_steps, "figures": latest_figures(self.run)}
        with suppress(OSError):
            self.run.folder.pulse.write_text(json.dumps(pulse | {"memory": self._memory, "gpu_share": share}))
