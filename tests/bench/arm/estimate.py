#!/usr/bin/env python3
"""Counts the instructions of one inference on emulated Arm cores, and estimates its cycles, beside those of peers.

docs/performance.md has the set-up, the method and how far to trust it.
"""

import argparse
import os
import re
import shlex
from collections import Counter
from pathlib import Path
from statistics import geometric_mean

from recording import CORES, Block, Engine, Trace, armature, build, read_trace, record
from timing import kept_cycles

KINDS = {
    "multiplies": re.compile(r"(fml[as]|fmul|ml[as]|mul|[su]dot|[su]ml[as]l2?|[su]mull2?) v"),
    "vector stack traffic": re.compile(r"(ld|st)\w+ (\{|[qd]\d).*\[sp"),
    "scalar": re.compile(r"(?!.*\b[vqd]\d)"),
}
ANY = re.compile("")


def instruction_count(blocks: list[Block], kind: re.Pattern[str] = ANY) -> int:
    return sum(block.count * sum(1 for text in block.instructions if kind.match(text)) for block in blocks)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_functions(title: str, trace: Trace, cycles: dict[int, float], top: int) -> None:
    spent = Counter()
    for address, block in trace.blocks.items():
        spent[block.function] += cycles[address]
    print_header(title, "M cycles", "share", "M instructions", *KINDS)
    for function, taken in spent.most_common(top):
        blocks = [block for block in trace.blocks.values() if block.function == function]
        total = instruction_count(blocks)
        shares = [f"{instruction_count(blocks, kind) / total:.0%}" for kind in KINDS.values()]
        print_row(function[:90], f"{taken / 1e6:.2f}", f"{taken / spent.total():.0%}", f"{total / 1e6:.2f}", *shares)


def list_engines(model: Path, options: argparse.Namespace) -> list[Engine]:
    half = ["--half"] if options.half else []
    engines = [armature(options.armature, model, *half)]
    files = {file.suffix: str(file.resolve()) for file in (options.twin, model) if file}
    for name, suffix in (("onnxruntime", ".onnx"), ("litert", ".tflite")):
        # ONNX Runtime has no switch for float16.
        if (library := getattr(options, name)) and suffix in files and (name == "litert" or not half):
            driver = build("aarch64-linux-gnu-g++", f"peer_{name}")
            engines.append(Engine(name, [driver, library, files[suffix], *half]))
    for other in options.other:
        name, command = other.split("=", 1)
        engines.append(Engine(name, shlex.split(command)))
    return engines


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("armature", type=Path, help="an arm64 armature-model that has its symbols")
    parser.add_argument("models", type=Path, nargs="+", help=".onnx or .tflite files with fixed shapes")
    parser.add_argument("--sysroot", type=Path, default=os.environ.get("ARMATURE_SYSROOT"), help="$ARMATURE_SYSROOT")
    parser.add_argument("--onnxruntime", type=os.path.abspath, help="an arm64 libonnxruntime.so")
    parser.add_argument("--litert", type=os.path.abspath, help="an arm64 libLiteRt.so")
    parser.add_argument("--twin", type=Path, help="the same network in the other format, for the other peer")
    parser.add_argument("--other", action="append", default=[], metavar="NAME=COMMAND", help="a driver of your own")
    parser.add_argument("--cores", nargs="+", choices=CORES, default=list(CORES))
    parser.add_argument("--half", action="store_true", help="compute in float16")
    parser.add_argument("--mca-only", action="store_true", help="use llvm-mca for the in-order cores too")
    parser.add_argument("--top", type=int, default=0, help="list this many of the busiest functions")
    parser.add_argument("--explain", nargs="*", default=["armature"], metavar="ENGINE", help="whose functions to list")
    options = parser.parse_args()
    if options.sysroot is None:
        parser.error("give --sysroot, or set ARMATURE_SYSROOT")
    if len(options.models) > 1 and (options.twin or options.other):
        parser.error("--twin and --other go with one model")
    return options


def compare(model: Path, options: argparse.Namespace) -> dict[str, float]:
    """Prints a model's tables, and returns our cycles over the faster peer's for each core."""
    engines, profiles, ratios = list_engines(model, options), [], {}
    print_header(model.name, "engine", "M instructions", "M cycles", "ours over it: instructions", "cycles")
    for name in options.cores:
        ours = None
        for engine in engines:
            recording = record(engine, CORES[name], options.sysroot)
            trace = read_trace(recording)
            cycles = kept_cycles(recording, trace, CORES[name], options.mca_only)
            totals = (instruction_count(list(trace.blocks.values())), sum(cycles.values()))
            if ours:
                ratios[name] = max(ratios.get(name, 0), ours[1] / totals[1])
            ours = ours or totals
            over = [f"{our / their:.2f}" for our, their in zip(ours, totals, strict=True)]
            print_row(name, engine.name, *(f"{total / 1e6:.3f}" for total in totals), *over)
            if engine.name in options.explain and options.top > 0:
                profiles.append((f"{engine.name} on {name}", trace, cycles))
    for profile in profiles:
        print_functions(*profile, options.top)
    return ratios


def main() -> None:
    options = parse_options()
    compared = {model.name: ratios for model in options.models if (ratios := compare(model, options))}
    if len(compared) > 1:
        means = {core: geometric_mean(ratios[core] for ratios in compared.values()) for core in options.cores}
        print_header("estimated cycles over the faster peer's", *options.cores)
        for name, ratios in (compared | {"**geometric mean**": means}).items():
            print_row(name, *(f"{ratios[core]:.2f}" for core in options.cores))


if __name__ == "__main__":
    main()
