"""What a budget does to a conversation."""

import json
import time

import pytest

from tests.admin.helpers import api as admin
from tests.budget.helpers import LONG, ask, statuses, work, works
from tests.proxy.helpers import post
from tests.support.apis import both_forms, each_api
from tests.support.formats import chat, responses
from tests.support.upstream import LOOP, Raw, Say, eventually, refusal


def agent_of(api, proxy, **fields):
    return api.Agent(proxy.url, **({"store": False} if api is responses else {}) | fields)


@pytest.mark.sampled
@each_api
@both_forms
def test_one_note_near_the_limit_then_a_halt_and_no_more_calls(upstream, start, api, stream):
    upstream.play(works())
    proxy = start(budget={"tokens": 1100})
    agent = agent_of(api, proxy, stream=stream)
    assert work(agent) == 10
    assert [each.body.count(b"nearly spent") for each in upstream.asked] == [0] * 8 + [1] * 2
    assert "has used 1,100 of 1,100 tokens" in (agent.text if stream else agent.info["reason"])
    assert agent.error == "budget_exceeded"
    assert agent.info["budget"] == {
        "setting": "budget.tokens",
        "used": 1100,
        "limit": 1100,
        "estimated": False,
    }
    agent.tell("Go on.")
    assert agent.turn().error == "budget_exceeded" and agent.info["budget"]["used"] == 1100
    assert len(upstream.asked) == 10 and not upstream.problems
    assert [(each["rule"], each["action"]) for each in proxy.events(2)] == [
        ("budget", "advise"),
        ("budget", "halt"),
    ]
    stats = proxy.stats()
    assert (stats["tokens_spent"], stats["tokens_estimated"]) == ({"input": 1000, "output": 100}, 0)
    assert not stats["internal_errors"]


@each_api
def test_a_stream_that_crosses_the_limit_ends_validly(upstream, start, api):
    upstream.play(Say(LONG, delta=40))
    agent = agent_of(api, start(budget={"tokens": 1000})).turn()
    text, reason = agent.text.split("\n\n[loopbreak]")
    assert agent.error and LONG.startswith(text) and 4000 <= len(text) <= 4400 and "budget" in reason
    assert agent.info["budget"]["estimated"] and len(upstream.asked) == 1


def test_an_agent_is_told_why_and_gets_no_half_call(upstream, start):
    upstream.play(Say("Writing.", calls=[("write", {"text": LONG})], delta=40))
    tools = [{"type": "function", "function": {"name": "write", "strict": True}}]
    agent = chat.Agent(start(budget={"tokens": 1000}).url, tools=tools).turn()
    assert not agent.calls and agent.text.startswith("Writing.") and "about 1," in agent.text


def test_a_request_that_we_stream_for_its_client_is_ended_too(upstream, start):
    upstream.play(Say(LONG, delta=40))
    agent = chat.Agent(start(budget={"tokens": 1000}, stream_upstream="always").url, stream=False).turn()
    assert agent.error and LONG.startswith(agent.info["text"]) and 4000 <= len(agent.info["text"]) <= 4400


@pytest.mark.parametrize("budget", [{}, {"tokens": 10**6}], ids=["none", "set"])
def test_usage_after_the_finish_is_counted_and_no_byte_changes(upstream, start, budget):
    frames = [chat.chunk({"content": "Hi."}), chat.chunk({}, "stop"), chat.chunk(None, usage=chat.USAGE)]
    upstream.play(Raw([*frames[:2], 0.05, frames[2][:30], 0.05, frames[2][30:], b"data: [DONE]\n\n"]))
    body = b'{"model": "m",  "stream": true, "stream_options": {"include_usage": true}, "messages": []}'
    proxy = start(budget=budget)
    assert (
        post(proxy, body).content == b"".join(frames) + b"data: [DONE]\n\n" and upstream.asked[0].body == body
    )
    assert proxy.stats()["tokens_spent"] == {"input": 100, "output": 10}


def test_with_no_usage_the_tokens_are_estimated(upstream, proxy):
    upstream.play(Say("Привет, мир! " * 4))
    ask(proxy, stream=True)
    spent, stats = {"input": -(-len(upstream.asked[0].body) // 4), "output": 22}, proxy.stats()
    assert (stats["tokens_spent"], stats["tokens_estimated"]) == (spent, sum(spent.values()))


def test_every_attempt_counts_and_a_spent_budget_allows_no_retry(upstream, start):
    upstream.play(Say(LOOP))
    proxy = start(budget={"requests": 2})
    info = ask(proxy).json()["loopbreak"]
    assert (info["action"], info["attempts"], ask(proxy).status_code, len(upstream.asked)) == (
        "halt",
        2,
        400,
        2,
    )
    assert list(proxy.stats()["tokens_spent"].values()) == list(info["usage"].values())[:2]


def test_a_refused_call_costs_no_tokens(upstream, start):
    upstream.play(refusal(429), refusal(429), Say("Hi."))
    assert statuses(start(budget={"tokens": 10}), 4) == [429, 429, 200, 400]


def test_idle_time_is_free_and_a_stalled_stream_is_not(upstream, start):
    upstream.play(Say("Hi."), Say("Hi."), Raw([chat.chunk({"content": "Let me"}), 600]))
    proxy = start(budget={"seconds": 3})
    ask(proxy)
    time.sleep(3)
    assert ask(proxy).status_code == 200
    assert '"setting":"budget.seconds"' in ask(proxy, stream=True).text and ask(proxy).status_code == 400


def test_strangers_and_reruns_share_nothing(upstream, start):
    proxy = start(budget={"requests": 3}, halt="stop")
    for _ in range(2):
        agent, texts = chat.Agent(proxy.url), []
        for _ in range(4):
            texts.append(agent.turn().text)
            agent.tell("And now?")
        assert texts[:3] == ["Hello."] * 3 and "3 of 3 requests" in texts[3]


def test_a_chain_of_responses_is_one_conversation(upstream, start):
    upstream.play(works())
    agent = responses.Agent(start(budget={"requests": 3}).url, chain=True)
    assert work(agent) == 3 and agent.error and "3 of 3 requests" in agent.text


def test_a_session_holds_through_compaction_and_covers_its_sub_agents(upstream, start):
    proxy = start(budget={"requests": 2})
    assert ask(proxy, messages=[{"role": "user", "content": "A summary."}]).status_code == 200
    assert ask(proxy, headers={"thread-id": "sub"}).status_code == 200
    refused = ask(proxy)
    assert (refused.json()["error"]["code"], refused.headers["x-should-retry"]) == (
        "budget_exceeded",
        "false",
    )
    assert [ask(proxy, "other").status_code, ask(proxy, key="key-2").status_code] == [200, 200]


@pytest.mark.parametrize("session", [True, False])
def test_the_operator_can_raise_it_or_reset_it(upstream, start, session):
    upstream.play(works())
    proxy = start(budget={"requests": 2})
    agent = chat.Agent(proxy.url, extra_headers={"x-loopbreak-session": "s"} if session else {})
    assert work(agent) == 2
    conversation = proxy.events(1)[-1]["conversation"]
    for route, fields, turns in (("set", {"assignments": ["budget.requests=5"]}, 3), ("reset", {}, 5)):
        admin(proxy, f"/{route}", {"conversation": conversation} | fields)
        agent.tell("Go on.")
        assert work(agent) == turns
    assert not upstream.problems


def test_it_holds_under_a_pause(upstream, start):
    upstream.play(Say(LOOP))
    proxy = start(budget={"requests": 1})
    admin(proxy, "/pause", {})
    assert ask(proxy).json()["choices"][0]["message"]["content"] == LOOP and ask(proxy).status_code == 400


@pytest.mark.parametrize("paused", [False, True])
def test_watch_mode_only_records_it(upstream, start, paused):
    upstream.play(works())
    proxy = start(budget={"requests": 5}, mode="watch")
    if paused:
        admin(proxy, "/pause", {})
    assert work(chat.Agent(proxy.url), 9) == 9
    eventually(lambda: [each["would"] for each in proxy.events()] == ["advise", "halt"])
    assert "budget" not in json.dumps(upstream.asked[-1].json)


def test_a_held_reply_is_delivered_as_far_as_it_was_paid_for(upstream, start):
    upstream.play(Say(LONG, delta=40))
    agent = chat.Agent(start(budget={"tokens": 1000}, hold="reply").url).turn()
    assert agent.error and agent.text.startswith(LONG[:4000])


def test_each_of_several_choices_is_ended(upstream, start):
    pieces = Say(delta=40).split(LONG)
    upstream.play(Raw([chat.chunk({"content": each}, index=at) for each in pieces for at in (0, 1)]))
    lines = ask(start(budget={"tokens": 1000}), stream=True, n=2).text.splitlines()
    *chunks, last = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    finishes = {each["index"]: each["finish_reason"] for chunk in chunks for each in chunk["choices"]}
    assert finishes == {0: "length", 1: None} and last["error"]["code"] == "budget_exceeded"


def test_a_chain_goes_on_from_a_halted_stream_once_the_limit_is_raised(upstream, start):
    upstream.play(Say(LONG, delta=40), Say("The rest."))
    proxy = start(budget={"tokens": 1000})
    agent = responses.Agent(proxy.url, chain=True).turn()
    admin(proxy, "/set", {"assignments": ["budget.tokens=9000"]})
    agent.tell("Go on.")
    assert agent.turn().text == "The rest." and not upstream.problems


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/completions", {"model": "m", "prompt": "Hi."}),
        ("/api/generate", {"model": "m", "prompt": "Hi.", "stream": False}),
        ("/v1beta/models/m:streamGenerateContent", {"contents": [{"parts": [{"text": "Hi."}]}]}),
    ],
)
def test_our_own_reply_fits_the_rarer_forms_too(upstream, start, path, body):
    proxy = start(run_budget={"requests": 1}, halt="stop")
    ask(proxy)
    halted = post(proxy, body, path)
    assert halted.status_code == 200 and "1 of 1 requests" in json.dumps(halted.json())
    assert len(upstream.asked) == 1 and not proxy.stats()["internal_errors"]
