"""An OTLP receiver that we did not write gets a trace for each session, and no secret."""

import contextlib
import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.monitoring import KEY, STREAM_S, Engine, Receiver, ask, attributes
from harness.mounts import Mounts
from harness.tls import Authority

AGENTS_TRACE = "ab" * 16
COLLECTOR_KEY = "collector-canary-83aa51c0"
# It passes on the headers that it is given the names of, and the reply as it comes.
RELAY = """
import http.server, sys, urllib.error, urllib.request
port, onward, *passed = sys.argv[1:]

class Relay(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.headers["traceparent"], file=open("relayed", "a"))
        body = self.rfile.read(int(self.headers["content-length"]))
        headers = {name: self.headers[name] for name in ["x-request-id", "content-type", *passed]}
        reply = urllib.request.urlopen(urllib.request.Request(onward + self.path, body, headers))
        self.send_response(reply.status)
        self.send_header("content-type", reply.headers["content-type"])
        self.end_headers()
        for line in reply:
            self.wfile.write(line)

http.server.ThreadingHTTPServer(("127.0.0.1", int(port)), Relay).serve_forever()
"""


@pytest.fixture
def receiver(shell):
    return Receiver(shell)


@pytest.fixture
def engine():
    with contextlib.closing(Engine()) as engine:
        yield engine


def stop(gateway):
    gateway.process.terminate()
    assert gateway.process.wait() == 0


def outline(spans, parent="", depth=0):
    """The tree, a span a line. Each must lie within its parent's time."""
    for span in (span for span in spans if span.parent == parent):
        yield "  " * depth + span.name + " !" * span.failed
        for child in (child for child in spans if child.parent == span.id):
            assert span.start <= child.start <= child.end <= span.end, (span, child)
        yield from outline(spans, span.id, depth + 1)


@pytest.mark.parametrize(("protocol", "passed"), [("http/protobuf", []), ("grpc", ["traceparent"])])
def test_a_call_is_nested_from_the_tunnel_to_each_attempt(
    rollway, shell, serve, tmp_path, receiver, engine, protocol, passed
):
    (tmp_path / "relay.py").write_text(RELAY)
    config = f"""
        [sidecar.translate]
        kind = "translate"
        speaks = "chat"
        next = "relay"
        [sidecar.relay]
        command = {json.dumps([sys.executable, "relay.py", "{port}", "{next}", *passed])}
        next = "engine"
        [upstream.engine]
        url = "{engine.url}"
        key_env = "KEY"
    """
    env = receiver.env(protocol) | {
        "KEY": KEY,
        "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{COLLECTOR_KEY}",
        "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=test",
    }
    gateway = serve(config=config, env=env)
    session = gateway.new_session(id="one", group="task-7", meta={"note": "canary-meta"})
    command = [rollway, "tunnel", "--gateway", gateway.url, "--listen", "127.0.0.1:0"]
    tunnel = shell.start(*command, env={"ROLLWAY_SESSION_KEY": session["key"]})
    url = json.loads(tunnel.stdout.readline())["url"]
    engine.faults = [503]
    own = {"traceparent": f"00-{AGENTS_TRACE}-{'cd' * 8}-00", "tracestate": "agent=1"}
    assert ask(url, "any", "/v1/messages", **own) == 200
    gateway.finish("one", reward=0.5)
    stop(gateway)

    spans = receiver.spans()
    assert list(outline(spans)) == [
        "session",
        "  tunnel",
        "    forward",
        "      chat policy",
        "        sidecar translate",
        "          sidecar relay",
        "            attempt engine !",
        "            attempt engine",
    ]
    root, _, forward, chat, _, relay, refused, answered = spans
    assert {span.trace for span in spans} == {root.trace} and root.trace != AGENTS_TRACE
    assert forward.links == [AGENTS_TRACE]
    assert answered.end - answered.start >= STREAM_S * 1e9
    assert (tmp_path / "relayed").read_text() == f"00-{root.trace}-{relay.id}-01\n"
    assert [(seen["traceparent"], seen.get("tracestate")) for seen in engine.headers_seen] == [
        (f"00-{root.trace}-{attempt.id}-01", None) for attempt in [refused, answered]
    ]

    assert root.attributes.items() >= {"rollway.group": "task-7", "rollway.reward": 0.5}.items()
    assert forward.attributes["rollway.outcome"] == "ok"
    assert refused.attributes["error.type"] == "503"
    assert answered.attributes["http.request.resend_count"] == 1
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.conversation.id": "one",
        "gen_ai.request.model": "policy",
        "gen_ai.request.stream": True,
        "gen_ai.usage.input_tokens": 11,
        "gen_ai.usage.output_tokens": 3,
    }
    assert chat.attributes.items() >= expected.items()
    assert chat.attributes["gen_ai.response.time_to_first_chunk"] > 0

    for export in receiver.exports():
        assert export["protocol"] == protocol
        assert export["headers"]["authorization"] == f"Bearer {COLLECTOR_KEY}"
        resource = attributes(export["resourceSpans"][0]["resource"])
        assert resource["service.name"] == "rollway"
        assert resource["deployment.environment.name"] == "test"
    for secret in [*engine.secrets(), session["key"], "canary-meta"]:
        assert secret not in receiver.file.read_text()


def test_a_held_call_nests_under_the_span_that_its_sidecar_names(serve, tmp_path, receiver, engine):
    theirs = "ef" * 8
    own_span = f'self.headers[name].replace(self.headers["traceparent"][36:52], "{theirs}")'
    (tmp_path / "relay.py").write_text(RELAY.replace("self.headers[name]", own_span))
    command = json.dumps([sys.executable, "relay.py", "{port}", "{next}", "traceparent"])
    config = f'[sidecar.relay]\ncommand = {command}\nnext = "engine"\n'
    gateway = serve(config=config + f'[upstream.engine]\nurl = "{engine.url}"', env=receiver.env())
    gateway.ask("POST", "/pause")
    with ThreadPoolExecutor() as pool:
        held = pool.submit(ask, gateway.url, gateway.new_session()["key"])
        while not gateway.ask("GET", "/status")["upstreams"]["engine"]["waiting"]:
            assert not held.done()
        gateway.ask("POST", "/resume")
        assert held.result() == 200
    stop(gateway)
    assert list(outline(receiver.spans(), theirs)) == ["queue", "attempt engine"]


def test_grpc_over_tls_trusts_the_egress_authority_and_no_stranger(rollway, shell):
    authority = Authority(shell)
    receiver = Receiver(shell, authority.key, authority.cert)
    env = receiver.env("grpc") | {"OTEL_EXPORTER_OTLP_ENDPOINT": "https://localhost:4319"}
    for session, egress in [("doubted", ""), ("trusted", f'ca_file = "{authority.ca}"')]:
        (shell.folder / "gw.toml").write_text(f'[sidecar.m]\nkind = "mock"\n[egress]\n{egress}')
        run = [rollway, "run", "--config", "gw.toml", "--session", session, "--", "true"]
        assert ("spans are being lost" in shell.run(*run, env=env).stderr) == (not egress)
    assert [span.attributes["session.id"] for span in receiver.spans()] == ["trusted"]


def test_failures_are_named_by_their_cause_and_quote_nothing(serve, receiver, engine):
    config = f'[upstream.engine]\nurl = "{engine.url}"\nkey_env = "KEY"\nretries = 0'
    gateway = serve(config=config, env=receiver.env() | {"KEY": KEY})
    key = gateway.new_session(max_calls=3)["key"]
    engine.faults = [401, "cut"]
    assert [ask(gateway.url, key) for _ in range(2)] == [401, None]
    assert engine.headers_seen[0]["authorization"] == f"Bearer {KEY}"
    assert ask(gateway.url, key, "/canary-path") == 404
    engine.close()
    assert ask(gateway.url, key) == 502
    assert ask(gateway.url, key) == 403
    metrics = gateway.control.get("/metrics").text
    stop(gateway)

    forwards = [span.attributes for span in receiver.spans() if span.name == "forward"]
    assert [(each["rollway.outcome"], each["error.type"]) for each in forwards] == [
        ("error", "401"),
        ("cut", "reply_cut"),
        ("error", "upstream_unreachable"),
        ("refused", "max_calls"),
    ]
    assert 'rollway_attempt_failures_total{upstream="engine"} 2' in metrics
    for secret in [*engine.secrets(), key]:
        assert secret not in receiver.file.read_text() + metrics


def test_a_session_keeps_its_trace_across_a_restart(serve, receiver, engine):
    env = receiver.env("grpc") | {"OTEL_SERVICE_NAME": "rollouts"}
    first = serve("--upstream", engine.url, env=env)
    key, other = first.new_session(id="kept")["key"], first.new_session(id="other")["key"]
    assert ask(first.url, key) == 200
    stop(first)
    second = serve("--upstream", engine.url, env=env, data=first.data)
    assert ask(second.url, key) == ask(second.url, other) == 200
    second.finish("kept")
    stop(second)

    spans = receiver.spans()
    call = ["  forward", "    chat policy", "      attempt upstream"]
    assert list(outline(spans)) == ["session", *call, *call]
    assert len({span.trace for span in spans}) == 2
    assert spans[2].attributes["gen_ai.response.model"] == "policy-step-7"
    assert "rollouts" in attributes(receiver.exports()[0]["resourceSpans"][0]["resource"]).values()


def test_the_sampler_takes_or_leaves_whole_sessions(serve, receiver, engine):
    sampler = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.5"}
    gateway = serve("--upstream", engine.url, env=receiver.env() | sampler)
    engine.faults = [400] * 80
    for _ in range(40):
        session = gateway.new_session()
        for _ in range(2):
            ask(gateway.url, session["key"], traceparent=f"00-{AGENTS_TRACE}-{'cd' * 8}-01")
        gateway.finish(session["id"])
    stop(gateway)

    told = [seen["traceparent"].split("-") for seen in engine.headers_seen]
    sampled = {trace for _, trace, _, flags in told if flags == "01"}
    assert len({trace for _, trace, _, _ in told}) == 40 and 0 < len(sampled) < 40
    assert sorted(span.trace for span in receiver.spans()) == sorted([*sampled] * 7)


def test_run_flushes_at_exit_and_keeps_the_collectors_key_from_its_agent(
    rollway, shell, receiver, engine
):
    env = receiver.env() | {
        "OTEL_EXPORTER_OTLP_HEADERS": f"x-tenant=canary-tenant,x-api-key={COLLECTOR_KEY}",
        "A_COPY": COLLECTOR_KEY,
    }
    agent = shell.run(rollway, "run", "--upstream", engine.url, "--", "env", env=env)
    assert "ROLLWAY_URL=" in agent.stdout
    assert COLLECTOR_KEY not in agent.stdout and "canary-tenant" not in agent.stdout
    [root] = receiver.spans()
    assert root.attributes["rollway.agent_exit"] == 0


@pytest.mark.parametrize("off", [{"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_when_off_nothing_is_sent_and_the_agents_header_passes(serve, receiver, engine, off):
    gateway = serve("--upstream", engine.url, env=receiver.env() | off)
    session, own = gateway.new_session(), f"00-{AGENTS_TRACE}-{'cd' * 8}-01"
    assert ask(gateway.url, session["key"], traceparent=own) == 200
    gateway.finish(session["id"])
    stop(gateway)
    assert engine.headers_seen[0]["traceparent"] == own
    assert receiver.exports() == []


def test_offline_egress_reaches_only_a_collector_on_loopback(rollway, shell, receiver):
    mounts = Mounts(shell)
    mounts.name_hosts("collector.test")

    def run(session, offline, host):
        config = f'[sidecar.model]\nkind = "mock"\n[egress]\noffline = {offline}'
        (shell.folder / "gw.toml").write_text(config)
        command = [rollway, "run", "--config", shell.folder / "gw.toml", "--session", session]
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{host}:4318"}
        return shell.run(*mounts.enter, *command, "--", "true", env=env).stderr

    run("online", "false", "collector.test")
    assert "no spans are sent: egress is offline" in run("blocked", "true", "collector.test")
    run("loopback", "true", "localhost")
    assert [span.attributes["session.id"] for span in receiver.spans()] == ["online", "loopback"]


def test_spans_never_go_round_the_egress_proxy(rollway, shell, receiver, engine):
    # The engine stands in for a proxy: it keeps the headers of whatever it is sent.
    proxy = f'[egress]\nproxy = "http://127.0.0.1:{engine.server_port}"'
    (shell.folder / "gw.toml").write_text(f'[sidecar.model]\nkind = "mock"\n{proxy}')
    run = [rollway, "run", "--config", "gw.toml", "--", "true"]
    assert "gRPC cannot go through" in shell.run(*run, env=receiver.env("grpc")).stderr
    shell.run(*run, env=receiver.env())
    assert [seen["host"] for seen in engine.headers_seen] == ["127.0.0.1:4318"]
    assert receiver.exports() == []


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_collector_that_never_answers_holds_up_neither_calls_nor_the_exit(
    serve, engine, protocol, capfd
):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            # An export that outlasts this test, and a queue that the calls overflow.
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600000",
            "OTEL_BSP_MAX_QUEUE_SIZE": "4",
        }
        gateway = serve("--upstream", engine.url, env=env)
        key, engine.faults = gateway.new_session()["key"], [400] * 10
        assert [ask(gateway.url, key) for _ in range(2)] == [400] * 2
        with silent.accept()[0]:
            assert [ask(gateway.url, key) for _ in range(8)] == [400] * 8
            assert "rollway_spans_exported_total 0" in gateway.control.get("/metrics").text
            stop(gateway)
    assert "the collector did not take the last spans" in capfd.readouterr().err
