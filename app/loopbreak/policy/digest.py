"""A conversation in brief, for the advisor and the judge: the task, the tools and each step once."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from loopbreak.dialects import wire
from loopbreak.dialects.schemas import Tool
from loopbreak.store.redact import redact
from loopbreak_detectors import Call, Message

MOST_CHARACTERS = 10_000
_MESSAGES, _CALLS, _TOOLS = 60, 4, 200
_LATEST = 3
"""This many steps get more room, since the way out is often a name in one of their results."""
_TOOL_CHARACTERS = 2500
_MARKUP = re.compile(r"<|\[(?=/?[A-Z_]{3,20}\])")
"""Servers read a chat template's own tokens, such as <|im_start|> and [INST], even inside a message."""


@dataclass(frozen=True, slots=True)
class Digest:
    """Gives each piece of a conversation one line, which no text can break out of."""

    messages: Sequence[Message]
    start: int
    """This is the index of the latest instruction."""
    secrets: Sequence[str] = ()
    tools: Sequence[Tool] = ()

    def text(self, reply: Message | None = None) -> str:
        """`reply` is what the model is writing, or has just written."""
        messages = self.messages
        first = next((at for at, each in enumerate(messages) if each.role == "user"), -1)
        head = self._tool_lines()
        if not head and messages and messages[0].role == "system":  # It may describe the tools.
            head.append(f"Its instructions: {self._quoted(messages[0].text, 1500)}")
        head += [f"Task: {self._quoted(messages[first].text, 900)}"] if first >= 0 else []
        later = [f"User: {self._quoted(messages[self.start].text, 900)}"] if self.start > first else []
        last = list(self._reply_lines(reply)) if reply else []
        room = MOST_CHARACTERS - sum(len(line) + 1 for line in (*head, *later, *last))
        places = self._step_lines(first, room) | dict.fromkeys(later, (self.start, 0))
        return "\n".join([*head, *sorted(places, key=places.__getitem__), *last])

    def untried_tools(self) -> list[Tool]:
        used = self._used()
        return [each for each in self.tools[:_TOOLS] if each.name not in used]

    def _used(self) -> set[str]:
        return {call.name for each in self.messages[-_MESSAGES:] for call in each.calls}

    def _tool_lines(self) -> list[str]:
        used, lines, room = self._used(), list[str](), _TOOL_CHARACTERS
        for tool in sorted(self.tools, key=lambda each: each.name not in used):
            parameters = ", ".join(wire.as_object((tool.schema or {}).get("properties")))
            about = tool.description[:400].partition("\n")[0].partition(". ")[0]
            line = f"Tool: {self.bare(tool.name, 70)}({self.bare(parameters, 100)}) {self.bare(about, 140)}"
            if (room := room - len(line) - 1) < 0:
                break
            lines.append(line)
        return lines

    def _step_lines(self, first: int, room: int) -> dict[str, tuple[int, int]]:
        """Returns the latest steps that fit, each with the place where it first came."""
        found: dict[tuple[str, str], list[tuple[int, int, Message | None]]] = {}
        for at in reversed(range(len(self.messages))[first + 1 :][-_MESSAGES:]):
            for number, (did, answer) in enumerate(self._steps_at(at)):
                found.setdefault((did, self._result(answer, 300)), []).append((at, number, answer))
        lines: dict[str, tuple[int, int]] = {}
        for (did, result), places in found.items():
            at, number, _ = places[-1]
            result = self._result(places[0][2], 1200) if len(lines) < _LATEST else result
            line = did + result + (f" ({len(places)} times)" if len(places) > 1 else "")
            if (room := room - len(line) - 1) < 0:
                break
            lines[line] = at, number
        return lines

    def _steps_at(self, at: int) -> Iterator[tuple[str, Message | None]]:
        """Yields what the agent did in this message, and the message that answered each part of it."""
        reply, following = self.messages[at], self.messages[at + 1 : at + 1 + _MESSAGES]
        if reply.role != "assistant":
            return
        end = next((i for i, each in enumerate(following) if each.role == "assistant"), len(following))
        role = "tool" if reply.calls else "user"
        answers = [each for each in following[:end] if each.role == role]
        if not reply.calls:
            answer = answers[0] if answers and at + 1 != self.start else None
            yield f"Said: {self._quoted(reply.text or reply.reasoning, 300)}", answer
        by_id = {each.call_id: each for each in answers}
        for number, call in enumerate(reply.calls[:_CALLS]):
            in_order = answers[number] if number < len(answers) else None
            answer = by_id.get(call.id, in_order) if len(by_id) == len(answers) else in_order
            yield f"Tried: {self._call(call)}", answer

    def _call(self, call: Call) -> str:
        return f"{self.bare(call.name, 70)}({self.bare(call.arguments, 300)})"

    def _result(self, answer: Message | None, size: int) -> str:
        if answer is None:
            return ""
        pictures = "".join(f" [image {each[:8]}]" for each in answer.media[:_CALLS])
        return f" -> {'failed: ' * answer.is_error}{self._quoted(answer.text, size)}{pictures}"

    def _reply_lines(self, reply: Message) -> Iterator[str]:
        if text := reply.text or reply.reasoning:
            yield f"Agent, now: {self._quoted(text, 400 if reply.calls else 4000)}"
        for call in reply.calls[:_CALLS]:
            yield f"Agent, now calls {self._call(call)}"

    def _quoted(self, text: str, size: int) -> str:
        line = _escaped(wire.dumps_line(self._clipped(text, size)).decode())
        return line if len(line) <= size * 1.2 + 10 else self._quoted(text, size // 2)

    def bare(self, text: str, size: int) -> str:
        """Returns a short text as part of a line, with no quotes."""
        printable = "".join(each if each.isprintable() else " " for each in self._clipped(text, size))
        return _escaped(printable)[: size + 10]

    def _clipped(self, text: str, size: int) -> str:
        # It is masked before the cut, so that a key across the cut is known.
        if len(text) <= size + 1200:
            head = tail = redact(text, self.secrets)
        else:
            head, tail = redact(text[: size + 600], self.secrets), redact(text[-size - 600 :], self.secrets)
        return head if len(text) <= size else f"{head[: size // 3]} … {tail[size // 3 - size :]}"


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda mark: f"\\u{ord(mark[0]):04x}", text)
