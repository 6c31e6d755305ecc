"""An exponential moving average of a network's weights and buffers."""

from copy import deepcopy

import torch
from torch import Tensor, nn


def _tensors(network: nn.Module, floats: bool) -> list[Tensor]:
    return [t for t in (*network.parameters(), *network.buffers()) if t.is_floating_point() == floats]


class MovingAverage(nn.Module):
    def __init__(self, network: nn.Module, decay: float, every: int) -> None:
        super().__init__()
        self.network = deepcopy(network).requires_grad_(False).eval()
        self.decay, self.every = decay, every
        self._pairs: list[tuple[list[Tensor], list[Tensor]]] = []

    def train(self, mode: bool = True) -> "MovingAverage":
        return super().train(False)

    def follow(self, network: nn.Module) -> None:
        """Call once both networks are on their device."""
        self._pairs = [(_tensors(self.network, floats), _tensors(network, floats)) for floats in (True, False)]

    @torch.no_grad()
    def update(self, steps_done: int) -> None:
        """The decay warms up as in TensorFlow, so that the random first weights are soon forgotten."""
        if steps_done % self.every:
            return
        updates = steps_done // self.every
        floats, counters = self._pairs
        torch._foreach_lerp_(*floats, 1 - min(self.decay, (1 + updates) / (10 + updates)))
        if counters[0]:
            torch._foreach_copy_(*counters)
