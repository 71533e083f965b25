"""Whether memory, descriptors and disk stay flat while rollouts come and go. Takes minutes (30).

Sessions talk through tito and the mock engine. Some hang up in mid-reply, and some are abandoned
and expire. A trainer pulls and acknowledges them all.
"""

import contextlib
import http.client
import json
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from harness.gateway import Gateway
from harness.tito import mock_config
from rig import inputs
from rig.place import fresh_shell
from rig.usage import print_table, resident_mib

AGENTS = 16
THINK_S = 0.5
ROWS = 10
SOURCES = inputs.sources()


def agent(gateway: Gateway, until: float) -> Counter[str]:
    done = Counter[str]()
    while time.monotonic() < until:
        session = gateway.new_session(idle_timeout_s=10)
        headers, messages = {"authorization": f"Bearer {session['key']}"}, []
        with contextlib.closing(http.client.HTTPConnection(urlsplit(gateway.url).netloc)) as link:
            for _ in range(random.randint(1, 12)):
                messages.append({"role": "user", "content": random.choice(SOURCES)})
                body = json.dumps({"model": "m", "messages": messages, "stream": True})
                link.request("POST", inputs.CHAT, body, headers)
                done["calls"] += 1
                if random.random() < 0.02:
                    break
                assert link.getresponse().read().endswith(b"[DONE]\n\n")
                messages.append({"role": "assistant", "content": inputs.DONE})
                time.sleep(THINK_S)
        if random.random() < 0.9:
            gateway.finish(session["id"], reward=1)
        done["sessions"] += 1
    return done


def disk_mb(folder: Path) -> float:
    total = 0
    for file in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total / 1e6


def main() -> None:
    seconds = 60 * float(sys.argv[1] if sys.argv[1:] else 30)
    with fresh_shell() as shell, ThreadPoolExecutor(AGENTS) as pool:
        config = shell.folder / "engine.toml"
        tito, mock = mock_config("vllm", [inputs.DONE]).split("[sidecar.engine]")
        config.write_text(f"[sidecar.engine]{mock}")
        engine = Gateway(shell, shell.folder / "engine", "--config", config, env={})
        config = shell.folder / "gateway.toml"
        config.write_text(f'{tito}[upstream.engine]\nurl = "{engine.url}"\nkey_env = "ENGINE_KEY"')
        env = {"ENGINE_KEY": engine.new_session()["key"]}
        gateway = Gateway(shell, shell.folder / "data", "--config", config, env=env)

        pid, started, pulled = gateway.process.pid, time.monotonic(), set[str]()
        rows: list[list[str]] = []
        agents = [pool.submit(agent, gateway, started + seconds) for _ in range(AGENTS)]

        def pull() -> None:
            page = gateway.ask("GET", "/trace", params={"view": "samples", "wait": 1})
            pulled.update(trajectory["session"] for trajectory in page["trajectories"])
            assert not any(trajectory["failed_calls"] for trajectory in page["trajectories"])
            gateway.ask("DELETE", "/trace", params={"through": page["next"]})

        def look() -> list[str]:
            files = Path(f"/proc/{pid}/fd").stat().st_size
            minute, disk = (time.monotonic() - started) / 60, disk_mb(gateway.data)
            figures = f"{minute:.0f} {len(pulled)} {resident_mib(pid):.1f} {files} {disk:.2f}"
            return figures.split()

        while len(rows) < ROWS:
            pull()
            if time.monotonic() > started + seconds * (len(rows) + 1) / ROWS:
                rows.append(look())
        done = sum((agent.result() for agent in agents), Counter[str]())
        while any(gateway.ask("GET", "/status")["sessions"][kind] for kind in ["open", "ended"]):
            pull()
        assert len(pulled) == done["sessions"], f"{len(pulled)} pulled of {done}"
        print_table(["Minute", "Pulled", "Memory MiB", "Descriptors", "Disk MB"], [*rows, look()])
        print(f"\n{done['calls']} calls. The last row is after the agents have stopped.")


if __name__ == "__main__":
    main()
