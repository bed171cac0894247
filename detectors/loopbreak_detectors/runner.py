"""Run the history rules on a transcript, or on a reply that is proposed after it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from loopbreak_detectors.detection import Detection, Mark
from loopbreak_detectors.history.base import HistoryDetector, Proposal
from loopbreak_detectors.history.ladder import Scorer, climb
from loopbreak_detectors.history.scorers.busywork import busywork
from loopbreak_detectors.history.scorers.failure import failure
from loopbreak_detectors.history.scorers.rounds import refused_stops, retries
from loopbreak_detectors.history.scorers.session import echoes, restarts
from loopbreak_detectors.history.scorers.small_talk import small_talk
from loopbreak_detectors.history.scorers.stall import stall
from loopbreak_detectors.history_rules import RULES
from loopbreak_detectors.literal.call_sequence import with_ban
from loopbreak_detectors.literal.idle_replies import with_halt
from loopbreak_detectors.message import Message
from loopbreak_detectors.rulebook import Rulebook
from loopbreak_detectors.session_memory import SessionMemory
from loopbreak_detectors.steps.novelty import novelty_of
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.programs import own_part
from loopbreak_detectors.steps.text import digest

__all__ = ["Transcript", "check", "review"]

_IDS = {rule.id: place for place, rule in enumerate(RULES)}
_SCORERS: tuple[Scorer, ...] = (
    stall,
    failure,
    busywork,
    small_talk,
    retries,
    refused_stops,
    restarts,
    echoes,
)
_MOST_INDEXES = 50
_DEFAULTS = Rulebook(RULES)


class Transcript(ParsedTranscript):
    """A conversation with its settings, the marks of earlier detections, and the time in seconds.

    Only the constructor is public. It adds the default settings, which the class that the rules read cannot
    know without importing them.
    """

    def __init__(
        self,
        messages: Sequence[Message],
        config: Rulebook | None = None,
        *,
        marks: Sequence[Mark] = (),
        now: float = 0.0,
        session: SessionMemory | None = None,
    ) -> None:
        super().__init__(messages, config or _DEFAULTS, marks=marks, now=now, session=session)


def review(transcript: ParsedTranscript) -> list[Detection]:
    """The loops in the history as it stands, before the next request is sent."""
    if "review" not in transcript.memo:
        detectors = _detectors(transcript.config) if transcript.turns else ()
        found = [each.review(transcript) for each in detectors if each.review]
        found += [climb(transcript, scorer, None) for scorer in _scorers(transcript)]
        transcript.memo["review"] = _with_incidents(transcript, filter(None, found), proposed=False)
    return list(transcript.memo["review"])


def check(transcript: ParsedTranscript, reply: Message) -> list[Detection]:
    """The loops that this reply would continue."""
    own = own_part(reply)
    if own is None:
        return []
    proposal = Proposal(own, transcript.proposed(own))
    detectors = [each for each in _detectors(transcript.config) if transcript.turns or each.from_start]
    found = [each.check(transcript, proposal) for each in detectors if each.check]
    found += [climb(transcript, scorer, proposal) for scorer in _scorers(transcript)]
    blocks = (with_halt(transcript, with_ban(transcript, each, proposal)) for each in found if each)
    return _with_incidents(transcript, blocks, proposed=True)


def _scorers(transcript: ParsedTranscript) -> tuple[Scorer, ...]:
    """A first prompt has nothing to weigh, unless its session remembers something."""
    return _SCORERS if len(transcript.messages) > 2 or transcript.turns or transcript.session else ()


def _detectors(config: Rulebook) -> list[HistoryDetector]:
    """Returns the rules that have code of their own. The others are reasons that the scorers give."""
    found: list[HistoryDetector] | None = config.memo.get("history")
    if found is None:
        found = [rule.detector for rule in RULES if rule.detector and config.enabled(rule.id)]
        config.memo["history"] = found
    return found


def _with_incidents(
    transcript: ParsedTranscript, found: Iterable[Detection], *, proposed: bool
) -> list[Detection]:
    """Detections that rest on the same turns are one incident."""
    named: list[tuple[Detection, set[int]]] = []
    firsts = {each.rule: each for each in reversed([*found])}  # Two scorers may give one reason.
    for detection in sorted(firsts.values(), key=lambda each: _IDS[each.rule]):
        if transcript.config.action(detection.rule, detection.tool) == "off":
            continue
        evidence = {transcript.position(index) for index in detection.indexes}
        if proposed:
            evidence.add(len(transcript.turns))
        shared = (other.incident for other, turns in named if turns & evidence and other.level != "remember")
        incident = _marked(transcript, evidence) or next(shared, "") or _fresh(transcript, detection)
        recent = detection.indexes[-_MOST_INDEXES:]
        named.append((replace(detection, incident=incident, indexes=recent), evidence))
    return [detection for detection, _ in named]


def _marked(transcript: ParsedTranscript, evidence: set[int]) -> str:
    """The incident of the latest mark on these turns. A block's mark lies on the reply that replaced it."""
    pending = len(transcript.messages)
    for mark in reversed(transcript.marks):
        counts = mark.action in ("advise", "switch", "observe") or mark.index >= pending
        if counts and mark.rule in _IDS and mark.incident and transcript.position(mark.index) in evidence:
            return mark.incident
    return ""


def _fresh(transcript: ParsedTranscript, detection: Detection) -> str:
    """A name from the content, since indexes shift when a client drops old messages."""
    own = detection.incident or novelty_of(transcript).stall()
    if not own:
        first = transcript.turns[transcript.position(detection.indexes[0])] if detection.indexes else None
        own = digest(detection.rule, *(step.key for step in (first.steps if first else ())))
    instruction = transcript.instruction()
    ended = sum(mark.index < transcript.start and mark.rule in _IDS for mark in transcript.lasting_marks)
    return digest(own, instruction.key if instruction else "", str(ended))
