"""Making a network give its logits divided by a temperature."""

from functools import partial

import torch
from torch import Tensor, nn

from cropmill.models.parts import head_of


@torch.no_grad()
def fold_temperature(network: nn.Module, temperature: float, example: Tensor) -> bool:
    """Divide the head's weights, if that divides the logits, as it does for most networks. Says whether it did."""
    head = list(head_of(network).parameters())
    expected, before = network(example) / temperature, [parameter.clone() for parameter in head]
    for parameter in head:
        parameter.div_(temperature)
    if (network(example) - expected).abs().max() <= 1e-4 * expected.abs().max():
        return True
    for parameter, value in zip(head, before, strict=True):
        parameter.copy_(value)
    return False


def divide_output(network: nn.Module, temperature: float) -> None:
    network.register_forward_hook(partial(_divided, temperature))


def _divided(temperature: float, _: nn.Module, inputs: object, logits: Tensor) -> Tensor:
    return logits / temperature
