"""How a request is read."""

from dataclasses import replace

import pytest

from loopbreak.dialects.base import Unreadable
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.registry import route_of
from loopbreak_detectors import Call, Message
from tests.dialects.responses.support import call, hidden_reasoning, message, rendered, result, user, view

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
TOOLS = {"type": "additional_tools", "role": "developer", "tools": []}


def test_instructions_and_a_string_are_two_messages():
    assert view("Hi.", instructions="Be brief.").messages == [
        Message("system", "Be brief."),
        Message("user", "Hi."),
    ]
    assert view(prompt={"id": "pmpt_1"}, instructions=None).messages == []


def test_the_items_of_a_turn_are_one_message():
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    turn = [
        hidden_reasoning("Look. ", "rs_1"),
        search,
        message("<think>Hm.</think>One. "),
        TOOLS,
        message("Two."),
    ]
    history = [
        TOOLS,
        user("Go."),
        *turn,
        call("a"),
        call("b"),
        result("a", "1"),
        result("b", "2"),
        message("Done."),
    ]
    messages = view(history).messages
    assert len(messages[1].provider_calls) == 1
    assert [replace(each, provider_calls=()) for each in messages] == [
        Message("user", "Go."),
        Message("assistant", "One. Two.", "Look. Hm.", (Call("bash", "{}", "a"), Call("bash", "{}", "b"))),
        Message("tool", "1", call_id="a"),
        Message("tool", "2", call_id="b"),
        Message("assistant", "Done."),
    ]


def failed(text):
    return [{"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 2}}]


@pytest.mark.parametrize(
    ("item", "output", "expected", "text", "is_error"),
    [
        (
            {"type": "custom_tool_call", "name": "exec", "input": "run()"},
            {"output": [{"type": "input_text", "text": "a"}, {"type": "input_text", "text": "b"}]},
            ("exec", "run()"),
            "ab",
            False,
        ),
        (
            call("", name="sleep") | {"namespace": "clock"},
            {"output": "ok"},
            ("clock.sleep", "{}"),
            "ok",
            False,
        ),
        (
            {"type": "local_shell_call", "action": {"command": ["ls"]}},
            {"output": "x"},
            ("local_shell", '{"command":["ls"]}'),
            "x",
            False,
        ),
        (
            {"type": "shell_call", "action": {"commands": ["ls"]}, "environment": {"type": "local"}},
            {"output": failed("no")},
            ("shell", '{"commands":["ls"]}'),
            "no",
            True,
        ),
        (
            {"type": "apply_patch_call", "operation": {"path": "a"}},
            {"status": "failed", "output": "no match"},
            ("apply_patch", '{"path":"a"}'),
            "no match",
            True,
        ),
        (
            {"type": "computer_call", "actions": [{"type": "wait"}]},
            {"output": {"type": "computer_screenshot", "image_url": "data:"}},
            ("computer", '[{"type":"wait"}]'),
            "",
            False,
        ),
    ],
    ids=lambda value: value.get("type") if isinstance(value, dict) else "",
)
def test_each_call_that_a_client_runs_is_read_with_its_result(item, output, expected, text, is_error):
    answer = {"type": f"{item['type']}_output", "call_id": "c"} | output
    turn, tool = view([item | {"call_id": "c"}, answer]).messages
    assert turn.calls == (Call(*expected, "c"),)
    assert (tool.role, tool.call_id, tool.text, tool.is_error) == ("tool", "c", text, is_error)


def test_a_shell_at_the_provider_stays_inside_the_turn():
    shell = {
        "type": "shell_call",
        "call_id": "c",
        "action": {},
        "environment": {"type": "container_reference"},
    }
    output = {"type": "shell_call_output", "call_id": "c", "output": failed("no")}
    (turn,) = view([message("A"), shell, output, message("B")]).messages
    assert (turn.text, turn.calls, len(turn.provider_calls)) == ("AB", (), 1)


def test_images_tell_results_apart():
    other = IMAGE | {"image_url": "data:image/png;base64,BBBB"}
    first, same, second = view([result("a", [IMAGE]), result("b", [IMAGE]), result("c", [other])]).messages
    assert first.media == same.media != second.media


def test_the_next_turn_gets_the_same_objects():
    cache = MessageCache(1 << 20)
    history = [user("Go."), hidden_reasoning("Hm.", "rs_1"), message("On it."), call("a"), result("a", "1")]
    before = view(history, cache, instructions="Be brief.").messages
    after = view(
        [*history, message("On it."), call("b"), result("b", "1")], cache, instructions="Be brief."
    ).messages
    assert [id(each) for each in after[:4]] == [id(each) for each in before]


def test_a_lone_surrogate_is_text():
    assert view([user("a\ud83d"), message("b\ud83d")]).messages[1].text == "b\ud83d"


@pytest.mark.parametrize("input", [5, {"role": "user"}, ["text"], [{"type": 5}]])
def test_other_input_is_unreadable(input):
    with pytest.raises(Unreadable):
        view(input)


@pytest.mark.parametrize(
    ("input", "fields", "linkable", "can_retry"),
    [
        ("Go.", {}, True, True),
        ("Go.", {"store": False}, False, True),
        ([user("Go."), message("Done."), user("More.")], {}, False, True),
        ([message("Done."), user("More.")], {"previous_response_id": "resp_1"}, True, True),
        ("Go.", {"previous_response_id": "resp_1", "store": False}, False, True),
        ("Go.", {"conversation": {"id": "conv_1"}}, False, False),
        ("Go.", {"background": True}, True, False),
    ],
)
def test_where_state_lives(input, fields, linkable, can_retry):
    request = view(input, **fields)
    assert (request.linkable, request.can_retry) == (linkable, can_retry)
    assert request.previous == fields.get("previous_response_id", "")


@pytest.mark.parametrize(
    ("choice", "forced"),
    [
        ("auto", False),
        ("required", True),
        ({"type": "custom", "name": "exec"}, True),
        ({"type": "web_search"}, False),
        ({"type": "allowed_tools", "mode": "auto"}, False),
        ({"type": "allowed_tools", "mode": "required"}, True),
    ],
)
def test_a_forced_tool(choice, forced):
    assert view("Go.", tool_choice=choice).forced_tool is forced


@pytest.mark.parametrize(
    ("fields", "changed"),
    [
        ({}, {}),
        ({"temperature": 0}, {"temperature": 0.7}),
        ({"temperature": 1}, {"temperature": 1}),
        ({"presence_penalty": 0}, {"presence_penalty": 0.6}),
    ],
)
def test_a_retry_changes_only_sampling_that_the_server_takes(fields, changed):
    body = rendered(view("Go.", **fields), sampling={"temperature": 0.7, "presence_penalty": 0.6})
    assert body == {"model": "m", "input": "Go."} | fields | changed


@pytest.mark.parametrize(
    ("fields", "taken"),
    [
        ({"model": "gpt-5.5"}, False),
        ({"model": "gpt-5.5", "reasoning": {"effort": "none"}}, True),
        ({"model": "gpt-oss-20b"}, True),
    ],
)
def test_a_reasoning_model_of_openai_gets_no_temperature(fields, taken):
    assert ("temperature" in rendered(view("Go.", **fields), sampling={"temperature": 1.2})) == taken


@pytest.mark.parametrize(
    ("path", "replies"),
    [("/openai/v1/responses", True), ("/v1/responses/input_tokens", False), ("/v1/responses/compact", False)],
)
def test_routes(path, replies):
    dialect, work = route_of(path)
    assert (dialect.name, work == "reply") == ("responses", replies)
    assert route_of("/v1/responses/resp_1/cancel") is None
