"""Traffic that only a judge can settle, and the scripted judge."""

import random
import re

from rig.judge import quoted as quoted
from rig.judge import text_in as text_in
from rig.judge import verdict as verdict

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
