"""A full disk and a read-only one: a small tmpfs in a mount namespace of the test's own."""

import json
import secrets

import httpx
import pytest

from harness.mounts import Mounts


class Rig:
    def __init__(self, shell, serve):
        self.mounts, self.disk, self.serve = Mounts(shell), shell.folder / "disk", serve
        self.disk.mkdir()
        self.mounts.run("mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", self.disk)
        self.answered = []
        self.start()

    def start(self):
        config = '[sidecar.model]\nkind = "mock"\n'
        self.gateway = self.serve(config=config, data=self.disk / "data", under=self.mounts.enter)

    def fill(self):
        self.mounts.run("cp", "/dev/zero", self.disk / "filler", check=False)

    def call(self, session, text=None):
        message = {"role": "user", "content": text or secrets.token_hex(8000)}
        body = json.dumps({"model": "m", "messages": [message], "stream": True})
        url, key = f"{self.gateway.url}/v1/chat/completions", {"x-api-key": session["key"]}
        reply = httpx.post(url, content=body, headers=key)
        if reply.text.endswith("[DONE]\n\n"):
            self.answered.append((body, reply.text))
        return reply

    def assert_failing(self, session):
        assert self.gateway.control.get("/readyz").status_code == 503
        refusal = self.call(session)
        assert (refusal.status_code, refusal.headers["x-should-retry"]) == (503, "true")
        assert self.gateway.control.get("/healthz").status_code == 200

    def assert_mended(self, session):
        assert self.gateway.control.get("/readyz").status_code == 200
        assert self.call(session).status_code == 200
        self.gateway.process.kill()
        self.gateway.process.wait()
        self.start()
        self.gateway.finish(session["id"], reward=1)
        [trajectory] = self.gateway.pull(view="calls")
        ok = [call for call in trajectory["calls"] if call["outcome"] == "ok"]
        assert [(call["request"], call["response"]) for call in ok] == self.answered
        return trajectory


@pytest.fixture
def rig(shell, serve):
    return Rig(shell, serve)


def test_a_full_disk_fails_calls_and_readiness_until_there_is_room(rig):
    session = rig.gateway.new_session()
    assert rig.call(session).status_code == 200
    rig.fill()
    rig.assert_failing(session)
    assert rig.gateway.control.post("/sessions", json={}).status_code == 503
    rig.mounts.run("rm", rig.disk / "filler")
    rig.gateway.new_session()
    assert len(rig.assert_mended(session)["calls"]) == 2


def test_a_reply_that_cannot_be_stored_does_not_reach_its_end(rig):
    session = rig.gateway.new_session()
    assert rig.call(session, "short").status_code == 200
    [log] = rig.mounts.run("find", rig.disk, "-name", "*.log").split()
    while not 3000 < int(rig.mounts.run("stat", "-c", "%s", log)) % 4096 < 3700:
        rig.call(session, "short")
    rig.fill()
    # The log's last page has room for this request, and not for its reply.
    with pytest.raises(httpx.RemoteProtocolError):
        rig.call(session, " ".join(secrets.token_hex(1) for _ in range(60)))
    rig.mounts.run("rm", rig.disk / "filler")
    assert rig.assert_mended(session)["failed_calls"] == 1


def test_a_full_disk_fails_a_finish_and_loses_nothing(rig):
    session = rig.gateway.new_session()
    rig.call(session)
    rig.fill()
    finish = f"/sessions/{session['id']}/finish"
    assert rig.gateway.control.post(finish, json={"reward": 1}).status_code == 503
    assert rig.gateway.pull() == []
    rig.mounts.run("rm", rig.disk / "filler")
    rig.gateway.finish(session["id"], reward=1)
    [trajectory] = rig.gateway.pull(view="calls")
    assert [(call["request"], call["response"]) for call in trajectory["calls"]] == rig.answered


def test_a_read_only_disk_fails_calls_and_readiness_until_it_is_writable(rig):
    session, logs = rig.gateway.new_session(), rig.disk / "data/logs"
    # A disk with files open for writing cannot be remounted, so a read-only view covers the logs.
    rig.mounts.run("mount", "--bind", "-o", "ro", logs, logs)
    rig.assert_failing(session)
    rig.mounts.run("umount", logs)
    rig.assert_mended(session)
