"""The Python package: samples as arrays, and in the shapes of real trainers' own types."""

import ast
import dataclasses
import enum
import re
import typing

import numpy as np
import pydantic
import pytest

import rollway
from harness.package import publish, say
from harness.tito import chat, mock_config
from harness.tools import TOOLS


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def gw(gateways):
    """It holds a rollout with two branches and a side call, and then one with no reward."""
    gw = gateways(mock_config("vllm", ["First 水.", "Second answer.", "Third."]))
    gw.resume(weight_version=7)
    for reward in [0.0, None]:
        with gw.session(group="g", group_size=2, meta={"é": [1]}) as s:
            start = [{"role": "system", "content": "Work."}, user("Begin.")]
            start.append(chat(s.url, s.key, messages=start))
            for way in ["Left.", "Right."]:
                branch = [*start, user(way)]
                branch += [chat(s.url, s.key, messages=branch), user("On.")]
                chat(s.url, s.key, messages=branch, temperature=0.5, max_tokens=2)
            chat(s.url, s.key, messages=[{"role": "system", "content": "Title."}, user("Name it.")])
            s.finish(reward)
    return gw


def plain(value):
    if dataclasses.is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, np.ndarray):
        return (value.dtype, value.tolist())
    return [plain(each) for each in value] if isinstance(value, list) else (type(value), value)


def trained(ids, mask, logprobs):
    return [(id, logprob) for id, on, logprob in zip(ids, mask, logprobs, strict=True) if on]


def sampled(rollout, side_calls=False):
    """Each reply's tokens once, by `turns`, which the conversions do not read."""
    return [
        pair
        for sample in rollout.samples
        for turn in sample.turns
        for pair in [*zip(sample.token_ids, sample.logprobs, strict=True)][turn.start : turn.end]
        if sample.main or side_calls
    ]


def classes_of(path, names, scope):
    """Defines a trainer's classes from its source, without the imports that need a GPU."""
    tree = ast.parse((TOOLS / "trainers" / path).read_text())
    tree.body = [node for node in tree.body if getattr(node, "name", None) in names]
    scope = {**vars(typing), **scope, "__name__": __name__}
    exec(compile(tree, path, "exec"), scope)
    return scope[names[-1]]


def test_arrow_gives_what_json_gives(gw, monkeypatch):
    # The buffer has to grow, and later pages overwrite it.
    monkeypatch.setattr("rollway.link._FIRST_BUFFER_BYTES", 100)
    monkeypatch.setattr("rollway.feed._PAGE_SIZE", 1)
    publish(gw)
    rollouts = list(gw.trace(view="samples"))
    assert [[sample.main for sample in each.samples] for each in rollouts] == [
        [True, True, False],
        [True, True, False],
        [],
    ]
    for rollout in rollouts:
        assert plain(rollout) == plain(gw.trajectory(rollout.session, "samples"))
    sample = rollouts[1].samples[1]
    assert sample.token_ids.flags.writeable and sample.turns[-1].sampling["temperature"] == 0.5
    # The mock's logprob is a function of the token and its place.
    [at] = sample.loss_mask.nonzero()
    assert sample.logprobs[at].tolist() == (-((at + sample.token_ids[at]) % 256 + 1) / 64).tolist()


def test_verl_takes_each_sampled_token_once(gw):
    path, names = (
        "verl/experimental/agent_loop/agent_loop.py",
        ["AgentLoopMetrics", "AgentLoopOutput"],
    )
    output = classes_of(path, names, {"BaseModel": pydantic.BaseModel})
    scored, unscored = gw.trace(view="samples")
    for side_calls in [False, True]:
        rows = rollway.to_verl(scored, side_calls=side_calls)
        assert all(row.keys() <= output.model_fields.keys() for row in rows)
        got = [output(**row) for row in rows]
        pairs = [trained(o.response_ids, o.response_mask, o.response_logprobs) for o in got]
        assert sum(pairs, []) == sampled(scored, side_calls)
    assert [o.prompt_ids + o.response_ids for o in got] == [
        sample.token_ids.tolist() for sample in scored.samples
    ]
    assert [o.reward_score for o in got] == [0, 0, 0]
    assert rollway.to_verl(unscored) == []


def test_slime_takes_each_sampled_token_once(gw):
    scope = {**vars(dataclasses), "Enum": enum.Enum, "numpy": np}
    theirs = classes_of("miles/utils/types.py", ["Sample"], scope)
    scored, unscored = gw.trace(view="samples")
    rows = rollway.to_slime(scored, branches="all")
    assert all(row.keys() <= theirs.__dataclass_fields__.keys() for row in rows)
    got = [theirs.from_dict(row) for row in rows]
    for sample in got:
        sample.validate()
        assert (sample.status, sample.reward) == (theirs.Status.TRUNCATED, 0)
        assert set(sample.weight_versions) == {"7"}
    pairs = [trained(s.tokens[-s.response_length :], s.loss_mask, s.rollout_log_probs) for s in got]
    assert sum(pairs, []) == sampled(scored)
    assert rollway.to_slime(unscored, branches="all") == []
    assert rollway.to_slime(scored, branches="longest") == rows[:1]


def test_a_trainer_that_counts_rows_gets_one_for_a_rollout_or_an_error(gw):
    with gw.session() as s:
        say(s, "Once.")
        s.finish(1)
    forked, unscored, straight = gw.trace(view="samples")
    assert len(rollway.to_slime(straight)) == len(rollway.to_trl([straight])["reward"]) == 1
    for convert in [rollway.to_slime, lambda each: rollway.to_trl([straight, each])]:
        with pytest.raises(rollway.BadRequest, match="has 2 samples"):
            convert(forked)
        with pytest.raises(rollway.BadRequest, match="has no reward"):
            convert(unscored)


def test_trl_gets_one_row_for_each_rollout(gw):
    source = (TOOLS / "templates/trl/trainer/grpo_trainer.py").read_text()
    required = ast.literal_eval(re.search(r"required_keys = (\{.*\})", source)[1])
    mask = re.search(r'tool_mask = extra_fields.pop\("(\w+)"', source)[1]
    scored, _ = gw.trace(view="samples")
    batch = rollway.to_trl([scored], branches="longest")
    assert batch.keys() == {*required, mask, "reward"}
    [ids], [on], [logprobs] = batch["completion_ids"], batch[mask], batch["logprobs"]
    first = scored.samples[0]
    assert trained(ids, on, logprobs) == trained(first.token_ids, first.loss_mask, first.logprobs)
    assert batch["prompt_ids"][0] + ids == first.token_ids.tolist()
