"""Which process this is and who started it, before Lightning or torch.distributed can tell."""

import os
import re
from contextlib import suppress
from typing import Literal, NamedTuple

import psutil


class Launch(NamedTuple):
    """Ranks that something else has started."""

    by: Literal["torchrun", "srun"]
    rank: int
    ranks: int
    nodes: int
    on_node: int  # the ranks on this one


def outside_launch() -> Launch | None:
    env = os.environ
    if "TORCHELASTIC_RUN_ID" in env:
        ranks, on_node = int(env["WORLD_SIZE"]), int(env["LOCAL_WORLD_SIZE"])
        return Launch("torchrun", int(env["RANK"]), ranks, int(env.get("GROUP_WORLD_SIZE", ranks // on_node)), on_node)
    # A batch script inherits SLURM_NTASKS too, but only srun's tasks have a step.
    if (ranks := int(env.get("SLURM_NTASKS", 1))) > 1 and "SLURM_PROCID" in env and _in_step() and not _in_shell():
        nodes = int(env.get("SLURM_NNODES", 1))
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", env.get("SLURM_STEP_TASKS_PER_NODE", f"{ranks // nodes}(x{nodes})"))
        each = [int(tasks) for tasks, times in runs for _ in range(int(times or 1))]
        return Launch("srun", int(env["SLURM_PROCID"]), ranks, len(each), each[int(env.get("SLURM_NODEID", 0))])
    return None


def _in_step() -> bool:
    step = os.environ.get("SLURM_STEP_ID", os.environ.get("SLURM_STEPID", ""))
    return step.isdecimal() and int(step) < 0xFFFFFFF0  # the highest numbers stand for batch and interactive shells


def _in_shell() -> bool:
    """`srun --pty bash` is a step with many tasks, of which only one is typed into. The variable that tells of it is
    passed on to the tasks of any srun typed there, so what counts is whether the task is a bare shell."""
    with suppress(KeyError, psutil.Error):
        words = psutil.Process(int(os.environ["SLURM_TASK_PID"])).cmdline()
        return "SLURM_PTY_PORT" in os.environ and all(word.startswith("-") for word in words[1:])
    return "SLURM_PTY_PORT" in os.environ and os.environ["SLURM_PROCID"] == "0"


def is_first_rank() -> bool:
    if launch := outside_launch():
        return launch.rank == 0
    return not any(int(os.environ.get(name, 0)) for name in ("LOCAL_RANK", "NODE_RANK"))
