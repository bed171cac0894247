"""The official SDK through the proxy, against an upstream that binds signed thinking to its prefix."""

import itertools
import json

import anthropic
import pytest

from tests.support.formats.messages import BINDING_BETA, UNBOUND, Agent, history
from tests.support.upstream import LOOP, Say, Upstream

THINKS = {"type": "adaptive"}
READ = [("bash", {"command": "cat missing.txt"})]


def block_once(agent, upstream):
    """The model repeats one call, with signed thinking, until the proxy withholds it."""

    def model(asked):
        if b"Not executed" in asked.body:
            return Say("", "Write it.", [("bash", {"command": "touch missing.txt"})])
        return Say("", "Read it.", READ)

    upstream.play(model)
    for _ in range(10):
        agent.turn().answer("cat: missing.txt: No such file or directory")
        if agent.info and agent.info["action"] == "block":
            upstream.play(Say("Done.", "That is all."))
            return
    pytest.fail("the call was never withheld")


@pytest.mark.parametrize("stream", [True, False])
def test_signed_thinking_stays_valid_after_a_block_and_two_cuts(proxy, upstream, stream):
    upstream.memory["needs_reasoning"] = True
    agent = Agent(proxy.url, stream=stream, thinking=THINKS)
    block_once(agent, upstream)
    upstream.play(Say("", LOOP), Say(LOOP, "Say it."), Say("Done.", "That is all."))
    assert agent.turn().info["attempts"] == 3
    assert upstream.problems == []
    del upstream.asked[:-1]
    for prompt in ("Next.", "And then."):
        agent.tell(prompt)
        assert agent.turn().info is None
    assert upstream.problems == [] and agent.text == "Done."
    for before, after in itertools.pairwise(map(history, upstream.asked)):
        assert after[: len(before)] == before
    assert upstream.asked[-1].body.count(LOOP[:20].encode()) <= 4


def test_a_client_that_sends_cut_thinking_back_as_text(proxy, upstream):
    upstream.play(Say("Unseen.", LOOP), Say("Done.", "That is all."))
    agent = Agent(proxy.url, thinking=THINKS).turn()
    content = agent.history[-1]["content"]
    content[0] = {"type": "text", "text": content[0]["thinking"]}
    agent.tell("Next.")
    agent.turn()
    assert upstream.problems == []
    assert upstream.asked[-1].body.count(LOOP[:20].encode()) == 1, "only the copy that the note carries"


def test_counting_sees_the_same_edits(proxy, upstream):
    agent = Agent(proxy.url)
    block_once(agent, upstream)
    agent.client.messages.count_tokens(model="m", messages=agent.history)
    agent.turn()
    counted, asked = upstream.asked[-2:]
    assert counted.path == "/v1/messages/count_tokens"
    assert history(counted) == history(asked) != agent.history[:-1]


def test_without_the_journal_the_upstream_is_told_to_drop_thinking(proxy, upstream):
    agent = Agent(proxy.url, thinking=THINKS, extra_headers={"anthropic-beta": "own-beta"})
    block_once(agent, upstream)
    agent.client = agent.client.with_options(api_key="a-new-key-and-so-a-new-tenant")
    assert agent.turn().text == "Done."
    assert [problem.endswith(UNBOUND) for problem in upstream.problems] == [True]
    betas = upstream.asked[-1].headers["anthropic-beta"].replace(" ", "").split(",")
    assert betas == ["own-beta", BINDING_BETA]


def test_a_thread_is_ended_and_not_retried(proxy, upstream):
    upstream.play(Say(LOOP))
    agent = Agent(proxy.url, thread={"type": "continue", "previous_message_id": "msg_0"}).turn()
    assert (agent.final.stop_reason, len(upstream.asked)) == ("max_tokens", 1)
    assert len(agent.text) < len(LOOP)


def test_a_prefill_is_the_text_that_the_client_has(start, upstream):
    upstream.play(Say(LOOP), Say(" Then build."))
    agent = Agent(start(retry={"prefill": True}).url).turn()
    assert upstream.problems == []
    assert upstream.asked[1].json["messages"][-1] == {
        "role": "assistant",
        "content": agent.text.removesuffix(" Then build."),
    }
    assert agent.text.endswith("decide. Then build.") and len(agent.text) < 200


@pytest.mark.parametrize("stream", [True, False])
def test_our_errors_have_anthropics_shape(start, upstream, stream):
    upstream.play(Say(LOOP))
    body = Agent(start(halt="error").url, stream=stream).turn().raised.body
    assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
    assert body["loopbreak"]["action"] == "halt"


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda turns: turns[0].update(content="Another task."), "different conversation"),
        (lambda turns: turns[1]["content"][0].update(thinking="Edited."), "Invalid `signature`"),
        (lambda turns: turns[1]["content"][0].update(signature=""), "Invalid `signature`"),
        (lambda turns: turns[1]["content"][1].update(text="\n"), "white space"),
        (lambda turns: turns[1].update(content=[]), "an empty assistant message"),
        (lambda turns: turns[2].update(content="No result."), "need their results"),
        (lambda turns: turns.insert(2, {"role": "system", "content": "Late."}), "a system message"),
    ],
)
def test_the_scripted_upstream_is_strict(change, problem):
    with Upstream(Say("Looking.", "Read it.", READ)) as upstream:
        agent = Agent(upstream.url).turn()
        agent.answer("No such file.")
        change(agent.history)
        with pytest.raises(anthropic.BadRequestError) as caught:
            agent.turn()
    assert problem in json.dumps(caught.value.body)
