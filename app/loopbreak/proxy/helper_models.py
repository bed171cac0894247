"""One question to the advisor or the judge, on the wire."""

from __future__ import annotations

from dataclasses import dataclass

from msgspec.structs import replace

from loopbreak.budget.accounts import Budgets
from loopbreak.budget.calls import UpstreamCall, Use
from loopbreak.dialects import wire
from loopbreak.dialects.base import Dialect, Json, Unreadable, Usage
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.registry import DIALECTS
from loopbreak.dialects.usage import LOCAL, is_local
from loopbreak.exchange.errors import ProxyError
from loopbreak.exchange.meter import size_of, tokens_in, with_estimates
from loopbreak.proxy import headers as header_rules
from loopbreak.proxy.endpoints import Target, helper_target, usual_target
from loopbreak.proxy.services import Services
from loopbreak.proxy.upstream import Upstreams
from loopbreak.settings.model import Advisor, Judge

_MOST_BYTES = 4 << 20
_OF_THE_REQUEST = (b"accept", b"content-type", b"content-encoding", b"content-md5", b"content-digest")
_NAMES_OF_THE_REQUEST = (b"idempotency-key", b"x-conversation-id")


async def ask(
    upstreams: Upstreams,
    addressed: Target,
    spoken: Dialect,
    helper: Advisor,
    question: str,
    fields: Json,
    own_model: str = "",
) -> tuple[str, Usage | None, int]:
    """Returns the answer, its usage and its size. Raises ProxyError or Unreadable.

    `spoken` is the caller's API and `own_model` its model. `fields` are added to the body.
    """
    here = helper.upstream in ("", addressed.endpoint.name)
    dialect = DIALECTS[helper.dialect or (spoken.name if here else "chat")]
    target = helper_target(addressed, upstreams.named.get(helper.upstream), dialect)
    if dialect is not spoken:
        target = usual_target(target.endpoint, dialect, target.headers)
    # The caller's Azure deployment need not have its model's name.
    is_own = target is addressed and helper.model == own_model
    target = target.at(dialect.address(target.address, "" if is_own else helper.model))
    headers = header_rules.without(target.headers, *_OF_THE_REQUEST, *_NAMES_OF_THE_REQUEST)
    headers.append((b"content-type", b"application/json"))
    headers += [] if isinstance(helper, Judge) else [(b"x-loopbreak-purpose", b"advice")]
    body = dialect.addressed(
        wire.dumps(dialect.question(helper.model, question) | fields), target.address, helper.model
    )
    response = await upstreams.open("POST", target.with_headers(headers), body, decode=True)
    try:
        answer = await response.read_up_to(_MOST_BYTES)
    finally:
        await response.close()
    if response.status != 200:
        raise ProxyError(response.status, "refused", f"it answered with status {response.status}")
    whole = dialect.request(body, MessageCache(0)).whole(answer)
    if not whole.replies:
        raise Unreadable("its reply has no text")
    reply = whole.replies[0]
    # One that was cut off may be reasoning whose opening tag the chat template holds.
    text = "" if reply.truncated or reply.interrupted else reply.message.text.rpartition("</think>")[2]
    usage = replace(whole.usage or Usage(), tier=LOCAL) if is_local(response.headers) else whole.usage
    return text.strip(), usage, size_of(reply.message)


@dataclass(frozen=True, slots=True)
class HelperModels:
    """Asks on behalf of one request, and charges it. It keeps nothing of that request's body."""

    services: Services
    tenant: str
    conversation: str
    dialect: Dialect
    addressed: Target
    model: str
    budgets: Budgets | None

    @property
    def can_pay(self) -> bool:
        return not (self.budgets and self.budgets.spent())

    async def ask(self, helper: Advisor, question: str, fields: Json) -> str:
        """Raises ProxyError or Unreadable."""
        use: Use = "judge" if isinstance(helper, Judge) else "advisor"
        upstream, guess = (
            helper.upstream or self.addressed.endpoint.name,
            Usage(tokens_in(len(question.encode(errors="replace")))),
        )
        # The input is charged first, since the request may have ended by the time of the answer.
        calls = guessed = [UpstreamCall(upstream, helper.model, use, guess, guess.input)]
        if self.budgets:
            self.budgets.charge({"requests": 1, **self.budgets.spend_of(guessed)})
        try:
            text, given, size = await ask(
                self.services.upstreams, self.addressed, self.dialect, helper, question, fields, self.model
            )
            calls = [
                UpstreamCall(upstream, helper.model, use, *with_estimates(given or Usage(), guess, size))
            ]
            return text
        except ProxyError:
            calls = []
            raise
        finally:
            if self.budgets:
                charged, due = self.budgets.spend_of(guessed), self.budgets.spend_of(calls)
                self.budgets.charge({name: due[name] - charged[name] for name in due})
            self.services.hub.spent(self.tenant, self.conversation, calls)
