"""Evening out the channels that go into each matrix product (SmoothQuant: Xiao et al., 2023).

A few of a transformer's channels are far larger than the rest, which one scale for all would round to nothing.
"""

from pathlib import Path

import onnx_ir as ir
import torch
from torch import Tensor

from cropmill.models.int8.graph import activations, constant, input_of, is_layer, operation, set_weights, weights_of

STRENGTH = 0.5  # the share of the unevenness that moves into the weights
FLOOR = 1e-3  # of the largest; a channel that these images leave silent isn't amplified without end


def smooth(model: ir.Model, images: Tensor, scratch: Path) -> None:
    """Divide each channel by a number, and multiply its weights by the same. The model computes what it did."""
    peaks = {node: torch.zeros(()) for node in model.graph if is_layer(node) and node.op_type != "Conv"}
    for seen in activations(model, list(map(input_of, peaks)), images, scratch) if peaks else ():
        for layer, peak in peaks.items():
            peaks[layer] = peak.maximum(seen[input_of(layer)].abs().flatten(0, -2).amax(0))
    for layer, peak in peaks.items():
        weights = weights_of(layer)
        divisors = _relative(peak) ** STRENGTH / _relative(weights.norm(dim=0)) ** (1 - STRENGTH)
        factors = constant(model.graph, f"{layer.name}.smoothing", divisors.reciprocal().numpy())
        product = operation("Mul", f"{layer.name}.smoothed", input_of(layer), factors)
        model.graph.insert_before(layer, product)
        layer.replace_input_with(0, product.outputs[0])
        set_weights(layer, weights * divisors)


def _relative(sizes: Tensor) -> Tensor:
    return (sizes / sizes.max()).nan_to_num(1).clamp(min=FLOOR)
