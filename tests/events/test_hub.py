import json
import zlib

import pytest
from redis import Redis

from loopbreak.events import archive, hub, outbox
from loopbreak.events.excerpt import case_of, excerpt_of, weight
from loopbreak.events.record import OpenReply
from loopbreak_detectors import Detection, Message
from loopbreak_detectors.message import Call as ToolCall
from tests.events.helpers import call, incident, running, stream_incident
from tests.store.helpers import opened, until
from tests.support.redis import RedisServer, needs_redis

KEY = "sk-proj-Zq81xK0fT3mWv7Lp2Yd9Rb4N"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(hub, "SYNC_SECONDS", 0.05)
    monkeypatch.setattr(archive, "RETRY_SECONDS", 0.05)


async def stored(folder, *incidents, **settings):
    async with running(folder, **settings) as first:
        for each in incidents:
            first.resolved(each)
    async with running(folder, **settings) as second:
        events = await second.archive.events(limit=100)
        return events, await second.archive.contexts(events)


async def kept(running_hub, event):
    return (await running_hub.archive.contexts([event]))[0]


async def test_an_event_has_pis_fields_and_ours(tmp_path):
    details = {"toolName": "read", "path": "a.py", "count": 21}
    found = Detection(
        "file_scan_loop", "block", "one file, 21 times", details=details, indexes=(2, 4), tool="read"
    )
    [event], _ = await stored(tmp_path, incident(found, id="e1", of=call(id="r1", session="s1", turn=7)))
    assert event == {
        "event": "file_scan_loop",
        "timestamp": "2023-11-14T22:13:20.250Z",
        "model": {"id": "m", "name": "m", "provider": "default"},
        "sessionId": "s1",
        "sessionFile": None,
        "cwd": None,
        "turnIndex": 7,
        "consecutiveLoops": 0,
        "details": details,
        "id": "e1",
        "rule": "file_scan_loop",
        "action": "block",
        "would": None,
        "mode": "enforce",
        "outcome": "recovered",
        "opensStall": False,
        "evidence": {"summary": "one file, 21 times", "tool": "read", "messages": [2, 4], "span": None},
        "tokensSaved": 0,
        "conversation": "c",
        "tenant": "t",
        "request": "r1",
        "dialect": "chat",
        "kind": "loop",
        "text": (
            "loopbreak blocked a repeated step: `one file, 21 times`. "
            "Model `m`. Tenant `t`. Conversation `c`."
        ),
        "position": 1,
        "tokensAfterCut": {"input": 0, "output": 0},
        "falseAlarm": False,
    }


@pytest.mark.parametrize("excerpts", [False, True])
async def test_sinks_get_text_only_when_asked(tmp_path, excerpts):
    log = tmp_path / "log.jsonl"
    private = stream_incident(unit="private ", note="a private note")
    _, [context] = await stored(tmp_path, private, hook_log=log, excerpts=excerpts)
    assert ("private" in log.read_text()) == excerpts
    assert context["note"] == "a private note"


async def test_no_key_or_broken_text_reaches_the_store_or_a_log(tmp_path, caplog):
    dirty = f"{KEY} operators-own \ud800\n\x1b[2J"
    messages = [Message("user", dirty), Message("assistant", dirty, dirty, (ToolCall(dirty, dirty, dirty),))]
    found = Detection("tool_loop", "block", dirty, details={"pattern": dirty}, unit=dirty, tool=dirty)
    bad = incident(found, of=call(model=dirty, session=dirty, messages=messages), note=dirty)
    log = tmp_path / "log.jsonl"
    async with running(tmp_path, hook_log=log, excerpts=True, admin_token="operators-own") as running_hub:
        running_hub.opened(bad.request)
        running_hub.detected(bad)
        running_hub.resolved(bad)
        shown = [await running_hub.live.view(), await running_hub.stats.report()]
    async with opened(tmp_path / "store.db") as store:
        [packed] = (await store.scan("excerpts")).values()
    [line] = caplog.messages
    assert line.isprintable() and line.startswith("tool_loop: [redacted]")
    files = [each.read_bytes() for each in tmp_path.iterdir()]
    for data in (*files, zlib.decompress(packed), json.dumps([line, shown]).encode()):
        assert not any(part in data for part in (KEY[8:].encode(), b"operators-own", rb"\ud800"))


async def test_events_and_their_text_keep_to_the_limit(tmp_path):
    events, contexts = await stored(tmp_path, *(incident(note=str(n)) for n in range(7)), event_limit=3)
    assert [event["position"] for event in events] == [5, 6, 7]
    assert [context["note"] for context in contexts] == ["4", "5", "6"]
    async with opened(tmp_path / "store.db") as store:
        assert len(await store.scan("excerpts")) == 3


async def test_an_escalation_amends_the_one_event_and_never_lowers_it(tmp_path):
    watched = incident(action="observe", would="advise")
    async with running(tmp_path) as one, running(tmp_path) as other:
        other.escalated(watched.request, watched.id, "block", "note")
        await other.archive.flush()
        one.resolved(watched)
        assert (await until(lambda: one.archive.find(watched.id)))["would"] == "block"
        for each, would in ((other, "halt"), (one, "block")):
            each.escalated(watched.request, watched.id, would, f"note to {would}")
            await each.archive.flush()
        [event] = await one.archive.events(limit=9)
        assert (event["would"], (await until(lambda: kept(one, event)))["note"]) == ("halt", "note to halt")


async def test_stats_are_current_here_and_shared_soon(tmp_path):
    async with running(tmp_path) as one, running(tmp_path) as other:
        one.opened(call())
        one.count("uninspected", "too_deep")
        for outcome in ("recovered", "recovered", "recovered", "halted", "unknown"):
            one.resolved(incident(outcome=outcome, is_first=outcome != "unknown"))
        one.resolved(incident(action="observe", of=call(model="other-model")))
        report = await one.stats.report()
        assert (report["requests"], report["recoveries"], report["recovery_rate"]) == (1, 3, 0.75)
        assert report["uninspected"] == {"too_deep": 1}
        assert report["detections"] == {
            "total": 6,
            "by_rule": {"tool_loop": 6},
            "by_model": {"m": 5, "other-model": 1},
            "by_action": {"block": 5, "observe": 1},
        }

        async def same():
            return await other.stats.report() == report

        await until(same)
        assert await one.stats.report() == report


async def test_model_names_are_bounded_across_restarts(tmp_path):
    for life in range(2):
        async with running(tmp_path) as running_hub:
            for n in range(120):
                running_hub.resolved(incident(of=call(model=f"{life}-{n}-" + "x" * 5000)))
            models = (await running_hub.stats.report())["detections"]["by_model"]
    assert (len(models), sum(models.values()), max(map(len, models))) == (101, 240, 100)


@needs_redis
async def test_counts_and_events_wait_out_an_outage(tmp_path):
    with RedisServer(tmp_path) as redis:
        async with running(tmp_path, store=redis.url) as running_hub:
            running_hub.count("passed")
            await running_hub.stats.flush()
            redis.stop()
            running_hub.count("passed")
            running_hub.resolved(missed := incident())
            report = await running_hub.stats.report()
            assert (report["passed"], report["store"]) == (2, "down")
            await until(lambda: not running_hub.store_up)
            redis.start()
            await until(lambda: running_hub.archive.find(missed.id))
        async with running(tmp_path, store=redis.url) as later:
            assert (await later.stats.report())["passed"] == 2


async def test_a_full_queue_gives_up_text_first_and_then_counts_drops(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "CAPACITY", 20_000)
    async with running(tmp_path) as running_hub:
        for _ in range(50):
            running_hub.resolved(stream_incident(copies=400))
        dropped = (await running_hub.stats.report())["sink_drops"]["store"]
    events, contexts = await stored(tmp_path)
    assert len(events) + dropped == 50
    assert contexts[0] and not contexts[-1]


async def test_a_stream_is_seen_and_stopped_from_another_replica(tmp_path):
    stops = []
    open_call = call(reply=OpenReply(lambda: 42, stop=lambda: stops.append(1)))
    async with running(tmp_path) as one, running(tmp_path) as other:
        one.opened(open_call)
        assert await until(lambda: other.live.stop(open_call.id)) == "c"
        assert [each["length"] for each in (await other.live.view())["streams"]] == [42]
        await until(lambda: stops)
        one.closed(open_call)

        async def gone():
            return await other.live.view() == {"open": 0, "streams": []}

        await until(gone)
        assert await other.live.stop(open_call.id) is None


async def test_a_fault_in_reporting_is_counted_not_raised(tmp_path):
    async with running(tmp_path) as running_hub:
        running_hub.resolved(stream_incident(of=call(model=None)))
        assert (await running_hub.stats.report())["internal_errors"] == {"events": 1}


async def test_only_a_request_that_began_after_a_halt_goes_on_from_it(tmp_path):
    halted, earlier, later = call(state="halted"), call(state="ok", started=2e9), call(state="ok")
    async with running(tmp_path) as running_hub:
        for step, request in (
            ("opened", halted),
            ("opened", earlier),
            ("closed", halted),
            ("closed", earlier),
        ):
            getattr(running_hub, step)(request)
        assert running_hub.last_halt.state == "halted"
        running_hub.opened(later)
        running_hub.closed(later)
        assert running_hub.last_halt is None


def test_a_streams_excerpt_marks_the_loop_however_long_the_text():
    stream = excerpt_of(stream_incident(lead="word😀 " * 500_000, unit="once more, "))["stream"]
    text = stream["text"]
    assert text[stream["start"] : stream["keep"]] == "once more, "
    assert text[stream["start"] : stream["end"]] == "once more, " * 50
    assert stream["offset"] + stream["start"] == 3_000_000
    assert len(text) <= 64_000


def test_a_long_history_is_clipped_and_its_results_stay_distinct():
    messages = [Message("system", "rules"), Message("user", "the task")]
    for n in range(200):
        messages.append(Message("assistant", calls=(ToolCall("read", "{}", f"c{n}"),)))
        messages.append(Message("tool", "a " * 20_000 + str(n) + " z" * 20_000, call_id=f"c{n}"))
    found = Detection("tool_loop", "block", "", indexes=tuple(range(3, 402)))
    excerpt = excerpt_of(incident(found, of=call(messages=messages)))
    assert weight(excerpt) < 120_000
    case = case_of({"id": "e", "rule": "tool_loop", "model": {"id": "m"}}, excerpt)["messages"]
    assert [message["role"] for message in case[:3]] == ["user", "assistant", "tool"]
    assert case[-1] == {"role": "assistant", "content": ""}
    results = [message["content"] for message in case if message["role"] == "tool"]
    assert len(set(results)) == len(results) == 40


@needs_redis
async def test_a_store_that_is_full_is_logged_once(tmp_path, caplog):
    with RedisServer(tmp_path) as redis, Redis.from_url(redis.url) as database:
        async with running(tmp_path, store=redis.url) as running_hub:
            database.config_set("maxmemory", 1)
            running_hub.count("passed")
            await until(lambda: running_hub.stats.own["store_errors",] > 2)
    assert caplog.text.count("maxmemory") == 1
