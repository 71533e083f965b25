"""Every program in examples/, run as its user would run it."""

import itertools
import json
import re
import sysconfig

import openai
import pytest
from tokenizers import Tokenizer

from harness.package import PACKAGE_ENV
from harness.tito import mock_config
from harness.tools import CHECKOUT, SMOLLM2, TOOLS

EXAMPLES = CHECKOUT / "examples"


def test_grpo_trains_on_exact_samples_and_its_update_reaches_the_sampler(shell):
    path = f"{PACKAGE_ENV['PYTHONPATH']}:{sysconfig.get_path('purelib')}"
    train = [TOOLS / "torch/bin/python", EXAMPLES / "grpo/train.py", SMOLLM2]
    env = {**PACKAGE_ENV, "PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
    report = shell.run(*train, "--steps", 2, "--groups", 1, env=env).stdout
    print(report)

    assert re.findall(r"weight version (.*)", report) == ["0", "1"]
    before, after = (
        [float(gap) for gap in re.findall(rf"{when} the update: .* off by ([\d.]+)", report)]
        for when in ["before", "after"]
    )
    # A sampler that kept its old weights would be off at step 1 by about what the update moved.
    assert len(before) == 2 and max(before) < 0.015 and after[0] > 0.1
    assert all(abs(float(worst) - 1) < 0.15 for worst in re.findall(r"before.* worst (.*)", report))


def data_of(evaluation):
    return evaluation.stderr.rpartition("--data ")[2].split()[0]


CLAUDE = ["claude", "--bare", "--allowedTools", "Bash", "-p", "{prompt}"]


@pytest.mark.parametrize(("attempts", "agent"), [(2, []), (1, CLAUDE)], ids=["own", "claude"])
def test_the_evaluation_scores_sandboxed_agents(rollway, shell, attempts, agent):
    evaluate = ["python", EXAMPLES / "evaluate/evaluate.py"]
    done = shell.run(*evaluate, "--attempts", attempts, "--", *agent, env=PACKAGE_ENV)

    rows = {name: rest for name, *rest in map(str.split, done.stdout.splitlines())}
    assert rows["all"] == [str(4 * attempts), "0", "0.75"]
    assert rows["product"] == [str(attempts), "0", "0.00"]
    lines = shell.run(rollway, "trace", "--data", data_of(done)).stdout.splitlines()
    rollouts = [json.loads(line) for line in lines]
    assert [each["agent_exit"] for each in rollouts] == [0] * 4 * attempts
    for each in rollouts:
        outcome = "passed" if each["reward"] else "failed `grep -qx 391 product.txt`"
        assert f"{each['group']} ({each['session']}): {outcome}\n" in done.stderr
    shown = shell.run(
        "script", "-qc", f"{rollway} trace --data {data_of(done)}", "/dev/null"
    ).stdout
    assert "finished" in shown and "(finished" not in shown


def test_a_check_gets_the_last_reply_and_its_output_is_kept(rollway, shell):
    task = {"name": "echo", "prompt": "Make the folder a/b/c.", "check": "cat; false"}
    (shell.folder / "tasks.jsonl").write_text(json.dumps(task))
    evaluate = ["python", EXAMPLES / "evaluate/evaluate.py", "--tasks", "tasks.jsonl"]
    done = shell.run(*evaluate, "--attempts", 1, env=PACKAGE_ENV)
    assert "failed `cat; false`: 'Done.'" in done.stderr
    rollout = json.loads(shell.run(rollway, "trace", "--data", data_of(done)).stdout)
    assert rollout["meta"]["check_output"] == "Done."


def test_the_evaluation_takes_the_gateways_flags_and_shows_why_a_call_failed(llama_server, shell):
    evaluate = ["python", EXAMPLES / "evaluate/evaluate.py", "--attempts", 1]
    tito = ["--upstream", llama_server, "--tito", SMOLLM2, "--engine", "llama.cpp"]
    done = shell.run(*evaluate, *tito, env=PACKAGE_ENV, check=False)
    assert (done.returncode, done.stdout.split()[-4:]) == (1, ["all", "0", "4", "-"])
    assert "not graded: a call failed" in done.stderr and "template with tools" in done.stderr


def test_codex_gives_groups_in_verls_shape(shell, tmp_path):
    call = {"name": "exec_command", "arguments": {"cmd": "echo hello > greeting.txt"}}
    replies = [f"<tool_call>\n{json.dumps(call)}\n</tool_call>", "Done."]
    (tmp_path / "gateway.toml").write_text(mock_config("vllm", replies))
    tasks = (EXAMPLES / "evaluate/tasks.jsonl").read_text().splitlines()[:2]
    (tmp_path / "tasks.jsonl").write_text("\n".join(tasks))
    collect = ["python", EXAMPLES / "evaluate/collect.py", "--share", TOOLS / "conda"]
    files = ["--config", tmp_path / "gateway.toml", "--tasks", tmp_path / "tasks.jsonl"]
    done = shell.run(*collect, *files, env=PACKAGE_ENV)

    groups = {each["group"]: each["rollouts"] for each in map(json.loads, done.stdout.splitlines())}
    rewards = {name: [row["reward_score"] for [row] in rows] for name, rows in groups.items()}
    assert rewards == {"greeting": [1, 1], "squares": [0, 0]}
    tokenizer = Tokenizer.from_file(str(SMOLLM2 / "tokenizer.json"))
    for [row] in groups["greeting"]:
        sampled = itertools.compress(row["response_ids"], row["response_mask"])
        assert tokenizer.decode(list(sampled)) == "".join(replies)


@pytest.mark.parametrize(("agent", "why"), [("no-such-agent", "no such"), ("false", "no model")])
def test_the_evaluation_does_not_grade_an_agent_that_never_ran(shell, agent, why):
    evaluate = ["python", EXAMPLES / "evaluate/evaluate.py", "--attempts", 1, agent]
    done = shell.run(*evaluate, env=PACKAGE_ENV, check=False)
    assert (done.returncode, done.stdout.split()[-4:]) == (1, ["all", "0", "4", "-"])
    # The gateway ends with the script, so a command that names its port would not work.
    assert why in done.stderr and "--connect" not in done.stderr


@pytest.mark.parametrize(
    "line", ["[", '{"name": "a"}', '{"name": "a", "prompt": "b", "check": ""}']
)
def test_the_evaluation_names_a_task_that_is_broken(shell, line):
    (shell.folder / "tasks.jsonl").write_text(f"\n{line}\n")
    evaluate = ["python", EXAMPLES / "evaluate/evaluate.py", "--tasks", "tasks.jsonl"]
    assert "tasks.jsonl:2: " in shell.run(*evaluate, env=PACKAGE_ENV, check=False).stderr


def test_the_sidecar_changes_the_request_and_streams_the_reply(serve, tmp_path):
    folder = EXAMPLES / "sidecar"
    assert len((folder / "sidecar.py").read_text().splitlines()) <= 30
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}

    def client(gateway):
        return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=gateway.new_session()["key"])

    completions = client(serve("--config", folder / "gateway.toml")).chat.completions
    whole = completions.create(**asked).choices[0].message.content
    chunks = completions.create(**asked, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole
    assert whole.startswith("Bonjour")

    # This reply never ends, so a sidecar that waited for the end would pass nothing on.
    (tmp_path / "script.toml").write_text((folder / "script.toml").read_text() + "stall_after = 2")
    config = (folder / "gateway.toml").read_text().replace('"sidecar.py"', f'"{folder}/sidecar.py"')
    with client(serve(config=config)).chat.completions.create(**asked, stream=True) as chunks:
        assert any("Bonjour" in (chunk.choices[0].delta.content or "") for chunk in chunks)
