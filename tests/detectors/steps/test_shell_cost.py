"""The shell parser recovers from errors in worse than linear time, so it is handed only so much."""

import random
import re

import pytest

from loopbreak_detectors.steps.calls import shell_parser

UNITS = [
    "abc|",
    "a)|",
    "a && ",
    "$(",
    "${a",
    ")",
    "a=(",
    "a?",
    '"a" ',
    "'",
    "`a ",
    "<<a\n",
    "a;",
    '"${a}b',
    "[[ ",
]
OPENINGS = ["", "grep -E (", 'echo "', "echo '", "cat <<E\n", ") '", "case a in "]
CODE = "for (x of [1, 2]) { f(x | y, z); }  # note\n" * 120


@pytest.fixture
def handed(monkeypatch):
    """Each piece that the parser was given, with its offset."""
    pieces = []
    read = shell_parser._Ration.read

    def spy(ration, offset, point):
        pieces.append((offset, read(ration, offset, point)))
        return pieces[-1][1]

    monkeypatch.setattr(shell_parser._Ration, "read", spy)
    return pieces


def broken():
    rng = random.Random(1)
    for opening in OPENINGS:
        for unit in UNITS:
            yield (opening + unit * 6000)[:5990] + "') f"
        yield opening + "".join(rng.choices("()[]{}<>|&;$`'\"\\#= \na", k=5900))
        yield opening + "a?" * 300 + "a" * 5000


def test_little_of_a_broken_command_reaches_the_parser(handed):
    for text in broken():
        handed.clear()
        shell_parser.parse(text)
        seen = bytearray(b" " * len(text))
        for offset, piece in handed:
            seen[offset : offset + len(piece)] = piece
        assert sum(len(piece) for _, piece in handed) < 61_000
        assert len(re.findall(rb"\w+|&&|\|\||\S", seen)) <= 1000
        assert len(re.findall(rb"(?<!\|)\|(?!\|)", seen)) < 100


def test_a_command_that_is_cut_is_not_whole_and_keeps_its_text():
    text = "rm a; " + "ls -l a b; " * 500
    script = shell_parser.parse(text)
    assert (script.commands[0], script.whole, script.bare) == (["rm", "a"], False, text.strip())


@pytest.mark.parametrize(
    "text",
    [
        f"cat > a.js <<'EOF'\n{CODE}EOF\nnode a.js  # Run it",
        f"cat <<EOF > a.js\n{CODE}// $(date)\n{CODE[:43]}EOF\nnode a.js",
        f"cat <<EOF > a.js\n// $(\ndate\n)\n{CODE}EOF\nnode a.js",
        f'# Don\'t stop\nnode -e \'{CODE}\' > out && echo "$(cat "out")"',
        f'node -e "{CODE}" | tail -n 3',
        f'd="$(mktemp -d "a.$(date +%F)")"; node -e "{CODE} $(pwd)" > "$d/out"',
        f"grep -E '({'|'.join(['abc'] * 1400)})' f",
        f"git add {' '.join(f'src/f{n}.py' for n in range(400))}",
    ],
    ids=range(8),
)
def test_long_valid_commands_keep_their_result(text, monkeypatch):
    script = shell_parser.parse(text)
    monkeypatch.setattr(shell_parser, "_affordable", lambda text: text)
    assert script.whole
    assert script == shell_parser.parse(text)
