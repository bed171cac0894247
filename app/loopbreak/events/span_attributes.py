"""What our spans say, in the names of OpenTelemetry's GenAI and HTTP conventions where those have one."""

from __future__ import annotations

from collections.abc import Mapping

from loopbreak.events.finished import FinishedRequest
from loopbreak.events.record import AttemptInfo, Finding, RequestInfo

Attributes = dict[str, str | int | float]
ERROR = "error.type"
_APIS = {
    "chat": ("chat", "openai"),
    "responses": ("chat", "openai"),
    "completions": ("text_completion", "openai"),
    "messages": ("chat", "anthropic"),
    "gemini": ("generate_content", "gcp.gemini"),
    "ollama": ("chat", "ollama"),
    "ollama_generate": ("text_completion", "ollama"),
}
"""Each dialect has its operation here, and the provider whose API it is."""
_OTHER_OPERATIONS = {"count": "count_tokens", "compaction": "compact"}
_NO_ERROR = ("ok", "recovered", "relayed", "abandoned")


def of_attempt_start(request: RequestInfo, attempt: AttemptInfo, model: str) -> tuple[str, Attributes]:
    """Returns the name of an attempt's span, and what is known before the call."""
    operation, provider = _APIS.get(request.dialect, ("chat", request.dialect))
    operation = _OTHER_OPERATIONS.get(request.work, operation)
    address, _, port = attempt.host.rpartition(":")
    return f"{operation} {model}".rstrip(), _given(
        {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
            "gen_ai.request.stream": attempt.stream,
            "gen_ai.conversation.id": request.conversation,
            "server.address": address,
            "server.port": int(port),
            "loopbreak.request": request.id,
            "loopbreak.attempt": attempt.number,
            "loopbreak.dialect": request.dialect,
            "loopbreak.upstream": attempt.upstream,
            "loopbreak.mode": request.mode,
        }
    )


def of_attempt_end(attempt: AttemptInfo) -> Attributes:
    """Returns how an attempt ended and what it used."""
    attributes = {
        "http.response.status_code": attempt.status,
        "loopbreak.ending": attempt.ending,
        "loopbreak.rule": attempt.rule,
        ERROR: attempt.error or attempt.ending if attempt.ending in ("refused", "failed") else None,
    }
    if (usage := attempt.usage).calls:
        attributes |= {
            "gen_ai.usage.input_tokens": usage.input,
            "gen_ai.usage.output_tokens": usage.output,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read or None,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write or None,
            "loopbreak.usage.estimated_tokens": usage.estimated or None,
        }
    return _given(attributes)


def of_request(request: FinishedRequest) -> Attributes:
    """Returns what a request's own span says."""
    attributes = {
        "http.request.method": request.method,
        "url.path": request.path,
        "client.address": request.client,
        "http.response.status_code": request.status,
        "gen_ai.conversation.id": request.conversation,
        "loopbreak.request": request.id,
        "loopbreak.tenant": request.tenant,
        "loopbreak.mode": request.mode,
        "loopbreak.outcome": request.outcome,
        "loopbreak.attempts": len(request.attempts) if request.id else None,
        "loopbreak.time_to_first_byte": request.first_byte,
        "loopbreak.added_delay": request.delay,
        ERROR: None if request.outcome in _NO_ERROR else request.error or request.outcome,
    }
    if found := request.finding:
        attributes |= {"loopbreak.rule": found.rule, "loopbreak.action": found.action}
    if (usage := request.usage).calls:
        # Backends add up `gen_ai.usage` over a trace, so under that name each token would count twice.
        attributes["loopbreak.usage.input_tokens"] = usage.input
        attributes["loopbreak.usage.output_tokens"] = usage.output
        attributes["loopbreak.usage.estimated_tokens"] = usage.estimated or None
    return _given(attributes)


def of_finding(found: Finding) -> Attributes:
    """Returns the attributes of the span event for a loop, a budget or a stop."""
    return _given(
        {
            "loopbreak.event.id": found.event,
            "loopbreak.event.outcome": found.outcome,
            "loopbreak.rule": found.rule,
            "loopbreak.action": found.action,
            "loopbreak.would": found.would,
        }
    )


def _given(attributes: Mapping[str, str | int | float | None]) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None and value != ""}
