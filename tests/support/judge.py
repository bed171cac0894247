"""A scripted judge, and traffic that only a judge can settle."""

import json
import random
import re

from tests.support.upstream import Say

_WORDS = re.findall(
    r"\w+",
    """perhaps the summary should mention release date again though readers mostly care about what changed and
    why it matters so maybe leave that out yet on second thought someone might want to know when we began
    which brings me back toward tone either formal or friendly both seem fine but neither feels quite right
    unless we trim every clause then reconsider whether brevity helps anyone here honestly I keep doubting
    my earlier choice because wording order length and emphasis all pull in different directions""",
)


def reworded(seed, sentences):
    """The same few words in ever new orders."""
    rng = random.Random(seed)
    drawn = (" ".join(rng.sample(_WORDS, rng.randint(6, 14))) for _ in range(sentences))
    return "".join(each.capitalize() + rng.choice([". ", "? ", ".\n"]) for each in drawn)


CIRCLING = reworded(1, 110)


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
