"""Muon (Jordan et al., 2024) for convolutions and linear layers. torch's own takes only matrices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cropmill.config.settings import MuonSettings
from cropmill.models.weights import is_sharded, laid_out_like, own_shard, whole

QUINTIC = 3.4445, -4.7750, 2.0315  # chosen for a steep slope at 0, and not for exact convergence


def orthogonalised(matrix: Tensor, steps: int) -> Tensor:
    """The same singular vectors, with each singular value brought near 1 by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T, steps).T
    a, b, c = QUINTIC
    x = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(steps):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.SGD):
    """In groups marked `orthogonal`, each gradient is replaced by its orthogonalised momentum. SGD does the rest."""

    def __init__(
        self, groups: list[dict[str, Any]], muon: MuonSettings, momentum: float, nesterov: bool, dtype: torch.dtype
    ) -> None:
        plain = {"momentum": 0, "nesterov": False} | ({"weight_decay": 0} if muon.renormalize else {})
        super().__init__(
            [g | plain if g["orthogonal"] else g for g in groups], momentum=momentum, nesterov=nesterov, foreach=True
        )
        self.muon, self.dtype = muon, dtype

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"] if group["orthogonal"] and group["lr"] else ():
                    if weight.grad is not None:
                        self._turn(weight, weight.grad)
        super().step()
        return loss

    def _turn(self, weight: Tensor, gradient: Tensor) -> None:
        state = self.state[weight]
        if not state:
            state["velocity"] = torch.zeros_like(gradient)
        velocity = state["velocity"].mul_(self.muon.momentum).add_(gradient)
        matrix = whole(gradient.add(velocity, alpha=self.muon.momentum)).to(self.dtype).flatten(1)
        update = orthogonalised(matrix, self.muon.steps).reshape(gradient.shape)
        gradient.copy_(laid_out_like(gradient, update) if is_sharded(gradient) else update)
        if self.muon.renormalize:
            own_shard(weight).mul_(len(weight) ** 0.5 / whole(weight).norm())
        else:
            gradient.mul_(max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5)
