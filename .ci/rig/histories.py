"""Agent histories of any length in several shapes, and the work that the proxy does to judge one."""

from __future__ import annotations

import json
import random
from collections.abc import Callable
from typing import Any

from loopbreak.policy.history import holds_reply, on_reply, on_request
from loopbreak_detectors import Call, Config, Message, Transcript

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


def judge(messages: list[Message], reply: Message, config: Config) -> None:
    transcript = Transcript(messages, config)
    held = holds_reply(transcript, on_request(transcript))
    on_reply(transcript, reply, held=held)
