"""Names for new run folders. Ranks that were started from outside all arrive at the same one."""

import hashlib
import os
import secrets
import time
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from omegaconf import OmegaConf

from cropmill.launch.cluster import outside_launch


def name_folders_for(arguments: Sequence[str]) -> None:
    """Provide the resolver with which conf/command.yaml names this command's folder."""
    OmegaConf.register_new_resolver(
        "cropmill.folder_name", partial(folder_name, arguments), use_cache=True, replace=True
    )


def folder_name(arguments: Sequence[str], label: str) -> str:
    env, launch = os.environ, outside_launch()
    fresh = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{label.replace('/', '-')}_{secrets.token_hex(2)}"
    in_batch_job = "SLURM_JOB_ID" in env and "SLURM_PTY_PORT" not in env and not os.isatty(0)
    if (launch and launch.by == "srun") or (in_batch_job and label != "sweep"):
        # A requeued job keeps its id and its command, and so finds its folder again.
        step = f".{env['SLURM_STEP_ID']}" if launch and "SLURM_STEP_ID" in env else ""
        digest = hashlib.sha256(repr(list(arguments)).encode()).hexdigest()[:6]
        return f"slurm-{env['SLURM_JOB_ID']}{step}_{label}_{digest}"
    if launch:
        from torch.distributed import TCPStore

        # torchrun's run id is "none" unless the user gives one, so the first rank to ask its store decides.
        store = TCPStore(env["MASTER_ADDR"], int(env["MASTER_PORT"]), timeout=timedelta(minutes=1))
        return store.compare_set("cropmill/folder", "", fresh).decode()
    return fresh


def was_restarted() -> bool:
    """Whether SLURM or torchrun has started this same job again."""
    return any(int(os.environ.get(name, 0)) for name in ("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"))
