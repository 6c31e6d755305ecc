"""An exponential moving average of the network's weights and buffers: `optim.ema`."""

from copy import deepcopy
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor, nn

from cropmill.training.run import Run


def _by_kind(network: nn.Module) -> list[list[Tensor]]:
    """Parameters, which may be sharded, then the buffers that are averaged, and then those that count."""
    buffers = list(network.buffers())
    return [
        list(network.parameters()),
        *([t for t in buffers if t.is_floating_point() == kind] for kind in (True, False)),
    ]


class _Average(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = deepcopy(network).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "_Average":
        return super().train(False)


class MovingAverage(Callback):
    """The average is the module's `ema`, so it is moved and saved with it. Both sets of weights are validated."""

    def __init__(self, run: Run) -> None:
        self.run, self._decay, self._every = run, run.settings.optim.ema, run.settings.optim.ema_every
        self._pairs: list[tuple[list[Tensor], list[Tensor]]] = []

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if self._decay and stage == "fit":
            pl_module.ema = _Average(pl_module.network)
            if self.run.state.best is None:  # until a validation has compared them
                self.run.weights = "ema"

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if self._decay:
            self._pairs = list(zip(_by_kind(pl_module.ema.network), _by_kind(pl_module.network), strict=True))

    @torch.no_grad()
    def on_train_batch_end(self, *_: Any) -> None:
        """The decay warms up as in TensorFlow, so that the random first weights are soon forgotten."""
        if self._decay and self.run.has_stepped and self.run.state.step % self._every == 0:
            updates, (*floats, counters) = self.run.state.step // self._every, self._pairs
            for averages, current in filter(all, floats):
                torch._foreach_lerp_(averages, current, 1 - min(self._decay, (1 + updates) / (10 + updates)))
            if counters[0]:
                torch._foreach_copy_(*counters)

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, *_: Any, **__: Any
    ) -> None:
        if self._decay:
            raw, pl_module.network = pl_module.network, pl_module.ema.network
            try:
                pl_module.scoring.score(pl_module, batch, "ema")
            finally:
                pl_module.network = raw
