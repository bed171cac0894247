"""Stores that earlier releases wrote still open. Never regenerate the files: add others beside them.

Each `.sql` file is a store. The `.json` file beside it has what that release sent upstream and answered.
"""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from tests.admin.helpers import api
from tests.proxy.helpers import post
from tests.support.upstream import Raw

HERE = Path(__file__).parent
FIRST = json.loads((HERE / "format-1.json").read_text(encoding="utf-8"))
SECOND = json.loads((HERE / "format-1-ad01f26.json").read_text(encoding="utf-8"))
KEY = {"authorization": "Bearer key-1"}


@pytest.fixture
def open_dump(start, upstream, tmp_path):
    def open_dump(name):
        with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as store:
            store.executescript((HERE / f"{name}.sql").read_text(encoding="utf-8"))
        upstream.play(Raw([b"{}"]))
        return start(mode="off", event_days=36_500)

    return open_dump


def replayed(proxy, upstream, case, body=None):
    post(proxy, body or case["from_client"], case["path"], headers=case.get("headers", KEY))
    return upstream.asked[-1].json


def items(body):
    return body.get("messages") or body["input"]


@pytest.mark.parametrize("name", ["chat", "responses", "messages"])
def test_the_first_releases_edits_under_a_random_id_are_made_again(upstream, open_dump, name):
    case = FIRST[name]
    own, edited = items(case["from_client"]), items(case["to_upstream"])
    # The reply before this prompt was cut too. It has no call, so its anchor could be anybody's.
    prompt = {"role": "user", "content": "Check the status of the job."}
    expected = own[: own.index(prompt)] + edited[edited.index(prompt) :]
    assert items(replayed(open_dump("format-1"), upstream, case)) == expected != own


def test_its_weak_anchors_are_not_looked_up(upstream, open_dump):
    case = FIRST["chat with counted ids"]
    assert replayed(open_dump("format-1"), upstream, case) == case["from_client"]


@pytest.mark.parametrize("name", SECOND["edits"])
def test_all_edits_of_the_second_release_are_made_again(upstream, open_dump, name):
    proxy, case = open_dump("format-1-ad01f26"), SECOND["edits"][name]
    for _ in range(2):
        assert replayed(proxy, upstream, case) == case["to_upstream"] != case["from_client"]


OTHERS = [
    ("format-1", FIRST["chat with counted ids"]),
    ("format-1-ad01f26", SECOND["edits"]["chat with counted ids"]),
    ("format-1-ad01f26", SECOND["edits"]["a session with counted ids"]),
]


@pytest.mark.parametrize("change", ["Fix the", "Which job?"], ids=["task", "first reply"])
@pytest.mark.parametrize(("dump", "case"), OTHERS, ids=["first", "second", "second, in one session"])
def test_another_agent_that_takes_the_same_steps_gets_none_of_them(upstream, open_dump, dump, case, change):
    proxy = open_dump(dump)
    body = json.loads(json.dumps(case["from_client"]).replace(change, "Bob's own."))
    assert body != case["from_client"] and replayed(proxy, upstream, case, body) == body


def holds(found, kept):
    """Whether an answer has all that was kept. Later releases may add fields."""
    if isinstance(kept, dict):
        return all(name == "until" or holds(found[name], value) for name, value in kept.items())
    if isinstance(kept, list):
        return len(found) == len(kept) and all(map(holds, found, kept))
    return found == kept


def test_the_second_releases_events_conversations_and_totals_open(open_dump):
    proxy = open_dump("format-1-ad01f26")
    assert holds(proxy.stats(), SECOND["stats"]) and SECOND["stats"]["detections"]["total"] == 18
    for path, kept in SECOND["answers"].items():
        assert holds(api(proxy, path), kept), path
