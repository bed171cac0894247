"""A normal stop never comes with a broken structure, whatever a retry writes and wherever the cut falls."""

import pytest

from tests.exchange.documents import DOCUMENTS, Document
from tests.exchange.playing import APIS, play, shown_text
from tests.support.upstream import Say

FORMS = {
    "streamed": (True, {}),
    "streamed, nothing held": (True, {"hold": "none"}),
    "held whole": (True, {"hold": "reply"}),
    "unstreamed": (False, {}),
    "unstreamed, streamed upstream": (False, {"stream_upstream": "always"}),
}


def continues(document, shown):
    """From the very character, in the copy where the shown text ends."""
    copies = max(1, -(-(len(shown) - len(document.head)) // len(document.unit)))
    assert document.text(copies).startswith(shown)
    return document.text(copies)[len(shown) :]


def overlaps(document, shown):
    last_line = shown.rstrip().rfind("\n") + 1
    return shown[last_line:] + continues(document, shown)


RETRIES = {
    "continues": continues,
    "repeats its last line": overlaps,
    "restarts": lambda document, shown: document.text(),
    "restarts with a remark": lambda document, shown: "Sorry, here it is again:\n" + document.text(),
    "restarts without the passage": lambda document, shown: document.text(0),
    "rewrites": lambda document, shown: document.text(0).replace("name", "other"),
    "loops again": lambda document, shown: (
        continues(document, shown)[: -len(document.tail)] + document.looping[len(document.head) :]
    ),
    "apologises": lambda document, shown: "I am sorry that I repeated myself. Shall I try again?",
    "says nothing": lambda document, shown: "",
}
NO_ANSWER = ("loops again", "apologises", "says nothing")


def model(document, retry, delta):
    """It loops until it is shown its own text, however it is sampled."""

    def reply(asked):
        shown, _ = shown_text(asked)
        if not shown:
            return Say(document.looping, truncated=True, delta=delta)
        return Say(RETRIES[retry](document, shown), truncated=retry == "loops again", delta=delta)

    return reply


def check(dialect, kind, retry, form, offset, delta=7):
    document, (stream, settings) = DOCUMENTS[kind].named("name" + "x" * offset), FORMS[form]
    if (kind, retry) == ("bare code", "restarts with a remark"):
        return  # That attempt is no program by itself.
    played = play(dialect, model(document, retry, delta), stream=stream, settings=settings)
    assert len(played.asked) <= 3
    if (kind, retry) == ("prose", "apologises"):
        return  # Only the meaning of its words could tell it from the story's end.
    assert document.is_valid(played.text) or not played.stopped, played.text
    assert (played.outcomes[-1][1] == "recovered") == played.stopped
    if document.is_data and retry in ("restarts without the passage", "rewrites"):
        assert not played.stopped, played.text
        return
    if retry == "continues" or (retry not in NO_ANSWER and not form.startswith("streamed")):
        assert played.stopped, played.text
    if retry.startswith("restarts") and form == "streamed" and document.unit.endswith("\n"):
        assert played.stopped, played.text
    if not played.stopped:
        assert "[loopbreak]" not in played.text


@pytest.mark.sampled
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("retry", RETRIES)
@pytest.mark.parametrize("kind", DOCUMENTS)
def test_in_each_dialect(kind, retry, form):
    for offset, dialect in enumerate(APIS):
        check(dialect, kind, retry, form, offset * 5, delta=16)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("retry", RETRIES)
@pytest.mark.parametrize("kind", DOCUMENTS)
def test_at_every_offset(kind, retry, form):
    """The rules look at fixed lengths, so a longer name moves the cut through the passage."""
    for offset in range(0, len(DOCUMENTS[kind].unit), 5 if DOCUMENTS[kind].is_data else 1):
        check("chat", kind, retry, form, offset)


@pytest.mark.parametrize(
    "unit", ["    if (ready(item)) {\n", "    <li><b>one more item</b>\n", '    say("one, two,\n']
)
def test_a_restart_is_not_joined_to_lines_that_leave_something_open(unit):
    document = Document("```vue\nfunction main() {\n", unit, "}\n```", bool)
    played = play("chat", model(document, "restarts without the passage", 7), stream=True)
    assert not played.stopped and played.text.endswith(unit)


@pytest.mark.sampled
@pytest.mark.parametrize("dialect", APIS)
@pytest.mark.parametrize("form", ["held whole", "unstreamed"])
@pytest.mark.parametrize("kind", DOCUMENTS)
def test_a_fresh_sample_is_delivered_as_it_is(kind, form, dialect):
    document, (stream, settings) = DOCUMENTS[kind].named("name"), FORMS[form]
    fresh = document.text(int(document.is_data))
    replies = iter([Say(document.looping, truncated=True), Say(fresh)])
    played = play(dialect, lambda asked: next(replies), stream=stream, settings=settings)
    assert (played.text, played.stopped) == (fresh, True)
    assert b"[loopbreak]" not in played.asked[1].body and not shown_text(played.asked[1])[0]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("goes_on", [False, True], ids=["alone", "before the rest"])
@pytest.mark.parametrize("kind", ["fence", "prose"])
def test_our_note_is_no_answer(kind, goes_on, form):
    document, (stream, settings) = DOCUMENTS[kind].named("name"), FORMS[form]

    def echo(asked):
        if not (shown := shown_text(asked)[0]):
            return Say(document.looping, truncated=True)
        note = asked.json["messages"][-1]["content"]
        return Say(note + "\n" + continues(document, shown) * goes_on)

    played = play("chat", echo, stream=stream, settings=settings)
    assert "[loopbreak]" not in played.text and "very next character" not in played.text
    assert played.stopped == document.is_valid(played.text) == goes_on


@pytest.mark.sampled
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", DOCUMENTS)
@pytest.mark.parametrize("dialect", APIS)
def test_a_prefill_is_joined_with_nothing_between(dialect, kind, form):
    document, (stream, settings) = DOCUMENTS[kind].named("name"), FORMS[form]
    server = b"" if dialect in ("ollama", "gemini") else b"llama.cpp"
    settings = settings | ({} if server else {"retry": {"prefill": True}})
    played = play(dialect, model(document, "continues", 16), stream=stream, settings=settings, server=server)
    assert shown_text(played.asked[-1])[1] and b"[loopbreak]" not in played.asked[-1].body
    assert played.stopped and played.text == document.text(played.text.count(document.unit))


@pytest.mark.parametrize(
    ("server", "form", "ways"),
    [
        (b"llama.cpp", "unstreamed", ["prefill", "afresh", "prefill"]),
        (b"llama.cpp", "streamed", ["prefill", "prefill", "prefill"]),
        (b"unknown", "unstreamed", ["afresh", "note", "note"]),
        (b"unknown", "streamed", ["note", "note", "note"]),
    ],
)
def test_a_way_to_ask_that_failed_gives_way_to_one_not_yet_tried(server, form, ways):
    document, (stream, _) = DOCUMENTS["prose"].named("name"), FORMS[form]
    always_loops = model(document, "loops again", 16)
    played = play("chat", always_loops, stream=stream, settings={"retry": {"budget": 3}}, server=server)
    shown = map(shown_text, played.asked[1:])
    assert ["prefill" if prefill else "note" if text else "afresh" for text, prefill in shown] == ways
