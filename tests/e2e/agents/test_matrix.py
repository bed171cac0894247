"""Every real agent through the real proxy, against a model that follows a script and is strict."""

import itertools
import json

import pytest

from tests.e2e.agents.clients import CLIENTS, FINISHED
from tests.e2e.agents.model import Tap, history
from tests.support.upstream import LOOP, Say

pytestmark = [pytest.mark.agents, pytest.mark.timeout(900)]
TASK = "Write the file done.txt."
WRITE = "echo done > done.txt"
FAILS = "cat missing.txt"
SENTENCE = LOOP[: LOOP.index(".")]
THOUGHTS = "Perhaps the parser is at fault, or the cache may be stale. " * 200
THINKS_ON = Say("", THOUGHTS, truncated=True)
"""A whole reply that went on to an answer would be delivered."""
ATTEMPTS = 3
"""Upstream calls for one request: the first, and the default budget of retries."""


@pytest.fixture(params=CLIENTS)
def agent(request, tmp_path, proxy, upstream):
    kind, api = CLIENTS[request.param]
    client = kind(tmp_path, api)
    client.aim(proxy.origin)
    yield client
    assert upstream.problems == []
    stats = proxy.stats()
    assert not (stats["internal_errors"] or stats["retractions"] or stats["uninspected"])


def finishes(agent, task=TASK, **options):
    assert agent.run(task, **options) == 0, agent.output
    assert (agent.work / "done.txt").read_text() == "done\n"
    assert FINISHED in agent.output


def actions(proxy, count):
    return [event["action"] for event in proxy.events(count) if event["action"] not in ("observe", "advise")]


def refused(asked):
    return b"Not executed" in asked.body


def only_grows(upstream):
    """Each request starts with the one before, hidden turns included, and no loop is in it.

    A retry may change only the end: it adds a note to the last result, or replaces the cut text and its note.
    A new note about a repeated call also folds that call's turns.
    """
    for number, (before, after) in enumerate(itertools.pairwise(map(history, upstream.turns))):
        if before[-1].get("role") == "system":  # Claude Code puts a reminder after the last result.
            before = before[:-1]
        if "You have made this call" in json.dumps(after[-2:]) and len(after) <= len(before):
            before = before[: next(at for at, each in enumerate(before) if FAILS in json.dumps(each)) - 1]
        kept = before[:-2] if "[loopbreak]" in json.dumps([before[-1], after[len(before) - 1 :]]) else before
        assert after[: len(kept)] == kept, number
    last = json.dumps(history(upstream.turns[-1]))
    assert last.count(SENTENCE) <= 8  # A streaming client has had a few copies of each of two loops.
    assert last.count(THOUGHTS[:30]) <= 4


def test_a_healthy_task_is_untouched(agent, proxy, upstream):
    upstream.steps = [
        agent.shell("ls", text="First a look around.", reasoning="The folder may not be empty."),
        agent.shell(FAILS),
        agent.shell(WRITE),
        agent.finish(),
    ]
    with Tap(proxy.origin) as tap:
        agent.aim(tap.origin)
        finishes(agent)
    assert len(upstream.turns) == 4
    assert [(each.path, each.body, each.reply) for each in tap.turns] == [
        (each.path, each.body, each.reply) for each in upstream.turns
    ]
    assert proxy.stats()["requests"] >= 4
    assert proxy.events() == []


def test_a_stream_loop_is_resumed(agent, proxy, upstream):
    upstream.steps = [
        THINKS_ON,
        agent.shell("ls", reasoning="Start with the folder."),
        Say(LOOP),
        agent.shell(WRITE, text="Now the file."),
        agent.finish(),
    ]
    finishes(agent)
    assert len(upstream.turns) == 5
    assert actions(proxy, 2) == ["resume", "resume"]
    assert [event["outcome"] for event in proxy.events()] == ["recovered", "recovered"]


def test_a_tool_loop_is_broken(agent, proxy, upstream):
    def deaf_to_advice(asked):
        if not refused(asked):
            return agent.shell(FAILS, reasoning="Read it.")
        upstream.steps = [agent.finish()]
        return agent.shell(WRITE, reasoning="It is not there.")

    upstream.steps = [deaf_to_advice]
    finishes(agent)
    assert actions(proxy, 1) == ["block"]
    assert len(upstream.turns) <= 10


@pytest.mark.parametrize("loop", ["stream", "calls"])
def test_a_model_that_never_recovers_is_halted(agent, proxy, upstream, loop, record_property):
    looping = [Say(LOOP), THINKS_ON]
    upstream.steps = looping if loop == "stream" else [agent.shell(FAILS, reasoning="Read it.")]
    with Tap(proxy.origin) as tap:
        agent.aim(tap.origin)
        status = agent.run(TASK)
    record_property("upstream_calls", len(upstream.turns))
    assert status != 0 and "loop_detected" in agent.output, agent.output
    before = 0 if loop == "stream" else [refused(asked) for asked in upstream.turns].index(True) - 1
    halts = agent.tries if loop == "stream" else 1  # A first prompt with no session is never refused.
    assert proxy.stats()["detections"]["by_action"].get("halt") == halts
    assert before <= 7 and len(upstream.turns) == before + halts * ATTEMPTS
    assert len(tap.turns) == before + agent.tries
    agent.aim(proxy.origin)
    if agent.resume:
        upstream.steps = [agent.shell(WRITE, reasoning="Write it."), agent.finish()]
        finishes(agent, "continue", resume=True)


def test_later_turns_find_the_journal(agent, proxy, upstream):
    def repeats(asked):
        if not refused(asked):
            return agent.shell(FAILS, reasoning="Read it.")
        upstream.steps = after_the_block
        return agent.shell(WRITE, reasoning="It is not there.")

    # An agent that can go on after its last reply shows that a reply with no call is found too.
    after_the_block = [THINKS_ON, Say(LOOP), agent.finish(reasoning="All is done.")]
    upstream.steps = [THINKS_ON, Say(LOOP), agent.shell("ls", text="A look."), repeats]
    with Tap(proxy.origin) as tap:
        agent.aim(tap.origin)
        finishes(agent)
        if agent.resume:
            if agent.lists_files:
                (agent.work / "done.txt").unlink()
            upstream.steps = [agent.shell(WRITE, reasoning="Once more."), agent.finish()]
            finishes(agent, "Now write it again.", resume=True)
    assert actions(proxy, 5) == ["resume", "resume", "block", "resume", "resume"]
    assert not any(map(refused, tap.turns))
    only_grows(upstream)
