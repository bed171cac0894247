"""Finding a conversation, and its timeline."""

import pytest

from loopbreak.events import conversations as summaries
from loopbreak.events.titles import title_of
from loopbreak_detectors import Message
from tests.admin.helpers import STUCK, TOOLS, api, ask, conversations, stored_events, task, work
from tests.events.helpers import call, incident, running
from tests.store.helpers import opened
from tests.support.proxy import Proxy
from tests.support.upstream import LOOP, Say, eventually

KEY = "sk-proj-Zq81xK0fT3mWv7Lp2Yd9Rb4N"


@pytest.mark.parametrize(
    "texts",
    [
        ["\n  Fix the build.\r\nThen rest."],
        ["<system-reminder>\nToday is Monday.\n</system-reminder>\nFix the build."],
        ["# AGENTS.md instructions for /a\n\n<INSTRUCTIONS>\nBe kind.\n</INSTRUCTIONS>", "Fix the build."],
        ["<environment_context>\n<cwd>/a</cwd>\n</environment_context>", "Fix the build.", "Go on."],
        ["<task>\nFix the build.\n</task>\n<environment_details>\nx\n</environment_details>"],
    ],
)
def test_the_title_is_the_users_own_first_line(texts):
    assert (
        title_of([Message("system", "Rules."), *(Message("user", t) for t in texts)], ()) == "Fix the build."
    )


@pytest.mark.parametrize("titles", [True, False])
def test_titles_are_clipped_and_masked_or_not_kept(upstream, tmp_path, titles):
    with Proxy(upstream.url, tmp_path, titles=titles) as proxy:
        ask(
            proxy,
            f"Rotate {KEY} \ud800" + "long " * 99 + "\nsecond line",
            headers={"x-loopbreak-session": "nightly"},
        )
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*"))
    assert [word in stored for word in (b"Rotate", b"second line", b"nightly")] == [titles] * 3
    assert KEY[8:].encode() not in stored
    with Proxy(upstream.url, tmp_path) as proxy:
        [found] = conversations(proxy)
    assert len(found["title"]) == 120 * titles and found["turns"] == 1


def test_with_no_session_any_opening_message_parts_two_agents_and_a_clock_does_not(proxy):
    def opening(system, *prompts):
        return [{"role": "system", "content": system}, *(task(each)[0] for each in prompts)]

    first = opening("You write. It is 2026-03-01 9:15.", "Hello.", "Fix it.")
    ask(proxy, first)
    ask(proxy, opening("You review. It is 2026-03-01 9:15.", "Hello.", "Fix it."))
    ask(proxy, opening("You write. It is 2026-03-01 9:15.", "Hello.", "Test it."))
    later = opening("You write. It is 2026-03-02 10:16:01.", "Hello.", "Fix it.")
    ask(proxy, [*later, {"role": "assistant", "content": "Done."}, *task("Thanks.")])
    assert [each["requests"] for each in conversations(proxy, order="started")] == [1, 1, 2]


def test_search_filters_and_paging(start, upstream):
    proxy = start(tenants={"ci": {"keys": ["ci-key"]}})
    for number in range(7):
        ask(proxy, f"Port module {number} to ÉCLAIR.", model="ab"[number % 2])
    ask(proxy, "Deploy.", headers={"authorization": "Bearer ci-key", "x-loopbreak-session": "release-9"})
    upstream.play(STUCK)
    work(proxy, messages := task(), 20)
    eventually(lambda: not conversations(proxy, state="running"))

    def titles(**query):
        return [each["title"] for each in conversations(proxy, **query)]

    assert titles(search="éclair 3 module", model="b", order="started")[-1] in titles(model="b")
    assert titles(search="release-9") == titles(tenant="ci") == ["Deploy."]
    assert (
        titles(state="halted")
        == titles(loops="true")
        == titles(order="tokens")[:1]
        == ["Make the tests pass."]
    )
    assert len(titles(model="a")) == 4 and len(titles(search="éclair")) == 7
    assert titles(limit=4) + titles(limit=9, offset=4) == titles() and len(titles()) == 9
    assert conversations(proxy, state="halted")[0]["turns"] == len(messages) // 2 + 1
    upstream.play(Say("Done."))
    ask(proxy, [*messages, {"role": "assistant", "content": "Stuck."}, *task("Try the other file, please.")])
    eventually(lambda: titles(state="halted") == [])


def test_an_agents_side_requests_do_not_name_its_session(proxy):
    session = {"x-loopbreak-session": "s"}
    ask(proxy, "quota", model="small", headers=session)
    ask(proxy, "Fix the build.", model="large", headers=session, tools=TOOLS)
    ask(proxy, "Search for the config.", model="large", headers=session, tools=TOOLS)
    ask(proxy, "Write a title.", model="small", headers=session)
    assert [(c["title"], c["model"], c["requests"]) for c in conversations(proxy)] == [
        ("Fix the build.", "large", 4)
    ]


def test_a_timeline_has_the_task_the_changes_and_the_budget_and_pages(start, upstream):
    proxy, session = start(budget={"requests": 50}), {"x-loopbreak-session": "s"}
    api(proxy, "/pause", {})
    api(proxy, "/resume", {})
    for _ in range(3):
        upstream.play(Say(LOOP), Say("Done."))
        ask(proxy, headers=session)
    events = stored_events(proxy, 3)
    id = events[0]["conversation"]
    eventually(lambda: api(proxy, f"/conversations/{id}")["budget"]["used"]["requests"] == 6)
    for action, scope in (("pause", id), ("reset", id), ("pause", "other"), ("pause", "")):
        api(proxy, f"/{action}", {"conversation": scope})
    last = api(proxy, f"/conversations/{id}?limit=2")
    assert [(c["action"], c["conversation"]) for c in last["changes"]] == [
        ("pause", id),
        ("reset", id),
        ("pause", ""),
    ]
    assert (last["task"], last["more"], last["budget"]["used"]) == ("Fix the build.", True, {})
    first = api(proxy, f"/conversations/{id}?limit=2&before={last['events'][0]['position']}")
    assert [e["id"] for e in first["events"] + last["events"]] == [e["id"] for e in events] and not first[
        "more"
    ]


async def test_every_stored_event_can_be_reached_by_paging(tmp_path, monkeypatch):
    monkeypatch.setattr("loopbreak.events.hub.CLOSE_SECONDS", 100)  # A busy machine stores them slowly.
    async with running(tmp_path, event_limit=620) as hub:
        for number in range(700):
            hub.resolved(incident(of=call(conversation="ab"[number % 2])))
    async with running(tmp_path, event_limit=620) as hub:
        found, before = [], None
        while page := await hub.archive.events(limit=130, before=before):
            found, before = page + found, page[0]["position"]
        assert [each["position"] for each in found] == list(range(81, 701))
        assert len(await hub.archive.events(limit=999, conversation="a", after=100, before=600)) == 250
        assert (await hub.archive.since(0))[1] is False


async def test_summaries_are_bounded_and_one_that_returns_is_added_up(tmp_path, monkeypatch):
    for name, value in (("PAGE_SIZE", 2), ("OPEN_PAGES", 2), ("CLOSED_PAGES", 3)):
        monkeypatch.setattr(summaries, name, value)
    async with running(tmp_path) as hub:
        for number, id in enumerate([*map(str, range(30)), "24"]):
            hub.opened(call(conversation=id, started=number + 1.0))
            if number % 7 == 0:
                await hub.conversations.flush()
    async with running(tmp_path) as hub, opened(tmp_path / "store.db") as store:
        found = await hub.conversations.find()
        assert len(await store.scan("conversations")) == 5 and "0" not in found
        assert (found["24"].requests, found["24"].started, found["24"].last) == (2, 25, 31)
