"""Folding each batch norm into the convolution before it, which makes inference faster and changes nothing."""

from torch import nn
from torch.fx.experimental.optimization import fuse


def fold_batch_norms(network: nn.Module) -> nn.Module:
    """A network whose control flow depends on its input can't be traced, and is returned as it is."""
    if network._forward_hooks:  # tracing would drop them
        return network
    try:
        return fuse(network.eval(), inplace=True)
    except Exception:
        return network
