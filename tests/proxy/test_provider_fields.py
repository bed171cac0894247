"""What providers demand back in a hidden exchange, and calls that are not plain function calls."""

import json

import pytest

from tests.proxy.helpers import HELLO, SAME, post, until
from tests.support.apis import both_forms
from tests.support.formats import messages, responses
from tests.support.upstream import LOOP, Raw, Say

CALL = [("fetch_status", {"job": "build"})]
PROGRAMS = {
    "messages": (messages, {}, {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}),
    "responses": (responses, {}, {"type": "program", "caller_id": "call_program1"}),
    "chained": (responses, {"chain": True}, {"type": "program", "caller_id": "call_program1"}),
}


@both_forms
@pytest.mark.parametrize(
    ("api", "fields"),
    [(messages, {"toolset_name": "browser"}), (responses, {"caller": {"type": "direct"}})],
    ids=["toolset_name", "caller"],
)
def test_our_result_has_the_fields_of_its_call(upstream, proxy, api, fields, stream):
    stuck = Say(calls=CALL, call_fields=fields)
    upstream.play(lambda asked: Say("Enough.") if b"Not executed" in asked.body else stuck)
    agent = until(api.Agent(proxy.url, stream=stream), "block")
    agent.tell("Go on.")
    assert agent.turn().text == "Enough." and not upstream.problems


@both_forms
def test_a_cut_message_keeps_its_phase(upstream, proxy, stream):
    upstream.play(*[Say(LOOP, phase="commentary")] * 2, Say("Done.", phase="final_answer"))
    assert responses.Agent(proxy.url, stream=stream).turn().text.endswith("Done.")
    assert b'"phase":"commentary"' in upstream.asked[-1].body and not upstream.problems


@pytest.mark.sampled
@both_forms
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_programs_calls_are_not_the_models_loop(upstream, proxy, name, stream):
    api, options, caller = PROGRAMS[name]
    upstream.play(Say(calls=CALL, call_fields={"caller": caller}))
    agent = api.Agent(proxy.url, stream=stream, **options)
    for _ in range(12):
        assert agent.turn().calls and not agent.info
        agent.answer(SAME)
    assert not any(b"[loopbreak]" in asked.body for asked in upstream.asked) and not upstream.problems


@pytest.mark.parametrize(
    ("item", "event"),
    [
        ({"type": "shell_call", "action": {"commands": []}}, "shell_call_command"),
        ({"type": "apply_patch_call", "operation": {"path": "a"}}, "apply_patch_call_operation_diff"),
    ],
    ids=["shell", "patch"],
)
def test_a_loop_in_the_deltas_of_a_built_in_call_is_cut(upstream, proxy, item, event):
    place = {"output_index": 0, "command_index": 0}
    events = [
        {"type": "response.created", "response": {"id": "resp_1", "output": []}},
        {"type": "response.output_item.added", **place, "item": item | {"id": "x_1", "call_id": "call_1"}},
        *({"type": f"response.{event}.delta", **place, "delta": each} for each in Say().split(LOOP * 3)),
    ]
    upstream.play(Raw([*(b"data: %b\n\n" % json.dumps(each).encode() for each in events), 60]), Say("Done."))
    body = post(proxy, {"model": "m", "stream": True, "input": HELLO["messages"]}, "/v1/responses").text
    assert "Done." in body and item["type"] not in body and not upstream.problems
