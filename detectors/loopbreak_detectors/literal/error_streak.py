"""The failed checks in a transcript, and what was tried between them."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from loopbreak_detectors.literal.patterns import matches
from loopbreak_detectors.steps.calls.classify import operands
from loopbreak_detectors.steps.parsed import ParsedTranscript
from loopbreak_detectors.steps.results.error_fingerprint import Fault, fault_of
from loopbreak_detectors.steps.turns import ToolStep


@dataclass(frozen=True, slots=True)
class FailedCheck:
    position: int
    step: ToolStep
    fault: Fault
    key: str
    time: float | None
    """When it was seen, if a mark says so."""


@dataclass(slots=True)
class Streak:
    """The latest error, for as long as it has come back unchanged."""

    failures: list[FailedCheck] = field(default_factory=list)
    count: int = 0
    attempts: list[tuple[int, ToolStep]] = field(default_factory=list)
    """The edits and commands since it first appeared."""
    edited: set[str] = field(default_factory=set)
    counted_at: int = -1
    serial: int = 0
    """Tells it from earlier streaks of the same error."""
    restarted_at: int = -1
    """Where a long pause started the count again."""


def is_same_file(one: str, other: str) -> bool:
    """Tools and compilers start their paths from different folders."""
    shorter, longer = sorted((path.replace("\\", "/").removeprefix("./") for path in (one, other)), key=len)
    return longer == shorter or longer.endswith("/" + shorter)


class ErrorTracker:
    """Follows errors through a transcript.

    With `progress`, an error counts again only after an edit to a file that it names or that was tried
    before. The same message about another file is another error, and only the check that failed can clear it.
    """

    def __init__(self, build_commands: tuple[str, ...], window: int, stale: float, *, progress: bool) -> None:
        self._commands, self._stale, self._progress = build_commands, stale, progress
        self.streak = Streak()
        self.recent: deque[FailedCheck] = deque(maxlen=window)
        """The latest errors, whether the same or not."""
        self.attempts: list[tuple[int, ToolStep]] = []
        self.cleared: tuple[int, Streak] | None = None
        """The last streak that ended in a clean check, with that check's position."""
        self.last_edited: tuple[str, ...] = ()
        self._tried = False

    def follow(self, transcript: ParsedTranscript, times: dict[int, float]) -> None:
        for position, step in transcript.steps():
            call = step.call
            if call.kind not in ("edit", "run") and not call.check:
                continue
            listed = bool(self._commands and call.command) and matches(self._commands, call.command)
            is_check = bool(call.check) or listed
            if step.edits or (call.kind == "run" and not is_check and not self._is_rerun(step)):
                self._attempt(position, step)
            if step.waiting:
                continue
            if step.result.diagnoses or (step.failed and (is_check or call.command)):
                fault = fault_of(transcript.answer(position, step))
                if fault.quote and (is_check or fault.errors):
                    key = fault.located if self._progress else fault.key
                    self._fail(FailedCheck(position, step, fault, key, times.get(position)))
            elif not step.failed and self.streak.count:
                self._pass(position, step, is_check)

    def _is_rerun(self, step: ToolStep) -> bool:
        return bool(self.streak.failures) and self.streak.failures[-1].step.call.key == step.call.key

    def _attempt(self, position: int, step: ToolStep) -> None:
        self.attempts.append((position, step))
        self.streak.attempts.append((position, step))
        if step.edits:
            paths, streak = step.call.paths, self.streak
            named = streak.failures[-1].fault.files if streak.failures else ()
            suspect = (
                path in streak.edited or any(is_same_file(path, each) for each in named) for path in paths
            )
            self._tried |= not paths or any(suspect)
            streak.edited.update(paths)
            self.last_edited = paths

    def _fail(self, failure: FailedCheck) -> None:
        streak = self.streak
        last = streak.failures[-1] if streak.failures else None
        if last is None or last.key != failure.key:
            streak = self._begin(Streak(edited=set(self.last_edited)))
        elif self._is_stale(last, failure):
            streak = self._begin(Streak(edited=streak.edited, restarted_at=failure.position))
        streak.failures.append(failure)
        if self._tried or not self._progress or not streak.count:
            streak.count += 1
            streak.counted_at = failure.position
            self.recent.append(failure)
        self._tried = False

    def _pass(self, position: int, step: ToolStep, is_check: bool) -> None:
        call, last = step.call, self.streak.failures[-1].step
        same = (call.subject, operands(call.command)) == (
            last.call.subject,
            operands(last.call.command),
        )
        if last.result.diagnoses and last.edits:
            same = step.edits and call.paths == last.call.paths
        related = bool(call.check) and call.check == last.call.check
        if same or (related and (step.edits or last.edits)) or (is_check and not self._progress):
            self.cleared = position, self.streak
        elif not related:
            return
        if self._progress or self.streak.count > 1:
            self.recent.clear()
        self._begin(Streak())

    def _is_stale(self, last: FailedCheck, failure: FailedCheck) -> bool:
        if last.time is None or failure.time is None:
            return False
        return 0 < self._stale < failure.time - last.time

    def _begin(self, streak: Streak) -> Streak:
        streak.serial = self.streak.serial + 1
        self.streak = streak
        return streak
