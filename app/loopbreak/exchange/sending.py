"""The first half of an attempt: the call to the upstream, up to the head of its response."""

from __future__ import annotations

from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.context import Context
from loopbreak.exchange.ends import Amended, Broken, End, Refused, Unread
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.interfaces import Head
from loopbreak.exchange.interventions import Loop
from loopbreak.exchange.retries import Retries
from loopbreak.exchange.spending import Spending
from loopbreak.exchange.waits import Waits
from loopbreak.policy import rejections


async def send(
    context: Context,
    waits: Waits,
    retries: Retries,
    spending: Spending,
    earlier: Attempt | None,
    loop: Loop | None,
) -> Head | End:
    """Returns the head of a reply that we can read, or else how the attempt ended. Raises Stopped."""
    request, meter = await context.work.step(retries.next_request), spending.meter
    streaming, ran_out = bool(earlier and earlier.response.streamed), bool(loop and loop.decision.ran_out)

    def tick() -> None:
        spending.check_under_way()
        if earlier:
            earlier.response.keep_alive()

    await spending.charge_call(retries.body, request.route)
    try:
        with waits.ticking(tick):
            await context.client.flush()
            head = await context.upstream.send(request)
    except ProxyError as cause:
        if cause.status != 504:
            meter.refused()
        if retries.resends_after(cause):
            return Amended()
        if streaming or ran_out:
            context.count_failure(cause)
        return Broken(cause)

    status = head.status
    if status >= 300:
        meter.refused()
    if status >= 400 and retries.amend(head):
        return Amended()
    if status >= 400 and (own := retries.masked_error(head)):
        return Unread(own, complete=True)
    if status < 400:
        await retries.accepted()
    if context.makes_reply and status == 200 and not head.header(b"content-encoding"):
        return head

    # A reply that we cannot read cannot be passed on as part of a response.
    is_part = status < 400 and (streaming or retries.ask.method in ("continue", "prefill"))
    if loop and (is_part or ran_out or rejections.is_about_the_request(status)):
        return Refused()
    if streaming:
        words = f"loopbreak: a loop was cut, and the upstream answered the retry with status {status}."
        context.count_failure(failure := ProxyError(status, "retry_failed", words))
        return Broken(failure)
    if context.makes_reply and status == 200:
        context.count("uninspected", "unreadable_reply")
    return Unread(head)
