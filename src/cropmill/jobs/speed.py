"""Choosing how a training job is sped up, and saying when more devices won't."""

import math

from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from cropmill.config.idle import no_effect
from cropmill.config.trust import outside_names
from cropmill.launch.job import Job
from cropmill.training.callbacks.speedups import Speedups
from cropmill.training.hardware import Hardware
from cropmill.training.run import Run

COMPILE_FROM = 20_000  # steps on a GPU; on a CPU, compiling a model has only lost time
REPLAY_FROM = 50  # steps
# A graph gives all gradients at once. With more parameters than this, DDP would have sent some during the pass.
MOST_REPLAYED_UNDER_DDP = 12_000_000
BUSY_FLOPS = 10**10  # in a forward pass; with fewer, a step takes about as long however few images it has


def has_own_code(job: Job) -> bool:
    """Whether the user's code can touch the network. It may then change what a step does in ways that don't show."""
    return bool(outside_names({key: job.config[key] for key in ("model", "module", "callbacks")}))


def compiles_model(run: Run, hardware: Hardware) -> bool:
    repays = hardware.accelerator == "cuda" and run.data.total_steps >= COMPILE_FROM
    repays &= not run.settings.model.cached_views
    return repays if run.settings.model.compile is None else run.settings.model.compile


def speedups(job: Job, run: Run, network: nn.Module, hardware: Hardware) -> Speedups | None:
    trainer, replays = run.settings.trainer, run.settings.model.cuda_graph
    obstacles = {
        "it needs a CUDA GPU": hardware.accelerator != "cuda",
        "model.cached_views runs only a part of the network": bool(run.settings.model.cached_views),
        "FSDP talks to the other ranks in the middle of a pass": trainer.strategy == "fsdp",
        "trainer.sync_batchnorm talks to the other ranks in the middle of a pass": trainer.sync_batchnorm
        and hardware.ranks > 1,
    }
    obstacle = next((reason for reason, holds in obstacles.items() if holds), None)
    if obstacle and replays and job.was_given("model.cuda_graph") and not run.state.step:
        raise no_effect("model.cuda_graph", obstacle)
    if replays is None:
        is_small = hardware.ranks == 1 or sum(own.numel() for own in network.parameters()) <= MOST_REPLAYED_UNDER_DDP
        replays = is_small and run.data.total_steps >= REPLAY_FROM and not has_own_code(job)
    compiles, replays = compiles_model(run, hardware), replays and not obstacle
    demanded = list(filter(job.was_given, ("model.compile", "model.cuda_graph")))
    return Speedups(compiles, replays, demanded) if compiles or replays else None


def too_small_a_batch(run: Run, network: nn.Module, hardware: Hardware) -> str | None:
    if hardware.accelerator != "cuda" or hardware.ranks == 1:
        return None
    size, each = run.data.train_pipeline().size, run.settings.data.batch_size // hardware.ranks
    with FlopCounterMode(display=False) as counter:
        run.spec.architecture.try_out(network, size)
    enough = 2 ** math.ceil(math.log2(BUSY_FLOPS / max(counter.get_total_flops(), BUSY_FLOPS / 1024)))
    if each >= enough:
        return None
    return (
        f"{each} images are too few to keep a GPU busy with this model, so {hardware.ranks} GPUs will be little faster "
        f"than one. Try data.batch_size={enough * hardware.ranks} with a higher optim.lr, or one run on each GPU with "
        "-m and sweep.parallel"
    )
