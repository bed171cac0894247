"""Which of an agent's repeated turns are left out of what its model sees."""

from __future__ import annotations

from loopbreak_detectors import Detection, Transcript
from loopbreak_detectors.steps.novelty import novelty_of

_REACH = 24
"""Only this many of the latest turns are folded, since the prompt cache is lost from the first of them."""
_REMARK = 500
"""A turn with more text than this may hold work of its own."""


def repeated_turns(transcript: Transcript, found: Detection) -> list[range]:
    """Returns the messages of each turn that changed nothing, and that the present stall has repeated."""
    turns, novelty, spans = transcript.turns, novelty_of(transcript), []
    if len(set(transcript.indexes)) < len(turns):
        return []  # They all lie in one message.
    ends, first = [*transcript.indexes[1:], len(transcript.messages)], min(found.indexes, default=0)
    later, in_stall = set[tuple[str, ...]](), True
    for position in reversed(range(len(turns))[-_REACH:]):
        span, steps = range(transcript.indexes[position], ends[position]), turns[position].steps
        # Replies with no call are one turn if the same words answered them, however they apologise.
        same = tuple(step.key for step in steps) or tuple(transcript.messages[at].text for at in span[1:])
        in_stall = in_stall and not novelty.is_new(position)
        if same in later and (steps or span.start >= first):
            spans += [span] if _can_go(transcript, position, span) else []
        elif in_stall:
            later.add(same)
    return spans[::-1]


def _can_go(transcript: Transcript, position: int, span: range) -> bool:
    reply, steps = transcript.reply(position), transcript.turns[position].steps
    if len(reply.text) > _REMARK or len(steps) < len(reply.calls):
        return False
    results = {span.start + step.offset for step in steps}
    others = [transcript.messages[at] for at in span[1:] if at not in results]
    only_nudges = all(
        each.role == "user" and not each.media and (not steps or transcript.prompt(each).nudge)
        for each in others
    )
    return only_nudges and not any(step.may_have_acted for step in steps)
