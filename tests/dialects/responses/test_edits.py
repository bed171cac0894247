"""What goes upstream after an intervention."""

import json
from dataclasses import replace

import pytest

from loopbreak.dialects.base import Changes, Edit
from loopbreak_detectors import Message
from tests.dialects.contract.recorded import CLOSING
from tests.dialects.responses.support import (
    call,
    hidden_reasoning,
    message,
    raw_reasoning,
    rendered,
    reply_of,
    result,
    user,
    view,
    without,
)
from tests.support.formats.responses import response_of

NOTE = "Try something else."
TOOLS = {"type": "additional_tools", "role": "developer", "tools": []}
CUT = [hidden_reasoning("Same.", "rs_cut") | {"status": "incomplete"}, message("Again. Again. ", "msg_cut")]
LAST = [hidden_reasoning("Same.", "rs_2", "sealed"), message("Again.", "msg_2"), call("c", id="fc_2")]


def edited(history, index, **edit):
    return rendered(view(history), edits={index: Edit(**edit)})["input"]


def test_items_that_are_not_edited_keep_their_place_and_bytes():
    history = [TOOLS, user("Gö."), {"type": "new_kind", "n": 1.0}, call("a"), result("a", "1"), TOOLS]
    request = view(history, instructions="Be brief.")
    body = request.render(Changes({2: Edit(before=[user("Hidden.")]), 3: Edit(note=NOTE)}, [user("Tail.")]))
    hidden, noted = user("Hidden."), result("a", f"1\n\n{NOTE}")
    assert json.loads(body)["input"] == [*history[:3], hidden, call("a"), noted, TOOLS, user("Tail.")]
    assert json.dumps(history[1]).encode() in body


def test_a_string_becomes_a_list_when_it_is_edited():
    assert edited("Go.", 0, note=NOTE) == [{"role": "user", "content": f"Go.\n\n{NOTE}"}]


@pytest.mark.parametrize(
    "item",
    [
        user("Go."),
        result("c", [{"type": "input_image", "image_url": "data:"}]),
        {"type": "custom_tool_call_output", "call_id": "c", "output": "x"},
        {"type": "local_shell_call_output", "id": "c", "output": "x"},
        {"type": "apply_patch_call_output", "call_id": "c", "status": "completed"},
        {
            "type": "shell_call_output",
            "call_id": "c",
            "output": [{"stdout": "x", "stderr": "", "outcome": {}}],
        },
    ],
    ids=lambda item: item["type"],
)
def test_a_note_ends_the_item_and_adds_no_role(item):
    (before,), (after,) = view([item]).messages, view(edited([item], 0, note=NOTE)).messages
    assert after.text.startswith(before.text)
    assert after.text.endswith(NOTE)
    assert replace(after, text=before.text) == before


def test_a_note_follows_a_screenshot():
    shot = {"type": "computer_call_output", "call_id": "c", "output": {"type": "computer_screenshot"}}
    assert edited([shot], 0, note=NOTE) == [shot, user(NOTE)]


def test_a_blocked_turn_goes_back_as_it_came():
    reply = reply_of(*LAST)
    assert view().hidden_turn(reply, reply.message, NOTE) == [*LAST, result("c", NOTE)]


def test_reasoning_that_only_the_store_has_is_left_out_with_the_ids_tied_to_it():
    reply = reply_of(hidden_reasoning("Hm.", "rs_1"), *LAST[1:])
    assert view().hidden_turn(reply, reply.message, NOTE) == [message("Again."), call("c"), result("c", NOTE)]


def test_a_withheld_call_gets_an_id_and_valid_arguments():
    reply = reply_of(without(call("", '{"cut'), "call_id"))
    sent, answer = view().hidden_turn(reply, reply.message, NOTE)
    assert sent["arguments"] == "{}"
    assert answer["call_id"] == sent["call_id"] != ""


@pytest.mark.parametrize("kind", ["custom_tool_call", "local_shell_call", "shell_call", "apply_patch_call"])
def test_each_withheld_call_gets_its_own_kind_of_result(kind):
    reply = reply_of({"type": kind, "call_id": "c"})
    hidden = view().hidden_turn(reply, reply.message, NOTE)
    answer = view(hidden).messages[1]
    assert (hidden[1]["type"], answer.call_id, answer.text) == (f"{kind}_output", "c", NOTE)


def test_a_withheld_computer_call_is_told_in_words():
    reply = reply_of({"type": "computer_call", "call_id": "c", "action": {"type": "wait"}})
    assert view().hidden_turn(reply, reply.message, NOTE) == [
        message('computer({"type":"wait"})'),
        user(NOTE),
    ]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (hidden_reasoning("Hm. Hm.", "rs_1", "sealed"), [message("Cut.")]),
        (raw_reasoning("Hm. Hm.", "rs_1"), [raw_reasoning("Hm."), message("Cut.")]),
        (message("<think>Hm. Hm.", "msg_1"), [message("<think>Hm.</think>Cut.")]),
    ],
)
def test_cut_reasoning_goes_back_only_as_text(output, expected):
    said = Message("assistant", "Cut.", "Hm.")
    assert view().hidden_turn(reply_of(output), said, NOTE) == [*expected, user(NOTE)]


SHAPES = {
    "as it came": lambda item: [item],
    "no ids": lambda item: [without(item, "id", "status")],
    "no reasoning": lambda item: [] if item["type"] == "reasoning" else [without(item, "id")],
    "references": lambda item: [item if "call_id" in item else {"type": "item_reference", "id": item["id"]}],
    "plain text": lambda item: [
        {"role": "assistant", "content": item["content"][0]["text"]} if "role" in item else item
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_rewrite_keeps_the_last_attempt_as_the_client_has_it(shape):
    reply = reply_of(*LAST)
    cut, last = ([each for item in turn for each in SHAPES[shape](item)] for turn in (CUT, LAST))
    rewrite = json.loads(json.dumps(view().rewrite(reply, reply.message)))
    assert edited([user("Go."), *cut, *last], 1, rewrite=rewrite) == [user("Go."), *last]


def test_an_item_of_no_turn_survives_a_rewrite():
    compaction = {"type": "compaction", "id": "cmp_1", "encrypted_content": "x"}
    reply = reply_of(*LAST)
    for said in (reply.message, Message("assistant", "Stopped.")):
        assert edited([*CUT, compaction, *LAST], 0, rewrite=view().rewrite(reply, said))[0] == compaction


def test_a_rewrite_takes_apart_texts_that_the_client_joined():
    reply = reply_of(*LAST)
    history = [{"role": "assistant", "content": "Again. Again. Again."}, call("c")]
    expected = [{"role": "assistant", "content": "Again."}, call("c")]
    assert edited(history, 0, rewrite=view().rewrite(reply, reply.message)) == expected


def test_a_halted_turn_goes_back_as_one_plain_message():
    rewrite = view().rewrite(reply_of(*CUT), Message("assistant", "Again. Stopped.", "Same."))
    history = [*CUT, message("Stopped.", "msg_loopbreak1")]
    assert edited(history, 0, rewrite=rewrite) == [message("Again. Stopped.")]


def test_only_readable_reasoning_is_trimmed():
    assert edited([raw_reasoning("Long.", "r"), call("c")], 0, reasoning="Short.")[0] == raw_reasoning(
        "Short.", "r"
    )
    assert edited(LAST, 0, reasoning="Short.") == LAST


def test_a_delivered_retry_links_to_its_own_id():
    link = view("Go.").link(Changes(tail=[user(NOTE)]), "resp_2", {})
    body = rendered(view("More.", previous_response_id="resp_1"), link=link)
    assert (body["previous_response_id"], body["input"]) == ("resp_2", "More.")


@pytest.mark.parametrize("fields", [{}, {"previous_response_id": "resp_0"}])
def test_halts_in_a_row_continue_from_the_last_stored_response(fields):
    rewrite = view().rewrite(reply_of(*CUT), Message("assistant", "Stopped."))
    first = view([user("Go.")], **fields).link(Changes({0: Edit(note=NOTE)}, [user("Hidden.")]), "", rewrite)
    second = view([user("On.")], previous_response_id="resp_1").link(Changes(link=first), "", rewrite)
    body = rendered(view([user("Now.")], previous_response_id="resp_2"), link=json.loads(json.dumps(second)))
    texts = [each.text for each in view(body.pop("input")).messages]
    assert texts == [f"Go.{NOTE}", "Hidden.", "Stopped.", "On.", "Stopped.", "Now."]
    assert body == {"model": "m"} | fields


def test_a_cut_item_that_the_journal_lost_is_dropped_when_the_upstream_names_it():
    request = view([user("Go."), *CUT, *LAST])
    body, headers = request.rescue(request.body, b"Item with id 'rs_cut' not found.")
    assert (json.loads(body)["input"], headers) == ([user("Go."), CUT[1], *LAST], {})
    assert request.rescue(request.body, b"Item with id 'rs_2' not found.") is None
    assert request.rescue(request.body, b"Rate limit reached.") is None


@pytest.mark.parametrize(("ending", "status"), [("stop", "completed"), ("length", "incomplete")])
def test_a_halted_whole_reply_loses_its_calls_and_the_reasoning_tied_to_them(ending, status):
    whole = view().whole(json.dumps(response_of([LAST[0], LAST[2]]) | {"output_text": ""}).encode())
    whole.replace(0, Message("assistant", "Stopped.", "Same."), ending)
    body = json.loads(whole.render(CLOSING))
    assert [item["type"] for item in body["output"]] == ["message"]
    assert (body["status"], body["output_text"], body["loopbreak"]) == (status, "Stopped.", CLOSING.info)
    assert [body["usage"][f"{name}_tokens"] for name in ("input", "output", "total")] == [71, 23, 94]
