"""What the fuzzer found, each with a comment, and other odd inputs for its targets."""

import pytest

from loopbreak.dialects.registry import DIALECTS
from tests.fuzz import targets

ODD_BODIES = [
    # A field other than `data` was read as if it were that.
    b'dta:a {"type":"response.output_item.added","output_index":0,"item":{"type":"reasoning"}}\n\n'
    b'data: {"type":"response.reasoning_text.delta","output_index":0,"delta":"Long enough to be cut."}\n\n',
    b'event: xdata: {"type":"content_block_start","index":0,"content_block":{"type":"thinking"}}\n\n'
    b'data: {"type":"content_block_delta","index":0,'
    b'"delta":{"type":"thinking_delta","thinking":"Long enough."}}\n\n',
    # A message was announced twice, and only the second was ended.
    b'data: {"type":"response.output_item.added","output_index":0,"item":{"type":"message","id":"m"}}\n\n' * 2
    + b'data: {"type":"response.output_item.done","output_index":0,"item":{"type":"message","id":"m"}}\n\n',
    # Two messages had one index, and the first had no id.
    b'data: {"type":"response.output_item.added","output_index":1,"item":{"type":"message"}}\n\n'
    b'data: {"type":"response.output_item.added","output_index":1,"item":{"type":"message","id":"m"}}\n\n'
    b'data: {"type":"response.content_part.done","output_index":1,"item_id":"m","content_index":1,'
    b'"part":{"type":"output_text"}}\n\n',
    b'data: {"choices":[{"index":-1,"delta":{"reasoning":"\\ud83d long enough"}}],"usage":"x"}\n\n',
    b'event: x\rdata: {"type":"content_block_delta","index":null,"delta":{"type":"text_delta"}}\r\r',
    b'data: {"type":"response.completed","response":{"output":[{}, null],"usage":[]}}',
    b'{"choices":[{"message":{"reasoning":"long enough to cut","content":[{}],"tool_calls":[{}]}}]}',
    b'{"messages":[{"role":"tool","content":{}},{"role":"assistant"}],"input":[{"type":null}],"prompt":[]}',
]


@pytest.mark.parametrize("target", [targets.stream, targets.whole, targets.request])
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("number", range(len(ODD_BODIES)))
def test_odd_bodies(target, dialect, number):
    target(dialect, ODD_BODIES[number])


@pytest.mark.parametrize("status", [b"in_progress", b"queued", b"failed", b"cancelled"])
def test_a_last_event_whose_status_says_otherwise(status):
    last = b'data: {"type":"response.completed","response":{"id":"r","status":"%b","output":[]}}\n\n'
    targets.rebuilt("responses", last % status)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "before", [b"", b"data: {}\n\n", b'data: {"type":"response.created","response":{"id":"r"}}\n\n']
)
@pytest.mark.parametrize("mark", [b"[DONE]", b'{"type":"message_stop"}'])
def test_an_end_mark_with_no_reply_before_it_is_no_answer(dialect, before, mark):
    data = before + b"data: %b\n\n" % mark
    assert targets.rebuilt(dialect, data) in (b"", data)


def test_an_end_mark_in_the_middle_of_a_response_is_no_answer():
    data = (
        b'data: {"type":"response.output_text.delta","output_index":0,"delta":"Half a"}\n\ndata: [DONE]\n\n'
    )
    assert targets.rebuilt("responses", data) in (b"", data)


@pytest.mark.parametrize(
    ("dialect", "chunk"),
    [
        ("gemini", b'{"candidates":[{"content":{"parts":[{"text":"All of it."}]},"finishReason":"STOP"}]}'),
        ("chat", b'{"choices":[{"delta":{"content":"All of it."},"finish_reason":"stop"}]}'),
    ],
)
def test_an_error_after_a_complete_reply_does_not_lose_it(dialect, chunk):
    sent = targets.rebuilt(dialect, b'data: %b\n\ndata: {"error":{"code":500}}\n\n' % chunk)
    assert b"All of it." in sent


@pytest.mark.parametrize("index", [1, 8, 10**9])
@pytest.mark.parametrize(
    ("dialect", "chunk"),
    [
        (
            "gemini",
            b'{"candidates":[{"content":{"parts":[{"text":"%b"}]},"index":%d,"finishReason":"STOP"}]}',
        ),
        ("chat", b'{"choices":[{"delta":{}},{"delta":{"content":"%b"},"index":%d,"finish_reason":"stop"}]}'),
    ],
)
def test_a_choice_that_was_not_asked_for_in_a_rebuilt_reply(dialect, chunk, index):
    targets.rebuilt(dialect, b"data: %b\n\n" % (chunk % (b"Long enough to be cut. " * 400, index)))


@pytest.mark.parametrize(
    "data", [b"\0\0\1", b'{"FILE_SCAN_LIMIT": 1e999}', b"LOOP_MAX_STEPS=-1", b"- id: [\n"]
)
def test_odd_imports(data):
    targets.importer(data)
