"""deploy/kubernetes/shared, run as its pods would be, with the test as the trainer."""

import json
import signal

import pytest

from harness.cluster.manifests import POD_AGENT, host_image, render

ADMIN = "admin-placeholder-0123456789"
GATEWAY = "rollway-1.rollway.lab.svc"


@pytest.fixture
def gateways(node):
    node.secrets["rollway"] = {"upstream-key": "sk-placeholder-0123456789", "admin-token": ADMIN}
    pods = node.apply(render("shared/gateways"))
    return [pod.containers["rollway"].start() for pod in pods.values()]


@pytest.fixture
def trainer(node, gateways):
    """Runs a rollway command on a gateway, from a pod with the label for it."""
    env = [{"name": "ROLLWAY_ADMIN_TOKEN", "value": ADMIN}]
    pod = node.bystander("trainer", {"rollway/control": "true"}, image="rollway", env=env)

    def run(*command, on=GATEWAY):
        return json.loads(pod.exec("/rollway", *command, f"--connect=http://{on}:7421").stdout)

    return run


def rollout(node, session, scorer, tries=()):
    node.secrets["session"] = session
    node.images["agent"] = host_image(*POD_AGENT, *tries)
    node.images["scorer"] = host_image("sh", "-c", scorer)
    return node.apply(render("shared/rollout"))["rollout"]


def test_a_rollout_is_confined_outlives_restarts_and_is_graded(node, gateways, trainer):
    for gateway in gateways:
        assert gateway.probe("readinessProbe") and gateway.probe("livenessProbe")
    other = trainer("session", "new", on="rollway-0.rollway")
    assert other["url"] == "http://rollway-0.rollway.lab.svc:7420"
    session = trainer("session", "new", on=f"{GATEWAY}.cluster.local")
    assert session["url"] == f"http://{GATEWAY}:7420"

    tries = [f"{GATEWAY}:7420", f"{GATEWAY}:7421", "engine:8000"]
    pod = rollout(node, session, 'grep -c second answer > "$REWARD_FILE"', tries)
    for container in pod.run():
        if container.spec["name"] == "agent":
            reach = json.loads(container.process.stdout.readline())
            tunnel = pod.containers["tunnel"]
            assert tunnel.probe("livenessProbe")
            assert trainer("status")["calls"]["refused"] == 0, "a probe went to the gateway"
            tunnel.signal(signal.SIGKILL)
            assert not tunnel.probe("livenessProbe")
            tunnel.start()
            assert gateways[1].signal(signal.SIGTERM) == 0
            assert not gateways[1].probe("readinessProbe")
            gateways[1].start()
    assert pod.phase == "Succeeded" and tunnel.process.returncode == 0
    assert reach["connects"] == [f"{GATEWAY}:7420"]
    assert (reach["ports"], reach["processes"]) == ([7400], ["1"])
    assert reach["volumes"] == {"/": "ro", "/work": "rw", "/tmp": "rw"}
    assert session["key"] not in str(reach) and ADMIN not in str(reach)

    reward = pod.containers["scorer"].termination_log.read_text()
    trainer("session", "finish", session["id"], "--reward", reward)
    pulled = trainer("trace")
    assert (pulled["session"], pulled["reward"], pulled["failed_calls"]) == (session["id"], 1, 0)
    assert [len(branch["messages"]) for branch in pulled["conversations"]] == [4]


def test_a_rollout_that_nobody_grades_is_published_with_no_reward(node, trainer):
    session = trainer("session", "new", "--idle-timeout", "0.2")
    pulled = trainer("trace", session["id"], "--follow")
    assert (pulled["state"], pulled["reward"]) == ("expired", None)


def test_only_a_labelled_pod_reaches_a_gateway(node, gateways):
    def probe(name, labels, port):
        pod = node.bystander(name, labels, image="rollway")
        return pod.exec("/rollway", "probe", f"http://{GATEWAY}:{port}", check=False)

    assert probe("trainer", {"rollway/control": "true"}, 7421).returncode == 0
    assert "its control address" in probe("lost", {"rollway/control": "true"}, 7420).stderr
    assert "No route to host" in probe("stranger", {}, 7421).stderr
