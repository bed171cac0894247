"""Each short cut gives what the plain way gives, on seeded random texts."""

import json
import random
import re

import pytest

from loopbreak_detectors import Call, Message, Transcript
from loopbreak_detectors.steps import text as texts
from loopbreak_detectors.steps import user_messages
from loopbreak_detectors.steps.calls import classify, shell_parser, text_calls
from loopbreak_detectors.steps.results import error_fingerprint, parse, status, volatile
from loopbreak_detectors.vocabulary import BUILT_IN, DEFAULT, Vocabulary

ODD = [
    *" \n\t.,:-_'\"\\=§é中文“\u0663\u0130\u0131\u017f\u212a\u00a0\ud800",
    " ",
    " ",
    "0",
    "7",
    "12",
    "2024",
    "a",
    "Z",
]


def samples(pieces, count=3000, longest=10):
    rng = random.Random(1)
    for _ in range(count):
        yield "".join(rng.choice(rng.choice((pieces, pieces, ODD))) for _ in range(rng.randrange(longest)))


def test_times_are_masked_on_every_line_that_has_one():
    pieces = [
        "1",
        "30",
        "1.5",
        " ",
        "\n",
        "s",
        "ms",
        "µs",
        "us",
        "ns",
        "h",
        "min",
        "sec",
        ":30",
        "2024-01-02T03",
    ]
    for text in samples([*pieces, " left"]):
        assert volatile._without_times(text) == volatile._TIMES.sub(volatile.MASK, text)


def test_fresh_ids_are_masked_wherever_they_start():
    pieces = ["a1b2", "abcd", "ABcD", "0x", " id", "Id", '"id', '\\":', '":', "=", ": ", "-abcd-abcd-abcd-"]
    for text in samples([*pieces, "abcdefab", "abcdefabcdef"]):
        assert volatile._without_fresh_ids(text) == volatile._FRESH_ID.sub(volatile.MASK, text)


def test_words_digits_and_clips():
    for text in samples(["one", "Two", "かな", "x1", "      ", "—"], longest=25):
        small = text.lower()
        runs = texts._UNSPACED.findall(small)
        pairs = {run[at : at + 2] for run in runs for at in range(max(1, len(run) - 1))}
        assert texts.words(text) == pairs.union(re.findall(r"\w+", texts._UNSPACED.sub(" ", small)))
        assert texts.without_digits(text) == re.sub(r"\d", "", text)
        line = " ".join(text[:32].split())
        line = line[:7] + "…" if len(line) > 8 or len(text) > 32 else line
        assert texts.clip(text, 8) == line.encode(errors="replace").decode()


def test_folding_finds_what_a_pattern_without_case_finds():
    for character in re.findall("[a-z]", "".join(map(chr, range(0x3000))), re.I):
        assert re.fullmatch(texts.folded(character), character, re.I)
        assert texts.folded(character).isascii()


def test_word_lists():
    known = Vocabulary({"wrappers": ["nice*"], "log_words": ["trace*"]})
    entries = [entry.rstrip("*") for name in BUILT_IN for entry in known[name].entries]
    for text in samples(entries, count=300, longest=4):
        assert known.lists_with(text) == {name for name in BUILT_IN if text in known[name]}
    for name in ("busy", "under_way", "waiting", "log_words"):
        words = known[name]
        for text in samples([*(entry.rstrip("*") for entry in words.entries), "Log", "Status"], 300, 4):
            parts = classify.name_parts(text)
            assert words.occur_in(text) == bool(words.pattern.search(text))
            assert classify.has_part(text, words) == any(part in words for part in parts)


FAULTS = [
    "a.py",
    ":3",
    "(1, 2)",
    ":[1,2]",
    '", line ',
    "line 4",
    "Col: 5",
    "[1:2]",
    "Error",
    "FAIL",
    "TS2304",
]
FAULTS += [
    "no ",
    "issues",
    "problems",
    "diagnostics",
    "Warning",
    "can",
    "not",
    " found",
    "E501",
    "panic",
    "\n",
]
FAULTS += ["fatal", "assert", "undefined", "exception", " "]
PROMPTS = ["context was ", "compacted", "compressed", "summarized", "truncated", "condensed", "pruned"]
PROMPTS += ["continued", "What did we do so far", "Another language model started", "Summary so far"]
PROMPTS += [
    "must use a ",
    "tool",
    "function",
    "action",
    "exactly one bash",
    "Format error",
    "response was empty",
]
EXITS = ["\n", "[", "exit", " code", "process ", "command ", "failed with ", "code", " 1", "<returncode>"]


@pytest.mark.parametrize(
    ("module", "read", "pieces"),
    [
        (error_fingerprint, error_fingerprint._read, FAULTS),
        (user_messages, lambda text: vars(user_messages.prompt_of(Message("user", text), DEFAULT)), PROMPTS),
        (parse, parse._exit_code, [*EXITS, "\ncommand failed with code 2", "\nexit status 3"]),
    ],
)
def test_a_pattern_is_skipped_only_where_it_cannot_match(module, read, pieces, monkeypatch):
    cases = list(samples(pieces, 1500))
    quick = list(map(read, cases))
    signs = [user_messages._COMPACTION_SIGNS, user_messages._REJECTION_SIGNS]
    real = module.has_any_part
    monkeypatch.setattr(
        module,
        "has_any_part",
        lambda text, parts: module is not user_messages or parts in signs or real(text, parts),
    )
    for name in ("_PLACE_SIGN", "_POSITION_SIGN"):
        monkeypatch.setattr(error_fingerprint, name, re.compile(""))
    assert quick == list(map(read, cases))


def test_a_fence_opens_after_at_most_three_spaces():
    plain = re.compile(r"^ {0,3}```([\w+-]{0,32})[ \t]{0,8}\n", re.M)
    for text in samples(["```", "```\n", "`", "\n", " ", "  ", "sh\n"]):
        found = [(each[1], each.end()) for each in text_calls._FENCE.finditer(text)]
        assert found == [(each[1], each.end()) for each in plain.finditer(text)]


def test_the_edges_of_a_result_tell_whether_it_is_busy():
    for text in samples(["x" * 95, "y " * 70, "still running", "status: queued", " pending "], 500, 14):
        result, text = parse.result_of(Message("tool", text)), text.strip()
        assert result.busy == status.is_busy(text, DEFAULT)
        assert result.under_way == status.is_under_way(text, DEFAULT)


def test_a_detached_call_is_the_same_and_keeps_no_long_arguments():
    raw = Call("write", json.dumps({"Path": "a.py", "content": "x = 1\n" * 500}))
    kept, detached = classify.understand(raw, {}), classify.understand(raw, {}).detached()
    assert (detached.exact, detached.subject) == (kept.exact, kept.subject)
    assert not detached._source.arguments


def test_the_first_message_with_a_gist():
    said = samples(["took ", "5s", "§", "Output:", "go"], 400, 4)
    transcript = Transcript([Message("user", text) for text in said])
    for prompt in map(transcript.prompt, transcript.messages):
        assert transcript._first_alike(prompt) == transcript._first(prompt.gist)


def test_plain_commands_are_read_as_the_parser_reads_them():
    rng = random.Random(1)
    pieces = [
        *"ab0x19_./*,:+-=",
        "--",
        "0x",
        "in",
        "do",
        "esac",
        "A",
        "''",
        "'a; #b'",
        '"c | d"',
        '"$e"',
        "é",
    ]

    def command():
        words = ("".join(rng.choices(pieces, k=rng.randint(1, 3))) for _ in range(rng.randrange(4)))
        return " ".join([rng.choice(["ls", "a1", "time", "test", "ifx", "if", "export", "unset"]), *words])

    plain = 0
    for _ in range(5000):
        text = rng.choice([" && ", " | ", " || ", "; ", "\n"]).join(
            command() for _ in range(rng.randint(1, 2))
        )
        if script := shell_parser._plain(text):
            plain += 1
            assert script == shell_parser._parsed(text), text
    assert plain > 500
