"""Fixtures for tests with real things. tests/real/run gives them a network of loopback alone."""

import contextlib
import itertools

import pytest

from harness import llama
from harness.cluster.node import Node
from harness.gateway import Gateway
from harness.scripted import ScriptedChat
from harness.shell import Shell
from harness.tools import ROLLWAY


def pytest_sessionstart():
    # A real agent with a way out could reach its maker's API.
    with open("/proc/net/route") as table:
        routes = table.readlines()[1:]
    if routes:
        pytest.exit("these tests run only with no network: start them with tests/real/run", 2)


@pytest.fixture
def rollway():
    """The path of the binary under test."""
    return ROLLWAY


@pytest.fixture
def shell(tmp_path):
    """`shell.run(rollway, "run", …, "--", "claude", …)`: a clean environment, a fresh home."""
    with contextlib.closing(Shell(tmp_path)) as shell:
        yield shell


@pytest.fixture
def serve(shell, tmp_path):
    """`serve("--upstream", url)` or `serve(config=toml)` gives a ready Gateway on free ports."""
    numbers = itertools.count()

    def start(*args, config=None, data=None, env=None, under=()):
        name = f"gateway-{next(numbers)}"
        if config is not None:
            path = tmp_path / f"{name}.toml"
            path.write_text(config)
            args = (*args, "--config", path)
        return Gateway(shell, data or tmp_path / name, *args, env=env or {}, under=under)

    return start


@pytest.fixture
def scripted():
    """`scripted([Reply(…), …])` or `scripted(function)` gives a running ScriptedChat."""
    with contextlib.ExitStack() as stack:
        yield lambda script: stack.enter_context(contextlib.closing(ScriptedChat(script)))


@pytest.fixture
def node(shell):
    """`node.apply(render("sidecar"))` gives the pods of a layout in deploy/kubernetes."""
    with contextlib.closing(Node(shell)) as node:
        yield node


@pytest.fixture(scope="session")
def llama_server(tmp_path_factory):
    """The URL of one llama-server with SmolLM2, shared by all tests."""
    with contextlib.closing(Shell(tmp_path_factory.mktemp("llama"))) as shell:
        yield llama.start(shell)


@pytest.fixture
def gateways(tmp_path):
    """`gateways()` or `gateways(config=toml)` gives a started Gateway of the Python package."""
    import rollway

    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start(config='[sidecar.model]\nkind = "mock"', **options):
            path = tmp_path / f"own-{next(numbers)}.toml"
            path.write_text(config)
            gateway = rollway.Gateway(config=path, data=path.with_suffix(""), **options)
            return stack.enter_context(gateway)

        yield start
