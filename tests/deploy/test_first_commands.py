"""What deploy/run.sh, CMake and tests/run.sh say on a machine that lacks something."""

import os
import platform
import shutil
import subprocess
import sys
import zipfile

from processes import ROOT, output_of


def run(*command, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def check_asks_for_64_bits(done):
    assert done.returncode == 1
    assert "install a 64-bit OS, such as Raspberry Pi OS (64-bit)" in " ".join(done.stderr.split())


def test_a_32_bit_system_stops_before_anything_is_installed(tmp_path):
    """As on 32-bit Raspberry Pi OS, the kernel is a 64-bit one."""
    scripts = {"getconf": "echo 32", "uname": "echo aarch64", "dpkg-query": "exit 1"}
    scripts |= dict.fromkeys(("apt-get", "sudo", "cmake"), f"touch {tmp_path}/went-on; exit 1")
    for name, text in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    check_asks_for_64_bits(run(ROOT / "deploy" / "run.sh", "--once", PATH=f"{tmp_path}:{os.environ['PATH']}"))
    assert not (tmp_path / "went-on").exists()


def test_a_32_bit_compiler_stops_at_configure_time(tmp_path):
    flag = "-mabi=ilp32" if platform.machine() == "aarch64" else "-m32"
    without_linking = "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY"
    check_asks_for_64_bits(run("cmake", "-S", ROOT, "-B", tmp_path, without_linking, CFLAGS=flag, CXXFLAGS=flag))


def write_empty_wheel(folder, name):
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")


def test_a_peer_without_a_wheel_is_named_and_the_others_are_installed(tmp_path):
    script = shutil.copy(ROOT / "tests" / "peers.sh", tmp_path)
    (tmp_path / "requirements.txt").write_text("# A comment.\nnumpy==1\npytest==1\n")
    offline = {"XDG_CACHE_HOME": tmp_path, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path}
    own_python = tmp_path / "armature" / "venv" / "bin" / "python"

    write_empty_wheel(tmp_path, "pytest")
    done = run(script, **offline)
    assert (done.returncode, done.stdout) == (0, "/usr/bin/python3\n")
    assert done.stderr.startswith("Could not install numpy==1, so")
    output_of(own_python, "-c", "import pytest")

    write_empty_wheel(tmp_path, "numpy")
    done = run(script, **offline)
    assert (done.stdout, done.stderr) == (f"{own_python}\n", "")


def test_one_line_says_what_the_skipped_tests_need(tmp_path):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_peer.py").write_text("import pytest\npytest.importorskip('absent.part')")
    (tmp_path / "test_others.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('why', ['needs /a/shared/b.onnx', 'needs ../shared', 'needs helm', 'n/a'])\n"
        "def test(why): pytest.skip(why)"
    )
    line = "Left out: the tests that need ../shared; helm; the Python package absent. See docs/testing.md."
    assert line in output_of(sys.executable, "-m", "pytest", "-q", cwd=tmp_path).splitlines()
