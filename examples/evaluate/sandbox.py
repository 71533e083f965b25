"""A bubblewrap sandbox that can write only its working folder, and sees no key, home or network."""

import os
import shutil
import sys
from pathlib import Path

import rollway

HERE = Path(__file__).resolve().parent
SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/passwd"]


def sandbox(work: str, program: str, shared: list[Path]) -> list[str]:
    """The start of a command. It can read the system, `program` and the folders in `shared`."""
    words = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--clearenv"]
    words += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--dir", "/home/agent"]
    words += installation(program)
    for path in [*SYSTEM, sys.prefix, sys.base_prefix, *(path.absolute() for path in shared)]:
        words += ["--ro-bind-try", str(path), str(path)]
    words += ["--ro-bind", str(rollway.program()), "/rollway"]
    words += ["--ro-bind", str(HERE / "shell_agent.py"), "/shell_agent.py"]
    words += ["--setenv", "PATH", os.environ["PATH"], "--setenv", "HOME", "/home/agent"]
    words += ["--setenv", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"]
    return [*words, "--bind", work, "/work", "--chdir", "/work"]


def installation(program: str) -> list[str]:
    """Shows a program where PATH has it: one file, or the npm packages that it is among."""
    if not (found := shutil.which(program)):
        return []
    link, real = Path(found).absolute(), Path(found).resolve()
    whole = next((up for up in reversed(real.parents) if up.name == "node_modules"), real)
    words = [] if link == real else ["--symlink", str(real), str(link)]
    return [*words, "--ro-bind", str(whole), str(whole)]
