"""Which process this is and who started it, before Lightning or torch.distributed can tell."""

import os
from typing import Literal, NamedTuple


class Launch(NamedTuple):
    """Ranks that something else has started."""

    by: Literal["torchrun", "srun"]
    rank: int
    nodes: int
    per_node: int


def outside_launch() -> Launch | None:
    env = os.environ
    if "TORCHELASTIC_RUN_ID" in env:
        per_node = int(env["LOCAL_WORLD_SIZE"])
        return Launch("torchrun", int(env["RANK"]), int(env["WORLD_SIZE"]) // per_node, per_node)
    # A batch script inherits SLURM_NTASKS too, but only srun's tasks have a step.
    if int(env.get("SLURM_NTASKS", 1)) > 1 and "SLURM_PROCID" in env and _in_srun_step():
        nodes = int(env.get("SLURM_NNODES", 1))
        return Launch("srun", int(env["SLURM_PROCID"]), nodes, int(env["SLURM_NTASKS"]) // nodes)
    return None


def _in_srun_step() -> bool:
    step = os.environ.get("SLURM_STEP_ID", os.environ.get("SLURM_STEPID", ""))
    return step.isdecimal() and int(step) < 0xFFFFFFF0  # the highest numbers stand for batch and interactive shells


def is_first_rank() -> bool:
    if launch := outside_launch():
        return launch.rank == 0
    return not any(int(os.environ.get(name, 0)) for name in ("LOCAL_RANK", "NODE_RANK"))
