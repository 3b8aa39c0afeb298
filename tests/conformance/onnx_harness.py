"""Builds small ONNX models, runs them with armature-model, and compares the results with an oracle's."""

import copy
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
TOOL = Path(os.environ.get("ARMATURE_BUILD_DIR", ROOT / "build")) / "armature-model"
DEVICES = ["cpu", "reference"]
ALL_DEVICES = [*DEVICES, "opencl"]  # Compiling its kernels takes seconds.


class Refused(Exception):
    """armature-model ended with a message. A crash is an AssertionError instead."""


def call_tool(*arguments):
    done = subprocess.run([TOOL, *arguments], capture_output=True, text=True, errors="replace", timeout=600)
    if "no OpenCL" in done.stderr:
        pytest.skip(done.stderr.strip())
    if done.returncode == 1 and done.stderr.strip():
        raise Refused(done.stderr.strip())
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr}"
    return done.stdout


def run(model, feeds, device="cpu", threads=1):
    """The outputs, in order, of a model given as a ModelProto or a path."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        path = model if isinstance(model, Path) else save(model, folder / "model.onnx")
        arguments = ["run", path, "--device", device, "--threads", str(threads), "--output-dir", folder / "out"]
        for number, (name, values) in enumerate(feeds.items()):
            np.save(folder / f"{number}.npy", values)
            arguments += ["--input", f"{name}={folder}/{number}.npy"]
        call_tool(*arguments)
        graph = onnx.load(path, load_external_data=False).graph if isinstance(model, Path) else model.graph
        return [np.load(folder / "out" / f"{output.name.replace('/', '_')}.npy") for output in graph.output]


def save(model, path):
    path.write_bytes(model.SerializeToString())
    return path


def without_mixed_signs(model):
    """The same computation, but no uint8 times int8: without VNNI, ONNX Runtime's sums of those saturate at 16 bits."""
    model = copy.deepcopy(model)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for index, node in enumerate(model.graph.node):
        if node.op_type not in ("QLinearConv", "QLinearMatMul", "QGemm") or not {*node.input[2:6]} <= constants.keys():
            continue
        if (constants[node.input[2]].dtype, constants[node.input[3]].dtype) == (np.uint8, np.int8):
            for port in 3, 5:  # The weights and their zero point.
                unsigned = np.asarray(constants[node.input[port]].astype(np.int16) + 128, np.uint8)
                node.input[port] = f"unsigned_{index}_{port}"
                model.graph.initializer.append(onnx.numpy_helper.from_array(unsigned, node.input[port]))
    return model


def run_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # Its own rewrites must not be what we are compared with.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model if isinstance(model, Path) else without_mixed_signs(model).SerializeToString()
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"]).run(None, feeds)


def assert_same(actual, expected, rtol=1e-4, atol=1e-4, steps=0, what=""):
    """Integers may differ by `steps`."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    if np.issubdtype(expected.dtype, np.floating):
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, err_msg=what)
    elif steps:
        np.testing.assert_allclose(actual.astype(np.int64), expected.astype(np.int64), 0, steps, err_msg=what)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=what)


class Sketch:
    """A model under construction, with seeded inputs. `sketch.Relu(x, **attributes)` adds a node.

    A node's inputs are names, None for one that is absent, or values, which become weights. Many variants of a case
    go into one model, each with an output of its own, since a process costs more than a node.
    """

    def __init__(self, opset=21):
        self.opset = opset
        self.random = np.random.default_rng(1)
        self.nodes, self.weights, self.outputs, self.functions = [], [], [], []
        self.feeds, self.expected, self.labels = {}, {}, {}

    def normal(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def input(self, values):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(values)
        return name

    def name_of(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        values = np.asarray(operand)
        if values.dtype == np.float64 and not isinstance(operand, np.ndarray):
            values = values.astype(np.float32)
        self.weights.append(onnx.numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, kind, /, *operands, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
        inputs = [self.name_of(operand) for operand in operands]
        self.nodes.append(onnx.helper.make_node(kind, inputs, names, f"n{len(self.nodes)}", **attributes))
        self.labels.update(dict.fromkeys(names, f"{kind} {attributes}"[:400]))
        return names[0] if outputs == 1 else names

    def __getattr__(self, kind):
        return lambda *operands, **attributes: self.node(kind, *operands, **attributes)

    def output(self, *names, dtype=np.float32, expected=None):
        """With no `expected`, ONNX Runtime is the oracle."""
        for name in names:
            kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype if expected is None else expected.dtype))
            self.outputs.append(onnx.helper.make_tensor_value_info(name, kind, None))
            if expected is not None:
                self.expected[name] = expected

    def model(self):
        inputs = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)
            for name, values in self.feeds.items()
        ]
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [onnx.helper.make_opsetid("", self.opset)] + [onnx.helper.make_opsetid(name, 1) for name in domains]
        graph = onnx.helper.make_graph(self.nodes, "sketch", inputs, self.outputs, self.weights)
        return onnx.helper.make_model(graph, opset_imports=opsets, functions=self.functions, ir_version=10)

    def check(self, devices=DEVICES, **tolerances):
        model = self.model()
        names = [output.name for output in self.outputs]
        assert names
        expected = dict(self.expected)
        if len(expected) < len(names):
            expected = dict(zip(names, run_onnxruntime(model, self.feeds), strict=True)) | expected
        for device in devices:
            for name, actual in zip(names, run(model, self.feeds, device), strict=True):
                assert_same(actual, expected[name], what=f"{device}: {name} = {self.labels.get(name)}", **tolerances)
