"""Armature outside its checkout: `cmake --install`, find_package and the Debian package."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest
from bundled import check_upscales
from processes import BUILD, ROOT, background, free_port, output_of, wait_for

CONSUMER = """
cmake_minimum_required(VERSION 3.25)
project(Consumer CXX)
find_package(Armature 0.1 REQUIRED COMPONENTS {component})
file(GLOB sources *.cc)
add_executable(consumer ${{sources}})
target_link_libraries(consumer PRIVATE Armature::{component})
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, to show that nothing holds its path."""
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "second")


def build_consumer(component, prefix, folder):
    """A program that checks its own results, and fails if one is wrong."""
    shutil.copy(ROOT / "tests" / "promises" / f"{component}_user.cc", folder)
    (folder / "CMakeLists.txt").write_text(CONSUMER.format(component=component))
    for _ in range(2):  # What the first run leaves in the cache must not break the second.
        output_of("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", folder / "build")
    return folder / "build" / "consumer"


@contextmanager
def serving(prefix, folder, *more_flags):
    port = free_port()
    flags = (f"--model-repository={prefix}/share/armature/models", "--http-port=0", "--metrics-port=0", *more_flags)
    with background([prefix / "bin" / "armature-server", *flags, f"--grpc-port={port}"], folder / "log"):
        url = f"127.0.0.1:{port}"
        wait_for(lambda: output_of(prefix / "bin" / "armature", "ready", "upscale", "--url", url) == "")
        yield url


def test_another_project_uses_the_engine_without_grpc(prefix, tmp_path):
    program = build_consumer("engine", prefix, tmp_path)
    output_of(program, tmp_path)
    assert "grpc" not in output_of("ldd", program)


def test_another_project_calls_the_installed_server(prefix, tmp_path):
    program = build_consumer("client", prefix, tmp_path)
    with serving(prefix, tmp_path, "--model-control-mode=explicit", "--load-model=upscale") as url:
        output_of(program, url)


@pytest.mark.skipif(not (shutil.which("dpkg-shlibdeps") and shutil.which("file")), reason="needs dpkg-dev and file")
def test_debian_package_serves_the_bundled_model(tmp_path):
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("armature_*.deb")
    assert "libgrpc++" in output_of("dpkg-deb", "--field", package, "Depends")
    output_of("dpkg-deb", "--extract", package, tmp_path / "root")
    prefix = tmp_path / "root" / "usr"
    assert (prefix / "lib" / "systemd" / "system" / "armature.service").exists()
    with serving(prefix, tmp_path) as url:
        check_upscales(prefix / "bin" / "armature", url, tmp_path)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(tmp_path):
    unit = (ROOT / "deploy" / "debian" / "armature.service").read_text()
    (tmp_path / "armature.service").write_text(unit.replace("/usr/bin/", f"{BUILD}/"))
    command = ["systemd-analyze", "verify", tmp_path / "armature.service"]
    assert "armature.service" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
