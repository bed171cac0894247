import random
import re

from loopbreak.journal.identity import _THREE_KIND_CHANGES


def test_three_changes_of_kind_are_found_as_by_counting_all():
    rng = random.Random(1)
    for _ in range(2000):
        run = "".join(rng.choices("aaabZZ01", k=rng.randrange(12)))
        changes = re.findall(r"(?=[a-z][A-Z]|[A-Za-z][0-9]|[0-9][A-Za-z])", run)
        assert bool(_THREE_KIND_CHANGES.match(run)) == (len(changes) >= 3)
