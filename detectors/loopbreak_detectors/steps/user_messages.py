"""What a user message is: a new instruction, or something that a harness sent in the user's place."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from loopbreak_detectors.message import Message
from loopbreak_detectors.steps.results.volatile import MASK, mask
from loopbreak_detectors.steps.text import DIGITS, digest, ends, folded, without_digits, words
from loopbreak_detectors.vocabulary import Vocabulary, has_any_part

_BRIEF = 1000
_FEW_WORDS = 3
_COMPACTION = re.compile(
    r"\b(?:context|conversation|history|session|messages)\b[^\n.]{0,60}\b(?:was|were|been|is being|got)"
    r" (?:\w+ )?(?:compacted|summari[sz]ed|truncated|condensed|compressed|pruned|continued)"
    r"|^\W{0,3}(?:summary (?:so far|of (?:the )?(?:conversation|earlier|previous))|conversation summary"
    r"|context (?:summary|compact)|what did we do so far|another language model started)",
    re.I,
)
_COMPACTION_SIGNS = (
    "comp",
    "summar",
    "truncated",
    "condensed",
    "pruned",
    "continued",
    "so far",
    "model started",
)
"""The pattern is slow, and cannot match without one of these."""
_REJECTION = re.compile(
    r"(?:did not|didn't|must|failed to) (?:use|call|include|provide) (?:a|an|any|at least one) (?:tool"
    r"|function|action)"
    r"|\b(?:no|not a) (?:tool|function) call|exactly one (?:action|bash"
    r"|tool|command)"
    r"|^\W{0,3}(?:format error|invalid format)|not formatted correctly"
    r"|not provided in the correct format|response was (?:empty|cut off)",
    re.I,
)
_REJECTION_SIGNS = ("tool", "function", "action", "exactly one", "format", "response was")
_AUTOMATIC_TAG = re.compile(
    r"\s{0,4}[\[<](?:\w+[ _-])?(?:guard|system|warning|reminder|notice|auto\w*|harness|loop\w*|nudge)\b", re.I
)
_WRAPPED = re.compile(r"<(system-reminder|environment_details|environment_context|environment)>")
_OUTPUT = re.compile(
    r"\s{0,4}(?:Call id: \S+\n)?"
    r"(?:\W{0,3}(?:\w+ ){0,2}(?:output|observation|result|response|stdout|exit code)s?(?: \d+"
    r"| of [^\n:]{1,80})?:"
    r"|\[\w+[^\n]{0,300}?\] Result|<(?:returncode|output|observation|(?:tool|function)_(?:response"
    r"|results?))>)",
    re.I,
)
_FROM_PERSON = re.compile(r"<(?:feedback|user_message|answer)>|\[Request interrupted by user")


@dataclass(eq=False)
class Prompt:
    """What costs most is worked out when it is asked for. It holds no message, since a message holds it."""

    _said: str
    """The message's own string, and no copy."""
    _media: tuple[str, ...]
    _standing: bool
    _known: Vocabulary
    nudge: bool = False
    """Its words alone show that it only tells the model to go on, or reports a compaction."""
    rejects: bool = False
    """It says that the reply held no usable call."""
    urges: bool = False
    """It has a word such as "continue" among others."""
    output: bool = False
    """It is labelled as a tool's output."""
    attachment: bool = False
    personal: bool = False
    """The harness marked it as a person's words."""
    scheduled: bool = False
    asks: bool = False

    @cached_property
    def key(self) -> str:
        """Equal for messages that differ only in times."""
        sample = ends(own_words(self._said), 2000)
        return digest(sample) if self.output else digest(mask(sample), *self._media)

    @cached_property
    def gist(self) -> str:
        """Equal for messages that differ only in numbers."""
        return self.key if self.output else digest(without_digits(ends(self._text(), 2000)))

    @cached_property
    def like_a_key(self) -> bool:
        """Its gist may equal the key of a message that has another gist."""
        return self.output or MASK in self._said or "\0" in self._said

    @cached_property
    def news(self) -> str:
        """The key, unless it is only a nudge or a count of what is left."""
        text = self._text()
        counts = len(text) <= _BRIEF and self._known["countdowns"].has_any(words(text))
        return "" if self.nudge or counts else self.key

    @cached_property
    def remark(self) -> bool:
        """It is a question or a few words, which a person may well repeat."""
        return not self.output and (self.asks or len(words(ends(self._text(), 3000))) <= _FEW_WORDS)

    @cached_property
    def protocol(self) -> bool:
        """As an opening prompt, it speaks of actions and an environment."""
        return sum(word in self._known["protocol_words"] for word in words(ends(self._text(), 3000))) >= 2

    @cached_property
    def times(self) -> int:
        """How often it asks for something to be repeated."""
        text = self._text()
        return (
            _times(text.lower(), self._known, self._standing) if len(text) <= _BRIEF or self._standing else 0
        )

    @cached_property
    def largest_count(self) -> int:
        """This is the largest number in it that could be a count of steps."""
        text = self._text()
        numbers = DIGITS.findall(self._known.in_digits(text.lower())) if len(text) <= _BRIEF else ()
        return max((int(each) for each in numbers if len(each) <= 2 or each == "100"), default=0)

    @cached_property
    def polls(self) -> bool:
        """It tells the agent to keep checking on something."""
        text = self._text()
        return len(text) <= _BRIEF and _polls(text.lower(), self._known)

    def _text(self) -> str:
        """A tool's output has no words of a prompt."""
        return "" if self.output else own_words(self._said)


def prompt_of(message: Message, known: Vocabulary) -> Prompt:
    found: Prompt | None = message.memo.get(("prompt", known))
    if found is None:
        found = message.memo["prompt", known] = _read(message, known)
    return found


def _read(message: Message, known: Vocabulary) -> Prompt:
    text = own_words(message.text)
    head, standing = text[:400], message.role == "system"
    personal = bool(_FROM_PERSON.search(head))
    if _OUTPUT.match(text) and not personal:
        return Prompt(message.text, message.media, standing, known, output=True)
    vocabulary = words(text) if len(text) <= _BRIEF else frozenset()
    urges = known["urges"].has_any(vocabulary)
    small = folded(head)
    rejects = has_any_part(small[:200], _REJECTION_SIGNS) and bool(_REJECTION.search(text, 0, 200))
    compacts = has_any_part(small, _COMPACTION_SIGNS) and bool(_COMPACTION.search(head))
    automatic = bool(_AUTOMATIC_TAG.match(head)) or known["automatic"].occur_in(small)
    scheduled = known["schedules"].occur_in(head.lower())
    bare = not message.media and (not text or (urges and len(vocabulary) <= _FEW_WORDS and not scheduled))
    nudge = rejects or bare or compacts or (automatic and not scheduled)
    return Prompt(
        message.text,
        message.media,
        standing,
        known,
        nudge=nudge,
        rejects=rejects,
        urges=urges,
        attachment=bool(message.media)
        and (not text or (len(text) < 80 and known["attachments"].has_any(vocabulary))),
        personal=personal,
        scheduled=scheduled,
        asks=text.endswith("?"),
    )


def _polls(text: str, known: Vocabulary) -> bool:
    before, until, _ = text.partition(" until ")
    sentence = before.rpartition(". ")[2] if until else ""
    verbs = known["poll_verbs"]
    return verbs.occur_in(sentence) or any(map(verbs.begin, text.split("keep ")[1:]))


def _times(text: str, known: Vocabulary, needs_verb: bool) -> int:
    if not known["times"].occur_in(text := ends(text, 3000)):
        return 0
    text = known.in_digits(text)
    counts = [0]
    for number in DIGITS.finditer(text):
        clause = text[max(0, number.start() - 80) : number.start()].rpartition("\n")[2]
        if len(number[0]) <= 3 and known["times"].begin(text[number.end() :][:20].lstrip()):
            counts += [int(number[0])] * (not needs_verb or known["actions"].occur_in(clause))
    return max(counts)


def own_words(text: str) -> str:
    """The text without the reminders and surroundings that agents add to every prompt."""
    for _ in range(8):
        found = _WRAPPED.search(text, 0, 200_000)
        end = text.find(f"</{found[1]}>", found.end()) if found else -1
        if not found or end < 0:
            break
        text = text[: found.start()] + text[end + len(found[1]) + 3 :]
    return text.strip()
