"""What a conversation asks for or holds may delay a cut. Anything else in it may not."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopbreak_detectors import Config, ConfigError, Message, StreamWatcher
from tests.detectors.stream.cases import HEALTHY, LOOPS, OPENING, fenced, fill, prose, rows

USERS = fenced(rows(300, lambda i, _: f"INSERT INTO users VALUES ({i}, 'user{i}', 'member');"))
ASIDES = [
    "The service listens on port {} and must stay there.",
    "This is ticket #{} in the tracker.",
    "See order {} for details.",
    "The timeout is {} ms.",
    "The table has {} rows.",
    "It failed {} times last week.",
    "You may try at most {} times.",
    "Write to port {} when you are done.",
    "The screen is {}x900.",
    "Make it work for up to {} connections.",
    "Fix the polling bug in build {}.",
    "Der Dienst läuft auf Port {} und bleibt dort.",
    "端口是{}。",
]


def cut_at(text, *conversation, channel="content", config=None):
    watcher = StreamWatcher(config, conversation=conversation)
    found = [*watcher.feed(channel, text), *watcher.finish()]
    return found[0].span.end if found else None


def user(text):
    return Message("user", text)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    st.sampled_from([*LOOPS.values(), *HEALTHY.values()]),
    st.lists(st.tuples(st.sampled_from(ASIDES), st.integers(2, 10_000)), min_size=1, max_size=3),
    st.booleans(),
)
def test_asides_leave_every_verdict_within_a_factor_of_two(case, asides, first):
    aside = " ".join(form.format(number) for form, number in asides)
    prompt = "\n\n".join((aside, case.prompt) if first else (case.prompt, aside))
    plain = cut_at(case.text, user(case.prompt), channel=case.channel)
    added = cut_at(case.text, user(prompt), channel=case.channel)
    if plain is None:
        assert added is None
    else:
        assert plain <= (added or len(case.text)) <= 2 * plain


@pytest.mark.parametrize(
    "prompt",
    [
        "Seed 300 users.",
        "Please create a seed file for the test database with 300 rows.",
        "Write the inserts that we want for all of our 300 users.",
        "Inserts for ids 1-300",
        "Give me three hundred inserts",
        "Erstelle 300 Benutzer.",
        "Genera un archivo SQL con 300 filas.",
        "Напиши 300 вставок.",
        "INSERT文を300行作ってください。",
        "生成300条插入语句",
    ],
)
def test_a_request_for_rows_is_allowed_in_full(prompt):
    assert cut_at(USERS, user(prompt)) is None
    assert cut_at(USERS, user(prompt.replace("300", "30").replace("three hundred", "thirty")))


@pytest.mark.parametrize("role", ["system", "user", "tool"])
def test_a_count_from_earlier_in_the_conversation_holds(role):
    later = Message("assistant", "Which columns?"), user("Id, name and role.")
    assert cut_at(USERS, Message(role, "We need 300 rows of seed data."), *later) is None
    assert cut_at(USERS, Message(role, "We need seed data."), *later)


@pytest.mark.parametrize("role", ["user", "tool"])
@pytest.mark.parametrize(
    "answer",
    [
        USERS,
        rows(300, lambda i, _: f"- Account {i} belongs to user{i}, a member."),
    ],
    ids=["SQL", "list"],
)
def test_rows_that_convert_a_source_pass(role, answer):
    source = Message(role, rows(300, lambda i, _: f"{i},user{i},member"))
    assert cut_at(answer, source, Message("assistant", "Read."), user("Convert it.")) is None
    assert cut_at(answer, user("Convert it."))


def test_rows_are_cut_once_they_run_past_their_source():
    source = Message("tool", rows(300, lambda i, _: f"{i},user{i},member"))
    endless = fenced(rows(2000, lambda i, _: f"INSERT INTO users VALUES ({i}, 'user{i}', 'member');"))
    assert len(USERS) < cut_at(endless, source) < 1.5 * len(USERS)


def test_the_line_numbers_of_a_listing_are_no_source():
    listing = Message("tool", rows(2000, lambda i, _: f"{i:6}\t{prose(40, i)}"))
    loop = fill(lambda i, _: f"Attempt {i}: I will check once more.\n")
    assert cut_at(loop, listing) == cut_at(loop)


def test_the_models_own_repetition_is_no_source():
    loop = "I will check the file again.\n" * 200
    assert cut_at(loop, Message("assistant", loop)) == cut_at(loop)
    assert cut_at(loop, Message("tool", loop)) is None


@pytest.mark.parametrize(("channel", "opening"), [("reasoning", ""), ("content", "```\n")])
def test_more_good_text_calls_for_more_evidence(channel, opening):
    def evidence(before):
        return cut_at(opening + before + "and so on " * 900, channel=channel) - len(before)

    assert 2 * evidence(OPENING) < evidence(prose(20_000)) < 3000


def test_users_can_add_words():
    prompt = user("Kirjoita 300 käyttäjää.")
    assert cut_at(USERS, prompt)
    assert cut_at(USERS, prompt, config=Config(vocabulary={"requests": ["Kirjoit*"]})) is None


@pytest.mark.parametrize(
    ("vocabulary", "message"),
    [
        ({"request": ["a"]}, "requests"),
        ({"requests": "write"}, "expected a list"),
        ({"requests": ["*"]}, "expected a word"),
        ({"numbers": ["ten"]}, "ten=10"),
    ],
)
def test_a_wrong_word_list_is_named(vocabulary, message):
    with pytest.raises(ConfigError, match=message):
        Config(vocabulary=vocabulary)


def count(last, separator="\n"):
    return "Here it goes:\n\n" + separator.join(map(str, range(1, last + 1))) + "\n\nThat was a long one."


@pytest.mark.parametrize("separator", ["\n", ", ", "...\n"], ids=repr)
@pytest.mark.parametrize(
    ("prompt", "last"),
    [
        ("Count up to 1000000, and do not stop early.", 1000),
        ("Count to 1,000,000.", 14_000),
        ("Can you count to a million?", 3000),
        ("Count to one thousand.", 1000),
        ("count to 10k", 10_000),
        ("List the integers between 1 and 2500.", 2500),
        ("从1数到1000", 1000),
    ],
)
def test_a_count_inside_the_range_that_was_asked_for_is_not_cut(prompt, last, separator):
    assert cut_at(count(last, separator), user(prompt)) is None


@pytest.mark.parametrize("prompt", ["Count to 100.", "What is the capital of Peru?", "See order 1000000."])
def test_a_count_that_nobody_asked_for_is_cut(prompt):
    assert cut_at(count(5000), user(prompt)) < 5000


def test_a_large_range_excuses_only_a_bare_count():
    text = "".join(f"Step {n}: I will check the file again.\n" for n in range(1, 900))
    assert cut_at(text, user("Find the primes up to 1000000.")) == cut_at(text, user("Find the primes.")) > 0
