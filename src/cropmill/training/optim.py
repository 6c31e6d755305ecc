"""Parameter groups, the optimiser over them, and a scheduler if the config names one."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from cropmill.arguments import build, locate, parameters_of
from cropmill.config.settings import OptimSettings
from cropmill.errors import UserError
from cropmill.models.parts import stage_numbers
from cropmill.models.weights import is_sharded, laid_out_like
from cropmill.training.muon import Muon

if TYPE_CHECKING:
    from cropmill.training.module import Classifier
    from cropmill.training.run import Run

# What schedulers call the number of steps in a run.
STEP_COUNTS = "total_steps", "T_max", "total_iters", "t_initial", "num_training_steps", "max_steps"


def parameter_groups(
    network: nn.Module, optim: OptimSettings, lr: float, by_stage: bool, others: Iterable[nn.Parameter] = ()
) -> list[dict[str, Any]]:
    """Each group has `peak_lr`, which the schedule scales, and `stage`, which is 0 for the head and for `others`."""
    stages = stage_numbers(network)
    exempt: set[str] = getattr(network, "no_weight_decay", set)()  # timm's position embeddings and class tokens
    grouped = defaultdict(list)
    for name, parameter in (*network.named_parameters(), *(("", own) for own in others if own not in stages)):
        if parameter.requires_grad:
            is_weight = parameter.ndim > 1 and name not in exempt
            stage = stages.get(parameter, 0) if by_stage else min(stages.get(parameter, 0), 1)
            grouped[stage, is_weight].append(parameter)
    groups = []
    for (stage, is_weight), parameters in grouped.items():
        group: dict[str, Any] = {"params": parameters, "stage": stage}
        own_lr, decay = lr, optim.weight_decay if is_weight or optim.decay_all else 0.0
        if optim.name == "muon" and not optim.target:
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
    if optim.target:
        offered = {
            "momentum": optim.momentum,
            "nesterov": nesterov,
            "betas": optim.betas,
            "weight_decay": optim.weight_decay,
        }
        first = next(iter(parameters_of(locate(optim.target))))
        part = {key: value for key, value in optim.options.items() if key != "_partial_"} | {"_target_": optim.target}
        return build(part, offered | {first: groups, "lr": max(group["lr"] for group in groups)}, "optim")
    if optim.name == "muon":
        dtype = torch.bfloat16 if precision == "bf16-mixed" else torch.float32
        return Muon(groups, optim.muon, optim.momentum, nesterov, dtype)
    # A fused optimiser unscales gradients as it steps, so Lightning won't clip for one in any mixed precision.
    fused = not clipped or precision == "32-true"
    if optim.name == "adamw":
        return torch.optim.AdamW(groups, betas=optim.betas, fused=fused, foreach=not fused)
    fused = fused and not is_sharded(groups[0]["params"][0])  # DTensor has no fused SGD
    return torch.optim.SGD(groups, momentum=optim.momentum, nesterov=nesterov, fused=fused, foreach=not fused)


def ready_state(optimiser: torch.optim.Optimizer, precision: str) -> None:
    """Fused kernels check nothing. They walk a parameter and its state in storage order, whatever a checkpoint's was.
    And if float16's scaler skips SGD's first step, its momentum is left as the memory happened to be."""
    for group in optimiser.param_groups:
        may_skip = (
            precision == "16-mixed" and group.get("fused") and group.get("momentum") and not group.get("dampening")
        )
        for parameter in group["params"]:
            if may_skip and optimiser.state[parameter].get("momentum_buffer") is None:
                optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
            state = optimiser.state.get(parameter, {})
            state.update({key: laid_out_like(parameter, value) for key, value in state.items()})


def _keep_kernels(optimiser: torch.optim.Optimizer, stored: dict[str, Any]) -> None:
    """A checkpoint names those that suited the strategy and precision of its day."""
    for own, theirs in zip(optimiser.param_groups, stored["param_groups"], strict=False):
        theirs |= {key: own[key] for key in ("fused", "foreach")}


def optimisation_for(module: "Classifier", run: "Run") -> Any:
    """What `configure_optimizers` returns."""
    settings, trainer, run.made_optimiser = run.settings, module.trainer, True
    by_stage = settings.optim.layer_decay < 1 or settings.model.unfreeze > 0
    groups = parameter_groups(module.network, settings.optim, settings.lr, by_stage, module.parameters())
    optimiser = build_optimiser(
        groups, settings.optim, str(trainer.precision), bool(settings.trainer.gradient_clip_val)
    )
    if isinstance(optimiser, torch.optim.SGD | torch.optim.AdamW):
        optimiser.register_load_state_dict_pre_hook(_keep_kernels)
    if not settings.scheduler.get("_target_"):
        return optimiser
    offered = dict.fromkeys(STEP_COUNTS, run.data.total_steps) | {
        "optimizer": optimiser,
        "max_lr": [group["lr"] for group in optimiser.param_groups],
        "steps_per_epoch": run.data.steps_per_epoch,
        "t_in_epochs": False,
    }
    is_plateau = settings.scheduler["_target_"].endswith("ReduceLROnPlateau")
    offered |= {"mode": settings.checkpoint.direction} if is_plateau else {}
    scheduler = build(
        {key: value for key, value in settings.scheduler.items() if key != "_partial_"}, offered, "scheduler"
    )
    when: dict[str, Any] = {"interval": "step"}
    if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        every = settings.trainer.check_val_every_n_epoch
        when = {"interval": "epoch", "frequency": every, "monitor": settings.checkpoint.monitor, "strict": False}
    return {"optimizer": optimiser, "lr_scheduler": {"scheduler": scheduler, **when}}


def default_lr_of(target: str) -> float:
    """Another optimiser's own default suits it better than those of SGD and AdamW."""
    lr = getattr(parameters_of(locate(target)).get("lr"), "default", None)
    if not isinstance(lr, float | int):
        raise UserError(f"{target} has no default learning rate. Set optim.lr.")
    return lr
