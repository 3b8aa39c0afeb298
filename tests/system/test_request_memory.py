"""The memory that decoding requests, writing responses and caching plans take, against the budget."""

import gzip
import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from system import clients
from system.clients import SOAK, connect, infer, install, model, random_array
from system.serving import fetch

pytestmark = pytest.mark.measures_memory
MIB = 1 << 20
SUM = "({}[N] x) => ({}[1] y) {{ y = ReduceSum(x) }}"


def assert_within(server, budget):
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024
    print(f"peak resident: {peak:.0f} MiB, with a budget of {budget}")
    assert peak <= 1.25 * budget


def post_together(server, name, sent, copies, headers=None):
    url = f"http://{server.http}/v2/models/{name}/infer"
    with ThreadPoolExecutor(copies) as threads:
        return list(threads.map(lambda _: fetch(url, sent, headers), range(copies)))


def ones(count, datatype):
    return b'{"inputs":[{"data":[%s1],"name":"x","datatype":"%s","shape":[%d]}]}' % (
        b"1," * (count - 1),
        datatype,
        count,
    )


@pytest.mark.parametrize("form", ["plain", "gzip", "utf-16"])
def test_large_json_bodies(folder, serve, form):
    install(folder, "sum", model(SUM.format("float", "float")))
    server = serve("--memory-budget-bytes=128MiB")
    count = 2 * MIB if form == "utf-16" else 4 * MIB
    sent = ones(count, b"FP32")
    sent = {"plain": bytes, "gzip": gzip.compress, "utf-16": lambda text: text.decode().encode("utf-16")}[form](sent)
    for status, reply in post_together(server, "sum", sent, 4, {"Content-Encoding": "gzip"} if form == "gzip" else {}):
        assert status == 200, reply
        assert json.loads(reply)["outputs"][0]["data"] == [count]
    assert_within(server, 128)


def test_json_that_is_no_tensor(folder, serve):
    install(folder, "sum", model(SUM.format("float", "float")))
    server = serve("--memory-budget-bytes=64MiB")

    def filled(before, piece, after):
        return before + piece * (8 * MIB // len(piece)) + after

    data = b'{"inputs":[{"name":"x","datatype":"FP32","shape":[1],"data":['
    for sent in [
        filled(b"", b"[", b""),
        filled(b"", b'{"a":', b""),
        filled(b"[", b"{},", b"0]"),
        filled(b"[", b"\n", b"?"),
        filled(b'{"id":"', b"a", b'"}'),
        filled(b'{"inputs":[{"name":"x","datatype":"FP32","shape":[', b"1,", b"1]}]}"),
        b'{"parameters":{%s}}' % b",".join(b'"%d":0' % number for number in range(700_000)),
        *(filled(data, piece, b"0,0]}]}") for piece in (b"[],", b"{},", b'"",', b"[0],", b"[0,0],")),
    ]:
        status, reply = server.rest("/v2/models/sum/infer", sent)
        assert status == 400 and len(reply["error"]) < 300
    assert_within(server, 64)


def test_large_json_responses(folder, serve):
    spread = "(float[1] x) => (float[M] y) { y = Expand(x, s) }"
    install(folder, "spread", model(spread, s=np.int64([2 * MIB])))
    server = serve("--memory-budget-bytes=128MiB")
    sent = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [-1.1754944e-38]}]}
    for status, reply in post_together(server, "spread", json.dumps(sent).encode(), 6):
        assert status == 200 and reply.count(b"-1.1754944e-38") == 2 * MIB, reply[:300]
    every_class = sent | {"outputs": [{"name": "y", "parameters": {"classification": 1 << 30}}]}
    assert server.rest("/v2/models/spread/infer", every_class)[0] == 413
    assert_within(server, 128)


@pytest.mark.parametrize("form", ["baseline", "progressive", "turned", "png"])
def test_large_pictures_take_turns(folder, serve, form):
    pillow = pytest.importorskip("PIL.Image")
    size, budget = ((6000, 4000), 409) if SOAK else ((4000, 2500), 128)
    turned = pillow.Exif()
    turned[0x0112] = 6
    options = {
        "progressive": {"format": "JPEG", "progressive": True, "subsampling": 0},
        "turned": {"format": "JPEG", "exif": turned},
        "png": {"format": "PNG", "compress_level": 1},
    }
    file = io.BytesIO()
    pillow.new("RGB", size, (90, 90, 90)).save(file, **options.get(form, {"format": "JPEG"}))
    install(folder, "small", clients.identity("1,3,2,2"), 'input { name: "x" picture { resize: CROP } }')
    server = serve(f"--memory-budget-bytes={budget}MiB", "--threads=6")
    for status, reply in post_together(server, "small", file.getvalue(), 12 if SOAK else 6):
        assert status == 200 and json.loads(reply)["outputs"][0]["data"] == [90] * 12, reply
    assert_within(server, budget)


def masked_sum():
    """Each length has a constant of its square in its plan, as the mask of an attention layer is."""
    text = """(float[1,L] x) => (float[1,L] y) {
        n = Shape<start=1>(x) square = Concat<axis=0>(n, n) all = Expand(one, square) mask = Trilu(all)
        y = MatMul(x, mask) }"""
    return model(text, one=np.float32(1))


def test_plans_give_way_to_requests(folder, serve):
    for name in "abc":
        install(folder, name, masked_sum())
    install(
        folder, "outer", model("(float[N,1] x) => (float[1,1] y) { t = Transpose(x) a = Mul(x, t) y = ReduceMax(a) }")
    )
    server = serve("--memory-budget-bytes=128MiB")
    with connect(server) as client:
        for length in range(1000, 1045):
            x = random_array(1, length)
            clients.assert_close(infer(client, "abc"[length // 15 % 3], x), np.cumsum(x, 1))
        before = server.metric("armature_model_memory_bytes")
        assert infer(client, "outer", np.ones((5000, 1), np.float32)) == 1
        assert server.metric("armature_model_memory_bytes") < before
        clients.assert_close(infer(client, "a", x), np.cumsum(x, 1))
    assert_within(server, 128)


def test_a_plan_too_large_for_the_budget_is_not_built(folder, serve):
    install(folder, "masked", masked_sum())
    server = serve("--memory-budget-bytes=64MiB")
    with connect(server) as client:
        with pytest.raises(clients.Refusal, match="RESOURCE_EXHAUSTED.*memory budget"):
            infer(client, "masked", random_array(1, 2800))
        x = random_array(1, 2000)
        clients.assert_close(infer(client, "masked", x), np.cumsum(x, 1))
    assert_within(server, 64)
