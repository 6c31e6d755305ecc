"""Rounding a layer's weights so that its outputs change least (GPTQ: Frantar et al., 2023).

Weights are rounded one input at a time, and each error is made up for by those whose inputs go with that one.
"""

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn.functional import pad, unfold

from cropmill.models.int8.graph import weights_of

# Without VNNI, x86 adds two products of a uint8 and an int8 in 16 bits, and saturates. 2 × 255 × 64 just fits.
LARGEST = 64
SPAN = 1152  # inputs that are considered together, which bounds the time and the memory
PLACES = 64  # of each image, at most
DAMPING = 0.02  # of the inputs' mean square
BLOCK = 64


class Rounding:
    def __init__(self, layer: ir.Node) -> None:
        self._layer, self._shape = layer, weights_of(layer).shape
        self._groups = layer.attributes.get_int("group", 1)
        self._moments: dict[int, Tensor] = {}  # for each span, (groups, inputs, inputs)
        self._generator = torch.Generator().manual_seed(0)

    def observe(self, inputs: Tensor, images: int) -> None:
        if self._layer.op_type == "Conv":
            own = self._layer.attributes
            top, left, bottom, right = own.get_ints("pads", [0] * 4)
            dilations, strides = (tuple(own.get_ints(name, [1, 1])) for name in ("dilations", "strides"))
            inputs = unfold(pad(inputs, (left, right, top, bottom)), self._shape[2:], dilations, 0, strides).mT
        else:
            inputs = inputs.reshape(1, -1, inputs.shape[-1])
        count, places = inputs.shape[:2]
        chosen = torch.randperm(count * places, generator=self._generator)[: PLACES * images]
        rows = inputs[chosen // places, chosen % places].unflatten(1, (self._groups, -1)).transpose(0, 1)
        for number, span in enumerate(rows.split(SPAN, 2)):
            self._moments[number] = span.mT @ span + self._moments.get(number, 0)

    def rounded(self) -> tuple[Tensor, Tensor]:
        """The weights, as whole multiples of each output channel's step, and those steps."""
        weights = weights_of(self._layer).flatten(1)
        steps = (weights.abs().amax(1, keepdim=True) / LARGEST).clamp(min=1e-12)
        spans = (weights / steps).unflatten(0, (self._groups, -1)).split(SPAN, 2)
        levels = torch.cat([_whole(span, self._moments[number]) for number, span in enumerate(spans)], 2)
        return (levels.flatten(0, 1) * steps).reshape(self._shape), steps[:, 0]


def _whole(levels: Tensor, moments: Tensor) -> Tensor:
    """`levels` is (groups, outputs, inputs)."""
    count = moments.shape[1]
    mean = moments.diagonal(dim1=1, dim2=2).mean(1).clamp(min=1e-20)[:, None, None]
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(moments / mean + DAMPING * torch.eye(count)))
    shares = torch.linalg.cholesky(inverse, upper=True)
    shares = shares / shares.diagonal(dim1=1, dim2=2)[..., None]  # of each input's error, for each later input
    levels = levels.mT.clone(memory_format=torch.contiguous_format)
    for start in range(0, count, BLOCK):
        stop, errors = min(start + BLOCK, count), []
        for at in range(start, stop):
            whole = levels[:, at].round().clamp(-LARGEST, LARGEST)
            errors.append(levels[:, at] - whole)
            levels[:, at] = whole
            levels[:, at + 1 : stop] -= shares[:, at, at + 1 : stop, None] * errors[-1][:, None]
        levels[:, stop:] -= shares[:, start:stop, stop:].mT @ torch.stack(errors, 1)
    return levels.mT
