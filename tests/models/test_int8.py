"""Quantising graphs that are written out by hand, each with one of the difficulties of a real network."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from cropmill import UserError
from cropmill.models.int8.quantise import quantise


def images_of(count, seed):
    """Neighbouring pixels go together, as in photos."""
    coarse = torch.randn(count, 8, 3, 3, generator=torch.Generator().manual_seed(seed))
    return torch.nn.functional.interpolate(coarse, 8, mode="bilinear")


def logits_of(path, images, optimised=""):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.optimized_model_filepath = str(optimised)
    return onnxruntime.InferenceSession(path, options).run(None, {"images": images.numpy()})[0]


@pytest.fixture
def quantised(tmp_path):
    """Gives the result, the error on new images, and the operators that ONNX Runtime really runs."""

    def call(body, **arrays):
        model = onnx.parser.parse_model(
            f'<ir_version: 9, opset_import: ["": 20]> g (float[n,8,8,8] images) => (float[n,10] logits) {{ {body} }}'
        )
        rng = np.random.default_rng(0)
        for name, own in arrays.items():
            own = rng.normal(0, 0.2, own).astype(np.float32) if isinstance(own, tuple) else own
            model.graph.initializer.append(onnx.numpy_helper.from_array(own, name))
        for node in model.graph.node:
            node.name = f"node_{node.output[0]}"
        source, output, images = tmp_path / "float.onnx", tmp_path / "int8.onnx", images_of(32, 1)
        onnx.save(model, source)
        result = quantise(source, output, images_of(160, 0))
        exact, found = logits_of(source, images), logits_of(output, images, tmp_path / "run.onnx")
        np.testing.assert_allclose(logits_of(output, images[:1]), found[:1], atol=1e-4 * np.abs(found).max())
        operators = Counter(node.op_type for node in onnx.load(tmp_path / "run.onnx").graph.node)
        return result, np.sqrt(np.square(found - exact).mean() / exact.var(0).mean()), operators

    return call


def test_a_residual_block_runs_in_integers_that_no_cpu_overflows(quantised, tmp_path):
    result, error, operators = quantised(
        """a = Conv<pads=[1,1,1,1]>(images, stem, bias)  b = Relu(a)  c = MaxPool<kernel_shape=[2,2]>(b)
        d = Conv<pads=[2,1,2,3], dilations=[2,2], group=4>(c, grouped)  e = Add(d, c)  f = Relu(e)
        g = Conv<strides=[2,2]>(f, shared)  h = Conv(g, shared)  i = Flatten(h)  logits = MatMul(i, head)""",
        stem=(16, 8, 3, 3), bias=(16,), grouped=(16, 4, 3, 3), shared=(16, 16, 1, 1), head=(256, 10),
    )  # fmt: skip
    assert (result.layers, operators["QLinearConv"], operators["QLinearAdd"], operators["QuantizeLinear"]) == (
        4,
        4,
        1,
        1,
    )
    assert error < 0.06
    stored = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "int8.onnx").graph.initializer)
    assert 0 < 2 * 255 * max(np.abs(own.astype(int)).max() for own in stored if own.dtype == np.int8) < 2**15


def test_rounding_makes_up_for_its_errors():
    import onnx_ir as ir

    from cropmill.models.int8.rounding import Rounding

    weights, images = torch.randn(6, 4, 3, 3, generator=torch.Generator().manual_seed(0)), images_of(40, 0)
    stored = ir.val("w", const_value=ir.tensor(weights.numpy()))
    rounding = Rounding(ir.node("Conv", [ir.val("x"), stored], {"group": 2, "strides": [2, 1]}))
    rounding.observe(images, len(images))
    rounded, steps = rounding.rounded()
    nearest = (weights / (steps := steps[:, None, None, None])).round() * steps
    ours, plain = (
        torch.conv2d(images_of(40, 1), own - weights, stride=(2, 1), groups=2).norm() for own in (rounded, nearest)
    )
    assert ours < 0.7 * plain
    torch.testing.assert_close(rounded / steps, (rounded / steps).round())


def test_a_few_large_channels_dont_drown_the_rest(quantised):
    gains = np.float32([300, *[1] * 7])
    first = np.random.default_rng(1).normal(size=(8, 16)).astype(np.float32) / gains[:, None]
    result, error, operators = quantised(
        """a = Mul(images, gains)  b = MatMul(a, first)  c = Gelu(b)  d = Flatten(c)
        e = Gemm<transB=1>(d, second, bias)  logits = MatMul(e, head)""",
        gains=gains, first=first, second=(32, 1024), bias=(32,), head=(32, 10),
    )  # fmt: skip
    assert (result.layers, operators["MatMulIntegerToFloat"], operators["QGemm"]) == (2, 1, 1)
    assert error < 0.06


def test_the_layer_that_does_the_harm_stays_in_float(quantised):
    gains = np.float32([1000, *[1] * 7])[:, None, None]
    result, error, operators = quantised(
        """a = Conv(images, first)  b = Mul(a, gains)  c = Conv(b, second)  d = Tanh(c)  e = Conv(d, third)
        f = Flatten(e)  logits = MatMul(f, head)""",
        first=(8, 8, 1, 1), gains=gains, third=(8, 8, 1, 1), head=(512, 10),
        second=np.random.default_rng(1).normal(0, 0.3, (8, 8, 1, 1)).astype(np.float32) / gains,
    )  # fmt: skip
    assert (result.layers, result.of, operators["QLinearConv"]) == (2, 3, 2)
    assert error < 0.06


def test_a_network_that_is_only_a_head_is_refused(quantised):
    with pytest.raises(UserError, match="no convolution or linear layer"):
        quantised("a = Flatten(images)  logits = MatMul(a, head)", head=(512, 10))
