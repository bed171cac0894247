"""The operator reads a live stream and stops it."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from redis import Redis

from tests.admin.helpers import SLOW, api, ask_meanwhile, conversations, live_stream, stored_events
from tests.proxy.helpers import HELLO, post
from tests.support.apis import each_api
from tests.support.halts import events_in
from tests.support.redis import RedisServer, needs_redis
from tests.support.upstream import Raw, Say, eventually

each_mode = pytest.mark.parametrize("mode", ["enforce", "watch", "off", "paused"])


def started(start, mode):
    proxy = start(mode=mode.replace("paused", "enforce"))
    if mode == "paused":
        api(proxy, "/pause", {})
    return proxy


def stopped(proxy, work):
    """What the client gets, and the stream as it was shown just before."""
    with ThreadPoolExecutor() as pool:
        reply, stream = pool.submit(work), live_stream(proxy, 60)
        api(proxy, f"/streams/{stream['id']}/stop", {})
        return reply.result(20), stream


@pytest.mark.sampled
@each_api
@each_mode
def test_stop_ends_a_stream_validly_and_keeps_its_text(start, upstream, api, mode):
    proxy = started(start, mode)
    upstream.play(SLOW)
    agent, stream = stopped(proxy, api.Agent(proxy.url, "Write the changelog.\nBe brief.").turn)
    assert stream["title"] == "Write the changelog." and len(stream["latest"]) > 20
    assert stream["latest"] in SLOW.text and stream["mode"] == mode.replace("paused", "off")
    assert agent.text.startswith(SLOW.text[:60]) and agent.info["rule"] == "operator"
    assert agent.error == "stopped_by_operator" and agent.text.endswith("The operator stopped this reply.")
    eventually(lambda: upstream.asked[0].abandoned)
    assert SLOW.text[:60] in kept_reply(proxy)["text"]
    stats = proxy.stats()
    assert (stats["detections"]["total"], stats["notices"]) == (0, {"operator_stop": 1})
    assert (stats["requests"], stats["uninspected"]) == (
        (0, {"off": 1}) if stream["mode"] == "off" else (1, {})
    )
    assert stats["tokens_saved"] == 0 and stats["tokens_spent"]["output"] >= 15
    eventually(lambda: conversations(proxy)[0]["states"][-1] == "stopped")


def kept_reply(proxy):
    [event] = stored_events(proxy, 1)
    return api(proxy, f"/events/{event['id']}")["context"]["messages"][-1]


@pytest.mark.sampled
@each_mode
@pytest.mark.parametrize("path", ["chat/completions", "messages", "responses"])
def test_half_a_call_never_ends_as_if_it_could_run(start, upstream, mode, path):
    proxy = started(start, mode)
    upstream.play(Say(calls=[("write", {"text": SLOW.text})], pause=0.05))
    body = (
        {"model": "m", "stream": True, "input": "Hi."}
        if path == "responses"
        else HELLO | {"max_tokens": 9999}
    )
    response, stream = stopped(proxy, lambda: post(proxy, body, f"/v1/{path}"))
    assert stream["latest"].startswith("write(")
    assert (SLOW.text[8:18] in response.text or '"write"' in response.text) == (mode != "enforce")
    closings = ('"finish_reason":"', "content_block_stop", "output_item.done")
    assert "stopped_by_operator" in response.text
    assert mode == "enforce" or not any(each in response.text for each in closings)
    assert '"tool_use",' not in response.text.partition("message_delta")[2]
    assert SLOW.text[:20] in kept_reply(proxy)["calls"][0]["arguments"]


def test_a_request_with_no_reply_yet_gets_an_error_and_an_event(proxy, upstream):
    upstream.play(Raw([], wait=60))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(post, proxy)
        eventually(lambda: upstream.asked)
        api(proxy, f"/streams/{live_stream(proxy, 0)['id']}/stop", {})
        assert events_in(reply.result(20).content)[-1]["error"]["code"] == "stopped_by_operator"
    assert proxy.events(1)[0]["kind"] == "operator_stop"


def test_a_key_is_not_shown_even_half_written(proxy, upstream):
    key = "sk-proj-Zq81xK0fT3mWv7Lp2Yd9Rb4N"
    upstream.play(Say(f"use {key} now and " * 3 + SLOW.text, delta=3, pause=0.02))
    reply, seen = ask_meanwhile(proxy, f"Try {key}"), []
    while (stream := live_stream(proxy))["length"] < 100:
        seen.append(json.dumps(stream))
    api(proxy, f"/streams/{stream['id']}/stop", {})
    assert reply.result(20) and "now and" in stream["latest"] and not any("Zq8" in each for each in seen)


@needs_redis
@pytest.mark.parametrize("titles", [True, False])
def test_a_stream_is_read_and_stopped_at_another_replica(start, upstream, tmp_path, titles):
    with RedisServer(tmp_path) as redis, Redis.from_url(redis.url) as database:
        proxy, operator = (start(store=redis.url, titles=titles) for _ in range(2))
        api(proxy, "/pause", {})
        upstream.play(replace(SLOW, text="A private word. " + SLOW.text))
        reply = ask_meanwhile(proxy, "A private task.")
        [key] = eventually(lambda: database.keys("loopbreak:value:live:*"))
        assert b"private" not in database.get(key), "nobody has looked yet"
        stream = live_stream(operator, live_stream(operator)["length"] + 400)
        assert (stream["title"] == "A private task.") == bool(stream["latest"]) == titles
        eventually(lambda: [each["states"] for each in conversations(operator)] == [["running", "paused"]])
        api(operator, f"/streams/{stream['id']}/stop", {})
        assert reply.result(20).finish == "stopped_by_operator"
        eventually(lambda: upstream.asked[0].abandoned and not api(operator, "/streams")["open"])
        assert "A private word." in kept_reply(operator)["text"]
