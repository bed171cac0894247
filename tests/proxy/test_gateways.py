"""Gateways bend the protocol. Healthy traffic arrives as it came and as soon, and loops are still seen."""

import json

import httpx
import openai
import pytest

from tests.proxy.helpers import HELLO, SAME, STUCK, http, post
from tests.support.formats import chat, messages
from tests.support.formats.chat import chunk
from tests.support.upstream import LOOP, Raw, Say

DONE, STOP, JSON = b"data: [DONE]\n\n", chunk({}, "stop"), [("content-type", "application/json")]
ARGUMENTS = json.dumps({"job": "build"})
FOR_EVER = 600


def text_chunks(text):
    return [chunk({"content": piece}) for piece in Say(delta=12).split(text)]


def plain(pieces):
    return [{"index": 0, "id": "call_a", "name": "fetch_status", "arguments": ""}] + [
        {"index": 0, "arguments": piece} for piece in pieces
    ]


def each_with(field, value):
    return lambda pieces: [each | {field: value(at)} for at, each in enumerate(plain(pieces))]


CALLS = {
    "plain": plain,
    "from one": each_with("index", lambda _: 1),
    "minus one": each_with("index", lambda _: -1),
    "index as text": each_with("index", lambda _: "0"),
    "no index": each_with("index", lambda _: None),
    "id in each": each_with("id", lambda _: "call_a"),
    "new id in each": each_with("id", lambda at: f"call_{at}"),
    "empty ids": each_with("id", lambda _: ""),
    "name in each": each_with("name", lambda _: "fetch_status"),
    "all so far": lambda pieces: plain(["".join(pieces[: at + 1]) for at in range(len(pieces))]),
    "once more at the end": lambda pieces: plain([*pieces, "".join(pieces)]),
}


def call_chunks(form, arguments=ARGUMENTS):
    frames = []
    for each in CALLS[form](Say(delta=4).split(arguments)):
        function = {name: each.pop(name) for name in ("name", "arguments") if name in each}
        frames.append(chunk({"tool_calls": [each | {"type": "function", "function": function}]}))
    return frames


def stop_after_each(frames):
    return [each for frame in (chunk({"role": "assistant"}), *frames) for each in (frame, STOP)]


def one_index(index):
    return lambda frames: [
        each.replace(b'"index": 0, "delta"', b'"index": %s, "delta"' % index) for each in [*frames, STOP]
    ]


STREAMS = {
    "stop after each": lambda frames: Raw([*stop_after_each(frames), DONE]),
    "stop after each, no end mark": lambda frames: Raw(stop_after_each(frames)),
    "labelled JSON": lambda frames: Raw([*frames, STOP, DONE], headers=JSON),
    "labelled JSON, after a blank line": lambda frames: Raw([b"\n", 0.05, *frames, STOP, DONE], headers=JSON),
    "choice one": lambda frames: Raw([*one_index(b"1")(frames), DONE]),
    "choice as text": lambda frames: Raw([*one_index(b'"0"')(frames), DONE]),
}


def first_bytes(proxy, count, body=HELLO):
    """These must come while the upstream is still open."""
    received = b""
    with http() as client, client.stream("POST", proxy.url + "/chat/completions", json=body) as answer:
        for data in answer.iter_raw():
            if len(received := received + data) >= count:
                break
    return received


def by_sdk(url, **fields):
    """The text, the arguments and the last finish reason, as a program reads them from the SDK's chunks."""
    client = openai.OpenAI(base_url=url, api_key="key-1", max_retries=0)
    choices = [each.choices[0] for each in client.chat.completions.create(**HELLO | fields) if each.choices]
    arguments = (call.function.arguments for each in choices for call in each.delta.tool_calls or ())
    finish = [each.finish_reason for each in choices if each.finish_reason][-1]
    return "".join(each.delta.content or "" for each in choices), "".join(arguments), finish


def stuck_history(upstream, proxy):
    upstream.play(STUCK)
    agent = chat.Agent(proxy.url)
    for _ in range(4):
        agent.turn().answer(SAME)
    return agent.history


@pytest.mark.parametrize("form", STREAMS)
def test_a_healthy_stream_arrives_as_it_came_and_as_soon(upstream, proxy, form):
    frames = text_chunks("The ferry leaves at nine, from the north pier.")
    upstream.play(whole := STREAMS[form]([*frames, *call_chunks("plain")]))
    assert post(proxy).content == b"".join(each for each in whole.chunks if isinstance(each, bytes))
    begun = STREAMS[form](frames)
    begun.chunks[-2:] = [FOR_EVER]
    upstream.play(begun)
    sent = b"".join(each for each in begun.chunks if isinstance(each, bytes))
    assert first_bytes(proxy, len(sent)) == sent and not proxy.events()


@pytest.mark.parametrize("form", STREAMS)
def test_a_loop_in_it_is_mended(upstream, proxy, form):
    upstream.play(*(STREAMS[form](text_chunks(text)) for text in (LOOP, "So the build is fine now.")))
    text, _, finish = by_sdk(proxy.url)
    assert text.endswith("decide. So the build is fine now.") and len(text) < 400 and finish == "stop"
    assert proxy.events(1)[0]["outcome"] == "recovered"


@pytest.mark.sampled
@pytest.mark.parametrize("form", STREAMS)
def test_a_repeated_call_in_it_is_blocked(upstream, proxy, form):
    history = stuck_history(upstream, proxy)
    upstream.play(STREAMS[form](call_chunks("plain")), STREAMS[form](text_chunks("There is no such job.")))
    assert by_sdk(proxy.url, messages=history) == ("There is no such job.", "", "stop")


@pytest.mark.sampled
@pytest.mark.parametrize("form", CALLS)
def test_a_call_is_read_however_its_pieces_are_marked(upstream, proxy, form):
    text = " ".join(f"line {n * n}" for n in range(300))
    upstream.play(healthy := Raw([*call_chunks(form, json.dumps({"text": text})), STOP, DONE]))
    assert post(proxy).content == b"".join(healthy.chunks)
    history = stuck_history(upstream, proxy)
    upstream.play(Raw([*call_chunks(form), STOP, DONE]), Say("No."))
    assert by_sdk(proxy.url, messages=history)[:2] == ("No.", "")
    [call] = upstream.asked[-1].json["messages"][-2]["tool_calls"]
    assert call["function"] == {"name": "fetch_status", "arguments": ARGUMENTS}


@pytest.mark.sampled
@pytest.mark.parametrize("form", ["plain", "id in each", "new id in each", "empty ids"])
@pytest.mark.parametrize("arguments", [ARGUMENTS, '{"a":{"a":1}}', '{"k":{"k":{"k":[]}}}'])
def test_we_join_a_call_as_the_sdk_does(upstream, start, form, arguments):
    upstream.play(Raw([chunk({"role": "assistant"}), *call_chunks(form, arguments), STOP, DONE]))
    direct = chat.Agent(upstream.url).turn()
    rebuilt = chat.Agent(start(stream_upstream="always").url, stream=False).turn()
    assert [call[1:] for call in rebuilt.calls] == [call[1:] for call in direct.calls]


def test_a_loop_is_seen_in_arguments_that_come_whole_each_time(upstream, proxy):
    upstream.play(Raw(call_chunks("all so far", json.dumps({"text": LOOP[:5000]}))), Say("No."))
    assert by_sdk(proxy.url)[:2] == ("No.", "")


def test_events_with_no_blank_line_pass_at_once_and_are_counted(upstream, proxy):
    lines = [each[:-1] for each in text_chunks("The ferry leaves at nine, from the north pier.")]
    upstream.play(Raw([*lines, FOR_EVER]))
    assert first_bytes(proxy, sum(map(len, lines))) == b"".join(lines)
    assert proxy.stats()["uninspected"] == {"unreadable_reply": 1}


def whole_after_heartbeats(say, label=JSON):
    return Raw([b"\n", 0.05, b" \n", 0.05, json.dumps(chat.whole(say, None, {})).encode()], headers=label)


@pytest.mark.parametrize("mode", ["enforce", "watch"])
def test_heartbeats_before_a_whole_reply_pass_at_once(upstream, start, mode):
    proxy, body = start(mode=mode), HELLO | {"stream": False}
    upstream.play(Raw([b"\n", 0.05, b" \n", FOR_EVER], headers=JSON))
    assert first_bytes(proxy, 3, body) == b"\n \n"
    upstream.play(reply := whole_after_heartbeats(Say("Nine.")))
    assert post(proxy, body).content == b"\n \n" + reply.chunks[-1]


def test_after_heartbeats_a_loop_is_mended_and_the_client_keeps_getting_them(upstream, proxy):
    upstream.play(whole_after_heartbeats(Say(reasoning=LOOP)), Say("It is nine.", delta=4, pause=0.6))
    answer = post(proxy, HELLO | {"stream": False})
    assert answer.json()["choices"][0]["message"]["content"] == "It is nine." and answer.text[3] == "\n"


def test_after_heartbeats_a_halt_has_the_same_body_and_a_failure_breaks_off(upstream, start):
    proxy, body = start(halt="error", stream_upstream="never"), HELLO | {"stream": False}
    upstream.play(whole_after_heartbeats(Say(LOOP)))
    answer = post(proxy, body)
    assert (answer.status_code, answer.json()["error"]["code"]) == (200, "loop_detected")
    upstream.play(Raw([b"\n", 0.05], headers=JSON, reset=True))
    with pytest.raises(httpx.RemoteProtocolError):
        post(proxy, body)


def test_a_whole_reply_that_is_labelled_a_stream_is_judged(upstream, proxy):
    looping = json.dumps(chat.whole(Say(reasoning=LOOP), None, {})).encode()
    upstream.play(Raw([looping]), Say("It is nine."))
    assert post(proxy, HELLO | {"stream": False}).json()["choices"][0]["message"]["content"] == "It is nine."


def test_thinking_inside_a_text_block_is_no_answer(upstream, proxy):
    def reply(thought):
        start = {
            "type": "message_start",
            "message": {"id": "m", "content": [], "usage": {"output_tokens": 0}},
        }
        block = {"type": "content_block_start", "content_block": {"type": "text", "text": ""}}
        deltas = [{"type": "thinking_delta", "thinking": each} for each in Say().split(thought)]
        deltas.append({"type": "text_delta", "text": "The early one."})
        ending = {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 1},
        }
        events = [start, start, block, *({"type": "content_block_delta", "delta": each} for each in deltas)]
        events += [{"type": "content_block_stop"}, ending, {"type": "message_stop"}]
        return Raw(
            [
                f"event: {each['type']}\ndata: {json.dumps(each | {'index': 0})}\n\n".encode()
                for each in events
            ]
        )

    upstream.play(reply(LOOP), reply("That is settled."))
    agent = messages.Agent(proxy.url).turn()
    assert (agent.text, agent.info["rule"]) == ("The early one.", "thinking_loop")
