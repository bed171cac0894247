"""What a user message is: a new instruction, or something that a harness sent in the user's place."""

from __future__ import annotations

import re
from dataclasses import dataclass

from loopbreak_detectors.message import Message
from loopbreak_detectors.transcript.results.volatile import mask
from loopbreak_detectors.transcript.text import digest, ends, names, words

_URGES = names(
    "continue continuing proceed resume keep carry go finished unfinished incomplete complete 继续 続け 계속 "
    "continúa continua continuez weiter продолжай продолжить"
)
_FILLER = _URGES | names(
    "please the a your this task work working job is are was not yet done on with going ahead from where you "
    "left off stopped it to until if have has next step steps and or now ok okay so haven t isn been any "
    "remaining still there more do stop ask for clarification unsure how 请继 けて て"
)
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
    r"|^\W{0,3}(?:format error|invalid format)|not formatted correctly|response was (?:empty|cut off)",
    re.I,
)
_AUTOMATIC = re.compile(
    r"^\s{0,4}[\[<](?:\w+[ _-])?(?:guard|system|warning|reminder|notice|auto\w*|harness|loop\w*|nudge)\b"
    r"|this is an automated message|output token limit hit|you should never ask for human help",
    re.I,
)
_WRAPPED = re.compile(r"<(system-reminder|environment_details|environment_context|environment)>")
_OUTPUT = re.compile(
    r"\s{0,4}(?:\W{0,3}(?:\w+ ){0,2}(?:output|observation|result|response|stdout|exit code)s?(?: \d+"
    r"| of [^\n:]{1,80})?:"
    r"|\[\w+[^\n]{0,300}?\] Result|<(?:returncode|output|observation|(?:tool|function)_(?:response"
    r"|results?))>)",
    re.I,
)
_FROM_PERSON = re.compile(r"<(?:feedback|user_message|answer)>|\[Request interrupted by user")
_SCHEDULED = re.compile(r"heartbeat|schedul|\bcron\b|periodic|\btick\b|monitor|hourly|daily", re.I)
_ATTACHMENT = re.compile(r"image|screenshot|attach", re.I)
_PROTOCOL = names(
    "action actions command commands observation observations tool tools environment execute shell"
)
_NUMBERS = {"three": 3, "four": 4, "five": 5, "six": 6, "seven": 7, "eight": 8, "ten": 10, "twenty": 20}
_TIMES = re.compile(
    r"\b(?:re)?(?:run|peat|call|do|try|press|click|roll|send|execute|check|test|ping|tap)\b[^\n]{0,80}?"
    rf"\b(\d{{1,3}}|{'|'.join(_NUMBERS)})(?: more)? times\b",
    re.I,
)
_POLLING = re.compile(
    r"\bpoll(?:ing)?\b|\bkeep (?:checking|watching)|\b(?:wait|check(?:ing)?|watch)\b[^.\n]{0,60}\buntil\b",
    re.I,
)
_COUNTDOWN = re.compile(r"\b(?:turns?|steps?|iterations?|tokens|budget)\b", re.I)
_DIGITS = re.compile(r"\d+")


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


def prompt_of(message: Message) -> Prompt:
    found: Prompt | None = message.memo.get("prompt")
    if found is None:
        found = message.memo["prompt"] = _read(message)
    return found


def _read(message: Message) -> Prompt:
    text = _own_words(message.text)
    head, brief = text[:400], len(text) <= 1000
    personal = bool(_FROM_PERSON.search(head))
    if _OUTPUT.match(text) and not personal:
        key = digest(ends(text, 2000))
        return Prompt(key, key, key, output=True)
    vocabulary = words(ends(text, 3000))
    urges = brief and not _URGES.isdisjoint(vocabulary)
    rejects = bool(_REJECTION.search(text, 0, 200))
    harness = bool(_COMPACTION.search(head) or _AUTOMATIC.search(head))
    scheduled = bool(_SCHEDULED.search(head))
    bare = not message.media and (not text or (urges and vocabulary <= _FILLER))
    counts = [_NUMBERS.get(word.lower()) or int(word) for word in _TIMES.findall(text)] if brief else []
    nudge = rejects or bare or (harness and (not scheduled or bool(_COMPACTION.search(head))))
    key = digest(mask(ends(text, 2000)), *message.media)
    return Prompt(
        key=key,
        gist=digest(_DIGITS.sub("", ends(text, 2000))),
        news="" if nudge or (brief and _COUNTDOWN.search(text)) else key,
        nudge=nudge,
        rejects=rejects,
        urges=urges,
        attachment=bool(message.media) and (not text or (len(text) < 80 and bool(_ATTACHMENT.search(text)))),
        personal=personal,
        scheduled=scheduled,
        remark=len(vocabulary) < 4 or text.endswith("?"),
        asks=text.endswith("?"),
        protocol=len(_PROTOCOL & vocabulary) >= 2,
        times=max(counts, default=0),
        polls=brief and bool(_POLLING.search(text)),
    )


def _own_words(text: str) -> str:
    """The text without the reminders and surroundings that agents add to every prompt."""
    for _ in range(8):
        found = _WRAPPED.search(text, 0, 200_000)
        end = text.find(f"</{found[1]}>", found.end()) if found else -1
        if not found or end < 0:
            break
        text = text[: found.start()] + text[end + len(found[1]) + 3 :]
    return text.strip()
