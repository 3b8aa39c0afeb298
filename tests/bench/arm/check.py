#!/usr/bin/env python3
"""Fails if a hot NEON loop spills registers, or if a small network takes more instructions than it used to.

The counts are in limits.json, and hold for Debian 12's cross-compiler. After a change that lowers them, or that is
worth its cost, run with --update.
"""

import argparse
import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from recording import CORES, HERE, armature, count_instructions, counter, record
from spills import spilling_functions

LIMITS = HERE / "limits.json"
# Counts are exact, but for what the C library and the executor do around the kernels.
ALLOWED_RISE = 1.02
SIDE = 48
# Output channels, filter size, stride and whether it is depthwise: a first layer, dense 3x3s and inverted residuals.
LAYERS = [
    (32, 3, 2, False),
    (32, 3, 1, False),
    (16, 3, 1, False),
    (64, 1, 1, False),
    (64, 3, 1, True),
    (16, 1, 1, False),
    (96, 1, 1, False),
    (96, 3, 2, True),
    (24, 1, 1, False),
    (72, 1, 1, False),
    (72, 5, 1, True),
    (24, 1, 1, False),
]
# Which cores run each network. The float kernels do not depend on dot products.
RUNS = {"int8": ("a53", "a55", "a72", "a76"), "float32": ("a53", "a76")}


def save_network(file: Path, quantized: bool) -> None:
    random, nodes, constants = np.random.default_rng(0), [], []

    def constant(value: np.ndarray | np.generic) -> str:
        constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(constants)}"))
        return constants[-1].name

    def add(operator: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def activation(value: str, rectified: bool) -> str:
        if not quantized:
            return add("Relu", value) if rectified else value
        encoding = constant(np.float32(0.02)), constant(np.int8(-128 if rectified else 3))
        return add("DequantizeLinear", add("QuantizeLinear", value, *encoding), *encoding)

    value, channels, skipped = activation("x", False), 3, {}
    for outputs, size, stride, depthwise in LAYERS:
        shape = (outputs, 1 if depthwise else channels, size, size)
        steps, scale = random.integers(-127, 128, shape, np.int8), np.float32(0.01 / np.sqrt(np.prod(shape[1:])))
        weights = add("DequantizeLinear", constant(steps), constant(scale)) if quantized else constant(steps * scale)
        window = {"strides": [stride] * 2, "pads": [size // 2] * 4, "group": outputs if depthwise else 1}
        projects = outputs < channels
        value, channels = activation(add("Conv", value, weights, **window), not projects), outputs
        if projects and outputs in skipped:
            value = activation(add("Add", value, skipped[outputs]), False)
        skipped[outputs] = value
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, SIDE, SIDE])
    y = helper.make_tensor_value_info(value, TensorProto.FLOAT, [1, channels, SIDE // 4, SIDE // 4])
    graph = helper.make_graph(nodes, "small", [x], [y], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), file)


def count_networks(program: Path, sysroot: Path) -> dict[str, int]:
    counter()  # Before the threads all build it.
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        recordings = {}
        for kind, cores in RUNS.items():
            model = Path(folder, f"{kind}.onnx")
            save_network(model, kind == "int8")
            for core in cores:
                recordings[f"{kind} on {core}"] = pool.submit(record, armature(program, model), CORES[core], sysroot)
        counts = {name: count_instructions(file.result()) for name, file in recordings.items()}
    for file in recordings.values():
        file.result().unlink()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build-arm64"), help="with armature-model built in it")
    parser.add_argument("--sysroot", type=Path, default=os.environ.get("ARMATURE_SYSROOT"), help="$ARMATURE_SYSROOT")
    parser.add_argument("--update", action="store_true", help="make today's figures the limits")
    options = parser.parse_args()
    if options.sysroot is None:
        parser.error("give --sysroot, or set ARMATURE_SYSROOT")

    spills = spilling_functions(options.build)
    counts = count_networks(options.build / "armature-model", options.sysroot)
    if options.update:
        LIMITS.write_text(json.dumps(counts, indent=2) + "\n")
    limits, faults = json.loads(LIMITS.read_text()), []
    for name, count in counts.items():
        limit = limits[name]
        print(f"{name}: {count} instructions, {count / limit:.3f} of the limit")
        if count > limit * ALLOWED_RISE:
            faults.append(f"{name} takes {count} instructions, up from {limit}")
    for name, count in spills.items():
        faults.append(f"the busiest loop of {name} moves vectors to or from the stack {count} times")
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
