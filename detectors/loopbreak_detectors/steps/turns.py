"""A model's reply, paired with the results that answer it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from loopbreak_detectors.message import Call, Message
from loopbreak_detectors.steps.calls.classify import ParsedCall, has_part, understand
from loopbreak_detectors.steps.calls.text_calls import written_call
from loopbreak_detectors.steps.results import status
from loopbreak_detectors.steps.results.parse import ToolResult, result_of
from loopbreak_detectors.steps.text import digest, ends
from loopbreak_detectors.steps.user_messages import prompt_of
from loopbreak_detectors.vocabulary import Vocabulary

_LONGEST_COMMAND = 2000
LONG_RECEIPT = 400
"""The result of an edit that is this long shows the file, or says what is wrong."""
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
        shows_the_file = self.edits and self.result.size >= LONG_RECEIPT
        return not (self.goes_wrong or self.call.only_looks or shows_the_file)

    @property
    def shows_no_effect(self) -> bool:
        """Tells whether an action got a bare receipt, as a press of a button does."""
        return self.call.kind in ("run", "other") and self.result.is_receipt and not self.failed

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
    judged: tuple[object, Any] | None = None
    """This keeps what the turn brought, with the earlier turns that it was compared to."""
    key: str = field(init=False)
    """Equal for turns with the same steps."""

    def __post_init__(self) -> None:
        self.key = " ".join([step.key for step in self.steps])

    @property
    def main_step(self) -> ToolStep:
        """This is the last step that is more than a thought or a plan, or else the last."""
        return min(reversed(self.steps), key=lambda step: step.call.aside)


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
    if result.is_mostly_ids and not (failed or call.sends):
        result = replace(result, key=result.content)  # A queue hands out ids, where a send gets a receipt.
    waiting = _is_waiting(call, result, reply, known, failed=failed, shows_more=bool(shown or answer.media))
    edits = call.kind == "edit" and (not failed or (call.runs and not rejected))
    # The receipt for a thought only counts it.
    key = call.key if call.aside and not failed else call.key + result.key
    return ToolStep(call, result, offset, key, failed, waiting, edits)


def _is_waiting(
    call: ParsedCall, result: ToolResult, reply: Message, known: Vocabulary, *, failed: bool, shows_more: bool
) -> bool:
    if call.kind == "edit":
        return False
    if call.kind == "wait":
        return bool(call.command) or not failed or result.busy or result.under_way
    is_press = result.is_receipt and not shows_more and call.is_brief
    is_unseen = is_press and known["move_words"].occur_in(call.label.lower())
    if call.local and not has_part(call.text, known["log_words"]):
        return is_unseen  # The words in a source file, or about one, say nothing of work under way.
    is_status = not call.check and result.size < (2000 if call.kind == "read" else 300) and result.under_way
    if failed:  # Some status commands exit with a code of their own while they wait.
        is_pending = is_status and bool(result.exit_code) and not (result.complains or result.shows_errors)
    else:
        is_pending = is_unseen or is_status or result.busy
    return is_pending or (not (call.inert or call.check) and _says_waiting(reply, known))


def _says_waiting(reply: Message, known: Vocabulary) -> bool:
    text = ends(reply.text, 200).lower().replace("running into", "")
    return known["waiting"].occur_in(text) or status.is_still(text, known)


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
