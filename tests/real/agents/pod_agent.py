"""An agent on the real openai SDK, in a pod. Between its two turns it prints what is in its reach.

Its arguments are the addresses to try. It takes its second turn once its stdin is closed.
"""

import contextlib
import json
import os
import socket
import sys
from pathlib import Path

import openai
from openai.types.chat import ChatCompletionMessageParam

SYSTEM = {"usr", "bin", "lib", "lib64", "proc", "dev"}


def connects(address: str) -> bool:
    host, port = address.split(":")
    ip = socket.gethostbyname(host)
    with contextlib.suppress(OSError), socket.create_connection((ip, int(port)), timeout=5):
        return True
    return False


def volumes() -> dict[str, str]:
    """What is mounted beside the image's own folders, and whether it is `ro` or `rw`."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    image = [Path(sys.prefix).parent, Path(__file__).parent, Path("/etc/resolv.conf")]
    return {
        path: options[:2]
        for _, path, _, options, *_ in mounts
        if path.split("/")[1] not in SYSTEM and Path(path) not in image
    }


def listening_ports() -> list[int]:
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return [int(row[1].split(":")[1], 16) for row in rows if row[3] == "0A"]


chat = openai.OpenAI(max_retries=0).chat.completions
messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": "first"}]
first = chat.create(model="m", messages=messages).choices[0].message.content
reach = {
    "env": dict(os.environ),
    "processes": [path.name for path in Path("/proc").glob("[0-9]*")],
    "volumes": volumes(),
    "ports": listening_ports(),
    "connects": [address for address in sys.argv[1:] if connects(address)],
}
print(json.dumps(reach), flush=True)
sys.stdin.read()

messages += [{"role": "assistant", "content": first}, {"role": "user", "content": "second"}]
chat = openai.OpenAI(max_retries=0).chat.completions
stream = chat.create(model="m", messages=messages, stream=True)
second = "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)
Path("answer").write_text(second)
