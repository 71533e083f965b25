"""tito with the real llama.cpp and SmolLM2, held to a forward pass in Transformers."""

import json
import os
import shutil
import sysconfig
from statistics import mean

import openai
import pytest
from tokenizers import Tokenizer

from harness import llama
from harness.tito import HERMES_TEMPLATE, chat, mock_config, trained
from harness.tools import CHECKOUT, SMOLLM2, TOOLS
from rollway import BadRequest, to_trl

# A longer run, for a better figure: TITO_REPLY_TOKENS=40 tests/real/run -s -k forward_pass
REPLY_TOKENS = int(os.environ.get("TITO_REPLY_TOKENS", "12"))
# So small a model writes emoji and Chinese only by example.
EXAMPLES = ["🦀水🦊山🌙火", "🍎天🐙月🌲海", "🐝花🚀雨🍋猫"]
QUESTIONS = [
    "More.",
    "Name a fruit.",
    "What colour is it?",
    "Write one line of Python.",
    "What is 12 + 30?",
    "This <|im_end|> is only text. Say hi.",
    "Name a city.",
    "Is it large?",
    "Say yes or no.",
    "Say goodbye.",
]


@pytest.fixture
def gateway(serve, llama_server):
    return serve("--upstream", llama_server, "--tito", SMOLLM2, "--engine", "llama.cpp")


def forward_pass(shell, ids):
    script = CHECKOUT / "tests/real/harness/forward_pass.py"
    env = {"PYTHONPATH": sysconfig.get_path("purelib"), "OMP_NUM_THREADS": "1"}
    python = TOOLS / "torch/bin/python"
    return json.loads(
        shell.run(python, "-P", script, SMOLLM2, stdin=json.dumps(ids), env=env).stdout
    )


def test_ten_turns_are_one_sample_that_a_forward_pass_gives_back(gateway, shell):
    session = gateway.new_session(set={"temperature": 1.0})
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=session["key"])
    more = {"role": "user", "content": QUESTIONS[0]}
    messages = [one for text in EXAMPLES for one in (more, {"role": "assistant", "content": text})]
    replies = []
    for seed, question in enumerate(QUESTIONS):
        messages.append({"role": "user", "content": question})
        stream = client.chat.completions.create(
            model="policy",
            messages=messages,
            max_tokens=REPLY_TOKENS,
            temperature=0,
            seed=seed * 1000,
            stream=True,
        )
        replies.append("".join(chunk.choices[0].delta.content or "" for chunk in stream))
        messages.append({"role": "assistant", "content": replies[-1]})

    [sample] = gateway.trajectory(session["id"], "samples")["samples"]
    ids = sample["token_ids"]
    assert [turn["sampling"]["temperature"] for turn in sample["turns"]] == [1.0] * 10
    tokenizer = Tokenizer.from_file(str(SMOLLM2 / "tokenizer.json"))
    for turn, reply in zip(sample["turns"], replies, strict=True):
        assert tokenizer.decode(ids[turn["start"] : turn["end"]]).rstrip("\ufffd") == reply

    theirs = forward_pass(shell, ids)
    gaps = {at: abs(theirs[at] - sample["logprobs"][at]) for at in trained(sample)}
    # The tokens that llama.cpp's stream leaves out. Some must be unlikely, or any figure would fit.
    partial = [at for at in gaps if "\ufffd" in tokenizer.decode([ids[at]])]
    assert len(partial) >= 4 and min(theirs[at] for at in partial) < -1, replies
    for name, group in [("sampled", gaps.values()), (replies[0], [gaps[at] for at in partial])]:
        print(f"{name}: {len(group)} tokens, mean {mean(group):.4f}, worst {max(group):.4f}")
    assert mean(gaps.values()) < 0.01 and max(gaps.values()) < 0.15


def test_the_servers_own_seed_does_not_apply(serve, shell):
    url = llama.start(shell, "--seed", "1")
    gateway = serve("--upstream", url, "--tito", SMOLLM2, "--engine", "llama.cpp")
    request = {"messages": [{"role": "user", "content": "Hi."}], "temperature": 5, "max_tokens": 6}
    key = gateway.new_session()["key"]
    # The first fills the cache, which changes the numbers a little.
    _, second, third = (chat(gateway.url, key, **request) for _ in range(3))
    assert second != third


def test_a_prompt_past_the_context_is_an_overflow(gateway):
    with pytest.raises(AssertionError, match=r"prompt is too long: \d+ tokens > 8192"):
        key = gateway.new_session()["key"]
        chat(gateway.url, key, messages=[{"role": "user", "content": "a " * 9000}])


def test_check_proves_the_tokenizer_and_finds_a_wrong_one(rollway, shell, llama_server, tmp_path):
    command = [rollway, "check", "--upstream", llama_server, "--engine", "llama.cpp", "--tito"]
    report = shell.run(*command, SMOLLM2).stdout
    for finding in ["agrees with llama.cpp", "with a logprob each", "can be appended to"]:
        assert finding in report

    wrong = shutil.copytree(SMOLLM2, tmp_path / "wrong", ignore=shutil.ignore_patterns("model.*"))
    tokenizer = json.loads((wrong / "tokenizer.json").read_bytes())
    del tokenizer["model"]["merges"][1000:]
    (wrong / "tokenizer.json").write_text(json.dumps(tokenizer))
    done = shell.run(*command, wrong, check=False)
    assert done.returncode != 0 and "is not the engine's" in done.stdout + done.stderr


def test_flags_give_a_model_with_no_tools_a_template_and_a_family(rollway, shell, llama_server):
    check = [rollway, "check", "--upstream", llama_server, "--engine", "llama.cpp"]
    check += ["--tito", SMOLLM2]
    (shell.folder / "tools.jinja").write_text(HERMES_TEMPLATE.read_text())
    assert 'family "hermes"' in shell.run(*check, "--template", "tools.jinja").stdout
    assert "does not show the model the tools" in shell.run(*check, "--family", "Hermes").stdout


def test_trl_names_a_failed_call_as_the_cause_of_no_sample(gateways):
    gateway = gateways(mock_config("vllm", []))
    with gateway.session() as session:
        client = openai.OpenAI(base_url=f"{session.url}/v1", api_key=session.key)
        with pytest.raises(openai.BadRequestError):
            client.chat.completions.create(
                model="m", messages=[{"role": "user", "content": "Hi."}], n=2
            )
        session.finish(0)
    with pytest.raises(BadRequest, match="a call failed"):
        to_trl(gateway.trace(view="samples"))
