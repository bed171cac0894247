"""However bytes or text are split, the result is the same."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from loopbreak.dialects.framer import SseFramer
from loopbreak.dialects.think import ThinkSplitter, split_think
from loopbreak.dialects.wire import payload

quick = settings(derandomize=True, deadline=None, max_examples=300)


def pieces(whole, cuts):
    edges = sorted({0, len(whole), *(cut % (len(whole) + 1) for cut in cuts)})
    return [whole[start:end] for start, end in itertools.pairwise(edges)]


def framed(chunks):
    framer = SseFramer()
    return [frame for chunk in chunks for frame in framer.feed(chunk)], framer.rest()


@quick
@given(st.lists(st.sampled_from([b"\n", b"\r", b"\r\n", b"\n\n", b"data: x"])), st.lists(st.integers(0, 99)))
def test_any_split_gives_the_same_frames(parts, cuts):
    body = b"".join(parts)
    frames, rest = framed(pieces(body, cuts))
    assert (frames, rest) == framed([body]) and b"".join(frames) + rest == body


def test_only_a_blank_line_ends_a_frame():
    frames = [
        b"data: a\r\ndata: b\r\n\r\n",
        "data: \u2028\u2028\n\n".encode(),
        b"data:c\r\r",
        b": note\n\r\n",
    ]
    assert framed([b"".join(frames) + b"data: d\n"]) == (frames, b"data: d\n")
    assert [payload(frame).split() for frame in (frames[0], *frames[2:])] == [[b"a", b"b"], [b"c"], []]


@quick
@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<", "</th", "<thought>", " ", "a"])),
    st.lists(st.integers(0, 99)),
)
def test_any_split_gives_the_same_reasoning_and_answer(parts, cuts):
    text, splitter = "".join(parts), ThinkSplitter()
    found = [each for piece in pieces(text, cuts) for each in splitter.feed(piece)] + splitter.flush()
    joined = tuple(
        "".join(piece for name, piece in found if name == channel) for channel in ("reasoning", "content")
    )
    assert joined == split_think(text)[:2]


def test_a_tag_opens_only_at_the_start():
    assert split_think("\n<thought>Hm.</thought>Yes.") == ("Hm.", "Yes.", "<thought>")
    assert split_think("Use <think> tags.") == ("", "Use <think> tags.", "")
