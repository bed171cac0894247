import json

import pytest

from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.registry import DIALECTS
from loopbreak.journal.history import History
from loopbreak.journal.identity import random_ids
from loopbreak_detectors import Call, Message

RANDOM = [
    "call_Xq3v9LmZp0RtY7bNc2KdW8sA",
    "toolu_01A09q90qw90lq917835lq9",
    "call_9f86d081884c7d659a2feaa0",
    "chatcmpl-tool-2c26b46b68ffc68ff99b453c1d304134",
    "550e8400-e29b-41d4-a716-446655440000",
    "D681PevKs",
]
COUNTED = [
    "",
    "call_3",
    "toolcall12",
    "turn3call2",
    "call0000000017",
    "call_1735000000123",
    "functions.listS3ObjectsV2:0",
]


@pytest.mark.parametrize("id", RANDOM + COUNTED)
def test_only_a_random_id_stands_alone(id):
    message = Message("assistant", calls=(Call("listS3ObjectsV2", "{}", id),))
    assert bool(random_ids(message)) == (id in RANDOM)


def history(messages, session="", **fields):
    body = json.dumps({"messages": messages} | fields).encode()
    return History(DIALECTS["chat"].request(body, MessageCache(0)), "chat", session)


def step(id, text=None):
    call = {"id": id, "type": "function", "function": {"name": "ls", "arguments": "{}"}}
    return [
        {"role": "assistant", "content": text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": "a"},
    ]


SYSTEM, TASK = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go."}
SAMPLE = [SYSTEM, TASK, *step(RANDOM[0]), *step("call_1"), {"role": "assistant", "content": "Done."}]


def test_anchors_are_a_stored_format():
    assert history(SAMPLE, tools=[{"name": "ls"}]).anchors.keys == [
        "",
        "h:2f918f7cea234347dd80",
        "r:8d108743121082d19e66",
        "r:0401f6acf066da207b57",
        "h:bb36b71b3f71e5cd2994",
        "h:82703527298f07c231c1",
        "h:adea16a3e0f07a7d4ed5",
    ]
    assert history(SAMPLE, "s1").anchors.keys == [
        "",
        "s:e8bc163c82eee1873328ca514b9ac2dab92066850",
        "r:8d108743121082d19e66",
        "r:0401f6acf066da207b57",
        "s:e8bc163c82eee1873328dffc85836b3626b4b4ee8d1087430",
        "s:e8bc163c82eee1873328b68c1b4ddce15308a774dffc85830",
        "s:e8bc163c82eee187332865f140da6b4d70c371fbdffc85830",
    ]


@pytest.mark.parametrize("session", ["", "s1"])
def test_no_format_1_anchor_is_written(session):
    whole = history(SAMPLE, session)
    written = {key for index in range(1, len(SAMPLE)) for key in whole.anchors.for_message(index)}
    old = set(whole.anchors_to_read()) - written - set(whole.anchors.spares())
    assert len(written) >= 6 and old >= set(whole.format_1_anchors[1:])


@pytest.mark.parametrize("session", ["", "s1"])
@pytest.mark.parametrize("index", [2, 4, 6])
def test_a_reply_comes_back_under_the_anchor_that_it_was_saved_under(session, index):
    later = history(SAMPLE, session)
    assert (
        history(SAMPLE[:index], session).anchors.for_reply(later.messages[index])[0]
        == later.anchors.keys[index]
    )


def test_an_id_that_comes_again_is_not_random():
    keys = history([TASK, *step(RANDOM[0]), *step(RANDOM[0])]).anchors.keys
    assert [key[:2] for key in keys] == ["h:", "r:", "r:", "h:", "h:"]


def test_with_a_session_the_system_prompt_may_change():
    changed = [SYSTEM | {"content": "It is noon."}, *SAMPLE[1:]]
    assert history(changed, "s1").anchors.keys == history(SAMPLE, "s1").anchors.keys
    assert history(changed).anchors.keys[-1] != history(SAMPLE).anchors.keys[-1]


def test_words_beside_a_call_and_a_speakers_name_tell_histories_apart():
    histories = [
        [TASK, *step("call_1")],
        [TASK, *step("call_1", "For Bob.")],
        [TASK | {"name": "bob"}, *step("call_1")],
    ]
    assert len({history(each).anchors.keys[-1] for each in histories}) == 3


def test_key_order_and_cache_marks_in_tools_do_not_count():
    tools = [[{"name": "ls", "strict": True}], [{"strict": True, "name": "ls", "cache_control": {}}]]
    assert len({history(SAMPLE, tools=each).anchors.keys[-1] for each in tools}) == 1
