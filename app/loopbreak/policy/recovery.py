"""How a retry asks the model, so that its reply can become one answer."""

from __future__ import annotations

from collections.abc import Set

from loopbreak.dialects.base import Changes, Json, Request
from loopbreak.dialects.servers import ModelServer
from loopbreak.policy.decision import UNFINISHED, Decision
from loopbreak.policy.fit import Method
from loopbreak.policy.rejections import PREFILL
from loopbreak.policy.situation import ReplySoFar, Situation
from loopbreak.settings.model import Retry
from loopbreak.settings.profile import Profile


def methods(loop: Decision, reply: ReplySoFar, at: Situation, failed: Set[Method]) -> tuple[Method, Method]:
    """The way to ask, and the plain way for an upstream that refuses that one's fields.

    `failed` has the ways that were tried for this request in vain.
    """
    settings = at.profile.behaviour.retry
    # A prefill fixes the number of a record's copies: at one, or at as many as the client already has.
    if reply.text == reply.good.text:
        starts_over = bool(loop.detection.details.get("some_may_be_real"))
    else:
        starts_over = loop.in_records and at.profile.behaviour.hold != "none"
    if at.request.only_prefill:
        return ("afresh", "afresh") if starts_over or at.request.json_mode else ("prefill", "prefill")
    if starts_over and reply.unfinished:
        return "afresh", "afresh"
    if not loop.in_stream or loop.ran_out:
        return "tell", "tell"
    has_text = reply.unfinished and bool(reply.text.strip())
    plain: Method = "afresh" if settings.note is False else "continue" if has_text else "tell"
    if (loop.concludes and not has_text) or loop.by_judge:
        return plain, plain
    if (
        has_text
        and settings.prefill is True
        and not at.request.json_mode
        and prefill_fields(reply, at) is not None
    ):
        return "prefill", plain
    # With the same sampling, a model that is told nothing goes the same way again.
    changes = sampling(at.profile, at.server, at.dialect, {*at.refused, *unfit_sampling(reply, at)})
    is_random = (at.request.own_sampling("temperature") or 0) and reply.is_data
    if settings.note != "auto" or not (at.request.other_sampling(changes) or is_random):
        return plain, plain
    # A prefill comes first. Of 42 retries of each kind on SmolLM2-135M, 22 prefills, 12 fresh samples and
    # 3 notes gave a usable answer, and a prefill cost about 40% fewer tokens than a fresh sample. A model
    # that small cannot follow a note, so larger ones may do better with it.
    ways: list[Method] = []
    if (has_text or loop.channel == "reasoning") and prefill_fields(reply, at) is not None:
        ways.append("prefill")
    if reply.unfinished and (reply.is_data or not reply.sent):
        # In JSON mode it comes first, as it alone has the server hold the model to the schema.
        ways.insert(0 if at.request.json_mode else len(ways), "afresh")
    last_resort = "prefill" if has_text and "prefill" in ways else plain
    return next((way for way in ways if way not in failed), last_resort), plain


def prefill_fields(reply: ReplySoFar, at: Situation) -> Json | None:
    """The fields for a prefill of the answer or, with none, of the reasoning. None if it cannot be."""
    request, settings = at.request, at.profile.behaviour.retry
    if request.only_prefill:
        return dict(settings.prefill_fields)
    if not settings.prefill or not request.can_prefill or PREFILL in at.refused:
        return None
    if request.json_mode:  # The server would begin a new value, so we check the format in its place.
        known, free = at.server.prefill.get(at.dialect), request.no_format()
        return known | free if known is not None and free and reply.unfinished else None
    if not reply.unfinished:
        possible = not reply.text.strip() and request.reasoning_fields(reply.source, reply.good.reasoning)
        return at.server.reasoning_prefill.get(at.dialect) if possible else None
    known = at.server.prefill.get(at.dialect)
    allowed = request.standard_prefill and (settings.prefill is True or bool(opening(request)))
    return (known or {}) | dict(settings.prefill_fields) if allowed or known is not None else None


def opening(request: Request) -> str:
    """The client's own prefill."""
    return request.messages[-1].text if request.messages and request.messages[-1].role == "assistant" else ""


def sampling(profile: Profile, server: ModelServer, dialect: str, refused: Set[str]) -> Changes:
    wanted = {name: value for name, value in profile.behaviour.retry.sampling.items() if name not in refused}
    return Changes(sampling=wanted, server_takes=server.sampling.get(dialect, ()))


def unfit_sampling(reply: ReplySoFar, at: Situation) -> Set[str]:
    """Returns the default fields that data does without. A penalty pushes a model off the label just used."""
    is_default = at.profile.behaviour.retry.sampling == Retry.model_fields["sampling"].default
    is_data = reply.is_data or at.request.json_mode or at.request.forced_tool
    return {"presence_penalty", "frequency_penalty"} if is_data and is_default else set()


def changes_sampling(loop: Decision, at: Situation) -> bool:
    """Words alone rarely end a stream loop. A call gets one plain try, since penalties can bend its JSON."""
    return not loop.concludes and (loop.in_stream or at.retries > 0)


def allowance(at: Situation) -> int:
    """Tokens for an answer from reasoning that is done."""
    most: int = at.profile.config.options(UNFINISHED).allowance
    limit = at.request.token_limit
    return max(1, min(most, limit // 2)) if limit and limit > 0 else most
