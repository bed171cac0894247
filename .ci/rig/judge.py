"""A scripted judge's verdicts, and what it is asked."""

import json

from rig.upstream import Say


def verdict(word, advice=""):
    return Say(json.dumps({"verdict": word, "advice": advice}))


def flags_for(judge):
    """The proxy's options that make this scripted server its judge."""
    settings = ("judge.model=judge", "judge.upstream=judge", f"upstreams.judge.url={judge.url}")
    return [f"--set={each}" for each in settings]


def quoted(asked):
    """The objects that a question to the judge quotes."""
    text = asked.json["messages"][-1]["content"]
    return [
        json.loads(line) for line in text.split("<excerpt>")[1].split("</excerpt>")[0].strip().splitlines()
    ]
