"""The time of each view by each interface, and of the commands on a store of 100,000 sessions."""

import functools
import sqlite3  # noqa: F401 (before PyArrow, which loads a libstdc++ too old for it)
import time
from collections.abc import Callable

import rollway
from harness.gateway import Gateway
from harness.shell import Arg, Shell
from harness.tools import ROLLWAY
from rig.place import fresh_shell
from rig.stock import SESSIONS, config, record_rollout, store_sessions
from rig.usage import print_table
from rollway.trajectory import View

ARROW = "application/vnd.apache.arrow.stream"
VIEWS: list[View] = ["conversations", "samples", "atif", "calls"]
# Each queue's rollouts, and their turns.
QUEUES = {"short": (200, 2), "long": (1, 250)}


def took(work: Callable[[], object]) -> str:
    """The best of three, in milliseconds."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return f"{min(times) * 1e3:,.0f}"


def read_views(shell: Shell, gateway: Gateway, queue: str) -> None:
    client = rollway.Client(gateway.control_url, gateway.admin_env["ROLLWAY_ADMIN_TOKEN"])

    def over_http(accept: str, view: View) -> None:
        query, headers = {"queue": queue, "view": view, "limit": "1000"}, {"accept": accept}
        with gateway.control.stream("GET", "/trace", params=query, headers=headers) as reply:
            received = sum(len(chunk) for chunk in reply.iter_raw())
            assert reply.is_success and received

    def to_file(name: str, view: View) -> None:
        flags = ["--queue", queue, "--view", view, "--out", name]
        shell.run(ROLLWAY, "trace", "--data", gateway.data, *flags)

    def in_python(view: View) -> None:
        assert sum(1 for _ in client.trace(view=view, queue=queue)) == QUEUES[queue][0]

    ways: dict[str, Callable[[View], None]] = {
        "`/trace`, JSON": functools.partial(over_http, "application/json"),
        "`/trace`, Arrow": functools.partial(over_http, ARROW),
        "`rollway trace`, JSON lines": functools.partial(to_file, "out.jsonl"),
        "`rollway trace`, Parquet": functools.partial(to_file, "out.parquet"),
        "Python": in_python,
    }
    rows = ([way, *(took(functools.partial(ways[way], view)) for view in VIEWS)] for way in ways)
    head = ["ms for {} × {} turns".format(*QUEUES[queue]), *(f"`{view}`" for view in VIEWS)]
    print_table(head, rows)


def commands(shell: Shell, gateway: Gateway) -> dict[str, str]:
    def command(*words: Arg) -> Callable[[], object]:
        env = {**gateway.admin_env, "ROLLWAY_DATA": str(gateway.data)}
        return lambda: shell.run(ROLLWAY, *words, env=env)

    timed: dict[str, Callable[[], object]] = {
        "A session of ten calls, made and finished": lambda: record_rollout(gateway, 10),
        "`GET /trace`, a page": lambda: gateway.pull(queue="short"),
        "`rollway trace ID`": command("trace", "short-0"),
        "`rollway session list --group G`": command("session", "list", "--group", "long"),
        "`rollway status`": command("status"),
        "`rollway run -- true`": command("run", "--upstream", gateway.url, "--", "true"),
        "`rollway trace --out all.parquet`": command("trace", "--out", "all.parquet"),
    }
    return {name: took(work) for name, work in timed.items()}


def main() -> None:
    with fresh_shell() as shell:
        (shell.folder / "gateway.toml").write_text(config())
        gateway = Gateway(shell, shell.folder / "data", "--config", "gateway.toml", env={})
        for queue, (rollouts, turns) in QUEUES.items():
            for nth in range(rollouts):
                record_rollout(gateway, turns, id=f"{queue}-{nth}", queue=queue, group=queue)
            read_views(shell, gateway, queue)
        few = commands(shell, gateway)
        store_sessions(gateway)
        many = commands(shell, gateway)
        rows = ([name, few[name], many[name]] for name in few)
        print_table(["ms, with sessions stored", 200, f"{SESSIONS:,}"], rows)


if __name__ == "__main__":
    main()
