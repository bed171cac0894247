"""How a retry's text goes with the answer so far: as its continuation, as a restart, or not at all."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile
from os.path import commonprefix
from typing import Literal

from loopbreak.policy.good_records import GoodRecords
from loopbreak.policy.structure import Structure, blocks, finished_blocks, open_block, stands_alone
from loopbreak.policy.text_actions import actions

Method = Literal["afresh", "prefill", "continue", "tell"]
"""How a retry asks: the request again; the answer or its reasoning as a prefill; the answer as the model's
own turn, with a note that asks for the rest; or a note that leads to a new turn."""
Flaw = Literal["no answer", "broken", "new turn"]
"""The last means that the server ignored a prefill."""

GAP, BREAK = "\n\n", "\n\n---\n\n"
WINDOW = 240
"""New characters that show what kind of text a retry is writing."""
_BOUNDARY = re.compile(r"\n|[.!?…][\"')”]?[ \t]++(?![\r\n])|[。！？।؟۔]")
_REACH = 200
_OVERLAP, _OVERLAP_REACH = 8, 4000
_OPENING = 64
_REMARK = re.compile(r"^[^\W\d_a-z][^\n=(){}\[\]<>|#;\"`/\\_]{10,}[.:!。：！][ \t\r]*$", re.MULTILINE)
"""A line of plain words, such as "Here is the rest:"."""
_SENTENCE = re.compile(r"[^\W\d_a-z][^\n=(){}\[\]<>|#;\"`/\\_:]{10,}?(?:[.!](?:\s|\Z)|:\s*\n|[。：！])")


@dataclass(frozen=True, slots=True)
class Draft:
    """The good part of the answer, from the attempts so far."""

    text: str = ""
    sent: bool = False
    """The client has it, so it cannot be replaced."""
    loop_at: int = 0
    """From here on it is the passage that looped."""
    opening: str = ""
    """The client's own prefill, which comes before it."""
    stops: Sequence[str] = ()
    has_turns: bool = True
    """The API has turns, so a server can take a prefill for a finished one."""
    records: GoodRecords | None = None
    """The draft is data, and has these."""
    unit: str = ""
    """These are the records that repeated."""

    @property
    def block(self) -> Structure | None:
        return open_block(self.opening + self.text)


@dataclass(frozen=True, slots=True)
class Fit:
    skip: int = 0
    """Characters at the retry's start that are left out."""
    lead: str = ""
    """Comes before the rest."""
    joins: bool = False
    """The draft comes first. Otherwise the retry replaces it."""

    def applied(self, draft: str, text: str) -> str:
        rest = text[self.skip :]
        return (draft if self.joins else "") + (self.lead + rest if rest else "")


def cut_point(text: str, earliest: int) -> int:
    """The near end of the line or sentence that goes on at this offset. A structure prefers a line."""
    if earliest <= 0 or earliest >= len(text):
        return max(0, min(earliest, len(text)))
    if (line := text.find("\n", earliest - 1, earliest + _REACH)) >= 0 and open_block(text[:earliest]):
        return line + 1
    ends = (mark.end() for mark in _BOUNDARY.finditer(text, max(0, earliest - 4), earliest + _REACH))
    return next((end for end in ends if end >= earliest), earliest)


def fit(draft: Draft, method: Method, note: str, text: str, *, final: bool) -> Fit | Flaw | None:
    """None until there is enough of the text to tell. `final` means that no more will come."""
    if draft.records:
        return _fit_data(draft, draft.records, method, note, text) if final else None
    sent = actions(draft.text) if draft.sent else []
    if sent and not final:
        return None  # Only the whole retry shows that it does none of those again.
    found = _fit(draft, method, note, text, final=final)
    return (
        _each_once(draft, {key for key, _ in sent}, found, text) if sent and isinstance(found, Fit) else found
    )


def _fit_data(draft: Draft, records: GoodRecords, method: Method, note: str, text: str) -> Fit | Flaw:
    """Takes a whole retry, since only that shows whether its data is sound."""
    if not text.strip() and method != "prefill":
        return "no answer"
    found = None if method in ("afresh", "tell") else _fit(draft, method, note, text, final=True)
    rest = found if isinstance(found, Fit) and found.joins and not found.lead else None
    if rest and not _goes_on(draft, records, note, text, rest.skip):
        rest = None
    if rest and is_whole(draft, rest.applied(draft.text, text)):
        return rest
    if records.begin(text) and (method != "prefill" or records.are_in(text)):
        if not draft.sent:
            return Fit(_echo(note, text, final=True) or 0)
        if (end := records.end_in(text)) is not None:
            return Fit(end, joins=True)
    # What goes on and is not whole may only have met the token limit.
    return rest or ("new turn" if found == "new turn" else "broken")


def _goes_on(draft: Draft, records: GoodRecords, note: str, text: str, skip: int) -> bool:
    """Tells whether the text continues the data, after at most our note and the draft's own end."""
    again = text[_echo(note, text, final=True) or 0 : skip].strip()
    # We led the model to this place, so more copies are our doing, and no count that it chose.
    rest, unit = ("".join(each.split()).strip(",") for each in (text[skip:], draft.unit))
    loops_on = bool(unit) and rest.startswith(unit)
    return draft.text.rstrip().endswith(again) and records.go_on_in(text[skip:]) and not loops_on


def _each_once(draft: Draft, sent: Set[str], found: Fit, text: str) -> Fit | Flaw:
    """Leaves out the actions that the client already has, if the retry begins with them."""
    before = draft.opening + draft.text + found.lead if draft.block else ""
    new = [(key, end - len(before)) for key, end in actions(before + text[found.skip :]) if end > len(before)]
    again = list(takewhile(lambda each: each[0] in sent, new))
    if any(key in sent for key, _ in new[len(again) :]):
        return "broken"
    if not again:
        # Another answer may have the same action in other words.
        return "broken" if new and found.lead == BREAK else found
    end = found.skip + again[-1][1]
    only_those = end - found.skip - sum(len(key) for key, _ in again) < WINDOW
    if draft.block or not (only_those or found.lead):
        return "broken"
    return Fit(_ink(text, end), GAP, joins=True)


def _fit(draft: Draft, method: Method, note: str, text: str, *, final: bool) -> Fit | Flaw | None:
    start = _echo(note, text, final=final)
    if start is None:
        return None
    if not text[start:].strip():
        if not final:
            return None
        # After a prefill, a model that adds nothing says that the answer was complete.
        return Fit(len(text), joins=True) if method == "prefill" and draft.text and not start else "no answer"
    if not draft.text.strip() or (method in ("afresh", "tell") and not draft.sent):
        return Fit(start)
    body, block = text[start:], draft.block
    repeated, reach = _repeated(draft, block, method, body)
    if not final and len(body) < reach + WINDOW:
        return None
    if repeated:
        return Fit(start + repeated, joins=True)
    if block and draft.sent and (before_loop := _up_to_the_loop(draft, block, method, body)):
        return Fit(start + before_loop, joins=True)
    if block and method != "tell":
        return _in_block(draft, block, method, text, start, final=final)
    return _in_prose(draft, method, body, start)


def is_whole(draft: Draft, answer: str) -> bool:
    """Whether the structure that the loop fell in is sound, if the finished answer has it at all."""
    if draft.records:
        return draft.records.is_valid(draft.opening + answer)
    looped = draft.block
    if looped is None:
        return True
    found = finished_blocks(draft.opening + answer, draft.stops)
    same = [block for block in found if block.kind == looped.kind or block.language == looped.language != ""]
    own = [block for block in same if block.start == looped.start] if answer.startswith(draft.text) else same
    return all(block.is_sound for block in own or same)


def is_closed(draft: Draft, answer: str) -> bool:
    """Whether a finished answer leaves no structure open."""
    return all(
        each.closed or each.kind == "code" for each in finished_blocks(draft.opening + answer, draft.stops)
    )


def _echo(note: str, text: str, *, final: bool) -> int | None:
    """The end of our own sentences at the start of the text. None while it may be beginning another."""
    sentences = [each.strip() for each in re.split(r"(?<=[.!?\]])\s+|\n", note) if len(each.strip()) > 8]
    at = 0
    while True:
        rest = text[at:].lstrip(' \t\r\n>"')
        if echoed := max((each for each in sentences if rest.startswith(each)), key=len, default=""):
            at = len(text) - len(rest[len(echoed) :].lstrip(' "').lstrip("\r\n"))
        elif not any(each.startswith(rest.rstrip()) for each in sentences):
            return at
        else:
            return None if not final else len(text) if at else 0


def _repeated(draft: Draft, block: Structure | None, method: Method, body: str) -> tuple[int, int]:
    """How much of the body only repeats the draft up to its end, or 0; and how far any likeness goes."""
    shown, reach = draft.text.rstrip(), 0
    space = draft.text[len(shown) :]
    for ours, theirs in _alignments(draft, block, method, body):
        end = theirs + _shared(shown[ours:], body[theirs:])
        if end - theirs == len(shown) - ours:
            return end + _shared(space, body[end:]), end
        reach = max(reach, end)
    # Some servers trim a prefill, so the model writes its last white space again.
    return len(space) if method == "prefill" and body.startswith(space) else 0, reach


def _up_to_the_loop(draft: Draft, block: Structure, method: Method, body: str) -> int:
    """How much of the body repeats the draft, if that is all of it but the looping lines. Otherwise 0."""
    text, start = draft.text, block.start - len(draft.opening)
    for ours, theirs in _alignments(draft, block, method, body):
        end = text.rfind("\n", 0, ours + _shared(text[ours:], body[theirs:])) + 1
        # A loop is found from where it first repeats, which may be the end of the line before.
        from_line = text.rfind("\n", 0, draft.loop_at + _OVERLAP) + 1
        if ours <= start + _ink(block.text) < end and end >= from_line and stands_alone(text[end:]):
            return theirs + end - ours
    return 0


def _alignments(
    draft: Draft, block: Structure | None, method: Method, body: str
) -> Iterator[tuple[int, int]]:
    """Places in the draft and in the body from which the two may be the same."""
    text, first = draft.text, _ink(body)
    if method != "prefill" or len(text.strip()) >= _OVERLAP:
        yield _ink(text), first
    if method == "prefill":
        return
    yield _ink(text), _new_start(text, body)
    if block and (start := block.start - len(draft.opening)) >= 0:
        head = _first_line(block.text)
        if len(block.text.strip()) >= _OVERLAP and (at := body.find(head, 0, WINDOW + _OPENING)) >= 0:
            yield start + _ink(block.text), at
            first = _ink(body, at + len(head)) if block.kind == "fence" else first
    if method == "continue":
        lines = (mark.end() for mark in _BOUNDARY.finditer(text, max(0, len(text) - _OVERLAP_REACH)))
        for line in lines:
            ours = _ink(text, line)
            if len(text.rstrip()) - ours >= _OVERLAP and text.startswith(
                body[first : first + _OVERLAP], ours
            ):
                yield ours, first
        # A line that was cut near its start is too short to go by, unless we know all of it.
        *whole, begun = (line.strip() for line in text[-_OVERLAP_REACH:].split("\n"))
        if begun and body[first:].partition("\n")[0].strip() in whole:
            yield text.rindex(begun), first


def _in_block(
    draft: Draft, block: Structure, method: Method, text: str, start: int, *, final: bool
) -> Fit | Flaw | None:
    body = text[start:]
    at_line_start = draft.has_turns and draft.text.endswith("\n")
    if method == "prefill" and at_line_start and _SENTENCE.match(body) and not _REMARK.search(block.text):
        return "new turn"
    joined = draft.text + body
    grown = next((each for each in blocks(draft.opening + joined) if each.start == block.start), block)
    remark = _REMARK.match(body.lstrip("\r\n")) and not _REMARK.search(block.text)
    again = _first_line(block.text)
    if block.kind == "code":
        again = "".join(again.partition("(")[:2])  # A rewrite keeps a function's name, if nothing else.
    possible = method != "afresh" and not grown.broken and (method == "prefill" or not remark)
    if block.kind == "code" and (grown.kind != "code" or again in body):
        possible = False
    if possible and not final:
        # An opening inside the block is a nested one or a new start, which only the end can tell.
        return None if again in body[:WINDOW] and method != "prefill" else Fit(start, joins=True)
    if possible and is_whole(draft, joined):
        return Fit(start, joins=True)
    opens = any(
        each.closed or each.kind == block.kind == "code" for each in finished_blocks(body, draft.stops)
    )
    return Fit(start) if opens and not draft.sent and method != "prefill" else "broken"


def _in_prose(draft: Draft, method: Method, body: str, start: int) -> Fit:
    shown = draft.text.lstrip()
    first = _ink(body) if method == "prefill" else _new_start(shown, body)
    common = _shared(shown, body[first:])
    ends = [mark.end() for mark in _BOUNDARY.finditer(shown, 0, common)]
    restarts = common >= _OPENING or (bool(ends) and ends[-1] >= _OVERLAP)
    if restarts and not draft.sent:
        return Fit(start)
    if restarts and ends and common + _OVERLAP >= draft.loop_at:
        return Fit(start + first + ends[-1], joins=True)  # It lacks only the loop.
    if method == "tell":
        return Fit(start, GAP, joins=True)
    if method == "prefill":
        return Fit(start, joins=True)
    alike = SequenceMatcher(None, shown[:_OPENING], body[first : first + _OPENING]).ratio() >= 0.8
    in_sentence = not re.search(r"[\n.!?…。！？।؟۔][\"')”]?\s*\Z", shown[-_REACH:])
    new_sentence = body[first].isupper() or body[first] == "#"
    anew = method == "afresh" or restarts or alike or (in_sentence and new_sentence)
    return Fit(start + first, BREAK, joins=True) if anew else Fit(start, joins=True)


def _new_start(text: str, body: str) -> int:
    """Where the body begins the text again, perhaps after a remark, or else where it begins at all."""
    opening = text.lstrip()[: _OPENING // 2]
    telling = len(opening) == _OPENING // 2 and text.count(opening) == 1
    at = body.find(opening, 0, WINDOW) if telling else -1
    return at if at >= 0 else _ink(body)


def _first_line(text: str) -> str:
    return text.lstrip()[:_OPENING].partition("\n")[0].rstrip()


def _ink(text: str, at: int = 0) -> int:
    """The first character from here that is not white space."""
    return len(text) - len(text[at:].lstrip())


def _shared(one: str, other: str) -> int:
    return len(one) if other.startswith(one) else len(commonprefix([one, other]))  # noqa: RUF071
