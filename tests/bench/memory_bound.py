#!/usr/bin/env python3
"""Runs each load of tests/system/pressure.py on a fresh server, then all at once, and prints a Markdown table.

It fails if the process outgrows its budget, keeps memory when idle, or refuses the well-behaved client. The last
rows are what Debian's gRPC hides from the budget. Its own quota bounds all but the very last, and may end any client's
call to do so. What it cannot keep is only reported.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from system import pressure  # noqa: E402
from system.clients import grpc, request  # noqa: E402
from system.serving import Server  # noqa: E402
from table import Table  # noqa: E402

ALL_AT_ONCE_MIB = 409
SOCKET = ".socket"
MODEL_READY = "/inference.GRPCInferenceService/ModelReady"


def unix_socket(server, until):
    """12 gRPC clients of 24 MiB on the Unix socket"""
    sent = pressure.message("add", 1, 6 * pressure.MIB)
    return pressure.grpc_crowd(server, 12, sent, until, address=f"unix:{server.folder / SOCKET}")


def oversized_on_unix_socket(server, until):
    """a gRPC message of 200 MiB on the Unix socket"""
    sent = pressure.message("add", 1, 50 * pressure.MIB)
    return pressure.grpc_crowd(server, 1, sent, until, address=f"unix:{server.folder / SOCKET}")


def oversized_other_call(server, until):
    """a message of 200 MiB to `ModelReady`"""
    sent = pressure.message("add", 1, 50 * pressure.MIB)
    with pressure.channel(server) as connected:
        return pressure.crowd(1, lambda _: pressure.call(connected, sent, MODEL_READY), until)


def compressed_message(server, until):
    """a gRPC message of 200 MiB of zeros, with gzip"""
    sent = request("add", np.zeros((1, 50 * pressure.MIB), np.float32)).SerializeToString()
    with pressure.channel(server) as connected:
        return pressure.crowd(1, lambda _: pressure.call(connected, sent, compression=grpc.Compression.Gzip), until)


# Each with its budget in MiB.
UNCHARGED = {unix_socket: 204, oversized_on_unix_socket: 64, oversized_other_call: 64, compressed_message: 64}


def tally(outcomes):
    return ", ".join(f"{count} {name}" for name, count in outcomes.most_common())


def measure(table, title, loads, budget_mib, seconds, idle_seconds):
    with tempfile.TemporaryDirectory() as scratch:
        pressure.install_models(Path(scratch))
        flags = f"--memory-budget-bytes={budget_mib}MiB", f"--grpc-socket={scratch}/{SOCKET}"
        with Server(scratch, Path(scratch, ".log"), *flags) as server:
            trial = pressure.run(server, loads, seconds)
            time.sleep(idle_seconds)
            kept = pressure.resident_mib(server) - trial.start_mib
    ratio = trial.peak_mib / budget_mib
    memory = (budget_mib, round(trial.peak_mib), f"{ratio:.2f}", round(kept))
    table.row(title, *memory, tally(trial.outcomes), tally(trial.probes), round(1000 * trial.slowest_probe_seconds))
    bounded = ratio <= pressure.PEAK_RATIO or compressed_message in loads
    answered = set(trial.probes) == {"OK"} or loads[0] in UNCHARGED
    return bounded and answered and kept <= pressure.IDLE_MIB


def rows_of(budgets):
    return {load.__name__: (load.__doc__, [load], mib) for load, mib in budgets.items()}


if __name__ == "__main__":
    rows = rows_of(pressure.LOADS) | {"all": ("all at once", list(pressure.LOADS), ALL_AT_ONCE_MIB)}
    rows |= rows_of(UNCHARGED)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loads", nargs="+", choices=rows, default=list(rows))
    parser.add_argument("--seconds", type=float, default=60, help="of each row")
    parser.add_argument("--idle-seconds", type=float, default=15, help="before the idle server is measured")
    given = parser.parse_args()
    results = Table("load", "budget MiB", "peak MiB", "ratio", "idle +MiB", "its requests", "small ones", "slowest ms")
    broken = {name for name in given.loads if not measure(results, *rows[name], given.seconds, given.idle_seconds)}
    sys.exit(f"the bound did not hold: {sorted(broken)}" if broken else 0)
