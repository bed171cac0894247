"""What the reader and the writer do with Messages events that the other dialects have no match for."""

import json

from loopbreak.dialects.base import Closing, Usage
from loopbreak.dialects.messages.blocks import BLANK_MARK
from tests.dialects.messages.test_request import text, use, view
from tests.support.formats.messages import event

CLOSING = Closing({"action": "resume"}, Usage(7, 30))
END = [
    event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 5}),
    event("message_stop"),
]
THINKING = {"type": "thinking", "thinking": "", "signature": ""}


def start(**usage):
    return event("message_start", message={"id": "msg_1", "usage": {"input_tokens": 3} | usage})


def block(index, first, *deltas, closed=True):
    frames = [event("content_block_start", index=index, content_block=first)]
    frames += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
    return frames + [event("content_block_stop", index=index)] * closed


def spliced(first, second):
    """The client's events, if the first attempt is cut at its end and the second follows."""
    request = view()
    writer = request.writer()
    out = b"".join(map(writer.relay, map(request.reader().read, first))) + writer.cut()
    events = list(map(request.reader().read, second))
    out += b"".join(writer.relay(each) for each in events if not each.ending)
    out += writer.close([each for each in events if each.ending], CLOSING)
    found = [json.loads(frame.partition(b"data: ")[2]) for frame in out.split(b"\n\n")[:-1]]
    assert [line[7:].decode() for line in out.split(b"\n") if line.startswith(b"event")] == [
        each["type"] for each in found
    ]
    return found


def texts(events):
    found = {}
    for each in events:
        if words := each.get("delta", {}).get("text"):
            found[each["index"]] = found.get(each["index"], "") + words
    return found


def test_only_the_clients_tools_are_held_and_an_input_is_given_once():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    reader = view().reader()
    assert not any(reader.read(frame).call for frame in block(0, search, {"partial_json": "{}"}))
    frames = block(1, use("a")) + block(2, use("b") | {"input": {}}, {"partial_json": ""})
    events = list(map(reader.read, frames))
    assert all(each.call for each in events)
    pieces = [piece[2:] for each in events for piece in each.pieces if piece[2]]
    assert pieces == [('{"command":"ls"}', 0), ("{}", 1)]


def test_text_that_was_cut_while_blank_is_never_left_blank():
    blank = [start(), *block(0, text(""), {"text": "\n\n"}, closed=False)]
    assert texts(spliced(blank, [start(), *block(0, text("Yes.")), *END])) == {0: "\n\nYes."}
    thinks_first = [start(), *block(0, THINKING), *block(1, text("Yes.")), *END]
    assert texts(spliced(blank, thinks_first)) == {0: "\n\nYes."}
    assert texts(spliced(blank, [start(), *END])) == {0: "\n\n" + BLANK_MARK}


def test_an_inline_think_tag_is_reasoning_and_a_cut_closes_it():
    first = [start(), *block(0, text(""), {"text": "<thi"}, {"text": "nk>Hm."}, closed=False)]
    reader = view().reader()
    assert [piece[1:3] for frame in first for piece in reader.read(frame).pieces] == [("reasoning", "Hm.")]
    assert texts(spliced(first, [start(), *block(0, text("Yes.")), *END])) == {0: "<think>Hm.</think>Yes."}


def test_the_cached_input_is_that_of_the_last_attempt():
    events = spliced([start(cache_read_input_tokens=0)], [start(cache_read_input_tokens=900), *END])
    assert events[-2]["usage"] == {"cache_read_input_tokens": 900, "input_tokens": 7, "output_tokens": 30}


def test_other_framings_are_read():
    frame = block(0, text("Yes."))[0]
    forms = [frame.replace(b"\n", b"\r\n"), frame.partition(b"\n")[2], b": data: 1\n" + frame]
    forms += [frame.replace(b'"index"', b'\ndata:"index"'), frame[:-1] + b"id: 4\n\n"]
    for form in forms:
        assert list(view().reader().read(form).pieces) == [(0, "content", "Yes.", 0)], form


def test_a_call_that_mentions_a_text_delta_is_not_taken_for_text():
    assert not view().reader().read(block(0, text(""), {"type": "text_delta", "text": "Yes."})[1]).call
    assert view().reader().read(block(0, use("a") | {"input": {"pattern": "text_delta"}})[0]).call
