"""What a user message is: a new instruction, or something that a harness sent in the user's place."""

from __future__ import annotations

import re
from dataclasses import dataclass

from loopbreak_detectors.message import Message
from loopbreak_detectors.transcript.results.volatile import mask
from loopbreak_detectors.transcript.text import DIGITS, digest, ends, words
from loopbreak_detectors.vocabulary import Vocabulary

_COMPACTION = re.compile(
    r"\b(?:context|conversation|history|session|messages)\b[^\n.]{0,60}\b(?:was|were|been|is being|got)"
    r" (?:\w+ )?(?:compacted|summari[sz]ed|truncated|condensed|compressed|pruned|continued)"
    r"|^\W{0,3}(?:summary (?:so far|of (?:the )?(?:conversation|earlier|previous))|conversation summary"
    r"|context (?:summary|compact)|what did we do so far|another language model started)",
    re.I,
)
_REJECTION = re.compile(
    r"(?:did not|didn't|must|failed to) (?:use|call|include|provide) (?:a|an|any|at least one) (?:tool"
    r"|function|action)"
    r"|no (?:tool|function) calls? (?:was |were )?(?:found|made|detected)|exactly one (?:action|bash"
    r"|tool|command)"
    r"|^\W{0,3}(?:format error|invalid format)|not formatted correctly"
    r"|not provided in the correct format|response was (?:empty|cut off)",
    re.I,
)
_AUTOMATIC = re.compile(
    r"^\s{0,4}[\[<](?:\w+[ _-])?(?:guard|system|warning|reminder|notice|auto\w*|harness|loop\w*|nudge)\b"
    r"|this is an automated message|output token limit hit|you should never ask for human help",
    re.I,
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


@dataclass(frozen=True, slots=True, eq=False)
class Prompt:
    key: str
    """Equal for messages that differ only in times."""
    gist: str
    """Equal for messages that differ only in numbers."""
    news: str = ""
    """The key, unless it is only a nudge or a count of what is left."""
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
    remark: bool = False
    """It is a question or a few words, which a person may well repeat."""
    asks: bool = False
    protocol: bool = False
    """As an opening prompt, it speaks of actions and an environment."""
    times: int = 0
    """How often it asks for something to be repeated."""
    polls: bool = False
    """It tells the agent to keep checking on something."""


def prompt_of(message: Message, known: Vocabulary) -> Prompt:
    found: Prompt | None = message.memo.get(("prompt", known))
    if found is None:
        found = message.memo["prompt", known] = _read(message, known)
    return found


def _read(message: Message, known: Vocabulary) -> Prompt:
    text = _own_words(message.text)
    head, brief = text[:400], len(text) <= 1000
    personal = bool(_FROM_PERSON.search(head))
    if _OUTPUT.match(text) and not personal:
        key = digest(ends(text, 2000))
        return Prompt(key, key, key, output=True)
    vocabulary = words(ends(text, 3000))
    urges = brief and known["urges"].has_any(vocabulary)
    rejects = bool(_REJECTION.search(text, 0, 200))
    harness = bool(_COMPACTION.search(head) or _AUTOMATIC.search(head))
    scheduled = known["schedules"].occur_in(head.lower())
    filler = urges and all(word in known["urges"] or word in known["fillers"] for word in vocabulary)
    bare = not message.media and (not text or filler)
    nudge = rejects or bare or (harness and (not scheduled or bool(_COMPACTION.search(head))))
    key = digest(mask(ends(text, 2000)), *message.media)
    return Prompt(
        key=key,
        gist=digest(DIGITS.sub("", ends(text, 2000))),
        news="" if nudge or (brief and known["countdowns"].has_any(vocabulary)) else key,
        nudge=nudge,
        rejects=rejects,
        urges=urges,
        attachment=bool(message.media)
        and (not text or (len(text) < 80 and known["attachments"].has_any(vocabulary))),
        personal=personal,
        scheduled=scheduled,
        remark=len(vocabulary) < 4 or text.endswith("?"),
        asks=text.endswith("?"),
        protocol=sum(word in vocabulary for word in known["protocol_words"].entries) >= 2,
        times=_times(text.lower(), known) if brief or message.role == "system" else 0,
        polls=brief and _polls(text.lower(), known),
    )


def _polls(text: str, known: Vocabulary) -> bool:
    before, until, _ = text.partition(" until ")
    sentence = before.rpartition(". ")[2] if until else ""
    return known["poll_requests"].occur_in(text) or known["poll_verbs"].occur_in(sentence)


def _times(text: str, known: Vocabulary) -> int:
    if not known["times"].occur_in(text := ends(text, 3000)):
        return 0
    text = known.in_digits(text)
    counts = [0]
    for number in DIGITS.finditer(text):
        clause = text[max(0, number.start() - 80) : number.start()].rpartition("\n")[2]
        if len(number[0]) <= 3 and known["times"].begin(text[number.end() :][:20].lstrip()):
            counts += [int(number[0])] * known["actions"].occur_in(clause)
    return max(counts)


def _own_words(text: str) -> str:
    """The text without the reminders and surroundings that agents add to every prompt."""
    for _ in range(8):
        found = _WRAPPED.search(text, 0, 200_000)
        end = text.find(f"</{found[1]}>", found.end()) if found else -1
        if not found or end < 0:
            break
        text = text[: found.start()] + text[end + len(found[1]) + 3 :]
    return text.strip()
