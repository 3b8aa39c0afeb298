"""ONNX files after the tools that people run over them, and the manual's recipes as they are printed."""

import re
import sys

import numpy as np
import pytest
from onnx_harness import ROOT, Sketch, assert_same, call_tool, onnx, onnxruntime, run, run_onnxruntime
from processes import output_of
from system.serving import Server

quantization = pytest.importorskip("onnxruntime.quantization")


def export_stand_in(folder):
    """A small classifier where docs/serving.md puts its own, and like that one with its weights in a file beside it."""
    net = Sketch()
    net.feeds["input"] = net.normal(1, 3, 224, 224)
    x = net.Relu(net.Conv("input", net.normal(16, 3, 8, 8) / 14, net.normal(16), strides=[8, 8]))
    y = net.Conv(x, net.normal(16, 16, 3, 3) / 12, net.normal(16), pads=[1] * 4)
    x = net.Flatten(net.GlobalAveragePool(net.Relu(net.Add(x, y))))
    net.Gemm(x, net.normal(100, 16), net.normal(100), transB=1)
    net.nodes[-1].output[0] = "output"
    net.outputs.append(onnx.helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, ["batch", 100]))
    model = net.model()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    (folder / "models").mkdir()
    onnx.save(model, folder / "models/resnet18.onnx", save_as_external_data=True, location="resnet18.onnx.data")
    return folder / "models/resnet18.onnx"


def picture(seed):
    return np.random.default_rng(seed).standard_normal((1, 3, 224, 224), np.float32)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"input": picture(seed)} for seed in range(2))

    def get_next(self):
        return next(self.feeds, None)


def optimize(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def to_float16(source, target):
    converter = pytest.importorskip("onnxruntime.transformers.float16")
    onnx.save(converter.convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


TOOLS = {
    "save": lambda source, target: onnx.save(onnx.load(source), target),
    "infer_shapes": lambda source, target: onnx.save(onnx.shape_inference.infer_shapes(onnx.load(source)), target),
    "convert_version": lambda source, target: onnx.save(
        onnx.version_converter.convert_version(onnx.load(source), 22), target
    ),
    "onnxslim": lambda source, target: pytest.importorskip("onnxslim").slim(str(source), str(target)),
    "optimize": optimize,
    "float16": to_float16,
    "quantize_dynamic": lambda *paths: quantization.quantize_dynamic(*paths, weight_type=quantization.QuantType.QUInt8),
    "quantize_static": lambda *paths: quantization.quantize_static(*paths, Samples(), per_channel=True),
    "quantize_operators": lambda *paths: quantization.quantize_static(
        *paths, Samples(), quantization.QuantFormat.QOperator, activation_type=quantization.QuantType.QUInt8
    ),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_file_after_a_tool(tmp_path, tool):
    source = export_stand_in(tmp_path)
    target, feeds = source.with_name("after.onnx"), {"input": picture(0)}
    TOOLS[tool](source, target)
    expected = run_onnxruntime(onnx.load(target), feeds)[0]
    # A quantized result has 255 steps, and engines may differ by one.
    share = 1e-2 if tool.startswith(("quantize", "float16")) else 1e-4
    assert_same(run(target, feeds)[0], expected, atol=share * np.abs(expected).max())


def recipes(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("exporter", ["stand-in", "PyTorch"])
def test_manual_from_export_to_quantized_answers(tmp_path, exporter):
    pytest.importorskip("tritonclient.grpc")
    (export, request), (quantize, compare) = recipes("serving.md")[:2], recipes("quantization.md")

    def python(code):
        return output_of(sys.executable, "-c", code, cwd=tmp_path)

    if exporter == "PyTorch":
        for package in ("timm", "onnxscript"):
            pytest.importorskip(package)
        python(export)
    else:
        export_stand_in(tmp_path)
    for seed, name in enumerate(["calibration/0", "calibration/1", "held_out/0"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / f"{name}.npy", picture(seed))
    python(quantize)
    assert call_tool("inspect", tmp_path / "models/resnet18_int8.onnx").count("dequantize/") == 1

    with Server(tmp_path / "models", tmp_path / "log") as server:
        top, report = (python(re.sub(r"[\w.]+:8001", server.grpc, code)) for code in (request, compare))
    scores = run_onnxruntime(tmp_path / "models/resnet18.onnx", {"input": 0 * picture(0)})[0]
    assert int(top) == scores.argmax()
    assert float(report.split()[-1]) < 0.1
