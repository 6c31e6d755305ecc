"""Sharpness-aware minimisation (Foret et al., 2021): step by the gradient at the worst point nearby.

From this folder: cropmill train module._target_=sam.SAM +module.rho=0.05
"""

import torch
from torch import Tensor, nn

import cropmill


class SAM(cropmill.Classifier):
    def __init__(self, network: nn.Module, rho: float = 0.05) -> None:
        super().__init__(network)
        self.rho, self.automatic_optimization = rho, False

    def training_step(self, batch: cropmill.Batch, batch_idx: int) -> Tensor:
        optimiser, loss = self.optimizers(), self.loss(batch)
        self.manual_backward(loss)
        parameters = [own for own in self.parameters() if own.grad is not None]
        with torch.no_grad():
            scale = self.rho / (nn.utils.get_total_norm([own.grad for own in parameters]) + 1e-12)
            before = [own.clone() for own in parameters]
            for own in parameters:
                own.add_(own.grad * scale)
        optimiser.zero_grad()
        self.manual_backward(self.loss(batch))
        with torch.no_grad():
            for own, start in zip(parameters, before, strict=True):
                own.copy_(start)
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()
