"""Callbacks that the device tests name by `_target_`."""

import os

import torch
from pytorch_lightning import Callback

from cropmill.launch.signals import Stopped


class NoWaiting(Callback):
    """From the start of step `first` to that of `last`, the loader's work included, a wait for the GPU raises."""

    def __init__(self, first, last):
        self.first, self.last = first, last

    def on_train_batch_start(self, trainer, *_):
        torch.cuda.set_sync_debug_mode("error" if self.first <= trainer.global_step < self.last else "default")

    def on_exception(self, *_):
        torch.cuda.set_sync_debug_mode("default")

    def on_train_end(self, trainer, module):
        assert trainer.global_step > self.last


class CutOff(Callback):
    def on_train_batch_start(self, trainer, *_):
        if str(trainer.global_step) == os.environ.get("CUT_AT"):
            raise Stopped(15)


class Overflow(Callback):
    """The first step's gradients are infinite, and fresh memory holds NaN."""

    def on_after_backward(self, trainer, module):
        if not trainer.global_step:
            next(module.parameters()).grad.fill_(torch.inf)
            litter = [torch.full_like(own, torch.nan) for own in module.parameters()]
            del litter


class OneCard(Callback):
    """NCCL refuses two ranks on one GPU, and gloo doesn't."""

    def __init__(self):
        from pytorch_lightning.strategies import DDPStrategy

        DDPStrategy._get_process_group_backend = lambda self: "gloo"
