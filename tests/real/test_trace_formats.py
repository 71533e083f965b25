"""pyarrow reads the same from Arrow and Parquet as there is in the JSON, in every view."""

import json
import time
from datetime import datetime

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.tito import chat, mock_config

ARROW = {"accept": "application/vnd.apache.arrow.stream, application/json;q=0.1"}
VIEWS = ["conversations", "calls", "samples", "atif"]
JSON_TEXT = {"meta", "sampling", "atif"}


def as_json(value, name=None):
    """A row as the JSON view has it."""
    if isinstance(value, dict):
        for body in ("request", "response"):
            if f"{body}_base64" in value:
                del value[body if value[body] is None else f"{body}_base64"]
        return {key: as_json(inner, key) for key, inner in value.items()}
    if isinstance(value, list):
        read = json.loads if name in ("messages", "tools") else as_json
        return [read(item) for item in value]
    if isinstance(value, datetime):
        assert value.utcoffset().total_seconds() == 0
        return value.strftime("%Y-%m-%dT%H:%M:%S.%f").rstrip("0").rstrip(".") + "Z"
    return json.loads(value) if name in JSON_TEXT else value


def arrow(gateway, path, **query):
    reply = gateway.control.get(path, params=query, headers=ARROW)
    assert reply.headers["content-type"] == "application/vnd.apache.arrow.stream", reply.text
    table = pa.ipc.open_stream(reply.content).read_all()
    table.validate(full=True)
    return table, reply.headers.get("x-rollway-next")


def shipped(gateway, view):
    while (export := gateway.ask("GET", "/status")["export"])["pending"]:
        time.sleep(0.05)
    return pq.read_table(f"{export['url']}/{view}").sort_by("ended_at")


@pytest.fixture
def gateway(serve, tmp_path):
    """With a session that forks, one whose calls failed, and one with no call."""
    export = f'[export]\nurl = "{tmp_path}/out"\nviews = {json.dumps(VIEWS)}\ninterval_s = 0'
    gateway = serve(config=mock_config("sglang", ["Hello, 水.", "Still here."], more=export))
    gateway.ask("POST", "/resume", json={"weight_version": "7"})
    key = gateway.new_session(id="forks", group="g", group_size=2, meta={"task": [1, "水"]})["key"]
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
    messages = [{"role": "user", "content": "Hello."}]
    messages.append(chat(gateway.url, key, messages=messages, tools=tools))
    for text in ["More.", "Other."]:
        chat(gateway.url, key, messages=[*messages, {"role": "user", "content": text}], tools=tools)
    gateway.finish("forks", reward=0.1, agent_exit=0)

    headers = {"x-api-key": gateway.new_session(id="fails")["key"]}
    url = f"{gateway.url}/v1/chat/completions?a=1"
    assert httpx.post(url, headers=headers, content=b"\xff{", trust_env=False).is_error
    gateway.finish("fails", state="aborted")
    gateway.finish(gateway.new_session(id="empty")["id"])
    return gateway


def test_arrow_and_parquet_hold_what_json_does(gateway, shell, rollway):
    for view in VIEWS:
        expected = gateway.ask("GET", "/trace", params={"view": view})
        table, cursor = arrow(gateway, "/trace", view=view)
        assert as_json(table.to_pylist()) == expected["trajectories"]
        assert (table.num_rows, cursor) == (3, expected["next"])
        assert arrow(gateway, "/trace/forks", view=view) == (table.slice(0, 1), None)
        empty, _ = arrow(gateway, "/trace", view=view, after=cursor)
        assert (empty.num_rows, empty.schema) == (0, table.schema)

        trace = [rollway, "trace", "--view", view, "--out"]
        shell.run(*trace, "x.parquet", "--connect", gateway.control_url, env=gateway.admin_env)
        shell.run(*trace, "x.jsonl", "--data", gateway.data)
        assert pq.read_table(shell.folder / "x.parquet") == table
        lines = (shell.folder / "x.jsonl").read_text().splitlines()
        assert [json.loads(line) for line in lines] == expected["trajectories"]
        assert shipped(gateway, view) == table

    samples = arrow(gateway, "/trace", view="samples")[0]["samples"].combine_chunks().flatten()
    arrays = [samples.field(name).flatten() for name in ["token_ids", "loss_mask", "logprobs"]]
    assert [array.type for array in arrays] == [pa.int32(), pa.uint8(), pa.float64()]
    assert len(samples) == 2 and len({len(array) for array in arrays}) == 1
