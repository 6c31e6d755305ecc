"""Parameter groups, and the optimiser over them."""

from collections import defaultdict
from typing import Any

import torch
from torch import nn

from cropmill.models.parts import stage_numbers
from cropmill.config.settings import OptimSettings
from cropmill.training.muon import Muon


def parameter_groups(network: nn.Module, optim: OptimSettings, lr: float, by_stage: bool) -> list[dict[str, Any]]:
    """Each group has `peak_lr`, which the schedule scales, and `stage`, which is 0 for the head."""
    stages = stage_numbers(network)
    exempt: set[str] = getattr(network, "no_weight_decay", set)()  # timm's position embeddings and class tokens
    grouped = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            is_weight = parameter.ndim > 1 and name not in exempt
            stage = stages[parameter] if by_stage else min(stages[parameter], 1)
            grouped[stage, is_weight].append(parameter)
    groups = []
    for (stage, is_weight), parameters in grouped.items():
        group: dict[str, Any] = {"params": parameters, "stage": stage}
        own_lr, decay = lr, optim.weight_decay if is_weight or optim.decay_all else 0.0
        if optim.name == "muon":
            group["orthogonal"] = is_weight and stage > 0
            if not group["orthogonal"]:
                own_lr = optim.muon.head_lr if is_weight else optim.muon.bias_lr
                decay = optim.muon.rest_decay / own_lr
        group["lr"] = group["peak_lr"] = own_lr * optim.layer_decay**stage
        group["weight_decay"] = decay
        groups.append(group)
    return groups


def build_optimiser(
    groups: list[dict[str, Any]], optim: OptimSettings, precision: str, clipped: bool = False
) -> torch.optim.Optimizer:
    nesterov = optim.nesterov and optim.momentum > 0
    if optim.name == "muon":
        dtype = torch.bfloat16 if precision == "bf16-mixed" else torch.float32
        return Muon(groups, optim.muon, optim.momentum, nesterov, dtype)
    # A fused optimiser unscales gradients as it steps, so Lightning won't clip for one in any mixed precision.
    fused = not clipped or precision == "32-true"
    if optim.name == "adamw":
        return torch.optim.AdamW(groups, betas=optim.betas, fused=fused, foreach=not fused)
    return torch.optim.SGD(groups, momentum=optim.momentum, nesterov=nesterov, fused=fused, foreach=not fused)
