"""A reader's machine: a home, a folder, and a network in which the manual's addresses are ours."""

import re
import shutil
from pathlib import Path

from harness.manual.files import FILES
from harness.package import PACKAGE_ENV
from harness.shell import Shell
from harness.tito import HERMES_TEMPLATE
from harness.tls import Authority
from harness.tools import CHECKOUT, ROLLWAY, SMOLLM2

# `hosts.py` serves these. The example, or a line of NEEDS, starts what is at the others.
HOSTS = ["api.openai.com:443", "127.0.0.1:8000", "10.0.0.5:8000", "10.0.0.6:8000"]
HOSTS += ["127.0.0.1:4318", "127.0.0.1:9000"]
OTHERS = [f"{host}:{port}" for host in ["127.0.0.1", "10.0.0.2"] for port in [7420, 7421]]
OTHERS += ["127.0.0.1:7400", "10.0.0.9:1080"]

SOCKETS = shutil.ignore_patterns("*.sock", "tmp.*")

ENV = {
    "URL": "http://10.0.0.5:8000",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
    "AWS_ACCESS_KEY_ID": "PLACEHOLDER0KEY0ID",
    **dict.fromkeys(
        ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ENGINE_KEY", "AWS_SECRET_ACCESS_KEY"],
        "placeholder-0123456789",
    ),
}

# A command that serves until it is stopped goes on in the background from its first line of output,
# as it would in another terminal.
PRELUDE = r"""
ip link set lo up
ip address add 10.0.0.2/24 dev lo
mount --bind ~/hosts /etc/hosts
started=()
start() {
    local out; out=$(mktemp -u -p ~) && mkfifo "$out"
    "$@" > "$out" &
    started+=($!)
    exec {out}< "$out"
    read -r -u "$out" || wait $!
    echo "$REPLY"
}
rollway() {
    case " $* " in
        *" -- "* | *" --acp "*) command rollway "$@" ;;
        " serve "* | " run "* | " tunnel "* | " sidecar "* | " view "* | *" --follow "*)
            start "$ROLLWAY_BIN" "$@" ;;
        *) command rollway "$@" ;;
    esac
}
stop() {
    for pid in $(printf '%s\n' "${started[@]}" | tac); do
        kill "$pid" || true
        wait "$pid" || [[ $? == 143 ]]
    done
}
"""

# If an example has this, that is done first.
NEEDS = {
    r"(?s)^(?!.*rollway serve).*(rollway (session|status)|:742[01]\b)": """
        rollway serve --config gw.toml --listen 0.0.0.0:7420 --control 0.0.0.0:7421
        KEY=$(rollway session new --id ID | jq -r .key) && echo "$KEY" > session.key
        export ROLLWAY_ADMIN_TOKEN=$(cat ~/.local/share/rollway/admin-token)
    """,
    r"(?s)^(?!.*--session fix-1).*trace fix-1": """
        rollway run --config gw.toml --session fix-1 -- python agent.py
    """,
    r"codex exec": "git init --quiet",
    r"rollway probe": "rollway run --config gw.toml --control unix:control.sock",
    r"10\.0\.0\.9:1080": """
        microsocks -i 10.0.0.9 &
        until grep -q 0900000A:0438 /proc/net/tcp; do sleep 0.01; done
    """,
}

# Agents and `curl` can exit with 0 after a call that failed.
EPILOGUE = r"""
stop
rollway trace | jq -r 'select(.failed_calls > 0 or .agent_exit > 0) | "\(.)" | halt_error'
"""


class Reader:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.shell = Shell(root)

    def furnish(self) -> None:
        """Gives it the reader's files, a tokenizer in the hub's cache, and a recorded rollout."""
        home, folder = self.shell.home, self.shell.folder
        for name, text in FILES.items():
            self.write(name, text)
            (folder / name).chmod(0o755)
        (folder / "bin/rollway").symlink_to(ROLLWAY)
        for target in [CHECKOUT / "examples", SMOLLM2]:
            (folder / target.name).symlink_to(target)
        hub = home / ".cache/rollway/tokenizers/Qwen--Qwen3-8B@main"
        for made in [hub, home / ".config/fish/completions"]:
            made.mkdir(parents=True)
        for file in SMOLLM2.glob("*.json"):
            (hub / file.name).symlink_to(file)
        (hub / "chat_template.jinja").symlink_to(HERMES_TEMPLATE)
        (home / "hosts").write_text("127.0.0.1 localhost api.openai.com\n")
        (home / ".curlrc").write_text("fail-with-body\n")
        Authority(self.shell, "api.openai.com")
        self.run("""
            rollway run --config gw.toml --session task-7-a --queue default --reward ./grade.sh \\
                -- sh -c "my-agent && my-agent && my-agent"
            rollway trace --view calls | tee calls.jsonl > fix-1.jsonl
            rollway trace --sft --out sft.parquet
            rollway trace --sft --out sft.jsonl
            cp -r ~/.local/share/rollway rollouts
        """)

    def copy(self, other: "Reader") -> None:
        shutil.copytree(other.root, self.root, symlinks=True, dirs_exist_ok=True, ignore=SOCKETS)

    def write(self, name: str, text: str) -> None:
        (self.shell.folder / name).parent.mkdir(exist_ok=True)
        (self.shell.folder / name).write_text(text)

    def run(self, commands: str, shown: str = "") -> str:
        """Runs `commands` in bash, and gives their output. `shown` is a file that they use."""
        text, home, folder = commands + shown, self.shell.home, self.shell.folder
        named = re.findall(r"(?:://|\b(?=\d+\.\d+\.\d+\.\d+:))(?!bucket/)([\w.-]+)(:\d+)?", text)
        unheld = {host + (port or ":443") for host, port in named} - {*HOSTS, *OTHERS}
        assert not unheld, f"nothing stands in for {unheld}: use an address of HOSTS, or add it"

        hosts = [host for host in HOSTS if f"--port {host.partition(':')[2]}" not in text]
        tokens = f"tokens = {{ tokenizer = '{SMOLLM2}', replies = ['Done.'] }}"
        self.write(
            "engine.toml",
            f"""route = [{{ to = 'm' }}, {{ to = 'm', paths = ['/tokenize'] }}]
            [sidecar.m]\nkind = 'mock'\nscript = 'script.toml'\n{tokens * ("tito" in text)}""",
        )
        script = [
            PRELUDE,
            "rollway run --config engine.toml --data ~/engine --listen unix:engine.sock"
            " --allow-host '*'",
            f"PYTHONPATH={CHECKOUT}/tests/real start python -S -m harness.manual.hosts"
            f" engine.sock cert.pem key.pem {' '.join(hosts)}",
            "started=()",
            *(need for pattern, need in NEEDS.items() if re.search(pattern, text)),
            "echo EXAMPLE",
            commands,
            EPILOGUE,
        ]
        (home / "example.sh").write_text("\n".join(script))
        env = {**ENV, **PACKAGE_ENV, "SSL_CERT_FILE": str(folder / "ca.pem")}
        env["PATH"] = f"{folder}/bin:{self.shell.env['PATH']}:/usr/sbin:/sbin"
        own = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
        own = ["timeout", "--signal=KILL", "240", *own]
        done = self.shell.run(*own, "bash", "-euo", "pipefail", home / "example.sh", env=env)
        return done.stdout.partition("EXAMPLE\n")[2]
