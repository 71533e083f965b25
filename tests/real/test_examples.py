"""Every program in examples/, run as its user would run it."""

import json
import re
import sysconfig

import openai
import pytest

from harness.package import PACKAGE_ENV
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


CLAUDE = ["claude", "--bare", "--allowedTools", "Bash", "-p", "{prompt}"]


@pytest.mark.parametrize(("attempts", "agent"), [(2, []), (1, CLAUDE)], ids=["own", "claude"])
def test_the_evaluation_scores_sandboxed_agents(rollway, shell, attempts, agent):
    evaluate = ["python", EXAMPLES / "evaluate/evaluate.py", "--share", TOOLS]
    done = shell.run(*evaluate, "--attempts", attempts, "--", *agent, env=PACKAGE_ENV)

    rows = {name: rest for name, *rest in map(str.split, done.stdout.splitlines())}
    assert rows["all"] == [str(4 * attempts), "0", "0.75"]
    assert rows["product"] == [str(attempts), "0", "0.00"]
    data = done.stderr.partition("--data ")[2].partition("`")[0]
    lines = shell.run(rollway, "trace", "--data", data).stdout.splitlines()
    rollouts = [json.loads(line) for line in lines]
    assert [each["agent_exit"] for each in rollouts] == [0] * 4 * attempts


def test_the_evaluation_does_not_grade_an_agent_that_never_ran(shell):
    evaluate = ["python", EXAMPLES / "evaluate/evaluate.py", "--attempts", 1, "no-such-agent"]
    done = shell.run(*evaluate, env=PACKAGE_ENV, check=False)
    assert (done.returncode, done.stdout.split()[-4:]) == (1, ["all", "0", "4", "-"])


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
