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
    "turn10toolcall10",
    "Turn3Call2",
    "run2024step17call3",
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
    in_session = history(SAMPLE, "s1").anchors
    assert in_session.keys[-1] == "h:8e95c31d450fc871f336"
    assert [in_session.for_message(index)[1] for index in (1, 4, 5, 6)] == [
        "s:e8bc163c82eee1873328ca514b9ac2dab92066850",
        "s:e8bc163c82eee1873328dffc85836b3626b4b4ee8d1087430",
        "s:e8bc163c82eee1873328b68c1b4ddce15308a774dffc85830",
        "s:e8bc163c82eee187332865f140da6b4d70c371fbdffc85830",
    ]


@pytest.mark.parametrize("session", ["", "s1"])
def test_only_a_random_id_is_looked_up_under_the_name_of_its_step(session):
    anchors = history(SAMPLE, session).anchors.to_read()
    assert [index for key, index in anchors.items() if ":" not in key] == [2, 3]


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


@pytest.mark.parametrize("session", ["", "s1"])
def test_another_system_prompt_shares_only_the_anchors_of_random_ids(session):
    changed = [SYSTEM | {"content": "It is noon."}, *SAMPLE[1:]]
    shared = set(history(changed, session).anchors.keys) & set(history(SAMPLE, session).anchors.keys)
    assert sorted(key[:2] for key in shared) == ["", "r:", "r:"]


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
