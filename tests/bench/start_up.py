#!/usr/bin/env python3
"""Measures the CPU time that the server takes until a hundred small models are ready, and a thousand."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from measure_server import cpu_seconds
from system import clients
from system.serving import Server
from table import Table

COUNTS = 0, 100, 1000
MOST_GROWTH = 12


def seconds_until_ready(count, short_form, repeats):
    with tempfile.TemporaryDirectory() as scratch:
        folder, contents, seconds = Path(scratch), clients.adder(), []
        for number in range(count):
            if short_form:
                (folder / f"m{number}.onnx").write_bytes(contents)
            else:
                clients.install(folder, f"m{number}", contents, "max_batch_size: 8")
        for _ in range(repeats):
            with Server(folder, folder / ".log", "--repository-poll-secs=600") as server:
                seconds.append(cpu_seconds(server.process))
                assert [row["state"] for row in server.index().values()] == ["READY"] * count
        return statistics.median(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    table = Table("CPU seconds until ready", *(f"{count} models" for count in COUNTS), "1000 / 100", "less start-up")
    growths = []
    for form, short_form in ("NAME.onnx", True), ("NAME/1/model.onnx and a config", False):
        none, hundred, thousand = (seconds_until_ready(count, short_form, repeats) for count in COUNTS)
        growths.append(thousand / hundred)
        table.row(form, none, hundred, thousand, growths[-1], (thousand - none) / (hundred - none))
    return max(growths) > MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main())
