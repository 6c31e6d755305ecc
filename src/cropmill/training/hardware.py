"""The devices that a job gets, and the settings that suit them."""

import inspect
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelSummary, ProgressBar
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy, FSDPStrategy
from torch.distributed.fsdp.wrap import size_based_auto_wrap_policy

from cropmill.arguments import refuse_unknown
from cropmill.config.settings import TrainerSettings
from cropmill.data.threads import usable_cores
from cropmill.errors import UserError
from cropmill.launch.cluster import outside_launch
from cropmill.training.devices import best_accelerator, keep_freed_memory, native_precision

SHARD_FROM = 1_000_000  # weights; FSDP gathers one such unit at a time


@dataclass(frozen=True)
class Hardware:
    accelerator: str
    devices: int | list[int]
    nodes: int
    precision: str

    @classmethod
    def choose(cls, trainer: TrainerSettings) -> "Hardware":
        accelerator = {"auto": best_accelerator(), "gpu": "cuda"}.get(trainer.accelerator, trainer.accelerator)
        gpus = torch.cuda.device_count() if accelerator == "cuda" else int(torch.backends.mps.is_available())
        devices, nodes = trainer.devices, trainer.num_nodes
        if launch := outside_launch():
            devices, nodes = launch.per_node, launch.nodes
        elif isinstance(devices, str) or devices == -1:
            devices = 1 if accelerator == "cpu" else max(gpus, 1)
        needed = devices if isinstance(devices, int) else max(devices, default=0) + 1
        if trainer.accelerator == "auto" and accelerator == "mps" and needed * nodes > 1:
            accelerator = "cpu"
        if accelerator == "cpu" and isinstance(devices, list):
            raise UserError(
                f"trainer.devices={devices} names GPUs, but this runs on the CPU. Give a number of processes."
            )
        if accelerator != "cpu" and needed > gpus:
            raise UserError(
                f"trainer.devices={devices} needs {needed} GPU(s), but {gpus} can be seen. "
                "Use fewer, or set trainer.accelerator=cpu."
            )
        if accelerator != "cuda" and (trainer.sync_batchnorm or trainer.strategy == "fsdp"):
            key, value = ("sync_batchnorm", "false") if trainer.sync_batchnorm else ("strategy", "ddp")
            raise UserError(
                f"trainer.{key}={str(getattr(trainer, key)).lower()} needs GPUs. Set trainer.{key}={value}."
            )
        if accelerator == "cpu" and trainer.precision == "16-mixed":
            raise UserError("trainer.precision=16-mixed needs a GPU. Use bf16-mixed or 32-true.")
        return cls(accelerator, devices, nodes, trainer.precision or native_precision(accelerator))

    @property
    def per_node(self) -> int:
        return self.devices if isinstance(self.devices, int) else len(self.devices)

    @property
    def ranks(self) -> int:
        return self.per_node * self.nodes

    @property
    def cores(self) -> int:
        """This rank's share of the machine."""
        launch = outside_launch()
        if launch and launch.by == "srun" and "SLURM_CPUS_PER_TASK" in os.environ:
            return min(int(os.environ["SLURM_CPUS_PER_TASK"]), usable_cores())
        return max(usable_cores() // self.per_node, 1)

    @staticmethod
    def is_sharded(trainer: TrainerSettings) -> bool:
        return trainer.strategy == "fsdp"

    def take(self) -> None:
        """Set this process up for its share of the machine."""
        keep_freed_memory()
        torchrun_chose = "TORCHELASTIC_RUN_ID" in os.environ and torch.get_num_threads() == 1
        torch.set_num_threads(self.cores if torchrun_chose else min(self.cores, torch.get_num_threads()))

    def __str__(self) -> str:
        kind = torch.cuda.get_device_name() if self.accelerator == "cuda" else self.accelerator.upper()
        count = f"{self.ranks} × " if self.ranks > 1 else ""
        nodes = f" on {self.nodes} nodes" if self.nodes > 1 else ""
        return f"{count}{kind}{nodes}, {self.precision}, {self.cores} core(s){' each' if count else ''}"

    def trainer(self, settings: TrainerSettings, plugins: Sequence[Any] = (), **arguments: Any) -> Trainer:
        """A Trainer that prints, logs and saves nothing by itself."""
        refuse_unknown(settings.options, inspect.signature(Trainer).parameters, "trainer")

        def has(kind: type) -> bool:
            return any(isinstance(callback, kind) for callback in arguments.get("callbacks", ()))

        ours: dict[str, Any] = {
            "accelerator": self.accelerator,
            "devices": self.devices,
            "num_nodes": self.nodes,
            "precision": self.precision,
            "strategy": self._strategy(settings.strategy),
            "plugins": [_environment(), *plugins],
            "sync_batchnorm": settings.sync_batchnorm,
            "logger": False,
            "enable_checkpointing": has(Checkpoint),
            "enable_progress_bar": has(ProgressBar),
            "enable_model_summary": has(ModelSummary),
            "use_distributed_sampler": False,
            "inference_mode": False,  # its tensors would have the augmentation kernels compiled twice
        }
        for key in settings.options.keys() & {*ours, *arguments, "val_check_interval", "fast_dev_run", "max_time"}:
            raise UserError(
                f"trainer.{key} is cropmill's to set. Callbacks and loggers have keys of their own; "
                "for a short run, use debug=fast."
            )
        tunes_convolutions = not settings.options.get("deterministic")
        defaults: dict[str, Any] = {"num_sanity_val_steps": 0, "benchmark": tunes_convolutions}
        trainer = Trainer(**defaults | ours | arguments | settings.options)
        # Its SIGTERM handler saves nothing, exits with 0, and can deadlock the ranks. It has no public switch.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        return trainer

    def _strategy(self, name: str) -> Any:
        if name == "fsdp":
            os.environ["FSDP_USE_FULL_PREC_IN_EVAL"] = "1"  # test figures are in float32
            return FSDPStrategy(auto_wrap_policy=partial(size_based_auto_wrap_policy, min_num_params=SHARD_FROM))
        if self.ranks == 1:
            return "auto"
        if self.nodes == 1 and sys.platform == "linux":
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # or it would look up the host name, and listen there
        return DDPStrategy(gradient_as_bucket_view=True, find_unused_parameters="unused" in name)


def _environment() -> Any:
    """Lightning would take any SLURM variable to mean that srun has started every rank."""
    match outside_launch():
        case None:
            return LightningEnvironment()
        case launch if launch.by == "torchrun":
            return TorchElasticEnvironment()
        case _:
            return SLURMEnvironment(auto_requeue=False)
