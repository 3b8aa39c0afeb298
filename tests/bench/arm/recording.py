"""Runs a program on an emulated Arm core, and records which code one inference executes and how often."""

import hashlib
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORK = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "armature", "estimate").resolve()
WINDOWS = 400
TIME_LIMIT = ["timeout", "1800"]
ARMV8 = "fp asimd evtstrm crc32 cpuid"
ARMV82 = f"{ARMV8} atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"


@dataclass(frozen=True)
class Core:
    qemu: str
    part: int
    variant: int
    features: str
    mca: str
    width: int  # Instructions decoded in a cycle. Two means in order.


CORES = {
    "a53": Core("cortex-a53", 0xD03, 0, ARMV8, "cortex-a53", 2),
    # qemu 7.2 has no Cortex-A55. A Cortex-A76 has the same instructions, and the made-up files name the core.
    "a55": Core("cortex-a76", 0xD05, 2, ARMV82, "cortex-a55", 2),
    "a72": Core("cortex-a72", 0xD08, 0, ARMV8, "cortex-a72", 3),
    "a76": Core("cortex-a76", 0xD0B, 4, ARMV82, "neoverse-n1", 4),
}


@dataclass
class Engine:
    name: str
    command: list[str]
    marker: str = "OneInference"


def armature(program: Path, model: Path, *flags: str) -> Engine:
    command = [str(program.resolve()), "bench", str(model.resolve()), "--threads", "1", "--seconds", "0", *flags]
    return Engine("armature", command, marker="8armature8Executor3Run")


@dataclass
class Block:
    count: int
    function: str
    instructions: list[str]


@dataclass
class Trace:
    blocks: dict[int, Block]
    windows: list[list[int]]

    def path(self, window: list[int]) -> list[str]:
        return [text for address in window for text in self.blocks[address].instructions]


def output_of(command: list[str], text: str = "") -> str:
    result = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed: {result.stderr[:2000]}")
    return result.stdout


def build(compiler: str, name: str) -> str:
    source = HERE / f"{name}.cc"
    digest = hashlib.sha256(source.read_bytes() + (HERE / "peer.h").read_bytes()).hexdigest()[:16]
    program = WORK / f"{name}-{digest}"
    if not program.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        output_of([compiler, "-std=c++20", "-O2", str(source), "-o", str(program)])
    return str(program)


def counter() -> str:
    return build("g++", "count")


def make_root(root: Path, sysroot: Path, core: Core) -> None:
    """The sysroot, and the files by which engines recognise a board with four of this core."""
    cpus = "sys/devices/system/cpu"
    files = {"proc/cpuinfo": "", f"{cpus}/kernel_max": "255\n"}
    files |= {f"{cpus}/{name}": "0-3\n" for name in ("possible", "present", "online")}
    for cpu in range(4):
        files["proc/cpuinfo"] += (
            f"processor\t: {cpu}\nFeatures\t: {core.features}\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
            f"CPU variant\t: {core.variant:#x}\nCPU part\t: {core.part:#x}\nCPU revision\t: 0\n\n"
        )
        midr = 0x410F0000 | core.variant << 20 | core.part << 4
        files[f"{cpus}/cpu{cpu}/regs/identification/midr_el1"] = f"{midr:#018x}\n"
        topology = {"core_id": cpu, "thread_siblings_list": cpu, "core_cpus_list": cpu, "physical_package_id": 0}
        topology |= dict.fromkeys(("core_siblings_list", "package_cpus_list", "cluster_cpus_list"), "0-3")
        files |= {f"{cpus}/cpu{cpu}/topology/{name}": f"{value}\n" for name, value in topology.items()}
        # Empty, or qemu would show this machine's caches. Raspberry Pi kernels long had none of these files.
        for index in range(4):
            names = ("level", "type", "size", "shared_cpu_map", "shared_cpu_list")
            files |= {f"{cpus}/cpu{cpu}/cache/index{index}/{name}": "" for name in names}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for name in ("lib", "usr"):
        (root / name).symlink_to(sysroot.resolve() / name)


def record(engine: Engine, core: Core, sysroot: Path) -> Path:
    """The counter's description of one inference, which is kept until a file on the command line changes."""
    stamps = [os.stat(word).st_mtime_ns for word in engine.command if os.path.isfile(word)]
    key = hashlib.sha256(repr((engine.command, stamps, core, WINDOWS)).encode()).hexdigest()[:16]
    kept = WORK / f"{key}.trace"
    if kept.exists():
        return kept
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as messages:
        log = f"{folder}/log"
        make_root(Path(folder), sysroot, core)
        os.mkfifo(log)  # As a regular file, the log would take gigabytes.
        emulator = ["qemu-aarch64", "-cpu", core.qemu, "-L", folder, "-d", "in_asm,exec,nochain", "-D", log]
        # Armature would otherwise choose between its schedules by timing the emulator.
        emulator += ["-E", "ARMATURE_SCHEDULE=in-order"]
        counting = [*TIME_LIMIT, counter(), engine.marker, str(WINDOWS)]
        # qemu inherits a writing end, so the log ends with it even if it fails before opening the log itself.
        reader = os.open(log, os.O_RDONLY | os.O_NONBLOCK)
        writer = os.open(log, os.O_WRONLY)
        os.set_blocking(reader, True)
        command = [*TIME_LIMIT, *emulator, *engine.command]
        with subprocess.Popen(command, stdout=messages, stderr=messages, pass_fds=[writer]) as guest:
            os.close(writer)
            counted = subprocess.run(counting, stdin=reader, capture_output=True, text=True, check=False)
            os.close(reader)
            guest.terminate()
        if counted.returncode != 0:
            messages.seek(0)
            raise SystemExit(f"{engine.name}: {counted.stderr or 'out of time'}\n{messages.read()}")
    kept.write_text(counted.stdout)
    return kept


def count_instructions(file: Path) -> int:
    """Without the disassembler that read_trace needs."""
    lines = [line.split() for line in file.read_text().splitlines()]
    return sum(int(line[2]) * len(line[4:]) for line in lines if line[0] == "block")


def read_trace(file: Path) -> Trace:
    lines = [line.split() for line in file.read_text().splitlines()]
    rows = sorted((int(line[1], 16), int(line[2]), line[3], line[4:]) for line in lines if line[0] == "block")
    opcodes = list({opcode for row in rows for opcode in row[3]})
    encoded = "\n".join(" ".join(map(hex, bytes.fromhex(opcode)[::-1])) for opcode in opcodes)
    listing = output_of(["llvm-mc-19", "--disassemble", "-triple=aarch64", "-mcpu=cortex-a76"], encoded)
    texts = [" ".join(line.split("//")[0].split()) for line in listing.splitlines()]
    text_of = dict(zip(opcodes, [text for text in texts if text and not text.startswith(".")], strict=True))
    names = output_of(["c++filt", "--no-params"], "\n".join(row[2] for row in rows)).splitlines()
    blocks, start, end = {}, 0, 0
    for (address, count, _, code), name in zip(rows, names, strict=True):
        # Libraries have no symbols here, so each run of code that was executed stands for a function.
        start = address if address > end + 256 else start
        end = max(end, address + 4 * len(code))
        name = re.sub(r"armature::(kernels::)?|\(anonymous namespace\)::", "", name)
        blocks[address] = Block(count, f"code at {start:#x}" if name == "-" else name, [text_of[op] for op in code])
    windows = [[int(address, 16) for address in line[1:]] for line in lines if line[0] == "window"]
    return Trace(blocks, windows)
