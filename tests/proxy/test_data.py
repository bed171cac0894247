"""Good data reaches a client whatever its neighbours did, and a call's records outlast a retry."""

import json

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.proxy.helpers import HELLO, post
from tests.support.data import FEE, FORMS, GOODS, cut_off
from tests.support.formats import chat, messages, responses
from tests.support.upstream import LOOP, Raw, Say

SAVE = {"type": "object", "properties": {"items": {"type": "array", "items": {"required": ["name"]}}}}
TOOLS = {
    chat: [{"type": "function", "function": {"name": "save", "parameters": SAVE}}],
    messages: [{"name": "save", "input_schema": SAVE}],
    responses: [{"type": "function", "name": "save", "parameters": SAVE}],
}
FORCED = {chat: "required", messages: {"type": "any"}, responses: "required"}


def asking(text, **fields):
    return HELLO | {"stream": False, "messages": [{"role": "user", "content": text}]} | fields


def text_of(response):
    if response.headers["content-type"] == "application/json":
        return response.json()["choices"][0]["message"]["content"]
    chunks = [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]
    return "".join(each["delta"].get("content") or "" for chunk in chunks for each in chunk["choices"])


@pytest.mark.slow
@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    form=st.sampled_from(list(FORMS)),
    runs=st.lists(st.tuples(st.sampled_from([FEE, *GOODS]), st.integers(1, 400)), min_size=1, max_size=4),
    with_ids=st.booleans(),
    stream=st.booleans(),
    key=st.uuids(),
)
def test_good_data_is_the_same_before_and_after_a_neighbours_loop(
    upstream, proxy, form, runs, with_ids, stream, key
):
    records = [record for record, count in runs for _ in range(count)]
    records = [{"id": at} | each for at, each in enumerate(records)] if with_ids else records
    good, headers = FORMS[form](records), {"authorization": f"Bearer {key}"}
    request = asking("\n".join(f"{at * 7919:x}" for at in range(len(records))), stream=stream)
    for neighbour_loops in (False, True):
        if neighbour_loops:
            upstream.play(Say(LOOP, truncated=True, delta=256), Say("Fine."))
            assert "loopbreak" in post(proxy, asking("A blurred scan."), headers=headers).json()
        upstream.play(Say(good, delta=48), Say("A retry."))
        response = post(proxy, request, headers=headers)
        assert text_of(response) == good and b"loopbreak" not in response.content
        assert upstream.asked[-1].json["stream"] or not neighbour_loops


def test_a_short_loop_that_ends_by_itself_is_the_same_after_a_neighbours_loop(upstream, proxy):
    text = "The cat sat on the mat again. " * 100 + "Then it left, and nobody has seen it since."
    upstream.play(Say(LOOP, truncated=True), Say("Fine."), Say(text), Say("A retry."))
    post(proxy, asking("First."))
    assert text_of(post(proxy, asking("Second."))) == text and upstream.asked[-1].json["stream"]


@pytest.mark.parametrize("tools", [{}, {"tools": TOOLS[chat]}], ids=["text", "tools"])
def test_a_client_that_times_out_has_its_next_request_streamed(upstream, proxy, tools):
    upstream.play(Raw([b"{}"], wait=5), Say("Fine."))
    with pytest.raises(httpx.TimeoutException):
        httpx.post(proxy.url + "/chat/completions", json=asking("Page one.", **tools), timeout=1)
    response = httpx.post(proxy.url + "/chat/completions", json=asking("Page two.", **tools))
    assert text_of(response) == "Fine."
    assert [asked.json["stream"] for asked in upstream.asked] == [False, True]


def saving(records, form=None):
    return {"text": FORMS[form](records)} if form else {"items": records}


@pytest.mark.sampled
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("form", [None, "CSV", "indented JSON"])
@pytest.mark.parametrize("api", TOOLS, ids=["chat", "messages", "responses"])
def test_a_forced_call_is_mended_only_by_one_that_keeps_its_records(upstream, proxy, api, form, stream):
    endless, right = json.dumps(saving(GOODS + [FEE] * 500, form)), saving([*GOODS, FEE], form)
    upstream.play(
        Say(
            calls=[("save", cut_off(endless) if stream or api is not messages else endless)],
            truncated=True,
            delta=256,
        ),
        Say(calls=[("save", saving([*GOODS[1:], FEE], form))]),
        Say(calls=[("save", right)]),
    )
    agent = api.Agent(proxy.url, stream=stream, tools=TOOLS[api], tool_choice=FORCED[api]).turn()
    assert [json.loads(arguments) for _, _, arguments in agent.calls] == [right]


def test_a_retried_call_must_be_valid_against_its_tool(upstream, proxy):
    endless, right = cut_off(json.dumps(saving([FEE] * 500))), saving([FEE])
    calls = [Say(calls=[("save", each)]) for each in (saving([FEE, {"quantity": 1}]), right)]
    upstream.play(Say(calls=[("save", endless)], truncated=True, delta=256), *calls)
    assert json.loads(chat.Agent(proxy.url, tools=TOOLS[chat]).turn().calls[0][2]) == right


def test_an_agent_may_take_another_way_after_its_rows_loop(upstream, proxy):
    endless, script = cut_off(json.dumps(saving([FEE] * 500, "CSV"))), {"text": "print(rows)"}
    upstream.play(Say(calls=[("save", endless)], truncated=True, delta=256), Say(calls=[("save", script)]))
    assert json.loads(chat.Agent(proxy.url, tools=TOOLS[chat]).turn().calls[0][2]) == script


ANY_NAME = {"properties": {"name": {"type": "string"}}}
UNCHECKABLE = {
    "too large": ANY_NAME | {"description": "Long. " * 200_000},
    "too much work": {"allOf": [ANY_NAME] * 20_000},
    "another document": {"$ref": "item.json"},
    "a pattern that looks back": {"properties": {"name": {"pattern": "(?<!Dis)count"}}},
    "unevaluated": ANY_NAME | {"unevaluatedProperties": False},
}


@pytest.mark.sampled
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("case", [None, *UNCHECKABLE])
def test_a_retry_counts_only_if_its_schema_could_be_checked(upstream, proxy, case, stream):
    schema = {"properties": {"items": {"items": UNCHECKABLE.get(case, ANY_NAME)}}}
    endless, retry = cut_off(json.dumps(saving(GOODS + [FEE] * 500))), json.dumps(saving([*GOODS, FEE]))
    upstream.play(Say(endless, truncated=True), Say(retry), Say(retry))
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    response = post(proxy, asking("Extract it.", stream=stream, response_format=wanted))
    assert text_of(response) == (retry.removesuffix("]}") if case else retry)
    assert ('"length"' in response.text) == bool(case)

    again = Say(calls=[("save", retry)])
    upstream.play(Say(calls=[("save", endless)], truncated=True, delta=256), again, again)
    tools = [{"type": "function", "function": {"name": "save", "parameters": schema}}]
    agent = chat.Agent(proxy.url, stream=stream, tools=tools, tool_choice="required").turn()
    assert [arguments for _, _, arguments in agent.calls] == ([] if case else [retry])


@pytest.mark.parametrize("keeps", [True, False])
@pytest.mark.parametrize("stream", [True, False])
def test_rows_in_a_custom_tools_text_are_mended_only_by_a_call_that_keeps_them(
    upstream, proxy, stream, keeps
):
    good, last = "name,fee,kind\nAnn,12.50,bus\nBob,7.25,tram\n", "Cid,3.10,ferry\n"
    retry = (good if keeps else good.replace("7.25", "9.99")) + last
    upstream.play(Say(calls=[("save", good + last * 900)], truncated=True), Say(calls=[("save", retry)]))
    body = {"model": "m", "stream": stream, "input": "Save the fares as CSV."}
    answer = post(proxy, body | {"tools": [{"type": "custom", "name": "save"}]}, "/v1/responses").text
    assert len(upstream.asked) > 1
    assert ("7.25" in answer, "9.99" in answer) == (keeps, False)
