"""A model's reply, paired with the results that answer it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from loopbreak_detectors.message import Call, Message
from loopbreak_detectors.transcript.calls.classify import ParsedCall, understand
from loopbreak_detectors.transcript.calls.text_calls import written_call
from loopbreak_detectors.transcript.results.parse import ToolResult, result_of
from loopbreak_detectors.transcript.text import digest, ends
from loopbreak_detectors.transcript.user_messages import prompt_of

_STATUS_CHECK = re.compile(
    r"status|poll|job|check|progress|task|build|deploy|pods?\b|\brun\b|health|\bci\b", re.I
)
_SAYS_WAITING = re.compile(
    r"\bwait(?:ing)? (?:for|a |until|longer|some)|\bpoll(?:ing)?\b|\bnot (?:done|ready|finished) yet"
    r"|\bstill (?:running(?! into)|building|compiling|pending|processing|starting|deploying|in progress)",
    re.I,
)
_LONGEST_COMMAND = 2000
_PROGRAM_ERROR = re.compile(r"(?:/[\w/]+/)?([\w.-]+): ")
_MOVES = re.compile(r"scroll|swipe|press_?key|key_?press|\"action\": ?\"key\"", re.I)


@dataclass(frozen=True, slots=True, eq=False)
class ToolStep:
    """A call that ran, and its result."""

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


@dataclass(frozen=True, slots=True, eq=False)
class AgentTurn:
    """A reply and its steps. It holds no message and no index, so it can be kept and reused."""

    steps: tuple[ToolStep, ...]
    answers: list[object]
    """The token of each message that it was built from."""


def token_of(message: Message) -> object:
    """Stands for the message's identity without keeping its text alive."""
    return message.memo.get("token") or message.memo.setdefault("token", object())


class TurnReader:
    """Reads the replies of one conversation."""

    def __init__(self, classes: Mapping[str, str], native: bool) -> None:
        self._classes = classes
        self.native = native
        """The agent uses the API's tool calls, so nothing in its text is a call."""
        self._calls = f"calls {sorted(classes.items())}"
        self._bare = f"bare {self._calls}"
        self.memo_key = f"turn {native} {self._calls}"

    def calls(self, reply: Message) -> tuple[ParsedCall, ...]:
        """The reply's tool calls, or else the call that is written in it."""
        if self.native and not reply.calls:
            return ()
        found: tuple[ParsedCall, ...] | None = reply.memo.get(self._calls)
        if found is None:
            written = None if reply.calls else written_call(reply.text)
            raw = (written.call,) if written else reply.calls
            found = tuple(understand(each, self._classes, reply.name) for each in raw)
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
            call = understand(raw, self._classes, reply.name)
            if call.kind not in ("read", "search", "edit"):  # Any sentence parses as a program to run.
                call = replace(call, kind="other", subject=call.key)
            found = reply.memo[self._bare] = (call,) if text else ()
        return found

    def turn(self, reply: Message, answers: Sequence[Message]) -> AgentTurn:
        """`answers` are the messages up to the next reply. None of them is an instruction."""
        pairs = self._called(reply, answers) if reply.calls else self._written(reply, answers)
        # Some agents send what a call produced, such as a screenshot, in a user message after its result.
        later = [each for each in answers[1:] if each.role == "user"]
        shown = [news for each in later for news in (*each.media, prompt_of(each).news) if news]
        waits = bool(pairs) and bool(_SAYS_WAITING.search(ends(reply.text, 200)))
        steps = tuple(_step(call, answers[at], at + 1, shown, waits) for call, at in pairs)
        turn = reply.memo[self.memo_key] = AgentTurn(steps, [token_of(each) for each in answers])
        return turn

    def _called(self, reply: Message, answers: Sequence[Message]) -> list[tuple[ParsedCall, int]]:
        """Results go with their calls by id, and in order where ids are missing or shared."""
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
        prompt = prompt_of(answers[at])
        if not calls and not prompt.nudge and (prompt.output or not prompt.urges):
            calls = self.bare(reply)
        return [(call, at) for call in calls]


def _step(
    call: ParsedCall, answer: Message, offset: int, shown: Sequence[str], says_waiting: bool
) -> ToolStep:
    result = result_of(answer)
    rejected = answer.role == "user" and prompt_of(answer).rejects
    if rejected:
        result = replace(result, key=prompt_of(answer).gist, failed=True)
    if shown:
        key, content = digest(result.key, *shown), digest(result.content, *shown)
        result = replace(result, key=key, content=content, form="", empty=False)
    failed = _failed(call, result)
    unseen = not shown and not answer.media and result.size < 60 and bool(_MOVES.search(call.label))
    asks_status = not call.check and (call.kind != "run" or result.size < 300)
    polls = result.busy or (result.under_way and asks_status and bool(_STATUS_CHECK.search(call.label)))
    if call.kind == "wait":
        waiting = bool(call.command) or not failed or polls
    else:
        waiting = call.kind != "edit" and (
            (not failed and (polls or unseen)) or (says_waiting and not call.inert and not call.check)
        )
    edits = call.kind == "edit" and (not failed or (call.runs and not rejected))
    return ToolStep(call, result, offset, call.key + result.key, failed, waiting, edits)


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
