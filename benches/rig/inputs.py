"""Conversations to send: what real agents sent in a task, and some of extreme size."""

import base64
import json
import random
from dataclasses import dataclass

from harness.shell import Shell
from harness.tito import mock_config
from harness.tools import CHECKOUT, ROLLWAY

CHAT = "/v1/chat/completions"
DONE = "Done."
STEPS = 30
# The command line, the shell tool and its argument.
AGENTS = {
    "Claude Code": (["claude", "-p", "Read.", "--allowedTools", "Bash"], "Bash", "command"),
    "Codex": (
        ["codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "Read."],
        "exec_command",
        "cmd",
    ),
}


@dataclass
class Input:
    """`replies` is what a token engine must sample in each turn for the next body to follow."""

    name: str
    path: str
    bodies: list[bytes]
    replies: list[str]


def sources() -> list[str]:
    """This project's own Rust, in pieces of 4 KB."""
    folders = [CHECKOUT / "gateway", CHECKOUT / "rollout", CHECKOUT / "sidecars"]
    text = "".join(file.read_text() for top in folders for file in sorted(top.rglob("*.rs")))
    # rollway masks what has the shape of a session key, and tito refuses a special token's echo.
    text = text.replace("rwk_", "key_")
    return [text[at : at + 4000] for at in range(0, len(text) - 4000, 4000)]


def of_agent(shell: Shell, name: str) -> Input:
    command, tool, argument = AGENTS[name]
    replies = []
    for step, source in enumerate(sources()[:STEPS]):
        (shell.folder / f"{step}.rs").write_text(source)
        call = json.dumps({"name": tool, "arguments": {argument: f"cat {step}.rs"}})
        replies.append(f"Reading.\n<tool_call>\n{call}\n</tool_call>")
    replies.append(DONE)
    config = shell.folder / "capture.toml"
    config.write_text(mock_config("vllm", replies))
    shell.run(ROLLWAY, "run", "--config", config, "--session", tool, "--", *command)
    calls = json.loads(shell.run(ROLLWAY, "trace", tool, "--view", "calls").stdout)["calls"]
    assert len(calls) == STEPS + 1, f"{name} made {len(calls)} calls"
    return Input(name, calls[0]["path"], [call["request"].encode() for call in calls], replies)


def chat(name: str, opening: list[object], turns: int) -> Input:
    """A conversation that goes on from `opening` by 4 KB a turn."""
    messages, bodies = list(opening), []
    for source in sources()[-turns:]:
        messages.append({"role": "user", "content": source})
        bodies.append(json.dumps({"model": "m", "messages": messages, "stream": True}).encode())
        messages.append({"role": "assistant", "content": DONE})
    return Input(name, CHAT, bodies, [DONE])


def small() -> Input:
    asked = ([{"role": "user", "content": source[:900]}] for source in sources()[:200])
    bodies = [json.dumps({"model": "m", "messages": messages}).encode() for messages in asked]
    return Input("1 KB", CHAT, bodies, [DONE])


def image() -> Input:
    url = "data:image/png;base64," + base64.b64encode(random.randbytes(7_500_000)).decode()
    shown = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
    return chat("10 MB image", [shown, {"role": "assistant", "content": DONE}], 6)


def million_tokens() -> Input:
    pieces, opening = sources(), list[object]()
    for turn in range(750):
        opening.append({"role": "user", "content": f"// {turn}\n{pieces[turn % len(pieces)]}"})
        opening.append({"role": "assistant", "content": DONE})
    return chat("1M tokens", opening, 6)
