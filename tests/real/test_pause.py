"""Real SDKs and agents sit out a pause, with nothing before the engine to keep them alive."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai

from harness.scripted import Reply

ASK = [{"role": "user", "content": "ping"}]
# Every client here gives up on a silence of this many seconds, and the pause is longer.
PATIENCE = 9


def sdks(url, key):
    options = {"api_key": key, "timeout": PATIENCE, "max_retries": 0}
    client = openai.OpenAI(base_url=f"{url}/v1", **options)

    def chat():
        with client.chat.completions.stream(model="m", messages=ASK) as stream:
            return stream.get_final_completion().choices[0].message.content

    def responses():
        with client.responses.stream(model="m", input="ping") as stream:
            return stream.get_final_response().output_text

    def messages():
        messages = anthropic.Anthropic(base_url=url, **options).messages
        with messages.stream(model="m", max_tokens=9, messages=ASK) as stream:
            return stream.get_final_text()

    return [chat, responses, messages]


def test_sdks_and_agents_wait_out_a_pause_in_one_call_each(rollway, shell, serve, scripted):
    # An engine that speaks all three APIs.
    behind = ["--speaks", "chat", "--next", scripted(lambda _: Reply("pong")).url]
    engine = json.loads(shell.start(rollway, "sidecar", "translate", *behind).stdout.readline())
    gateway = serve(config=f'[upstream.engine]\nurl = "{engine["url"]}"\n')
    gateway.ask("POST", "/pause")

    def agent(name, *arguments):
        run = [rollway, "run", "--connect", gateway.control_url, "--session", name, "--", name]
        return lambda: shell.run(*run, *arguments, "ping", env=gateway.admin_env).stdout

    impatient = f"model_providers.rollway.stream_idle_timeout_ms={PATIENCE * 1000}"
    clients = sdks(gateway.url, gateway.new_session(id="sdks")["key"])
    clients += [agent("codex", "exec", "--skip-git-repo-check", "-c", impatient)]
    clients += [agent("claude", "-p")]
    with ThreadPoolExecutor(len(clients)) as pool:
        answers = [pool.submit(client) for client in clients]
        while gateway.ask("GET", "/status")["upstreams"]["engine"]["waiting"] < len(clients):
            assert not [answer.result() for answer in answers if answer.done()]
            time.sleep(0.1)
        time.sleep(2 * PATIENCE)
        gateway.ask("POST", "/resume")
        for answer in answers:
            assert "pong" in answer.result()

    for session in ["sdks", "codex", "claude"]:
        calls = gateway.trajectory(session, "calls")["calls"]
        assert {call["outcome"] for call in calls} == {"ok"}, session
        conversation = gateway.trajectory(session)["conversations"][0]
        assert conversation["messages"][-1]["content"] == "pong"
