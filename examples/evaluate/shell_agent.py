"""A small agent with one tool, a shell. It knows only the OpenAI variables."""

import json
import os
import subprocess
import sys
from typing import Any
from urllib.request import Request, urlopen

COMMAND = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOLS = [{"type": "function", "function": {"name": "Bash", "parameters": COMMAND}}]


def ask(messages: list[Any]) -> Any:
    request = Request(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        json.dumps({"model": "policy", "messages": messages, "tools": TOOLS}).encode(),
        {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
        | {"content-type": "application/json"},
    )
    with urlopen(request) as reply:
        return json.load(reply)["choices"][0]["message"]


messages = [{"role": "user", "content": sys.argv[1]}]
while calls := (reply := ask(messages)).get("tool_calls"):
    messages.append(reply)
    for call in calls:
        command = json.loads(call["function"]["arguments"])["command"]
        output = subprocess.getoutput(command, errors="replace")
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
