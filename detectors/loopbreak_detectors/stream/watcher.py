"""Runs the stream rules on one model reply."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from loopbreak_detectors.detection import Channel, Detection
from loopbreak_detectors.message import Message
from loopbreak_detectors.rulebook import Rulebook
from loopbreak_detectors.stream.base import DetectorSpec, TapeDetector
from loopbreak_detectors.stream.prompt_context import PromptContext, SchemaBounds
from loopbreak_detectors.stream.registry import RULES
from loopbreak_detectors.stream.rules import (
    reasoning_budget,
    repeated_calls,
    server_stop,
    unfinished_reasoning,
)
from loopbreak_detectors.stream.suspicion import Suspicion
from loopbreak_detectors.stream.tape import Tape

_MOST_LANES = 32
"""Calls whose arguments may arrive interleaved. Beyond that, the oldest is forgotten."""
_LONGEST_WAIT = 4096
"""Text does not pile up for longer than this, whatever the strides."""
_DEFAULTS = Rulebook(RULES)

_Fired = set[tuple[str, Channel]]
Excuse = Callable[[Detection, str], bool]
"""Takes a detection and the text of its span, and says whether that is no loop after all."""


class _TextLane:
    """One channel, or one call's arguments. Text waits here until a rule is due to look at it."""

    def __init__(
        self,
        tape: Tape,
        detectors: dict[str, TapeDetector],
        fired: _Fired,
        excuse: Excuse | None,
        patience: int,
    ) -> None:
        self.tape, self.detectors, self.fired = tape, detectors, fired
        self.excuse, self.patience = excuse, patience
        self.excused: dict[str, range] = {}
        """By rule, where a finding starts that is the last excused one again."""
        self.early: dict[str, Detection] = {}
        """These loops were too short for `patience`, and wait for the end of the reply."""
        self.pending: list[str] = []
        self.size = 0
        self.suspicion: Suspicion | None = None
        self.due = min([_LONGEST_WAIT, *(each.stride for each in detectors.values())])

    def advance(self) -> list[Detection]:
        """Has each rule look at every multiple of its stride that has arrived."""
        tape, found = self.tape, []
        if self.detectors:
            tape.append("".join(self.pending))
        self.pending.clear()
        while self.detectors and self.due <= self.size:
            end = tape.end = self.due
            due = end + _LONGEST_WAIT
            for rule, detector in tuple(self.detectors.items()):
                stride = detector.stride
                past = end % stride
                if not past and (finding := detector.look(tape)):
                    found += self._fire(finding.detection(rule, tape.channel, end))
                if end - past + stride < due:
                    due = end - past + stride
            self.due = due
        if self.detectors:
            tape.trim()
        return found

    def finish(self, *, ran_out: bool) -> list[Detection]:
        """Has each rule look at the end. If the reply `ran_out` of tokens, its data has lower bounds."""
        tape, found = self.tape, self.advance()
        tape.end = self.size
        found += self._lose_patience()
        for rule, detector in tuple(self.detectors.items()):
            unseen = self.size >= detector.shortest and (ran_out or self.size % detector.stride)
            if unseen and (finding := detector.look(tape)):
                found += self._fire(finding.detection(rule, tape.channel, self.size))
        return found

    def _fire(self, detection: Detection) -> list[Detection]:
        if self._is_excused(detection):
            return []
        if self.patience and (span := detection.span):
            self.early.setdefault(detection.rule, detection)
            return self._lose_patience() if span.end - span.start >= self.patience else []
        return self._report(detection)

    def _lose_patience(self) -> list[Detection]:
        """Returns what a watcher with no patience would have found by now."""
        early, self.early, self.patience = self.early, {}, 0
        return [found for detection in early.values() for found in self._report(detection)]

    def _report(self, detection: Detection) -> list[Detection]:
        self.detectors.pop(detection.rule, None)
        key = (detection.rule, self.tape.channel)
        if key in self.fired:
            return []
        self.fired.add(key)
        return [detection]

    def _is_excused(self, detection: Detection) -> bool:
        span = detection.span
        if not (self.excuse and span):
            return False
        if span.start not in self.excused.get(detection.rule, ()):
            if not self.excuse(detection, self.tape.since(span.start)):
                return False
            self.excused[detection.rule] = range((span.start + span.end) // 2 + 1)
        return True


class StreamWatcher:
    """Watches one reply: one choice of one attempt.

    `conversation` is what the reply answers, which may ask for repetition or hold text to be copied. `prompt`
    is one more user message after it. Each rule fires at most once for each channel, and the others keep
    watching. No verdict depends on how the text is split. A rule whose detection is excused watches on.
    A loop of fewer than `patience` characters is reported only by `finish`.
    """

    def __init__(
        self,
        config: Rulebook | None = None,
        *,
        prompt: str = "",
        json_mode: bool = False,
        suspects: bool = False,
        conversation: Sequence[Message] = (),
        excuse: Excuse | None = None,
        bounds: SchemaBounds | None = None,
        patience: int = 0,
    ) -> None:
        self.suspect: int | None = None
        """With `suspects`, the offset in the content where text begins that may turn out to be a loop."""
        self._suspects, self._excuse, self._patience = suspects, excuse, patience
        self._config = config or _DEFAULTS
        if prompt:
            conversation = [*conversation, Message("user", prompt)]
        self._context = PromptContext(conversation, json_mode, self._config.vocabulary, bounds)
        self._lanes: dict[object, _TextLane] = {}
        self._latest: _TextLane | None = None
        self._fired: _Fired = set()
        self._calls: repeated_calls.CallCycle | None = None

    def feed(self, channel: Channel, text: str, part: int = 0) -> Sequence[Detection]:
        """Takes the next piece of a channel. For raw tool arguments, `part` is the call's position."""
        if not text:
            return ()
        key = (channel, part) if part else channel
        lane = self._latest = self._lanes.get(key) or self._open(key, channel, part)
        lane.pending.append(text)
        lane.size += len(text)
        found = lane.advance() if lane.size >= lane.due else ()
        suspicion = lane.suspicion
        if suspicion is not None and (lane.size >= suspicion.due or "\n" in text):
            self.suspect = suspicion.follow(text, lane.size)
        return found

    def call(self, name: str, arguments: str) -> Sequence[Detection]:
        """Takes each completed tool call of the reply, in order."""
        rule, self._latest = repeated_calls.RULE.id, None
        if (rule, "tool_arguments") in self._fired or not self._config.enabled(rule):
            return ()
        self._calls = self._calls or repeated_calls.CallCycle(self._context)
        self._calls.add(name, arguments)
        options = self._config.options(rule, name)
        if self._config.action(rule, name) == "off" or not options.copies:
            return ()
        detection = self._calls.judge(name, arguments, options)
        return self._once(detection, "tool_arguments")

    def elapsed(self, seconds: float) -> Sequence[Detection]:
        """Takes the time since the attempt began, about once a second."""
        rule, lane = reasoning_budget.RULE.id, self._latest
        if lane is None or lane.tape.channel != "reasoning" or self._config.action(rule) == "off":
            return ()
        finding = reasoning_budget.overtime(self._config.options(rule), seconds, lane.size)
        return self._once(finding.detection(rule, "reasoning", lane.size), "reasoning") if finding else ()

    def finish(self, *, ran_out: bool = False) -> Sequence[Detection]:
        """Ends the reply with a last look at its text. `ran_out` says that it ended at the token limit."""
        lanes, self._lanes, self._latest, self._context.ran_out = self._lanes, {}, None, ran_out
        return [detection for lane in lanes.values() for detection in lane.finish(ran_out=ran_out)]

    def truncated(self, reply: Message, token_limit: int | None = None) -> Sequence[Detection]:
        """Takes the whole reply, if it ended at the token limit."""
        rule = unfinished_reasoning.RULE.id
        if self._config.action(rule) == "off":
            return ()
        return self._once(
            unfinished_reasoning.judge(self._config.options(rule), reply, token_limit), "reasoning"
        )

    def abandoned(self, reply: Message, *, stated: bool = False) -> Sequence[Detection]:
        """Takes the whole reply, if the server gave it no ending, or `stated` that it repeats."""
        rule = server_stop.RULE.id
        if self._config.action(rule) == "off":
            return ()
        return self._once(server_stop.judge(self._config.options(rule), reply, stated=stated), "content")

    def _once(self, detection: Detection | None, channel: Channel) -> Sequence[Detection]:
        if detection is None or (detection.rule, channel) in self._fired:
            return ()
        if self._excuse and self._excuse(detection, detection.unit * 3):
            return ()
        self._fired.add((detection.rule, channel))
        return (detection,)

    def _open(self, key: object, channel: Channel, part: int) -> _TextLane:
        if len(self._lanes) >= _MOST_LANES:
            del self._lanes[next(old for old in self._lanes if not isinstance(old, str))]
        detectors = {
            rule: spec.make(options, self._context)
            for rule, spec, options in _plan(self._config, channel)
            if (rule, channel) not in self._fired
        }
        tape = Tape(channel, max([TapeDetector.reach, *(each.reach for each in detectors.values())]), part)
        lane = self._lanes[key] = _TextLane(tape, detectors, self._fired, self._excuse, self._patience)
        if self._suspects and key == "content":
            cutting = [rule for rule in detectors if self._config.action(rule) == "block"]
            if cutting:
                lane.suspicion = Suspicion(lane.tape, lane.pending, detectors, cutting, self._context)
        return lane


def scan(
    text: str, channel: Channel = "content", *, prompt: str = "", config: Rulebook | None = None
) -> list[Detection]:
    """What each rule finds in a whole text, earliest first."""
    watcher = StreamWatcher(config, prompt=prompt)
    return [*watcher.feed(channel, text), *watcher.finish()]


def _plan(config: Rulebook, channel: Channel) -> list[tuple[str, DetectorSpec, Any]]:
    """The rules that watch this channel, with their options."""
    key = (__name__, channel)
    if key not in config.memo:
        config.memo[key] = [
            (rule.id, spec, config.options(rule.id))
            for rule in RULES
            if isinstance(spec := rule.detector, DetectorSpec)
            and channel in spec.channels
            and config.action(rule.id) != "off"
            and spec.on(config.options(rule.id), channel)
        ]
    plan: list[tuple[str, DetectorSpec, Any]] = config.memo[key]
    return plan
