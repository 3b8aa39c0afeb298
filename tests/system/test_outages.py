"""Clients and surroundings that misbehave, none of which may stop the server from answering the others."""

import fcntl
import json
import os
import queue
import resource
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from processes import PATIENCE_SECONDS, wait_for
from system import clients, pressure
from system.clients import grpc, install, random_array, request, stub, values
from system.pressure import MIB, STREAM, call, channel, message, open_socket, post
from system.serving import command, fetch

IMPATIENT = {"ARMATURE_CLIENT_TIMEOUT_SECS": "2"}
SMALL = message("add", 1, 4)
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"


@pytest.fixture(autouse=True)
def models(folder):
    install(folder, "add", clients.adder())


def descriptors(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def test_every_port_accepts_again_after_descriptors_ran_out(serve, tmp_path):
    path = str(tmp_path / "socket")
    server = serve("--grpc-socket", path, "--model-control-mode=none")
    limit = descriptors(server) + 8
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (limit, limit))
    with ExitStack() as crowd:
        for _ in range(16):
            crowd.enter_context(open_socket(server.grpc))
        wait_for(lambda: descriptors(server) >= limit)
        crowd.enter_context(open_socket(server.http))
        crowd.enter_context(socket.socket(socket.AF_UNIX)).connect(path)
        wait_for(lambda: "open files" in server.log.read_text())
    for address in server.grpc, f"unix:{path}":
        with channel(server, address) as connected:
            assert call(connected, SMALL) == "OK"
    assert server.rest("/v2/health/ready")[0] == 200


@pytest.mark.parametrize("sent", [b"", HTTP2_PREFACE], ids=["before the handshake", "after it"])
def test_a_silent_grpc_client_is_dropped(serve, sent):
    server = serve(environment=IMPATIENT)
    with open_socket(server.grpc) as connection, suppress(ConnectionResetError):
        connection.settimeout(PATIENCE_SECONDS / 2)
        connection.sendall(sent)
        while connection.recv(4096):
            pass
    with channel(server) as connected:
        assert call(connected, SMALL) == "OK"


def test_a_grpc_call_that_never_sends_its_request_is_ended(serve):
    server = serve(environment=IMPATIENT)
    outgoing = queue.Queue()
    with channel(server) as connected:
        idle_stream = connected.stream_stream(STREAM)(iter(outgoing.get, None))
        mute = connected.stream_unary(pressure.INFER).future(iter(queue.Queue().get, None), timeout=PATIENCE_SECONDS)
        assert "--client-timeout-secs" in mute.exception().details()
        outgoing.put(SMALL)
        outgoing.put(None)
        assert len(list(idle_stream)) == 1


def test_inference_goes_on_when_nobody_reads_the_log(folder):
    with subprocess.Popen(command(folder, "--log-level=debug"), stderr=subprocess.PIPE) as process:
        try:
            fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 64 << 10)
            events = (json.loads(line) for line in process.stderr)
            ports = next(event for event in events if event["event"] == "server_listening")
            next(event for event in events if event["event"] == "server_ready")
            wordy = request("add", random_array(1, 4), id="r" * 1500).SerializeToString()
            with channel(None, f"127.0.0.1:{ports['grpc_port']}") as connected:
                assert all(call(connected, wordy) == "OK" for _ in range(200))
            scrape = fetch(f"http://127.0.0.1:{ports['metrics_port']}/metrics")[1].decode()
            dropped = int(scrape.split("\narmature_log_dropped_lines_total ")[1].split()[0])
            assert dropped > 0
            # A reader that comes back gets whole lines, and all that were not counted.
            done = (event for event in events if event["event"] == "request_done")
            assert all(next(done)["request_id"] == "r" * 1500 for _ in range(200 - dropped))
        finally:
            process.kill()


@pytest.mark.parametrize("sent", [("add", 1, MIB), ("spread", 1, 1)], ids=["large requests", "large replies"])
def test_a_stream_that_is_not_read_leaves_the_budget_to_others(folder, serve, sent):
    pressure.install_models(folder)
    server = serve("--memory-budget-bytes=128MiB")
    with channel(server) as stalled, channel(server) as other:
        stream = stalled.stream_stream(STREAM)(iter([message(*sent)] * 200))

        def answered():
            return server.metric("armature_requests_total", model=sent[0]) or 0

        wait_for(lambda: (before := answered()) > 0 and (time.sleep(0.5) or answered() == before))
        assert call(other, message("add", 1, 3 * MIB)) == "OK"
        assert server.metric("armature_memory_reserved_bytes") < 96 * MIB
        stream.cancel()


def test_a_stalled_reader_loses_its_reply_to_a_request_that_needs_the_room(serve):
    server = serve("--memory-budget-bytes=80MiB")
    with pressure.post_without_reading(server, 24):
        wait_for(lambda: server.metric("armature_requests_total", code="OK"))
        wait_for(lambda: post(server, "add", *pressure.binary_body(20)) == "OK" and server.events("client_dropped"))


def test_a_small_body_is_not_parsed_behind_large_ones(serve):
    server = serve("--threads=1")
    large = pressure.json_body(8 * MIB)[:-4] + b",x]}]}"
    head = b"POST /v2/models/add/infer HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(large)
    with ExitStack() as stack, ThreadPoolExecutor(8) as threads:
        connections = [stack.enter_context(open_socket(server.http)) for _ in range(8)]
        for connection in connections:
            connection.sendall(head + large[:-1])
        replies = [threads.submit(lambda each=each: each.send(large[-1:]) and each.recv(12)) for each in connections]
        wait_for(lambda: any(reply.done() for reply in replies))
        assert post(server, "add", pressure.json_body(8000)) == "OK"
        assert not all(reply.done() for reply in replies)
        assert {reply.result() for reply in replies} == {b"HTTP/1.1 400"}


@pytest.mark.parametrize("start", [b"GET /v2 HTTP/1.1\r\nX: ", b"POST /v2 HTTP/1.1\r\nContent-Length: 9999\r\n\r\n"])
def test_a_dripping_request_is_dropped(serve, start):
    server = serve(environment=IMPATIENT)
    with open_socket(server.http) as connection, pytest.raises(ConnectionError):
        connection.sendall(start)
        for _ in range(5 * PATIENCE_SECONDS):
            connection.sendall(b"x")
            time.sleep(0.1)
    assert server.metric("armature_log_messages_total", event="client_dropped") == 1


def test_a_slow_download_goes_on_and_a_stopped_one_does_not(serve):
    server = serve(environment=IMPATIENT)
    with pressure.post_without_reading(server, 16), pressure.post_without_reading(server, 16) as slow:
        received = 0
        # Far less than the kernel's buffers hold, so that the server can write nothing meanwhile.
        for _ in range(100):
            received += len(slow.recv(16 << 10))
            time.sleep(0.04)
        while received < 16 * MIB:
            received += len(part := slow.recv(MIB))
            assert part
        wait_for(lambda: server.metric("armature_log_messages_total", event="client_dropped") == 1)


def test_every_reply_on_a_stream_is_marked_final(serve):
    arrays = [random_array(1, 3), random_array(3, 50_000), random_array(3)]
    replies = list(stub(serve()).ModelStreamInfer(request("add", x) for x in arrays))
    assert [reply.infer_response.parameters["triton_final_response"].bool_param for reply in replies] == [True] * 3
    for reply, x in zip(replies[:2], arrays, strict=False):
        np.testing.assert_array_equal(values(reply.infer_response), x + 1)
    assert "shape" in replies[2].error_message and replies[2].infer_response.model_name == "add"


def test_a_call_without_a_usable_message_is_told_so(serve):
    with channel(serve()) as connected:
        assert call(connected, b"\xff\xff") == "INVALID_ARGUMENT"
        with pytest.raises(grpc.RpcError, match="no request"):
            connected.stream_unary(pressure.INFER)(iter([]))
        bad, good = connected.stream_stream(STREAM)(iter([b"\xff\xff", SMALL]))
    assert (
        b"not a ModelInferRequest" in bad
        and not clients.messages.ModelStreamInferResponse.FromString(good).error_message
    )
