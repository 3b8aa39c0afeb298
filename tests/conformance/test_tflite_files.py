"""TFLite files that are wrong, or unusual but right."""

import itertools
import struct

import numpy as np
import pytest
from onnx_harness import ALL_DEVICES, Refused, assert_same, call_tool
from tflite_harness import Sketch, options, run, schema

INPUT, WEIGHTS, BIAS, OUTPUT = range(4)


@pytest.fixture
def sketch():
    """One int8 convolution."""
    sketch = Sketch()
    x = sketch.input(sketch.values(np.int8, 1, 4, 4, 2), (0.5, -3))
    weights = sketch.weight(sketch.values(np.int8, 3, 1, 1, 2), ([0.01, 0.02, 0.03], [0, 0, 0]))
    bias = sketch.weight(sketch.values(np.int32, 3), ([0.005, 0.01, 0.015], [0, 0, 0]))
    y = sketch.node("CONV_2D", [x, weights, bias], options("Conv2D", strideH=1, strideW=1), dtype=np.int8, quant=(2, 7))
    sketch.graph.tensors[y].shape = [1, 4, 4, 3]
    return sketch


def assert_refused(path, message):
    with pytest.raises(Refused, match=message):
        call_tool("inspect", path)


def answer(sketch, path):
    return run(path, sketch.feeds, ["t3"])["t3"]


@pytest.mark.parametrize(
    ("tensor", "scale"),
    [*itertools.product((INPUT, OUTPUT), (0, -0.5)), *itertools.product(range(4), (np.inf, -np.inf, np.nan))],
)
def test_bad_scale_is_named(sketch, tmp_path, tensor, scale):
    sketch.graph.tensors[tensor].quantization.scale[-1] = scale
    assert_refused(sketch.save(tmp_path), f'tensor "t{tensor}": has scale .*; expected a finite number above 0')


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("scale", [0.1, 0.2], "has 2 scales but 3 zero points"),
        ("zeroPoint", [], "has 3 scales but 0 zero points"),
        ("zeroPoint", [0, 0, 200], "zero point 200, which int8 cannot hold"),
        ("zeroPoint", [0, 0, 2**40], "out of range"),
        ("quantizedDimension", 3, "has 3 scales; expected 1, or one for each index of axis 3"),
        ("quantizedDimension", -1, "has 3 scales; expected 1"),
    ],
)
def test_scales_must_fit_their_tensor(sketch, tmp_path, field, value, message):
    setattr(sketch.graph.tensors[WEIGHTS].quantization, field, value)
    assert_refused(sketch.save(tmp_path), message)


@pytest.mark.parametrize(
    ("part", "field", "value", "message"),
    [
        ("model", "version", 2, "schema version 2"),
        ("model", "subgraphs", [], "no subgraph"),
        ("graph", "outputs", [], "no outputs"),
        ("graph", "inputs", [], '"t0": is read, but has no values'),
        ("operator", "opcodeIndex", 9, "damaged"),
        ("operator", "inputs", [0, 77], "refers to tensor 77 of 4"),
        ("operator", "inputs", [0, -1], "has 1 inputs; expected at least 2"),
        ("operator", "outputs", [0], "written twice"),
        ("operator", "builtinOptions", options("Conv2D"), "stride"),
        ("weights", "buffer", 50, "no buffer 50"),
        ("weights", "shape", [3, 1, 1, 5], '"t1": .*bytes'),
        ("weights", "shape", [3, -1, 1, 2], "negative"),
        ("weights", "type", schema.TensorType.STRING, "STRING"),
        ("weights", "isVariable", True, "keep state"),
        ("weights", "sparsity", schema.SparsityParametersT(), "sparse layout"),
    ],
)
def test_inconsistent_model_is_refused(sketch, tmp_path, part, field, value, message):
    graph = sketch.graph
    parts = {"model": sketch.model, "graph": graph, "operator": graph.operators[0], "weights": graph.tensors[WEIGHTS]}
    setattr(parts[part], field, value)
    assert_refused(sketch.save(tmp_path), message)


def test_damaged_file_is_refused(sketch, tmp_path):
    path = sketch.save(tmp_path)
    whole = path.read_bytes()
    for contents, message in (
        (b"", "not a TFLite model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not a TFLite model"),
        (whole[: len(whole) // 2], "damaged or cut short"),
        (b"\xff\xff\xff\x7f" + whole[4:], "damaged or cut short"),
    ):
        path.write_bytes(contents)
        assert_refused(path, message)


def test_edge_tpu_model_is_refused(sketch, tmp_path):
    sketch.node("edgetpu-custom-op", [OUTPUT], b"\0")
    assert_refused(sketch.save(tmp_path), "compiled for the Edge TPU")


def test_all_unsupported_operators_are_listed(sketch, tmp_path):
    for kind in ("SVDF", "FlexErf", "SVDF"):
        sketch.node(kind, [OUTPUT])
    assert_refused(sketch.save(tmp_path), r"unsupported operators: FlexErf \(1\), SVDF \(2\)")


def test_damaged_detection_options_are_refused(sketch, tmp_path):
    sketch.node("TFLite_Detection_PostProcess", [OUTPUT] * 3, b"\xff\x24\x01", count=4)
    assert_refused(sketch.save(tmp_path), "options are damaged")


def test_weights_may_follow_the_flatbuffer(sketch, tmp_path):
    expected = answer(sketch, sketch.save(tmp_path))
    buffer = sketch.model.buffers[sketch.graph.tensors[WEIGHTS].buffer]
    weights, buffer.data, buffer.offset, buffer.size = buffer.data.tobytes(), None, 4096, 6
    path = sketch.save(tmp_path)
    assert_refused(path, "cut short")
    path.write_bytes(path.read_bytes().ljust(4096, b"\0") + weights)
    np.testing.assert_array_equal(answer(sketch, path), expected)


def test_custom_options_may_follow_the_flatbuffer(tmp_path):
    sketch = Sketch()
    operands = [
        sketch.input(sketch.values(np.float32, 1, 4, 5, 2)),
        *(sketch.values(np.float32, *shape) for shape in ((3, 2, 3, 2), (3,))),
    ]
    custom = struct.pack("<3i", 1, 3, 2)
    sketch.graph.tensors[sketch.node("Convolution2DTransposeBias", operands, custom)].shape = [1, 8, 15, 3]
    expected = answer(sketch, sketch.save(tmp_path))
    operator = sketch.graph.operators[0]
    operator.customOptions, operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = None, 4096, len(custom)
    path = sketch.save(tmp_path)
    assert_refused(path, "cut short")
    path.write_bytes(path.read_bytes().ljust(4096, b"\0") + custom)
    np.testing.assert_array_equal(answer(sketch, path), expected)


@pytest.mark.parametrize("device", ALL_DEVICES)
@pytest.mark.parametrize(
    ("scales", "bias"),
    [([0.01, 0, -0.03], [700, 900, -800]), ([-0.02], [700, 900, -800]), ([0.01, 1e-7, 1e-7], [5, 2**31 - 1, -(2**31)])],
)
def test_dead_and_negated_channels(sketch, tmp_path, scales, bias, device):
    tensors, buffers = sketch.graph.tensors, sketch.model.buffers
    for tensor, factor in ((WEIGHTS, 1), (BIAS, 0.5)):
        tensors[tensor].quantization.scale = [factor * scale for scale in scales]
        tensors[tensor].quantization.zeroPoint = [0] * len(scales)
    buffers[tensors[BIAS].buffer].data = np.int32(bias).view(np.uint8)
    weights = buffers[tensors[WEIGHTS].buffer].data.view(np.int8).reshape(3, 2)
    real = ((sketch.feeds["t0"] + 3.0) @ weights.T + bias) * 0.5 * np.array(scales)
    expected = (real / 2 + 7).round().clip(-128, 127).astype(np.int8)
    assert_same(run(sketch.save(tmp_path), sketch.feeds, ["t3"], device)["t3"], expected, steps=1)


def test_padding_keeps_every_bit_of_an_int64(tmp_path):
    sketch = Sketch()
    sketch.node("PADV2", [sketch.input(np.int64([1, 2])), [[1, 1]], np.int64([2**53 + 1])], dtype=np.int64)
    assert answer(sketch, sketch.save(tmp_path)).tolist() == [2**53 + 1, 1, 2, 2**53 + 1]


def test_extension_may_be_in_capitals(sketch, tmp_path):
    path = sketch.save(tmp_path)
    expected = answer(sketch, path)
    np.testing.assert_array_equal(answer(sketch, path.rename(tmp_path / "MODEL.TFLITE")), expected)


def test_quirks_of_converters_change_nothing(sketch, tmp_path):
    expected = answer(sketch, sketch.save(tmp_path))
    sketch.graph.tensors[WEIGHTS].quantization.zeroPoint = [0]
    sketch.graph.tensors[BIAS].quantization.quantizedDimension = 3
    sketch.model.operatorCodes[0].builtinCode = 0
    np.testing.assert_array_equal(answer(sketch, sketch.save(tmp_path)), expected)


def test_shape_signature_allows_batches(sketch, tmp_path):
    single = answer(sketch, sketch.save(tmp_path))
    for tensor in (sketch.graph.tensors[INPUT], sketch.graph.tensors[OUTPUT]):
        tensor.shapeSignature = [-1, *tensor.shape[1:]]
    sketch.feeds["t0"] = np.tile(sketch.feeds["t0"], (3, 1, 1, 1))
    np.testing.assert_array_equal(answer(sketch, sketch.save(tmp_path)), np.tile(single, (3, 1, 1, 1)))


def test_ports_show_their_scale_and_zero_point(sketch, tmp_path):
    shown = call_tool("inspect", sketch.save(tmp_path))
    assert "scale 0.5 zero -3" in shown
    assert "scale 2 zero 7" in shown
