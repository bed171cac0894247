"""The store grows in step with a Responses chain."""

import sqlite3
from contextlib import closing

from tests.budget.helpers import works
from tests.proxy.helpers import STUCK, until
from tests.support.formats import responses


def test_each_message_is_stored_once_and_the_rules_still_see_the_end(proxy, upstream, tmp_path):
    upstream.play(works())
    agent = responses.Agent(proxy.url, chain=True, stream=False)
    for turn in range(70):
        agent.turn().answer(f"<result {turn}> " + "text " * turn)
    agent.turn().answer("The last.")
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        values = [row[0] for row in db.execute("SELECT value FROM entries WHERE space LIKE 'journal/%'")]
    assert [b"".join(values).count(b"<result %d>" % turn) for turn in range(70)] == [1] * 70
    assert max(map(len, values)) < 1500
    upstream.play(STUCK)
    assert until(agent, "halt")
