"""Running the proxy's rules on a conversation, and measuring what each loop wasted."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from loopbreak.cli.offline.model import FoundLoop, SavedConversation
from loopbreak.journal.records import Ruling
from loopbreak.policy.decide import allowed_action
from loopbreak.policy.decision import Decision
from loopbreak.policy.judge import JudgeHistory, doubts_about
from loopbreak.policy.simulate import InstantJudge, simulate
from loopbreak.store.redact import redact, redacted_unit
from loopbreak_detectors import Config, Detection, Message, Span, Transcript
from loopbreak_detectors.detection import Channel
from loopbreak_detectors.stream.watcher import StreamWatcher

_STRENGTH = ("observe", "advise", "cut", "block", "halt")
_PIECE, _STEP = 4096, 500
_WINDOW, _OVERLAP = 500, 150
"""These count replies."""
_GRAM = 8
_BLOCK = 32 * _GRAM
_EVIDENCE = 50_000
_DIGIT = re.compile(r"\d")


def find(
    conversation: SavedConversation, config: Config, judge: InstantJudge | None = None
) -> list[FoundLoop]:
    """Every loop in the conversation, in order."""
    found = list(_in_history(conversation, config, judge))
    rulings: deque[Ruling | None] = deque(maxlen=judge.turns if judge else 0)
    for indexes, first in _windows(conversation.messages):
        seen = [conversation.messages[at] for at in indexes]
        for place, index in enumerate(indexes):
            if seen[place].role == "assistant" and index >= max(first, conversation.context):
                earlier = list(filter(None, rulings))
                reply = _ReplayedReply(conversation, index, seen[:place], config, judge, earlier)
                found += reply.findings()
                rulings.append(reply.on_reasoning)
    found.sort(key=lambda finding: (finding.line, finding.message or 0))
    lone = len(conversation.messages) - conversation.context <= 2
    return [replace(finding, message=None) for finding in found] if lone else found


def _windows(messages: Sequence[Message]) -> Iterator[tuple[list[int], int]]:
    """Yields overlapping stretches of a conversation, as indexes, each with the first index that is new.

    The rules read the whole history at each turn, so a long log in one piece would take quadratic time.
    Each stretch starts with the opening messages and the latest prompt, as those say what was asked.
    """
    replies = [at for at, each in enumerate(messages) if each.role == "assistant"]
    prompts = [at for at, each in enumerate(messages) if each.role == "user"]
    ends = [*replies[_WINDOW :: _WINDOW - _OVERLAP], len(messages)]
    yield list(range(ends[0])), 0
    for first, end in pairwise(ends):
        start = replies[bisect_left(replies, first) - _OVERLAP]
        latest = bisect_left(prompts, start)
        opening = {*range(replies[0]), *prompts[max(0, latest - 1) : latest]}
        yield [*sorted(opening), *range(start, end)], first


class _ReplayedReply:
    """The stream rules on one reply."""

    def __init__(
        self,
        conversation: SavedConversation,
        index: int,
        before: Sequence[Message],
        config: Config,
        judge: InstantJudge | None,
        earlier: Sequence[Ruling],
    ) -> None:
        self._conversation, self._index, self._config = conversation, index, config
        self._before, self._judge = before, judge
        self._earlier = earlier
        self.on_reasoning: Ruling | None = None
        """The judge's last word on this reply's reasoning."""

    def findings(self) -> Iterator[FoundLoop]:
        message = self._conversation.messages[self._index]
        yield from self._text("reasoning", message.reasoning)
        yield from self._text("content", message.text)
        for call in message.calls:
            yield from self._text("tool_arguments", call.arguments)
        watcher = self._watcher()
        for position, call in enumerate(message.calls if len(message.calls) > 1 else ()):
            for detection in watcher.call(call.name, call.arguments):
                earlier = {(each.name, each.arguments) for each in message.calls[:position]}
                again = sum(len(c.arguments) for c in message.calls if (c.name, c.arguments) in earlier)
                first = sum(len(arguments) for _, arguments in earlier)
                yield replace(self._finding(detection, max(0, again - first)), channel="tool_arguments")
                return

    def _watcher(self) -> StreamWatcher:
        return StreamWatcher(self._config, conversation=self._before, json_mode=self._conversation.json_mode)

    def _text(self, channel: Channel, text: str) -> list[FoundLoop]:
        """The proxy would stop at the first cut. Here the rules start again where that loop ends."""
        found: list[FoundLoop] = []
        offset, last = 0, None
        while offset < len(text):
            cut = None
            for detection in self._until_cut(channel, text, offset):
                own = detection.span or Span(channel, 0, 0, len(text) - offset)
                span = Span(channel, own.start + offset, own.keep + offset, own.end + offset)
                end = _loop_end(text, span)
                cut = replace(span, end=end) if self._action(detection) == "cut" else None
                if cut and last and _continues(text, last, span):
                    found[-1] = replace(found[-1], wasted_chars=found[-1].wasted_chars + end - offset)
                elif cut or not last:
                    found.append(self._placed(self._finding(detection, end - span.keep), text, span))
            if cut is None:
                break
            offset, last = max(cut.end, offset + 1), cut
        return found if last or channel == "tool_arguments" else found + self._circling(channel, text)

    def _circling(self, channel: Channel, text: str) -> list[FoundLoop]:
        """What the judge finds in a text that no rule cut."""
        if not (judge := self._judge):
            return []
        circling = doubts_about(channel, self._earlier)
        for end in range(_STEP, len(text) + 1, _STEP):
            if circling.feed(text[end - _STEP : end]):
                judged = JudgeHistory(Transcript(self._before, self._config), {}, judge.turns)
                written = Message("assistant", text[:end], text[:end])
                question = judged.of_text(written, channel, circling.length)
                ruling = judge.ask(question)
                if channel == "reasoning":
                    self.on_reasoning = ruling
                if (found := question.upheld(ruling)) and found.span:
                    return [self._placed(self._finding(found, len(text) - found.span.keep), text, found.span)]
        return []

    def _until_cut(self, channel: Channel, text: str, offset: int) -> list[Detection]:
        watcher = self._watcher()
        found: list[Detection] = []
        for start in range(offset, len(text) + _PIECE, _PIECE):
            piece = text[start : start + _PIECE]
            for detection in watcher.feed(channel, piece) if piece else watcher.finish():
                found.append(detection)
                if self._action(detection) == "cut":
                    return found
        return found

    def _action(self, detection: Detection) -> str:
        action = allowed_action(detection, self._config)
        return action if action != "block" else "advise" if detection.level == "advise" else "cut"

    def _finding(self, detection: Detection, wasted: int) -> FoundLoop:
        return FoundLoop(
            self._conversation.lines[self._index],
            self._conversation.id,
            detection.rule,
            self._action(detection),
            redact(detection.summary),
            redacted_unit(detection),
            wasted,
            message=self._index,
        )

    def _placed(self, finding: FoundLoop, text: str, span: Span) -> FoundLoop:
        line = finding.line
        if plain := self._conversation.plain:
            line += plain.count("\n", 0, plain.find(text) + span.start)
        return replace(finding, line=line, channel=span.channel, start=span.start, cut_at=span.end)


def _grams(text: str, span: Span) -> set[str]:
    """What a loop is made of, whatever its numbers."""
    loop = _DIGIT.sub("0", text[max(span.start, span.end - _EVIDENCE) : span.end])
    return {loop[at : at + _GRAM] for at in range(len(loop) - _GRAM + 1)}


def _continues(text: str, earlier: Span, later: Span) -> bool:
    """Whether a loop is only the one before, after it drifted."""
    gap, grams = later.start - earlier.end, _grams(text, later)
    return gap < _GRAM or (gap < _PIECE and 4 * len(grams & _grams(text, earlier)) > len(grams))


def _loop_end(text: str, span: Span) -> int:
    """Where the text stops being made of what the loop was made of."""
    grams, end = _grams(text, span), span.end
    while end < len(text):
        # Each block starts inside the one before, so that a short last block has whole grams.
        start = max(0, end - _GRAM)
        block = _DIGIT.sub("0", text[start : end + _BLOCK])
        known = [block[at : at + _GRAM] in grams for at in range(1, len(block) - _GRAM + 1)]
        if 2 * sum(known) < len(known) or not known:
            return end + (known.index(False) if known else 0)
        last = len(known) - known[::-1].index(True)
        end += last
    return end


@dataclass(slots=True, eq=False)
class _HistoryLoop:
    """Decisions that are about one loop, and the model turns that it took."""

    observed: bool
    names: set[object]
    """Its incidents and wasted turns."""
    turns: set[int]
    decisions: list[tuple[int, Decision]]


def _decisions(
    messages: Sequence[Message], config: Config, judge: InstantJudge | None
) -> Iterator[tuple[int, list[int], Decision]]:
    """Yields each decision with the index of its message, and those of its evidence."""
    for indexes, first in _windows(messages):
        seen = [messages[at] for at in indexes]
        # A request that ends with a result is judged too, though its reply is not on record.
        is_open = indexes[-1:] == [len(messages) - 1] and seen[-1].role != "assistant"
        for place, decision in simulate(seen + [Message("assistant")] * is_open, config, judge):
            # The message before a window's first new reply gets that turn's note.
            if place < len(seen) and indexes[place] >= first - 1:
                evidence = [indexes[at] for at in decision.detection.indexes if at < len(seen)]
                yield indexes[place], evidence, decision


def _stalls(
    conversation: SavedConversation, config: Config, judge: InstantJudge | None
) -> list[_HistoryLoop]:
    """Decisions belong together if they name one incident or share a wasted turn."""
    messages = conversation.messages
    turn_of = list(accumulate((at * (each.role == "assistant") for at, each in enumerate(messages)), max))
    stalls: list[_HistoryLoop] = []
    for index, evidence, decision in _decisions(messages, config, judge):
        detection = decision.detection
        if decision.action == "remember" or index < conversation.context:
            continue
        if detection.details.get("kind") == "cleared":  # A note that a loop is over.
            continue
        turns = sorted({turn_of[at] for at in (index, *evidence)})
        names: set[object] = {detection.incident or detection.rule, *(turns[1:] or turns)}
        stall = _HistoryLoop(decision.action == "observe", names, set(turns), [(index, decision)])
        same = [each for each in stalls if each.observed == stall.observed and each.names & names]
        stalls.append(stall)
        for each in [*same, stall][1:]:
            stalls.remove(each)
            same[0].names |= each.names
            same[0].turns |= each.turns
            same[0].decisions += each.decisions
    return stalls


def _in_history(
    conversation: SavedConversation, config: Config, judge: InstantJudge | None
) -> Iterator[FoundLoop]:
    """One finding for each loop, however many turns and rules saw it."""
    messages = conversation.messages
    for stall in _stalls(conversation, config, judge) if len(messages) > 2 else ():
        index, decision = max(stall.decisions, key=lambda each: (_STRENGTH.index(each[1].action), -each[0]))
        wasted = [messages[at] for at in sorted(stall.turns)[1:]]
        yield FoundLoop(
            conversation.lines[index],
            conversation.id,
            decision.detection.rule,
            decision.action,
            redact(decision.detection.summary),
            redacted_unit(decision.detection),
            _length(wasted),
            len(wasted),
            index,
        )


def _length(replies: Sequence[Message]) -> int:
    calls = sum(len(call.arguments) for reply in replies for call in reply.calls)
    return calls + sum(len(reply.text) + len(reply.reasoning) for reply in replies)
