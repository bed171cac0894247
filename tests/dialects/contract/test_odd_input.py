"""No frame, reply or request of an odd shape raises anything but Unreadable."""

import contextlib
import json
from dataclasses import replace

import pytest

from loopbreak.dialects.base import Changes, Edit, Unreadable
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.registry import DIALECTS
from tests.dialects.contract.recorded import (
    ANSWER,
    CLOSING,
    Splice,
    asked_in,
    data_of,
    frame_of,
    request_for,
    scripted,
)
from tests.support.formats import chat, gemini, messages, ollama, responses

ODD = [None, True, -1, 1.5, "", "x\ud83d\n", [], [None, [7]], {}, {"type": {}}, [{"type": []}]]
FORMATS = {"chat": chat, "responses": responses, "messages": messages, "ollama": ollama, "gemini": gemini}
NOISE = [
    b"\n\n",
    b"data:\n\n",
    b"data: {\n\n",
    b"data: [1]\n\n",
    b"data: \xff\n\n",
    b"event: x\n\n",
    b"data: {}\n\n",
]
NOISE += [b'data: {"a":' + b"[" * 5000 + b"]" * 5000 + b"}\n\n", b"data: null\n\n"]


def mutations(value):
    """The value with each of its members in turn missing, or replaced by something odd."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        for other in (*ODD, *mutations(value[key])):
            copy = value.copy()
            copy[key] = other
            yield copy
        copy = value.copy()
        del copy[key]
        yield copy


def go_back_upstream(request, reply):
    said = replace(reply.message, text="Trimmed.")
    for each in (reply.message, said, replace(said, calls=())):
        changes = Changes(tail=request.hidden_turn(reply, each, "A note."))
        json.loads(request.render(changes))
        request.link(changes, "", request.rewrite(reply, each))


def whole_reply(dialect):
    return FORMATS[dialect].whole(ANSWER, asked_in(dialect), {})


@pytest.mark.parametrize("step", [7, pytest.param(1, marks=pytest.mark.slow)], ids=["a sample", "all"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_odd_frame_is_passed_on_and_can_be_cut_or_resumed(dialect, step):
    frames = scripted(dialect)
    for at, frame in enumerate(frames):
        changed = (frame_of(dialect, each) for each in mutations(data_of(frame)))
        for odd in (*NOISE, *changed)[at % step :: step]:
            stream = [*frames[:at], odd, *frames[at + 1 :]]
            healthy = Splice(request_for(dialect)).attempt(stream).release()
            assert healthy.sent == b"".join(stream)
            go_back_upstream(healthy.request, healthy.reader.reply())
            with contextlib.suppress(Unreadable):
                spliced = Splice(request_for(dialect)).attempt(stream[: at + 1]).keepalive().cut()
                spliced.attempt(stream).close().writer.delivered()
                Splice(request_for(dialect)).attempt(stream[: at + 1]).halt().writer.delivered()


@pytest.mark.parametrize("dialect", FORMATS)
def test_an_odd_whole_reply_is_read_or_unreadable(dialect):
    request, read = request_for(dialect), 0
    for odd in mutations(whole_reply(dialect)):
        with contextlib.suppress(Unreadable):
            whole = request.whole(json.dumps(odd).encode())
            go_back_upstream(request, whole.replies[0])
            whole.replace(0, replace(whole.replies[0].message, text="Stopped.", reasoning="Less."), "stop")
            assert json.loads(whole.render(CLOSING))["loopbreak"] == CLOSING.info
            read += 1
    assert read > 100


@pytest.mark.parametrize("dialect", FORMATS)
def test_an_odd_request_is_edited_or_unreadable(dialect, upstream):
    upstream.play(ANSWER)
    fields = {
        "ollama": {"options": {"seed": 1, "stop": ["x"]}},
        "gemini": {"system_instruction": "Be brief.", "seed": 1},
    }
    agent = FORMATS[dialect].Agent(
        upstream.url, stream=False, **fields.get(dialect, {"tool_choice": {"type": "auto"}})
    )
    agent.turn().answer("A result.")
    agent.turn()
    plain = request_for(dialect)
    reply, read = plain.whole(json.dumps(whole_reply(dialect)).encode()).replies[0], 0
    rewrites = [plain.rewrite(reply, said) for said in (reply.message, replace(reply.message, text="Less."))]
    hidden = plain.hidden_turn(reply, reply.message, "A note.")
    for odd in (*ODD, *mutations(upstream.asked[-1].json)):
        body = json.dumps(odd).encode()
        with contextlib.suppress(Unreadable):
            request = DIALECTS[dialect].request(body, MessageCache(1 << 20))
            assert request.render(Changes()) is body
            for rewrite in rewrites:
                turn, other = Edit(hidden, rewrite, "Less."), Edit(note="A note.")
                edits = {
                    at: turn if each.role == "assistant" else other
                    for at, each in enumerate(request.messages)
                }
                json.loads(request.render(Changes(edits, hidden, sampling={"temperature": 0.7})))
            read += 1
    assert read > 100
