"""Counts the last-level cache misses of one warm inference on one thread, with Cachegrind's model of a Pi 4's caches.

Callgrind runs that model, since it can write its counts at a call. As a program, this file runs a peer under it.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import peers
from speed import call
from table import Table
from workload import Workload

# Bytes, ways and bytes in a line.
CACHES = ["--I1=49152,3,64", "--D1=32768,2,64", "--LL=1048576,16,64"]
CALLS = 3


def misses(marker, command):
    """Of data, from the second entry of the function `marker` to the third."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--tool=callgrind", "--cache-sim=yes", f"--dump-before={marker}", f"--callgrind-out-file={folder}/out"]
        call(["valgrind", *flags, *CACHES, *command])
        dump = Path(folder, f"out.{CALLS}").read_text()
    events, totals = (re.search(rf"^{name}: (.*)", dump, re.MULTILINE)[1].split() for name in ("events", "totals"))
    return sum(int(total) for event, total in zip(events, totals, strict=False) if event in ("DLmr", "DLmw"))


def compare(workloads, options):
    table = Table("thousands of misses", "armature", "peer", "its", "ratio")
    for workload in workloads:
        bench = [options.tool, "bench", workload.path, "--threads", 1, "--seconds", 0, *workload.shape_flags()]
        ours = misses("armature::Executor::Run(*", bench)
        path = workload.with_constant_weights(options.scratch)
        for name in options.peers:
            if peers.SUFFIXES[name] == path.suffix:
                theirs = misses("getppid", [sys.executable, __file__, name, path])
                table.row(path.name, ours / 1000, name, theirs / 1000, ours / theirs)


if __name__ == "__main__":
    model = Path(sys.argv[2])
    run = peers.LOADERS[sys.argv[1]](model, Workload.of(model, {}).inputs, 1)
    for _ in range(CALLS):
        os.getppid()
        run()
