"""Loading, reloading and unloading, and what they leave in memory."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
from processes import wait_for
from system import clients
from system.clients import SOAK, Refusal, adder, connect, infer, install, onnx, random_array, tensors
from system.serving import fetch

X = random_array(1, 3)
FAST_POLL = "--repository-poll-secs=0.02"
EXPLICIT = "--model-control-mode=explicit"


def amount_added(server, name="add", version=""):
    with connect(server) as client:
        return round(float((infer(client, name, X, model_version=version) - X).mean()))


def await_failures(server, count):
    wait_for(lambda: (server.metric("armature_log_messages_total", event="model_load_failed") or 0) >= count)


def test_a_bad_model_fails_alone_and_says_why(folder, serve):
    (folder / "add.onnx").write_bytes(adder())
    (folder / "cut.onnx").write_bytes(adder()[:40])
    (folder / "flat").mkdir()
    (folder / "flat" / "model.onnx").write_bytes(adder())
    install(folder, "typo", adder(), "max_batch_size: 4\ndynamic_bathcing {}")
    install(folder, "labels", adder(), 'output { name: "y" label_filename: "gone.txt" }')
    server = serve()
    reasons = {name: row["reason"] for (name, _), row in server.index().items() if row["state"] != "READY"}
    assert set(reasons) == {"cut", "flat", "typo", "labels"}
    assert "line 2" in reasons["typo"] and "flat/1/model.onnx" in reasons["flat"] and "gone.txt" in reasons["labels"]
    assert server.metric("armature_model_ready", model="cut") == 0
    assert amount_added(server) == 1
    with pytest.raises(Refusal, match="UNAVAILABLE.*line 2"):
        amount_added(server, "typo")


def readiness(server):
    """What gRPC, its health service and both HTTP ports say, which must be the same."""
    with connect(server) as client, clients.grpc.insecure_channel(server.grpc) as channel:
        answers = {client.is_server_ready(), channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"}
    answers |= {fetch(f"http://{address}/v2/health/ready")[0] == 200 for address in (server.http, server.metrics)}
    assert len(answers) == 1
    return answers.pop()


def test_strict_readiness_needs_a_version_of_every_model(folder, serve):
    install(folder, "add", adder())
    install(folder, "cut", adder()[:40])
    strict, lenient = serve(FAST_POLL, "--strict-readiness"), serve(FAST_POLL)
    assert readiness(lenient) and not readiness(strict)
    assert amount_added(strict) == 1 and strict.rest("/v2/health/live")[0] == 200
    install(folder, "cut", adder())
    wait_for(lambda: readiness(strict))
    install(folder, "cut", adder()[:40], version=2)
    await_failures(strict, 2)
    assert readiness(strict)
    install(folder, "late", adder()[:40])
    wait_for(lambda: not readiness(strict))
    shutil.rmtree(folder / "late")
    wait_for(lambda: readiness(strict))


@pytest.mark.parametrize(
    ("policy", "served"),
    [("", [10]), ("latest { num_versions: 2 }", [2, 10]), ("all {}", [1, 2, 10]), ("specific { versions: 2 }", [2])],
)
def test_version_policy(folder, serve, policy, served):
    for version in 1, 2, 10:
        install(folder, "add", adder(version), f"version_policy {{ {policy} }}", version)
    server = serve()
    assert server.rest("/v2/models/add")[1]["versions"] == [str(version) for version in served]
    assert [amount_added(server, version=str(version)) for version in served] == served
    assert amount_added(server) == served[-1]


def test_swaps_under_load_lose_nothing(folder, serve):
    install(folder, "add", adder(1))
    server = serve(FAST_POLL)
    answers = Counter()

    def step(client, number):
        result = client.infer("add", tensors(x=X + number))
        version = int(result.get_response().model_version)
        np.testing.assert_array_equal(result.as_numpy("y"), X + number + version)
        answers[version] += 1

    broken = 0
    with clients.load(server, 16, step):
        for version in range(2, 52 if SOAK else 7):
            if version % 3 == 0:
                install(folder, "add", adder(version)[: 20 + version], version=version)
                broken += 1
                await_failures(server, broken)
            install(folder, "add", adder(version), version=version)
            wait_for(lambda version=version: answers[version])
            shutil.rmtree(folder / "add" / str(version - 1))
    print(f"{answers.total()} answers from {len(answers)} versions, {broken} broken files")


def test_a_broken_file_or_config_leaves_the_working_copy(folder, serve):
    (folder / "add.onnx").write_bytes(adder(1))
    server = serve(FAST_POLL)
    (folder / "add.onnx").write_bytes(b"")
    await_failures(server, 1)
    assert amount_added(server) == 1 and server.metric("armature_model_ready") == 1
    (folder / "add.onnx").write_bytes(adder(2))
    wait_for(lambda: amount_added(server) == 2)
    (folder / "add").mkdir()
    (folder / "add" / "config.pbtxt").write_text("nonsense")
    wait_for(lambda: "nonsense" in server.index()["add", "1"]["reason"])
    assert amount_added(server) == 2


def test_weights_that_arrive_late(folder, serve, tmp_path):
    model = onnx.load_from_string(adder(7))
    onnx.save(model, tmp_path / "add.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    shutil.copy(tmp_path / "add.onnx", folder)
    server = serve(FAST_POLL)
    assert "weights.bin" in server.index()["add", "1"]["reason"]
    shutil.copy(tmp_path / "weights.bin", folder)
    server.await_ready("add")
    assert amount_added(server) == 7


def test_kubernetes_swaps_a_link(folder, serve):
    def publish(amount):
        (folder / f"..{amount}").mkdir()
        (folder / f"..{amount}" / "add.onnx").write_bytes(adder(amount))
        (folder / "..data_tmp").symlink_to(f"..{amount}")
        (folder / "..data_tmp").rename(folder / "..data")

    publish(1)
    (folder / "add.onnx").symlink_to("..data/add.onnx")
    server = serve(FAST_POLL)
    publish(2)
    wait_for(lambda: amount_added(server) == 2)
    assert list(server.index()) == [("add", "1")]
    (folder / "add.onnx").unlink()
    wait_for(lambda: 'model="add"' not in server.scrape())


@pytest.mark.parametrize("api", [clients.triton_grpc, clients.triton_http], ids=["grpc", "http"])
def test_explicit_control(folder, serve, api):
    install(folder, "add", adder())
    install(folder, "first", adder())
    install(folder, "broken", b"not a model")
    install(folder.parent, "outside", adder())
    server = serve(EXPLICIT, "--load-model=first")
    with connect(server, api) as client:
        assert client.is_model_ready("first") and not client.is_model_ready("add")
        assert "unloaded" in str(client.get_model_repository_index())
        client.load_model("add", config=json.dumps({"max_batch_size": 3}))
        assert server.rest("/v2/models/add/config")[1]["max_batch_size"] == 3
        for name in "broken", "missing", "../outside", str(folder.parent / "outside"):
            with pytest.raises(Refusal):
                client.load_model(name)
        assert client.is_server_ready()
        client.unload_model("add")
        assert not client.is_model_ready("add")


def test_load_over_the_memory_budget_is_refused(folder, serve):
    install(folder, "big", clients.convolutions(3, 512))
    install(folder, "add", adder())
    server = serve("--memory-budget-bytes=16MiB")
    assert "memory budget" in server.index()["big", "1"]["reason"]
    assert amount_added(server) == 1


def assert_flat(server, steps, step):
    for i in range(steps):
        step(i)
        if i + 1 == steps // 10:
            early = server.metric("process_resident_memory_bytes")
    late = server.metric("process_resident_memory_bytes")
    print(f"resident: {early / 2**20:.1f} MiB after {steps // 10}, {late / 2**20:.1f} MiB after {steps}")
    assert late <= 1.1 * early


@pytest.mark.measures_memory
def test_memory_stays_flat_over_many_shapes(folder, serve):
    install(folder, "net", clients.convolutions())
    server = serve()
    sides = np.random.default_rng(0).permutation([(h, w) for h in range(8, 58) for w in range(8, 48)])
    with connect(server) as client:
        assert_flat(server, 2000, lambda i: infer(client, "net", random_array(1, 3, *sides[i])))


@pytest.mark.measures_memory
def test_memory_stays_flat_over_reloads(folder, serve):
    install(folder, "net", clients.convolutions(3, 64))
    server = serve(EXPLICIT)

    def cycle(_):
        client.unload_model("net")
        client.load_model("net")
        infer(client, "net", random_array(1, 3, 16, 16))

    with connect(server) as client:
        assert_flat(server, 200, cycle)
