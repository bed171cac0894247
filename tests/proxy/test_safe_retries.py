"""A retry loses no part of a reply, repeats no action, and tells the model the truth."""

import itertools
import json
import re
import uuid

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.proxy.helpers import HELLO, SAME, post
from tests.support.apis import APIS, both_forms, each_api
from tests.support.formats import chat, gemini
from tests.support.halts import events_in, text_in
from tests.support.mixed_replies import is_streamed, mixed_reply, request_for
from tests.support.upstream import LOOP, Raw, Say

KINDS = ["text", "reasoning", "call", "tool", "media"]
NOT_NORMAL = re.compile(r'"(length|max_tokens|MAX_TOKENS|max_output_tokens|loop_detected)"')
EMAIL = ("send_email", {"to": "ann"})


@pytest.mark.sampled
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("form", ["streamed", "held", "whole", "rebuilt"])
def test_either_the_ending_is_not_normal_or_the_client_has_all_that_happened(upstream, start, api, form):
    upstream.strict = False
    proxy = start(
        hold="reply" if form == "held" else "auto",
        stream_upstream="always" if form == "rebuilt" else "never",
        log_level="error",
    )
    loops = st.none() | st.tuples(st.sampled_from(["text", "reasoning"]), st.integers(0, 4))
    attempts = st.lists(
        st.tuples(st.lists(st.sampled_from(KINDS), max_size=4), loops), min_size=3, max_size=3
    )
    seen = set()

    @settings(
        derandomize=True,
        deadline=None,
        max_examples=60,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(attempts)
    def holds(attempts):
        numbers, happened, script = itertools.count(), [], iter(attempts)

        def model(asked):
            kinds, loop = next(script)
            parts = [
                (kind, f"{kind}{next(numbers)}x" + ". " * (kind in KINDS[:2])) for kind in [*kinds, "text"]
            ]
            before = parts[: loop[1]] if loop else parts
            # What follows a loop in a stream never happens, since we hang up.
            happened.extend(
                text for kind, text in (before if is_streamed(asked) else parts) if kind in KINDS[2:]
            )
            if loop:  # With no text after it, a loop in a whole reply is one that the model never left.
                parts[len(before) :] = [(loop[0], LOOP), *parts[len(before) : -1]]
            return mixed_reply(api, parts, is_streamed(asked))

        upstream.asked.clear()
        upstream.play(model)
        path, body = request_for(api, form in ("streamed", "held"))
        answer = post(proxy, body, path, headers={"authorization": uuid.uuid4().hex})
        assert answer.status_code == 200
        assert [name for name in happened if name not in answer.text] == []
        seen.add((bool(NOT_NORMAL.search(answer.text)), len(upstream.asked) > 1, bool(happened)))

    holds()
    assert {(True, False, True), (False, False, True), (False, True, True)} <= seen
    assert not proxy.stats()["internal_errors"] and not proxy.stats()["uninspected"]


@pytest.mark.sampled
@pytest.mark.parametrize("api", APIS)
@both_forms
def test_after_a_providers_own_call_a_loop_gets_the_length_ending(upstream, proxy, api, stream):
    upstream.play(mixed_reply(api, [("tool", "invoice7"), ("text", "It is sent. " + LOOP)], stream))
    path, body = request_for(api, stream)
    answer = post(proxy, body, path).text
    assert NOT_NORMAL.search(answer) and "invoice7" in answer and "It is sent." in answer
    assert len(upstream.asked) == 1 and len(answer) < len(LOOP) and proxy.events(1)[0]["action"] == "cut"


def test_a_call_that_would_be_blocked_beside_a_providers_own_is_a_halt(upstream, proxy):
    upstream.play(Say(calls=[("look", {})]))
    agent = chat.Agent(proxy.url)
    for _ in range(4):
        agent.turn().answer(SAME)
    upstream.play(mixed_reply("chat", [("tool", "invoice7"), ("call", "look")], True))
    answer = post(proxy, HELLO | {"messages": agent.history}, headers={"authorization": "Bearer key-1"})
    assert "loop_detected" in answer.text and len(upstream.asked) == 5


def test_logprobs_always_match_the_text(upstream, proxy):
    tokens = Say(delta=4).split("Once there was a cat. " + LOOP)
    choices = [{"delta": {"content": each}, "logprobs": {"content": [{"token": each}]}} for each in tokens]
    upstream.play(Raw([b"data: %s\n\n" % json.dumps({"choices": [each]}).encode() for each in choices]))
    got = [choice for event in events_in(post(proxy).content) for choice in event["choices"]]
    scored = "".join(each["logprobs"]["content"][0]["token"] for each in got if "logprobs" in each)
    assert scored == "".join(each["delta"].get("content", "") for each in got) and "a cat" in scored
    assert got[-1]["finish_reason"] == "length"


@pytest.mark.parametrize("api", list(APIS.values())[:3], ids=list(APIS)[:3])
@both_forms
def test_a_call_before_one_that_loops_is_delivered_and_the_model_is_told_of_the_other(
    upstream, proxy, api, stream
):
    upstream.play(Say(calls=[EMAIL, ("write_file", {"text": LOOP})], truncated=True), Say("Done."))
    agent = api.Agent(proxy.url, stream=stream).turn()
    assert [name for _, name, _ in agent.calls] == ["send_email"] and not agent.truncated
    agent.answer("sent")
    assert agent.turn().text == "Done." and b"not run: write_file." in upstream.asked[1].body
    assert not upstream.problems


def test_a_retry_is_told_which_calls_did_not_run(upstream, proxy):
    upstream.play(Say(calls=[EMAIL, *[("ls", {})] * 30]), Say("Done."))
    chat.Agent(proxy.url).turn()
    assert b"not run: send_email, ls." in upstream.asked[1].body


@each_api
def test_a_new_call_beside_a_blocked_one_is_not_accused(upstream, proxy, api):
    make = ("shell", {"command": "make"})
    upstream.play(Say(calls=[make]))
    agent = api.Agent(proxy.url)
    for _ in range(4):
        agent.turn().answer("Error: no such file")
    upstream.play(Say(calls=[make, EMAIL]), Say(calls=[EMAIL]))
    assert [name for _, name, _ in agent.turn().calls] == ["send_email"] and not upstream.problems
    _, accused, innocent = upstream.asked[-1].body.decode().split("Not executed")
    assert "Send it again" in innocent and "Send it again" not in accused


TAG, FENCE, REACT = "<pay id='42'/>\n", "```bash\n./pay.sh 42\n```\n", "Action: pay\nAction Input: 42\n"


@pytest.mark.sampled
@pytest.mark.parametrize("task", ["Pay it.", "Pay the invoice 8d1f03aa77be41c9.", "Pay the 3 invoices"])
@pytest.mark.parametrize(
    ("first", "retry"),
    [
        (TAG * 400, "That pays it."),
        (FENCE * 400, "That pays it."),
        (REACT * 400, "That pays it."),
        ("```bash\n" + "./pay.sh 42\n" * 400, "```\nThat pays it."),
        (FENCE + LOOP, "Sorry, here is the command.\n" + FENCE),
        (FENCE + LOOP, "I will pay it now.\n" + FENCE.replace("./", "sh ")),
        (TAG + LOOP, " ".join(f"word{n}" for n in range(90)) + ".\n" + TAG),
        (REACT + LOOP, "\nThought: Again.\n" + REACT),
    ],
    ids=["tags", "fences", "lines", "in a fence", "again", "in other words", "again later", "lines again"],
)
def test_an_action_in_text_arrives_once_under_a_normal_stop(upstream, proxy, task, first, retry):
    upstream.play(Say("I will pay it now.\n" + first, truncated=True, delta=8), Say(retry, delta=8))
    agent = chat.Agent(proxy.url, task).turn()
    assert agent.truncated or agent.error or agent.text.count("42") == 1, agent.text


@pytest.mark.parametrize(
    "new_turn", [Say("It looks like I was cut off. Sorry. " * 3), Say("Sorry.", "I see.")]
)
def test_a_server_that_ignores_a_prefill_is_asked_with_a_note(upstream, start, new_turn):
    code = "```python\ndef total(items):\n    result = 0\n"
    upstream.play(Say(code + "    result += len(items)\n" * 300), new_turn, Say("    return result\n```"))
    agent = chat.Agent(start(retry={"server": "vllm"}).url).turn()
    assert agent.text == code + "    result += len(items)\n    return result\n```" and not agent.truncated
    assert [each.json["messages"][-1]["role"] for each in upstream.asked[1:]] == ["assistant", "user"]


def test_a_prompt_that_quotes_the_reply_has_no_tag_to_close(upstream, proxy):
    upstream.play(Say(LOOP), Say("Then it slept."))
    answer = post(proxy, {"model": "m", "prompt": "A story."}, "/api/generate")
    assert "".join(map(text_in, events_in(answer.content))).endswith("Then it slept.")
    assert LOOP[:40] in upstream.asked[1].json["prompt"] and "<" not in upstream.asked[1].json["prompt"]


@both_forms
def test_a_retrys_continuation_token_is_not_handed_out(upstream, start, stream):
    more = {"finishReason": "CONTINUATION", "continuationToken": "dG9r"}
    last = json.dumps(
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "The filter"}]}} | more]}
    )
    body = f"data: {last}\n\n" if stream else last
    upstream.play(Say(reasoning=LOOP), Raw([body.encode()], headers=[]))
    agent = gemini.Agent(start(stream_upstream="never").url, stream=stream).turn()
    assert agent.truncated and b"dG9r" not in agent.tap.body
