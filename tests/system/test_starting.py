"""Flags, ports, TLS and the token. These need no Python package but pytest, unless they speak gRPC."""

import os
import shutil
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from processes import PATIENCE_SECONDS, output_of, wait_for
from system.serving import command, fetch


def refusal(folder, *flags, **environment):
    done = subprocess.run(
        command(folder, *flags), capture_output=True, text=True, timeout=PATIENCE_SECONDS, env=os.environ | environment
    )
    assert done.returncode > 0
    return done.stderr


@pytest.mark.parametrize("port", ["grpc", "http", "metrics"])
def test_a_port_in_use_is_an_error(folder, serve, port):
    address = getattr(serve(), port)
    assert f"on {address}" in refusal(folder, f"--{port}-port={address.split(':')[1]}")


def test_bad_flags_are_named(folder):
    (folder / "blank").write_text("\n")
    assert "--devices" in refusal(folder, "--devices=tpu")
    assert "--max-queue-size" in refusal(folder, ARMATURE_MAX_QUEUE_SIZE="-1")
    assert "one token" in refusal(folder, "--auth-token-file", folder / "blank")
    assert "TLS" in refusal(folder, "--tls-cert", folder / "blank", "--tls-key", folder / "blank")
    assert "nowhere" in refusal(folder / "nowhere")


def test_flags_from_the_environment(serve):
    server = serve(environment={"ARMATURE_MEMORY_BUDGET_BYTES": "64MiB"})
    assert server.metric("armature_memory_budget_bytes") == 64 << 20


def test_without_opencl_only_auto_starts(folder, serve):
    assert "install" in refusal(folder, "--devices=opencl", OCL_ICD_VENDORS=str(folder))
    server = serve("--devices=auto", environment={"OCL_ICD_VENDORS": str(folder)})
    assert [event["device"] for event in server.events("device_found")] == ["cpu"]


def test_grpc_listens_on_every_address_of_a_name(serve):
    grpc = pytest.importorskip("grpc")
    port = serve("--host=localhost").grpc.split(":")[1]
    with grpc.insecure_channel(f"localhost:{port}") as channel:
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"


@pytest.fixture
def identities(tmp_path):
    """Self-signed certificates and their keys."""
    made = {name: (tmp_path / f"{name}.crt", tmp_path / f"{name}.key") for name in ("server", "client", "stranger")}
    for name, (certificate, key) in made.items():
        output_of(
            *"openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(),
            *["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key],
        )
    return made


@pytest.fixture
def guarded(serve, identities, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsesame\r\n")
    certificate, key = identities["server"]
    return serve(
        *["--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", identities["client"][0]],
        *["--auth-token-file", tmp_path / "token"],
    )


def test_rest_needs_a_certificate_and_the_token(guarded, identities):
    def get(path, identity, token=""):
        tls = ssl.create_default_context(cafile=identities["server"][0])
        if identity:
            tls.load_cert_chain(*identities[identity])
        return fetch(f"https://{guarded.http}{path}", headers={"Authorization": f"Bearer {token}"}, tls=tls)[0]

    assert get("/v2", "client", "sesame") == 200
    assert get("/v2", "client", "sesam") == get("/v2/health/live/../..", "client") == 401
    assert get("/v2/health/ready", "client") == fetch(f"http://{guarded.metrics}/v2/health/ready")[0] == 200
    for identity in None, "stranger":
        with pytest.raises(OSError):
            get("/v2", identity, "sesame")


def test_grpc_needs_a_certificate_and_the_token(guarded, identities):
    grpc = pytest.importorskip("grpc")

    def code(method, identity, token=""):
        certificate, key = [file.read_bytes() for file in identities[identity]] if identity else (None, None)
        credentials = grpc.ssl_channel_credentials(identities["server"][0].read_bytes(), key, certificate)
        with grpc.secure_channel(guarded.grpc, credentials) as channel:
            call = channel.stream_stream(f"/inference.GRPCInferenceService/{method}")
            replies = call(iter([b""]), metadata=[("authorization", f"Bearer {token}")])
            try:
                list(replies)
            except grpc.RpcError as error:
                return error.code().name
            return "OK"

    assert code("ServerMetadata", "client", "sesame") == code("ServerReady", "client") == "OK"
    for method in "ServerMetadata", "ModelInfer", "ModelStreamInfer", "RepositoryModelLoad":
        assert code(method, "client", "sesamE") == "UNAUTHENTICATED"
    assert code("ServerMetadata", None, "sesame") == code("ServerMetadata", "stranger", "sesame") == "UNAVAILABLE"


def admitted(server, trusted, identity, token):
    """Whether new connections get in, over REST and over gRPC."""
    grpc = pytest.importorskip("grpc")
    tls = ssl.create_default_context(cafile=trusted)
    certificate = key = None
    if identity:
        tls.load_cert_chain(*identity)
        certificate, key = (file.read_bytes() for file in identity)
    over_rest = over_grpc = False
    with suppress(OSError):
        over_rest = fetch(f"https://{server.http}/v2", headers={"Authorization": f"Bearer {token}"}, tls=tls)[0] == 200
    credentials = grpc.ssl_channel_credentials(trusted.read_bytes(), key, certificate)
    with grpc.secure_channel(server.grpc, credentials) as channel, suppress(grpc.RpcError):
        call = channel.unary_unary("/inference.GRPCInferenceService/ServerMetadata")
        over_grpc = bool(call(b"", metadata=[("authorization", f"Bearer {token}")]))
    return over_rest, over_grpc


def test_sighup_rereads_the_certificates_and_the_token(guarded, identities, tmp_path):
    old = shutil.copyfile(identities["server"][0], tmp_path / "old.crt")
    client = [shutil.copyfile(file, tmp_path / f"old-{file.name}") for file in identities["client"]]
    for target, source in zip(identities["server"], identities["stranger"], strict=True):
        shutil.copyfile(source, target)
    new = identities["stranger"][0]
    shutil.copyfile(new, identities["client"][0])
    (tmp_path / "token").write_text("barley")
    guarded.process.send_signal(signal.SIGHUP)
    wait_for(lambda: len(guarded.events("secrets_reloaded")) >= 2 or guarded.process.poll() is not None)
    assert admitted(guarded, new, identities["stranger"], "barley") == (True, True)
    assert admitted(guarded, new, identities["stranger"], "sesame") == (False, False)
    assert admitted(guarded, new, client, "barley") == (False, False)
    assert admitted(guarded, old, identities["stranger"], "barley") == (False, False)


def test_changed_secrets_are_taken_up_unless_they_are_bad(serve, identities, tmp_path):
    certificate, key = identities["server"]
    old, new, token = shutil.copyfile(certificate, tmp_path / "old.crt"), identities["stranger"][0], tmp_path / "token"
    token.write_text("sesame")
    server = serve("--tls-cert", certificate, "--tls-key", key, "--auth-token-file", token)
    shutil.copyfile(new, certificate)
    token.unlink()
    wait_for(lambda: len(server.events("secrets_reload_failed")) >= 2)
    assert admitted(server, old, None, "sesame") == (True, True)
    shutil.copyfile(identities["stranger"][1], key)
    token.write_text("barley")
    wait_for(lambda: admitted(server, new, None, "barley") == (True, True))
    assert admitted(server, new, None, "sesame") == (False, False)


def test_a_token_from_a_pipe_is_read_once(serve, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor() as threads:
        threads.submit((tmp_path / "pipe").write_text, "sesame")
        server = serve("--auth-token-file", tmp_path / "pipe")
    server.process.send_signal(signal.SIGHUP)
    assert server.rest("/v2", headers={"Authorization": "Bearer sesame"})[0] == 200
