"""Streams of shapes that no recording has."""

import json

import pytest

from tests.dialects.contract.clients import accept, check_framing, events_of
from tests.dialects.contract.recorded import CLOSING, Splice, data_of
from tests.dialects.responses.support import call, hidden_reasoning, message, raw_reasoning, view, without
from tests.support.formats.responses import frame, frames, response_of
from tests.support.upstream import Say

OUTPUT = [
    raw_reasoning("Think it over first.", "rs_1"),
    message("Here is the answer, at some length.", "msg_1"),
]
OUTPUT += [call("a", '{"command": "ls -l /var/log"}', "fc_1"), call("b", '{"command": "pwd"}', "fc_2")]
STANDARD = [data_of(each) for each in frames(response_of(OUTPUT), Say(delta=8).split)]


def like_llama_server(events):
    """No indexes or numbers, no id on a call, and every item stays open until the end."""
    bare = [without(event, "sequence_number", "output_index", "content_index") for event in events]
    for event in bare:
        if item := event.get("item"):
            event["item"] = without(item, "id") | {"call_id": item["id"]} if "call_id" in item else item
    ends = [event for event in bare if event["type"].endswith(".done")]
    return [*(event for event in bare[:-1] if event not in ends), *ends, bare[-1]]


def only(*endings):
    return lambda events: [
        event for event in events if "response" in event or event["type"].endswith(endings)
    ]


VARIANTS = {
    "llama-server": like_llama_server,
    "no deltas": only(".added", ".done"),
    "only finished items": only("output_item.done"),
    "no finished items": only(".added", ".delta"),
    "only the final snapshot": only(),
}


def stream(variant):
    return [frame(event) for event in VARIANTS[variant](STANDARD)]


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_text_is_read_once_and_no_call_goes_ahead(variant):
    reader, texts = view().reader(), {}
    for _, channel, text, place in (piece for each in stream(variant) for piece in reader.read(each).pieces):
        texts[channel, place] = texts.get((channel, place), "") + text
    said = view(OUTPUT).messages[0]
    assert texts == {
        ("reasoning", 0): said.reasoning,
        ("content", 0): said.text,
        **{("tool_arguments", place): each.arguments for place, each in enumerate(said.calls)},
    }
    splice = Splice(view()).attempt(stream(variant))
    assert b"function_call" not in splice.sent
    assert splice.release().writer.delivered() == reader.reply().message


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_is_cut_anywhere_and_resumed(variant):
    whole = stream(variant)
    for at in range(len(whole) + 1):
        sent = events_of(Splice(view()).attempt(whole[:at]).cut().attempt(whole).close().sent)
        final = sent[-1]["response"]["output"]
        done = [event["item"] for event in sent if event["type"] == "response.output_item.done"]
        assert sorted(map(json.dumps, done)) == sorted(map(json.dumps, final)), at
        assert [item["arguments"] for item in final if "arguments" in item] == [
            item["arguments"] for item in OUTPUT[2:]
        ]
        assert [without(item, "id") for item in final[-4:-2]] == [without(item, "id") for item in OUTPUT[:2]]


@pytest.mark.parametrize(
    ("item", "held"),
    [
        ({"type": "local_shell_call", "action": {"command": ["ls"]}}, True),
        ({"type": "shell_call", "action": {"commands": ["ls"]}}, True),
        ({"type": "apply_patch_call", "operation": {"path": "a"}}, True),
        ({"type": "computer_call", "action": {"type": "wait"}}, True),
        ({"type": "shell_call", "action": {}, "environment": {"type": "container_reference"}}, False),
        ({"type": "web_search_call"}, False),
        ({"type": "code_interpreter_call"}, False),
    ],
)
def test_only_calls_that_the_client_runs_are_held(item, held):
    splice = Splice(view()).attempt(frames(response_of([item | {"id": "x_1", "call_id": "c"}])))
    assert bool(splice.held) is held
    assert splice.reader.reply().message.calls == view([item | {"call_id": "c"}]).messages[0].calls


def test_a_cut_reasoning_item_has_no_encrypted_content():
    whole = frames(response_of([hidden_reasoning("Again and again.", "rs_1", "sealed")]))
    sent = Splice(view()).attempt(whole[:5]).halt().sent
    cut = events_of(sent)[-1]["response"]["output"][0]
    assert cut == hidden_reasoning("Again and again.", "rs_1") | {"status": "incomplete"}


def test_a_cut_closes_an_open_think_tag():
    whole = frames(response_of([message("<think>Again and again.", "msg_1")]))
    splice = Splice(view()).attempt(whole[:5]).halt("Stopped.")
    assert accept("responses", splice.sent).text == "<think>Again and again.</think>Stopped."
    assert (splice.writer.delivered().reasoning, splice.writer.delivered().text) == (
        "Again and again.",
        "Stopped.",
    )


def test_the_length_ending_is_incomplete():
    whole = frames(response_of([message('{"a": [1, 1', "msg_1")]))
    sent = Splice(view(text={"format": {"type": "json_object"}})).attempt(whole[:5]).halt("", "length").sent
    check_framing("responses", sent, b"")
    last = events_of(sent)[-1]
    assert last["type"] == "response.incomplete"
    assert last["response"]["incomplete_details"] == {"reason": "max_output_tokens"}
    assert last["response"]["output"][0]["content"][0]["text"] == '{"a": [1, 1'


def test_a_failure_in_a_later_attempt_keeps_the_response_id():
    first, failed = response_of(OUTPUT[:1]), response_of([]) | {"status": "failed", "error": {"code": "x"}}
    splice = Splice(view()).attempt(frames(first)[:5]).cut().attempt(frames(failed))
    last = events_of(splice.sent)[-1]
    assert (last["type"], last["response"]["id"]) == ("response.failed", first["id"])
    assert [event["sequence_number"] for event in events_of(splice.sent)] == list(range(9))


def test_a_keepalive_before_any_event_is_a_comment():
    splice = Splice(view()).keepalive()
    assert events_of(splice.sent) == []
    assert accept("responses", splice.attempt(list(map(frame, STANDARD))).release().sent).calls == [
        "bash",
        "bash",
    ]


@pytest.mark.parametrize(("info", "code"), [(CLOSING.info, "invalid_prompt"), (None, "server_error")])
def test_only_a_fault_is_an_error_that_codex_retries(info, code):
    _, error, failed = events_of(view().writer().fail("our_code", "Why.", info))
    assert (error["code"], error["error"]["code"]) == ("our_code", "our_code")
    assert failed["response"]["error"] == {"code": code, "message": "Why."}


@pytest.mark.parametrize(
    ("status", "details", "truncated"),
    [
        ("completed", {}, False),
        ("incomplete", None, True),
        ("incomplete", {"reason": "max_output_tokens"}, True),
        ("incomplete", {"reason": "content_filter"}, False),
    ],
)
def test_the_token_limit_is_told_from_other_endings(status, details, truncated):
    response = response_of(OUTPUT) | {"status": status, "incomplete_details": details}
    assert Splice(view()).attempt(frames(response)).reader.reply().truncated is truncated
    assert view().whole(json.dumps(response).encode()).replies[0].truncated is truncated


def test_an_error_about_an_item_is_still_an_error():
    reader = Splice(view()).attempt(list(map(frame, STANDARD[:5]))).reader
    assert reader.read(frame({"type": "error", "output_index": 0, "message": "Overloaded."})).failed


def test_reasoning_that_was_never_streamed_is_not_added_after_the_answer():
    response = response_of(OUTPUT[1:2])
    last = frame({"type": "response.completed", "response": response | {"output": OUTPUT[:2]}})
    sent = Splice(view()).attempt([]).cut().attempt([*frames(response)[:-1], last]).close().sent
    assert events_of(sent)[-1]["response"]["output"] == OUTPUT[1:2]
