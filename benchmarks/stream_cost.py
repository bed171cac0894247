"""What the stream rules cost: CPU beside `json.loads`, CPU as a stream grows, and memory.

    python benchmarks/stream_cost.py [CORPUS.jsonl.gz] [--size 10000000]

Every input is fed in 4-character deltas. The baseline parses the event that would carry each delta.
Exits 1 if the rules cost more than twice the baseline, or twice as much at the full size as at 100 KB.
"""

from __future__ import annotations

import argparse
import gzip
import json
import random
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator

from loopbreak_detectors.detection import Channel
from loopbreak_detectors.stream.watcher import StreamWatcher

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


def measure(
    text: str, channel: Channel, prompt: str = "Go on with part 12 of the report."
) -> tuple[float, float, int]:
    """CPU seconds for the rules and for the baseline, taken in turns, and how many rules fired."""
    began = time.process_time()
    watcher, fired = StreamWatcher(prompt=prompt), 0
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


def corpus_cost(path: str) -> float:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        cases = [case for case in map(json.loads, lines) if case["label"] == "healthy"][::4]
    results = [measure(case["text"], case["channel"], case["prompt"] or "") for case in cases]
    rules, baseline = sum(result[0] for result in results), sum(result[1] for result in results)
    each = rules / sum(len(case["text"]) for case in cases) * DELTA * 1e6
    print(
        f"{len(cases)} healthy corpus texts: {each:.2f} µs a delta, {rules / baseline:.2f} times json.loads\n"
    )
    return rules / baseline


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", nargs="?", help="also measure a quarter of this corpus's healthy texts")
    parser.add_argument("--size", type=int, default=10_000_000, help="characters in the long run")
    options = parser.parse_args()
    StreamWatcher().feed("content", "warm up " * 1000)
    worst = corpus_cost(options.corpus) if options.corpus else 0.0
    print("| Input | Cost / `json.loads`, 100 KB | Full size | Peak KB, 100 KB | 1 MB | Rules fired |")
    print("|---|---|---|---|---|---|")
    for name, (channel, piece) in INPUTS.items():
        text = build(piece, options.size)
        small = sorted(rules / base for rules, base, _ in (measure(text[:SMALL], channel) for _ in range(5)))[
            2
        ]
        rules, baseline, fired = measure(text, channel)
        large = rules / baseline
        memory = " | ".join(str(held(text[:size], channel) // 1000) for size in (SMALL, 10 * SMALL))
        print(f"| {name} | {small:.2f} | {large:.2f} | {memory} | {fired} |", flush=True)
        worst = max(worst, small, large, large / small)
    return int(worst > 2)


if __name__ == "__main__":
    sys.exit(main())
