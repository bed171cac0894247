"""The instruction that is kept of a conversation, and the name that is made from it."""

import pytest

from loopbreak.events.names import NEIGHBOURS, Names
from loopbreak.events.titles import INSTRUCTION_LENGTH, instruction_of
from loopbreak_detectors import Message

KEY = "sk-proj-Zq81xK0fT3mWv7Lp2Yd9Rb4N"
RULES = " ".join(f"Rule {number} is to be careful." for number in range(400))
JOBS = [
    "Fix the build.",
    "Write the docs for the importer, and add an example of each of its options.",
    "Rest.",
]


def instruction(*texts):
    return instruction_of([Message("user", text) for text in texts], ())


def names(*texts):
    known = Names({str(at): (instruction(text), "") for at, text in enumerate(texts)})
    return [known.of(str(at)) for at in range(len(texts))]


@pytest.mark.parametrize(
    "frame",
    [
        "{}",
        "Be careful.\n{}",
        "Be careful. Task: {}",
        "Be careful.\n\n{}\nThen report.",
        "请小心。{}",
        RULES + "\n{}",
    ],
    ids=["no opening", "a line", "in one line", "a footer", "Chinese", "longer than is kept"],
)
def test_a_name_leaves_out_the_opening_that_is_shared(frame):
    assert names(*map(frame.format, JOBS)) == JOBS


def test_a_task_that_runs_twice_or_has_no_neighbour_keeps_its_name():
    twice = "Be careful.\nFix the build."
    assert names(twice, twice, "Be careful.\nRest.", "Alone. Truly.") == [
        "Fix the build.",
        "Fix the build.",
        "Rest.",
        "Alone. Truly.",
    ]


def test_words_that_two_tasks_share_within_a_sentence_stay():
    assert names("Fix the build.", "Fix the docs.") == ["Fix the build.", "Fix the docs."]


def test_a_long_opening_with_no_full_stop_does_not_hide_the_task():
    found = names(*("be very careful " * 30 + job for job in ("with apples", "with pears")))
    assert [name.split()[-1] for name in found] == ["apples", "pears"]


def test_tasks_beyond_the_compared_ones_are_named_too():
    jobs = [f"Port module {number}." for number in range(NEIGHBOURS + 5)]
    assert names(*(f"Be careful. {job}" for job in jobs)) == jobs


def test_with_no_instruction_the_stored_title_is_the_name():
    known = Names({"old": ("", "Fix the build.")})
    assert (known.of("old"), known.of("unknown")) == ("Fix the build.", "")


def test_the_instruction_ends_where_the_model_first_answers():
    roles = ("assistant", "user", "user", "assistant", "user")
    assert instruction_of([Message(role, str(at)) for at, role in enumerate(roles)], ()) == "1\n2"


def test_a_long_instruction_is_bounded_and_no_cut_leaves_a_piece_of_a_key():
    for shift in range(60):
        padding = "word " * 190 + "." * shift
        kept = instruction(f"{padding} {KEY} {RULES} {KEY} {padding}")
        assert len(kept) <= INSTRUCTION_LENGTH and KEY[8:12] not in kept and KEY[-4:] not in kept


def test_the_end_of_a_private_key_is_masked_though_its_start_is_not_kept():
    body = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n" * 100
    assert "MIIE" not in instruction(f"{RULES}\n-----BEGIN PRIVATE KEY-----\n{body}-----END PRIVATE KEY-----")
