"""Telling Lightning who started the ranks. Left alone, it takes any SLURM variable to mean that srun did."""

import os

from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from cropmill.launch.cluster import outside_launch


class Srun(SLURMEnvironment):
    """The step decides how many tasks each node has, however that was asked for."""

    def __init__(self) -> None:
        self.auto_requeue, self.requeue_signal = False, None
        env = os.environ
        if nodes := env.get("SLURM_STEP_NODELIST"):  # which may leave out the job's first node
            env.setdefault("MASTER_ADDR", self.resolve_root_node_address(nodes))
        job, step = (int(env.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
        env.setdefault("MASTER_PORT", str(15_000 + (job + 997 * step) % 15_000))  # a job's steps may run side by side

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass


class Torchrun(TorchElasticEnvironment):
    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Nodes may have different numbers of ranks."""


def cluster_environment() -> ClusterEnvironment:
    launch = outside_launch()
    return LightningEnvironment() if launch is None else Torchrun() if launch.by == "torchrun" else Srun()
