"""promtool accepts /metrics, Prometheus scrapes it, and the dashboard's queries find data."""

import contextlib
import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness.monitoring import KEY, PROMETHEUS, STREAM_S, Engine, ask
from harness.tito import chat, mock_config
from harness.tools import CHECKOUT, ROLLWAY

DASHBOARD = json.loads((CHECKOUT / "deploy/grafana/rollway.json").read_text())
QUERIES = [
    re.sub(r"\$(job|instance)", ".*", target["expr"]).replace("$__rate_interval", "1m")
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
]


@pytest.fixture
def engine():
    with contextlib.closing(Engine()) as engine:
        yield engine


@pytest.fixture
def gateway(serve, engine):
    """Chat goes to tito, and Messages through a process to an upstream."""
    words = "sidecar translate --speaks=chat --listen={port} --next={next}"
    config = f"""
        [sidecar.process]
        command = {json.dumps([str(ROLLWAY), *words.split()])}
        next = 'an "upstream"'
        [upstream.'an "upstream"']
        url = "{engine.url}"
        key_env = "KEY"
        [[route]]
        paths = ["/v1/messages"]
        to = "process"
        [[route]]
        paths = ["/v1/chat/completions"]
        to = "tito"
        [export]
        url = "exported"
        interval_s = 3600
    """
    return serve(config=config + mock_config("vllm", ["Hi.<|im_end|>"]), env={"KEY": KEY})


def scrape(gateway):
    """With no token, as Prometheus asks."""
    return httpx.get(f"{gateway.control_url}/metrics").raise_for_status().text


def await_samples(gateway, expected):
    """The store's figures may be a moment old."""
    deadline = time.monotonic() + 30
    while True:
        lines = (line.rsplit(" ", 1) for line in scrape(gateway).splitlines() if line[0] != "#")
        found = {name.removeprefix("rollway_"): float(value) for name, value in lines}
        if found.items() >= expected.items() or time.monotonic() > deadline:
            assert {name: found.get(name) for name in expected} == expected
            return found
        time.sleep(0.02)


def test_the_metrics_count_what_happened_and_promtool_accepts_them(shell, gateway, engine):
    upstream = r'{upstream="an \"upstream\""}'
    session, other = gateway.new_session(id="canary-id"), gateway.new_session(queue="canary-queue")
    key, messages = session["key"], "/v1/messages"
    engine.faults = [503]
    gateway.ask("POST", "/pause")
    with ThreadPoolExecutor() as pool:
        held = pool.submit(ask, gateway.url, key, messages)
        await_samples(
            gateway, {f"paused{upstream}": 1, f"queue_length{upstream}": 1, "calls_in_flight": 1}
        )
        gateway.ask("POST", "/resume")
        assert held.result() == 200
    engine.faults = [401]
    assert ask(gateway.url, key, messages) == 401
    assert ask(gateway.url, "wrong") == 401
    found = await_samples(
        gateway,
        {
            'calls_total{outcome="ok"}': 1,
            'calls_total{outcome="error"}': 1,
            'calls_total{outcome="refused"}': 1,
            'tokens_total{type="input"}': 11,
            'tokens_total{type="output"}': 3,
            "calls_in_flight": 0,
            "time_to_first_token_seconds_count": 1,
            "call_duration_seconds_count": 2,
            f"attempts_total{upstream}": 3,
            f"attempt_failures_total{upstream}": 2,
            f"retries_total{upstream}": 1,
            f"queue_wait_seconds_count{upstream}": 1,
            f"queue_length{upstream}": 0,
            f"paused{upstream}": 0,
            "sessions_open": 2,
        },
    )
    assert found["call_duration_seconds_sum"] > STREAM_S
    counts = {"ok": 1, "error": 1, "cut": 0, "cancelled": 0, "refused": 1, "in_flight": 0}
    status = gateway.ask("GET", "/status")
    assert status["calls"] == counts

    for greeting in ["Hello.", "Good day."]:
        chat(gateway.url, other["key"], messages=[{"role": "user", "content": greeting}])
    gateway.finish(other["id"])
    os.kill(status["sidecars"]["process"]["pid"], signal.SIGKILL)
    await_samples(
        gateway,
        {
            'forks_total{sidecar="tito",reason="new conversation"}': 1,
            'forks_total{sidecar="tito",reason="history edited"}': 0,
            'sidecar_restarts_total{sidecar="process"}': 1,
            'sidecar_up{sidecar="process"}': 1,
            "sessions_open": 1,
            "trajectories_pending": 1,
            "export_pending": 1,
            "export_failing": 0,
        },
    )
    text = scrape(gateway)
    shell.run(PROMETHEUS / "promtool", "check", "metrics", stdin=text)
    for secret in [*engine.secrets(), key, "canary"]:
        assert secret not in text

    cursor = gateway.ask("GET", "/trace", params={"queue": "canary-queue"})["next"]
    gateway.ask("DELETE", "/trace", params={"through": cursor})
    # Its log is kept for the export.
    files = [*gateway.data.glob("logs/*"), *gateway.data.glob("index.sqlite*")]
    size = sum(file.stat().st_size for file in files if file.suffix != ".sqlite-shm")
    await_samples(
        gateway, {"trajectories_pending": 0, "export_pending": 1, "store_size_bytes": size}
    )


def test_a_gateway_that_listens_on_every_address_is_scraped_at_a_pods_ip(rollway, shell, engine):
    ports = ["--listen", "127.0.0.1:0", "--control", "0.0.0.0:7421"]
    shell.start(rollway, "serve", "--upstream", engine.url, *ports).stdout.readline()
    for host, status in [("10.244.1.7:7421", 200), ("[fd00::7]:7421", 200), ("evil.test", 421)]:
        reply = httpx.get("http://127.0.0.1:7421/metrics", headers={"host": host})
        assert reply.status_code == status


def test_each_query_of_the_dashboard_parses_and_finds_data_in_prometheus(shell, gateway):
    rules = [{"record": f"query_{at}", "expr": query} for at, query in enumerate(QUERIES)]
    (shell.folder / "rules.yml").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    checked = shell.run(PROMETHEUS / "promtool", "check", "rules", "rules.yml")
    assert f"SUCCESS: {len(QUERIES)} rules" in checked.stdout

    named = set(re.findall(r"rollway_\w+", json.dumps(DASHBOARD)))
    assert named <= set(re.findall(r"^rollway_\w+", scrape(gateway), re.MULTILINE))

    target = {"targets": [gateway.control_url.removeprefix("http://")]}
    job = {"job_name": "rollway", "scrape_interval": "200ms", "static_configs": [target]}
    (shell.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    files = ["--config.file=prometheus.yml", "--storage.tsdb.path=samples"]
    server = shell.start(PROMETHEUS / "prometheus", *files, "--web.listen-address=127.0.0.1:9090")

    def finds_data(query):
        command = [PROMETHEUS / "promtool", "query", "instant", "http://127.0.0.1:9090", query]
        return "=>" in shell.run(*command, check=False).stdout

    while not finds_data("count_over_time(rollway_build_info[1m]) > 2"):
        assert server.poll() is None
        time.sleep(0.2)
    assert [query for query in QUERIES if not finds_data(query)] == []
