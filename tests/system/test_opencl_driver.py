"""The server on an OpenCL driver that behaves as Mesa may on a Mali, by way of the faults library."""

import pytest
from processes import BUILD, wait_for
from system import clients
from system.clients import assert_close, connect, infer, install, random_array

FAULTS = BUILD / "tests/engine/backends/opencl/faults/libopencl_faults.so"
GPU = "opencl:0"


@pytest.fixture
def switch(tmp_path):
    return tmp_path / "fault"


@pytest.fixture
def start(folder, serve, switch, tmp_path_factory):
    install(folder, "on_gpu", clients.convolutions(3, 8), "instance_group { kind: KIND_GPU }")
    install(folder, "on_cpu", clients.convolutions(3, 8), "instance_group { kind: KIND_CPU }")
    environment = {
        "LD_PRELOAD": str(FAULTS),
        "ARMATURE_OPENCL_FAULT_FILE": str(switch),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
    }
    cache = f"--cache-dir={tmp_path_factory.getbasetemp()}/cache"
    return lambda: serve("--devices=cpu,opencl", "--opencl-timeout-secs=100", cache, environment=environment)


def ask(server, seed):
    """Checks the answer for a picture of its own, and returns how many batches the GPU has run."""
    picture = random_array(1, 3, 48, 48, seed=seed) * (1 + seed)
    with connect(server) as client:
        assert_close(infer(client, "on_gpu", picture), infer(client, "on_cpu", picture))
    return server.metric("armature_batch_size_count", model="on_gpu", device=GPU) or 0


def test_a_device_that_cannot_profile_passes_its_check_and_serves(start, switch):
    switch.write_text("unprofiled")
    server = start()
    wait_for(lambda: server.events("device_down") or ask(server, 0))
    assert not server.events("device_down")
    assert server.events("device_check_passed")
    assert ask(server, 1) < ask(server, 2)


@pytest.mark.parametrize("fault", ["skip", "cut"])
def test_a_job_that_is_killed_without_a_word_is_run_again_on_the_cpu(start, switch, fault):
    server = start()
    wait_for(lambda: ask(server, 0))
    switch.write_text(fault)
    for seed in 1, 2, 3:
        ask(server, seed)
    assert "never finished" in server.events("device_down")[0]["message"]
    assert server.metric("nv_inference_request_failure") == 0

    switch.unlink()
    wait_for(lambda: server.events("device_up"))
    assert ask(server, 4) < ask(server, 5)
