"""Spans, as a receiver of OTLP over HTTP gets them."""

import contextlib
import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from loopbreak.dialects.registry import DIALECTS
from loopbreak.events import span_attributes
from tests.admin.helpers import ask
from tests.events.helpers import Receiver
from tests.proxy.helpers import HELLO, post
from tests.support.proxy import Proxy, free_port
from tests.support.upstream import LOOP, Raw, Say, eventually, refusal

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CALLER = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "a=b"}


@pytest.fixture
def traced(upstream, tmp_path, monkeypatch):
    """Runs a proxy with spans on. The list that it gives has them, by their start, once it has stopped."""

    @contextlib.contextmanager
    def run(url=upstream.url, **settings):
        spans = []
        with Receiver() as collector:
            monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.url + "/traces")
            with Proxy(url, tmp_path, otel=True, **settings) as proxy:
                yield proxy, spans
        batches = [ExportTraceServiceRequest.FromString(asked.body) for asked in collector.asked]
        spans += [span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans]
        spans.sort(key=lambda span: span.start_time_unix_nano)

    return run


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


def column(spans, name):
    return [attributes(span).get(name) for span in spans]


def test_a_request_joins_the_callers_trace_and_shows_the_loop_and_each_retry(traced, upstream):
    upstream.play(Say(LOOP), refusal(400), Say("Done."))
    with traced() as (proxy, spans):
        ask(proxy, headers=CALLER, stream_options={"include_usage": True})
    (request, *attempts), [event] = spans, proxy.events()
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    assert (request.parent_span_id.hex(), request.kind) == (PARENT, Span.SPAN_KIND_SERVER)
    assert {(each.parent_span_id, each.kind, each.name) for each in attempts} == {
        (request.span_id, Span.SPAN_KIND_CLIENT, "chat m")
    }
    carried = [(asked.headers.getall("traceparent"), asked.headers["tracestate"]) for asked in upstream.asked]
    assert carried == [([f"00-{TRACE}-{span.span_id.hex()}-01"], "a=b") for span in attempts]
    times = [time for each in attempts for time in (each.start_time_unix_nano, each.end_time_unix_nano)]
    assert [*times, request.end_time_unix_nano] == sorted([*times, request.end_time_unix_nano])

    assert column(attempts, "loopbreak.attempt") == [1, 2, 3]
    assert column(attempts, "loopbreak.ending") == ["cut", "refused", "complete"]
    assert column(attempts, "loopbreak.rule") == ["output_loop", None, None]
    assert column(spans, "error.type") == [None, None, "400", None]
    assert [bool(span.status.code) for span in spans] == [False, False, True, False]
    cut, refused, last = column(attempts, "gen_ai.usage.output_tokens")
    assert (cut > 0, refused, last) == (True, None, 10)
    assert column(attempts, "loopbreak.usage.estimated_tokens") == [100 + cut, None, None]

    said = attributes(request)
    assert (said["loopbreak.outcome"], said["loopbreak.action"]) == ("recovered", "resume")
    assert (said["loopbreak.usage.input_tokens"], said["loopbreak.usage.output_tokens"]) == (200, cut + 10)
    assert not any(name.startswith("gen_ai.usage") for name in said)
    assert column(request.events, "loopbreak.event.id") == [event["id"]]
    assert column(request.events, "loopbreak.rule") == ["output_loop"]


def test_an_attempt_has_the_conventions_names_and_its_input_includes_the_cache(traced, upstream):
    usage = {"input_tokens": 5, "output_tokens": 7}
    usage |= {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    reply = {"type": "message", "content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn"}
    body = json.dumps(reply | {"id": "msg_1", "role": "assistant", "usage": usage}).encode()
    upstream.play(Raw([body], headers=[("content-type", "application/json")]))
    with traced() as (proxy, spans):
        post(proxy, HELLO | {"stream": False, "max_tokens": 9}, "/v1/messages")
    request, attempt = spans
    said, names = attributes(attempt), gen_ai_attributes
    assert not request.parent_span_id and attempt.trace_id == request.trace_id
    assert (said["server.address"], said["server.port"]) == ("127.0.0.1", upstream.port)
    assert {name: value for name, value in said.items() if name.startswith("gen_ai.")} == {
        names.GEN_AI_OPERATION_NAME: names.GenAiOperationNameValues.CHAT.value,
        names.GEN_AI_PROVIDER_NAME: names.GenAiProviderNameValues.ANTHROPIC.value,
        names.GEN_AI_REQUEST_MODEL: "m",
        names.GEN_AI_REQUEST_STREAM: False,
        names.GEN_AI_CONVERSATION_ID: attributes(request)["gen_ai.conversation.id"],
        names.GEN_AI_USAGE_INPUT_TOKENS: 125,
        names.GEN_AI_USAGE_OUTPUT_TOKENS: 7,
        names.GEN_AI_USAGE_CACHE_READ_INPUT_TOKENS: 100,
        names.GEN_AI_USAGE_CACHE_CREATION_INPUT_TOKENS: 20,
    }


def test_counting_and_compacting_are_no_chats(traced, upstream):
    upstream.play(Raw([b"{}"], headers=[("content-type", "application/json")]))
    with traced() as (proxy, spans):
        post(proxy, HELLO | {"stream": False}, "/v1/messages/count_tokens")
        post(proxy, {"model": "m", "input": "Hello."}, "/v1/responses/compact")
    assert [span.name for span in spans[1::2]] == ["count_tokens m", "compact m"]


def test_every_dialect_has_an_operation_and_a_provider():
    assert set(span_attributes._APIS) == set(DIALECTS)


def test_usage_stays_with_its_attempt_after_a_refusal_under_200(traced, upstream):
    error = Raw([b'data: {"error":{"code":400,"message":"refused"}}\n\n'])
    upstream.play(Say(LOOP), error, Say("Done."))
    with traced() as (proxy, spans):
        ask(proxy, stream_options={"include_usage": True})
    assert column(spans[2:], "gen_ai.usage.output_tokens") == [None, 10]
    assert column(spans[2:], "error.type") == ["refused", None]


def test_a_halt_is_an_error_and_no_span_has_text_or_a_key(traced, upstream):
    upstream.play(Say(LOOP))
    key = "my-own-shape-of-credential-42"
    with traced(excerpts=True) as (proxy, spans):
        ask(proxy, "Ask about quince.", model=f"m-{key}", headers={"x-api-key": key})
    request, *attempts = spans
    assert (request.status.code, attributes(request)["error.type"]) == (Status.STATUS_CODE_ERROR, "halted")
    assert column(request.events, "loopbreak.event.outcome") == ["looped_again", "looped_again", "halted"]
    assert column(attempts, "loopbreak.rule") == ["output_loop"] * 3
    assert not any(word in str(spans) for word in (key, "quince", "check the config"))


def test_a_refusal_and_an_upstream_that_is_down_have_their_codes(traced):
    with traced(f"http://127.0.0.1:{free_port()}/v1") as (proxy, spans):
        post(proxy, path="/loopbreak/to/nowhere/v1/chat/completions", headers=CALLER)
        post(proxy)
    assert column(spans, "error.type") == ["unknown_upstream", "upstream_unreachable", "upstream_unreachable"]
    assert spans[0].parent_span_id.hex() == PARENT


def test_a_trace_that_the_caller_does_not_sample_has_no_spans(traced, upstream):
    with traced() as (proxy, spans):
        ask(proxy, headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
    carried = upstream.asked[0].headers["traceparent"]
    assert spans == [] and carried.startswith(f"00-{TRACE}-") and carried.endswith("-00")


@pytest.mark.parametrize("broken", ["of_attempt_start", "of_request"])
def test_traffic_flows_past_a_fault_in_the_spans(traced, monkeypatch, broken):
    monkeypatch.setattr(span_attributes, broken, lambda *_: 1 / 0)
    with traced() as (proxy, _):
        assert ask(proxy).text == "Hello."
        eventually(lambda: proxy.stats()["internal_errors"] == {"tracing": 1})


def test_without_otel_the_callers_header_passes_as_it_is(proxy, upstream):
    ask(proxy, headers=CALLER)
    assert upstream.asked[0].headers["traceparent"] == CALLER["traceparent"]
