import json

import openai
import pytest

from tests.proxy.helpers import HELLO, assert_each_request_extends_the_last, post
from tests.support.apis import both_forms
from tests.support.formats.chat import Agent, chunk
from tests.support.shared import SHARED, needs_shared
from tests.support.upstream import LOOP, Raw, Say, eventually, refusal

UNIT = LOOP[: LOOP.index(". ") + 2]
DONE = b"data: [DONE]\n\n"
SESSION = {"x-loopbreak-session": "s1"}
TURN = [{"role": "assistant", "content": "Hello."}, {"role": "user", "content": "Now write the report."}]
LATER = HELLO | {"messages": HELLO["messages"] + TURN}
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {}, "strict": True}}]


def frames(response):
    lines = response.content.split(b"\n")
    return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]


def text_of(response, index=0):
    choices = [
        choice for frame in frames(response) for choice in frame["choices"] if choice["index"] == index
    ]
    return "".join(choice.get("text") or choice.get("delta", {}).get("content") or "" for choice in choices)


def test_an_output_loop_is_cut_and_continued_in_one_response(upstream, proxy):
    upstream.play(Say("Plan: " + LOOP, pause=0.01), Say("The answer."))
    agent = Agent(proxy.url, max_tokens=900, temperature=0).turn()

    assert agent.text.startswith("Plan: " + UNIT) and agent.text.endswith(UNIT + "The answer.")
    assert len(agent.text) < 200
    assert agent.final.choices[0].message.role == "assistant"
    assert len({each.id for each in agent.chunks}) == 1
    assert (agent.info["rule"], agent.info["action"], agent.info["attempts"]) == ("output_loop", "resume", 2)
    eventually(lambda: upstream.asked[0].abandoned)
    retry = upstream.asked[1].json
    said, note = retry["messages"][1:]
    assert said["content"] == agent.text.removesuffix("The answer.")
    assert note["role"] == "user" and note["content"].startswith("[loopbreak]")
    assert retry["max_tokens"] == 900 and retry["temperature"] > 0
    [event] = proxy.events(1)
    assert (event["event"], event["outcome"]) == ("output_loop", "recovered")


def test_usage_has_the_last_input_and_all_output_and_says_that_it_is_estimated(upstream, proxy):
    upstream.play(Say(LOOP), Say("Done."))
    agent = Agent(proxy.url).turn()
    cost = agent.info["usage"]
    assert agent.final.usage.prompt_tokens == 100
    assert agent.final.usage.completion_tokens == cost["output_tokens"]
    assert cost["output_tokens"] - 10 == pytest.approx(14 * len(UNIT) / 4, abs=12), "the cut is at 14 copies"
    assert (cost["input_tokens"], cost["estimated"]) == (200, True)


@both_forms
@pytest.mark.parametrize("channel", ["text", "reasoning"])
def test_later_requests_have_the_loop_trimmed(upstream, start, stream, channel):
    proxy = start(retry={"note": True})
    upstream.memory["needs_reasoning"] = channel == "reasoning"
    thought = "Fresh idea." if channel == "reasoning" else ""
    upstream.play(Say(**{channel: LOOP}), Say("First.", thought), Say("Second.", thought))
    agent = Agent(proxy.url, stream=stream).turn()
    assert agent.text.endswith("First.")
    for _ in range(2):
        agent.tell("And then?")
        assert agent.turn().info is None
    assert upstream.asked[-1].body.count(b"check the config") <= 3
    assert upstream.asked[-1].json["messages"][3]["content"] == "First."
    assert_each_request_extends_the_last(upstream)


def test_a_whole_reply_is_retried_cleanly(upstream, proxy):
    upstream.play(Say(LOOP), Say("Clean."))
    agent = Agent(proxy.url, stream=False).turn()
    assert agent.text == "Clean."
    assert agent.info["usage"] == {"input_tokens": 200, "output_tokens": 20, "estimated": False}
    assert "stream" not in upstream.asked[0].json


@both_forms
def test_a_model_that_never_recovers_is_halted(upstream, proxy, stream):
    upstream.play(Say(reasoning=LOOP))
    agent = Agent(proxy.url, stream=stream, tools=TOOLS).turn()
    assert len(upstream.asked) == 3
    assert agent.error == "loop_detected" and "thinking_loop" in (
        agent.text if stream else agent.info["reason"]
    )
    assert agent.info["action"] == "halt"
    assert "2 times in a row" in upstream.asked[2].json["messages"][-1]["content"]
    assert [event["outcome"] for event in proxy.events(3)] == ["looped_again", "looped_again", "halted"]


@both_forms
def test_a_halt_can_be_an_error(upstream, start, stream):
    upstream.play(Say(LOOP))
    assert Agent(start(halt="error").url, stream=stream).turn().error == "loop_detected"


def test_with_no_budget_the_note_goes_into_the_next_request(upstream, start):
    upstream.play(Say(LOOP), Say("Better."))
    agent = Agent(start(retry={"budget": 0}).url).turn()
    assert (agent.info["action"], len(upstream.asked)) == ("cut", 1)
    assert LOOP.startswith(agent.text)
    agent.tell("Go on.")
    agent.turn()
    _, said, asked = upstream.asked[1].json["messages"]
    assert said["content"].count("check the config") <= 2
    assert asked["content"].startswith("Go on.\n\n[loopbreak]")


def test_a_retry_goes_without_sampling_that_the_upstream_refuses(upstream, proxy):
    upstream.play(
        Say(LOOP), lambda asked: refusal(400) if "presence_penalty" in asked.json else Say("Plain.")
    )
    assert Agent(proxy.url).turn().text.endswith("Plain.")
    assert len(upstream.asked) == 3


@both_forms
def test_a_retry_that_is_refused_outright_halts(upstream, proxy, stream):
    upstream.play(Say(LOOP), refusal(400), refusal(400), Say("Later."))
    agent = Agent(proxy.url, stream=stream).turn()
    assert agent.info["action"] == "halt" and agent.truncated
    agent.tell("Try a shorter way.")
    agent.turn()
    assert [each["role"] for each in upstream.asked[-1].json["messages"]] == ["user", "assistant", "user"]


@both_forms
def test_a_prefill_continues_one_copy(upstream, start, stream):
    upstream.play(Say("Plan: " + LOOP), Say("and done."))
    retry = {"prefill": True, "prefill_fields": {"continue_final_message": True}}
    agent = Agent(start(retry=retry).url, stream=stream).turn()
    sent = upstream.asked[1].json
    prefill = sent["messages"][-1]
    assert prefill["role"] == "assistant" and sent["continue_final_message"]
    assert agent.text.startswith(prefill["content"]) and agent.text.endswith("and done.")
    agent.tell("Next.")
    agent.turn()
    assert upstream.asked[2].json["messages"][1]["content"] == "Plan: " + UNIT + "and done."


def test_a_refused_prefill_becomes_a_note(upstream, start):
    def model(asked):
        return refusal(400) if asked.json["messages"][-1]["role"] == "assistant" else Say("Noted.")

    upstream.play(Say(LOOP), model)
    assert Agent(start(retry={"prefill": True}).url).turn().text.endswith("Noted.")
    assert upstream.asked[-1].json["messages"][-1]["content"].startswith("[loopbreak]")


def test_sampling_is_set_by_model_and_never_lowered(upstream, start):
    proxy = start(models={"qwen*": {"retry": {"sampling": {"top_k": 20, "temperature": 0.5}}}})
    upstream.play(Say(LOOP), Say("Ok."))
    Agent(proxy.url, model="Qwen3", temperature=1.0).turn()
    sent = upstream.asked[1].json
    assert (sent["top_k"], sent["temperature"]) == (20, 1.0) and "presence_penalty" not in sent


JSON_MODE = HELLO | {"response_format": {"type": "json_object"}}


@pytest.mark.parametrize(
    ("start_of_value", "ending", "action", "attempts"),
    [('{"a": 1}', "stop", "cut", 1), ('{"a": [1,', "length", "halt", 3)],
)
def test_nothing_enters_a_json_value(upstream, proxy, start_of_value, ending, action, attempts):
    upstream.play(Say(start_of_value + " \n" * 9000, delta=4))
    response = post(proxy, JSON_MODE)
    assert text_of(response).rstrip() == start_of_value
    assert frames(response)[-1]["choices"][0]["finish_reason"] == ending
    assert (frames(response)[-1]["loopbreak"]["action"], len(upstream.asked)) == (action, attempts)


def test_a_json_value_that_was_not_begun_is_retried(upstream, proxy):
    upstream.play(Say(reasoning=LOOP), Say('{"a": 1}'))
    assert text_of(post(proxy, JSON_MODE)) == '{"a": 1}'


def test_a_whole_json_value_loses_only_the_loop_after_it(upstream, proxy):
    upstream.play(Say('{"a": 1}' + " \n" * 9000))
    choice = post(proxy, JSON_MODE | {"stream": False}).json()["choices"][0]
    assert (choice["message"]["content"], choice["finish_reason"]) == ('{"a": 1}', "stop")


def test_a_complete_forced_call_is_delivered(upstream, proxy):
    call = {"index": 0, "id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    upstream.play(Raw([chunk({"role": "assistant", "tool_calls": [call]}), chunk({"content": LOOP}), 30]))
    agent = Agent(proxy.url, tool_choice="required").turn()
    assert agent.calls == [("c", "f", "{}")] and len(upstream.asked) == 1


def test_runaway_arguments_never_reach_the_client(upstream, proxy):
    upstream.play(Say(calls=[("write", {"text": LOOP * 3})]), Say(calls=[("write", {"text": "short"})]))
    agent = Agent(proxy.url).turn()
    assert [call[2] for call in agent.calls] == ['{"text": "short"}']
    assert not upstream.problems and b"check the config" not in upstream.asked[1].body


def test_only_the_looping_choice_of_several_ends(upstream, proxy):
    healthy = [f"word{n * n} " for n in range(200)]
    events = [chunk({"role": "assistant"}, index=index) for index in (0, 1)]
    for word in healthy:
        events += [chunk({"content": UNIT}, index=0), chunk({"content": word}, index=1)]
    upstream.play(Raw([*events, chunk({}, "stop", index=1), 60]))
    agent = Agent(proxy.url, n=2).turn()
    looped, fine = agent.final.choices
    assert fine.message.content == "".join(healthy)
    assert len(looped.message.content) < len(LOOP) / 3 and looped.finish_reason == "length"
    eventually(lambda: upstream.asked[0].abandoned)


def test_inline_thinking_stays_one_block_across_a_cut(upstream, proxy):
    upstream.play(
        Say("<think>" + LOOP, delta=3), Say("<think>New idea.</think>Answer.", delta=3), Say("Bye.")
    )
    agent = Agent(proxy.url).turn()
    assert agent.info["rule"] == "thinking_loop"
    assert agent.text.count("<think>") == 1 and agent.text.endswith("New idea.</think>Answer.")
    agent.tell("Thanks.")
    agent.turn()
    assert upstream.asked[2].json["messages"][3]["content"] == "<think>New idea.</think>Answer."
    assert_each_request_extends_the_last(upstream)


def test_a_halt_closes_an_open_think_tag(upstream, proxy):
    upstream.play(Say("<think>" + LOOP))
    assert Agent(proxy.url, tools=TOOLS).turn().text.partition("</think>")[2].startswith("[loopbreak]")


CARRIERS = {
    "reasoning": lambda text: {"reasoning": text},
    "reasoning_text": lambda text: {"reasoning_text": text},
    "details": lambda text: {"reasoning_details": [{"type": "reasoning.text", "text": text}]},
    "summary": lambda text: {"reasoning_details": [{"type": "reasoning.summary", "summary": text}]},
    "parts": lambda text: {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]},
}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_reasoning_is_read_from_every_carrier(upstream, proxy, carrier):
    upstream.play(Raw([chunk(CARRIERS[carrier](UNIT))] * 200), Say("Done."))
    assert frames(post(proxy))[-1]["loopbreak"]["rule"] == "thinking_loop"


def test_a_loop_in_the_last_event_never_reaches_the_client(upstream, proxy):
    upstream.play(
        Raw([chunk({"role": "assistant", "content": "Plan: " + LOOP}, "length"), DONE]), Say("End.")
    )
    assert Agent(proxy.url).turn().text == "End."


def test_legacy_completions_continue_the_prompt(upstream, proxy):
    def events(text, finish):
        choices = [{"index": 0, "text": each, "finish_reason": None} for each in text]
        choices.append({"index": 0, "text": "", "finish_reason": finish})
        head = {"id": "cmpl", "object": "text_completion", "created": 1, "model": "m"}
        return Raw([*(b"data: %s\n\n" % json.dumps(head | {"choices": [c]}).encode() for c in choices), DONE])

    upstream.play(events([UNIT] * 200, "length"), events(["The end."], "stop"))
    client = openai.OpenAI(base_url=proxy.url, api_key="k")
    chunks = list(client.completions.create(model="m", prompt="Story: ", stream=True))
    assert "".join(each.choices[0].text for each in chunks).endswith(UNIT + "The end.")
    assert chunks[-1].loopbreak["action"] == "resume"
    prompt = upstream.asked[1].json["prompt"]
    assert prompt.startswith("Story: " + UNIT[:20]) and len(prompt) < 3 * len(UNIT)


@needs_shared
@pytest.mark.parametrize(
    "name", ["content-short-phrase", "content-long-stanza", "content-markup", "reasoning-sentence"]
)
def test_real_loops_are_cut(upstream, proxy, name):
    recording = SHARED / "recordings" / "loops" / f"{name}.sse"
    upstream.play(Raw([recording.read_bytes()]), Say("Done."))
    response = post(proxy, recording.with_suffix(".request.json").read_bytes())
    assert proxy.events(1)[0]["event"] == frames(response)[-1]["loopbreak"]["rule"]
    assert len(upstream.asked) > 1 and len(response.content) < recording.stat().st_size


@pytest.mark.parametrize(("mode", "events"), [("watch", 1), ("off", 0)])
def test_watch_and_off_change_nothing(upstream, start, mode, events):
    body = [chunk({"content": UNIT})] * 200 + [chunk({}, "length"), DONE]
    upstream.play(Raw(body))
    proxy = start(mode=mode)
    assert post(proxy).content == b"".join(body)
    assert [event["action"] for event in proxy.events(events)] == ["observe"] * events
