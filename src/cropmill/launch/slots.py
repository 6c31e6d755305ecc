"""How many of a sweep's jobs run at once, and which GPUs and cores each gets."""

import os
import shutil
import subprocess
from functools import cache
from typing import Any, Literal

from cropmill.system import free_memory, usable_cores

JOBS_TO_A_GPU = 4  # at most; by then small jobs keep it busy
HOST_SHARE, GPU_SHARE = 0.5, 0.8  # of the free memory, for the jobs themselves. Their caches need some too


class Slots:
    """With `auto`, jobs are added as soon as one has shown what it needs, and the neediest so far sets their number."""

    def __init__(self, parallel: int | Literal["auto"] = 1, jobs: int = 1, trainers: Any = ()) -> None:
        """`trainers` are the jobs' `trainer` sections."""
        self._is_measured = parallel != "auto"
        if parallel != "auto":
            self._is_auto, self.count = False, max(min(parallel, jobs), 1)
            return
        gpus = 0 if all(own["accelerator"] == "cpu" for own in trainers) else len(_gpus())
        asked = (own["devices"] for own in trainers)
        ranks = max((own if isinstance(own, int) and own > 0 else gpus or 1 for own in asked), default=1)
        self._is_auto, self._memory = True, HOST_SHARE * free_memory()
        self._teams = max(gpus // ranks, 1)  # of GPUs, each for one job or for several small ones
        most = self._teams * (JOBS_TO_A_GPU if ranks == 1 else 1) if gpus else jobs
        self.count = max(min(most, jobs, usable_cores() // ranks), 1)

    @property
    def open(self) -> int:
        return self.count if self._is_measured else min(self._teams, self.count)

    def learn(self, pulse: dict[str, Any]) -> None:
        """From what a job says of itself."""
        if self._is_auto and pulse:
            fitting = [self.count, int(self._memory / pulse["memory"])]
            fitting += [self._teams * max(int(GPU_SHARE / pulse["gpu_share"]), 1)] if pulse["gpu_share"] else []
            self.count, self._is_measured = max(min(fitting), 1), True

    def environment(self, slot: int) -> dict[str, str]:
        if self.count == 1:
            return {}
        share, gpus = {"CROPMILL_SLOT": f"{slot}/{self.count}"}, _gpus()
        each = len(gpus) // self.count
        own = gpus[slot * each : (slot + 1) * each] if each else gpus and [gpus[slot % len(gpus)]]
        return share | ({"CUDA_VISIBLE_DEVICES": ",".join(own)} if own else {})


def _gpus() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [name for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name and name != "-1"]
    return _installed_gpus()


@cache
def _installed_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(
        ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    return listing.stdout.split() if listing.returncode == 0 else []
