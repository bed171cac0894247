"""How a reply ends when no attempt got out of its loop, or when reasoning used up the limit."""

import pytest

from tests.support.apis import both_forms
from tests.support.formats import chat, messages, responses
from tests.support.upstream import LOOP, Say, refusal

TOOLS = {
    chat: [{"type": "function", "function": {"name": "bash", "strict": True}}],
    messages: [{"name": "bash", "input_schema": {"type": "object"}}],
    responses: [{"type": "function", "name": "bash"}],
}
IN_FENCE = Say("Here:\n```python\n" + "total = total + 1\n" * 400, truncated=True)
THOUGHT = " ".join(f"Step {n} gives {n * n * 7919 % 1009}." for n in range(150))
each_api = pytest.mark.parametrize("api", [chat, messages, responses], ids=["chat", "messages", "responses"])


@each_api
@both_forms
def test_a_plain_chat_gets_the_length_ending_and_no_words_of_ours(upstream, proxy, api, stream):
    upstream.play(IN_FENCE)
    agent = api.Agent(proxy.url, stream=stream).turn()
    assert agent.truncated and IN_FENCE.text.startswith(agent.text) and agent.info["action"] == "halt"
    assert "recovered" not in [event["outcome"] for event in proxy.events(2)]


@each_api
def test_an_agent_with_tools_is_told_why_after_the_fence_is_closed(upstream, proxy, api):
    upstream.play(IN_FENCE)
    agent = api.Agent(proxy.url, tools=TOOLS[api]).turn()
    _, _, after = agent.text.split("```")
    assert agent.error and after.strip().startswith("[loopbreak]") and "tools" in after


@both_forms
def test_a_plain_chat_that_wants_a_stop_is_not_told_to_check_its_tools(upstream, start, stream):
    upstream.play(Say(LOOP))
    agent = chat.Agent(start(halt="stop").url, stream=stream).turn()
    assert not agent.truncated and "[loopbreak]" in agent.text and "tools" not in agent.text


def test_a_retry_that_hits_the_limit_is_not_recovered(upstream, proxy):
    upstream.play(Say(LOOP), Say("The first half of", truncated=True))
    assert chat.Agent(proxy.url).turn().truncated
    assert proxy.events(1)[0]["outcome"] == "unknown"


def test_after_a_reply_that_could_not_be_mended_the_next_is_held_whole(upstream, proxy):
    upstream.play(IN_FENCE)
    agent = chat.Agent(proxy.url).turn()
    agent.tell("Please try again.")
    upstream.play(IN_FENCE, Say("```python\ntotal = 1\n```"))
    assert agent.turn().text == "```python\ntotal = 1\n```" and not agent.truncated


@each_api
@both_forms
def test_the_short_call_for_the_answer_has_the_reasoning(upstream, proxy, api, stream):
    name = "max_output_tokens" if api is responses else "max_tokens"
    upstream.play(Say(reasoning=THOUGHT, truncated=True), Say("It is 42."))
    api.Agent(proxy.url, stream=stream, **{name: 8000}).turn()
    assert upstream.asked[1].json[name] == 2048 and THOUGHT.encode() in upstream.asked[1].body


@both_forms
@pytest.mark.parametrize(
    "extra", [Say(reasoning=THOUGHT, truncated=True), refusal(429)], ids=["thinks", "fails"]
)
def test_if_that_call_gives_nothing_the_reply_ends_as_it_did(upstream, proxy, stream, extra):
    upstream.play(Say(reasoning=THOUGHT, truncated=True), extra)
    agent = chat.Agent(proxy.url, stream=stream, max_tokens=1000).turn()
    assert (agent.text, agent.truncated, len(upstream.asked)) == ("", True, 2)
    assert upstream.asked[1].json["max_tokens"] == 500


@pytest.mark.parametrize(
    ("limit", "say"),
    [(100, Say(reasoning=THOUGHT)), (8000, Say(reasoning="Hm.")), (8000, Say("It is", THOUGHT))],
    ids=["a tiny limit", "short reasoning", "part of an answer"],
)
def test_other_replies_that_hit_the_limit_are_left_alone(upstream, proxy, limit, say):
    say.truncated = True
    upstream.play(say)
    assert chat.Agent(proxy.url, max_tokens=limit).turn().info is None and len(upstream.asked) == 1
