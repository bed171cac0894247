"""CPU time to judge one request and its reply, by the length of the history.

    python benchmarks/history_cost.py [--preset NAME]

`warm` is what the proxy pays on each turn, when it has seen all but the last messages before. `cold` is a
history that it has never seen. Ten times the turns should take at most about ten times as long.
"""

from __future__ import annotations

import argparse
import json
import random
import time
from collections.abc import Callable
from typing import Any

from loopbreak.policy.history import holds_reply, on_reply, on_request
from loopbreak.settings.load import load_settings
from loopbreak.settings.profile import Profiles
from loopbreak_detectors import Call, Config, Message, Transcript

SIZES = (200, 2000)
WORDS = [f"{a}{b}{c}" for a in ("re", "con", "un", "de") for b in "bdfglmnprst" for c in ("ate", "ion", "er")]
Turn = Callable[[int], list[Message]]


def prose(seed: int, count: int) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=count))


def step(number: int, name: str, arguments: dict[str, Any], result: str) -> list[Message]:
    call = Call(name, json.dumps(arguments), f"c{number}")
    return [Message("assistant", prose(-number, 40), calls=(call,)), Message("tool", result, call_id=call.id)]


def healthy(n: int) -> list[Message]:
    name = ("read_file", "edit_file", "bash")[n % 3]
    return step(
        n, name, {"command": f"pytest t{n}"} if name == "bash" else {"path": f"f{n}.py"}, prose(n, 300)
    )


def text_agent(n: int) -> list[Message]:
    said = f"{prose(-n, 40)}\n\n```bash\ncat f{n}.py\n```"
    return [Message("assistant", said), Message("user", f"<returncode>0</returncode>\n{prose(n, 300)}")]


def one_error(n: int) -> list[Message]:
    if n % 2:
        return step(n, "edit", {"path": "a.ts", "new": str(n)}, "Edited.")
    return step(
        n, "bash", {"command": "tsc"}, f"a.ts({n},1): error TS2304: Cannot find name 'x'.\nExit code 2"
    )


def one_file(n: int) -> list[Message]:
    lines = (f"{at}\tvalue_{at} = {at}" for at in range(n % 97, n % 97 + 50))
    return step(n, "read", {"path": "a.py", "offset": n % 97, "limit": 50 + n}, "\n".join(lines))


SHAPES: dict[str, Turn] = {
    "healthy": healthy,
    "healthy, actions as text": text_agent,
    "one call": lambda n: step(n, "bash", {"command": "make"}, prose(0, 300)),
    "a cycle of 50": lambda n: step(n, "fetch", {"page": n % 50}, prose(n % 50, 300)),
    "polling": lambda n: step(n, "bash", {"command": "sleep 30; cat log"}, f"{n // 10}% built"),
    "reworded": lambda n: step(n, "search", {"query": f"where is the {prose(n, 2)} kept"}, "No results."),
    "one error": one_error,
    "one file": one_file,
    "no action": lambda n: [Message("assistant", "I will do it now."), Message("user", "Continue.")],
}


def judge(messages: list[Message], reply: Message, config: Config) -> float:
    start = time.process_time()
    transcript = Transcript(messages, config)
    held = holds_reply(transcript, on_request(transcript))
    on_reply(transcript, reply, held=held)
    return (time.process_time() - start) * 1000


def measure(turn: Turn, turns: int, config: Config) -> tuple[float, float]:
    """Warm is the mean over three successive requests, since turns differ, of each one's best of seven."""
    messages = [Message("user", "Task"), *(message for n in range(turns + 3) for message in turn(n))]
    ends = [1 + 2 * (turns + extra) for extra in range(3)]
    cold = judge(messages[: ends[0]], messages[ends[0]], config)
    warm = [min(judge(messages[:end], messages[end], config) for _ in range(7)) for end in ends]
    return sum(warm) / len(warm), cold


def broken_shell(words: int, config: Config) -> float:
    """The best of five first looks at a command that the shell parser has to recover from."""
    command = f"grep -E ({'|'.join(WORDS[n % len(WORDS)][:3] for n in range(words))}) f"

    def history() -> list[Message]:
        return [Message("user", "Task"), *step(0, "bash", {"command": command}, "syntax error")]

    return min(judge(history(), Message("assistant", "Done."), config) for _ in range(5))


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--preset", default="")
    settings = load_settings({"preset": parser.parse_args().preset}, environ={})
    config = Profiles(settings).get().config
    measure(healthy, 3, config)  # Loads the shell parser.
    first = [Message("user", "Task")]
    print(f"one message: {min(judge(first, Message('assistant', 'Hi'), config) for _ in range(50)):.3f} ms")
    print(f"{'history, ms':26}  warm 200  warm 2000  ratio  cold 200  cold 2000  ratio")
    for name, turn in SHAPES.items():
        (warm, cold), (long_warm, long_cold) = (measure(turn, size, config) for size in SIZES)
        print(
            f"{name:26}{warm:10.2f}{long_warm:11.2f}{long_warm / warm:7.1f}"
            f"{cold:10.0f}{long_cold:11.0f}{long_cold / cold:7.1f}"
        )
    usual, long = (broken_shell(words, config) for words in (140, 1400))
    print(f"{'broken shell, 140/1400 words':54}{usual:10.1f}{long:11.1f}{long / usual:7.1f}")


if __name__ == "__main__":
    main()
