"""What is counted as spent, saved and detected, against what the upstream was really asked."""

import time
from dataclasses import replace

import pytest

from tests.admin.helpers import STUCK, api, ask, client, conversations, stored_events, task, work
from tests.proxy.helpers import HELLO, post
from tests.support.apis import each_api
from tests.support.formats import chat
from tests.support.judge import verdict
from tests.support.redis import RedisServer, needs_redis
from tests.support.upstream import LOOP, Raw, Say, Upstream, eventually

ENDLESS = Say(LOOP * 20, pause=0.001)
"""It is still being written when it is cut."""
USAGE = {"stream_options": {"include_usage": True}}
"""The scripted upstream then reports 100 input and 10 output tokens."""
PRICES = {"m": {"input": 1000, "output": 5000}}


def report(proxy, since="1h"):
    return api(proxy, f"/report?since={since}")


def spent(proxy, calls):
    """The report, once it has that many upstream calls."""
    return eventually(lambda: (found := report(proxy))["upstream_calls"] >= calls and found)


def test_a_cut_saves_at_most_the_rest_of_the_limit_less_its_retry(start, upstream):
    proxy = start(prices=PRICES)
    upstream.play(ENDLESS, Say("Done."))
    usage = ask(proxy, max_tokens=32_000, **USAGE).info["usage"]
    [event], found, stats = stored_events(proxy, 1), spent(proxy, 2), proxy.stats()
    first = usage["output_tokens"] - 10
    assert stats["tokens_spent"] == found["tokens_spent"] == {"input": 200, "output": first + 10}
    assert stats["tokens_saved"] == found["tokens_saved"] == event["tokensSaved"] == 32_000 - first - 110
    uses = found["tokens_by_use"]
    assert uses == stats["tokens_by_use"] and sum(uses.values()) == 210 + first
    assert uses["retries"] == 110 and uses["loops"] == pytest.approx(first - len(LOOP) / 200 / 4, abs=2)
    assert found["cost"] == pytest.approx(0.2 + (first + 10) * 0.005) == sum(found["cost_by_use"].values())
    assert found["cost_by_use"]["loops"] == pytest.approx(uses["loops"] * 0.005)


@each_api
def test_a_reply_that_came_whole_saves_nothing(proxy, upstream, api):
    upstream.play(Say(LOOP[:1200], truncated=True), Say("Done."))
    assert api.Agent(proxy.url, stream=False).turn().info["action"] == "resume"
    assert proxy.events(1)[0]["tokensSaved"] == proxy.stats()["tokens_saved"] == 0
    assert proxy.stats()["tokens_by_use"]["retries"] > 0


def test_a_stream_whose_end_has_arrived_saves_nothing(proxy, upstream):
    def in_one_piece(asked):
        return Raw([b"".join(chat.events(Say(LOOP[:3000], delta=100), asked, {}))])

    upstream.play(in_one_piece, Say("Done."))
    assert ask(proxy, max_tokens=32_000).info["action"] == "resume"
    assert proxy.events(1)[0]["tokensSaved"] == 0


def test_a_retry_that_costs_more_than_the_cut_could_save_leaves_nothing(proxy, upstream):
    upstream.play(ENDLESS, Say("Done."))
    ask(proxy, "Fix it. " + " ".join(map(str, range(3000))), max_tokens=2000)
    assert proxy.events(1)[0]["tokensSaved"] == 0


def test_a_false_halt_takes_back_its_saving_once(proxy, upstream):
    upstream.play(ENDLESS)
    for _ in range(2):
        assert ask(proxy, max_tokens=60_000).info["action"] == "halt"
    events = stored_events(proxy, 6)
    assert 100_000 < proxy.stats()["tokens_saved"] == sum(each["tokensSaved"] for each in events) < 120_000
    for event in events[:2]:
        api(proxy, f"/events/{event['id']}/allow", {})
    stats, found = proxy.stats(), report(proxy)
    assert (stats["tokens_saved"], found["tokens_saved"], stats["false_alarms"]) == (0, 0, 6)
    assert (found["loops"]["total"], found["loops"]["false_alarms"], conversations(proxy)[0]["loops"]) == (
        0,
        6,
        0,
    )
    assert {(each["tokensSaved"], each["falseAlarm"]) for each in api(proxy, "/events")["events"]} == {
        (0, True)
    }


def test_blocked_calls_retries_and_the_judge_are_told_apart(start, upstream):
    with Upstream(verdict("stuck", "Read the config.")) as judge:
        proxy = start(judge={"model": "j", "upstream": "j"}, upstreams={"j": {"url": judge.url}})
        upstream.play(Say(calls=[("bash", {"command": "./deploy.sh"})]))
        assert work(proxy, task(), 20, **USAGE).info["action"] == "halt"
        found = spent(proxy, len(upstream.asked) + len(judge.asked))
    retries, uses = proxy.stats()["retries"], found["tokens_by_use"]
    assert judge.asked and uses["judge"] == 110 * len(judge.asked) == sum(
        found["by_model"]["j"]["tokens_spent"].values()
    )
    assert (uses["loops"], uses["retries"]) == (110, 110 * retries)
    assert uses["other"] == 110 * (len(upstream.asked) - retries - 1) and found["tokens_saved"] == 0


def test_a_cleared_error_is_no_detection(proxy, upstream):
    messages = task()
    for turn in range(5):
        call = ("edit", {"path": "a.py", "old": "x", "new": f"fix {'abcde'[turn]}"}), ("run_tests", {})
        upstream.play(Say(calls=list(call)))
        heard = ask(proxy, messages)
        results = ["Edited.", "3 passed" if turn == 4 else "Traceback\nKeyError: 'timeout' in load_config"]
        messages.append({"role": "assistant", "content": None, "tool_calls": heard.calls})
        messages += [
            {"role": "tool", "tool_call_id": each["id"], "content": result}
            for each, result in zip(heard.calls, results, strict=True)
        ]
    upstream.play(Say("Fixed."))
    ask(proxy, messages)
    eventually(lambda: proxy.stats()["notices"] == {"error_cleared": 1})
    events = eventually(lambda: (found := proxy.events())[-1]["kind"] == "error_cleared" and found)
    assert proxy.stats()["detections"]["total"] == len(events) - 1 > 0


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("settings", "fields", "say"),
    [
        ({}, {}, Say("First. " + LOOP)),
        ({}, {}, Say(reasoning=LOOP)),
        ({"hold": "reply"}, {}, Say(LOOP)),
        ({"retry": {"budget": 0}}, {}, Say(LOOP)),
        ({"retry": {"budget": 1}, "fallback": {"model": "big"}}, {}, Say(reasoning=LOOP)),
        ({"rules": {"output_loop": {"action": "advise"}}}, {}, Say(LOOP[:900])),
        ({}, {"stream": False}, Say(reasoning=LOOP, truncated=True)),
        ({}, {"stream": False}, Say(LOOP + " That is all that I can say about it today.")),
    ],
)
def test_watch_mode_names_the_action_and_note_of_enforce_mode(start, upstream, settings, fields, say):
    proxy, seen = start(**settings, override_headers=["mode"]), {}
    for count, mode in enumerate(("watch", "enforce"), 1):
        upstream.play(say, Say("Done."))
        post(proxy, HELLO | fields, headers={"x-loopbreak-set": f"mode={mode}", "x-loopbreak-session": mode})
        event = stored_events(proxy, count)[-1]
        note = api(proxy, f"/events/{event['id']}")["context"]["note"]
        seen[event["mode"]] = event["rule"], event["would"] or event["action"], note
    assert seen["watch"] == seen["enforce"]


def test_watch_mode_counts_what_was_written_after_the_cut(start, upstream):
    proxy = start(mode="watch")
    upstream.play(replace(ENDLESS, text=LOOP, pause=0))
    assert ask(proxy).text == LOOP
    found, [event] = spent(proxy, 1), stored_events(proxy, 1)
    after = {"input": 0, "output": pytest.approx((len(LOOP) - event["evidence"]["span"]["end"]) / 4, abs=5)}
    assert event["tokensAfterCut"] == found["tokens_after_cut"] == proxy.stats()["tokens_after_cut"] == after
    assert (found["tokens_saved"], found["loops"]["by_would"]) == (0, {"resume": 1})
    assert conversations(proxy)[0]["states"][-1] == "looping"


def test_watch_mode_counts_the_turns_after_a_call_would_have_been_stopped(start, upstream):
    proxy = start(override_headers=["mode"])
    upstream.play(STUCK)
    work(proxy, messages := task(), 20, headers={"x-loopbreak-session": "enforced"})
    delivered, before = len(messages) // 2, len(upstream.asked)
    work(proxy, task(), 14, headers={"x-loopbreak-set": "mode=watch"}, **USAGE)
    spent(proxy, before + 14)
    [event] = eventually(lambda: [each for each in api(proxy, "/events")["events"] if each["would"]])
    past = 14 - delivered - 1
    assert event["tokensAfterCut"] == {"input": 100 * past, "output": 10 * past}
    assert "Not executed" in eventually(lambda: api(proxy, f"/events/{event['id']}")["context"])["note"]


def test_tenants_and_cost_need_the_token(start):
    proxy = start(prices=PRICES, tenants={"night-shift": {"keys": ["agent-key"]}})
    ask(proxy, **USAGE)
    ask(proxy, model="no-such-model", **USAGE)
    found = spent(proxy, 2)
    assert (found["cost"], found["tokens_unpriced"], found["by_model"]["no-such-model"]["cost"]) == (
        0.15,
        110,
        None,
    )
    assert found["by_tenant"]["night-shift"]["tokens_spent"] == {"input": 200, "output": 20}
    with client(proxy, None) as anyone:
        for path in ("/stats", "/metrics"):
            text = anyone.get(proxy.origin + path).text
            assert "tokens_by_use" in text and "night-shift" not in text and "cost" not in text


def test_a_period_leaves_out_what_came_before_it(proxy, upstream):
    upstream.play(Say(LOOP), Say("Done."))
    ask(proxy, **USAGE)
    stored_events(proxy, 1)
    time.sleep(1.1)
    since = api(proxy, "/resume", {})["timestamp"]
    ask(proxy, **USAGE)
    assert spent(proxy, 3)["loops"]["total"] == 1
    found = report(proxy, since)
    assert (found["tokens_spent"], found["loops"]["total"]) == ({"input": 100, "output": 10}, 0)


@needs_redis
def test_totals_cover_all_replicas(start, upstream, tmp_path):
    with RedisServer(tmp_path) as redis:
        replicas = [start(store=redis.url, prices=PRICES) for _ in range(2)]
        for proxy in replicas:
            upstream.play(ENDLESS, Say("Done."))
            ask(proxy, max_tokens=9000, **USAGE)
        found = spent(replicas[0], 4)
        assert found["tokens_by_use"]["retries"] == 220 and found["tokens_spent"]["input"] == 400
        events = stored_events(replicas[0], 2)
        api(replicas[1], f"/events/{events[0]['id']}/allow", {})
        for proxy in replicas:
            eventually(lambda proxy=proxy: proxy.stats()["false_alarms"] == 2)
            eventually(
                lambda proxy=proxy: proxy.stats()["tokens_saved"] == report(proxy)["tokens_saved"] == 0
            )
            eventually(lambda proxy=proxy: conversations(proxy)[0]["upstream_calls"] == 4)
            [one] = conversations(proxy)
            assert one["tokens_spent"] == proxy.stats()["tokens_spent"] == found["tokens_spent"]
            assert (one["requests"], one["cost"]) == (2, found["cost"])
