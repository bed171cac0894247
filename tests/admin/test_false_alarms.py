"""An operator says that a detection was not a loop."""

import pytest

from tests.admin.helpers import STUCK, api, ask, client, stored_events, task, work
from tests.budget.helpers import LONG, statuses
from tests.support.proxy import Proxy
from tests.support.upstream import LOOP, Say, eventually

OTHER = "Wait, the port may be wrong, so look at it once more. " * 200
COUNTING = "".join(f"Attempt {n}: the service is still down, trying again.\n" for n in range(1, 400))


def allow_first(proxy, scope="conversation"):
    event = stored_events(proxy, 1)[0]
    api(proxy, f"/events/{event['id']}/allow", {"scope": scope})
    return event


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", [LOOP, COUNTING, "你好，我们再检查一遍这个配置文件。" * 400, "a" + " " * 9000 + "b"]
)
def test_that_text_passes_every_rule_and_another_loop_is_still_cut(proxy, upstream, text):
    upstream.play(Say(text, truncated=True))
    for _ in range(2):
        assert ask(proxy).info["action"] == "halt"
    allow_first(proxy)
    heard = ask(proxy)
    assert (heard.text, heard.info) == (text, None)
    upstream.play(Say(reasoning=text, text="Done."))
    assert ask(proxy).info is None
    for looping in (OTHER, f"{text}\n\n{OTHER}"):
        upstream.play(Say(looping), Say("Done."))
        heard = ask(proxy)
        assert (
            heard.info and heard.text.count("the port") < 5 and heard.text.startswith(looping[: -len(OTHER)])
        )


def test_healthy_text_after_the_repetition_is_not_cut(proxy, upstream):
    upstream.play(Say(LOOP), Say("Done."))
    ask(proxy)
    allow_first(proxy)
    upstream.play(Say(text := LOOP * 3 + LONG[:20_000], delta=200))
    assert ask(proxy).text == text


def test_the_scope_is_the_conversation_or_the_model_and_lasts(upstream, tmp_path):
    def is_cut(proxy, prompt, model):
        upstream.play(Say(LOOP), Say("Done."))
        return bool(ask(proxy, prompt, model=model).info)

    places = [("One.", "m"), ("Two.", "m"), ("Two.", "other")]
    with Proxy(upstream.url, tmp_path) as proxy:
        assert is_cut(proxy, *places[0])
        event = allow_first(proxy)
        assert [is_cut(proxy, *place) for place in places] == [False, True, True]
        allow_first(proxy, "model")
    with Proxy(upstream.url, tmp_path) as proxy:
        assert [is_cut(proxy, *place) for place in places] == [False, False, True]
        assert [each["scope"] for each in api(proxy, "/status")["allowed"]] == [
            event["conversation"],
            "model:m",
        ]
        api(proxy, f"/events/{event['id']}/disallow", {})
        assert all(is_cut(proxy, *place) for place in places)


@pytest.mark.parametrize("which", [0, -1], ids=["its note", "its halt"])
def test_that_call_goes_on_and_another_is_still_stopped(proxy, upstream, which):
    upstream.play(STUCK)
    assert work(proxy, messages := task(), 20).info["action"] == "halt"
    assert ask(proxy, messages).info["action"] == "halt"
    events = stored_events(proxy, proxy.stats()["detections"]["total"])
    api(proxy, f"/events/{events[which]['id']}/allow", {})
    assert work(proxy, messages, 60).calls and proxy.stats()["detections"]["total"] == len(events)
    upstream.play(Say(calls=[("run_tests", {"path": "tests/test_other.py"})]))
    assert work(proxy, messages, 1).info is None
    assert work(proxy, messages, 20).info["action"] == "halt"


def test_a_batch_of_equal_calls_in_one_reply_is_let_through(proxy, upstream):
    batch = Say(calls=[("press", {"key": "down"}), ("press", {"key": "right"})] * 10)
    upstream.play(batch, Say("Done."))
    assert ask(proxy).info["rule"] == "repeated_calls"
    allow_first(proxy)
    upstream.play(batch)
    assert len(ask(proxy).calls) == 20
    upstream.play(Say(calls=[("ls", {})] * 20), Say("Done."))
    assert ask(proxy).info["rule"] == "repeated_calls"


def test_an_event_stays_marked_until_each_mark_that_covers_it_is_undone(proxy, upstream):
    upstream.play(Say(LOOP))
    ask(proxy)
    ids = [event["id"] for event in stored_events(proxy, 3)[:2]]
    for id in ids:
        api(proxy, f"/events/{id}/allow", {})
    for id, marked in zip(ids, (3, 0), strict=True):
        api(proxy, f"/events/{id}/disallow", {})
        assert sum(event["falseAlarm"] for event in api(proxy, "/events")["events"]) == marked
        assert proxy.stats()["false_alarms"] == marked


def test_only_a_loop_can_be_a_false_alarm(start):
    proxy = start(budget={"requests": 1})
    statuses(proxy, 2)
    [event] = eventually(lambda: api(proxy, "/events")["events"])
    with client(proxy) as operator:
        assert "not about a loop" in operator.post(f"/events/{event['id']}/allow").text
