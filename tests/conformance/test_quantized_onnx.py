"""ONNX's quantized operators, and models from ONNX Runtime's quantizer. Run with -s to see the errors."""

import itertools
import logging
import re

import numpy as np
import pytest
from onnx_harness import ALL_DEVICES, SHARED, Refused, Sketch, call_tool, onnx, onnxruntime, run, run_onnxruntime, save
from photos import photos

quantization = pytest.importorskip("onnxruntime.quantization")

F32 = np.float32
MICROSOFT = {"domain": "com.microsoft"}
each_type = pytest.mark.parametrize("dtype", [np.uint8, np.int8], ids=lambda dtype: dtype.__name__)


def stored(sketch, dtype, *shape):
    return sketch.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def affine(dtype, scale, offset):
    """A scale, and a zero point that lies `offset` from the middle of the type."""
    return [np.asarray(scale, F32), (np.asarray(offset) + (128 if dtype == np.uint8 else 0)).astype(dtype)]


def operand(sketch, dtype, *shape, scale=0.02):
    return [sketch.input(stored(sketch, dtype, *shape)), *affine(dtype, scale, -9)]


def kernels_of(model, folder):
    """The CPU kernels in a model's plan."""
    path = save(model, folder / "inspected.onnx")
    return set(re.findall(r"(\w+)(?=[\w+]*/(?:portable|avx|vnni|neon|dotprod|i8mm))", call_tool("inspect", path)))


@each_type
def test_operator_form(tmp_path, dtype):
    sketch = Sketch()
    x, y, output = (
        operand(sketch, dtype, 2, 6, 9, 8),
        operand(sketch, dtype, 6, 1, 1, scale=0.01),
        affine(dtype, 0.04, 5),
    )
    scales, bias = np.linspace(0.002, 0.004, 12), 40 * stored(sketch, np.int8, 12).astype(np.int32)
    per_channel = affine(np.int8, scales, np.zeros(12))
    results = []
    for group, weights in itertools.product((1, 2, 6), ("per channel", "with a zero point")):
        kind, parameters = (
            (np.int8, per_channel)
            if weights == "per channel"
            else (dtype, affine(dtype, 0.003, 13 * (dtype == np.uint8)))
        )
        filters = stored(sketch, kind, 12, 6 // group, 3, 3)
        results.append(
            sketch.QLinearConv(*x, filters, *parameters, *output, bias, group=group, pads=[1, 0, 2, 1], strides=[2, 1])
        )
    rows = operand(sketch, dtype, 5, 8)
    results += [
        sketch.QLinearMatMul(*x, stored(sketch, np.int8, 8, 12), *per_channel, *output),
        sketch.QGemm(*rows, stored(sketch, np.int8, 12, 8), *per_channel, bias, *output, transB=1, **MICROSOFT),
        sketch.QLinearAdd(*x, *y, *output, **MICROSOFT),
        sketch.QLinearMul(*y, *x, *output, **MICROSOFT),
        sketch.QLinearSigmoid(*x, *affine(dtype, 1 / 256, -128), **MICROSOFT),
        sketch.QLinearLeakyRelu(*x, *output, alpha=0.2, **MICROSOFT),
        sketch.QLinearSoftmax(*x, *affine(dtype, 1 / 256, -128), axis=1, opset=13, **MICROSOFT),
        sketch.QLinearSoftmax(*x, *affine(dtype, 1 / 256, -128), axis=2, opset=11, **MICROSOFT),
        sketch.QLinearGlobalAveragePool(*x, *affine(dtype, 0.005, 0), channels_last=0, **MICROSOFT),
        sketch.QLinearAveragePool(*x, *output, kernel_shape=[3, 2], pads=[1, 1, 1, 0], **MICROSOFT),
        sketch.QLinearConcat(*output, *x, *operand(sketch, dtype, 2, 1, 9, 8, scale=0.03), axis=1, **MICROSOFT),
        sketch.MaxPool(results[0], kernel_shape=[2, 2]),
    ]
    sketch.output(*results, dtype=dtype)
    sketch.check(steps=1)
    kernels = kernels_of(sketch.model(), tmp_path)
    assert {"int8_gemm", "int8_depthwise", "int8_binary", "int8_table", "int8_pool"} <= kernels
    assert not {"quantize", "dequantize"} & kernels


@each_type
def test_operators_without_an_integer_kernel(dtype):
    sketch = Sketch()
    x, y, output = operand(sketch, dtype, 5, 8), operand(sketch, dtype, 5, 8, scale=0.01), affine(dtype, 0.1, 5)
    weights = [stored(sketch, np.int8, 5, 3), *affine(np.int8, 0.01, 0)]
    bias = np.array([500, -900, 7], np.int32)
    sketch.output(
        sketch.QLinearMatMul(*x, *operand(sketch, dtype, 2, 8, 3), *output),
        sketch.QLinearWhere(sketch.input(sketch.normal(5, 8) > 0), *x, *y, *output, **MICROSOFT),
        sketch.QGemm(*x, *weights, bias, *output, transA=1, alpha=0.7, **MICROSOFT),
        dtype=dtype,
    )
    sketch.output(sketch.QGemm(*x, *weights, bias, transA=1, **MICROSOFT))
    sketch.check(steps=1)


@pytest.mark.parametrize("types", [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8), (np.int8, np.uint8)])
def test_integer_outputs_are_exact(tmp_path, types):
    sketch = Sketch()
    x, x_zero = stored(sketch, types[0], 2, 6, 7, 70), stored(sketch, types[0])
    inputs = sketch.input(x), sketch.input(x_zero)
    centred = x.astype(np.int32) - x_zero
    matrix, zeros = stored(sketch, types[1], 70, 83), stored(sketch, types[1], 83)
    for b in (matrix, sketch.input(matrix)):
        sketch.output(
            sketch.MatMulInteger(inputs[0], b, inputs[1], zeros), expected=centred @ (matrix.astype(np.int32) - zeros)
        )
    for group in (1, 3):
        filters, zero = stored(sketch, types[1], 9, 6 // group, 3, 2), stored(sketch, types[1])
        window = {"group": group, "pads": [2, 1, 0, 1], "strides": [1, 2]}
        # Float32 holds these sums exactly.
        oracle = Sketch()
        oracle.output(oracle.Conv(oracle.input(centred.astype(F32)), filters.astype(F32) - zero, **window))
        expected = run_onnxruntime(oracle.model(), oracle.feeds)[0].astype(np.int32)
        sketch.output(sketch.ConvInteger(inputs[0], filters, inputs[1], zero, **window), expected=expected)
    sketch.check()
    assert "int8_gemm_to_int32" in kernels_of(sketch.model(), tmp_path)


def test_dynamic_quantization():
    sketch = Sketch()
    for values in (sketch.normal(3, 50), np.abs(sketch.normal(7)), -np.abs(sketch.normal(7)), np.zeros(5, F32)):
        y, scale, zero = sketch.DynamicQuantizeLinear(sketch.input(values), outputs=3)
        sketch.output(y, zero, dtype=np.uint8)
        sketch.output(scale)
    sketch.check()


def test_pairs_around_float_operators_leave_only_integer_kernels(tmp_path):
    sketch = Sketch()

    def rounded(value, scale, offset=0, dtype=np.uint8):
        return sketch.DequantizeLinear(
            sketch.QuantizeLinear(value, *affine(dtype, scale, offset)), *affine(dtype, scale, offset)
        )

    def weights(*shape, axis=0):
        scales = np.linspace(0.001, 0.002, shape[axis])
        return sketch.DequantizeLinear(stored(sketch, np.int8, *shape), *affine(np.int8, scales, 0 * scales), axis=axis)

    x = sketch.DequantizeLinear(*operand(sketch, np.uint8, 1, 4, 6, 6))
    signed = sketch.DequantizeLinear(*operand(sketch, np.int8, 1, 4, 6, 6))
    for value in (
        sketch.Relu(sketch.Conv(x, weights(5, 4, 3, 3), sketch.normal(5), pads=[1] * 4)),
        sketch.ConvTranspose(x, weights(4, 3, 2, 2, axis=1), strides=[2, 2]),
        sketch.MatMul(sketch.Reshape(x, [4, 36]), weights(36, 7, axis=1)),
        sketch.Gemm(sketch.Flatten(x), weights(7, 144), sketch.normal(7), transB=1),
        sketch.Clip(sketch.Add(x, signed), -1.0, 2.0),
        sketch.Concat(x, signed, axis=1),
        sketch.Transpose(sketch.HardSwish(x), perm=[0, 2, 3, 1]),
        sketch.AveragePool(sketch.MaxPool(x, kernel_shape=[2, 2]), kernel_shape=[3, 3]),
        sketch.ReduceMean(signed, [2, 3]),
    ):
        sketch.output(sketch.QuantizeLinear(value, *affine(np.uint8, 0.03, -20)), dtype=np.uint8)
    resized = sketch.Resize(x, None, [1.0, 1.0, 2.0, 1.5], mode="linear")
    sketch.output(sketch.QuantizeLinear(resized, *affine(np.uint8, 0.02, -9)), dtype=np.uint8)
    sketch.output(sketch.QuantizeLinear(rounded(x, 0.05, 3, np.int8), *affine(np.uint8, 0.03, -20)), dtype=np.uint8)
    sketch.check(steps=1)
    assert not {"quantize", "dequantize"} & kernels_of(sketch.model(), tmp_path)


def test_patterns_that_must_stay_float():
    sketch = Sketch()
    x, output = sketch.DequantizeLinear(*operand(sketch, np.uint8, 5, 4)), affine(np.uint8, 0.1, 0)
    matrix = stored(sketch, np.int8, 4, 4)
    along_the_sum = sketch.DequantizeLinear(matrix, *affine(np.int8, [0.01, 0.02, 0.04, 0.08], [0] * 4), axis=0)
    tiny = sketch.DequantizeLinear(matrix, *affine(np.int8, 1e-12, 0))
    also_read = sketch.Sigmoid(x)
    for value in (sketch.MatMul(x, along_the_sum), sketch.Gemm(x, tiny, sketch.normal(4)), also_read):
        sketch.output(sketch.QuantizeLinear(value, *output), dtype=np.uint8)
    sketch.output(also_read, sketch.Pad(x, [1, 0, 0, 1], 100.0))
    sketch.check(steps=1)


@pytest.mark.parametrize("kind", ["QuantizeLinear", "DequantizeLinear"])
@pytest.mark.parametrize(
    ("scale", "zeros", "message"),
    [
        *((bad, (), "has scale .*; expected a finite number above 0") for bad in (0, -1, np.inf, np.nan)),
        ([1, 0, 1], 3, "has scale 0"),
        ([1, 2], 2, r"has scales of shape \[2\]; expected one scale, or \[3\]"),
        ([1, 2, 3], 2, "has 3 scales but 2 zero points"),
    ],
)
def test_bad_scales_are_refused(tmp_path, kind, scale, zeros, message):
    sketch = Sketch()
    types = (F32, np.uint8) if kind == "QuantizeLinear" else (np.uint8, F32)
    x = sketch.input(np.ones((2, 3), types[0]))
    sketch.output(sketch.node(kind, x, np.array(scale, F32), np.zeros(zeros, np.uint8)), dtype=types[1])
    with pytest.raises(Refused, match=message):
        call_tool("inspect", save(sketch.model(), tmp_path / "model.onnx"))


def weighted_layers(sketch, dtype, scales, bias):
    """Each kind of layer with four output channels, between quantizers. `bias` makes the input of that name."""
    image = sketch.DequantizeLinear(*operand(sketch, dtype, 1, 4, 5, 5))
    rows = sketch.DequantizeLinear(*operand(sketch, dtype, 9, 40))
    for kind, x, shape, axis, attributes in (
        ("Conv", image, (4, 4, 3, 3), 0, {"pads": [1] * 4}),
        ("Conv", image, (4, 1, 3, 3), 0, {"group": 4}),
        ("ConvTranspose", image, (4, 4, 2, 2), 1, {"strides": [2, 2]}),
        ("Gemm", rows, (40, 4), 1, {}),
    ):
        parameters = affine(dtype, scales, np.full(np.shape(scales), 3 * (dtype == np.uint8)))
        weights = sketch.DequantizeLinear(stored(sketch, dtype, *shape), *parameters, axis=axis)
        y = sketch.node(kind, x, weights, bias(), **attributes)
        sketch.output(sketch.QuantizeLinear(y, *affine(dtype, 0.05, 0)), dtype=dtype)


@each_type
@pytest.mark.parametrize("device", ALL_DEVICES)
def test_dead_and_negated_channels_stay_in_integers(tmp_path, dtype, device):
    sketch = Sketch()
    for scales in (F32([0.002, 0, -0.003, 0.001]), F32(-0.002), F32(0)):
        weighted_layers(sketch, dtype, scales, lambda: sketch.normal(4))
    scales = F32([0.002, 0, -0.003, 0.001])
    bias = np.int32([900, 5000, -7000, 30])
    weighted_layers(sketch, dtype, scales, lambda: sketch.DequantizeLinear(bias, scales * F32(0.02), axis=0))
    sketch.check([device], steps=1)
    assert "dequantize" not in kernels_of(sketch.model(), tmp_path)


def test_weights_that_the_model_quantizes_itself_may_have_dead_channels():
    sketch = Sketch()
    weights, parameters = sketch.normal(3, 5), affine(np.int8, [0.05, 0, -0.05], [0, 0, 0])
    real = sketch.DequantizeLinear(sketch.QuantizeLinear(weights, *parameters, axis=0), *parameters, axis=0)
    sketch.output(sketch.Gemm(sketch.input(sketch.normal(2, 5)), real, transB=1))
    sketch.check()


@each_type
@pytest.mark.parametrize("device", ALL_DEVICES)
def test_bias_near_the_int32_limit_stays_in_integers(tmp_path, dtype, device):
    sketch = Sketch()
    bias = np.int32([100, 2147483000, -2147483000, 1200000000])
    for scales in (F32([0.002, 1e-7, 1e-7, 1e-7]), F32(1e-7)):
        weighted_layers(sketch, dtype, scales, lambda s=scales: sketch.DequantizeLinear(bias, s * F32(0.02), axis=0))
    sketch.check([device], steps=1)
    assert "dequantize" not in kernels_of(sketch.model(), tmp_path)


# For each published model: the height and width to use, and the values that black and white pixels become.
PICTURES = {
    "deeplabv3_257": (257, 257, -1, 1),
    "fastestdet_352": (352, 352, 0, 1),
    "mnist": (28, 28, 0, 255),
    "ppocr_v2_direction": (48, 192, -1, 1),
    "ppocr_v3_text_det": (160, 224, -2, 2.5),
    "squeezenet_fp16": (224, 224, 0, 255),
    "super_resolution_x3": (224, 224, 0, 1),
    "tbefn_low_light_180x320": (180, 320, 0, 1),
    "ultraface_rfb_320": (240, 320, -1, 1),
    "yolox_nano_416": (416, 416, 0, 255),
    "yunet_n_320": (320, 320, 0, 255),
}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.left = list(inputs)

    def get_next(self):
        return self.left.pop() if self.left else None


def picture_inputs(path):
    (port,) = onnxruntime.InferenceSession(path).get_inputs()
    height, width, black, white = PICTURES[path.stem]
    dtype = np.float16 if "float16" in port.type else F32
    pictures = [(picture / 255 * (white - black) + black).astype(dtype) for picture in photos(height, width)]
    if port.shape[3] != 3:
        pictures = [picture.transpose(0, 3, 1, 2)[:, : port.shape[1]].copy() for picture in pictures]
    return [{port.name: picture} for picture in pictures]


def quantize(path, inputs, form, folder):
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    ports = [port for port in model.graph.input if port.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(ports)
    model.ir_version = max(model.ir_version, 7)
    # Scales for each channel need opset 13.
    if next(opset.version for opset in model.opset_import if not opset.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)
    prepared, quantized = folder / "prepared.onnx", folder / "quantized.onnx"
    quantization.quant_pre_process(save(model, folder / "float.onnx"), prepared, skip_symbolic_shape=True)
    if form == "dynamic":
        quantization.quantize_dynamic(prepared, quantized, weight_type=quantization.QuantType.QUInt8)
    else:
        activations = quantization.QuantType.QInt8 if form == "QDQ" else quantization.QuantType.QUInt8
        per_channel = path.stem != "mnist"  # On its [1, 10] bias the quantizer fails otherwise.
        quantization.quantize_static(
            prepared,
            quantized,
            Calibration(inputs),
            quantization.QuantFormat[form],
            per_channel=per_channel,
            activation_type=activations,
        )
    return quantized


@pytest.mark.parametrize(
    ("name", "form"), [*itertools.product(PICTURES, ("QDQ", "QOperator")), ("yunet_n_320", "dynamic")]
)
def test_quantized_model_is_as_close_to_its_original_as_in_onnx_runtime(tmp_path, caplog, name, form):
    caplog.set_level(logging.ERROR)
    path = SHARED / "models" / f"{name}.onnx"
    if not path.exists():
        pytest.skip(f"needs {path}")
    if (name, form) == ("squeezenet_fp16", "QOperator"):
        pytest.skip("the quantizer fails on a float16 model in this form")
    inputs = picture_inputs(path)
    quantized = quantize(path, inputs, form, tmp_path)

    def answers(engine, model):
        return [
            np.concatenate(values, dtype=np.float64)
            for values in zip(*(engine(model, feeds) for feeds in inputs), strict=True)
        ]

    def error(outputs):
        return np.mean([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(outputs, original, strict=True)])

    original = answers(run_onnxruntime, path)
    ours, theirs = error(answers(run, quantized)), error(answers(run_onnxruntime, quantized))
    print(f"{name} {form}: relative error {ours:.4g}, and {theirs:.4g} in ONNX Runtime")
    assert ours <= 1.1 * theirs
