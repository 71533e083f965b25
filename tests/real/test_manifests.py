"""The manifests before a real kube-apiserver, in a namespace under Pod Security's `restricted`."""

import contextlib
import copy
import socket
import time

import httpx
import pytest

from harness.cluster.manifests import PROGRAMS, render
from harness.shell import Shell

LAYOUTS = ["sidecar", "shared/gateways", "shared/rollout"]
TOKEN = "placeholder"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with contextlib.closing(Shell(tmp_path_factory.mktemp("api"))) as shell:
        store, peers, port = free_ports(3)
        etcd = f"http://127.0.0.1:{store}"
        shell.start(
            PROGRAMS / "etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{peers}",
        )
        shell.run("openssl", "genrsa", "-out", "accounts.key")
        (shell.folder / "tokens.csv").write_text(f"{TOKEN},tester,1\n")
        server = shell.start(
            PROGRAMS / "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            "--advertise-address=192.0.2.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=test",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            # No controller runs to make a namespace's account.
            "--disable-admission-plugins=ServiceAccount",
        )
        client = httpx.Client(
            base_url=f"https://127.0.0.1:{port}",
            headers={"authorization": f"Bearer {TOKEN}"},
            verify=False,
            timeout=None,
        )
        while server.poll() is None:
            with contextlib.suppress(httpx.TransportError):
                if client.get("/readyz").is_success:
                    break
            time.sleep(0.2)
        labels = {f"pod-security.kubernetes.io/{how}": "restricted" for how in ["enforce", "warn"]}
        namespace = {"metadata": {"name": "lab", "labels": labels}}
        client.post("/api/v1/namespaces", json=namespace).raise_for_status()
        yield client


def submit(api, thing):
    version, kind = thing["apiVersion"], thing["kind"].lower()
    plural = kind[:-1] + "ies" if kind.endswith("y") else kind + "s"
    path = f"/{'apis' if '/' in version else 'api'}/{version}/namespaces/lab/{plural}"
    return api.post(path, json=thing, params={"fieldValidation": "Strict", "dryRun": "All"})


def pod_of(workload):
    """As its controller makes it. Pod Security is enforced on pods, and checks them more fully."""
    pod = {"apiVersion": "v1", "kind": "Pod", **copy.deepcopy(workload["spec"]["template"])}
    pod["metadata"]["name"] = "pod"
    for claim in workload["spec"].get("volumeClaimTemplates", []):
        name = claim["metadata"]["name"]
        pod["spec"]["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})
    return pod


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_api_server_takes_them_with_no_warning(api, layout):
    things = render(layout)
    [pod] = [pod_of(thing) for thing in things if "template" in thing.get("spec", {})]
    for thing in [*things, pod]:
        answer = submit(api, thing)
        assert (answer.status_code, answer.headers.get("warning")) == (201, None), answer.text
    assert pod["spec"]["automountServiceAccountToken"] is False
    for container in pod["spec"].get("initContainers", []) + pod["spec"]["containers"]:
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["limits"].keys() == {"cpu", "memory"}


def test_that_api_server_refuses_a_misspelling_and_a_loose_pod(api):
    [job] = render("shared/rollout")
    loose = pod_of(job)
    del loose["spec"]["initContainers"][0]["securityContext"]
    assert "violates PodSecurity" in submit(api, loose).text
    job["spec"]["template"]["spec"]["initContainers"][0]["startUpProbe"] = {}
    assert "unknown field" in submit(api, job).text
