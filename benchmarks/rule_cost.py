"""What the rules cost with no proxy round them, and how that grows with their input.

    python -m benchmarks.rule_cost streams [CORPUS.jsonl.gz] [--size 10000000]
    python -m benchmarks.rule_cost histories [--preset NAME]

`streams` feeds each input in 4-character deltas, beside `json.loads` of the event that would carry each. It
exits 1 if the rules cost more than twice that baseline, or twice as much at the full size as at 100 KB.

In `histories`, `warm` is what the proxy pays on each turn, when it has seen all but the last messages before.
`cold` is a history that it has never seen. Ten times the turns should take about ten times as long.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from loopbreak.settings.load import load_settings
from loopbreak.settings.profile import Profiles
from loopbreak_detectors import Config, Message, StreamWatcher
from loopbreak_detectors.detection import Channel
from rig.corpus import read_cases
from rig.histories import SHAPES, WORDS, Turn, healthy, judge, step

TURNS = (200, 2000)
DELTA = 4
SMALL = 100_000
Piece = Callable[[random.Random], str]


def word(dice: random.Random) -> str:
    return "".join(dice.choices("etaoinshrdlucmfwyp", k=dice.randint(2, 8)))


def sentence(dice: random.Random) -> str:
    return " ".join(word(dice) for _ in range(dice.randint(4, 20))) + dice.choice((". ", ". ", ".\n\n"))


def ideographs(dice: random.Random, count: int) -> str:
    return "".join(chr(dice.randrange(0x4E00, 0x5600)) for _ in range(count))


def passage(dice: random.Random, length: int) -> str:
    return "".join(sentence(dice) for _ in range(length // 70))


# Apart from the first two, each keeps some rule as busy as it can without setting it off.
INPUTS: dict[str, tuple[Channel, Piece]] = {
    "prose": ("reasoning", sentence),
    "Chinese": ("content", lambda dice: ideographs(dice, 20) + "。"),
    "runs of one character": ("content", lambda dice: "a" * dice.randint(300, 600) + passage(dice, 70)),
    "short cycles that break": ("content", lambda dice: (word(dice) + " ") * 60 + sentence(dice)),
    "long passages said twice": ("reasoning", lambda dice: passage(dice, 14_000) * 2),
    "Chinese said twice": ("reasoning", lambda dice: ideographs(dice, 5000) * 2),
    "two letters": ("content", lambda dice: "".join(dice.choices("ab", k=64))),
    "tiny lines": ("content", lambda dice: "".join(dice.choices("abcdefghijklmnopqrstuvwxyz", k=3)) + "\n"),
    "tiny paragraphs": ("content", lambda dice: word(dice) + "\n\n"),
    "column of numbers": ("content", lambda dice: f"{dice.randrange(1000)}\n"),
    "rows of digits": ("content", lambda dice: " ".join(dice.choices("0123456789", k=20)) + "\n"),
    "one frame, new words": ("reasoning", lambda dice: f"{word(dice)} is the parent of {word(dice)}.\n"),
    "escaped arguments": ("tool_arguments", lambda dice: json.dumps(f'"{ideographs(dice, 3)}"\n\\')[1:-1]),
    "JSON labels": (
        "content",
        lambda dice: f'{{"id": {dice.randrange(9999)}, "spam": {dice.random() < 0.1:d}}}, ',
    ),
    "equal JSON records": (
        "content",
        lambda dice: '{"item": "Pallet fee", "price": 12.5},\n' * 90 + f'"{word(dice)}",\n',
    ),
    "a table of figures": (
        "content",
        lambda dice: f"| {dice.randrange(999)} | in stock | {dice.random():.2f} |\n",
    ),
    "rows of code": (
        "tool_arguments",
        lambda dice: f"    add_row(sheet, {dice.randrange(9999)}, style=PLAIN)\\n",
    ),
}


def build(piece: Piece, size: int) -> str:
    """The first megabyte is all new. It is then reused, from far beyond any rule's reach."""
    dice, pieces, length = random.Random(0), [], 0
    while length < min(size, 1_000_000):
        pieces.append(piece(dice))
        length += len(pieces[-1])
    return ("".join(pieces) * (size // length + 1))[:size]


def batches(text: str) -> Iterator[list[str]]:
    for start in range(0, len(text), SMALL):
        yield [text[at : at + DELTA] for at in range(start, min(start + SMALL, len(text)), DELTA)]


def event(delta: str) -> str:
    """The smallest event that a provider sends, which makes the baseline as cheap as it gets."""
    choice = {"index": 0, "delta": {"content": delta}, "finish_reason": None}
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
    return json.dumps(chunk, ensure_ascii=False)


def time_stream(
    text: str,
    channel: Channel,
    prompt: str = "Go on with part 12 of the report.",
    before: Sequence[Message] = (),
) -> tuple[float, float, int]:
    """CPU seconds for the rules and for the baseline, taken in turns, and how many rules fired."""
    began = time.process_time()
    watcher, fired = StreamWatcher(prompt=prompt, conversation=before), 0
    rules, baseline = time.process_time() - began, 0.0
    for deltas in batches(text):
        events = [event(delta) for delta in deltas[::8]]
        began = time.process_time()
        for delta in deltas:
            if found := watcher.feed(channel, delta):
                fired += len(found)
        middle = time.process_time()
        for data in events:
            json.loads(data)
        rules += middle - began
        baseline += (time.process_time() - middle) * len(deltas) / len(events)
    return rules, baseline, fired


def held(text: str, channel: Channel) -> int:
    """The most memory that one watcher held, in bytes."""
    tracemalloc.start()
    watcher = StreamWatcher()
    for start in range(0, len(text), 64):
        watcher.feed(channel, text[start : start + 64])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def corpus_cost(path: Path) -> float:
    cases = [case for case in read_cases(path) if case["label"] == "healthy"][::4]
    results = [time_stream(case["text"], case["channel"], case["prompt"] or "") for case in cases]
    rules, baseline = sum(result[0] for result in results), sum(result[1] for result in results)
    each = rules / sum(len(case["text"]) for case in cases) * DELTA * 1e6
    print(
        f"{len(cases)} healthy corpus texts: {each:.2f} µs a delta, {rules / baseline:.2f} times json.loads\n"
    )
    return rules / baseline


def streams(options: argparse.Namespace) -> int:
    """Times the stream rules, and takes their peak memory."""
    StreamWatcher().feed("content", "warm up " * 1000)
    worst = corpus_cost(options.corpus) if options.corpus else 0.0
    print("| Input | Cost / `json.loads`, 100 KB | Full size | After 800 KB | Peak KB | Rules fired |")
    print("|---|---|---|---|---|---|")
    dice = random.Random(1)
    results = [passage(dice, 1500) + " ".join(map(str, dice.choices(range(9999), k=100))) for _ in range(400)]
    for name, (channel, piece) in INPUTS.items():
        text = build(piece, options.size)
        runs = (time_stream(text[:SMALL], channel) for _ in range(5))
        small = statistics.median(rules / baseline for rules, baseline, _ in runs)
        rules, baseline, fired = time_stream(text, channel)
        large = rules / baseline
        before = [Message("tool", each) for each in results]
        late, baseline, _ = time_stream(text[:SMALL], channel, before=before)
        memory = held(text[: 10 * SMALL], channel) // 1000
        print(
            f"| {name} | {small:.2f} | {large:.2f} | {late / baseline:.2f} | {memory} | {fired} |", flush=True
        )
        worst = max(worst, small, large, large / small, late / baseline)
    return int(worst > 2)


def time_request(messages: list[Message], reply: Message, config: Config) -> float:
    began = time.process_time()
    judge(messages, reply, config)
    return (time.process_time() - began) * 1000


def time_history(turn: Turn, turns: int, config: Config) -> tuple[float, float]:
    """Warm is the mean over three successive requests, since turns differ, of each one's best of seven."""
    messages = [Message("user", "Task"), *(message for n in range(turns + 3) for message in turn(n))]
    ends = [1 + 2 * (turns + extra) for extra in range(3)]
    cold = time_request(messages[: ends[0]], messages[ends[0]], config)
    warm = [min(time_request(messages[:end], messages[end], config) for _ in range(7)) for end in ends]
    return sum(warm) / len(warm), cold


def broken_shell(words: int, config: Config) -> float:
    """The best of five first looks at a command that the shell parser has to recover from."""
    command = f"grep -E ({'|'.join(WORDS[n % len(WORDS)][:3] for n in range(words))}) f"

    def history() -> list[Message]:
        return [Message("user", "Task"), *step(0, "bash", {"command": command}, "syntax error")]

    return min(time_request(history(), Message("assistant", "Done."), config) for _ in range(5))


def histories(options: argparse.Namespace) -> int:
    """Times the history rules on one request and its reply, in milliseconds."""
    config = Profiles(load_settings({"preset": options.preset}, environ={})).get().config
    time_history(healthy, 3, config)  # Loads the shell parser.
    first = [Message("user", "Task")]
    shortest = min(time_request(first, Message("assistant", "Hi"), config) for _ in range(50))
    print(f"one message: {shortest:.3f} ms")
    print(f"{'history, ms':26}  warm 200  warm 2000  ratio  cold 200  cold 2000  ratio")
    for name, turn in SHAPES.items():
        (warm, cold), (long_warm, long_cold) = (time_history(turn, size, config) for size in TURNS)
        print(
            f"{name:26}{warm:10.2f}{long_warm:11.2f}{long_warm / warm:7.1f}"
            f"{cold:10.0f}{long_cold:11.0f}{long_cold / cold:7.1f}"
        )
    usual, long = (broken_shell(words, config) for words in (140, 1400))
    print(f"{'broken shell, 140/1400 words':54}{usual:10.1f}{long:11.1f}{long / usual:7.1f}")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    modes, add = parser.add_subparsers(required=True), {}
    for measure in (streams, histories):
        command = modes.add_parser(measure.__name__, help=measure.__doc__)
        command.set_defaults(measure=measure)
        add[measure] = command.add_argument
    add[streams]("corpus", nargs="?", type=Path, help="also time a quarter of this corpus's healthy texts")
    add[streams]("--size", type=int, default=10_000_000, help="characters in the long run")
    add[histories]("--preset", default="")
    options = parser.parse_args()
    return options.measure(options)


if __name__ == "__main__":
    sys.exit(main())
