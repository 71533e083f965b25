"""A bubblewrap sandbox for `rollway attach`: no network, and none of the gateway's files."""

from pathlib import Path

from harness.shell import Arg, Shell
from harness.tools import ROLLWAY, TOOLS

# Small programs that play the agent.
AGENTS = Path(__file__).resolve().parents[1] / "agents"


def sandboxed(shell: Shell, *agent: Arg) -> list[Arg]:
    """The command that runs `agent` behind a tunnel. It can write only the shell's two folders."""
    command: list[Arg] = ["bwrap", "--unshare-all", "--die-with-parent", "--clearenv"]
    command += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    for path in ["/usr", "/bin", "/lib", "/lib64", "/etc", TOOLS, AGENTS, ROLLWAY]:
        command += ["--ro-bind-try", str(path), str(path)]
    for folder in [shell.home, shell.folder]:
        command += ["--bind", folder, folder]
    for name, value in shell.env.items():
        command += ["--setenv", name, value]
    return [*command, "--chdir", shell.folder, ROLLWAY, "tunnel", "--stdio", "--", *agent]
