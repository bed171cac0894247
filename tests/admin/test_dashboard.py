"""The dashboard in real Chromium, on real traffic."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from tests.admin.browser import go, press, sign_in, visit
from tests.admin.helpers import SLOW, STUCK, api, ask, ask_meanwhile, conversations, stored_events, task, work
from tests.support.upstream import LOOP, Say, eventually

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>"


def test_a_loop_with_markup_is_shown_as_text_and_exported(page, proxy, upstream):
    unit = f"Let me try {MARKUP} once more 😀. "
    upstream.play(Say("😀😀 First. " + unit * 100), Say("Done."))
    ask(proxy, MARKUP, model=MARKUP)
    [event] = stored_events(proxy, 1)
    sign_in(page, "wrong")
    page.get_by_text("That is not the admin token.").wait_for()
    sign_in(page)
    page.locator("#chart rect").wait_for()
    page.select_option("#group", "model")
    page.locator(".legend", has_text=MARKUP).wait_for()
    assert MARKUP in page.inner_text("#stalls")
    assert "100%" in page.inner_text("#tiles")
    assert page.locator("main img, main script").count() == 0

    press(page, "link", MARKUP)
    page.locator("mark.first").wait_for()
    span, text = event["evidence"]["span"], "😀😀 First. " + unit * 100
    assert page.locator("mark").all_text_contents() == [
        text[span["start"] : span["keep"]],
        text[span["keep"] : span["end"]],
    ]
    note = page.text_content(".note pre")
    assert len(note) > 20 and note in upstream.asked[1].json["messages"][-1]["content"]
    assert page.locator("main img, main script").count() == 0
    press(page, "button", "This was not a loop")
    with page.expect_download() as download:
        press(page, "button", "Download it as a test case")
    page.keyboard.press("Escape")
    case = json.loads(download.value.path().read_text())
    assert (case["label"], case["prompt"]) == ("healthy", MARKUP) and unit * 2 in case["text"]

    press(page, "button", "Sign out")
    page.locator("#token:focus").wait_for()
    assert "once more" not in page.content()


def test_a_tool_loop_is_a_timeline_whose_checks_can_be_turned_off_and_reset(page, proxy, upstream):
    upstream.play(STUCK)
    work(proxy, task(), 20, result=MARKUP)
    events = stored_events(proxy, proxy.stats()["detections"]["total"])
    sign_in(page)
    press(page, "link", "Make the tests pass.")
    page.locator("#timeline mark").first.wait_for()
    assert page.locator(".stall ol > li").count() == len(events)
    assert any("run_tests" in text for text in page.locator("mark").all_text_contents())
    assert MARKUP in page.text_content("#timeline")
    for name in ("Turn checks off", "Turn checks on", "Reset…", "Reset spend"):
        press(page, "button", name)
    changes = eventually(lambda: len(found := api(proxy, "/changes")["changes"]) == 3 and found)
    assert [change["action"] for change in changes] == ["pause", "resume", "reset"]
    assert {change["conversation"] for change in changes} == {events[0]["conversation"]}
    shown = ["Checks turned off", "Checks turned on", "Spend and loop counts reset"]
    eventually(lambda: page.locator("#timeline .change h2").all_inner_texts() == shown)
    assert page.inner_text("#task-name") == "Make the tests pass."


def test_a_live_stream_grows_without_taking_the_focus_and_stops(page, proxy, upstream):
    upstream.play(SLOW)
    reply = ask_meanwhile(proxy)
    sign_in(page)
    page.get_by_role("button", name="Stop:").focus()
    length = page.locator("#streams td .dim")
    before = length.inner_text()
    eventually(lambda: length.inner_text() != before)
    assert "Fix the build." in page.inner_text("#streams") and page.text_content(".latest") in SLOW.text
    page.keyboard.press("Enter")
    assert reply.result(20).finish == "stopped_by_operator"
    page.get_by_text("No reply is being written.").wait_for()


def test_rules_and_settings_are_changed_by_keyboard(page, proxy):
    sign_in(page)
    press(page, "link", "Control")
    press(page, "button", "Turn off tool_loop")
    press(page, "button", "Turn on tool_loop")
    page.get_by_role("button", name="Turn off tool_loop").wait_for()
    for assignment, answer in (("retry.budgte=1", "did you mean"), ("retry.budget=1", "retry.budget = 1")):
        page.get_by_label("as key=value").fill(assignment)
        page.keyboard.press("Enter")
        page.get_by_text(answer).wait_for()
    press(page, "button", "Keep retry.budget")
    page.locator("#changed").get_by_text("you undo it").wait_for()
    press(page, "button", "Only watch")
    page.get_by_text("only watching", exact=True).wait_for()
    press(page, "button", "Turn checks off")
    page.get_by_role("button", name="Turn checks on").wait_for()
    status = api(proxy, "/status")
    assert status["paused"] == [""]
    assert [(each["key"], each["saved"]) for each in status["changed"]] == [
        ("retry.budget", True),
        ("mode", False),
    ]


def settings(proxy):
    return [(each["key"], each["value"], each["saved"]) for each in api(proxy, "/status")["changed"]]


def click_twice(page, target, gone, count):
    """The second click comes when the next row has taken the first one's place. `count` is its `detail`."""
    box = target.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    # The page's own clock stands still, so a slow machine cannot outlast its guard.
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 5)
    for clicks in (1, count):
        page.mouse.down(click_count=clicks)
        page.mouse.up(click_count=clicks)
        eventually(lambda: page.evaluate("dispatchEvent(new Event('changed'))") and gone())
    page.clock.resume()
    page.wait_for_timeout(1000)


@pytest.mark.parametrize("count", [1, 2], ids=["two clicks", "a double click"])
def test_a_second_click_does_not_hit_the_next_row(page, proxy, count):
    page.clock.install()
    api(proxy, "/set", {"assignments": ["halt=error", "learn=false"]})
    visit(page, "/control")
    undos = page.get_by_role("button", name="Undo")
    undos.first.hover()
    click_twice(page, undos.first, lambda: undos.count() == 1, count)
    assert settings(proxy) == [("learn", False, False)]
    assert ("nothing was done" in page.inner_text("#toast")) == (count == 1)


def test_streams_come_through_one_feed_and_are_never_asked_for(page, proxy, upstream):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    sign_in(page)
    upstream.play(SLOW)
    replies = [ask_meanwhile(proxy, prompt) for prompt in ("One.", "Two.")]
    for prompt in ("One.", "Two."):
        page.get_by_role("button", name=f"Stop: {prompt}").click()
    assert [reply.result(20).finish for reply in replies] == ["stopped_by_operator"] * 2
    assert sum("/api/feed" in url for url in asked) == 1
    assert all(url.endswith("/stop") for url in asked if "/api/streams" in url)
    with page.expect_event("requestfailed", lambda request: "/api/feed" in request.url):
        press(page, "link", "Control")


def test_stalls_still_come_when_the_feed_does_not_get_through(page, proxy, upstream):
    page.route("**/api/feed*", lambda route: route.fulfill(status=404))
    sign_in(page)
    page.get_by_text("The live feed does not get through.").wait_for()
    upstream.play(Say(LOOP), Say("Done."))
    ask(proxy, "A later task.")
    page.locator("#stalls").get_by_text("A later task.").wait_for(timeout=10_000)


def test_undo_drops_only_its_own_row(dashboard, start):
    page = visit(dashboard(proxy := start(mode="watch")), "/control")
    for name, then in (("Stop loops", "mode = "), ("Keep mode", "is kept"), ("Only watch", 'mode = "watch"')):
        page.get_by_role("button", name=name, exact=True).click()
        page.get_by_text(then).first.wait_for()
    page.locator("#changed tr", has_text='"watch"').get_by_role("button", name="Undo").click()
    page.get_by_text("stopping loops", exact=True).wait_for()
    assert settings(proxy) == [("mode", "enforce", True)]


def test_keep_keeps_only_its_own_row(page, proxy):
    for scope, assignments in (("", ["halt=error"]), ("c1", ["hold=none", "learn=false"])):
        api(proxy, "/set", {"assignments": assignments, "conversation": scope})
    visit(page, "/control/c1")
    eventually(lambda: page.locator("#changed tbody tr").count() == 2)
    page.get_by_role("button", name="Keep learn").click()
    page.get_by_text("learn is kept").wait_for()
    assert {key: saved for key, _, saved in settings(proxy)} == {"halt": False, "hold": False, "learn": True}


def test_a_change_that_does_nothing_says_so_and_checks_that_are_off_show_on_every_page(page, proxy):
    ask(proxy)
    id = conversations(proxy)[0]["id"]
    api(proxy, "/set", {"assignments": ["mode=watch"], "conversation": "c2"})
    api(proxy, "/pause", {"conversation": id})
    visit(page)
    for place in ("/", "/conversations", "/control", f"/conversation/{id}"):
        go(page, place)
        page.locator(f"main > #{place.split('/')[1] or 'overview'}").wait_for()
        parts = ("Checks are off for Fix the build.", "Unnamed task c2: only watching")
        assert all(part in page.inner_text("#exceptions") for part in parts)
        assert page.inner_text("#badges").strip() == ("checks off" if id in place else "stopping loops")
    api(proxy, "/pause", {})
    page.get_by_text("Checks are off for all tasks").wait_for()
    page.get_by_role("button", name="Turn checks on").click()
    page.locator("#toast.bad", has_text="all conversations are paused").wait_for()


def test_a_conversation_is_found_and_its_false_alarm_let_through(page, proxy, upstream):
    upstream.play(Say(chorus := "Row, row, row the boat, gently down the stream. " * 99))
    assert ask(proxy, f"Sing {MARKUP}", model="bard").info["action"] == "halt"
    stored_events(proxy, 3)
    upstream.play(Say("Done."))
    for number in range(30):
        ask(proxy, f"Task {number}.")
    visit(page, "/conversations")
    rows = page.locator("#list tbody tr")
    for act, count in (
        (lambda: None, 25),
        (page.get_by_role("button", name="Next").click, 6),
        (lambda: page.get_by_label("Search").fill("task 29."), 1),
        (lambda: page.get_by_label("Search").fill(""), 25),
        (lambda: page.select_option("[name=model]", "bard"), 1),
        (lambda: page.select_option("[name=state]", "ok"), 0),
        (lambda: page.select_option("[name=state]", "halted"), 1),
    ):
        act()
        eventually(lambda count=count: rows.count() == count)
    rows.get_by_role("link").click()
    page.get_by_role("button", name="This was not a loop").click()
    page.get_by_role("button", name="Allow in this task").click()
    page.locator(".stall .badge", has_text="not a loop").wait_for()
    assert page.locator("main img, main script").count() == 0
    upstream.play(Say(chorus))
    assert ask(proxy, f"Sing {MARKUP}", model="bard").text == chorus
    press(page, "link", "Control")
    page.locator("#allowed").get_by_role("button").click()
    page.get_by_text("Nothing has been marked").wait_for()


def test_every_task_of_an_earlier_release_opens(dashboard, start, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as store:
        store.executescript((Path(__file__).parents[1] / "store/format-1-ad01f26.sql").read_text("utf-8"))
    page, told = visit(dashboard(proxy := start(event_days=36_500))), 0
    for each in conversations(proxy):
        go(page, f"/conversation/{each['id']}")
        page.locator("#task code", has_text=each["id"]).wait_for()
        assert page.is_hidden("#trouble") and page.inner_text("#task-name") == each["title"]
        told += page.locator(".stall ol > li").count()
    assert told == proxy.stats()["detections"]["total"] > 0


def test_a_stream_is_seen_and_stopped_while_the_store_is_down(start, open_page, upstream, tmp_path):
    (tmp_path / "store.db").write_bytes(b"This is no database. " * 100)
    upstream.play(SLOW)
    reply = ask_meanwhile(proxy := start())
    with open_page() as page:
        page.goto(proxy.origin + "/loopbreak/")
        sign_in(page)
        page.get_by_text("store down").wait_for()
        page.locator("#trouble").wait_for()
        page.get_by_role("button", name="Stop: Fix the build.").click()
    assert reply.result(20).finish == "stopped_by_operator"


def test_long_lists_have_a_way_to_more(page, proxy, upstream):
    for _ in range(55):
        upstream.play(Say(reasoning="Let me think about this again. " * 60), Say("Done."))
        ask(proxy)
        api(proxy, "/resume", {})
    id = stored_events(proxy, 55)[0]["conversation"]
    visit(page, "/")
    for place, items, first, more in (
        ("/", "#stalls tbody tr", 30, "#stalls"),
        ("/control", "#changes tbody tr", 50, "#changes"),
        (f"/conversation/{id}", "#timeline .stall", 30, "#timeline"),
    ):
        go(page, place)
        eventually(lambda items=items, first=first: page.locator(items).count() == first)
        page.locator(f"{more} .more button").click()
        eventually(lambda items=items: page.locator(items).count() == 55)
        assert not page.locator(f"{more} .more").count()


def test_every_button_is_on_a_phones_screen(page, proxy, upstream):
    upstream.play(Say("Again and again we go round. " * 99), Say("Done."), SLOW)
    ask(proxy, "x" * 200, model="provider/" + "long-name-" * 8)
    reply = ask_meanwhile(proxy, "y" * 200, model="z" * 80)
    id = stored_events(proxy, 1)[0]["conversation"]
    api(proxy, "/set", {"assignments": ["rules.output_phrase_loop.action=observe"], "conversation": id})
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, "/")
    pages = {
        "/control": "Turn off tool_loop",
        "/conversations": "Sign out",
        f"/conversation/{id}": "This was not",
    }
    for place, name in (pages | {"/": "Stop:"}).items():
        go(page, place)
        page.locator(
            f"main > #{place.split('/')[1] or 'overview'} :is(tr, .message):visible"
        ).first.wait_for()
        page.get_by_role("button", name=name).wait_for()
        edges = page.locator(":is(button, select, td):visible").evaluate_all(
            "all => all.map(node => node.getBoundingClientRect().right)"
        )
        assert max(edges) <= 390 and page.evaluate("document.documentElement.scrollWidth") <= 390, place
    page.get_by_role("button", name="Stop:").click()
    assert reply.result(20).finish == "stopped_by_operator"
