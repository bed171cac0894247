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
    """The lines of the conversation that a question quotes."""
    text = asked.json["messages"][-1]["content"]
    return text.split("<log>")[1].split("</log>")[0].strip().split("\n")


def text_in(line):
    """The first text that a line quotes."""
    return json.JSONDecoder().raw_decode(line, line.index('"'))[0]
