"""TLS on both listeners and in the tunnel, and the hosts that a listener answers for."""

import json

import httpx
import pytest

from harness.tls import Authority

MOCK = '[sidecar.model]\nkind = "mock"\n'
AGENT = """
import openai
chat = openai.OpenAI().chat.completions
print(chat.create(model="m", messages=[{"role": "user", "content": "hi"}]).choices[0].message)
"""


def test_both_listeners_and_the_tunnel_speak_tls(rollway, shell):
    authority = Authority(shell)
    (shell.folder / "gw.toml").write_text(MOCK)
    tls = ["--tls-cert", authority.cert, "--tls-key", authority.key]
    ports = ["--listen", "127.0.0.1:0", "--control", "127.0.0.1:0"]
    ready = json.loads(
        shell.start(rollway, "serve", "--config", "gw.toml", *ports, *tls).stdout.readline()
    )
    for url, status in [(ready["listen"], 401), (ready["control"], 200)]:
        assert httpx.get(f"{url}/readyz", verify=authority.client()).status_code == status
        with pytest.raises(httpx.TransportError):
            httpx.get(f"{url.replace('https', 'http')}/readyz")

    trust = ["--ca-file", authority.ca]
    made = shell.run(rollway, "session", "new", "--connect", ready["control"], *trust)
    session = json.loads(made.stdout)
    env = {"ROLLWAY_SESSION_KEY": session["key"]}
    tunnel, agent = [rollway, "tunnel", "--gateway", session["url"]], ["--", "python", "-c", AGENT]
    assert "You said: hi" in shell.run(*tunnel, *trust, *agent, env=env).stdout
    untrusting = shell.run(*tunnel, *agent, env=env, check=False)
    assert untrusting.returncode != 0
    assert "certificate" in untrusting.stderr


def test_a_wildcard_bind_answers_for_addresses_and_the_names_that_it_is_given(rollway, shell):
    (shell.folder / "gw.toml").write_text(MOCK)
    names = ["--advertise", "http://GW.test:7420/", "--allow-host", "other.test."]
    ports = ["--listen", "0.0.0.0:0", "--control", "0.0.0.0:0"]
    gateway = shell.start(rollway, "serve", "--config", "gw.toml", *ports, *names)
    for url in json.loads(gateway.stdout.readline()).values():
        for headers, status in [
            ({"host": "192.0.2.1:1"}, 401),
            ({"host": "[2001:DB8::1]:1"}, 401),
            ({"host": "gw.TEST.:1"}, 401),
            ({"host": "other.test", "origin": "http://Other.test."}, 401),
            ({"host": "gw.test.example"}, 421),
            ({"host": "192.0.2.1.example"}, 421),
            ({"host": "gw.test", "origin": "http://page.example"}, 403),
            ({"origin": "null"}, 403),
        ]:
            assert httpx.get(f"{url}/status", headers=headers).status_code == status, headers
