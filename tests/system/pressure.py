"""Loads that press on the server's memory, and what they do to it and to a well-behaved client."""

import http.client
import io
import json
import queue
import re
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from processes import PATIENCE_SECONDS
from system import clients
from system.clients import grpc, install, model, request

MIB = 1 << 20
# What the process may hold: at its peak as a multiple of the budget, and when idle above where it began.
PEAK_RATIO = 1.25
IDLE_MIB = 32
INFER, STREAM = "/inference.GRPCInferenceService/ModelInfer", "/inference.GRPCInferenceService/ModelStreamInfer"

ATTENTION = """(float[L, 8] x) => (float[L, 8] y) {
    length = Shape<end=1>(x)
    square = Concat<axis=0>(length, length)
    low = ConstantOfShape<value=float[1] {-10000.0}>(square)
    mask = Trilu(low, one)
    keys = Transpose(x)
    scores = MatMul(x, keys)
    masked = Add(scores, mask)
    weights = Softmax(masked)
    y = MatMul(weights, x)
}"""


def install_models(folder):
    install(folder, "add", clients.adder())
    install(folder, "probe", clients.adder())
    picture = 'input { name: "x" picture { width: 32 height: 32 } }'
    install(folder, "picture", clients.convolutions(1, 4), picture)
    install(folder, "top", model("(float[N] x) => (float[5] y, int64[5] at) { y, at = TopK(x, k) }", k=np.int64([5])))
    sized = "(float[1, 1] x) => (float[2048, 1024] y) { rows = Add(x, column) y = Add(rows, row) }"
    install(folder, "spread", model(sized, column=clients.random_array(2048, 1), row=clients.random_array(1024)))
    install(folder, "attention", model(ATTENTION, one=np.int64(1)))


@cache
def message(name, *shape):
    return request(name, clients.random_array(*shape)).SerializeToString()


@cache
def binary_body(mib):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, mib * MIB // 4]}
    head = {"inputs": [tensor | {"parameters": {"binary_data_size": mib * MIB}}]}
    text = json.dumps(head | {"parameters": {"binary_data_output": True}}).encode()
    return text + bytes(mib * MIB), {"Inference-Header-Content-Length": str(len(text))}


def json_body(values):
    data = b"0," * (values - 1) + b"0"
    return b'{"inputs":[{"name":"x","datatype":"FP32","shape":[1,%d],"data":[%s]}]}' % (values, data)


@cache
def jpeg():
    """24 megapixels, progressive, which a decoder must hold whole."""
    file = io.BytesIO()
    pytest.importorskip("PIL.Image").new("RGB", (6000, 4000), "teal").save(file, "JPEG", progressive=True)
    return file.getvalue()


def channel(server, address=None):
    """With a connection of its own."""
    options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(address or server.grpc, options)


def open_socket(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), PATIENCE_SECONDS)


def call(connected, sent, method=INFER, **options):
    try:
        connected.unary_unary(method)(sent, timeout=PATIENCE_SECONDS, **options)
        return "OK"
    except grpc.RpcError as error:
        return error.code().name


def post(server, name, body, headers=None):
    connection = http.client.HTTPConnection(server.http, timeout=PATIENCE_SECONDS)
    try:
        connection.request("POST", f"/v2/models/{name}/infer", body, headers or {})
        response = connection.getresponse()
        while response.read(MIB):
            pass
        return "OK" if response.status == 200 else str(response.status)
    except ConnectionError:
        return "cut off"
    finally:
        connection.close()


def post_without_reading(server, mib):
    """The open socket, once the request has been sent or turned away."""
    body, headers = binary_body(mib)
    fields = "".join(f"{name}: {value}\r\n" for name, value in (headers | {"Content-Length": len(body)}).items())
    connection = open_socket(server.http)
    with suppress(ConnectionError):
        connection.sendall(f"POST /v2/models/add/infer HTTP/1.1\r\n{fields}\r\n".encode())
        connection.sendall(body)
    return connection


def crowd(size, attempt, until):
    """`size` threads call attempt(their number) at least once, and on until the time has come."""

    def repeat(number):
        outcomes = Counter([attempt(number)])
        while time.monotonic() < until:
            outcomes[outcome := attempt(number)] += 1
            time.sleep(0 if outcome == "OK" else 0.5)
        return outcomes

    with ThreadPoolExecutor(size) as threads:
        return sum(threads.map(repeat, range(size)), Counter())


def grpc_crowd(server, size, sent, until, connections=None, address=None):
    with ExitStack() as stack:
        channels = [stack.enter_context(channel(server, address)) for _ in range(connections or size)]
        return crowd(size, lambda number: call(channels[number % len(channels)], sent), until)


def grpc_clients(server, until):
    """12 gRPC clients of 24 MiB"""
    return grpc_crowd(server, 12, message("add", 1, 6 * MIB), until)


def shared_connection(server, until):
    """the same on one connection"""
    return grpc_crowd(server, 12, message("add", 1, 6 * MIB), until, connections=1)


def grpc_streams(server, until):
    """the same on 12 streams"""
    sent = message("add", 1, 6 * MIB)

    def attempt(_):
        with channel(server) as connected:
            try:
                replies = list(connected.stream_stream(STREAM)(iter([sent, sent]), timeout=PATIENCE_SECONDS))
            except grpc.RpcError as error:
                return error.code().name
        return "OK" if [len(reply) > 24 * MIB for reply in replies] == [True, True] else "error reply"

    return crowd(12, attempt, until)


def oversized_message(server, until):
    """a gRPC message of 200 MiB"""
    return grpc_crowd(server, 1, message("add", 1, 50 * MIB), until)


def stalled_streams(server, until):
    """2 streams that are not read"""
    outgoing = queue.Queue()

    def requests(sent):
        yield from [sent] * 200
        outgoing.get()

    with channel(server) as first, channel(server) as second:
        streams = [
            first.stream_stream(STREAM)(requests(message("add", 1, MIB))),
            second.stream_stream(STREAM)(requests(message("spread", 1, 1))),
        ]
        time.sleep(max(until - time.monotonic(), 2))
        outcomes = Counter("dropped" if stream.done() else "held" for stream in streams)
    for _ in streams:
        outgoing.put(None)
    return outcomes


def http_clients(server, until):
    """32 HTTP clients of 24 MiB"""
    return crowd(32, lambda _: post(server, "add", *binary_body(24)), until)


def unread_replies(server, until):
    """10 HTTP clients that never read 24 MiB replies"""
    with ExitStack() as stack:
        outcomes = crowd(10, lambda _: stack.enter_context(post_without_reading(server, 24)) and "sent", until)
        time.sleep(1)
    return outcomes


def json_bodies(server, until):
    """JSON bodies of 8 MiB"""
    body = json_body(4 * MIB)
    return crowd(2, lambda _: post(server, "add", body), until)


def large_pictures(server, until):
    """8 clients with 24-megapixel JPEGs"""
    file = jpeg()
    return crowd(8, lambda _: post(server, "picture", file), until)


def top_k(server, until):
    """TopK of 6 million values"""
    return grpc_crowd(server, 2, message("top", 6 * MIB), until)


def many_lengths(server, until):
    """new lengths of an attention model"""
    lengths = count()
    with channel(server) as connected:

        def attempt(_):
            return call(connected, message("attention", 1900 + next(lengths) % 200, 8))

        return Counter(attempt(0) for _ in range(26)) + crowd(1, attempt, until)


# Each with its budget in MiB.
LOADS = {
    grpc_clients: 204,
    shared_connection: 204,
    grpc_streams: 204,
    oversized_message: 64,
    stalled_streams: 128,
    http_clients: 204,
    unread_replies: 128,
    json_bodies: 128,
    large_pictures: 409,
    top_k: 128,
    many_lengths: 409,
}


def resident_mib(server, line="VmRSS"):
    return int(re.search(rf"{line}:\s*(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024


@dataclass
class Trial:
    start_mib: float
    peak_mib: float = 0
    outcomes: Counter = field(default_factory=Counter)
    # Of the well-behaved client, which sends small requests over both transports.
    probes: Counter = field(default_factory=Counter)
    slowest_probe_seconds: float = 0


def run(server, loads, seconds):
    """The loads side by side, each at least once through."""
    done = threading.Event()
    small, text = message("probe", 1, 4), json_body(4)

    def behave(connected):
        while not done.wait(0.02):
            for attempt in (lambda: call(connected, small), lambda: post(server, "probe", text)):
                start = time.monotonic()
                trial.probes[attempt()] += 1
                trial.slowest_probe_seconds = max(trial.slowest_probe_seconds, time.monotonic() - start)

    with channel(server) as connected, ThreadPoolExecutor(len(loads) + 1) as threads:
        assert call(connected, small) == "OK"
        trial = Trial(resident_mib(server))
        behaving = threads.submit(behave, connected)
        until = time.monotonic() + seconds
        try:
            trial.outcomes = sum(threads.map(lambda load: load(server, until), loads), Counter())
        finally:
            done.set()
        behaving.result()
    trial.peak_mib = resident_mib(server, "VmHWM")
    return trial
