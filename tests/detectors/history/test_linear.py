"""The work of judging a request, counted in lines of Python run, grows no faster than its history."""

import sys

import pytest

from loopbreak_detectors import Message
from rig.histories import SHAPES, judge
from tests.detectors.runs import EVERYTHING, LITERAL


def lines_run(messages, reply, config):
    judge(messages, reply, config)
    count, before = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        judge(messages, reply, config)
    finally:
        sys.settrace(before)
    return count


@pytest.mark.sampled
@pytest.mark.parametrize("shape", SHAPES)
def test_twice_the_turns_take_about_twice_the_work(shape):
    messages = [Message("user", "Task"), *(message for n in range(241) for message in SHAPES[shape](n))]
    for config in (EVERYTHING, LITERAL):
        short, long = (lines_run(messages[:end], messages[end], config) for end in (241, 481))
        assert short / 2 < long < 2.8 * short
