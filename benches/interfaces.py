"""CPU per call for each way in and each feature, on real agents' requests and on extreme ones.

One session calls in turn, so nothing is shared between calls as it is under load.
"""

import http.client
import json
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from harness.gateway import Gateway
from harness.shell import Arg, Shell
from harness.tito import HERMES_TEMPLATE, mock_config
from harness.tls import Authority
from harness.tools import ROLLWAY, SMOLLM2
from rig import inputs
from rig.inputs import Input
from rig.place import fresh_shell
from rig.usage import cpu_seconds, print_table

TAIL_S = 0.2
# It changes nothing in a request that is already in the API that it speaks.
OWN_SIDECAR = json.dumps(
    [str(ROLLWAY), "sidecar", "translate", "--speaks={own}", "--port={port}", "--next={next}"]
)
API_OF = {"completions": "chat", "messages": "messages", "responses": "responses"}
# What each way puts in the config, before the upstream's table or at the end of it.
WAYS = {
    "Direct HTTP": "",
    "Tunnel over TCP": "",
    "Tunnel over a unix socket": "",
    "Tunnel over stdio": "",
    "TLS on both sides": "",
    "`--model`": 'set = { model = "other" }',
    "A process sidecar": f'[sidecar.mine]\ncommand = {OWN_SIDECAR}\nnext = "engine"',
    "translate": '[sidecar.it]\nkind = "translate"\nspeaks = "{other}"\nnext = "engine"',
    "tito": f'[sidecar.it]\nkind = "tito"\ntokenizer = "{SMOLLM2}"\n'
    f'template = "{HERMES_TEMPLATE}"\nengine = "vllm"\nnext = "engine"',
    "replay": "",
}


@dataclass
class Door:
    url: str
    key: str
    pids: list[int]


class Bench:
    """One input. The engine is another gateway with the mock, and is not counted."""

    def __init__(self, shell: Shell, sent: Input) -> None:
        self.shell, self.sent, self.authority = shell, sent, Authority(shell)
        self.tls: list[Arg] = ["--tls-cert", self.authority.cert, "--tls-key", self.authority.key]
        self.engine = mock_config("vllm", sent.replies, more="context_length = 4000000")
        self.engine = self.engine[self.engine.index("[sidecar.engine]") :]

    def serve(self, config: str, *args: Arg, key: str = "") -> tuple[Gateway, str]:
        """A gateway, and the key of a session at it."""
        folder = Path(tempfile.mkdtemp(dir=self.shell.folder))
        (folder / "config.toml").write_text(config)
        args = ("--config", folder / "config.toml", *args)
        gateway = Gateway(self.shell, folder, *args, env={"ENGINE_KEY": key})
        trust: list[Arg] = ["--ca-file", self.authority.ca] if "--tls-key" in args else []
        made = self.shell.run(ROLLWAY, "session", "new", "--id", "s", "--data", folder, *trust,
                              env=gateway.admin_env)  # fmt: skip
        return gateway, json.loads(made.stdout)["key"]

    def open(self, way: str) -> Door:
        tls = self.tls if "TLS" in way else []
        engine, engine_key = self.serve(self.engine, *tls)
        config = f'[egress]\nca_file = "{self.authority.ca}"\n[upstream.engine]\n'
        config += f'url = "{engine.url}"\nkey_env = "ENGINE_KEY"\n'
        own = API_OF[urlsplit(self.sent.path).path.rsplit("/")[-1]]
        other = "messages" if own == "chat" else "chat"
        config += WAYS[way].replace("{own}", own).replace("{other}", other)
        if way == "replay":
            config = f'[sidecar.it]\nkind = "replay"\nfrom = "{self.record(engine, engine_key)}"'
        socket: list[Arg] = ["--listen", f"unix:{engine.data}/s"] if "unix" in way else []
        gateway, key = self.serve(config, *tls, *socket, key=engine_key)
        door = Door(gateway.url, key, [gateway.process.pid])
        return self.tunnel(gateway, door, "stdio" in way) if "Tunnel" in way else door

    def record(self, engine: Gateway, key: str) -> Path:
        self.time(Door(engine.url, key, []))
        snapshot = engine.data / "calls.jsonl"
        snapshot.write_text(json.dumps(engine.trajectory("s", "calls")))
        return snapshot

    def tunnel(self, gateway: Gateway, door: Door, stdio: bool) -> Door:
        tunnel: list[Arg] = [ROLLWAY, "tunnel", "--listen", "127.0.0.1:0"]
        if stdio:
            attach = [ROLLWAY, "attach", "--connect", gateway.control_url, "--", *tunnel, "--stdio"]
            command = ["sh", "-c", 'exec "$@" 2>&1', "sh", *map(str, attach)]
            process = self.shell.start(*command, env=gateway.admin_env)
        else:
            env = {"ROLLWAY_SESSION_KEY": door.key}
            process = self.shell.start(*tunnel, "--gateway", door.url, env=env)
        assert process.stdout
        url = json.loads(next(line for line in process.stdout if line.startswith("{")))["url"]
        return Door(url, "any", [*door.pids, *family(process.pid)])

    def time(self, door: Door) -> tuple[float, float]:
        """Seconds of CPU for the first call, and for each later one."""
        url = urlsplit(door.url)
        connection = (
            http.client.HTTPSConnection(url.netloc, context=self.authority.client())
            if url.scheme == "https"
            else http.client.HTTPConnection(url.netloc)
        )
        headers = {"authorization": f"Bearer {door.key}", "content-type": "application/json"}
        marks = [cpu_seconds(door.pids)]
        for bodies in self.sent.bodies[:1], self.sent.bodies[1:]:
            for body in bodies:
                connection.request("POST", self.sent.path, body, headers)
                reply = connection.getresponse()
                text = reply.read()
                assert reply.status == 200 and b'"error":{' not in text, text[:500]
            time.sleep(TAIL_S)
            marks.append(cpu_seconds(door.pids))
        return marks[1] - marks[0], (marks[2] - marks[1]) / (len(self.sent.bodies) - 1)


def family(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in lists for child in file.read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def cell(way: str, sent: Input) -> str:
    if way == "tito" and "image" in sent.name:
        return "refused"
    with fresh_shell() as shell:
        bench = Bench(shell, sent)
        first, later = bench.time(bench.open(way))
    return f"{later * 1e3:.2f} ({first * 1e3:.0f})"


def main() -> None:
    with fresh_shell() as shell:
        all_inputs = [inputs.small(), *(inputs.of_agent(shell, name) for name in inputs.AGENTS)]
    all_inputs += [inputs.image(), inputs.million_tokens()]
    ways = [way for way in WAYS if not sys.argv[1:] or any(word in way for word in sys.argv[1:])]
    sizes = [f"{sum(map(len, sent.bodies)) / len(sent.bodies) / 1e3:,.0f}" for sent in all_inputs]
    print_table(
        ["CPU ms a call (the first)", *(sent.name for sent in all_inputs)],
        ([way, *(cell(way, sent) for sent in all_inputs)] if way else ["KB a request", *sizes]
         for way in ["", *ways]),
    )  # fmt: skip


if __name__ == "__main__":
    main()
