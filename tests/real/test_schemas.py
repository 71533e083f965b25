"""Outside validators hold the config's schema and the OpenAPI document to the real thing."""

import json
import re
import tomllib

import pytest

from harness.monitoring import MONITORING
from harness.scripted import Reply
from harness.tito import chat, mock_config
from harness.tools import CHECKOUT

UPSTREAM = '[upstream.a]\nurl = "http://127.0.0.1:8000"\n'
SIDECAR = UPSTREAM + "[sidecar.b]\n"
WRONG = [
    UPSTREAM + 'key = "sk-1"',
    UPSTREAM + "concurrency = 0",
    UPSTREAM + 'concurrency = "lots"',
    UPSTREAM + "retry_budget_s = -1",
    UPSTREAM + 'next = "a"',
    UPSTREAM + '[egres]\nproxy = "none"',
    UPSTREAM + '[egress]\nproxy = "ftp://127.0.0.1"',
    UPSTREAM + '[[route]]\npaths = ["/a"]',
    UPSTREAM + '[[route]]\nto = "a"\npaths = ["a"]',
    UPSTREAM + '[export]\nviews = ["calls"]',
    UPSTREAM + '[export]\nurl = "out"\nviews = ["pictures"]',
    '[upstream.a]\nkey_header = "api-key"',
    '[upstream.a]\nurl = ["127.0.0.1:8000"]',
    SIDECAR + 'next = "a"',
    SIDECAR + 'kind = "oracle"',
    SIDECAR + 'kind = "translate"\nspeaks = "chat"',
    SIDECAR + 'kind = "translate"\nspeaks = "french"\nnext = "a"',
    SIDECAR + 'kind = "tito"\nengine = "vllm"\nnext = "a"',
    SIDECAR + 'kind = "mock"\ntokens = { replies = [] }',
    SIDECAR + 'kind = "replay"\nfrom = "a.jsonl"\nmatch = "fuzzy"',
    SIDECAR + 'kind = "acp"\nagent = "claude"\nmax_sessions = 0',
    SIDECAR + 'command = "serve {port}"',
]


@pytest.fixture
def schema(rollway, shell):
    text = shell.run(rollway, "schema", "config").stdout
    (shell.folder / "schema.json").write_text(text)
    return json.loads(text)


def refused(shell, configs):
    """Those that check-jsonschema finds fault with. Config N is left in the file N.toml."""
    files = {f"{at}.toml": config for at, config in enumerate(configs)}
    for name, config in files.items():
        (shell.folder / name).write_text(config)
    check = [MONITORING / "check-jsonschema", "--schemafile=schema.json", "--output-format=json"]
    report = json.loads(shell.run(*check, *files, check=False).stdout)
    assert not report.get("parse_errors")
    return {files[error["filename"]] for error in report["errors"]}


def test_every_config_in_the_docs_and_the_examples_fits_the_schema(shell, schema):
    listed = [CHECKOUT / "README.md"]
    for folder in ["docs", "examples", "deploy"]:
        listed += [*(CHECKOUT / folder).rglob("*.md"), *(CHECKOUT / folder).rglob("*.toml")]
    texts = ['[export]\nurl = "s3://bucket/runs"\nviews = ["samples"]\ninterval_s = 0.5']
    for path in listed:
        blocks = re.findall(r"```toml\n(.*?)```", path.read_text(), re.DOTALL)
        texts += blocks if path.suffix == ".md" else [path.read_text()]
    # The others are the mock's scripts.
    configs = [text for text in texts if "rule" not in tomllib.loads(text)]
    assert refused(shell, configs) == set()

    tables = [tomllib.loads(config) for config in configs]
    assert {name for table in tables for name in table} == set(schema["properties"])
    sidecars = [each for table in tables for each in table.get("sidecar", {}).values()]
    assert {sidecar["kind"] for sidecar in sidecars if "kind" in sidecar} == kinds_in(schema)


def kinds_in(schema):
    choices = schema["properties"]["sidecar"]["additionalProperties"]["oneOf"]
    return {each["properties"]["kind"]["const"] for each in choices if "kind" in each["required"]}


def test_the_schema_and_the_gateway_refuse_the_same_mistakes(rollway, shell, schema):
    assert refused(shell, WRONG) == set(WRONG)
    complaints = ""
    for at in range(len(WRONG)):
        run = shell.run(rollway, "run", "--config", f"{at}.toml", "--", "true", check=False)
        assert "the config is wrong" in run.stderr
        # That it has no route would be no proof of its own mistake.
        own = [line for line in run.stderr.splitlines()[1:] if "could start at" not in line]
        assert own, WRONG[at]
        complaints += run.stderr

    def expected(what):
        choices = re.search(f"unknown {what} `\\w+`, expected (.*)", complaints)[1]
        return set(re.findall("`(\\w+)`", choices))

    assert expected("table") == set(schema["properties"])
    assert expected("kind") == kinds_in(schema)


def test_the_served_document_is_the_printed_one_and_is_valid_openapi(rollway, shell, serve):
    gateway = serve(config='[sidecar.model]\nkind = "mock"')
    document = gateway.ask("GET", "/openapi.json")
    assert document == json.loads(shell.run(rollway, "schema", "openapi").stdout)
    (shell.folder / "openapi.json").write_text(json.dumps(document))
    shell.run(MONITORING / "openapi-spec-validator", "--schema=3.1", "openapi.json")


# Every pool member is the test's own server, and every long poll is short.
HOOKS = """
import os, schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    for part in [case.body, case.query]:
        if isinstance(part, dict) and "/members" in case.path and "url" in part:
            part["url"] = os.environ["MEMBER"]
    if isinstance(case.query, dict) and "wait" in case.query:
        case.query["wait"] = 0.01
"""


def test_schemathesis_finds_no_500_and_no_answer_unlike_the_document(shell, serve, scripted):
    engine = scripted(lambda _: Reply("Hi."))
    config = f'[upstream.pool]\nurl = "{engine.url}"\n[[route]]\nto = "tito"\n'
    config += '[[route]]\nto = "pool"\npaths = ["/v1/embeddings"]\n[export]\nurl = "out"\n'
    gateway = serve(config=config + mock_config("vllm", ["Hi.<|im_end|>"]))
    for name in ["open", "ended"]:
        session = gateway.new_session(id=name, group="g")
        chat(gateway.url, session["key"], messages=[{"role": "user", "content": "Hello."}])
    gateway.finish("ended", reward=1)
    (shell.folder / "hooks.py").write_text(HOOKS)
    env = {"SCHEMATHESIS_HOOKS": "hooks.py", "MEMBER": engine.url}
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    checks += ",response_headers_conformance,response_schema_conformance,ignored_auth"

    def fuzz(settings, *options):
        (shell.folder / "schemathesis.toml").write_text(settings)
        token = f"Authorization: {gateway.control.headers['authorization']}"
        run = [MONITORING / "schemathesis", "run", f"{gateway.control_url}/openapi.json"]
        fixed = ["--seed=8", "--generation-database=none", "--no-color", f"--checks={checks}"]
        print(shell.run(*run, "--header", token, *fixed, *options, env=env).stdout)

    # First with names that exist, so that answers with something in them are checked too.
    known = '[parameters]\n"path.id" = "ended"\n"path.name" = "pool"\n'
    [sample] = gateway.trajectory("ended", "samples")["samples"]
    known += f'"path.sha256" = "{sample["tokenizer_sha256"]}"\n'
    known += f'"query.request_id" = "{sample["turns"][0]["request_id"]}"\n'
    fuzz(known, "--exclude-path=/sessions/{id}", "--phases=coverage")
    fuzz("", "--max-examples=15", "--phases=fuzzing,stateful")
    assert gateway.process.poll() is None
