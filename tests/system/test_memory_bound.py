"""The budget bounds the whole process. These are the loads of tests/bench/memory_bound.py, each once through."""

import queue
import resource

import pytest
from processes import wait_for
from system import clients, pressure
from system.pressure import MIB, call, channel, message, resident_mib

# Back-pressure alone must get these through.
NEVER_REFUSED = {pressure.grpc_clients, pressure.shared_connection, pressure.http_clients, pressure.large_pictures}

pytestmark = pytest.mark.measures_memory


@pytest.fixture(autouse=True)
def models(folder):
    pressure.install_models(folder)


@pytest.mark.parametrize(("load", "budget_mib"), pressure.LOADS.items())
def test_the_process_stays_within_the_budget_and_gives_it_back(serve, load, budget_mib):
    server = serve(f"--memory-budget-bytes={budget_mib}MiB")
    trial = pressure.run(server, [load], seconds=0)
    assert trial.peak_mib <= pressure.PEAK_RATIO * budget_mib
    assert set(trial.probes) == {"OK"}
    assert load not in NEVER_REFUSED or set(trial.outcomes) == {"OK"}
    wait_for(lambda: resident_mib(server) <= trial.start_mib + pressure.IDLE_MIB)


def test_an_oversized_message_is_refused_long_before_its_end(serve):
    server = serve("--max-request-bytes=4MiB", "--memory-budget-bytes=256MiB")
    with channel(server) as connected:
        for method in pressure.INFER, pressure.STREAM:
            with pytest.raises(clients.grpc.RpcError, match=r"(?s)RESOURCE_EXHAUSTED.*--max-request-bytes"):
                list(connected.stream_stream(method)(iter([message("add", 1, 50 * MIB)])))
        assert call(connected, message("add", 1, MIB - 100)) == "OK"
    assert resident_mib(server, "VmHWM") < 128


def test_other_traffic_is_not_taken_for_a_message_that_never_ends(serve):
    server = serve("--max-request-bytes=64KiB", "--memory-budget-bytes=64MiB")
    outgoing = queue.Queue()
    with channel(server) as connected:
        stream = connected.stream_stream(pressure.STREAM)(iter(outgoing.get, None))
        for i in range(600):
            connected.unary_unary(pressure.INFER)(message("add", 1, 2000), metadata=[("padding", f"{i:06000}")])
        outgoing.put(message("add", 1, 4))
        outgoing.put(None)
        assert len(list(stream)) == 1


def test_a_body_that_the_system_has_no_room_for_is_refused(serve):
    server = serve("--memory-budget-bytes=1GiB")
    limit = int(resident_mib(server, "VmSize") + 32) * MIB
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, limit))
    assert pressure.post(server, "add", *pressure.binary_body(64)) == "503"
    assert pressure.post(server, "add", pressure.json_body(4)) == "OK"
