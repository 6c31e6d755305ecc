"""Which parts of an ONNX graph can compute in integers, and what flows through them."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import onnxruntime
import torch
from torch import Tensor

CLAMPS = ("Relu", "Clip")  # these cost nothing: the range of the integers before them does their work
BETWEEN_CONVOLUTIONS = ("Add", "MaxPool")
BATCH = 4


class Part(NamedTuple):
    nodes: list[ir.Node]  # an operation, and any clamp that follows it
    rounded: list[ir.Value]  # the activations that it needs in 8 bits


def is_layer(node: ir.Node) -> bool:
    """Whether it multiplies an activation by stored weights. The head is small, and stays as it is."""
    rank = {"Conv": 4, "MatMul": 2, "Gemm": 2}.get(node.op_type)
    weights = node.inputs[1].const_value if rank and node.inputs[1] else None
    is_usual = not node.attributes.get_int("transA", 0) and not node.outputs[0].is_graph_output()
    return weights is not None and len(weights.shape) == rank and weights.dtype == ir.DataType.FLOAT and is_usual


def integer_parts(graph: ir.Graph, spared: Collection[ir.Value] = ()) -> list[Part]:
    """The layers, and what lies wholly between convolutions, but nothing that would round a `spared` activation.

    ONNX Runtime's integer convolution gives integers, and its matrix product floats. So a transformer's attention,
    norms and residual sums are never rounded.
    """
    parts, rounded = list[Part](), set[ir.Value]()
    for node in graph:
        if is_layer(node):
            part = Part([node], [input_of(node)])
        elif node.op_type in BETWEEN_CONVOLUTIONS and rounded.issuperset(node.inputs):
            part = Part([node], list(filter(None, node.inputs)))
        else:
            continue
        if node.op_type not in ("MatMul", "Gemm"):
            after = node.successors()
            part.nodes.extend(after if len(after) == 1 and after[0].op_type in CLAMPS else ())
            part.rounded.append(part.nodes[-1].outputs[0])
        if not any(value in spared for value in part.rounded):
            parts.append(part)
            rounded.update(part.rounded)
    return parts


def input_of(layer: ir.Node) -> ir.Value:
    assert layer.inputs[0]
    return layer.inputs[0]


def output_axis(layer: ir.Node) -> int:
    """Of its weights."""
    return int(layer.op_type != "Conv" and not layer.attributes.get_int("transB", 0))


def weights_of(layer: ir.Node) -> Tensor:
    """With the output channels first."""
    stored: Any = layer.inputs[1]
    return torch.tensor(stored.const_value.numpy()).transpose(0, output_axis(layer))


def set_weights(layer: ir.Node, weights: Tensor) -> str:
    """They are its own, even if it shared the old ones. Gives their name."""
    assert layer.graph is not None
    old: Any = layer.inputs[1]
    new = constant(layer.graph, f"{old.name}.{layer.name}", weights.transpose(0, output_axis(layer)).numpy())
    layer.replace_input_with(1, new)
    if not old.uses():
        layer.graph.initializers.pop(old.name, None)
    return str(new.name)


def constant(graph: ir.Graph, name: str, numbers: Any) -> ir.Value:
    value = ir.val(name, const_value=ir.tensor(np.array(numbers, order="C"), name=name))
    graph.register_initializer(value)
    return value


def operation(kind: str, name: str, *inputs: ir.Value) -> ir.Node:
    return ir.node(kind, inputs, outputs=[ir.Value(name=name)], name=name)


def saved(model: ir.Model, scratch: Path) -> Path:
    """With the weights in a file of their own, so that there is no limit to them."""
    ir.save(model, path := scratch / "float.onnx", external_data="float.onnx.data")
    return path


def session_of(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it takes turns with torch
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def activations(
    model: ir.Model, values: Sequence[ir.Value], images: Tensor, scratch: Path
) -> Iterator[dict[ir.Value, Tensor]]:
    """For a few images at a time."""
    copy, values = model.clone(), list(dict.fromkeys(values))
    graph, by_name = copy.graph, ir.convenience.create_value_mapping(copy.graph)
    graph.outputs.clear()
    graph.outputs.extend(by_name[str(value.name)] for value in values)
    session = session_of(saved(copy, scratch))
    for batch in images.split(BATCH):
        found = session.run([value.name for value in values], {graph.inputs[0].name: batch.numpy()})
        yield dict(zip(values, map(torch.from_numpy, found), strict=True))
