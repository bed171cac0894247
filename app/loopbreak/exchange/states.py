"""The states of an exchange, and every move between them."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum, auto

from loopbreak.exchange.inputs import (
    Advised,
    Begin,
    Claimed,
    Ended,
    Failed,
    Input,
    Judged,
    JudgedMeanwhile,
    Opened,
    Received,
    Saved,
    Stopped,
    Tick,
)


class State(StrEnum):
    """What the exchange is waiting for."""

    NEW = auto()
    """To begin."""
    ADVISING = auto()
    """Advice for a note on the history."""
    NOTING = auto()
    """The store, since a note is written before it is sent."""
    SENDING = auto()
    """The head of the upstream's response, to the first attempt or a later one."""
    READING = auto()
    """The next event of a reply."""
    CLOSING = auto()
    """What follows a finish reason: the usage, the end mark or, from some gateways, more of the reply."""
    JUDGING = auto()
    """The judge, about a reply that would be stopped."""
    RETRYING = auto()
    """Advice for the note of a retry."""
    SAVING = auto()
    """The store, since a reply's edits are written before its end is released."""
    RELAYING = auto()
    """Bytes to pass on unread."""
    DONE = auto()


NEW, ADVISING, NOTING, SENDING, READING, CLOSING, JUDGING, RETRYING, SAVING, RELAYING, DONE = State

MOVES: Mapping[State, Mapping[type[Input], tuple[State, ...]]] = {
    NEW: {Begin: (ADVISING, NOTING, SENDING, DONE)},
    ADVISING: {Advised: (NOTING,), Stopped: (DONE,)},
    NOTING: {Claimed: (SENDING, DONE), Stopped: (DONE,)},
    SENDING: {
        Opened: (SENDING, READING, SAVING, RELAYING, DONE),
        Failed: (SENDING, SAVING, DONE),
        Tick: (SENDING, SAVING, DONE),
        Stopped: (DONE,),
    },
    READING: {
        Received: (SENDING, READING, CLOSING, JUDGING, RETRYING, SAVING, RELAYING, DONE),
        Ended: (SENDING, JUDGING, RETRYING, SAVING, DONE),
        Failed: (SAVING, DONE),
        Tick: (READING, RETRYING, SAVING, DONE),
        JudgedMeanwhile: (READING,),
        Stopped: (DONE,),
    },
    CLOSING: {
        Received: (SENDING, READING, CLOSING, JUDGING, RETRYING, SAVING, RELAYING, DONE),
        Ended: (SENDING, JUDGING, RETRYING, SAVING, DONE),
        Failed: (SENDING, JUDGING, RETRYING, SAVING, DONE),
        Tick: (SENDING, CLOSING, JUDGING, RETRYING, SAVING, RELAYING, DONE),
        Stopped: (DONE,),
    },
    JUDGING: {Judged: (RETRYING, SAVING, RELAYING, DONE), Tick: (JUDGING,), Stopped: (DONE,)},
    RETRYING: {Advised: (SENDING, SAVING), Tick: (RETRYING,), Stopped: (DONE,)},
    SAVING: {Saved: (RELAYING, DONE)},
    RELAYING: {Received: (RELAYING,), Ended: (DONE,), Failed: (DONE,), Stopped: (DONE,)},
    DONE: {},
}
"""For each state and input, the states that may follow.

Three things hold in every state, and so are not listed. `Closed` leads to DONE. A `Tick`, `Stopped` or
`JudgedMeanwhile` that a state does not list changes nothing. And if our own code raises, the exchange takes
whichever way lets the traffic flow: see `Exchange._fail_open`.
"""


class IllegalMove(Exception):
    """A fault of the driver or of the exchange, never of the traffic."""
