"""The Helm chart and the KServe runtime against a real API server. No pod runs: there is no node."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from bundled import MODELS
from processes import ROOT, background, free_port, output_of, wait_for
from system.serving import Server, fetch

FOLDER = ROOT / "deploy" / "kubernetes"
TOOLS = ("helm", "kubectl", "kube-apiserver", "etcd")
pytestmark = pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason="needs Helm and Kubernetes")

BASE = {"Service", "Deployment", "PodDisruptionBudget"}
VARIANTS = {
    "default": ([], BASE),
    "daemon": (["kind=DaemonSet", "models.persistentVolumeClaim.claimName=models"], {"Service", "DaemonSet"}),
    "everything": (
        [
            "tls.secretName=tls,tls.verifyClients=true,auth.secretName=token",
            "ingress.host=armature.example,ingress.tlsSecretName=edge,ingress.serversTransport=a-b@kubernetescrd",
            "autoscaling.enabled=true,serviceMonitor.enabled=true,serviceMonitor.labels.release=monitoring",
            "args={--threads=2},supplementalGroups={44},models.configMap.name=models",
            "image.mesa=true,env.RUSTICL_ENABLE=panfrost,env.ARMATURE_THREADS=2,cache.persistentVolumeClaim.claimName=c",
            "extraVolumes[0].name=icd,extraVolumes[0].configMap.name=icd",
            "extraVolumeMounts[0].name=icd,extraVolumeMounts[0].mountPath=/etc/OpenCL/vendors",
        ],
        BASE | {"Ingress", "HorizontalPodAutoscaler", "ServiceMonitor"},
    ),
}


def stand_in_definition(kind, group, version):
    """Lets the API server store another project's resource. It checks the metadata, not the spec."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return json.dumps(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
            },
        }
    )


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    home = tmp_path_factory.mktemp("kubernetes")
    store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    output_of("openssl", "genrsa", "-out", home / "key.pem")
    (home / "tokens.csv").write_text("test,test,1,system:masters\n")
    (home / "config").touch()

    def run(*words, text=None):
        server = (f"--server=https://127.0.0.1:{port}", f"--certificate-authority={home}/apiserver.crt", "--token=test")
        own_files = (f"--kubeconfig={home}/config", f"--cache-dir={home}/cache")
        return output_of("kubectl", *server, *own_files, "--warnings-as-errors", *words, text=text)

    etcd = [
        "etcd",
        f"--data-dir={home}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peers}",
    ]
    api_server = [
        "kube-apiserver",
        f"--etcd-servers={store}",
        f"--secure-port={port}",
        f"--cert-dir={home}",
        f"--token-auth-file={home}/tokens.csv",
        f"--service-account-key-file={home}/key.pem",
        f"--service-account-signing-key-file={home}/key.pem",
        "--service-account-issuer=test",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
    ]
    with ExitStack() as running:
        running.enter_context(background(etcd, home / "etcd.log"))
        running.enter_context(background(api_server, home / "api.log"))
        wait_for(lambda: run("get", "--raw=/readyz"))
        wait_for(lambda: run("label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted"))
        run("create", "-f-", text=stand_in_definition("ServiceMonitor", "monitoring.coreos.com", "v1"))
        run("create", "-f-", text=stand_in_definition("ServingRuntime", "serving.kserve.io", "v1alpha1"))
        run("wait", "--for=condition=Established", "--all", "customresourcedefinitions")
        yield run


@pytest.mark.parametrize("variant", VARIANTS)
def test_chart_passes_lint_and_the_restricted_pod_policy(kubectl, variant):
    settings, kinds = VARIANTS[variant]
    flags = [f"--set={setting}" for setting in settings]
    output_of("helm", "lint", "--strict", FOLDER / "chart", *flags)
    manifests = output_of("helm", "template", variant, FOLDER / "chart", *flags)
    created = kubectl("create", "--validate=strict", "-f-", "-o", "jsonpath={.kind} ", text=manifests)
    assert set(created.split()) == kinds


@pytest.mark.parametrize("settings", ["kind=Job", "kind=DaemonSet,autoscaling.enabled=true", "tls.verifyClients=true"])
def test_chart_refuses_settings_that_cannot_work(settings):
    command = ["helm", "template", FOLDER / "chart", "--set", settings]
    assert "execution error" in subprocess.run(command, capture_output=True, text=True, check=False).stderr


def spec_of(kubectl, manifest):
    return json.loads(kubectl("create", "--dry-run=server", "-f-", "-o", "json", text=manifest))["spec"]


def chart_pod(kubectl, *flags):
    workload = output_of("helm", "template", FOLDER / "chart", "--show-only=templates/workload.yaml", *flags)
    return spec_of(kubectl, workload)["template"]["spec"]


def kserve_pod(kubectl):
    return spec_of(kubectl, (FOLDER / "kserve-runtime.yaml").read_text())


def test_chart_runs_the_mesa_image_unprivileged_with_a_cache(kubectl):
    pod = chart_pod(kubectl, "--set=image.mesa=true")
    (container,) = pod["containers"]
    assert container["image"].endswith("-mesa")
    assert pod["securityContext"]["runAsUser"] == 65532
    assert {"name": "XDG_CACHE_HOME", "value": "/cache"} in container["env"]
    assert {"name": "cache", "mountPath": "/cache"} in container["volumeMounts"]
    assert {"name": "cache", "emptyDir": {}} in pod["volumes"]


@pytest.mark.parametrize("source", ["chart", "kserve"])
def test_a_pod_whose_only_model_failed_is_not_ready_and_a_sound_one_is(kubectl, source, tmp_path):
    """The real server with the container's flags, but for its folders and ports."""
    pod = chart_pod(kubectl, "--set=drainSeconds=0") if source == "chart" else kserve_pod(kubectl)
    (container,) = pod["containers"]
    probe = container["readinessProbe"]["httpGet"]
    assert probe["port"] == "metrics" or f"--http-port={probe['port']}" in container["args"]
    flags = [flag for flag in container["args"] if not re.search("-port=|=/", flag)]
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "model.onnx").write_text("not a model")
    for folder, ready in ((tmp_path / "broken", False), (MODELS, True)):
        with Server(folder, tmp_path / "log", *flags) as server:
            address = server.metrics if probe["port"] == "metrics" else server.http
            assert (fetch(f"http://{address}{probe['path']}")[0] == 200) == ready


def test_kserve_runtime_holds_a_valid_container(kubectl):
    spec = {
        "containers": kserve_pod(kubectl)["containers"],
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
    }
    template = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "kserve"}, "template": {"spec": spec}}
    assert "created" in kubectl("create", "--validate=strict", "-f-", text=json.dumps(template))
