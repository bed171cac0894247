"""OpenTelemetry spans for a request and its attempts. The usual `OTEL_*` variables say where they go."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from loopbreak import __version__
from loopbreak.events import span_attributes
from loopbreak.events.finished import FinishedRequest
from loopbreak.events.record import AttemptInfo, RequestInfo
from loopbreak.events.span_attributes import Attributes

RawHeaders = Iterable[tuple[bytes, bytes]]
_CARRIERS = (b"traceparent", b"tracestate")


@dataclass(slots=True)
class _OpenSpans:
    """These are a request's spans. They all end with it, since only then is each attempt's usage known."""

    request: Span
    epoch: float
    """This turns a reading of `time.perf_counter` into a date."""
    attempts: dict[int, Span] = field(default_factory=dict)

    def end(self, span: Span, attributes: Attributes, at: float) -> None:
        span.set_attributes(attributes)
        if span_attributes.ERROR in attributes:
            span.set_status(StatusCode.ERROR)
        span.end(_nanoseconds(self.epoch + at))


class Tracing:
    """Tracing makes a span for each request, in the caller's trace, and one under it for each attempt."""

    def __init__(self) -> None:
        named = "service.name" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "") or os.getenv(
            "OTEL_SERVICE_NAME"
        )
        resource = Resource.create({} if named else {"service.name": "loopbreak"})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("loopbreak", __version__)
        self._propagator = TraceContextTextMapPropagator()
        self._open: dict[str, _OpenSpans] = {}

    def attempt(self, request: RequestInfo, attempt: AttemptInfo, model: str, headers: RawHeaders) -> str:
        """Starts an attempt's span, and returns the `traceparent` that names it. `model` is masked."""
        if (spans := self._open.get(request.id)) is None:
            spans = self._open[request.id] = self._start(request.arrived, headers)
        name, attributes = span_attributes.of_attempt_start(request, attempt, model)
        parent, began = (
            set_span_in_context(spans.request, Context()),
            _nanoseconds(spans.epoch + attempt.began),
        )
        span = self._tracer.start_span(name, parent, SpanKind.CLIENT, attributes, start_time=began)
        spans.attempts[attempt.number] = span
        carried: dict[str, str] = {}
        self._propagator.inject(carried, set_span_in_context(span, parent))
        return carried.get("traceparent", "")

    def finished(self, request: FinishedRequest, headers: RawHeaders) -> None:
        """Ends the spans of a request that has been masked. `headers` are the caller's."""
        spans = self._open.pop(request.id, None) or self._start(request.arrived, headers)
        if not spans.request.is_recording():
            return
        ended = request.arrived + request.duration
        for attempt in request.attempts:
            if span := spans.attempts.get(attempt.number):
                spans.end(span, span_attributes.of_attempt_end(attempt), attempt.ended or ended)
        for found in request.findings:
            spans.request.add_event(
                "loopbreak.event", span_attributes.of_finding(found), _nanoseconds(found.time)
            )
        spans.end(spans.request, span_attributes.of_request(request), ended)

    async def close(self, seconds: float) -> None:
        """Sends what is left. A daemon thread does it, so a collector that hangs cannot hold the exit."""
        thread = threading.Thread(target=self._provider.shutdown, daemon=True)
        thread.start()
        await asyncio.to_thread(thread.join, seconds)

    def _start(self, arrived: float, headers: RawHeaders) -> _OpenSpans:
        carried = {name.decode(): value.decode("latin-1") for name, value in headers if name in _CARRIERS}
        caller, epoch = self._propagator.extract(carried, Context()), time.time() - time.perf_counter()
        began = _nanoseconds(epoch + arrived)
        return _OpenSpans(
            self._tracer.start_span("loopbreak.request", caller, SpanKind.SERVER, start_time=began), epoch
        )


def _nanoseconds(date: float) -> int:
    return int(date * 1e9)
