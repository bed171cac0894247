"""What to do when the upstream rejects a request that we changed."""

from __future__ import annotations

from loopbreak.journal.history import History

_BAD_SHAPE = (400, 422, 500)
"""llama.cpp answers 500 when its chat template refuses a history."""
_BAD_REQUEST = (400, 413, 422)


def blames_streaming(status: int, error: bytes, *, retry: bool) -> bool:
    """Whether to send it again as the client did, with no stream. A retry has other changes to suspect."""
    return (status in _BAD_SHAPE and b"stream" in error.lower()) or (status in (400, 422) and not retry)


def blames_extras(status: int, *, switched: bool) -> bool:
    """Whether to send it again without our sampling, prefill and other model."""
    return status in _BAD_SHAPE or (switched and status >= 400)


def blames_lost_edit(status: int, mode: str) -> bool:
    """Without the journal's edits, signed thinking can be invalid. The dialect may know a way past."""
    return status in (400, 404) and mode != "off"


def blamed_edit(status: int, history: History) -> int:
    """The message whose edit to leave out of one more try, or -1."""
    if status not in _BAD_SHAPE:
        return -1
    index = history.newest_edit()
    # A 500 is most often a passing fault, so it counts only against an edit of the latest step.
    return -1 if status == 500 and index < history.reply_before(len(history.messages)) else index


def gives_up(status: int, *, part: bool) -> bool:
    """Whether a retry with no usable reply ends in a halt. Otherwise the client is told of the failure.

    The client knows best whether to try again after a rate limit or a fault. `part` means that the reply
    would be only part of the response, so one that we cannot read cannot be passed on.
    """
    return status in _BAD_REQUEST or (part and status < 400)
