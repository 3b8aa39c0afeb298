"""Models that must load, whatever a made-up warm-up or a passing error says."""

import ctypes
import os
import struct

import numpy as np
import pytest
from system import clients
from system.clients import adder, connect, infer, install, model, onnx, random_array, tensors

FAST_POLL = "--repository-poll-secs=0.02"


def without_rank(contents):
    parsed = onnx.load_from_string(contents)
    parsed.graph.input[0].type.tensor_type.ClearField("shape")
    return parsed.SerializeToString()


def test_a_made_up_warm_up_fails_no_load(folder, serve):
    x, sizes = random_array(8, 4), np.float32([4, 8])
    groups = "(float[N,4] x) => (float[A,B] y) { y = Reshape(x, s) }"
    top = "(float[N,4] x) => (float[3,4] y) { y, i = TopK<axis=0>(x, k) }"
    sized = "(float[1,2] s, float[8,4] x) => (float[A,B] y) { t = Cast<to=7>(s) u = Squeeze(t) y = Reshape(x, u) }"
    codes = "(float[1,2] x) => (float[1,2] y) { a = Sub(x, k) i = Cast<to=7>(a) y = Gather(table, i) }"
    cases = {
        "clips": (model(groups, s=np.int64([-1, 32])), {"x": x}, x.reshape(1, 32)),
        "pairs": (model(groups, s=np.int64([-1, 8])), {"x": x}, x.reshape(4, 8)),
        "top": (model(top, k=np.int64([3])), {"x": x}, -np.sort(-x, 0)[:3]),
        "sizes": (model(sized), {"s": sizes[None], "x": x}, x.reshape(4, 8)),
        "codes": (model(codes, k=np.float32(100), table=sizes), {"x": np.float32([[101, 100]])}, [[8, 4]]),
        "rankless": (without_rank(adder()), {"x": x}, x + 1),
        "huge": (clients.identity("N,A,B,C,D,E"), {"x": x.reshape(1, 2, 2, 2, 2, 2)}, x.reshape(1, 2, 2, 2, 2, 2)),
    }
    for name, (contents, _, _) in cases.items():
        install(folder, name, contents)
    server = serve("--memory-budget-bytes=64MiB")
    assert {name: row["reason"] for (name, _), row in server.index().items()} == dict.fromkeys(cases, "")
    with connect(server) as client:
        for name, (_, inputs, expected) in cases.items():
            np.testing.assert_array_equal(client.infer(name, tensors(**inputs)).as_numpy("y"), expected, name)
    assert {event["model"] for event in server.events("warmup_skipped")} >= {"clips", "rankless", "huge"}


def test_a_model_that_can_run_nothing_is_not_ready(folder, serve):
    reshape = "(float[{}] x) => (float[A,B] y) {{ y = Reshape(x, s) }}"
    install(folder, "never", model(reshape.format("1,4"), s=np.int64([-1, 3])))
    warm_up = 'model_warmup { name: "w" inputs { key: "x" value { dims: [1, 4] zero_data: true } } }'
    install(folder, "configured", model(reshape.format("N,4"), s=np.int64([-1, 3])), warm_up)
    index = serve().index()
    assert "no input can run" in index["never", "1"]["reason"] and "Reshape" in index["never", "1"]["reason"]
    assert 'model_warmup "w"' in index["configured", "1"]["reason"]


def test_extensions_in_capitals(folder, serve):
    (folder / "LOUD.ONNX").write_bytes(adder(1))
    (folder / "both.ONNX").write_bytes(adder(2))
    (folder / "both.onnx").write_bytes(adder(3))
    (folder / "inner" / "1").mkdir(parents=True)
    (folder / "inner" / "1" / "Model.Onnx").write_bytes(adder(4))
    with connect(serve()) as client:
        assert [infer(client, name, np.float32([[0]])).item() for name in ("LOUD", "both", "inner")] == [1, 3, 4]


def test_text_of_unknown_encoding_gets_a_warning(folder, serve):
    labels = {"gbk": "金鱼", "shift_jis": "猫", "cp1252": "café", "utf-8": "猫", "utf-16": "猫"}
    for encoding, label in labels.items():
        install(folder, encoding, clients.identity("N,1"), 'output { name: "y" label_filename: "names" }')
        (folder / encoding / "names").write_text(label, encoding=encoding)
    server = serve()
    warned = {event["model"] for event in server.events("config_warning") if "names is not UTF-8" in event["message"]}
    assert warned == {"gbk", "shift_jis", "cp1252"}
    with connect(server) as client:
        outputs = [clients.triton_grpc.InferRequestedOutput("y", class_count=1)]
        assert infer(client, "cp1252", np.float32([[1]]), outputs=outputs).item().decode() == "1.000000:0:café"


@pytest.mark.parametrize("mode", ["poll", "none", "explicit"])
def test_a_load_that_met_a_passing_error_is_tried_again(folder, serve, tmp_path, mode):
    """The labels lie where the server does not look for changes."""
    install(folder, "add", adder(), 'output { name: "y" label_filename: "mounted/names" }')
    (folder / "add" / "mounted").mkdir()
    install(folder, "cut", adder()[:40])
    flags = ["--load-model=*"] if mode == "explicit" else []
    server = serve(FAST_POLL, f"--model-control-mode={mode}", *flags)
    assert "names" in server.index()["add", "1"]["reason"]
    (folder / "add" / "mounted" / "names").write_text("one")
    server.await_ready("add")
    assert [event["model"] for event in server.events("model_load_failed")].count("cut") == 1


def test_loading_one_model_does_not_visit_the_others(folder, serve):
    """Work that grows with the square of the number of models shows as each folder being listed once for each load."""
    for number in range(20):
        install(folder, f"m{number}", adder())
    opened = watch_opens(folder / "m0" / "1")
    serve("--model-control-mode=none")
    assert 0 < opened() <= 4


def watch_opens(path):
    """A function that tells how often the folder has been opened since this call."""
    libc, is_open, is_closed, is_folder = ctypes.CDLL(None), 0x20, 0x10, 0x40000000
    queue = libc.inotify_init1(os.O_NONBLOCK)
    # Equal events in a row would be merged, which those of closing prevent.
    assert libc.inotify_add_watch(queue, bytes(path), is_open | is_closed) >= 0

    def count():
        with open(queue, "rb", buffering=0) as file:
            events, masks = file.read(1 << 16), []
        while events:
            _, mask, _, length = struct.unpack("iIII", events[:16])
            masks.append(mask)
            events = events[16 + length :]
        return masks.count(is_open | is_folder)

    return count


def test_half_precision_without_float16_says_so_once(folder, serve):
    install(folder, "half", adder(), 'parameters { key: "half_precision" value { string_value: "true" } }')
    install(folder, "single", adder())
    server = serve(environment={"ARMATURE_ISA": "portable"})
    with connect(server) as client:
        for length in 1, 2, 3:
            infer(client, "half", random_array(1, length))
    (event,) = server.events("half_precision_ignored")
    assert '"half"' in event["message"]
