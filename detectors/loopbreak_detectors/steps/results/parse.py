"""A tool's result, understood: whether it failed, and when two results say the same."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from loopbreak_detectors.message import Message
from loopbreak_detectors.steps.results import status
from loopbreak_detectors.steps.results.volatile import MASK, fresh_ids_in, mask
from loopbreak_detectors.steps.text import clip, digest, ends, load_object
from loopbreak_detectors.vocabulary import DEFAULT, Vocabulary, has_any_part

_EXAMINED = 100_000
_SHORT = 1000
_ANSI = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
_FOOTERS = ("environment_details", "environment", "system-reminder", "system_warning")
_WRAPPER = "untrusted_context"
"""Gemini CLI puts this tag around a result. It also ends a command's output with the process group."""
_TERMINALS = re.compile(r"# Actively Running Terminals\n(?:(?!# ).*\n){0,200}")
_HEADER = re.compile(
    r"(?:(?:(?:Chunk ID:|Wall time|Original token count:|Total output lines:|Script completed"
    r"|Call id:|Process exited with code|Exit code:? -?\d)[^\n]{0,40}(?:\n|$)"
    r"|(?:API output|Output(?: of \w+)?|Observation(?: \d+)?|OBSERVATION|\[\w[^\n]{0,300}?\] Result):"
    r"|<returncode>-?\d+</returncode>)\s{0,4}){1,8}"
)
_EXIT = re.compile(
    r"(?:\n\[?(?:(?:the )?(?:process|command) (?:exited|finished|failed|completed) with (?:exit )?"
    r"(?:code|status)|exit[ _](?:code|status)|(?<=\[)exit|<returncode>)[:=]? ?)(-?\d{1,4})\b"
)
_NESTED_EXIT = re.compile(r'"exit_code": ?(-?\d{1,4})\b')
_EXIT_FOOTER = re.compile(r"\n*^\[?(?:Command exited with code|exit(?: code)?:?) -?\d+\]?\s*\Z", re.I | re.M)
_EXIT_KEYS = ("returncode", "exit_code", "exitCode", "return_code", "rc")
_OUTPUT_KEYS = ("output", "stdout", "stderr", "output_head", "output_tail")
_VOLATILE_KEYS = ("chunk_id", "original_token_count", "pid")
_FORM = re.compile(r"\w*\d\w*|\b[a-f]{6,}\b")
_CLOCK = re.compile(r"(?<=[\s\":=])1[5-9]\d{8}(?:\d{3}|\.\d+)?\b|(?<=_ms)\W{1,4}[\d.]+")
"""This finds Unix times, and fields of milliseconds."""


@dataclass(slots=True, eq=False)
class ToolResult:
    """One result. It keeps only a short piece of its text. It is shared, so change only a copy."""

    key: str
    """Equal for results that differ only in times, durations and ids."""
    is_mostly_ids: bool
    content: str
    """Equal for results with the very same output, whatever the agent wraps it in."""
    form: str
    """For a short result: equal for results that differ only in numbers."""
    size: int
    excerpt: str
    exit_code: int | None
    failed: bool
    """The client, the exit code or the opening words say so."""
    complains: bool
    shows_errors: bool
    """The output holds error lines, as that of a failed build does, and as a log file may."""
    diagnoses: bool
    """It carries a language server's errors, as some agents' edit tools do."""
    empty: bool
    shortened: bool
    """It ends in a mark that some or all of it was left out."""
    _edges: str
    _known: Vocabulary
    _busy: bool | None = None
    _under_way: bool | None = None

    @property
    def busy(self) -> bool:
        if self._busy is None:
            self._busy = status.is_busy(self._edges, self._known)
        return self._busy

    @property
    def is_receipt(self) -> bool:
        """Tells whether it is too short to show what its call did, and does not say no."""
        return self.size < 60 and "false" not in self.excerpt.lower()

    @property
    def timed_out(self) -> bool:
        return self._known["timeouts"].occur_in(self._edges.lower())

    @property
    def may_pass(self) -> bool:
        """Tells whether it is a short report of a fault that another try may not meet."""
        return self.size <= 300 and (self.timed_out or self._known["passing"].occur_in(self._edges.lower()))

    @property
    def under_way(self) -> bool:
        if self._under_way is None:
            self._under_way = self.size <= 2000 and status.is_under_way(self._edges, self._known)
        return self._under_way


@dataclass(slots=True)
class ToolOutput:
    text: str
    exit_code: int | None = None
    failed: bool = False


def result_of(message: Message, known: Vocabulary = DEFAULT) -> ToolResult:
    found: ToolResult | None = message.memo.get(("result", known))
    if found is None:
        found = message.memo["result", known] = _read(message, known)
    return found


def output_of(message: Message) -> ToolOutput:
    """What the tool printed, without the agent's wrapping."""
    text = _without_footers(message.text).strip()
    if text.startswith(f"<{_WRAPPER}>"):
        text = text.removeprefix(f"<{_WRAPPER}>").removesuffix(f"</{_WRAPPER}>").strip()
    if "PGID: " in text[-30:]:
        text = text.rpartition("\nProcess Group PGID: ")[0].replace("Output: (empty)", "Output:", 1) or text
    if len(text) <= _EXAMINED and "\x1b" in text:
        text = _ANSI.sub("", text)
    code = _exit_code(text)
    if header := _HEADER.match(text):
        text = text[header.end() :]
    if text.startswith("<output>"):
        text = text.removeprefix("<output>").removesuffix("</output>")
    elif header and text.startswith("```\n") and text.endswith("```"):
        text = text[4:-3]
    if code is not None and (footer := _EXIT_FOOTER.search(text, max(0, len(text) - 60))):
        text = text[: footer.start()]
    value = load_object(text)
    return ToolOutput(text.strip(), code) if value is None else _from_json(value, text, code)


def _exit_code(text: str) -> int | None:
    head = f"\n{text[:300].lower()}"
    found = _exit_line(head) or _exit_line(text[-200:].lower())
    if not found and head.startswith(
        "\nscript "
    ):  # Codex's JavaScript tool prints what its commands returned.
        found = _NESTED_EXIT.search(head)
    return int(found[1]) if found else None


def _exit_line(text: str) -> re.Match[str] | None:
    return _EXIT.search(text) if has_any_part(text, ("exit", " with ", "<returncode>")) else None


def _read(message: Message, known: Vocabulary) -> ToolResult:
    output = output_of(message)
    text, code = output.text, output.exit_code
    failed = message.is_error or output.failed or bool(code) or (code is None and status.opens_badly(text))
    complains, error = status.complains(text, known), status.error_line(text)
    masked = mask(text, failed=failed or complains or bool(error))
    is_short = len(text) <= _SHORT
    return ToolResult(
        key=digest(_CLOCK.sub("", masked) if is_short else masked, str(code), *message.media),
        is_mostly_ids=is_short and MASK in masked and fresh_ids_in(text) >= len(text) / 4,
        content=digest(text, *message.media),
        form=digest(_FORM.sub("", text), *message.media) if len(text) <= 100 else "",
        size=len(text),
        excerpt=clip(error if error and len(text) > 400 else text, 160),
        exit_code=code,
        failed=failed,
        complains=complains,
        shows_errors=bool(error),
        diagnoses=bool(error) and any(word in ends(text, 1500) for word in ("diagnostics>", "LSP errors")),
        empty=not message.media and status.is_empty(text),
        shortened=status.is_shortened(text, known),
        _edges=ends(text, 300),
        _known=known,
    )


def _without_footers(text: str) -> str:
    """Agents append the time, the cost and reminders. Of these, only a running terminal is news."""
    news = ""
    for _ in range(4):
        text = text.rstrip()
        if not text.endswith(">"):
            break
        tag = next((tag for tag in _FOOTERS if text.endswith(f"</{tag}>")), None)
        start = text.rfind(f"<{tag}>") if tag else -1
        if start < 0:
            break
        if terminals := _TERMINALS.search(text, start, start + 20_000):
            news = f"\n{terminals[0]}(still running)"
        text = text[:start]
    return text + news


def _from_json(value: dict[str, Any], text: str, code: int | None) -> ToolOutput:
    code = next((value[key] for key in _EXIT_KEYS if type(value.get(key)) is int), code)
    failed = (
        bool(value.get("error"))
        or any(value.get(key) is True for key in ("isError", "is_error"))
        or any(value.get(key) is False for key in ("success", "ok"))
        or value.get("status") in ("error", "failed", "failure")
    )
    printed = [value[key] for key in _OUTPUT_KEYS if isinstance(value.get(key), str)]
    rest = {
        k: v for k, v in value.items() if k not in (*_EXIT_KEYS, *_OUTPUT_KEYS) and k not in _VOLATILE_KEYS
    }
    if not printed or any(isinstance(value.get(key), dict | list) for key in (*_OUTPUT_KEYS, *rest)):
        return ToolOutput(text, code, failed)
    notes = [f"{k}: {v}" for k, v in rest.items() if v not in ("", None) and not _is_timing(k)]
    output = "\n".join([*printed, *notes]).strip()
    return ToolOutput(_ANSI.sub("", output), code, failed)


def _is_timing(key: str) -> bool:
    return key.startswith(("duration", "elapsed", "wall_time"))
