"""Fuzz one target with atheris (`pip install atheris`).

    python -m tests.fuzz.run framer|stream|rebuilt|whole|request|importer [-max_total_time=60] [FLAG...]

The flags are libFuzzer's. A finding is written to the current folder. Once it is mended, add it to
test_findings.py.
"""

import json
import random
import re
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import atheris

with atheris.instrument_imports(include=["loopbreak"]):
    from loopbreak.dialects.registry import DIALECTS
    from tests.fuzz.targets import TARGETS

from tests.support.shared import SHARED
from tests.support.upstream import Say, format_for

ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    "",
    "x",
    "\ud83d",
    "<think>",
    [],
    [None],
    [{}],
    ["x"],
    {},
    {"type": "text"},
]
IMPORTS = [
    b'{"FILE_SCAN_LIMIT": 30, "TOOL_LOOP_BAN": 2, "TOOL_LOOP_EXEMPT": "a", "MSG_TOOL_LOOP": "{windowSize}"}',
    b'{"MIN_THINKING_WINDOW": 90, "CONFIG_VERSION": 2, "HOOK_CMD": "node h.mjs", "HOOK_TIMEOUT_MS": 10}',
    b'{"disabled": ["loop-stop"], "codePaths": ["^src/"]}',
    b"LOOP_MAX_STEPS=20\nexport LOOP_IDENTICAL_THRESHOLD='3'\n",
    b"OMA_SOFT_THRESHOLD=2\nOMA_HARD_THRESHOLD=4\nOMA_STALE_MINUTES=1.5\n",
    b"- id: loop-guard\n  config:\n    resumeAfterBreak: true\n    maxFires: 2\n    escalate: warn\n",
    b'{"maxRepeatedText": 60, "minRepeatedCycleChars": 256, "similarityThreshold": 0.8, "escalate": "warn"}',
]


def seeds(target):
    if target == "importer":
        yield from IMPORTS
        return
    say = Say("An answer.", "Some thinking first.", [("read", {"path": "a"})])
    for number, name in enumerate(sorted(DIALECTS)):
        pattern = "*.request.json" if target == "request" else "*.sse"
        bodies = [path.read_bytes()[:8000] for path in (SHARED / "recordings" / name).glob(pattern)]
        if format := format_for(DIALECTS[name].path):
            body = {"model": "m", "messages": [], "input": [], "contents": []}
            asked = SimpleNamespace(json=body, body=json.dumps(body).encode(), headers={}, path="alt=sse")
            if target == "whole":
                bodies = [json.dumps(format.whole(say, asked, {})).encode()]
            elif target != "request":
                bodies.append(b"".join(format.events(say, asked, {})))
        yield from (bytes([number]) + body for body in bodies)


def bend(value, rng):
    """Give one value somewhere inside another type."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.15:
        return rng.choice(ODD)
    place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[place] = bend(value[place], rng)
    return value


def mutate(data, most, seed):
    """Changed bytes are seldom still JSON, so half of the changes are made to parsed values."""
    rng = random.Random(seed)
    found = list(re.finditer(rb"(?m)(?<=^data: )\{.*\}", data)) or list(re.finditer(rb"(?s)\{.*\}", data))
    if found and rng.random() < 0.5:
        match = rng.choice(found)
        try:
            bent = json.dumps(bend(json.loads(match[0]), rng)).encode()
            return (data[: match.start()] + bent + data[match.end() :])[:most]
        except (ValueError, RecursionError):
            pass
    return atheris.Mutate(data, most)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds(sys.argv[1])):
            Path(corpus, str(number)).write_bytes(seed)
        arguments = [sys.argv[0], corpus, "-max_total_time=60", "-max_len=8200", "-timeout=20", *sys.argv[2:]]
        atheris.Setup(arguments, TARGETS[sys.argv[1]], custom_mutator=mutate)
        atheris.Fuzz()
