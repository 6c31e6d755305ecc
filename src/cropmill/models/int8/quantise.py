"""Static quantisation: every scale is fixed now, so an image's logits don't depend on the rest of its batch."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from onnxruntime.quantization import QuantType, quantize_static
from torch import Tensor

from cropmill.console import tracked
from cropmill.errors import UserError
from cropmill.models.int8.graph import (
    BATCH,
    Part,
    activations,
    input_of,
    integer_parts,
    is_layer,
    output_axis,
    saved,
    session_of,
    set_weights,
)
from cropmill.models.int8.ranges import Grid, Range
from cropmill.models.int8.rounding import Rounding
from cropmill.models.int8.sensitivity import harm_of_rounding
from cropmill.models.int8.smoothing import smooth

IMAGES = 160  # are enough
TRIAL_SHARE = 0.2  # of them, which only judge the result
PROBES = 8  # of those, which go through the network once for each activation
GOOD_ENOUGH = 0.07  # the logits' error, over their spread among the images
SPARED_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)  # of the activations, tried in turn


class Quantised(NamedTuple):
    layers: int  # that compute in integers
    of: int
    error: float  # as GOOD_ENOUGH


def quantise(source: Path, output: Path, images: Tensor) -> Quantised:
    """`images` are in random order. If the logits suffer, the layers that harm them most stay in float32."""
    model, held = ir.load(source), int(len(images) * TRIAL_SHARE)
    ir.external_data.load_to_model(model)
    trial, fitted = (images[:held], images[held:]) if held >= PROBES else (images, images)
    count, exact = sum(map(is_layer, model.graph)), _logits(source, trial)
    if not count:
        raise UserError("this network has no convolution or linear layer before its head. Leave out int8=true.")
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        smooth(model, fitted, scratch)
        grids, weights = _calibrate(model, fitted, scratch)

        def attempt(spared: Sequence[ir.Value]) -> Quantised:
            parts = integer_parts(model.graph, spared)
            _write(model, parts, grids, weights, trial[:1], scratch, output)
            error = np.sqrt(np.square(_logits(output, trial) - exact).mean() / max(exact.var(0).mean(), 1e-12))
            return Quantised(sum(is_layer(part.nodes[0]) for part in parts), count, float(error))

        if (result := attempt([])).error <= GOOD_ENOUGH:
            return result
        harm = harm_of_rounding(model, grids, trial[:PROBES], scratch)
        worst = sorted(harm, key=harm.__getitem__, reverse=True)
        for spared in (worst[:number] for number in sorted({int(share * len(worst)) or 1 for share in SPARED_SHARES})):
            if not integer_parts(model.graph, spared) or (result := attempt(spared)).error <= GOOD_ENOUGH:
                break
        return result


def _logits(path: Path, images: Tensor) -> np.ndarray:
    session = session_of(path)
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: batch.numpy()})[0] for batch in images.split(BATCH)])


def _calibrate(
    model: ir.Model, images: Tensor, scratch: Path
) -> tuple[dict[ir.Value, Grid], dict[ir.Node, tuple[Tensor, Tensor]]]:
    """Each activation's grid, and each layer's rounded weights with their steps."""
    roundings = {node: Rounding(node) for node in model.graph if is_layer(node)}
    ranges = {value: Range() for part in integer_parts(model.graph) for value in part.rounded}
    for seen in tracked(activations(model, list(ranges), images, scratch), -(-len(images) // BATCH), "Calibrating"):
        for value, own in seen.items():
            if not own.sum().isfinite():
                raise UserError("this network's activations aren't finite. Export another checkpoint.")
            ranges[value].observe(own)
        for layer, rounding in roundings.items():
            rounding.observe(seen[input_of(layer)], BATCH)
    grids = {value: own.grid() for value, own in ranges.items()}
    return grids, {layer: own.rounded() for layer, own in tracked(roundings.items(), len(roundings), "Rounding")}


def _write(
    model: ir.Model,
    parts: Sequence[Part],
    grids: Mapping[ir.Value, Grid],
    weights: Mapping[ir.Node, tuple[Tensor, Tensor]],
    example: Tensor,
    scratch: Path,
    output: Path,
) -> None:
    """ONNX Runtime places the QuantizeLinear and DequantizeLinear nodes. Our scales override all that it measures."""
    copy, nodes = model.clone(), [node for part in parts for node in part.nodes]
    twins = dict(zip(model.graph, copy.graph, strict=True))
    scales: dict[str | None, list[dict[str, Any]]] = {
        value.name: [{key: np.array(number) for key, number in grids[value]._asdict().items()}]
        for part in parts
        for value in part.rounded
    }
    for layer in filter(is_layer, nodes):
        rounded, steps = weights[layer]
        shared = {"axis": output_axis(layer), "zero_point": np.array(0, np.int8), "quant_type": QuantType.QInt8}
        scales[set_weights(twins[layer], rounded)] = [shared | {"scale": step.numpy()} for step in steps]
    feeds = iter([{model.graph.inputs[0].name: example.numpy()}])
    silenced = logging.root.manager.disable
    logging.disable(logging.WARNING)  # it gives advice through the root logger
    try:
        quantize_static(
            saved(copy, scratch),
            output,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=sorted({node.op_type for node in nodes}),
            nodes_to_quantize=[node.name for node in nodes],
            per_channel=True,
            activation_type=QuantType.QUInt8,
            extra_options={"TensorQuantOverrides": scales, "OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]},
        )
    except (ValueError, RuntimeError, AssertionError) as error:
        reason = " ".join(str(error).split())[:200].rstrip(".")
        raise UserError(f"ONNX Runtime can't quantise this network: {reason}. Leave out int8=true.") from error
    finally:
        logging.disable(silenced)
