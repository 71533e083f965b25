"""The real llama.cpp server, with SmolLM2. It is slow on a CPU: keep prompts and replies short."""

import json
import socket
import time

import httpx

from harness.shell import Shell
from harness.tools import SMOLLM2_GGUF, TOOLS


def command(port: str) -> list[str]:
    # One thread: llama.cpp's threads spin on each other, and crawl when the cores are shared.
    flags = f"--host 127.0.0.1 --port {port} --ctx-size 8192 --parallel 1 --threads 1"
    return [str(TOOLS / "conda/bin/llama-server"), "--model", str(SMOLLM2_GGUF), *flags.split()]


def sidecar_config() -> str:
    """The TOML that has rollway supervise the server, as the sidecar `llama`."""
    return f'[sidecar.llama]\ncommand = {json.dumps(command("{port}"))}\nhealth_path = "/health"\n'


def start(shell: Shell, *flags: str) -> str:
    """Starts the server outside rollway, and gives its URL once the model is loaded."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = shell.start(*command(str(port)), *flags)
    url = f"http://127.0.0.1:{port}"
    while not _healthy(url):
        assert process.poll() is None, f"llama-server exited with {process.returncode}"
        time.sleep(0.1)
    return url


def _healthy(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False
