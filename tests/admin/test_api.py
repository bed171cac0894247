"""The admin routes of the real proxy."""

import json
import re
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families
from redis import Redis

from tests.admin.helpers import STUCK, api, ask, client, stored_events, task, work
from tests.support.proxy import ADMIN_TOKEN, Proxy
from tests.support.redis import RedisServer, needs_redis
from tests.support.shared import ROOT
from tests.support.upstream import LOOP, Say, eventually

READS = "status streams changes fixes settings.toml events events/x events/x/case conversations/x feed"
READS += " conversations report spend"
WRITES = "set unset save disable enable pause resume reset streams/x/stop events/x/allow events/x/disallow"
ROUTES = [*(("GET", each) for each in READS.split()), *(("POST", each) for each in WRITES.split())]
ROUTES.append(("DELETE", "fixes"))


def loop_once(proxy, upstream, **keywords):
    upstream.play(Say(LOOP), Say("Done."))
    return ask(proxy, **keywords)


def test_every_api_route_needs_the_token(proxy):
    wrong = ["", "Bearer", "Bearer agent-key", f"Basic {ADMIN_TOKEN}", f"Bearer {ADMIN_TOKEN[:-1]}"]
    with client(proxy, None) as agent:
        for method, path in ROUTES:
            for value in wrong:
                given = {"headers": {"authorization": value}, "params": {"token": ADMIN_TOKEN}}
                assert agent.request(method, path, **given).status_code == 401, (path, value)
        for path in ("/loopbreak/docs", "/loopbreak/openapi.json", "/loopbreak/static/..%2Fapp.py"):
            assert agent.get(proxy.origin + path).status_code == 404
    assert api(proxy, "/changes") == {"changes": []}


def test_the_manual_lists_every_route():
    manual = (ROOT / "docs" / "control.md").read_text()
    listed = re.findall(r"`(GET|POST|DELETE) /([\w./]+)", manual.replace("/ID", "/x"))
    assert set(ROUTES) <= set(listed)


def test_open_routes_hold_counts_and_no_text(proxy, upstream):
    loop_once(proxy, upstream, model='odd"\nmodel')
    proxy.events(1)
    with client(proxy, None) as anyone:
        paths = ("/health", "/loopbreak/ready", "/stats", "/metrics")
        health, ready, stats, metrics = answers = [anyone.get(proxy.origin + path) for path in paths]
    assert all(each.status_code == 200 and "check the config" not in each.text for each in answers)
    assert (health.json()["status"], ready.json()) == ("ok", {"ready": True, "store": "ok"})
    assert [stats.json()[name] for name in ("requests", "retries", "recoveries")] == [1, 1, 1]
    samples = {s.name: s for family in text_string_to_metric_families(metrics.text) for s in family.samples}
    labels = {"rule": "output_loop", "model": 'odd"\\nmodel', "action": "resume"}
    assert samples["loopbreak_detections_total"][1:3] == (labels, 1)
    assert samples["loopbreak_store_up"].value == 1


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("set", b"{", 400, "not valid JSON"),
        ("set", b"[" * 100_000, 400, "not valid JSON"),
        ("set", b'{"settings": {"fallback": {"model": "\\ud800"}}}', 400, "not valid JSON"),
        ("set", b" " * 300_000, 413, "bytes"),
        ("set", b'{"settings": {"sensitivity": NaN}}', 400, "not valid JSON"),
        ("pause", b"[]", 400, "a JSON object"),
        ("pause", b"null", 400, "a JSON object"),
        ("unset", b'{"keys": [1]}', 400, "keys: "),
        ("set", b"{}", 400, "settings"),
        ("set", b'{"assignments": ["hook_cmd=true"]}', 400, "only at start-up"),
        ("pause", b'{"conversaton": "a"}', 400, "conversaton"),
        ("reset", b"", 400, "conversation"),
        ("unset", b'{"keys": ["mode"]}', 400, "has not been changed"),
        ("reset", b'{"conversation": "nobody"}', 404, "no conversation has the id"),
        ("events/none/allow", b"", 404, "no stored event"),
        ("events/none/allow", b'{"scope": "all"}', 400, "scope"),
        ("events/none/disallow", b"", 404, "nothing is let through"),
        ("streams/none/stop", b"", 404, "no open stream"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_request_is_named_and_changes_nothing(proxy, path, body, status, cause):
    with client(proxy) as operator:
        response = operator.post(path, content=body)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]
    assert api(proxy, "/changes") == {"changes": []}


@pytest.mark.parametrize(
    ("method", "path", "name"),
    [
        ("DELETE", "fixes?tenent=ci", "tenent"),
        ("GET", "conversations?state=asleep", "state"),
        ("GET", "conversations?offset=-1", "offset"),
        ("GET", "conversations/x?limit=0", "limit"),
    ],
)
def test_a_wrong_query_is_named(proxy, method, path, name):
    with client(proxy) as operator:
        response = operator.request(method, path)
    assert response.status_code == 400 and response.json()["error"]["message"].startswith(f"{name}: ")


def test_a_body_is_json_whatever_its_type_and_is_read_only_with_the_token(proxy):
    form = {"content-type": "application/x-www-form-urlencoded"}
    with client(proxy) as operator, client(proxy, None) as agent:
        assert operator.post("pause", content=b'{"conversation": "a"}', headers=form).status_code == 200
        assert agent.post("pause", content=b"{").status_code == 401
    assert api(proxy, "/status")["paused"] == ["a"]


def test_watch_mode_records_one_event_and_can_be_switched_on(start, upstream):
    proxy, messages = start(mode="watch"), task()
    upstream.play(STUCK)
    assert work(proxy, messages, 14).calls
    [event] = stored_events(proxy, 1)
    assert (event["action"], event["mode"]) == ("observe", "watch")
    assert event["would"] in ("block", "halt")
    assert [each["would"] for each in proxy.events(1)] == ["advise"]
    api(proxy, "/set", {"settings": {"mode": "enforce"}})
    assert work(proxy, messages, 5).info["action"] == "halt"


def test_resume_says_so_when_nothing_changes(start):
    proxy = start(tenants={"ci": {"keys": ["agent-key"]}})
    ask(proxy)
    scope = {"conversation": api(proxy, "/conversations")["conversations"][0]["id"]}
    assert api(proxy, "/resume", scope)["details"] == {"changed": False}
    api(proxy, "/pause", scope)
    for wider, cause in (("", "all conversations"), ("tenant:ci", "resume tenant:ci")):
        api(proxy, "/pause", {"conversation": wider})
        with client(proxy) as operator:
            refused = operator.post("/resume", json=scope)
        assert refused.status_code == 400 and cause in refused.text
        api(proxy, "/resume", {"conversation": wider})
    assert api(proxy, "/resume", scope)["details"] == {}


def test_status_has_the_mode_that_is_really_in_force(start):
    proxy = start(models={"small*": {"mode": "watch"}}, tenants={"ci": {"keys": ["k"], "mode": "off"}})
    ask(proxy, model="small-1")
    id = api(proxy, "/conversations")["conversations"][0]["id"]
    assert (api(proxy, "/status")["mode"], api(proxy, f"/status?conversation={id}")["mode"]) == (
        "enforce",
        "watch",
    )
    assert api(proxy, "/status")["other_modes"] == [
        {"scope": "model:small*", "mode": "watch"},
        {"scope": "tenant:ci", "mode": "off"},
    ]
    api(proxy, "/set", {"settings": {"mode": "enforce"}})
    assert api(proxy, "/status")["other_modes"] == []


def test_a_pause_and_a_disabled_rule_let_a_loop_through(proxy, upstream):
    loop_once(proxy, upstream)
    scope = {"conversation": proxy.events(1)[0]["conversation"]}
    api(proxy, "/pause", scope)
    assert loop_once(proxy, upstream).text == LOOP
    assert loop_once(proxy, upstream, messages="Another task.").info["rule"] == "output_loop"
    api(proxy, "/resume", scope)
    assert loop_once(proxy, upstream).info["rule"] == "output_loop"
    api(proxy, "/disable", {"rule": "output_loop"})
    assert (loop_once(proxy, upstream).info or {}).get("rule") != "output_loop"
    changes = api(proxy, "/changes")["changes"]
    assert [(c["action"], bool(c["conversation"])) for c in changes] == [
        ("pause", True),
        ("resume", True),
        ("disable", False),
    ]


def test_after_a_reset_earlier_turns_stop_counting_and_new_ones_count(proxy, upstream):
    upstream.play(STUCK)
    messages = task()
    assert work(proxy, messages, 20).info["action"] == "halt"
    assert not ask(proxy, messages).calls
    api(proxy, "/reset", {"conversation": proxy.events(1)[0]["conversation"]})
    assert work(proxy, messages, 2).calls
    assert work(proxy, messages, 20).info["action"] == "halt"


def next_event(lines):
    fields = dict(line.split(": ", 1) for line in iter(lines.__next__, ""))
    return fields["id"], json.loads(fields["data"])["model"]["id"]


def test_the_feed_resumes_by_id_and_ends_at_shutdown(proxy, upstream):
    loop_once(proxy, upstream, model="before")
    stored_events(proxy, 1)
    with client(proxy) as operator:
        with operator.stream("GET", "/feed") as feed:
            loop_once(proxy, upstream, model="first")
            position, model = next_event(feed.iter_lines())
            assert model == "first"
        loop_once(proxy, upstream, model="missed")
        with operator.stream("GET", "/feed", headers={"last-event-id": position}) as feed:
            lines = feed.iter_lines()
            assert next_event(lines)[1] == "missed"
            proxy.server.stop()
            assert list(lines) == []


def test_exported_cases_show_the_same_loops_offline(proxy, upstream, tmp_path):
    loop_once(proxy, upstream)
    upstream.play(STUCK)
    work(proxy, task(), 20)
    events = stored_events(proxy, proxy.stats()["detections"]["total"])
    stream, history = (api(proxy, f"/events/{each['id']}/case") for each in (events[0], events[-1]))
    assert (stream["label"], stream["channel"], stream["prompt"]) == ("healthy", "content", "Fix the build.")
    assert (history["label"], history["style"]) == ("healthy", "native")
    (tmp_path / "cases.jsonl").write_text(f"{json.dumps(stream)}\n{json.dumps(history)}\n")
    command = [sys.executable, "-m", "loopbreak", "analyze", "--json", tmp_path / "cases.jsonl"]
    found = subprocess.run(command, capture_output=True, text=True).stdout
    assert f'"{events[0]["rule"]}"' in found and f'"{events[-1]["rule"]}"' in found


@needs_redis
def test_the_routes_answer_while_redis_is_down(upstream, tmp_path):
    with RedisServer(tmp_path) as redis:
        pass
    with Proxy(upstream.url, tmp_path, store=redis.url, admin_token=None) as proxy, client(proxy) as caller:
        assert loop_once(proxy, upstream).info["rule"] == "output_loop"
        ready = caller.get(proxy.origin + "/loopbreak/ready")
        assert (ready.status_code, ready.json()["store"]) == (200, "down")
        assert (proxy.stats()["requests"], proxy.stats()["store"]) == (1, "down")
        assert caller.get("/status").status_code == 503
        with redis:
            eventually(lambda: caller.get("/status").status_code == 401)
            eventually(lambda: proxy.stats()["store"] == "ok")


@needs_redis
def test_the_token_and_the_feed_outlast_a_redis_that_lost_its_data(start, upstream, tmp_path):
    with RedisServer(tmp_path) as redis, Redis.from_url(redis.url) as database:
        proxy = start(store=redis.url, admin_token=None)
        token = database.get("loopbreak:value:meta:admin-token")
        for _ in range(3):
            loop_once(proxy, upstream)
        with client(proxy, token.decode()) as operator:
            eventually(lambda: len(operator.get("/events").json()["events"]) == 3)
            with operator.stream("GET", "/feed") as feed:
                database.flushall()
                loop_once(proxy, upstream, model="later")
                assert next_event(feed.iter_lines()) == ("1", "later")
            eventually(lambda: operator.get("/status") and database.get("loopbreak:value:meta:admin-token"))
        assert database.get("loopbreak:value:meta:admin-token") == token
