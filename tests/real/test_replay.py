"""Rollouts of real Claude Code and real Codex: recorded, replayed with no upstream, and forked."""

import json

import pytest

from harness import tito
from harness.scripted import Reply
from harness.shell import Shell

TASK = "Make three files."
COMMANDS = ["echo 水 > a.txt", "cat a.txt a.txt > b.txt; date +%N", "wc -l < b.txt > c.txt"]
CODEX = ["codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"]
# Each agent's command line, its shell tool, and the tool's argument.
AGENTS = {
    "claude": (["claude", "-p", TASK, "--allowedTools", "Bash"], "Bash", "command"),
    "codex": ([*CODEX, "--model", "qwen", TASK], "exec_command", "cmd"),
}


@pytest.mark.parametrize("name", AGENTS)
def test_a_rollout_is_replayed_and_forked(name, rollway, scripted, tmp_path):
    agent, tool, argument = AGENTS[name]

    def model(commands):
        steps = [Reply("Next.", [(tool, {argument: command})]) for command in commands]
        return scripted([*steps, Reply("All done.")])

    def rollout(place, *gateway):
        """Runs in a fresh folder and home. Gives the files left, and the calls."""
        (tmp_path / place).mkdir()
        shell, snapshot = Shell(tmp_path / place), tmp_path / f"{place}.jsonl"
        assert "All done." in shell.run(rollway, "run", *gateway, "--", *agent).stdout
        shell.run(rollway, "trace", "--view", "calls", "--out", snapshot)
        files = {file.name: file.read_text() for file in shell.folder.iterdir()}
        return files, json.loads(snapshot.read_text())["calls"]

    upstream = model(COMMANDS)
    files, recorded = rollout("recorded", "--upstream", upstream.url, "--speaks", "chat")
    upstream.close()
    assert files == {"a.txt": "水\n", "b.txt": "水\n水\n", "c.txt": "2\n"}

    replay = ["--replay", tmp_path / "recorded.jsonl", "--match", "order"]
    left, calls = rollout("replayed", *replay)
    assert left == files
    assert [call["mode"] for call in calls] == ["replay"] * 4
    assert [call["response"] for call in calls] == [call["response"] for call in recorded]

    other = model(["false", "false", "cp b.txt d.txt"])
    live = ["--fork-after", 2, "--upstream", other.url, "--speaks", "chat"]
    left, calls = rollout("forked", *replay, *live)
    assert left == {"a.txt": "水\n", "b.txt": "水\n水\n", "d.txt": "水\n水\n"}
    assert [call["mode"] for call in calls] == ["replay", "replay", "live", "live"]
    assert len(other.exchanges) == 2


def test_only_the_live_turns_of_a_fork_are_trained_on(serve, tmp_path):
    config = tito.mock_config("vllm", ["First.", "Second.", "Third."])

    def converse(gateway):
        session, messages = gateway.new_session(), []
        for question in ["One?", "Two?", "Three?"]:
            messages.append({"role": "user", "content": question})
            messages.append(tito.chat(gateway.url, session["key"], messages=messages))
        gateway.finish(session["id"])
        [sample] = gateway.trajectory(session["id"], "samples")["samples"]
        return gateway.trajectory(session["id"], "calls"), sample

    recorded, whole = converse(serve(config=config))
    snapshot = tmp_path / "calls.jsonl"
    snapshot.write_text(json.dumps(recorded))
    forked, sample = converse(serve("--replay", snapshot, "--fork-after", 2, config=config))

    assert len(whole["turns"]) == 3
    [turn] = sample["turns"]
    assert turn["request_id"] == forked["calls"][2]["request_id"]
    assert tito.trained(sample) == list(range(turn["start"], turn["end"]))
