"""Makes the record of a request that has ended, whichever way it went."""

from __future__ import annotations

import time

from loopbreak.events.failures import report_failure
from loopbreak.events.finished import FinishedRequest, RequestOutcome
from loopbreak.events.hub import Hub
from loopbreak.proxy import auth
from loopbreak.proxy.downstream import Downstream

_ENDED_BY_US: dict[str, RequestOutcome] = {
    "halted": "halted",
    "stopped": "stopped",
    "budget_spent": "budget_spent",
}


def report_end(hub: Hub, client: Downstream, path: str) -> None:
    """Gives the hub the record of this client's request. It never raises."""
    info = client.info
    try:
        hub.finished(
            _record(client, path), client.headers, lambda: info.secrets if info else auth.credentials(client)
        )
    except Exception as error:
        report_failure(hub, "telemetry", error)


def _record(client: Downstream, path: str) -> FinishedRequest:
    now, arrived, (outcome, error) = time.perf_counter(), client.arrived, _outcome(client)
    record = FinishedRequest(
        client=client.address,
        method=client.method,
        path=path,
        status=client.status,
        outcome=outcome,
        error=error,
        arrived=arrived,
        first_byte=client.body_began - arrived if client.body_began else None,
        duration=now - arrived,
    )
    if info := client.info:
        record.id, record.tenant, record.conversation = info.id, info.tenant, info.conversation
        record.dialect, record.upstream, record.model = info.dialect, info.upstream, info.model
        record.mode, record.stream, record.makes_reply = info.mode, info.stream, info.work == "reply"
        record.attempts, record.findings = info.attempts, info.findings
        delay = (client.last_write or now) - arrived - client.uploading
        for attempt in info.attempts:
            delay -= attempt.waited
        record.delay = max(0.0, delay)
    return record


def _outcome(client: Downstream) -> tuple[RequestOutcome, str]:
    """Returns how a request ended, and its error if that has a name."""
    info, code = client.info, client.error
    attempts, ending = (info.attempts, info.ending) if info else ([], "")
    if info and info.state in _ENDED_BY_US:
        return _ENDED_BY_US[info.state], code
    if code:
        return "failed" if attempts or code.startswith(("upstream", "internal")) else "refused", code
    if client.status and client.status >= 400:
        return "failed", str(client.status)
    if ending == "failed" or not (client.finished or client.left):
        return "failed", attempts[-1].error if attempts else ""
    # Some clients hang up as soon as they have the reply's last event.
    if not client.finished and ending != "complete":
        return "abandoned", ""
    if info is None:
        return "relayed", ""
    has_recovered = info.findings and any(each.outcome == "recovered" for each in info.findings)
    return "recovered" if has_recovered else "ok", ""
