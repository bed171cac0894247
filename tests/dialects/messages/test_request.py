"""The request view, and how it patches the client's JSON."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopbreak.dialects.base import Changes, Closing, Edit, Unreadable, Usage
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.messages import Messages
from loopbreak.dialects.messages.blocks import BLANK_MARK, CUT_MARK
from loopbreak_detectors import Call, Message
from tests.support.formats.messages import event, history
from tests.support.upstream import Asked

CACHE = {"cache_control": {"type": "ephemeral"}}
SIGNED = {"type": "thinking", "thinking": "Look first.", "signature": "c2ln"}
REMINDER = "<system-reminder>\nThe todo list is empty.\n</system-reminder>"
WARMER = {"temperature": 0.7, "presence_penalty": 0.6}


def text(words):
    return {"type": "text", "text": words}


def use(id):
    return {"type": "tool_use", "id": id, "name": "bash", "input": {"command": "ls"}}


def result(id, content="out"):
    return {"type": "tool_result", "tool_use_id": id, "content": content}


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def view(*messages, cache=None, **fields):
    body = json.dumps({"model": "m", "max_tokens": 9, "messages": messages or [user(text("Go."))]} | fields)
    return Messages().request(body.encode(), cache or MessageCache(1 << 20))


def sent(request, **changes):
    return json.loads(request.render(Changes(**changes)))


def reply_of(*content):
    return view().whole(json.dumps({"content": content}).encode()).replies[0]


def test_each_result_is_a_message_and_so_is_the_prompt_beside_them():
    results = user(result("a") | {"is_error": True}, result("b", [text("x"), text("y")]), text("Hurry."))
    request = view(user(text("Go.")), assistant(SIGNED, use("a"), use("b")), results, system="Be brief.")
    calls = tuple(Call("bash", '{"command":"ls"}', id) for id in "ab")
    assert request.messages == [
        Message("system", "Be brief."),
        Message("user", "Go."),
        Message("assistant", "", "Look first.", calls),
        Message("tool", "out", call_id="a", is_error=True),
        Message("tool", "x\ny", call_id="b"),
        Message("user", "Hurry."),
    ]
    assert request.render(Changes()) is request.body


def test_reminders_are_neither_prompts_nor_progress():
    request = view(
        user(text(REMINDER), text("Go.")),
        {"role": "system", "content": "The date is Friday."},
        assistant(use("a")),
        user(result("a", f"out\n\n{REMINDER}\n{REMINDER}"), text(REMINDER)),
        user(text(REMINDER)),
        assistant(text("Done.")),
        user(text(f"Why is {REMINDER} here?")),
    )
    assert [each.text for each in request.messages] == ["Go.", "", "out", "Done.", f"Why is {REMINDER} here?"]
    noted = sent(
        request, edits={2: Edit(note="Stop."), 3: Edit(before=[assistant(text("x")), user(text("y"))])}
    )
    assert noted["messages"][3]["content"][0]["content"].endswith("</system-reminder>\n\nStop.")
    assert noted["messages"][5] == assistant(text("x"))


def test_the_next_turn_gets_the_same_objects():
    cache, start = MessageCache(1 << 20), [user(text("Go.")), assistant(use("a")), user(result("a"))]
    first = view(*start, cache=cache, system="S").messages
    second = view(*start, assistant(text("Done.")), cache=cache, system="S").messages
    assert list(map(id, first)) == list(map(id, second[:4]))


def test_a_note_reads_the_same_wherever_the_client_has_moved_its_cache_marker():
    forms = [user(text("Go.") | CACHE), {"role": "user", "content": "Go."}]
    marked, plain = (view(form).render(Changes({0: Edit(note="Stop.")})) for form in forms)
    assert history(Asked("", "", {}, marked)) == history(Asked("", "", {}, plain))
    assert (marked.count(b"cache_control"), plain.count(b"cache_control")) == (1, 0)


def test_a_note_never_enters_a_result_that_may_hold_no_text():
    found = result("a", [{"type": "tool_reference", "tool_name": "grep"}])
    assert sent(view(user(found)), edits={0: Edit(note="Stop.")})["messages"] == [user(found, text("Stop."))]


@pytest.mark.parametrize(
    "left",
    [
        {"type": "thinking", "thinking": "Again. Again." + CUT_MARK, "signature": ""},
        text("Again. Again." + CUT_MARK),
        text("\n\n" + BLANK_MARK),
    ],
)
def test_what_a_cut_left_is_removed_even_with_no_journal(left):
    request = view(user(text("Go.")), assistant(left, text("Done.")), user(text("More.")))
    assert request.messages[1].text == "Done."
    assert sent(request)["messages"][1] == assistant(text("Done."))


def test_only_unsigned_reasoning_is_trimmed():
    unsigned, trim = SIGNED | {"signature": ""}, {0: Edit(reasoning="Short.")}
    redacted = {"type": "redacted_thinking", "data": "eA=="}
    for block, expected in [
        (SIGNED, SIGNED),
        (redacted, redacted),
        (unsigned, unsigned | {"thinking": "Short."}),
        (text("<think>Long.</think>Yes."), text("<think>Short.</think>Yes.")),
    ]:
        assert sent(view(assistant(block, use("a"))), edits=trim)["messages"] == [
            assistant(expected, use("a"))
        ]


def test_a_rewrite_keeps_the_clients_calls_and_cache_marker():
    reply = reply_of(SIGNED, text("Fresh."), use("a"))
    edits = {0: Edit(rewrite=json.loads(json.dumps(view().rewrite(reply, reply.message))))}
    earlier = [SIGNED | {"signature": "b2xk"}, text("Loop. Loop.")]
    own = use("a") | {"input": {"command": "ls", "timeout": 5}}
    whole = view(assistant(*earlier, SIGNED, text("\n\nFresh.") | CACHE, own))
    assert sent(whole, edits=edits)["messages"] == [assistant(SIGNED, text("Fresh."), own | CACHE)]
    reshaped = view(assistant(text("Loop. Loop.\n\nFresh."), use("renamed")))
    assert sent(reshaped, edits=edits)["messages"] == [assistant(text("Fresh."), use("renamed"))]


def test_a_hidden_turn_has_signed_thinking_whole_or_not_at_all():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    later = SIGNED | {"thinking": "Then.", "signature": "bGF0ZXI="}

    def hidden(reply, *said):
        return view().hidden_turn(reply, Message("assistant", *said), "Stop.")[0]["content"]

    looped_text = reply_of(SIGNED, text("Loop. Loop."), later, search)
    assert hidden(looped_text, "Loop.", "Look first.Then.") == [SIGNED, text("Loop.")]
    assert hidden(reply_of(SIGNED), "[cut]", "Look") == [text("[cut]")]
    called = reply_of(SIGNED, text(" "), use("a"))
    assert hidden(called, " ", "Look", called.message.calls) == [SIGNED, use("a")]


@pytest.mark.parametrize(
    ("fields", "sampling", "expected"),
    [
        ({"temperature": 0}, WARMER, {"temperature": 0.7}),
        ({"temperature": 0.9}, WARMER, {"temperature": 0.9}),
        ({}, {"temperature": 1.4, "top_p": 0.9, "top_k": 40}, {"temperature": 1, "top_k": 40}),
        ({"top_p": 0.5}, WARMER, {"top_p": 0.5}),
        ({"thinking": {"type": "adaptive"}}, WARMER, {}),
        ({"thinking": {"type": "disabled"}, "temperature": 0}, WARMER, {"temperature": 0.7}),
        ({}, WARMER, {}),
    ],
)
def test_sampling_is_only_what_the_api_allows(fields, sampling, expected):
    body = sent(view(**fields), sampling=sampling)
    assert {
        key: body[key] for key in body.keys() - {"model", "max_tokens", "messages", "thinking"}
    } == expected


def test_a_model_that_thinks_unasked_gets_no_sampling():
    assert "temperature" not in sent(view(assistant(SIGNED, text("x")), user(text("y"))), sampling=WARMER)
    assert "temperature" not in sent(view(), sampling=WARMER, tail=[assistant(SIGNED, text("x"))])


def test_a_prefill_extends_the_clients_own_and_a_paused_turn_stays_in_place():
    go, tail = user(text("Go.")), [assistant(text("x")), user(text("y"))]
    assert sent(view(go), prefill="One. \n")["messages"] == [go, {"role": "assistant", "content": "One."}]
    own = sent(view(go, assistant(text("A:"))), prefill=" one", tail=tail)["messages"]
    assert own == [go, *tail, assistant(text("A: one"))]
    assert sent(view(go, assistant(SIGNED)), tail=tail)["messages"] == [go, assistant(SIGNED), *tail]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {"can_retry": True, "can_prefill": True, "json_mode": False, "token_limit": 9}),
        ({"thread": {"type": "continue", "previous_message_id": "m"}}, {"can_retry": False}),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, {"can_prefill": False}),
        ({"tool_choice": {"type": "any"}}, {"forced_tool": True, "can_prefill": False}),
        ({"output_config": {"format": {"type": "json_schema"}}}, {"json_mode": True}),
        ({"output_config": {"effort": "high"}}, {"json_mode": False}),
        ({"metadata": {"user_id": '{"device_id": "d", "session_id": "s1"}'}}, {"session": "s1"}),
        ({"metadata": {"user_id": "user_d_account__session_s2"}}, {"session": "s2"}),
        ({"metadata": {"user_id": "{alice"}}, {"session": "{alice"}),
    ],
)
def test_what_the_request_allows(fields, expected):
    request = view(**fields)
    assert {name: getattr(request, name) for name in expected} == expected


def test_a_rescue_drops_what_the_upstream_cannot_take():
    turns = [assistant(SIGNED, text("a")), user(text("b")), assistant(SIGNED | {"signature": ""}, text("c"))]
    invalid = b"messages.0.content.0: Invalid `signature` in `thinking` block"

    def rescued(error, **fields):
        request = view(*turns, **fields)
        body, headers = request.rescue(request.body, error)
        assert request.rescue(body, error) is None
        body = json.loads(body)
        return [len(each["content"]) for each in body["messages"]], body.get("thinking"), bool(headers)

    drops = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    assert rescued(invalid, thinking={"type": "adaptive"}) == ([2, 1, 1], drops, True)
    assert rescued(invalid + b". The block is bound to a different conversation.") == ([2, 1, 1], drops, True)
    assert rescued(invalid) == ([1, 1, 1], None, False)
    assert view().rescue(view(*turns).body, b"thinking.budget_tokens: too small") is None


WORDS = [
    "text",
    "thinking",
    "tool_use",
    "tool_result",
    "server_tool_use",
    "redacted_thinking",
    "<think>",
    "\ud800",
    "",
    "{",
]
KEYS = [
    "type",
    "text",
    "thinking",
    "content",
    "id",
    "input",
    "signature",
    "tool_use_id",
    "partial_json",
    "usage",
]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1.5, *WORDS]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=6,
)
BLOCKS = st.builds(
    lambda kind, rest: rest | {"type": kind},
    st.sampled_from(WORDS[:6]),
    st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3),
)
CONTENT = st.lists(BLOCKS, max_size=3) | VALUES
ENTRIES = st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant", []]), "content": CONTENT})
KINDS = ["message_start", "message_delta", *(f"content_block_{step}" for step in ("start", "delta", "stop"))]
FRAMES = st.builds(
    lambda kind, index, block: event(kind, index=index, content_block=block, delta=block, message=block),
    st.sampled_from(KINDS),
    st.integers(-1, 1),
    BLOCKS,
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(ENTRIES, max_size=3), st.lists(FRAMES | st.binary(max_size=9), max_size=8), CONTENT, VALUES)
def test_odd_shapes_raise_nothing_but_unreadable(entries, frames, content, value):
    request = view(*entries, **dict.fromkeys(("system", "thinking", "metadata", "tool_choice"), value))
    reader, writer, closing = request.reader(), request.writer(), Closing({}, Usage())
    events = [reader.read(frame) for frame in frames]
    assert b"".join(map(writer.relay, events)) == b"".join(frames)
    after = (
        writer.cut() + b"".join(map(writer.relay, events)) + writer.say("x") + writer.close(events, closing)
    )
    assert after.endswith(b'"loopbreak":{}}\n\n')
    assert writer.delivered().role == "assistant"
    replies = [reader.reply()]
    try:
        replies += request.whole(json.dumps({"content": content}).encode()).replies
    except Unreadable:
        assert not isinstance(content, list)
    for reply in replies:
        tail = request.hidden_turn(reply, reply.message, "Stop.")
        edit = Edit(tail, request.rewrite(reply, Message("assistant", "x")), "Short.", "Stop.")
        edits = dict.fromkeys(range(len(request.messages)), edit)
        assert sent(request, edits=edits, tail=tail, prefill="x", sampling=WARMER)["messages"]
