"""The container images, built by build-image.sh. Each is a whole build, so they run only when asked for."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from bundled import SAMPLE, png_size
from processes import PATIENCE_SECONDS, ROOT, background, free_port, output_of, wait_for
from system.serving import fetch

MEMORY_LIMIT = 512 << 20
LARGEST_ARCHIVE = {"plain": 16e6, "mesa": 130e6}
RENDER_GROUP = 993


@dataclass
class Image:
    """An unpacked image, set to listen on free ports of the loopback interface."""

    root: Path
    config: dict
    grpc_port: int
    metrics_port: int

    @classmethod
    def build(cls, arch, variant, folder):
        if (arch if variant == "plain" else variant) not in os.environ.get("ARMATURE_TEST_IMAGES", "").split(","):
            pytest.skip("needs ARMATURE_TEST_IMAGES")
        archive = Path(output_of(ROOT / "deploy" / "container" / "build-image.sh", arch, variant).strip())
        assert archive.stat().st_size < LARGEST_ARCHIVE[variant]
        output_of("tar", "-xf", archive, "-C", folder)
        (manifest,) = json.loads((folder / "manifest.json").read_text())
        (folder / "rootfs").mkdir(mode=0o755)
        for layer in manifest["Layers"]:
            output_of("tar", "-xf", folder / layer, "-C", folder / "rootfs")
        description = json.loads((folder / manifest["Config"]).read_text())
        assert description["architecture"] == arch
        return cls(folder / "rootfs", description["config"], free_port(), free_port())

    @property
    def url(self):
        return f"127.0.0.1:{self.grpc_port}"

    def flags(self):
        ports = (f"--grpc-port={self.grpc_port}", f"--metrics-port={self.metrics_port}", "--http-port=0")
        return ["--host=127.0.0.1", *ports]

    def check_serves_a_stock_client(self):
        """Returns the metrics."""
        wait_for(lambda: fetch(f"http://127.0.0.1:{self.metrics_port}/v2/health/ready")[0] == 200)
        result = self.root.parent / "large.png"
        output_of(sys.executable, ROOT / "client" / "examples" / "upscale.py", self.url, SAMPLE, result)
        check_looks_like_the_sample(result)
        return fetch(f"http://127.0.0.1:{self.metrics_port}/metrics")[1].decode()


def check_looks_like_the_sample(large):
    from PIL import Image, ImageChops, ImageStat

    assert png_size(large) == (480, 320)
    difference = ImageChops.difference(Image.open(large).resize(png_size(SAMPLE)), Image.open(SAMPLE))
    assert max(ImageStat.Stat(difference).mean) < 2


def write_runtime_config(image, flags, environment, capabilities):
    """A read-only root, one CPU and a memory limit, on this machine's loopback interface."""
    output_of("runc", "spec", cwd=image.root.parent)
    path = image.root.parent / "config.json"
    spec = json.loads(path.read_text())
    uid, gid = map(int, image.config["User"].split(":"))
    variables = dict(entry.split("=", 1) for entry in image.config["Env"]) | {"ARMATURE_URL": image.url} | environment
    spec["root"]["readonly"] = True
    spec["process"].update(
        terminal=False,
        capabilities=dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
        user={"uid": uid, "gid": gid},
        args=[*image.config["Entrypoint"], *image.flags(), *flags],
        env=[f"{name}={value}" for name, value in variables.items()],
    )
    # As Docker makes them: a volume starts as a copy of the image's folder, and a device has the host's owner and mode.
    for volume in image.config.get("Volumes") or ():
        copy = shutil.copytree(f"{image.root}{volume}", f"{image.root.parent}{volume}")
        spec["mounts"].append({"destination": volume, "type": "bind", "source": copy, "options": ["bind"]})
    null_device = {"type": "c", "major": 1, "minor": 3}
    spec["linux"]["devices"] = [{"path": "/dev/dri/renderD128", "fileMode": 0o660, "gid": RENDER_GROUP, **null_device}]
    spec["linux"]["namespaces"].remove({"type": "network"})
    spec["linux"]["resources"].update(memory={"limit": MEMORY_LIMIT}, cpu={"quota": 100_000, "period": 100_000})
    path.write_text(json.dumps(spec))


def runc(image, command, *words):
    """The command line for the image's one container."""
    bundle = ("--bundle", image.root.parent) if command == "run" else ()
    return ["runc", "--root", image.root.parent / "state", command, *bundle, f"armature-test-{os.getpid()}", *words]


def serve_under_runc(image, device, flags=(), environment=None, capabilities=()):
    """Checks that `device` serves, unprivileged, and that it stops cleanly. Returns the metrics, log and groups."""
    write_runtime_config(image, flags, environment or {}, capabilities)
    log = image.root.parent / "log"
    with background(runc(image, "run"), log) as container:
        try:
            # The CPU answers until a GPU has passed its check and compiled the model.
            deadline, metrics = time.monotonic() + 4 * PATIENCE_SECONDS, ""
            while value_of(metrics, "armature_batch_size_count", f'device="{device}"') == 0:
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(2)
                metrics = image.check_serves_a_stock_client()
            output_of(*runc(image, "exec", *image.config["Healthcheck"]["Test"][1:]))
            lines = Path(f"/proc/{json.loads(output_of(*runc(image, 'state')))['pid']}/status").read_text().splitlines()
        finally:
            container.send_signal(signal.SIGTERM)
        assert container.wait(PATIENCE_SECONDS) == 0
    status = {name: values for name, *values in map(str.split, lines)}
    assert set(status["Uid:"] + status["Gid:"]) == {"65532"}
    assert int(status["CapPrm:"][0], 16) == 0
    return metrics, log.read_text(), list(map(int, status["Groups:"]))


def value_of(metrics, name, label=""):
    return sum(float(line.split()[-1]) for line in metrics.splitlines() if line.startswith(name) and label in line)


def test_amd64_image_serves_under_runc_within_its_limits(tmp_path):
    metrics, log, _groups = serve_under_runc(Image.build("amd64", "plain", tmp_path), "cpu")
    assert 0 < value_of(metrics, "armature_memory_budget_bytes") <= MEMORY_LIMIT
    assert '"device":"cpu","lanes":"1"' in log


def test_mesa_image_serves_on_opencl_in_the_render_nodes_group(tmp_path):
    image = Image.build("amd64", "mesa", tmp_path)
    assert any(entry.startswith("RUSTICL_ENABLE=panfrost") for entry in image.config["Env"])
    # llvmpipe compiles each kernel as it first runs, which can outlast the usual limit.
    flags = ["--devices=opencl", f"--opencl-timeout-secs={PATIENCE_SECONDS}"]
    metrics, log, groups = serve_under_runc(
        image, "opencl:0", flags, {"RUSTICL_ENABLE": "llvmpipe"}, ["CAP_SETUID", "CAP_SETGID"]
    )
    assert groups == [RENDER_GROUP]
    assert "llvmpipe" in log and "device_down" not in log
    assert value_of(metrics, "armature_fallback_nodes") == 0
    assert list((tmp_path / "cache").glob("armature/*.program"))
    assert list((tmp_path / "cache").glob("mesa_shader_cache*/*"))

    (tmp_path / "config.json").unlink()
    shutil.rmtree(tmp_path / "cache")
    write_runtime_config(image, [], {}, capabilities=[])
    refused = subprocess.run(runc(image, "run"), capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    assert refused.returncode == 1
    assert "cannot leave root" in refused.stderr


def test_arm64_image_serves_with_neon_under_emulation(tmp_path):
    image = Image.build("arm64", "plain", tmp_path)
    server = image.root / image.config["Entrypoint"][0].lstrip("/")
    emulator = ("qemu-aarch64", "-cpu", "cortex-a72", "-L", image.root)
    with background([*emulator, server, f"--model-repository={image.root}/models", *image.flags()], tmp_path / "log"):
        assert 'isa="neon"' in image.check_serves_a_stock_client()
