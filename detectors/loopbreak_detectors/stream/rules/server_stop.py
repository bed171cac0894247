"""server_stop: the model server gives up on a reply that repeats."""

from __future__ import annotations

from dataclasses import dataclass

from loopbreak_detectors.detection import Channel, Detection
from loopbreak_detectors.message import Message
from loopbreak_detectors.options import option
from loopbreak_detectors.rule import Rule
from loopbreak_detectors.stream.base import TapeFinding

_LONGEST_TOKEN, _LONGEST_PASSAGE = 32, 2000


@dataclass(frozen=True, slots=True)
class ServerStopOptions:
    copies: int = option(
        28, "Copies of one short piece at the end of a reply for which the server gives no reason.", ge=2
    )


def judge(options: ServerStopOptions, reply: Message, *, stated: bool) -> Detection | None:
    """For a reply with no ordinary end. `stated` means that the server gave repetition as its reason."""
    written: list[tuple[Channel, str]] = [("tool_arguments", call.arguments) for call in reply.calls[-1:]]
    written += [("content", reply.text), ("reasoning", reply.reasoning)]
    written = [each for each in written if each[1]] or [("content", "")]
    least, longest = (2, _LONGEST_PASSAGE) if stated else (options.copies, _LONGEST_TOKEN)
    runs = [(*_last_run(text, least, longest), channel, text) for channel, text in written]
    length, period, channel, text = max(runs, key=lambda run: run[0])
    if not (length or stated):
        return None
    start, count = len(text) - length, length // period
    unit = text[start : start + period]
    finding = TapeFinding(
        "server_stop",
        "was stopped by the server for repeating",
        unit,
        start,
        start + period,
        {"count": count},
    )
    return finding.detection(RULE.id, channel, len(text))


def _last_run(text: str, least: int, longest: int) -> tuple[int, int]:
    """The length and the period of the longest run of whole copies that ends the text. 0 and 1 if none."""
    best = 0, 1
    for period in range(1, min(longest, len(text) // least) + 1):
        if best[0] >= best[1] + period:
            continue  # It would only be a multiple of that period.
        unit, start = text[-period:], len(text) - period
        while text.endswith(unit, 0, start):
            start -= period
        if len(text) - start >= max(least * period, best[0] + 1):
            best = len(text) - start, period
    return best


RULE = Rule(
    id="server_stop",
    kind="stream",
    action="block",
    doc="""The model server itself stops a reply for repeating, before another rule has enough evidence.

vLLM ends it with the finish reason `repetition`. Ollama gives up after 31 equal tokens, either with an error
that says so or with no ending at all. The client would get a broken answer, so it gets the usual retry.

A reply that only lacks its ending is left alone, unless it ends in `copies` copies of one short piece.""",
    options=ServerStopOptions,
    detector=judge,
    messages={"MSG_SERVER_STOP": ("count",)},
)
