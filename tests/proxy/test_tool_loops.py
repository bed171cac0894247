import copy
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.proxy.helpers import SAME, STUCK, assert_each_request_extends_the_last, heeds, http, post, until
from tests.support.formats.chat import Agent, chunk
from tests.support.proxy import ProxyProcess
from tests.support.upstream import LOOP, Raw, Say, eventually, refusal

OTHER = Say(calls=[("list_jobs", {})])


def stored_events(proxy):
    with http(headers={"authorization": "Bearer " + "t" * 32}) as client:
        return client.get(proxy.origin + "/loopbreak/api/events").json()["events"]


def notes(asked):
    return asked.body.count(b"[loopbreak]")


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
def test_advise_then_block_then_go_on(upstream, start, stream):
    proxy = start(admin_token="t" * 32)
    upstream.play(heeds(OTHER))
    agent = until(Agent(proxy.url, stream=stream), "advise")
    assert upstream.asked[-1].json["messages"][-1]["content"].startswith(SAME + "\n\n[loopbreak]")
    agent.answer(SAME)
    until(agent, "block")
    assert [call[1] for call in agent.calls] == ["list_jobs"]
    withheld, result = upstream.asked[-1].json["messages"][-2:]
    assert result["tool_call_id"] == withheld["tool_calls"][0]["id"]
    assert result["content"].startswith("Not executed.") and "4 times" in result["content"]
    agent.answer("build-7")
    upstream.play(Say("Finished."))
    assert agent.turn().info is None
    assert "loopbreak" not in json.dumps(agent.history)
    assert_each_request_extends_the_last(upstream)
    assert [(e["action"], e["outcome"]) for e in proxy.events(2)] == [
        ("advise", "looped_again"),
        ("block", "unknown"),
    ]
    stored = eventually(lambda: [each for each in stored_events(proxy) if each["outcome"] == "recovered"])
    assert [each["action"] for each in stored] == ["block"]
    assert [proxy.stats()[name] for name in ("stalls", "recovery_rate")] == [1, 1]


def test_a_model_that_insists_is_halted_with_no_call(upstream, proxy):
    upstream.play(STUCK)
    agent = until(Agent(proxy.url), "halt")
    assert not agent.calls and "tool_loop" in agent.text and agent.info["attempts"] == 3
    upstream.play(Say("Understood."))
    agent.history.append({"role": "assistant", "content": agent.text})
    agent.tell("Look at the job list instead.")
    agent.turn()
    assert_each_request_extends_the_last(upstream)


@pytest.mark.slow
def test_edits_survive_kill_9(upstream, tmp_path):
    upstream.play(heeds(OTHER))
    with ProxyProcess(upstream.url, tmp_path) as first:
        agent = until(Agent(first.url), "block")
    agent.answer("build-7")
    with ProxyProcess(upstream.url, tmp_path, port=first.port):
        agent.turn()
    assert b"Not executed" in upstream.asked[-1].body
    assert_each_request_extends_the_last(upstream)


def test_a_rerun_and_another_tenant_inherit_nothing(upstream, proxy):
    upstream.play(heeds(OTHER))
    first = until(Agent(proxy.url), "block")
    first.answer("build-7")
    upstream.play(STUCK, OTHER)
    rerun = Agent(proxy.url)
    for _ in range(3):
        rerun.turn().answer(SAME)
        assert upstream.asked[-1].json["messages"] == rerun.history[:-2]
    stranger = Agent(proxy.url, key="key-2")
    stranger.history = first.history
    assert stranger.turn().info is None and not notes(upstream.asked[-1])


@pytest.mark.parametrize(("ids", "session"), [("random", ""), ("counting", "s1"), ("counting", "")])
def test_edits_survive_pruning_and_reshaping_where_ids_or_a_session_allow(upstream, proxy, ids, session):
    def model(asked):
        name = "list_jobs" if b"Not executed" in asked.body else "fetch_status"
        return Say(
            "Checking.",
            calls=[(name, {"a": 1, "b": 2}, f"call_{len(upstream.asked)}")[: 2 + (ids == "counting")]],
        )

    upstream.play(model)
    agent = until(Agent(proxy.url, extra_headers={"x-loopbreak-session": session}), "block")
    agent.answer("build-7")
    reply = agent.history[-2]
    reply["content"] = [{"type": "text", "text": "Checking.", "cache_control": {"type": "ephemeral"}}]
    reply["tool_calls"][0]["function"]["arguments"] = '{"b":2,"a":1}'
    agent.history = [{"role": "user", "content": "Summary of the work so far."}, *agent.history[-2:]]
    agent.turn()
    sent = upstream.asked[-1].json["messages"]
    if ids == "counting" and not session:  # Anybody's history could end with this step.
        assert sent == agent.history[:3]
        return
    assert [each["role"] for each in sent] == ["user", "assistant", "tool", "assistant", "tool"]
    assert sent[2]["content"].startswith("Not executed.") and "cache_control" in sent[3]["content"][0]


def test_one_id_for_every_call_does_not_spread_a_note(upstream, proxy):
    upstream.play(Say(calls=[("fetch_status", {}, "call_0")]))
    until(Agent(proxy.url), "halt")
    assert_each_request_extends_the_last(upstream)


def test_a_resent_request_is_no_repeat_and_racing_ones_agree(upstream, proxy):
    upstream.play(STUCK)
    agent = until(Agent(proxy.url), "advise")
    body = {"model": "m", "stream": True, "messages": agent.history[:-1]}
    upstream.play(OTHER)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: post(proxy, body, headers={"authorization": "Bearer racer"}), range(8)))
    assert len({asked.body for asked in upstream.asked[-8:]}) == 1 and notes(upstream.asked[-1]) == 1
    assert len(proxy.events(2)) == 2


def test_an_edit_that_the_upstream_refuses_is_retracted(upstream, proxy):
    upstream.play(lambda asked: refusal(400) if notes(asked) else STUCK)
    agent = Agent(proxy.url)
    while not any(map(notes, upstream.asked)):
        agent.turn().answer(SAME)
    assert agent.calls and not notes(upstream.asked[-1])
    upstream.play(OTHER)
    agent.turn()
    assert not notes(upstream.asked[-1])


@pytest.mark.parametrize("status", [401, 429])
def test_other_errors_retract_nothing(upstream, proxy, status):
    upstream.play(STUCK)
    agent = until(Agent(proxy.url), "advise")
    upstream.play(refusal(status))
    before, body = len(upstream.asked), {"model": "m", "messages": agent.history[:-1]}
    assert post(proxy, body, headers={"authorization": "Bearer key-1"}).status_code == status
    assert [notes(asked) for asked in upstream.asked[before:]] == [1]


def test_watch_mode_reports_an_incident_once(upstream, start):
    proxy = start(mode="watch")
    upstream.play(STUCK)
    agent = Agent(proxy.url)
    for _ in range(12):
        agent.turn().answer(SAME)
        assert agent.info is None and upstream.asked[-1].json["messages"] == agent.history[:-2]
    assert [(event["event"], event["action"]) for event in proxy.events(1)] == [("tool_loop", "observe")]


def test_earlier_edits_are_replayed_in_every_mode(upstream, start):
    upstream.play(heeds(OTHER))
    agent = until(Agent(start().url), "block")
    agent.answer("build-7")
    for mode in ("watch", "off"):
        again = Agent(start(mode=mode).url)
        again.history = copy.deepcopy(agent.history)
        again.turn()
    assert_each_request_extends_the_last(upstream)


def test_held_calls_get_no_op_events_and_then_their_own_bytes(upstream, start):
    call = {"index": 0, "id": "c", "type": "function", "function": {"name": "f", "arguments": "{"}}
    rest = [chunk({"tool_calls": [{"index": 0, "function": {"arguments": "}"}}]}), chunk({}, "tool_calls")]
    held = chunk({"role": "assistant", "tool_calls": [call]})
    upstream.play(Raw([held, 1.5, *rest]))
    proxy = start(timeouts={"keepalive": 0.2})
    received = post(proxy).content
    waiting, found, after = received.partition(held)
    assert found and after == b"".join(rest)
    assert json.loads(waiting.split(b"\n\n")[0][6:])["choices"][0]["delta"] == {}
    assert Agent(proxy.url).turn().calls == [("c", "f", "{}")]


def test_with_a_locked_store_loops_are_halted_and_nothing_is_edited(upstream, start, tmp_path):
    proxy = start(timeouts={"store": 0.2})
    lock = sqlite3.connect(tmp_path / "store.db")
    lock.execute("BEGIN EXCLUSIVE")
    upstream.play(STUCK)
    assert not until(Agent(proxy.url), "halt").calls
    upstream.play(Say(LOOP))
    assert Agent(proxy.url, "Another task.").turn().info["action"] == "halt"
    assert not any(map(notes, upstream.asked))
    lock.close()
    upstream.play(lambda asked: Say("Fine.") if notes(asked) else Say(LOOP))
    tasks = (f"Task {n}." for n in range(10_000))
    eventually(lambda: Agent(proxy.url, next(tasks)).turn().info["action"] == "resume")
