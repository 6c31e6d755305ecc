"""The devices that a job gets, and the settings that suit them."""

import inspect
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelSummary, ProgressBar

from cropmill.arguments import refuse_unknown
from cropmill.config.settings import TrainerSettings
from cropmill.errors import UserError
from cropmill.launch.cluster import outside_launch
from cropmill.system import keep_freed_memory, usable_cores
from cropmill.training.devices import best_accelerator, native_precision
from cropmill.training.environment import cluster_environment
from cropmill.training.strategies import Replicated, Sharded, SyncNorms


@dataclass(frozen=True)
class Hardware:
    accelerator: str
    devices: int | list[int]
    nodes: int
    precision: str
    is_own_gpu: bool = False  # srun has given each task a GPU, and it sees no other

    @classmethod
    def choose(cls, trainer: TrainerSettings) -> "Hardware":
        accelerator = {"auto": best_accelerator(), "gpu": "cuda"}.get(trainer.accelerator, trainer.accelerator)
        gpus = torch.cuda.device_count() if accelerator == "cuda" else int(torch.backends.mps.is_available())
        devices, nodes = trainer.devices, trainer.num_nodes
        if launch := outside_launch():
            devices, nodes = launch.on_node, launch.nodes
        elif isinstance(devices, str) or devices == -1:
            devices = 1 if accelerator == "cpu" else max(gpus, 1)
        is_own_gpu = bool(launch and launch.by == "srun" and accelerator == "cuda" and gpus == 1)
        needed = 1 if is_own_gpu else devices if isinstance(devices, int) else max(devices, default=0) + 1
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
                if not launch
                else f"{launch.by} has started {needed} ranks on this node, but {gpus} GPU(s) can be seen. "
                "Start one rank for each GPU, or set trainer.accelerator=cpu."
            )
        if accelerator != "cuda" and trainer.sync_batchnorm:
            raise UserError("trainer.sync_batchnorm=true needs CUDA GPUs. Set trainer.sync_batchnorm=false.")
        if accelerator == "mps" and trainer.strategy == "fsdp":
            raise UserError("trainer.strategy=fsdp doesn't run on MPS. Set trainer.strategy=ddp.")
        if accelerator == "cpu" and trainer.precision == "16-mixed":
            raise UserError("trainer.precision=16-mixed needs a GPU. Use bf16-mixed or 32-true.")
        return cls(accelerator, devices, nodes, trainer.precision or native_precision(accelerator), is_own_gpu)

    @property
    def per_node(self) -> int:
        return self.devices if isinstance(self.devices, int) else len(self.devices)

    @property
    def ranks(self) -> int:
        return launch.ranks if (launch := outside_launch()) else self.per_node * self.nodes

    @property
    def own_device(self) -> torch.device:
        """This rank's, for work that comes before Lightning's."""
        if self.accelerator != "cuda":
            return torch.device(self.accelerator)
        rank = 0 if self.is_own_gpu else cluster_environment().local_rank()
        return torch.device("cuda", rank if isinstance(self.devices, int) else self.devices[rank])

    @property
    def cores(self) -> int:
        """This rank's share of the machine. srun may have bound it to that share already."""
        launch, env, usable = outside_launch(), os.environ, usable_cores()
        if not (launch and launch.by == "srun"):
            return max(usable // self.per_node, 1)
        allotted = int(env.get("SLURM_CPUS_ON_NODE") or os.cpu_count() or usable) // self.per_node
        return max(min(int(env.get("SLURM_CPUS_PER_TASK", allotted)), usable), 1)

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

    def trainer(
        self, settings: TrainerSettings, plugins: Sequence[Any] = (), has_own_code: bool = True, **arguments: Any
    ) -> Trainer:
        """A Trainer that prints, logs and saves nothing by itself."""
        refuse_unknown(settings.options, inspect.signature(Trainer).parameters, "trainer")

        def has(kind: type) -> bool:
            return any(isinstance(callback, kind) for callback in arguments.get("callbacks", ()))

        ours: dict[str, Any] = {
            "accelerator": self.accelerator,
            "devices": 1 if self.is_own_gpu else self.devices,
            "num_nodes": self.nodes,
            "precision": self.precision,
            "strategy": self._strategy(settings.strategy, has_own_code),
            "plugins": [cluster_environment(), *plugins, *([SyncNorms()] if settings.sync_batchnorm else [])],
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

    def _strategy(self, name: str, has_own_code: bool) -> Any:
        if self.ranks == 1 and name != "fsdp":
            return "auto"
        if self.nodes == 1 and sys.platform == "linux":
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # or it would look up the host name, and listen there
        options: dict[str, Any] = (
            {"parallel_devices": [torch.device("cuda", 0)] * self.per_node} if self.is_own_gpu else {}
        )
        if name == "fsdp":
            return Sharded(has_own_code, **options)
        return Replicated(
            has_own_code, gradient_as_bucket_view=True, find_unused_parameters="unused" in name, **options
        )
