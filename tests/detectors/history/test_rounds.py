"""Stalls with a new message between the repeats."""

import pytest

from tests.detectors.history.test_healthy import NAMES
from tests.detectors.runs import Run, bash, call

BOOK = call("book", seat="4A")
REPORTS = [
    "The spinner is added and all of the tests pass.",
    "All of the tests pass, and the spinner is in.",
    "The work is done: the spinner is added, and the tests pass.",
]


def with_a_user(result, says=lambda n: f"Please do, I need it for my {NAMES[n]} trip."):
    run = Run(task="Book my seat.")
    for n in range(10):
        run.step(BOOK, result(n))
        run.say("That did not work. Shall I try again?", says(n))
    return run


def test_one_failure_between_a_users_new_words():
    run = with_a_user(lambda n: "Error: no card on file")
    assert run.log[0] == (9, "tool_loop", "advise")
    assert run.turns("block")[0] == 15


@pytest.mark.parametrize("result", [lambda n: f"Error: the {NAMES[n]} is wrong", lambda n: "Booked."])
def test_new_failures_and_successes_between_a_users_words_pass(result):
    assert with_a_user(result).log == []


def test_a_check_on_a_timer_may_fail_for_ever():
    assert with_a_user(lambda n: "Error: down", lambda n: f"[cron] Check the {NAMES[n]} again.").log == []


@pytest.mark.parametrize("reruns", [False, True])
def test_a_hook_that_refuses_each_stop_in_new_words(reruns):
    run = Run().repeat(1, bash("pytest"), "6 passed")
    for n in range(14):
        run.say(REPORTS[n % 3], f"The {NAMES[n]} criterion is not shown to hold, so keep at it.")
        if reruns:
            run.step(bash("pytest"), "6 passed")
    assert run.log[0][1:] == ("no_action", "advise") and run.turns("block")


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda n: "Got it, I have noted that down.", lambda n: f"The {NAMES[n]} came at noon today."),
        (lambda n: f"It is {NAMES[n]}.", lambda n: f"Go on with word {n}, which is {NAMES[-n]}."),
        (
            lambda n: " ".join(f"{NAMES[n]}{each}" for each in NAMES),
            lambda n: f"Keep going, add a {NAMES[n]}.",
        ),
    ],
)
def test_a_person_who_talks_to_an_agent_is_left_alone(reply, message):
    run = Run().repeat(1, bash("ls"))
    for n in range(16):
        run.say(reply(n), message(n))
    assert run.log == []


def test_a_hook_after_which_the_agent_does_new_work_is_left_alone():
    run = Run()
    for name in NAMES:
        run.step(bash(f"./fix {name}"), "Fixed.")
        run.say(REPORTS[0], f"The {name} criterion is not shown to hold, so keep at it.")
    assert run.log == []
