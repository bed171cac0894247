"""OpenTelemetry: a span for each upstream attempt. The usual `OTEL_*` variables say where they go."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from loopbreak import __version__
from loopbreak.events.payload import printable
from loopbreak.events.record import RequestInfo


class Tracing:
    """Tracing makes an OpenTelemetry span for each upstream attempt."""

    def __init__(self) -> None:
        named = "service.name" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "") or os.getenv(
            "OTEL_SERVICE_NAME"
        )
        resource = Resource.create({} if named else {"service.name": "loopbreak"})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("loopbreak", __version__)
        self._propagator = TraceContextTextMapPropagator()
        self._parents: dict[str, Context] = {}

    def attempt(
        self, request: RequestInfo, number: int, model: str, headers: list[tuple[str, str]]
    ) -> Callable[[str], None]:
        # A retry's headers may hold the last attempt's span, so the caller's is remembered.
        if request.id not in self._parents:
            self._parents[request.id] = self._propagator.extract(
                {k.lower(): v for k, v in headers}, Context()
            )
        parent = self._parents[request.id]
        attributes: dict[str, str | int] = {
            "gen_ai.request.model": model,
            "gen_ai.conversation.id": request.conversation,
            "loopbreak.request": request.id,
            "loopbreak.attempt": number,
            "loopbreak.dialect": request.dialect,
            "loopbreak.upstream": request.upstream,
            "loopbreak.mode": request.mode,
        }
        span = self._tracer.start_span("loopbreak.attempt", parent, SpanKind.CLIENT, attributes)
        carried: dict[str, str] = {}
        self._propagator.inject(carried, set_span_in_context(span, parent))
        if value := carried.get("traceparent"):
            headers[:] = [
                *(each for each in headers if each[0].lower() != "traceparent"),
                ("traceparent", value),
            ]

        def end(ending: str) -> None:
            if span.is_recording():
                span.set_attribute("loopbreak.ending", printable(ending, 100))
                if ending not in ("complete", "cut", "abandoned"):
                    span.set_status(StatusCode.ERROR)
                span.end()

        return end

    def forget(self, request: RequestInfo) -> None:
        self._parents.pop(request.id, None)

    async def close(self, seconds: float) -> None:
        """Send what is left. A daemon thread does it, so a collector that hangs cannot hold the exit."""
        thread = threading.Thread(target=self._provider.shutdown, daemon=True)
        thread.start()
        await asyncio.to_thread(thread.join, seconds)
