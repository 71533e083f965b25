"""The viewer in real Chromium."""

import json
import os
import re
import select
import signal
import socket
import sys
from urllib.parse import quote

import httpx
import pytest
from playwright.sync_api import Error, expect

from harness.browser import chromium, link_to
from harness.scripted import Reply
from harness.tito import chat, mock_config

MOCK = '[sidecar.model]\nkind = "mock"\n'
TASK = "Count into steps.txt."
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page in a fresh profile. An exception in it, or a breach of its policy, fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1360, "height": 860}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        yield page
    assert not faults


def colours(tokens):
    return set(tokens.evaluate_all("all => all.map(t => getComputedStyle(t).backgroundColor)"))


def user(text):
    return {"role": "user", "content": text}


def rollout(gateway, name, questions, reward=None, **fields):
    """Asks each question in turn, in one conversation."""
    key, messages = gateway.new_session(id=name, **fields)["key"], []
    for question in questions:
        messages.append(user(question))
        messages.append(chat(gateway.url, key, messages=messages))
    if reward is not None:
        gateway.finish(name, reward=reward)
    return key, messages


def test_from_the_list_to_claude_codes_tokens_with_no_gateway(rollway, shell, tmp_path, page):
    call = json.dumps({"name": "Bash", "arguments": {"command": "echo 1 > steps.txt; echo wrote"}})
    replies = [
        f"<think>\nNext, 水.\n</think>\n\nCounting.\n<tool_call>\n{call}\n</tool_call>",
        "Counted.",
    ]
    config = tmp_path / "gateway.toml"
    config.write_text(mock_config("vllm", replies))
    agent = ["claude", "-p", TASK, "--allowedTools", "Bash"]
    shell.run(
        rollway,
        "run",
        "--config",
        config,
        "--session",
        "real",
        "--reward",
        "echo 0.75",
        "--",
        *agent,
    )
    sample = json.loads(shell.run(rollway, "trace", "--view", "samples").stdout)["samples"][0]

    page.goto(shell.start(rollway, "view").stdout.readline())
    expect(page.locator("tbody tr")).to_contain_text(re.compile("real.*finished.*0.75"))
    assert "ticket" not in page.url
    page.get_by_role("link", name="real").click()
    expect(page.locator(".head .mode")).to_have_text("mock")
    expect(page.locator(".timeline rect.model")).to_have_count(2)
    expect(page.locator(".timeline rect.tools")).to_have_count(1)
    expect(page.locator("[data-role=tool]")).to_contain_text("wrote")
    tool_call = page.locator("details", has=page.locator("b.tool"))
    expect(tool_call.locator("pre")).to_have_count(0)
    tool_call.locator("summary").click()
    expect(tool_call.locator("pre")).to_have_text("echo 1 > steps.txt; echo wrote")

    page.get_by_role("link", name="calls", exact=True).click()
    page.locator(".calls summary").first.click()
    expect(page.locator(".body").last).to_contain_text("message_start")

    page.get_by_role("link", name="tokens").click()
    trained = page.locator(".tokens .trained")
    expect(trained).to_have_count(sum(sample["loss_mask"]))
    spelled = re.sub("[↵·]", "", "".join(trained.all_text_contents()))
    assert spelled == "".join(f"{reply}<|im_end|>" for reply in replies)
    at = sample["turns"][0]["start"]
    trained.first.hover()
    expect(page.locator(".pointed")).to_contain_text(
        f"position {at} · id {sample['token_ids'][at]} · mask 1 · "
        f"logprob {sample['logprobs'][at]:.4g}"[:-1]
    )

    assert len(colours(trained)) > 10
    page.get_by_role("button", name="mask").click()
    assert len(colours(trained)) == 1

    [vocabulary] = shell.home.rglob("vocabulary-*.json")
    vocabulary.unlink()
    page.reload()
    expect(page.locator(".notice")).to_contain_text("does not hold this tokenizer's vocabulary")
    expect(trained.first).to_have_text(str(sample["token_ids"][at]))
    page.get_by_role("link", name="Status").click()
    expect(page.locator("main")).to_contain_text("No gateway is running")


def test_forks_weight_versions_and_new_calls_show_on_an_open_rollout(serve, shell, page):
    gateway = serve(config=mock_config("sglang", []))
    gateway.ask("POST", "/resume", json={"weight_version": "old"})
    key, messages = rollout(gateway, "forked", ["one", "two"])
    gateway.ask("POST", "/resume", json={"weight_version": "new"})
    chat(gateway.url, key, messages=[*messages, user("three")])
    chat(gateway.url, key, messages=[*messages[:2], user("other")])
    page.goto(link_to(shell, gateway, "forked"))
    page.locator(".tree .forked").click()
    expect(page.locator(".fork")).to_have_text("Leaves branch 0: history differs at message 2")
    page.keyboard.press("3")
    samples = gateway.trajectory("forked", "samples")["samples"]
    expect(page.locator(".tree .forked")).to_contain_text(
        re.compile(f"Sample 1.*{samples[1]['fork_reason']}")
    )
    page.keyboard.press("m")
    expect(page.locator(".pinned .swatch")).to_have_text(["old", "new"])
    assert len(colours(page.locator(".tokens .trained"))) == 2

    chat(gateway.url, key, messages=[user("anew")])
    page.get_by_role("button", name="Show 1 new call").click()
    expect(page.locator(".tree a")).to_have_count(3)


def test_a_long_conversation_is_laid_out_as_it_is_read(serve, shell, page):
    gateway = serve(config=MOCK)
    long = "\n".join(f"line {nth} 🙂" for nth in range(2000))
    messages = [user(long), *(user(f"question {nth}") for nth in range(1, 600))]
    chat(gateway.url, gateway.new_session(id="long")["key"], messages=messages)
    page.goto(link_to(shell, gateway, "long"))
    first = page.locator(".text").first
    expect(first).to_contain_text(re.compile("line 0 .*more characters.*line 1999", re.DOTALL))
    assert page.locator(".message").count() < 100
    first.get_by_role("button").click()
    assert first.text_content() == long

    page.get_by_role("link", name="Go to the end").click()
    expect(page.locator(".revealed")).to_be_in_viewport()
    page.get_by_role("link", name="user 599").click()
    page.reload()
    expect(page.locator(".revealed")).to_contain_text("question 599")
    expect(page.locator(".revealed")).to_be_in_viewport()
    page.get_by_label("Find in messages").fill("QUESTION 300")
    expect(page.locator(".message .text")).to_have_text(["question 300"])


def test_the_list_is_live_and_is_filtered_sorted_and_searched(serve, shell, page):
    gateway = serve(config=MOCK)
    rollout(gateway, "a", ["hello"], 1, group="one", meta={"repo": "flask"})
    rollout(gateway, "b", ["a needle"], 0, group="one")
    page.goto(link_to(shell, gateway))
    ids = page.locator("td.id")
    expect(ids).to_have_text(["b", "a"])
    rollout(gateway, "c", [], 0.5, group="two")
    expect(ids).to_have_text(["c", "b", "a"])
    page.get_by_role("link", name="Reward", exact=True).click()
    expect(ids).to_have_text(["a", "c", "b"])
    page.get_by_role("link", name="1 session with reward 0.5").click()
    expect(ids).to_have_text(["c"])
    for field, text, expected in [
        ("Search sessions", "FLASK", "a"),
        ("Search messages", "needle", "b"),
    ]:
        page.get_by_role("link", name="Clear").click()
        expect(ids).to_have_count(3)
        page.get_by_label(field).fill(text)
        expect(ids).to_have_text([expected])


def test_by_keyboard_to_a_comparison_whose_link_can_be_shared(serve, shell, browser, page):
    gateway = serve(config=MOCK)
    rollout(gateway, "won", ["start", "go left", "end"], 1, group="maze")
    rollout(gateway, "lost", ["start", "go right"], 0, group="maze")
    rollout(gateway, "other", [], 0)
    link = link_to(shell, gateway)
    page.goto(link)
    expect(page.locator("td.id")).to_have_count(3)
    page.keyboard.press("/")
    page.keyboard.type("maze")
    expect(page.locator("td.id")).to_have_count(2)
    for key in ["Escape", "j", "j", "k", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("lost")
    page.keyboard.press("[")
    expect(page.locator("h1")).to_have_text("won")
    page.keyboard.press("c")
    expect(page.locator(".fork")).to_contain_text("They diverge at message 2")
    expect(page.locator("mark")).to_have_text(["left", "right"])
    expect(page.locator(".compared")).not_to_contain_text("start")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.keyboard.press("t")
    expect(page.locator("body")).not_to_have_css("background-color", light)

    token = gateway.admin_env["ROLLWAY_ADMIN_TOKEN"]
    assert page.url == f"{gateway.control_url}/#compare?a=won&b=lost"
    with browser.new_context() as theirs:
        shared = theirs.new_page()
        shared.goto(link)
        expect(shared.get_by_role("alert")).to_contain_text("used before")
        shared.goto(page.url)
        expect(shared.get_by_text("used before")).to_have_count(0)
        shared.get_by_label("Admin token").fill("wrong")
        shared.keyboard.press("Enter")
        expect(shared.get_by_role("alert")).to_have_text("That is not the admin token.")
        shared.get_by_label("Admin token").fill(token)
        shared.keyboard.press("Enter")
        expect(shared.locator("mark")).to_have_text(["left", "right"])
        kept = theirs.storage_state()
        assert kept["cookies"] == [] and token not in json.dumps(kept)


def with_sidecar(upstream, tmp_path, output):
    """A live upstream, a mock, and a process that prints `output`."""
    program = tmp_path / "sidecar.py"
    program.write_text(f"""
import http.server, sys
print({output!r}, flush=True)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
    def log_message(*_): pass
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
""")
    return f"""{MOCK}
        [upstream.engine]
        url = "{upstream.url}"
        [sidecar.mine]
        command = ["{sys.executable}", "{program}", "{{port}}"]
        [[route]]
        paths = ["/v1/chat/completions"]
        to = "engine"
        [[route]]
        paths = ["/v1/messages"]
        to = "model"
        [[route]]
        paths = ["/v1/embeddings"]
        to = "mine"
    """


def test_status_tells_mock_from_live_and_shows_restarts_and_errors(
    serve, scripted, shell, tmp_path, page
):
    gateway = serve(config=with_sidecar(scripted([Reply("hi")]), tmp_path, "warming up"))
    key, messages = rollout(gateway, "a", ["hello"])
    with pytest.raises(AssertionError, match="the script has no reply"):
        chat(gateway.url, key, messages=[*messages, user("again")])
    page.goto(link_to(shell, gateway, "a"))
    expect(page.locator("#modes")).to_have_text("mock gateway")
    expect(page.locator(".head .mode")).to_have_count(0)
    page.locator(".timeline rect.failed").click()
    expect(page.locator(".attempts")).to_contain_text(re.compile("engine.*400"))

    page.keyboard.press("u")

    def card(name):
        return page.locator("article", has=page.get_by_role("heading", name=name))

    expect(card("engine").locator(".mode").first).to_have_text("live")
    expect(page.locator("article.staged h3")).to_have_text("model")
    expect(page.locator("figure", has_text="Throughput").locator(".bars .model")).to_have_count(1)
    expect(page.locator("figure", has_text="Errors").locator(".bars i.failed")).to_have_count(1)
    expect(card("mine").locator("pre")).to_contain_text("warming up")
    os.kill(gateway.ask("GET", "/status")["sidecars"]["mine"]["pid"], signal.SIGKILL)
    expect(card("mine")).to_contain_text(re.compile("running.*restarts1"))


@pytest.fixture
def bait():
    """The URL of a listener that nothing may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        assert select.select([listener], [], [], 0)[0] == []


def test_a_hostile_transcript_runs_nothing_and_fetches_nothing(
    serve, scripted, shell, tmp_path, page, bait
):
    markup = f"\"'><img/src={bait}/onerror=window.ran=1><script>window.ran=1</script>"
    evil = f"{markup}\x1b[2J\u202e![]({bait})<a href=javascript:ran=1>"
    seen = f"{markup}␛[2J⟨U+202E⟩![]({bait})"
    upstream = scripted(lambda _: Reply(evil, [(evil, {evil: evil})], reasoning=evil))
    gateway = serve(config=with_sidecar(upstream, tmp_path, evil))
    names = [markup, "javascript:window.ran=1"]
    for reward, name in enumerate(names):
        fields = {"group": evil, "queue": evil, "meta": {evil: evil}, "set": {"user": evil}}
        key = gateway.new_session(id=name, **fields)["key"]
        tools = [{"type": "function", "function": {"name": evil, "description": evil}}]
        image = {"type": "image_url", "image_url": {"url": bait}}
        messages = [
            {"role": "system", "content": evil},
            user([{"type": "text", "text": evil + name}, image]),
        ]
        messages.append(chat(gateway.url, key, messages=messages, tools=tools))
        messages.append(
            {"role": "tool", "tool_call_id": messages[-1]["tool_calls"][0]["id"], "content": evil}
        )
        chat(gateway.url, key, messages=messages, tools=tools)
        gateway.finish(quote(name, safe=""), reward=reward, end_reason=evil)
    tokens = serve(config=mock_config("vllm", [evil]))
    rollout(tokens, markup, [evil])

    requested = []
    page.on("request", lambda request: requested.append(request.url))

    def check(ready, at_least):
        expect(page.locator(ready).first).to_be_visible()
        while (folded := page.locator("details:not([open]) > summary")).count():
            folded.first.click()
        page.wait_for_load_state("networkidle")
        text = page.locator("main").text_content()
        assert text.count(seen) >= at_least and not re.search("[\x1b\u202e]", text)
        assert page.locator("main :is(img, script, iframe, [href]:not([href^='#']))").count() == 0
        assert page.evaluate("window.ran") is None

    page.goto(link_to(shell, gateway))
    check("td.id", 9)
    page.get_by_role("link", name=markup, exact=True).click()
    check(".message", 15)
    expect(page.locator("[data-role=user]")).to_contain_text(f"[image_url, not loaded: {bait}]")
    page.keyboard.press("2")
    page.locator(".calls summary").first.click()
    check(".body", 3)
    page.keyboard.press("c")
    check(".compared", 15)
    page.keyboard.press("u")
    check(".hops", 0)
    expect(page.locator(".hops pre")).to_contain_text(markup)
    page.goto(link_to(shell, tokens, markup) + "&tab=tokens")
    check(".tokens", 0)
    spelled = "".join(page.locator(".tokens .trained").all_text_contents())
    assert spelled.replace("·", "").startswith(seen)
    assert all(
        url.startswith((f"{gateway.control_url}/", f"{tokens.control_url}/")) for url in requested
    )

    # Were a later change to treat text as markup, the policy would stop it.
    with page.context.new_page() as second:
        second.goto(tokens.control_url)
        with pytest.raises(Error, match="TrustedHTML"):
            second.evaluate("markup => document.body.innerHTML = markup", markup)
        load = "src => new Promise(end => Object.assign(new Image(), {onerror: () => end(), src}))"
        second.evaluate(load, bait)


def test_a_rollout_that_went_wrong_says_so(rollway, serve, shell, scripted, page):
    gateway = serve("--upstream", scripted([Reply("A reply that states no usage.")]).url)
    name = "x" * 200
    key = gateway.new_session(id=name, group="g" * 200)["key"]
    for messages in [[user("Main.")], [user("A sub-task."), {"role": "assistant"}, user("On.")]]:
        httpx.post(
            f"{gateway.url}/v1/chat/completions",
            headers={"x-api-key": key},
            json={"messages": messages, "stream": True},
        )
    written = gateway.finish(name)["output_tokens"]
    crash = ["run", "--connect", gateway.control_url, "--", "sh", "-c", "exit 3"]
    shell.run(rollway, *crash, env=gateway.admin_env, check=False)

    page.goto(link_to(shell, gateway))
    expect(page.locator("tbody tr").first).to_contain_text("finished exit 3")
    page.get_by_role("link", name=name).click()
    assert written > 0
    expect(page.locator(".head dl")).to_contain_text(f"Tokens out{written}Duration")
    expect(page.locator(".reason")).to_have_text("new conversation: A sub-task.")
    assert page.locator(".head").bounding_box()["height"] < 100
    page.get_by_role("link", name="See why").click()
    expect(page.locator(".calls summary").last).to_contain_text("400")
