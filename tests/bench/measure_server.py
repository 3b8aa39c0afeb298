#!/usr/bin/env python3
"""Measures what the server adds to the engine, idle and under load, and prints Markdown tables.

It needs the speed suite (export_models.py) and, for `overhead`, the build target echo-server.
"""

import argparse
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from processes import BUILD, background, free_port, output_of  # noqa: E402
from system import clients  # noqa: E402
from system.serving import Server  # noqa: E402
from table import Table  # noqa: E402

SUITE = Path(os.environ.get("ARMATURE_MODELS_DIR", BUILD / "models")) / "suite"
PICTURE = "input=1,3,224,224"
TINY = "x=1,4"
CLIENTS = 16
OVERLOAD = 5


def cpu_seconds(process):
    """Of all its threads, from the scheduler's own nanosecond counts."""
    return time.clock_gettime((~process.pid << 3) | 2)


def resident_mib(server):
    return server.metric("process_resident_memory_bytes") / 2**20


def bench(address, model, shape, seconds, *flags, before=()):
    command = [BUILD / "armature", "--url", address, *before, "bench", model, "--shape", shape, "--json"]
    return json.loads(output_of(*command, "--seconds", seconds, *flags))[0]


@contextmanager
def serving(model, *flags):
    with tempfile.TemporaryDirectory() as scratch:
        contents = clients.adder() if model == "tiny" else (SUITE / f"{model}.onnx").read_bytes()
        Path(scratch, f"{model}.onnx").write_bytes(contents)
        with Server(scratch, Path(scratch, ".log"), *flags) as server:
            yield server


def cpu_per_request(process, address, model, shape, seconds):
    before = cpu_seconds(process)
    answers = bench(address, model, shape, seconds, "--concurrency", CLIENTS)["answers"]
    return 1000 * (cpu_seconds(process) - before) / answers


def engine_cpu_per_run(model, shape, seconds):
    """The mean time of a run on one thread, less the share of it in which other processes had the core."""
    command = [BUILD / "armature-model", "bench", SUITE / f"{model}.onnx", "--threads", 1, "--shape", shape, "--json"]
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    runs = json.loads(output_of(*command, "--seconds", seconds))["runs"]
    after, elapsed = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic() - start
    share = (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / elapsed
    return 1000 * share * seconds / runs


def idle(options):
    table = Table("idle with mobilenet_v2", "ready after ms", "resident MiB", "% of a core")
    for devices in "--devices=cpu", "--devices=auto":
        with serving("mobilenet_v2", devices) as server:
            time.sleep(1)
            before = cpu_seconds(server.process)
            time.sleep(options.seconds)
            share = (cpu_seconds(server.process) - before) / options.seconds
            table.row(devices, 1000 * server.seconds_to_ready, resident_mib(server), 100 * share)


def overhead(options):
    table = Table(f"CPU time a request, {CLIENTS} clients", "server ms", "baseline ms", "ratio")

    def compare(name, ours, baseline):
        ours()
        pairs = [(ours(), baseline()) for _ in range(options.rounds)]
        medians = (statistics.median(side) for side in zip(*pairs, strict=True))
        table.row(name, *medians, statistics.median(a / b for a, b in pairs))

    with serving("mobilenet_v2") as server:
        compare(
            "mobilenet_v2 / one-thread engine",
            lambda: cpu_per_request(server.process, server.grpc, "mobilenet_v2", PICTURE, options.seconds),
            lambda: engine_cpu_per_run("mobilenet_v2", PICTURE, options.seconds),
        )
    address = f"127.0.0.1:{free_port()}"
    with serving("tiny") as server, background([BUILD / "echo-server", address], os.devnull) as echo:
        compare(
            "one Add / gRPC echo",
            lambda: cpu_per_request(server.process, server.grpc, "tiny", TINY, options.seconds),
            lambda: cpu_per_request(echo, address, "tiny", TINY, options.seconds),
        )


def overload(options):
    """One compute thread and a heavy model, so that on a small machine the load generator has a core too."""
    model = "resnet50"
    picture = clients.tensors(input=clients.random_array(1, 3, 224, 224))
    with serving(model, "--threads=1") as server, clients.connect(server) as client, ThreadPoolExecutor() as pool:
        expected = client.infer(model, picture).as_numpy("output")
        peak = max(bench(server.grpc, model, PICTURE, 3, "--concurrency", n)["throughput"] for n in (2, 4, CLIENTS))
        arguments = (server.grpc, model, PICTURE, options.seconds, "--rate", OVERLOAD * peak)
        flood = pool.submit(bench, *arguments, before=["--timeout-secs", options.deadline])
        probes, memory, checks = [], [], []
        while not flood.done():
            start = time.perf_counter()
            assert client.is_server_ready() and server.rest("/v2/health/ready")[0] == 200
            probes.append(time.perf_counter() - start)
            memory.append(resident_mib(server))
            if len(probes) % 20 == 0:
                checks.append(pool.submit(client.infer, model, picture, priority=1))
            time.sleep(0.1)
        for check in checks:
            clients.assert_close(check.result().as_numpy("output"), expected, 1e-5)
    result, half = flood.result(), len(memory) // 2
    goodput = result["throughput"] + len(checks) / result["seconds"]
    table = Table(f"{OVERLOAD}x capacity", "peak/s", "goodput/s", "early MiB", "late MiB", "worst probe ms", "checked")
    table.row(model, peak, goodput, max(memory[:half]), max(memory[half:]), 1000 * max(probes), len(checks))
    print(f"refusals: {result['errors']}")


if __name__ == "__main__":
    measurements = {function.__name__: function for function in (idle, overhead, overload)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", nargs="+", choices=measurements)
    parser.add_argument("--seconds", type=float, default=5, help="of each timed run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--deadline", type=float, default=600, help="seconds, of each request in `overload`")
    given = parser.parse_args()
    for measurement in given.measurements:
        measurements[measurement](given)
