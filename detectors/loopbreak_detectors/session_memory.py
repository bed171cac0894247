"""What a session remembers from one request to the next. It is stored, so a field is never changed."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SessionMemory:
    """Holds hashes and counts, and no text."""

    steps: tuple[str, ...] = ()
    """These are hashes of the latest distinct calls, and of those with their results."""
    time: float = 0
    """The last reply ended at this time."""
    length: int = 0
    last: str = ""
    """The last request had `length` messages, and this is a hash of its last one."""
    extended: int = 0
    """This many requests in a row each went on from the one before."""
    was_new: bool = False
    was_redone: bool = False
    """Since the history last began again, a step was new, or one of an earlier history was taken again."""
    restarts: int = 0
    """The history began again this many times with no new step in between."""
    answers: tuple[str, ...] = ()
    """Each is a hash of what a request showed and one of its reply, where no history grew."""
    echoes: int = 0
    """This many such requests in a row showed the same, and got the same reply."""
    waited: bool = False
    """The client took long over a call, and nothing new has come since."""
