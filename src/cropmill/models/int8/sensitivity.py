"""How much the logits change when one activation alone is rounded to 8 bits."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir
from torch import Tensor

from cropmill.console import tracked
from cropmill.models.int8.graph import constant, operation, saved, session_of
from cropmill.models.int8.ranges import Grid


def harm_of_rounding(
    model: ir.Model, grids: Mapping[ir.Value, Grid], images: Tensor, scratch: Path
) -> dict[ir.Value, float]:
    """The logits' mean squared change. One copy of the model serves for all, with a switch on each activation."""
    copy = model.clone()
    graph, by_name = copy.graph, ir.convenience.create_value_mapping(copy.graph)
    for name, grid in ((str(value.name), grid) for value, grid in grids.items()):
        value, uses = by_name[name], list(by_name[name].uses())
        switch = ir.val(f"{name}.is_rounded", ir.DataType.BOOL, [])
        numbers = [constant(graph, f"{name}.{key}", number) for key, number in grid._asdict().items()]
        whole = operation("QuantizeLinear", f"{name}.whole", value, *numbers)
        rounded = operation("DequantizeLinear", f"{name}.rounded", whole.outputs[0], *numbers)
        either = operation("Where", f"{name}.either", switch, rounded.outputs[0], value)
        graph.inputs.append(switch)
        graph.extend([whole, rounded, either])
        for node, place in uses:
            node.replace_input_with(place, either.outputs[0])
    graph.sort()
    session = session_of(saved(copy, scratch))

    def logits(chosen: ir.Value | None) -> np.ndarray:
        switches = {f"{value.name}.is_rounded": np.array(value is chosen) for value in grids}
        return np.asarray(session.run(None, {str(graph.inputs[0].name): images.numpy(), **switches})[0])

    exact = logits(None)
    return {
        value: float(np.square(logits(value) - exact).mean())
        for value in tracked(grids, len(grids), "Finding the sensitive layers")
    }
