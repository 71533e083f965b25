"""deploy/kubernetes/sidecar, run as its pod would be, with a real S3 server."""

import contextlib
import json
import signal
import time

import pyarrow.parquet
import pytest

from harness.cluster.manifests import POD_AGENT, host_image, render
from harness.s3 import CREDENTIALS, S3
from harness.shell import Shell

UPSTREAM_KEY = "sk-placeholder-0123456789"
SCORER = 'grep -c second answer > "$REWARD_FILE"'


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with contextlib.closing(Shell(tmp_path_factory.mktemp("s3"))) as shell:
        yield S3(shell)


@pytest.fixture
def rollout(node):
    """Gives the pod. Its bucket is down until `bucket_up`."""
    node.secrets["rollway"] = {"upstream-key": UPSTREAM_KEY + "\n"}
    node.secrets["rollway-bucket"] = {**CREDENTIALS, "AWS_ENDPOINT_URL": "http://bucket:8333"}

    def make(scorer=SCORER):
        node.images["agent"] = host_image(*POD_AGENT)
        node.images["scorer"] = host_image("sh", "-c", scorer)
        return node.apply(render("sidecar"))["rollout"]

    return make


@pytest.fixture
def bucket_up(node, s3):
    return lambda: node.bring_in("bucket", 8333, int(s3.url.rpartition(":")[2]))


@pytest.fixture
def exported(s3, tmp_path):
    """The one row that the bucket has for a pod."""

    def read(pod):
        s3.download("rollway", tmp_path / "bucket")
        rows = pyarrow.parquet.read_table(tmp_path / "bucket/calls").to_pylist()
        [row] = [row for row in rows if row["session"] == pod.uid]
        return row

    return read


def status(pod):
    command = ["/rollway", "status", "--connect=unix:/data/control.sock"]
    return json.loads(pod.containers["rollway"].exec(*command).stdout)


def until(pod, holds):
    while not holds(status(pod)):
        time.sleep(0.05)


def test_a_rollout_is_graded_and_exported_through_a_crash_at_every_step(
    rollout, bucket_up, exported
):
    # Code under test asks the model too, and must be refused.
    ask = "import openai; openai.OpenAI(base_url='http://127.0.0.1:7400/v1', api_key='x')"
    ask += ".chat.completions.create(model='m', messages=[{'role': 'user', 'content': 'late'}])"
    pod = rollout(f'read go; python -c "{ask}" 2>&1 | grep -q AuthenticationError && {SCORER}')
    sidecar = pod.containers["rollway"]
    for container in pod.run():
        assert sidecar.probe("readinessProbe")
        if container.spec["name"] == "agent":
            reach = json.loads(container.process.stdout.readline())
        if container.spec["name"] == "publish":
            until(pod, lambda now: now["export"]["last_error"])
            assert container.process.poll() is None
        sidecar.signal(signal.SIGKILL)
        assert not sidecar.probe("readinessProbe")
        if container.spec["name"] == "publish":
            bucket_up()
        sidecar.start()
        if container.spec["name"] == "publish":
            assert container.process.wait() == 0
            row = exported(pod)
    assert pod.phase == "Succeeded" and sidecar.process.returncode == 0
    assert exported(pod) == row
    assert (row["state"], row["reward"], row["group"]) == ("finished", 1, "example")
    assert json.loads(row["meta"]) == {"pod": "rollout-x7k2p"}
    assert [call["outcome"] for call in row["calls"]] == ["ok", "ok"]

    assert (reach["ports"], reach["processes"]) == ([7400], ["1"])
    assert reach["volumes"] == {"/": "ro", "/work": "rw", "/tmp": "rw"}
    token = (pod.volumes["data"] / "admin-token").read_text()
    assert not any(secret in str(reach) for secret in [UPSTREAM_KEY, token, *CREDENTIALS.values()])
    scorer = pod.containers["scorer"]
    assert {mount["name"] for mount in scorer.spec["volumeMounts"]}.isdisjoint({"data", "secrets"})


@pytest.mark.parametrize("scorer", [f"{SCORER}; false", "true", 'echo nan > "$REWARD_FILE"'])
def test_a_scorer_that_gives_no_reward_still_has_the_rollout_exported(
    rollout, bucket_up, exported, scorer
):
    bucket_up()
    pod = rollout(scorer)
    list(pod.run())
    row = exported(pod)
    assert (pod.phase, row["state"], row["reward"]) == ("Failed", "aborted", None)
    assert len(row["calls"]) == 2


def test_a_pod_that_is_deleted_under_its_agent_exports_what_it_has(rollout, bucket_up, exported):
    bucket_up()
    pod = rollout()
    next(pod.run()).process.stdout.readline()
    assert pod.containers["rollway"].signal(signal.SIGTERM) == 0
    row = exported(pod)
    assert (row["state"], row["reward"], len(row["calls"])) == ("aborted", None, 1)


def test_publish_leaves_the_grace_period_to_the_sidecar(rollout, bucket_up, exported):
    pod = rollout()
    publish = next(each for each in pod.run() if each.spec["name"] == "publish")
    until(pod, lambda now: now["export"]["last_error"])
    assert publish.signal(signal.SIGTERM) == 1
    bucket_up()
    assert pod.containers["rollway"].signal(signal.SIGTERM) == 0
    assert exported(pod)["reward"] == 1


def test_the_demo_runs_on_the_images_files_alone(node):
    container = {"image": "rollway", "securityContext": {"readOnlyRootFilesystem": True}}
    container["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    demo = node.bystander("demo", {}, **container)
    assert json.loads(demo.exec("/rollway", "demo").stdout)["state"] == "finished"
    assert "No such file" in demo.exec("/bin/sh", check=False).stderr
