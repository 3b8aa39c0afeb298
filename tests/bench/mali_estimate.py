#!/usr/bin/env python3
"""Tables what Mesa's Mali compiler makes of the kernels that an untuned plan uses, on a G52 and a G57, without a Mali.

The Arm build of armature-model plans each model under qemu-aarch64, on Debian 13's Mesa and a made-up render node.
Nothing is executed, so all figures are static. Without arguments, the models are typical layers in float32, float16
and int8. Fails if a convolution, depthwise or matrix kernel spills.

  loop     instructions in the kernel's first innermost loop
  arith    the compiler's cycles for each instruction of the kernel once, on the busiest arithmetic unit
  memory   the same on the load/store unit
  threads  1 if the kernel needs more than 32 registers, which halves the threads that a core holds; otherwise 2
  spills   stores of registers to memory, or "array" if a private array lies there

A program of several kernels shows the worst of each. First:

  ARMATURE_SYSROOT=$(cmake/sysroot.sh arm64) cmake --preset arm64
  cmake --build build-arm64 --target armature-model mock_mali
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import onnx
from table import Table

ROOT = Path(__file__).resolve().parents[2]
GPUS = {"G52": "0x7212", "G57": "0x9093"}
MUST_NOT_SPILL = ("convolution", "depthwise", "matmul")
# Input channels, output channels, groups, window and stride, on 56 by 56 pixels.
LAYERS = [(3, 32, 1, 3, 2), (64, 64, 1, 3, 1), (64, 64, 1, 1, 1), (64, 64, 64, 3, 1), (64, 64, 64, 3, 2)]
LAYERS += [(64, 64, 64, 5, 1), (64, 64, 64, 7, 1)]


@dataclass
class Figures:
    loop: int
    arith: float
    memory: float
    threads: int
    spills: int | str


def typical_layers(quantized: bool) -> bytes:
    """Each layer has an input and an output of its own."""
    constants = {"scale": np.float32(0.1), "zero": np.int8(0)}
    inputs, outputs, lines = [], [], []

    def rounded(name: str) -> str:
        if not quantized:
            return name
        lines.append(
            f"{name}_q = QuantizeLinear({name}, scale, zero) {name}_r = DequantizeLinear({name}_q, scale, zero)"
        )
        return f"{name}_r"

    def add(operation: str, shapes: list[list[int]], *weights: str) -> None:
        names = [f"x{len(inputs) + i}" for i in range(len(shapes))]
        inputs.extend(f"float{shape} {name}" for shape, name in zip(shapes, names, strict=True))
        operands, result = ", ".join([*map(rounded, names), *weights]), f"y{len(outputs)}"
        lines.append(f"{result} = {operation}({operands})")
        outputs.append(f"float[{','.join('?' * len(shapes[0]))}] {rounded(result)}")

    def weights(*shape: int) -> str:
        name = f"w{len(constants)}"
        constants[name] = np.ones(shape, np.int8 if quantized else np.float32)
        lines.append(
            f"{name}_r = DequantizeLinear({name}, scale, zero)" if quantized else f"{name}_r = Identity({name})"
        )
        return f"{name}_r"

    for channels, filters, groups, side, stride in LAYERS:
        attributes = f"group={groups}, strides={[stride] * 2}, pads={[side // 2] * 4}"
        add(f"Conv<{attributes}>", [[1, channels, 56, 56]], weights(filters, channels // groups, side, side))
    add("MatMul", [[1, 1024]], weights(1024, 1000))
    for length in 128, 77:
        add("MatMul", [[8, length, length], [8, length, 64]])
    graph = f"layers ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(lines)} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    return bytes(model.SerializeToString())


def loop_instructions(dump: str) -> int:
    """From the last listing of a shader's blocks, each of which ends with its successors."""
    listing = "block0 {" + dump.rpartition("\nblock0 {")[2]
    blocks = re.findall(r"(block\d+) \{\n(.*?)\n\}(?: -> ((?:block\d+ )*))?", listing, re.DOTALL)
    names = [name for name, _, _ in blocks]
    for last, (_, _, successors) in enumerate(blocks):
        for first in (names.index(name) for name in successors.split() if name in names[: last + 1]):
            body = "\n".join(text for _, text, _ in blocks[first : last + 1])
            return len(re.findall(r"(?:= |^[\s*+]*)(?!NOP)[A-Z][A-Z_0-9]+", body, re.MULTILINE))
    return 0


def read_figures(summary: str, dump: str) -> Figures:
    numbers = {name: float(number) for number, name in re.findall(r"([\d.]+)(?::\d+)? (\w+)", summary)}
    return Figures(
        loop=loop_instructions(dump),
        arith=max(numbers.get(unit, 0) for unit in ("arith", "fma", "cvt", "sfu")),
        memory=max(numbers.get(unit, 0) for unit in ("ldst", "ls")),
        threads=int(numbers["threads"]),
        spills=int(numbers["spills"]) or ("array" if "@load_scratch" in dump else 0),
    )


def sysroot(*arguments: str) -> str:
    return subprocess.check_output([ROOT / "cmake/sysroot.sh", "arm64", *arguments], text=True).strip()


def compile_plan(build: Path, gpu: str, scratch: Path, arguments: list[object]) -> dict[str, Figures]:
    """The programs that were not in the cache under `scratch` yet."""
    mesa = sysroot("mesa")
    libraries = [f"{root}/{folder}/aarch64-linux-gnu" for root in (mesa, sysroot()) for folder in ("usr/lib", "lib")]
    command = ["qemu-aarch64", "-cpu", "cortex-a72", "-L", mesa, "-E", f"LD_LIBRARY_PATH={':'.join(libraries)}"]
    command += ["-E", f"LD_PRELOAD={build}/tests/bench/mali/libmock_mali.so"]
    # The unpacked packages have no /lib, where the program looks for its loader.
    command += [f"{mesa}/usr/lib/ld-linux-aarch64.so.1", f"{build}/armature-model", "inspect"]
    command += ["--device", "opencl", "--verbose", "--cache-dir", f"{scratch}/{gpu}", *map(str, arguments)]
    settings = {
        "MOCK_MALI_ID": GPUS[gpu],
        "OCL_ICD_VENDORS": "libRusticlOpenCL.so.1",
        "RUSTICL_ENABLE": "panfrost",
        "RUSTICL_FEATURES": os.environ.get("RUSTICL_FEATURES", "fp16"),
        "BIFROST_MESA_DEBUG": "shaders,shaderdb",
        # Mesa says nothing of a shader that its own cache has.
        "XDG_CACHE_HOME": str(scratch),
    }
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr[-3000:])
    dumps = iter(done.stdout.split("shader: MESA_SHADER_KERNEL\n")[1:])
    programs = {}
    for report in re.split(r"^compiling ", done.stderr, flags=re.MULTILINE)[1:]:
        kernels = [read_figures(summary, next(dumps)) for summary in re.findall(r"SHADER-DB: .*", report)]
        if kernels:
            loop, arith, memory, threads, spills = zip(*map(astuple, kernels), strict=True)
            worst = "array" if "array" in spills else max(spills)
            programs[report.partition("\n")[0]] = Figures(max(loop), max(arith), max(memory), min(threads), worst)
    return programs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, help="model files, in place of the typical layers")
    parser.add_argument("--half", action="store_true", help="plan those in half precision too")
    parser.add_argument("--build", type=Path, default=ROOT / "build-arm64", help="the Arm build")
    options = parser.parse_args()

    spilling = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        plans = [[model, *flags] for model in options.models for flags in [[], ["--half"]][: 1 + options.half]]
        if not plans:
            floats, bytes_ = scratch / "float.onnx", scratch / "int8.onnx"
            floats.write_bytes(typical_layers(quantized=False))
            bytes_.write_bytes(typical_layers(quantized=True))
            plans = [[floats], [floats, "--half"], [bytes_]]
        for gpu in GPUS:
            table = Table(f"Mali-{gpu}", "loop", "arith", "memory", "threads", "spills", "macros")
            for plan in plans:
                for program, figures in compile_plan(options.build.resolve(), gpu, scratch, plan).items():
                    file, _, macros = program.replace("-D", "").partition(" ")
                    table.row(file, *astuple(figures), macros)
                    if figures.spills and file.startswith(MUST_NOT_SPILL):
                        spilling.append(f"{gpu}: {program}")
    if spilling:
        sys.exit("These spill:\n" + "\n".join(spilling))


if __name__ == "__main__":
    main()
