"""The system shared memory extension, through Triton's own helper."""

import os
import uuid

import numpy as np
import pytest
from processes import wait_for
from system import clients
from system.clients import Refusal, connect, install, random_array

shm = pytest.importorskip("tritonclient.utils.shared_memory")
X = random_array(2, 3)


@pytest.fixture
def region(folder):
    """Its key and handle. X is at its start, with room for as much again."""
    install(folder, "add", clients.adder())
    key = f"/armature-test-{uuid.uuid4().hex}"
    handle = shm.create_shared_memory_region("r", key, 2 * X.nbytes)
    shm.set_shared_memory_region(handle, [X])
    yield key, handle
    shm.destroy_shared_memory_region(handle)


def infer_in_place(client, api, output_bytes=X.nbytes, output_offset=X.nbytes):
    x, y = api.InferInput("x", list(X.shape), "FP32"), api.InferRequestedOutput("y")
    x.set_shared_memory("r", X.nbytes)
    y.set_shared_memory("r", output_bytes, output_offset)
    client.infer("add", [x], outputs=[y])


@pytest.mark.parametrize("api", [clients.triton_grpc, clients.triton_http], ids=["grpc", "http"])
def test_tensors_in_shared_memory(region, serve, api):
    key, handle = region
    with connect(serve("--allow-shared-memory"), api) as client:
        client.unregister_cuda_shared_memory()
        with pytest.raises(Refusal, match="too few"):
            client.register_system_shared_memory("r", key, 2 * X.nbytes, offset=1)
        client.register_system_shared_memory("r", key, 2 * X.nbytes)
        assert key in str(client.get_system_shared_memory_status())
        infer_in_place(client, api)
        np.testing.assert_array_equal(shm.get_contents_as_numpy(handle, np.float32, X.shape, X.nbytes), X + 1)

        with pytest.raises(Refusal, match="do not fit"):
            infer_in_place(client, api, output_offset=X.nbytes + 1)
        with pytest.raises(Refusal, match="takes 24 bytes"):
            infer_in_place(client, api, output_bytes=8)
        os.truncate("/dev/shm" + key, 4)
        with pytest.raises(Refusal, match="has 4 bytes"):
            infer_in_place(client, api)
        client.unregister_system_shared_memory()
        with pytest.raises(Refusal, match='no shared memory region "r"'):
            infer_in_place(client, api)


def test_it_is_off_by_default(region, serve):
    with connect(serve()) as client, pytest.raises(Refusal, match="--allow-shared-memory"):
        client.register_system_shared_memory("r", region[0], X.nbytes)


@pytest.mark.parametrize("ending", ["cancelled", "expired"])
def test_an_abandoned_request_writes_nothing(region, folder, serve, ending):
    key, handle = region
    steps = "".join(f"a{i + 1} = Softmax(a{i}) " for i in range(1000))
    text = f"(float[N,1] x) => (float[1,1] y) {{ t = Transpose(x) a0 = Mul(x, t) {steps} y = ReduceMax(a1000) }}"
    install(folder, "slow", clients.model(text))
    server = serve("--allow-shared-memory")
    with connect(server) as client:
        client.register_system_shared_memory("r", key, X.nbytes)
    place = {"shared_memory_region": {"string_param": "r"}, "shared_memory_byte_size": {"int64_param": 4}}
    message = clients.request("slow", random_array(2000, 1), outputs=[{"name": "y", "parameters": place}])
    idle = server.metric("armature_memory_reserved_bytes")
    call = clients.stub(server).ModelInfer.future(message, timeout=0.2 if ending == "expired" else None)
    if ending == "cancelled":
        # It has begun to run once it has working memory.
        wait_for(lambda: server.metric("armature_memory_reserved_bytes") > idle + (8 << 20))
        call.cancel()
    wait_for(lambda: server.metric("armature_requests_total", model="slow"))
    assert not server.metric("armature_requests_total", model="slow", code="OK")
    np.testing.assert_array_equal(shm.get_contents_as_numpy(handle, np.float32, X.shape), X)
