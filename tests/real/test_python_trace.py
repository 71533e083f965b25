"""The Python package: cursors, groups, and several gateways."""

import asyncio
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

import rollway
from harness.package import publish, until


def ids(rollouts):
    return [each.session for each in rollouts]


def joined(gws, **options):
    return rollway.Client([gw.url for gw in gws], [gw.token for gw in gws], **options)


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr("rollway.feed._PAGE_SIZE", 3)


@pytest.mark.parametrize("view", ["conversations", "samples"])
def test_a_cursor_is_exact_after_every_item(gateways, small_pages, view):
    gw, made = gateways(), []
    for _ in range(8):
        made.append(publish(gw, queue="mine"))
        publish(gw, queue="theirs")
    trace = gw.trace(queue="mine", view=view)
    cursors = [trace.cursor] + [trace.cursor for _ in trace]
    gw.stop()
    gw.start()
    for count, cursor in enumerate(cursors):
        assert ids(gw.trace(queue="mine", view=view, after=f"{cursor}\r\n")) == made[count:]
    assert gw.acknowledge(cursors[4]) == 4
    assert ids(gw.trace(queue="mine")) == made[4:]
    assert len(ids(gw.trace(queue="theirs"))) == 8
    with pytest.raises(rollway.BadRequest, match="another data folder"):
        next(gateways().trace(after=cursors[1]))


def test_a_filtered_cursor_deletes_what_it_skipped_only_when_told(gateways):
    gw = gateways()
    _, good, _ = (publish(gw, reward) for reward in [0, 1, None])
    trace = gw.trace(min_reward=0.5, view="atif")
    assert ids(trace) == [good]
    with pytest.raises(rollway.BadRequest, match="filter"):
        gw.trace(after=trace.cursor).acknowledge()
    assert gw.acknowledge(trace.cursor, discard_skipped=True) == 3


def test_a_trace_goes_on_after_its_end_and_through_a_kill(gateways):
    gw = gateways()
    client = rollway.Client(gw.url, gw.token)
    trace, followed = client.trace(), client.trace(follow=True)
    assert ids(trace) == []
    first = publish(gw)
    assert ids(trace) == [first] == [next(followed).session]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(next, followed)
        os.kill(gw.pid, signal.SIGKILL)
        gw.stop()
        second = publish(gw.start())
        assert waiting.result().session == second
    assert ids(client.trace(after=followed.cursor, follow=True, timeout=0.1)) == []


@pytest.mark.parametrize("count", [1, 2])
def test_groups_come_whole_and_once_from_any_saved_cursor(gateways, small_pages, count):
    client, chance = joined([gateways() for _ in range(count)]), random.Random(count)
    # Each name serves two epochs, and some members have no reward.
    names = [name for name in "abcde" for _ in range(6)]
    chance.shuffle(names)
    lone = publish(client, group="never", group_size=3)
    expected, filling = [], {}
    for name in names:
        member = publish(client, chance.choice([0, 1, None]), group=name, group_size=3)
        filling.setdefault(name, []).append(member)
        if len(filling[name]) == 3:
            expected.append(filling.pop(name))

    got, cursor = [], None
    while found := list(islice(groups := client.groups(after=cursor), 1)):
        assert found[0].whole
        assert found[0].scored == [each for each in found[0] if each.reward is not None]
        got.append(ids(found[0]))
        cursor = groups.cursor
        assert sorted(got + [ids(rest) for rest in groups]) == sorted(expected)
        client.acknowledge(cursor)
    assert sorted(got) == sorted(expected)

    late = [publish(client, group="never", group_size=3) for _ in range(2)]
    groups = client.groups(after=cursor)
    assert [ids(group) for group in groups] == [[lone, *late]]
    groups.acknowledge()
    assert ids(client.trace()) == []


def test_a_group_that_never_fills_can_be_given_up(gateways, monkeypatch):
    monkeypatch.setattr("rollway.feed._LONG_POLL_S", 0.1)
    gw = gateways()
    stale = publish(gw, group="a", group_size=2)
    [short] = islice(gw.groups(follow=True, give_up_after=2), 1)
    assert (ids(short), short.whole) == ([stale], False)
    # Read later, the leftover still takes no member of the name's next use.
    sessions = [gw.session(group="a", group_size=2) for _ in range(2)]
    for session in sessions:
        session.finish(1)
    groups = gw.groups(give_up_after=2)
    assert [ids(group) for group in groups] == [[stale], [each.id for each in sessions]]
    assert groups.acknowledge() == 3


def test_a_deleted_member_does_not_hold_the_cursor_back(gateways, shell):
    gw = gateways()
    gone, alone = publish(gw, group="a", group_size=2), publish(gw)
    groups = gw.groups()
    assert [ids(group) for group in groups] == [[alone]]
    assert groups.acknowledge() == 0
    shell.run(rollway.program(), "session", "delete", gone, "--data", gw.data)
    groups = gw.groups(after=groups.cursor)
    assert list(groups) == []
    assert groups.acknowledge() == 1


def test_a_group_needs_a_size_and_waiting_is_bounded(gateways, monkeypatch):
    gw = gateways()
    made = [publish(gw, group="a") for _ in range(3)]
    groups = gw.groups()
    with pytest.raises(rollway.BadRequest, match="group_size"):
        next(groups)
    assert [ids(group) for group in gw.groups(size=3, after=groups.cursor)] == [made]
    monkeypatch.setattr("rollway.groups.MAX_WAITING", 2)
    with pytest.raises(rollway.RollwayError, match="oldest in 'a'"):
        next(gw.groups(size=4))


def test_sessions_spread_and_a_group_stays_together(gateways):
    gws = [gateways() for _ in range(3)]
    client = joined(gws)
    assert len({client.session().url for _ in range(3)}) == 3
    homes = [{joined(gws).session(group=f"g{n}").url for _ in range(3)} for n in range(12)]
    assert {len(urls) for urls in homes} == {1} and len(set.union(*homes)) == 3

    made = publish(gws[0], queue="q")
    trace = joined(gws[:1]).trace(queue="q")
    assert ids(trace) == [made]
    added = publish(gws[2], queue="q")
    assert ids(grown := client.trace(after=trace.cursor)) == [added]
    assert client.trajectory(added).queue == "q"
    with pytest.raises(rollway.BadRequest, match="covers 3 gateways"):
        gws[0].trace(after=grown.cursor)
    with pytest.raises(rollway.BadRequest, match="once"):
        list(joined([gws[0], gws[0]]).trace(queue="q"))


def test_a_gateway_that_is_down_stalls_and_loses_nothing(gateways):
    up, down = gateways(), gateways()
    client = joined([up, down], patience=0)
    before = {publish(client, group=f"g{n}", group_size=2) for n in range(8)}
    stranded = set(ids(down.trace()))
    assert 0 < len(stranded) < 8
    down.stop()
    after = {publish(client, group=f"g{n}", group_size=2) for n in range(8)}

    groups, got = client.groups(), []
    with pytest.raises(rollway.Unavailable, match="cannot reach"):
        for group in groups:
            got += ids(group)
    assert len(got) == 2 * (8 - len(stranded))
    groups.acknowledge()
    down.start()
    got += [session for group in client.groups(after=groups.cursor) for session in ids(group)]
    assert sorted(got) == sorted(before | after)


def test_a_gateway_that_hangs_does_not_hold_up_the_others(gateways):
    up, hung = gateways(), gateways()
    made, late = publish(up), publish(hung)
    trace = joined([hung, up]).trace(follow=True)
    os.kill(hung.pid, signal.SIGSTOP)
    try:
        assert next(trace).session == made
    finally:
        os.kill(hung.pid, signal.SIGCONT)
    assert next(trace).session == late


def test_asyncio_rolls_out_and_pulls_groups(tmp_path):
    async def roll_out(gw, reward):
        async with gw.session(group="a", group_size=3) as s:
            assert await s.run([rollway.program(), "demo-agent"]) == 0
            await s.finish(reward)

    async def main():
        async with rollway.AsyncGateway(mock=True, data=tmp_path) as gw:
            groups = rollway.AsyncClient(gw.url, gw.token).groups(follow=True, view="calls")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(groups), 0.05)
            group, *_ = await asyncio.gather(anext(groups), *(roll_out(gw, n) for n in range(3)))
            assert sorted(each.reward for each in group) == [0, 1, 2]
            assert [len(each.calls) for each in group] == [2, 2, 2]
            assert await groups.acknowledge() == 3
            assert [each async for each in gw.trace()] == []

    asyncio.run(main())


def test_a_cancelled_task_leaves_no_session_open_and_loses_no_reward(gateways, tmp_path):
    gw = gateways()
    client = rollway.AsyncClient(gw.url, gw.token)
    started = tmp_path / "started"

    async def opening():
        async with client.session(id="opening"):
            raise AssertionError("it was cancelled before this")

    async def running():
        async with client.session(id="running") as s:
            await s.run(["sh", "-c", f"touch {started}; exec sleep 600"])

    async def finishing():
        async with client.session(id="finishing") as s:
            asyncio.current_task().cancel()
            await s.finish(1)

    async def main():
        tasks = [asyncio.create_task(each()) for each in [opening, running, finishing]]
        await asyncio.sleep(0)
        tasks[0].cancel()
        await asyncio.to_thread(until, started.exists)
        tasks[1].cancel()
        await asyncio.wait(tasks)
        assert all(task.cancelled() for task in tasks)

    asyncio.run(main())
    ended = {each.session: (each.reward, each.meta.get("error")) for each in gw.trace()}
    cancelled = (None, "asyncio.exceptions.CancelledError")
    assert ended == {"opening": cancelled, "running": cancelled, "finishing": (1, None)}
