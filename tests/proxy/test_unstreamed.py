"""A client that does not stream: its loops are cut early too, and it is told what was done."""

import json

import pytest

from tests.proxy.helpers import HELLO, post
from tests.support.formats import chat, messages, responses
from tests.support.upstream import LOOP, Say, refusal

WHOLE = HELLO | {"stream": False}
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {}}}]


def asking(text, **fields):
    return WHOLE | {"messages": [{"role": "user", "content": text}]} | fields


def streamed(upstream):
    return bool(upstream.asked[-1].json.get("stream"))


def test_a_model_that_always_loops_generates_a_fraction_of_what_it_would_alone(upstream, proxy):
    """Four characters are a token, and a stream is written only as far as the proxy reads it."""
    upstream.play(Say((LOOP * 2)[:16_000], truncated=True, delta=64))
    replies = [post(proxy, asking(f"Question {n}.")).json() for n in range(20)]
    assert [asked.json["stream"] for asked in upstream.asked] == [False] + [True] * 59
    read = sum(reply["loopbreak"]["usage"]["output_tokens"] for reply in replies)
    assert 4000 + read <= 0.4 * 20 * 4000
    assert {reply["choices"][0]["finish_reason"] for reply in replies} == {"length"}


def test_after_a_loop_only_that_tenant_and_model_are_streamed_and_not_for_long(upstream, proxy, monkeypatch):
    upstream.play(Say(LOOP), Say("Fine."))
    post(proxy, WHOLE)
    for body, headers, expected in (
        (asking("Next."), {}, True),
        (asking("Next.", model="other"), {}, False),
        (asking("Next."), {"authorization": "Bearer another"}, False),
        (asking("Next.", tools=TOOLS), {}, False),
        (asking("Next.", n=2), {}, False),
        (asking("Next.", prompt_logprobs=1), {}, False),
    ):
        response = post(proxy, body, headers=headers)
        assert streamed(upstream) == expected, body
        assert expected or upstream.asked[-1].body == response.request.content
        assert response.headers["content-type"] == "application/json"
        assert response.json()["choices"][0]["message"]["content"] == "Fine."
        assert "x-loopbreak-action" not in response.headers and "loopbreak" not in response.json()
    monkeypatch.setattr("loopbreak.policy.release.RECENT", 0)
    post(proxy, asking("Later."))
    assert not streamed(upstream)


@pytest.mark.parametrize("api", [chat, messages, responses], ids=["chat", "messages", "responses"])
def test_calls_are_rebuilt_in_the_conversation_that_looped(upstream, proxy, api):
    tools = [{"type": "function", "name": "bash", "function": {"name": "bash"}}]
    upstream.play(Say(LOOP), Say("Looking.", "Hm.", [("bash", {"command": "ls"})]), Say("Done.", "Good."))
    agent = api.Agent(proxy.url, stream=False, tools=tools).turn()
    assert (agent.text, agent.reasoning, json.loads(agent.calls[0][2])) == (
        "Looking.",
        "Hm.",
        {"command": "ls"},
    )
    agent.answer("a.txt")
    assert agent.turn().text == "Done." and streamed(upstream) and not upstream.problems


@pytest.mark.parametrize(("setting", "expected"), [("never", [False] * 3), ("always", [True] * 3)])
def test_the_setting_decides(upstream, start, setting, expected):
    upstream.play(Say(LOOP), Say("Fine."))
    proxy = start(stream_upstream=setting)
    assert [post(proxy, WHOLE).json()["choices"][0]["message"]["content"] for _ in "12"] == ["Fine."] * 2
    assert [asked.json["stream"] for asked in upstream.asked] == expected


def test_an_upstream_that_will_not_stream_gets_the_clients_own_request(upstream, start):
    upstream.play(lambda asked: refusal(400, "unverified") if asked.json["stream"] else Say("Fine."))
    response = post(start(stream_upstream="always"), WHOLE)
    assert response.status_code == 200 and upstream.asked[-1].body == response.request.content


def test_a_whole_reply_says_what_was_done_and_what_changed(upstream, start):
    proxy = start(fallback={"model": "big"})
    upstream.play(Say(LOOP), Say("Fine."))
    response = post(proxy, WHOLE | {"temperature": 0, "seed": 7})
    info, sent = response.json()["loopbreak"], upstream.asked[-1].json
    assert response.headers["x-loopbreak-action"] == "resume" and "model" not in info
    assert info["sampling"].items() <= sent.items() and sent["temperature"] > 0 and sent["seed"] != 7
    assert {"temperature", "seed"} <= set(info["sampling"])

    upstream.play(Say(LOOP), Say(LOOP), Say("Fine."))
    response = post(proxy, asking("Again."))
    assert (response.headers["x-loopbreak-action"], response.json()["loopbreak"]["model"]) == (
        "switch",
        "big",
    )


def test_a_reply_that_left_its_repetition_and_finished_is_delivered(upstream, proxy):
    upstream.play(Say(LOOP + "In the end, the port was wrong."))
    assert post(proxy, WHOLE).json()["choices"][0]["message"]["content"].endswith("the port was wrong.")
    assert len(upstream.asked) == 1
