"""A model's reply, paired with the results that answer it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from loopbreak_detectors.message import Call, Message
from loopbreak_detectors.transcript.calls.classify import ParsedCall, has_part, understand
from loopbreak_detectors.transcript.calls.text_calls import written_call
from loopbreak_detectors.transcript.results.parse import ToolResult, result_of
from loopbreak_detectors.transcript.text import digest, ends
from loopbreak_detectors.transcript.user_messages import prompt_of
from loopbreak_detectors.vocabulary import Vocabulary

_LONGEST_COMMAND = 2000
_PROGRAM_ERROR = re.compile(r"(?:/[\w/]+/)?([\w.-]+): ")


@dataclass(slots=True, eq=False)
class ToolStep:
    """A call that ran, and its result. It is shared, so change only a copy."""

    call: ParsedCall
    result: ToolResult
    offset: int
    """How many messages after the reply the result lies."""
    key: str
    """Equal for the same call with the same result."""
    failed: bool
    waiting: bool
    """An unchanged result is to be expected: a poll, a pause, or a key press whose effect is not shown."""
    edits: bool

    @property
    def goes_wrong(self) -> bool:
        """It failed, or it is an edit whose tool built or tested the result and found errors."""
        return self.failed or (self.call.kind == "edit" and self.result.shows_errors)

    @property
    def may_be_meant(self) -> bool:
        """A repeat may be a poll, or may change something again, whatever the result says."""
        return not (self.goes_wrong or self.call.only_looks)

    @property
    def may_have_acted(self) -> bool:
        """Tells whether the call may have changed something: it timed out, or succeeded and is no read."""
        reads = self.call.kind in ("read", "search") or self.call.inert
        return self.edits or self.result.timed_out or not (self.failed or reads)


@dataclass(slots=True, eq=False)
class AgentTurn:
    """A reply and its steps. It holds no message and no index, so it can be kept and reused."""

    steps: tuple[ToolStep, ...]
    answers: list[object]
    """The token of each message that it was built from."""
    loose: bool = False
    """It has a click or a shortened result, which only other turns can give a key."""


def token_of(message: Message) -> object:
    """Stands for the message's identity without keeping its text alive."""
    return message.memo.get("token") or message.memo.setdefault("token", object())


class TurnReader:
    """Reads the replies of one conversation."""

    def __init__(self, classes: Mapping[str, str], native: bool, known: Vocabulary) -> None:
        self._classes, self.known = classes, known
        self.native = native
        """The agent uses the API's tool calls, so nothing in its text is a call."""
        self._calls = f"calls {sorted(classes.items())} {known.key}"
        self._bare = f"bare {self._calls}"
        self.memo_key = f"turn {native} {self._calls}"

    def calls(self, reply: Message) -> tuple[ParsedCall, ...]:
        """The reply's tool calls, or else the call that is written in it."""
        if self.native and not reply.calls:
            return ()
        found: tuple[ParsedCall, ...] | None = reply.memo.get(self._calls)
        if found is None:
            written = None if reply.calls else written_call(reply.text, self.known)
            if written:
                found = (understand(written.call, self._classes, reply.name, self.known).detached(),)
            else:
                found = tuple(
                    [understand(each, self._classes, reply.name, self.known) for each in reply.calls]
                )
            reply.memo["certain"] = bool(written and written.certain)
            reply.memo[self._calls] = found
        return found

    def is_certain(self, reply: Message) -> bool:
        """Whether the reply's written call can be nothing else."""
        return bool(self.calls(reply)) and bool(reply.memo["certain"])

    def bare(self, reply: Message) -> tuple[ParsedCall, ...]:
        """The whole reply as one call, for agents that mark their calls in no way."""
        found: tuple[ParsedCall, ...] | None = reply.memo.get(self._bare)
        if found is None:
            text = reply.text.rpartition("</think>")[2].strip()
            raw = Call("command", json.dumps({"command": text}) if len(text) < _LONGEST_COMMAND else text)
            call = understand(raw, self._classes, reply.name, self.known).detached()
            if call.kind not in ("read", "search", "edit"):  # Any sentence parses as a program to run.
                call = replace(call, kind="other", _subject=call.key)
            found = reply.memo[self._bare] = (call,) if text else ()
        return found

    def turn(self, reply: Message, answers: Sequence[Message]) -> AgentTurn:
        """`answers` are the messages up to the next reply. None of them is an instruction."""
        pairs = self._called(reply, answers) if reply.calls else self._written(reply, answers)
        # Some agents send what a call produced, such as a screenshot, in a user message after its result.
        shown: list[str] = []
        for each in answers[1:]:
            if each.role == "user":
                shown += filter(None, (*each.media, prompt_of(each, self.known).news))
        steps, loose = [], False
        for call, at in pairs:
            step = _step(call, reply, answers[at], at + 1, shown, self.known)
            steps.append(step)
            loose |= bool(call.point) or step.result.shortened
        turn = reply.memo[self.memo_key] = AgentTurn(tuple(steps), list(map(token_of, answers)), loose)
        return turn

    def _called(self, reply: Message, answers: Sequence[Message]) -> list[tuple[ParsedCall, int]]:
        """Results go with their calls by id, and in order where ids are missing or shared."""
        if len(reply.calls) == len(answers) == 1 and answers[0].role == "tool":
            return [(self.calls(reply)[0], 0)]
        results = [at for at, each in enumerate(answers) if each.role == "tool"]
        by_id = {answers[at].call_id: at for at in results}
        calls = self.calls(reply)
        if len(by_id) == len(results) and any(raw.id in by_id for raw in reply.calls if raw.id):
            pairs = zip(calls, reply.calls, strict=True)
            return [(call, by_id[raw.id]) for call, raw in pairs if raw.id in by_id]
        return list(zip(calls, results, strict=False))

    def _written(self, reply: Message, answers: Sequence[Message]) -> list[tuple[ParsedCall, int]]:
        at = next((at for at, each in enumerate(answers) if each.role != "system"), None)
        if self.native or at is None:
            return []
        calls = self.calls(reply)
        prompt = prompt_of(answers[at], self.known)
        if not calls and not prompt.nudge and (prompt.output or not prompt.urges):
            calls = self.bare(reply)
        return [(call, at) for call in calls]


def _step(
    call: ParsedCall, reply: Message, answer: Message, offset: int, shown: Sequence[str], known: Vocabulary
) -> ToolStep:
    result = result_of(answer, known)
    rejected = answer.role == "user" and prompt_of(answer, known).rejects
    if rejected:
        result = replace(result, key=prompt_of(answer, known).gist, failed=True)
    if shown:
        key, content = digest(result.key, *shown), digest(result.content, *shown)
        result = replace(result, key=key, content=content, form="", empty=False)
    failed = _failed(call, result)
    if call.kind == "wait":
        waiting = bool(call.command) or not failed or result.busy or _asks_status(call, result, known)
    elif call.kind == "edit":
        waiting = False
    else:
        unseen = (
            not shown
            and not answer.media
            and result.size < 60
            and known["move_words"].occur_in(call.label.lower())
        )
        if call.local and not has_part(call.text, known["log_words"]):
            waiting = unseen  # The words in a source file, or about one, say nothing of work under way.
        else:
            if failed:  # Some status commands exit with a code of their own while they wait.
                pending = not (result.complains or result.shows_errors) and _asks_status(call, result, known)
            else:
                pending = unseen or result.busy or _asks_status(call, result, known)
            waiting = pending or (not call.inert and not call.check and _says_waiting(reply, known))
    edits = call.kind == "edit" and (not failed or (call.runs and not rejected))
    return ToolStep(call, result, offset, call.key + result.key, failed, waiting, edits)


def _asks_status(call: ParsedCall, result: ToolResult, known: Vocabulary) -> bool:
    """Whether the call asks how some work stands, and is told that it is under way."""
    if call.check or (call.kind == "run" and result.size >= 300):
        return False
    return has_part(call.label, known["status_words"]) and result.under_way


def _says_waiting(reply: Message, known: Vocabulary) -> bool:
    return known["waiting"].occur_in(ends(reply.text, 200).lower().replace("running into", ""))


def _failed(call: ParsedCall, result: ToolResult) -> bool:
    if call.kind in ("search", "read") and result.exit_code == 1 and result.empty:
        return False  # That is how grep says that nothing matched.
    if result.failed:
        return call.kind != "read" or result.size < 2000 or bool(result.exit_code)  # Or it is a log.
    if call.check:  # A pipe into `tail` hides the exit code of a build.
        return result.shows_errors and (result.exit_code is None or "|" in call.text)
    if result.exit_code is not None:
        return False
    if (blamed := _PROGRAM_ERROR.match(result.excerpt)) and f" {blamed[1]} " in f" bash sh {call.command} ":
        return True
    if call.kind in ("search", "read"):
        return result.complains and result.size < 200 and call.kind == "read"
    return result.complains or (result.shows_errors and call.kind == "run")
