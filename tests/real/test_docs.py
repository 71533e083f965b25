"""Every command and config in the manual and in --help runs, and every link leads somewhere."""

import json
import re
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.manual.examples import (
    FENCE,
    PAGES,
    anchors,
    blocks,
    help_examples,
    helps,
    unknown_flags,
)
from harness.manual.reader import Reader
from harness.tools import CHECKOUT, TOOLS

sys.path.append(str(TOOLS / "readers"))

# The blocks that are not run here, by how they start.
NOT_RUN = {
    "cargo run -- demo": "it builds; .ci/run does that, and `rollway demo` is run from its --help",
    "pip install ml-dtypes": "it downloads and trains; test_examples.py runs the same program",
    "docker build": "there is no Docker; .ci/run lints the Dockerfile",
    "benches/run": "benchmarks take minutes, and install the peers",
}
EXAMPLES = [example for example in [*blocks(), *help_examples()] if example.language != "text"]


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    """The selected examples, run a few at a time: each has a network and a home of its own."""
    furnished = Reader(tmp_path_factory.mktemp("reader"))
    furnished.furnish()
    tests = [test for test in request.session.items if test.function is test_an_example_runs]
    with ThreadPoolExecutor(4) as pool:
        yield {
            example.place: pool.submit(run, example, furnished, tmp_path_factory.mktemp("example"))
            for example in (test.callspec.params["example"] for test in tests)
        }
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.place)
def test_an_example_runs(example, runs):
    runs[example.place].result()


def run(example, furnished, root):
    assert example.text.strip(), "every command's --help has an example"
    if example.text.startswith(tuple(NOT_RUN)):
        folders = "|".join(path.name for path in CHECKOUT.glob("*/") if path.name != "target")
        paths = re.findall(rf"(?<!\S)(?:{folders})/\S+", example.text)
        assert [path for path in paths if not (CHECKOUT / path).exists()] == []
        return
    assert example.language in RUNNERS, "give the block a language: `text` is for output"
    reader = Reader(root)
    reader.copy(furnished)
    RUNNERS[example.language](reader, example.text)


def run_python(reader, text):
    reader.write("example.py", text)
    reader.run("python example.py", text)


def run_toml(reader, text):
    """A part of a config gets the hops that it leads to, and a part with no hop gets one."""
    tables = tomllib.loads(text)
    if "rule" in tables:
        reader.write("rules.toml", text)
        text = "[sidecar.model]\nkind = 'mock'\nscript = 'rules.toml'"
    else:
        hops = {**tables.get("upstream", {}), **tables.get("sidecar", {})}
        named = {hop["next"] for hop in hops.values() if "next" in hop}
        named |= {route["to"] for route in tables.get("route", [])}
        for name in named - hops.keys() if named or hops else ["engine"]:
            text += f"\n[upstream.{name}]\nurl = 'http://10.0.0.5:8000'"
    reader.write("example.toml", text)
    reader.run("rollway check --config example.toml", text)


def run_yaml(reader, text):
    if text.startswith("scrape_configs:"):
        reader.write("prometheus.yml", text)
        reader.run(f"{TOOLS}/prometheus/usr/bin/promtool check config prometheus.yml")
    else:
        reader.write("kustomization.yaml", text)
        (reader.root / "rollway").symlink_to(CHECKOUT)
        built = reader.run(f"{TOOLS}/cluster/bin/kustomize build")
        assert all(f"image: {name}" in built for name in re.findall(r"newName: ([^,}]+)", text))


def run_sql(reader, text):
    """On a folder, since DuckDB downloads its S3 extension."""
    import duckdb

    reader.write("example.toml", "[sidecar.model]\nkind = 'mock'\n[export]\nurl = 'bucket/prefix'")
    reader.run("rollway run --config example.toml -- python agent.py")
    assert duckdb.sql(text.replace("s3://", f"{reader.shell.folder}/")).fetchall()


RUNNERS = {
    "sh": Reader.run,
    "python": run_python,
    "toml": run_toml,
    "yaml": run_yaml,
    "sql": run_sql,
}


def test_each_exemption_is_in_use():
    used = {start for start in NOT_RUN for example in EXAMPLES if example.text.startswith(start)}
    assert used == NOT_RUN.keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_has_no_dead_link_or_unknown_flag(page):
    text = page.read_text()
    prose = FENCE.sub("", text)
    assert "```" not in prose, "a block is not closed"
    assert list(unknown_flags(text)) == []
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists(), link
        assert not anchor or anchor in anchors(target.read_text()), link


def test_the_manual_names_every_page_command_flag_key_and_endpoint(rollway, shell):
    readme = (CHECKOUT / "README.md").read_text()
    assert [
        page for page in CHECKOUT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []

    config, openapi = (shell.run(rollway, "schema", of).stdout for of in ["config", "openapi"])
    names = {word for command in helps() for word in command}
    names |= set(re.findall(r"^ +(--[\w-]+)", "".join(helps().values()), re.M))
    names |= {path for path in json.loads(openapi)["paths"] if not path.startswith("/viewer/")}
    json.loads(
        config, object_hook=lambda schema: names.update(schema.get("properties", ())) or schema
    )
    manual = "".join(page.read_text() for page in PAGES)
    missing = [name for name in names if not re.search(rf"{re.escape(name)}(?![\w-])", manual)]
    assert not missing, " ".join(missing)
