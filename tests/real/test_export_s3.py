"""Gateways export to a real S3 server, and DuckDB reads what they left there."""

import base64
import contextlib
import fcntl
import itertools
import json
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness.s3 import BUCKET, CREDENTIALS, S3
from harness.shell import Shell
from harness.tito import chat
from harness.tools import TOOLS

sys.path.append(str(TOOLS / "readers"))
import duckdb

KILLS = 6


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with contextlib.closing(Shell(tmp_path_factory.mktemp("s3"))) as shell:
        yield S3(shell)


def config(s3, prefix, more=""):
    export = f'url = "s3://{BUCKET}/{prefix}"\nendpoint = "{s3.url}"\n{more}'
    return f'[sidecar.model]\nkind = "mock"\n[export]\n{export}'


def roll(gateway, ids):
    for session in ids:
        key = gateway.new_session(id=session)["key"]
        chat(gateway.url, key, messages=[{"role": "user", "content": session}])
        gateway.finish(session, reward=1)
    # A trainer acknowledges what the export does not have yet.
    gateway.ask("DELETE", "/trace", params={"through": gateway.ask("GET", "/trace")["next"]})
    return ids


def pending(gateway):
    time.sleep(0.005)
    return gateway.ask("GET", "/status")["export"]["pending"]


def test_three_gateways_that_are_killed_at_random_ship_each_trajectory_once(s3, serve, tmp_path):
    def life(name):
        chance, finished, interrupted = random.Random(name), [], 0
        fresh = (f"{name}-{number}" for number in itertools.count())
        options = {"config": config(s3, "shared", "interval_s = 0"), "env": CREDENTIALS}
        for _ in range(KILLS):
            gateway = serve(**options, data=tmp_path / name)
            # Some get to redo the batch that they died in, and some die in it again.
            if chance.random() < 0.6:
                while pending(gateway):
                    pass
            finished += roll(gateway, [next(fresh) for _ in range(chance.randint(1, 6))])
            while pending(gateway) and not is_shipping(gateway):
                pass
            time.sleep(chance.random() ** 2 * 0.3)
            interrupted += is_shipping(gateway)
            gateway.process.kill()
            gateway.process.wait()
        gateway = serve(**options, data=tmp_path / name)
        gateway.process.send_signal(signal.SIGTERM)
        assert gateway.process.wait() == 0
        assert not any((gateway.data / "logs").iterdir())
        return finished, interrupted

    with ThreadPoolExecutor() as pool:
        lives = list(pool.map(life, ["a", "b", "c"]))
    finished = sorted(session for sessions, _ in lives for session in sessions)
    interrupted = sum(count for _, count in lives)
    s3.download("shared", tmp_path / "bucket")
    batches = len(list((tmp_path / "bucket/calls").iterdir()))
    print(f"{len(finished)} trajectories, {batches} batches, {interrupted} kills inside one")
    assert interrupted
    for view in ["conversations", "calls", "samples"]:
        files = f"'{tmp_path}/bucket/{view}/*.parquet'"
        counts = duckdb.sql(f"SELECT session, count(*) FROM {files} GROUP BY ALL ORDER BY ALL")
        assert counts.fetchall() == [(session, 1) for session in finished]


def is_shipping(gateway):
    with open(gateway.data / "export.lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_a_large_batch_goes_in_parts_under_any_prefix(s3, serve, tmp_path):
    prefix = "a b+c=水"
    table = config(s3, prefix, 'views = ["calls"]')
    gateway = serve(config=table, env=CREDENTIALS)
    noise = base64.b64encode(random.Random(0).randbytes(9 << 20)).decode()
    messages = [{"role": "system", "content": noise}, {"role": "user", "content": "Hi."}]
    request = json.dumps({"model": "m", "messages": messages})
    headers = {"x-api-key": gateway.new_session(id="large")["key"]}
    with httpx.Client(base_url=gateway.url, timeout=None, trust_env=False) as agent:
        agent.post("/v1/chat/completions", headers=headers, content=request).raise_for_status()
    gateway.finish("large")
    gateway.process.send_signal(signal.SIGTERM)
    assert gateway.process.wait() == 0

    s3.download(prefix, tmp_path / "bucket")
    [file] = (tmp_path / "bucket/calls").iterdir()
    assert file.stat().st_size > 8 << 20
    assert duckdb.sql(f"SELECT calls[1].request FROM '{file}'").fetchall() == [(request,)]


def test_check_proves_the_credentials_and_leaves_nothing(s3, shell, rollway, tmp_path):
    (shell.folder / "gw.toml").write_text(config(s3, "checked"))
    check = [rollway, "check", "--config", "gw.toml"]
    assert "ok    export" in shell.run(*check, env=CREDENTIALS).stdout
    s3.download("checked", tmp_path / "bucket")
    assert not (tmp_path / "bucket").exists()
    refused = shell.run(*check, env={**CREDENTIALS, "AWS_SECRET_ACCESS_KEY": "wrong"}, check=False)
    assert refused.returncode and "SignatureDoesNotMatch" in refused.stderr
