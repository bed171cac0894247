"""A halt is an error that agents show and do not retry, and a person can go on from it."""

import json
import re

import pytest

from loopbreak.policy.endings import ERRORS
from tests.proxy.helpers import HELLO, SAME, STUCK, http, post, until
from tests.support.apis import APIS, both_forms, each_api
from tests.support.formats import chat, messages, responses
from tests.support.halts import events_in, text_in
from tests.support.upstream import LOOP, Raw, Say

SESSION = {"x-loopbreak-session": "s"}
TOOL = {"type": "function", "function": {"name": "fetch_status", "strict": True}}
REMINDER = "<system-reminder>Some tools are gone.</system-reminder>"


def halted(api, proxy, upstream, **fields):
    upstream.play(STUCK)
    agent = until(api.Agent(proxy.url, **fields), "halt")
    upstream.asked.clear()
    return agent


@pytest.mark.sampled
@each_api
@both_forms
def test_a_halted_agent_gets_an_error_and_its_resend_costs_nothing(upstream, proxy, api, stream):
    agent = halted(api, proxy, upstream, stream=stream)
    assert agent.error == agent.info["code"] == "loop_detected"
    assert "tool_loop" in (agent.text if stream else agent.info["reason"])
    event = agent.info["event_id"]
    assert agent.turn().error == "loop_detected" and not upstream.asked
    assert agent.info["event_id"] == event and "tool_loop" in agent.text + agent.info.get("reason", "")
    assert bool(agent.text) == (stream and api in (messages, responses))
    assert proxy.events(3)[-1]["outcome"] == "halted" and not proxy.stats()["internal_errors"]


def test_an_errors_words_have_no_number():
    assert not re.search(r"\d|too long|timeout|again", " ".join(ERRORS.values()))


def test_the_text_is_complete_before_the_error(upstream, proxy):
    kinds = [event["type"] for event in events_in(halted(messages, proxy, upstream).tap.body)]
    assert kinds[-2:] == ["content_block_stop", "error"] and "message_delta" not in kinds
    *_, done, _, failed = events_in(halted(responses, proxy, upstream, key="2").tap.body)
    assert (done["item"]["status"], failed["response"]["error"]["code"]) == ("completed", "invalid_prompt")
    assert b'"finish_reason":"' not in halted(chat, proxy, upstream, key="3").tap.body


@pytest.mark.parametrize("ids", ["random", "counted"])
def test_a_resend_is_known_however_it_is_reshaped(upstream, proxy, ids):
    upstream.play(lambda _: Say(calls=[(*STUCK.calls[0], *[f"c{len(upstream.asked)}"] * (ids == "counted"))]))
    agent = until(messages.Agent(proxy.url, extra_headers=SESSION), "halt")
    upstream.asked.clear()
    agent.history[0]["content"] = "Another opening." if ids == "random" else REMINDER + "Fix the build."
    agent.history[-1]["content"][0]["content"] += "\n" + REMINDER
    agent.history[-1]["content"].append({"type": "text", "text": REMINDER})
    agent.history.append({"role": "assistant", "content": agent.text})
    agent.fields["tools"] = [{"name": "other", "input_schema": {"type": "object"}}]
    assert agent.turn().error and not upstream.asked


@pytest.mark.sampled
@each_api
def test_a_person_goes_on_and_the_same_words_again_do_not(upstream, proxy, api):
    agent = halted(api, proxy, upstream)
    agent.tell("continue")
    assert agent.turn().calls and len(upstream.asked) == 1, "the person may have mended the job"
    agent.answer(SAME)
    until(agent, "halt", turns=5)
    upstream.asked.clear()
    agent.tell("continue")
    assert agent.turn().error and not upstream.asked
    agent.tell("It works now.")
    assert agent.turn().calls and not upstream.problems


@pytest.mark.parametrize("api", [chat, messages, responses], ids=list(APIS)[:3])
def test_a_failed_turn_that_is_kept_finds_its_edits(upstream, proxy, api):
    agent = halted(api, proxy, upstream)
    kept = [{"role": "assistant", "content": agent.text}]
    agent.history += events_in(agent.tap.body)[-1]["response"]["output"] if api is responses else kept
    agent.tell("continue")
    upstream.play(Say("Fine."))
    assert (
        agent.turn().text == "Fine." and b"Not executed" in upstream.asked[0].body and not upstream.problems
    )


def test_the_refusal_lapses_and_holds_for_no_other_model_or_caller(upstream, proxy, monkeypatch):
    upstream.play(Say(LOOP))
    body = HELLO | {"tools": [TOOL]}
    assert [post(proxy, body).status_code for _ in range(2)] == [200, 200], "these may be samples"
    first, second = (post(proxy, body, headers=SESSION) for _ in range(2))
    assert (first.status_code, second.status_code, second.headers["x-should-retry"]) == (200, 400, "false")
    assert post(proxy, body | {"model": "other"}, headers=SESSION).status_code == 200
    assert post(proxy, body, headers=SESSION | {"authorization": "Bearer another"}).status_code == 200
    monkeypatch.setattr("loopbreak.policy.resends.HALT_SECONDS", 0)
    assert post(proxy, body, headers=SESSION).status_code == 200


@pytest.mark.parametrize(("halt", "tools"), [("auto", []), ("stop", [TOOL])])
def test_no_other_ending_leads_to_a_refusal(upstream, start, halt, tools):
    upstream.play(Say(LOOP))
    proxy = start(halt=halt)
    assert {post(proxy, HELLO | {"tools": tools}, headers=SESSION).status_code for _ in range(3)} == {200}


@both_forms
@pytest.mark.parametrize(
    "fields", [{"tool_choice": "required"}, {"response_format": {"type": "json_object"}}]
)
def test_a_forced_tool_or_json_ends_as_it_would_have(upstream, proxy, stream, fields):
    upstream.play(Say(calls=[("fetch_status", '{"tags": [' + '"red apple", ' * 900)], truncated=True))
    answer = post(proxy, HELLO | {"stream": stream, "tools": [TOOL]} | fields).text
    assert '"finish_reason":"length"' in answer and "apple" not in answer and "[loopbreak]" not in answer


def test_a_forced_tool_that_is_stuck_gets_the_error(upstream, proxy):
    assert halted(chat, proxy, upstream, tools=[TOOL], tool_choice="required").error


@pytest.mark.parametrize(
    "markup",
    [
        '<|tool_call|>[{"name": "fetch_status", "arguments": {}}]',
        '<tool_call>\n{"name": "fetch_status"}\n</tool_call>',
        '[TOOL_CALLS]fetch_status[ARGS]{"job": "build"}',
        "<function=fetch_status><parameter=job>build</parameter></function>",
        '```json\n{"name": "fetch_status", "parameters": {"job": "build"}}\n```',
        '[fetch_status(job="build")]',
    ],
)
def test_a_call_in_text_is_no_report(upstream, proxy, markup):
    upstream.play(lambda asked: Say(markup) if asked.json.get("tool_choice") else STUCK)
    agent = until(chat.Agent(proxy.url, stream=False, tools=[TOOL]), "halt")
    assert agent.error and "report" not in agent.info


@pytest.mark.parametrize("path", ["messages", "responses"])
def test_a_spent_budget_never_answers_these_streams_with_an_http_error(upstream, start, path):
    proxy, body = start(budget={"requests": 1}), HELLO | {"input": "Hi.", "max_tokens": 99}
    _, *later = (post(proxy, body, "/v1/" + path, headers=SESSION) for _ in range(3))
    for answer in later:
        events = events_in(answer.content)
        assert answer.status_code == 200 and "1 of 1 requests" in "".join(map(text_in, events))
        assert events[-1]["loopbreak"]["code"] == "budget_exceeded"


@pytest.mark.parametrize("finish", ["content_filter", "error", "abort", None])
def test_a_retry_that_the_upstream_did_not_finish_is_no_recovery(upstream, proxy, finish):
    half = Raw([chat.chunk({"content": "The first step is"}), chat.chunk({}, finish), b"data: [DONE]\n\n"])
    upstream.play(Say(reasoning=LOOP), half)
    assert b'"stop"' not in post(proxy).content and proxy.events(1)[0]["outcome"] == "unknown"


@pytest.mark.parametrize(
    "middle",
    [
        [b'error: {"message": "It failed."}\n\n'],
        [b'event: error\ndata: {"message": "It failed."}\n\n', chat.chunk({}, "stop")],
        [b'data: {"object": "error", "message": "It failed."}\n\n'],
        [b'data: {"choices": [{"delta": {"content": "never\n\n', chat.chunk({}, "stop")],
        [],
    ],
)
def test_a_stream_on_the_clients_behalf_hides_no_failure(upstream, start, middle):
    stream = Raw([chat.chunk({"content": "Delete the files "}), *middle, b"data: [DONE]\n\n"])
    failure = Raw([json.dumps({"error": "It failed."}).encode()], 500, [])
    upstream.play(lambda asked: stream if asked.json.get("stream") else failure)
    answer = post(start(stream_upstream="always"), HELLO | {"stream": False})
    assert answer.status_code == 500 and "It failed." in answer.text


@pytest.mark.parametrize("then", ["slow", "lingers", "drops"])
def test_a_budget_costs_a_healthy_reply_nothing(upstream, start, then):
    frames = [chat.chunk({"content": "Hi."}), chat.chunk({}, "stop"), b"data: [DONE]\n\n"]
    chunks = {"slow": [*frames[:2], 3.5, frames[2]], "lingers": [*frames, 3.5], "drops": [*frames, 0.2]}[then]
    upstream.play(Raw(chunks, reset=then == "drops"))
    proxy, received = start(budget={"tokens": 10**6}), b""
    with http() as client, client.stream("POST", proxy.url + "/chat/completions", json=HELLO) as answer:
        for data in answer.iter_raw():
            if (received := received + data).endswith(frames[2]):
                break
    assert received == b"".join(frames) and not proxy.stats()["internal_errors"]
