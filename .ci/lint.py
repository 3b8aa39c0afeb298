#!/usr/bin/env python3
"""Runs clang-format, clang-tidy, ruff, mypy and shellcheck on the named files and folders, or on the whole tree.

clang-tidy needs a configured build/, and reads Arm-only files through build-arm64/ if that is there. It is slow, so a
file that has passed is not read again until it, a header it includes, its flags or the settings change.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "armature", "clang-tidy")
# The compiler has its own say on warnings, and clang does not know all of GCC's. Only clang checks lock annotations.
CLANG_TIDY = ["clang-tidy", "--quiet", "--extra-arg=-Wno-everything", "--extra-arg=-Wthread-safety"]
UNKNOWN_TO_CLANG = " -fno-peephole2"


@dataclass
class Source:
    """What the compiler is given (a C++ file, or one that includes several) and the commands of one build for it."""

    path: str
    build: Path
    commands: list[str] = field(default_factory=list)


def output_of(command: list[str], folder: Path = ROOT) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def members(unit: Path) -> list[Path]:
    if unit.parent.name != "Unity":
        return [unit]
    return [Path(name) for name in re.findall(r'#include "(.*)"', unit.read_text())]


def compiled_sources() -> dict[Path, Source]:
    """By each file of the project."""
    sources: dict[Path, Source] = {}
    for build in (ROOT / "build", ROOT / "build-arm64"):
        database = build / "compile_commands.json"
        for entry in json.loads(database.read_text()) if database.exists() else []:
            new = Source(entry["file"], build)
            source, *_ = [sources.setdefault(member, new) for member in members(Path(entry["file"]))]
            if (source.path, source.build) == (new.path, build):
                source.commands.append(entry["command"])
    return sources


@functools.cache
def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"")).hexdigest()


@functools.cache
def settings() -> str:
    version = output_of(["clang-tidy", "--version"]).strip().splitlines()[0]
    return f"{version} {CLANG_TIDY} {file_digest(ROOT / '.clang-tidy')}"


def fingerprint(source: Source) -> str:
    """Covers all that clang-tidy reads, but not where the checkout lies."""
    parts = [settings()]
    for command in source.commands:
        words = shlex.split(command)
        del words[words.index("-o") : words.index("-o") + 2]
        _target, *included = shlex.split(output_of([*words, "-M"], source.build).replace("\\\n", " "))
        parts += [command.replace(str(ROOT), ""), *(file_digest(source.build / name) for name in included)]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def tidy(source: Source) -> bool:
    record = PASSES / fingerprint(source)
    if record.exists():
        return True
    commands = [command.replace(UNKNOWN_TO_CLANG, "") for command in source.commands]
    database = [{"directory": str(source.build), "file": source.path, "command": command} for command in commands]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "compile_commands.json").write_text(json.dumps(database))
        done = subprocess.run([*CLANG_TIDY, "-p", folder, source.path], capture_output=True, text=True, check=False)
    if done.returncode == 0:
        record.touch()
    else:
        print(done.stdout, done.stderr, flush=True)
    return done.returncode == 0


def tidy_all(files: list[str]) -> bool:
    known = compiled_sources()
    names = [name for name in files if name.endswith(".cc")]
    if names and not known:
        sys.exit("clang-tidy needs a configured build: run `cmake --preset develop`")
    for name in names:
        if ROOT / name not in known:
            print(f"clang-tidy skips {name}, which no configured build compiles")
    PASSES.mkdir(parents=True, exist_ok=True)
    units = {known[ROOT / name].path: known[ROOT / name] for name in names if ROOT / name in known}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(tidy, units.values())))


def main() -> None:
    wanted = [str(Path(name).resolve()) for name in sys.argv[1:]]
    listed = output_of(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *wanted])
    files = [name for name in listed.split("\0") if (ROOT / name).is_file()]
    python = [name for name in files if name.endswith(".py")]
    checks = [
        (["clang-format", "--dry-run", "--Werror"], [name for name in files if name.endswith((".h", ".cc"))]),
        (["ruff", "check", "--quiet"], python),
        (["ruff", "format", "--check", "--quiet"], python),
        (["mypy", "--no-error-summary"], [name for name in python if not name.startswith("tests/")]),
        (["shellcheck"], [name for name in files if name.endswith(".sh") or name == ".ci/run"]),
    ]
    failed = [tool[0] for tool, names in checks if names and subprocess.call([*tool, *names], cwd=ROOT) != 0]
    if not tidy_all(files):
        failed.append("clang-tidy")
    if failed:
        sys.exit(f"lint failed: {', '.join(failed)}")
    print(f"lint passed on {len(files)} files")


if __name__ == "__main__":
    main()
