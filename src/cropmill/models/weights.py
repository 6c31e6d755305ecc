"""Moving weights in and out of a network, whose tensors may be channels-last, or sharded among ranks."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


def is_sharded(tensor: Any) -> bool:
    return hasattr(tensor, "device_mesh")


def whole(tensor: Any) -> Any:
    """If it is sharded, all ranks call this."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def own_shard(tensor: Any) -> Tensor:
    return tensor.to_local() if is_sharded(tensor) else tensor


def laid_out_like(model: Any, values: Any) -> Any:
    """`values` with the sharding or the strides of `model`, if it has that shape. Fused optimisers assume as much."""
    if (
        not (isinstance(values, Tensor) and isinstance(model, Tensor))
        or is_sharded(values)
        or values.shape != model.shape
    ):
        return values
    if is_sharded(model):
        from torch.distributed.tensor import distribute_tensor

        return distribute_tensor(values.contiguous(), model.device_mesh, model.placements, src_data_rank=None)  # type: ignore[attr-defined]
    if values.stride() == model.stride():
        return values
    return torch.empty_like(model, dtype=values.dtype, device=values.device).copy_(values)


def load_weights(network: nn.Module, weights: Mapping[str, Tensor], strict: bool = True) -> None:
    """Through the network's own state dict, because that carries the versions which some layers insist on."""
    state = network.state_dict()
    given = {key: laid_out_like(state.get(key), values) for key, values in weights.items()}
    state.clear()
    state.update(given)
    network.load_state_dict(state, strict)
