"""What the tests of tito share."""

import json
from pathlib import Path
from typing import Any

import httpx

from harness.tools import CHECKOUT, SMOLLM2

Json = dict[str, Any]

HERMES_TEMPLATE = CHECKOUT / "sidecars/tito/tests/hermes.jinja"


def mock_config(engine: str, replies: list[str], tokenizer: Path = SMOLLM2, more: str = "") -> str:
    """tito in front of the mock token engine, which samples splits that no tokenizer would."""
    return f"""
        [sidecar.tito]
        kind = "tito"
        tokenizer = "{tokenizer}"
        template = "{HERMES_TEMPLATE}"
        engine = "{engine}"
        next = "engine"

        [sidecar.engine]
        kind = "mock"

        [sidecar.engine.tokens]
        tokenizer = "{SMOLLM2}"
        odd_splits = true
        replies = {json.dumps(replies, ensure_ascii=False)}
        {more}
    """


def chat(url: str, key: str, **request: Any) -> Json:
    """A Chat call that must succeed. Gives the reply's message."""
    reply = httpx.post(
        f"{url}/v1/chat/completions",
        headers={"authorization": f"Bearer {key}"},
        json={"model": "policy", **request},
        timeout=None,
        trust_env=False,
    )
    assert reply.is_success, reply.text
    message: Json = reply.json()["choices"][0]["message"]
    return message


def trained(sample: Json) -> list[int]:
    """The positions of the tokens with mask 1."""
    return [at for at, mask in enumerate(sample["loss_mask"]) if mask]
