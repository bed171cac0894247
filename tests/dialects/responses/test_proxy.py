"""Responses through the real proxy."""

import httpx
import pytest

from tests.dialects.contract.clients import events_of
from tests.support.formats import responses
from tests.support.formats.responses import Agent
from tests.support.upstream import LOOP, Say, refusal

STREAMS = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
READ = Say("Reading.", "Look first.", [("read", {"path": "a.py"})])


@STREAMS
def test_a_chain_goes_on_from_the_attempt_that_was_delivered(stream, upstream, proxy):
    upstream.play(Say(reasoning=LOOP), READ, Say("Done."))
    agent = Agent(proxy.url, chain=True, stream=stream).turn()
    agent.answer("pass")
    assert agent.turn().text == "Done."
    _, delivered, _ = upstream.memory["responses"]
    assert upstream.asked[-1].json["previous_response_id"] == delivered
    assert upstream.asked[-1].json["input"] == responses.history(upstream.asked[-1])[-1:]


@STREAMS
def test_a_chain_whose_first_response_was_halted_starts_again(stream, upstream, proxy):
    upstream.play(Say(LOOP))
    agent = Agent(proxy.url, chain=True, stream=stream).turn()
    assert agent.info["action"] == "halt"
    upstream.play(Say("Done."))
    agent.tell("Try the tests.")
    assert agent.turn().text == "Done."
    body = upstream.asked[-1].json
    assert "previous_response_id" not in body
    assert body["input"][0] == {"role": "user", "content": "Fix the build."}


@pytest.mark.parametrize("fields", [{"conversation": "conv_1"}, {"background": True}], ids=str)
def test_state_upstream_ends_the_response_with_no_retry(fields, upstream, proxy):
    upstream.play(Say(LOOP))
    agent = Agent(proxy.url, store=True, **fields).turn()
    assert (agent.final.status, len(upstream.asked)) == ("incomplete", 1)
    assert agent.info["rule"] == "output_loop"
    assert len(agent.text) < len(LOOP) / 2


def test_a_custom_call_is_blocked_like_any_other(upstream, proxy):
    agent = Agent(proxy.url, tools=[{"type": "custom", "name": "exec"}])
    for _ in range(12):
        upstream.play(Say(calls=[("exec", "await build()")]), Say("It cannot be built."))
        if not agent.turn().calls:
            break
        agent.answer([{"type": "input_text", "text": "Error: nothing to build"}])
    assert (agent.text, agent.info["action"]) == ("It cannot be built.", "block")
    last = upstream.asked[-1].json["input"][-1]
    assert last["type"] == "custom_tool_call_output"
    assert "Not executed" in last["output"]


@pytest.mark.parametrize("route", ["input_tokens", "compact"])
def test_counting_and_compacting_see_the_same_history(route, upstream, proxy):
    upstream.play(Say(reasoning=LOOP), READ)
    agent = Agent(proxy.url).turn()
    agent.answer("pass")
    history = list(agent.history)
    agent.turn()
    upstream.play(refusal(200))
    body, headers = {"model": "m", "input": history}, {"authorization": "Bearer key-1"}
    httpx.post(f"{proxy.url}/responses/{route}", json=body, headers=headers, trust_env=False)
    assert upstream.asked[-1].path.endswith(route)
    assert upstream.asked[-1].json["input"] == upstream.asked[-2].json["input"] != history


def test_a_cut_reasoning_item_does_no_harm_once_the_journal_is_gone(upstream, start, tmp_path):
    upstream.play(Say(reasoning=LOOP), READ, Say("Done."))
    before = Agent(start().url).turn()
    before.answer("pass")
    after = Agent(start(store=str(tmp_path / "empty.db")).url)
    after.history = before.history
    assert after.turn().text == "Done."
    assert len(upstream.problems) == 1


def test_keepalives_leave_the_numbers_of_a_held_call_alone(upstream, start):
    upstream.play(
        Say(calls=[("write", {"text": "Some text that takes a while to write out."})], delta=4, pause=0.15)
    )
    body = {"model": "m", "input": "Go.", "stream": True}
    sent = httpx.post(
        start(timeouts={"keepalive": 0.1}).url + "/responses", json=body, trust_env=False, timeout=30
    )
    events = events_of(sent.content)
    numbered = [event["sequence_number"] for event in events if event["type"] != "keepalive"]
    assert numbered == list(range(len(numbered)))
    assert len(events) > len(numbered)
