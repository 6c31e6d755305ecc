"""Training on several devices: each holds all the weights (DDP), or a shard of each (FSDP2)."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import torch
import torch.distributed as dist
from pytorch_lightning import Trainer
from pytorch_lightning.plugins import LayerSync
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.trainer.states import TrainerFn
from timm.layers import BatchNormAct2d, convert_sync_batchnorm
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_map

from cropmill.errors import UserError
from cropmill.models.weights import is_sharded, laid_out_like, whole

LEAST_UNIT = 1 / 50  # of a network's parameters, for a block to be gathered on its own


class SyncNorms(LayerSync):
    """By timm's converter. torch's would drop the activation that timm's norms hold."""

    def apply(self, model: nn.Module) -> nn.Module:
        known = _BatchNorm.forward, BatchNormAct2d.forward
        for name, norm in model.named_modules():
            if isinstance(norm, _BatchNorm) and not (type(norm).forward in known or isinstance(norm, nn.SyncBatchNorm)):
                raise UserError(
                    f"trainer.sync_batchnorm would replace {name}, a {type(norm).__name__}, with a plain norm. "
                    "Set trainer.sync_batchnorm=false."
                )
        return convert_sync_batchnorm(model)

    def revert(self, model: nn.Module) -> nn.Module:
        return model  # in evaluation they are plain norms already


def mean_in_rank_order(_: None, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """An all-reduce adds in an order that depends on a gradient's place in its bucket, and DDP lays its buckets out
    anew after a process's first step. With over two ranks, a resumed run's first step would be rounded differently."""
    gradients, ranks = bucket.buffer(), dist.get_world_size()
    mine = nn.functional.pad(gradients / ranks, (0, -len(gradients) % ranks))
    shares = torch.empty_like(mine)
    dist.all_to_all_single(shares, mine)
    dist.all_gather(list(mine.chunk(ranks)), reduce(torch.add, shares.chunk(ranks)))
    done: torch.futures.Future[torch.Tensor] = torch.futures.Future()
    done.set_result(gradients.copy_(mine[: len(gradients)]))
    return done


class Replicated(DDPStrategy):
    """Training doesn't read a norm's running statistics. So unless the user's code might (`reads_buffers`), rank 0's
    are sent to the others before a validation, and not before every step."""

    def __init__(self, reads_buffers: bool, **options: Any) -> None:
        super().__init__(**options)
        self._reads_buffers = reads_buffers

    def configure_ddp(self) -> None:
        super().configure_ddp()
        self.model.broadcast_buffers = self._reads_buffers  # type: ignore[union-attr, assignment]
        if self.world_size > 2 and (self.root_device.type == "cpu" or torch.are_deterministic_algorithms_enabled()):
            self.model.register_comm_hook(None, mean_in_rank_order)  # type: ignore[union-attr, operator]

    def on_validation_start(self) -> None:
        self._share_buffers()

    def _share_buffers(self) -> None:
        for buffer in self.lightning_module.buffers():  # type: ignore[union-attr]
            shared = buffer.contiguous()
            dist.broadcast(shared, 0)
            buffer.copy_(shared)


class Sharded(Replicated):
    """Its checkpoints hold whole tensors, exactly as DDP's do, so they load on any number of devices."""

    def setup(self, trainer: Trainer) -> None:
        assert self.accelerator and self.model
        self.accelerator.setup(trainer)
        is_fitting = trainer.state.fn == TrainerFn.FITTING
        if is_fitting and self._layer_sync:
            self._layer_sync.apply(self.model)
        if not any(map(is_sharded, self.model.parameters())):
            self._shard(self.model)
        self.model_to_device()
        if is_fitting:
            self.setup_optimizers(trainer)
        self.setup_precision_plugin()

    def _shard(self, module: nn.Module) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        networks = list(_networks(module))
        inside = {parameter for network in networks for parameter in network.parameters()}
        for name, parameter in module.named_parameters():
            if parameter not in inside or not parameter.ndim:
                raise UserError(
                    f"trainer.strategy=fsdp can't shard {name}, which "
                    f"{'no submodule holds' if parameter.ndim else 'is a scalar'}. Set trainer.strategy=ddp."
                )
            shared = parameter.data.to(self.root_device).contiguous()  # FSDP takes no other layout
            dist.broadcast(shared, 0)
            parameter.data = shared.cpu()
        mesh = init_device_mesh(self.root_device.type, (self.world_size,))
        for network in networks:
            for unit in *_blocks(network), network:
                fully_shard(unit, mesh=mesh, reshard_after_forward=True)

    def training_step(self, *args: Any, **options: Any) -> Any:
        if self._reads_buffers:
            self._share_buffers()
        return super().training_step(*args, **options)

    def lightning_module_state_dict(self) -> dict[str, Any]:
        state = super().lightning_module_state_dict()
        state.update({key: self._gathered(value) for key, value in state.items()})
        return state

    def optimizer_state(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        return tree_map(self._gathered, super().optimizer_state(optimizer))

    def _gathered(self, value: Any) -> Any:
        """Only rank 0 writes, so the others keep nothing."""
        if not is_sharded(value):
            return value
        gathered = whole(value)
        return gathered.cpu() if self.is_global_zero else None

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        for optimiser, stored in zip(self.optimizers, checkpoint["optimizer_states"], strict=False):
            numbers = (number for group in stored["param_groups"] for number in group["params"])
            parameters = (parameter for group in optimiser.param_groups for parameter in group["params"])
            for number, parameter in zip(numbers, parameters, strict=False):
                state = stored["state"].get(number, {})
                state.update({key: laid_out_like(parameter, value) for key, value in state.items()})
        super().load_optimizer_state_dict(checkpoint)

    def teardown(self) -> None:
        """The shards stay on their devices, for the test."""
        assert self.cluster_environment
        self.cluster_environment.teardown()


def _networks(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost submodules that can be called: the network, its moving average, a teacher, a second head."""
    for child in module.children():
        if type(child).forward is nn.Module.forward:
            yield from _networks(child)
        elif next(child.parameters(), None) is not None:
            yield child


def _blocks(network: nn.Module) -> list[nn.Module]:
    """Innermost first. A bare layer is never one, because its owner may use its weights without calling it."""

    def size(module: nn.Module) -> int:
        return sum(parameter.numel() for parameter in module.parameters())

    lists = [module for module in network.modules() if isinstance(module, nn.Sequential | nn.ModuleList)]
    items = dict.fromkeys(item for own in reversed(lists) for item in own if item is not None and item not in lists)
    least = LEAST_UNIT * size(network)
    return [
        item
        for item in items
        if type(item).forward is not nn.Module.forward
        and next(item.children(), None) is not None
        and size(item) >= least
    ]
