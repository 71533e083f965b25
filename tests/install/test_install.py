"""The package as users get it, in fresh virtual environments. It needs PyPI, and builds twice.

Run it with the Python that tests/real/run installs: `python -m pytest tests/install`.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
# Users get a release build. That takes ten minutes, so these share the debug build's artifacts.
BUILD_ENV = {
    **os.environ,
    "MATURIN_PEP517_ARGS": "--profile dev",
    "CARGO_TARGET_DIR": str(CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target")),
}

pytestmark = pytest.mark.timeout(1800)


def run(*command, cwd=CHECKOUT, env=BUILD_ENV):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def source_files():
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return [name for name in listed.split("\0") if (CHECKOUT / name).is_file()]


@pytest.fixture
def venv(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    return tmp_path / "venv"


def install_and_try(venv, requirement):
    run(venv / "bin/pip", "install", "--no-compile", requirement)
    home = venv.parent / "home"
    home.mkdir()
    # The environment is not activated, so `rollway` is not on PATH.
    user = {"cwd": home, "env": {"HOME": str(home), "PATH": "/usr/bin:/bin"}}
    assert "count_words" in run(venv / "bin/rollway", "demo", **user)
    [example] = re.findall(r"```python\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)
    assert len(example.splitlines()) <= 10
    assert "task-7 [1.0, 1.0, 1.0, 1.0]" in run(venv / "bin/python", "-c", example, **user)
    assert list(venv.glob("lib/*/site-packages/rollway/py.typed"))


def test_the_wheel_runs_the_demo_and_the_readme(venv, tmp_path):
    run(venv / "bin/pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT)
    [wheel] = tmp_path.glob("rollway-*-py3-none-*.whl")
    install_and_try(venv, wheel)


def test_an_install_from_git_runs_the_demo_and_the_readme(venv, tmp_path):
    # Of the files as they are now, or the shared target folder would be left with an older build.
    repository = tmp_path / "rollway"
    for name in source_files():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, repository / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in [["init"], ["add", "--all"], [*author, "commit", "--message", "All"]]:
        run("git", *words, cwd=repository)
    install_and_try(venv, f"git+file://{repository}")


def test_the_sdist_holds_all_that_a_build_reads(venv, tmp_path):
    run(venv / "bin/pip", "install", "maturin")
    run(venv / "bin/maturin", "sdist", "--out", tmp_path)
    [sdist] = tmp_path.glob("rollway-*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path, filter="data")
    root = tmp_path / sdist.name.removesuffix(".tar.gz")
    read = r"(gateway|proto|python|rollout/src|sidecars/\w+/src)/|build\.rs|Cargo\.|LICENSE"
    needed = [name for name in source_files() if re.match(read, name)]
    assert [name for name in needed if not (root / name).is_file()] == []
    assert not (root / "target").exists()
    # The wheel's build is --locked too, and fails if the workspace no longer fits its lock file.
    run("cargo", "tree", "--locked", "--depth", "1", cwd=root)
