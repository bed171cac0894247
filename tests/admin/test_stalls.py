"""Events are put together into the stories of their loops."""

from loopbreak.events.stalls import stalls_in


def stories(*changes):
    usual = {"kind": "loop", "conversation": "c", "action": "block", "outcome": "looped_again", "rule": "r"}
    usual |= {"falseAlarm": False, "model": {"id": "m"}, "evidence": {"summary": ""}}
    events = [usual | {"id": at, "timestamp": at, "request": at} | own for at, own in enumerate(changes)]
    return [(each["events"], each["outcome"]) for each in stalls_in(events)]


def test_loops_that_overlap_are_told_apart():
    assert stories(
        {"opensStall": True},
        {"opensStall": True, "conversation": "other"},
        {"opensStall": True, "rule": "stream", "request": "a"},
        {"opensStall": False, "action": "observe"},
        {"opensStall": False, "kind": "budget_low"},
        {"opensStall": False, "outcome": "halted"},
        {"opensStall": False, "request": "a", "outcome": "recovered"},
    ) == [([0, 5], "halted"), ([1], "open"), ([2, 6], "recovered"), ([3], "watched")]


def test_stored_events_that_do_not_say_where_a_stall_opens_are_parted_by_their_outcomes():
    assert stories({}, {"outcome": "recovered"}, {}, {"outcome": "halted"}) == [
        ([0, 1], "recovered"),
        ([2, 3], "halted"),
    ]
