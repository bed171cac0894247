"""Sinks and spans, with real traffic."""

import json
import shlex
import shutil
import subprocess

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from loopbreak.events import hub
from tests.admin.helpers import ask
from tests.events.helpers import Receiver
from tests.proxy.helpers import HELLO, post
from tests.support.proxy import Proxy
from tests.support.require import require
from tests.support.upstream import LOOP, Say, eventually, refusal

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def test_every_sink_gets_the_same_event(start, upstream, tmp_path, caplog):
    out = tmp_path / "hook.json"
    with Receiver() as receiver:
        proxy = start(
            webhook_url=receiver.url, hook_cmd=shlex.join(["sh", "-c", 'printf %s "$1" > "$0"', str(out)])
        )
        upstream.play(Say(reasoning=LOOP), Say("Done."))
        heard = ask(proxy, headers={"x-loopbreak-session": "s1"})
        [event] = proxy.events(1)
        assert eventually(lambda: receiver.asked)[0].json == event
    assert json.loads(eventually(lambda: out.exists() and out.read_text())) == event
    assert event["id"] in heard.info.values()
    assert (event["event"], event["sessionId"], event["consecutiveLoops"]) == ("thinking_loop", "s1", 1)
    assert event["details"].items() >= {"stream": "thinking", "kind": "character", "escalated": False}.items()
    assert (event["action"], event["outcome"]) == ("resume", "recovered")
    assert "check the config" not in json.dumps(event) + caplog.text
    assert sum(event["id"] in line for line in caplog.messages) == 1


def test_pis_jq_line_works_on_the_log(proxy, upstream):
    require(shutil.which("jq"), "needs jq")
    for model, reply in (("a", Say(LOOP)), ("a", Say(LOOP)), ("b\ud800", Say(reasoning=LOOP))):
        upstream.play(reply, Say("Done."))
        ask(proxy, model=model)
    proxy.events(3)
    line = r"""jq -r '"\(.model.id) \(.event)"' "$0" | sort | uniq -c"""
    counted = subprocess.check_output(["sh", "-c", line, proxy.log]).decode().split()
    assert counted == ["2", "a", "output_loop", "1", "b\ufffd", "thinking_loop"]


def test_stuck_and_broken_sinks_change_nothing_for_the_agent(upstream, tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "CLOSE_SECONDS", 0.1)

    def replies(**settings):
        with Proxy(upstream.url, tmp_path, **settings) as proxy:
            upstream.play(*[Say(LOOP), Say("Done.")] * 6)
            return [ask(proxy).text for _ in range(6)], proxy.stats()["sink_errors"]

    with Receiver(status=None) as receiver:
        # Neither hook ends before the test does, so a request that waited for one would never return.
        stuck = {"webhook_url": receiver.url, "hook_cmd": "sh -c 'sleep 900'", "hook_timeout_ms": 900_000}
        texts, errors = replies(**stuck, hook_log="/dev/full")
        assert receiver.asked and list(errors) == ["log"]
    assert texts == replies()[0]


def test_each_attempt_is_a_child_of_the_callers_span(upstream, tmp_path, monkeypatch):
    with Receiver() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.url + "/traces")
        with Proxy(upstream.url, tmp_path, otel=True) as proxy:
            upstream.play(Say(LOOP), refusal(400), Say("Done."))
            ask(proxy, headers={"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "a=b"})
    batches = [ExportTraceServiceRequest.FromString(asked.body) for asked in collector.asked]
    spans = [span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans]
    assert {(span.trace_id.hex(), span.parent_span_id.hex()) for span in spans} == {(TRACE, PARENT)}
    carried = [(asked.headers.getall("traceparent"), asked.headers["tracestate"]) for asked in upstream.asked]
    assert carried == [([f"00-{TRACE}-{span.span_id.hex()}-01"], "a=b") for span in spans]
    endings = [
        {each.key: each.value.string_value for each in span.attributes}["loopbreak.ending"] for span in spans
    ]
    assert endings == ["cut", "refused", "complete"]
    assert [bool(span.status.code) for span in spans] == [False, True, False]


def test_without_otel_the_callers_header_passes_as_it_is(proxy, upstream):
    ask(proxy, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    assert upstream.asked[0].headers["traceparent"] == f"00-{TRACE}-{PARENT}-01"


@pytest.mark.parametrize(("actions", "rules"), [("halt", ["output_loop", "budget"]), ("budget", ["budget"])])
def test_the_webhook_can_be_limited_and_has_a_line_for_a_chat(upstream, tmp_path, actions, rules):
    with Receiver() as receiver:
        settings = {"webhook_url": receiver.url, "webhook_actions": actions, "budget": {"requests": 3}}
        with Proxy(upstream.url, tmp_path, **settings) as proxy:
            upstream.play(Say(LOOP))
            for _ in range(2):
                post(proxy, HELLO | {"model": "`<!channel>\x1b\n"}, headers={"x-loopbreak-session": "s"})
    assert len(proxy.events()) > 3
    assert sorted(each.json["rule"] for each in receiver.asked) == sorted(rules)
    for text in (each.json["text"] for each in receiver.asked):
        assert text.startswith("loopbreak halted a conversation: `") and "Hello" not in text
        assert "Model `'&lt;!channel&gt;\\x1b`." in text
