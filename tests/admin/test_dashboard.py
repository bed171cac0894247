"""The dashboard in real Chromium, on real traffic."""

import json
import re
import shutil

import pytest

from tests.admin.browser import browser_page
from tests.admin.helpers import SLOW, STUCK, api, ask, ask_meanwhile, conversations, stored_events, task, work
from tests.support.proxy import ADMIN_TOKEN
from tests.support.require import require
from tests.support.upstream import LOOP, Say, eventually

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>"


@pytest.fixture(scope="module")
def open_page():
    require(shutil.which("chromium"), "needs chromium on PATH")
    with browser_page() as opener:
        yield opener


@pytest.fixture
def page(open_page, proxy):
    """The sign-in page. The test fails on a script error, a dialog, or a request to anywhere else."""
    with open_page() as page:
        faults = []
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: re.search("40[014]", line.text) or faults.append(line.text))
        ours = (proxy.origin + "/", "blob:")
        page.on(
            "request", lambda r: (r.url.startswith(ours) and ADMIN_TOKEN not in r.url) or faults.append(r.url)
        )
        page.goto(proxy.origin + "/loopbreak")
        yield page
        assert faults == []


def sign_in(page, token=ADMIN_TOKEN):
    page.locator("#token:focus").wait_for()
    page.keyboard.type(token)
    page.keyboard.press("Enter")


def press(page, role, name):
    """Reach a control with Tab alone, and press Enter."""
    target = page.get_by_role(role, name=name).first
    target.wait_for()
    for _ in range(150):
        if target.evaluate("node => node === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reaches {name}")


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
    assert MARKUP in page.inner_text(".legend") and MARKUP in page.inner_text("#events")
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
    with page.expect_download() as download:
        press(page, "button", "Export as false alarm")
    case = json.loads(download.value.path().read_text())
    assert (case["label"], case["prompt"]) == ("healthy", MARKUP) and unit * 2 in case["text"]

    press(page, "button", "Sign out")
    page.locator("#token:focus").wait_for()
    assert "once more" not in page.content()


def test_a_tool_loop_is_a_timeline_that_can_be_paused_and_reset(page, proxy, upstream):
    upstream.play(STUCK)
    work(proxy, task(), 20, result=MARKUP)
    events = stored_events(proxy, proxy.stats()["detections"]["total"])
    sign_in(page)
    press(page, "link", "Make the tests pass.")
    page.locator("#timeline mark").first.wait_for()
    assert page.locator("#timeline > li").count() >= len(events)
    assert any("run_tests" in text for text in page.locator("mark").all_text_contents())
    assert MARKUP in page.text_content("#timeline")
    for name in ("Pause conversation", "Resume conversation", "Reset"):
        press(page, "button", name)
    changes = eventually(lambda: len(found := api(proxy, "/changes")["changes"]) == 3 and found)
    assert [change["action"] for change in changes] == ["pause", "resume", "reset"]
    assert {change["conversation"] for change in changes} == {events[0]["conversation"]}
    eventually(
        lambda: page.locator("#timeline .change h2").all_inner_texts() == ["Paused", "Resumed", "Reset"]
    )
    assert page.inner_text("#timeline .task") == "Make the tests pass."


def test_a_live_stream_grows_without_taking_the_focus_and_stops(page, proxy, upstream):
    upstream.play(SLOW)
    reply = ask_meanwhile(proxy)
    sign_in(page)
    page.get_by_role("button", name="Stop stream").focus()
    length = page.locator("#streams td:nth-child(4)")
    before = length.inner_text()
    eventually(lambda: length.inner_text() != before)
    assert "Fix the build." in page.inner_text("#streams") and page.text_content(".latest") in SLOW.text
    page.keyboard.press("Enter")
    assert reply.result(20).finish == "stopped_by_operator"
    page.get_by_text("No stream is open.").wait_for()


def test_rules_and_settings_are_changed_by_keyboard(page, proxy):
    sign_in(page)
    press(page, "link", "Control")
    press(page, "button", "Disable tool_loop")
    press(page, "button", "Enable tool_loop")
    page.get_by_role("button", name="Disable tool_loop").wait_for()
    for assignment, answer in (("retry.budgte=1", "did you mean"), ("retry.budget=1", "retry.budget = 1")):
        page.get_by_label("Change a setting").fill(assignment)
        page.keyboard.press("Enter")
        page.get_by_text(answer).wait_for()
    press(page, "button", "Save")
    page.locator("#changed .badge", has_text="saved").wait_for()
    press(page, "button", "Watch")
    page.get_by_text("watch mode", exact=True).wait_for()
    press(page, "button", "Pause all")
    page.get_by_role("button", name="Resume all").wait_for()
    status = api(proxy, "/status")
    assert status["paused"] == [""]
    assert [(each["key"], each["saved"]) for each in status["changed"]] == [
        ("retry.budget", True),
        ("mode", False),
    ]


def visit(page, place):
    sign_in(page)
    page.locator("#tiles .tile").first.wait_for()
    page.evaluate("place => { location.hash = place }", place)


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
def test_a_second_click_does_not_hit_the_next_row(page, proxy, upstream, count):
    page.clock.install()
    upstream.play(SLOW)
    replies = [ask_meanwhile(proxy, prompt) for prompt in ("One.", "Two.")]
    api(proxy, "/set", {"assignments": ["halt=error", "learn=false"]})
    sign_in(page)
    stops = page.get_by_role("button", name="Stop stream")
    stops.nth(1).wait_for()
    page.locator("#tiles .tile").first.wait_for()
    stops.first.hover()
    click_twice(page, stops.first, lambda: stops.count() == 1, count)
    assert sum(reply.done() for reply in replies) == 1
    stops.click()
    assert [reply.result(20).finish for reply in replies] == ["stopped_by_operator"] * 2

    press(page, "link", "Control")
    unsets = page.get_by_role("button", name="Unset")
    unsets.first.hover()
    click_twice(page, unsets.first, lambda: unsets.count() == 1, count)
    assert settings(proxy) == [("learn", False, False)]


def test_events_are_fetched_only_when_the_feed_has_a_new_one(page, proxy, upstream):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    with page.expect_response("**/api/feed?after=0"):
        sign_in(page)
    asked.clear()
    for _ in range(2):
        page.wait_for_event("request", lambda request: "/api/streams" in request.url)
    assert not any("/api/events" in url for url in asked)
    for rows in (1, 2):
        upstream.play(Say(LOOP), Say("Done."))
        ask(proxy, f"Task {rows}.")
        page.locator("#events").get_by_text(f"Task {rows}.").wait_for(timeout=10_000)
    assert not any("/api/feed" in url for url in asked)
    with page.expect_event("requestfailed", lambda request: "/api/feed" in request.url):
        press(page, "link", "Control")


def test_events_still_come_when_the_feed_does_not_get_through(page, proxy, upstream):
    page.route("**/api/feed*", lambda route: route.fulfill(status=404))
    with page.expect_response("**/api/feed*"):
        sign_in(page)
    upstream.play(Say(LOOP), Say("Done."))
    ask(proxy, "A later task.")
    page.locator("#events").get_by_text("A later task.").wait_for(timeout=10_000)


def test_unset_drops_only_its_own_row(open_page, start):
    proxy = start(mode="watch")
    with open_page() as page:
        page.goto(proxy.origin + "/loopbreak/")
        visit(page, "/control")
        for name, then in (("Enforce", "mode = "), ("Save", "Saved."), ("Watch", 'mode = "watch"')):
            page.get_by_role("button", name=name, exact=True).click()
            page.get_by_text(then).first.wait_for()
        page.locator("#changed tr", has_text='"watch"').get_by_role("button").click()
        page.get_by_text("enforce mode", exact=True).wait_for()
    assert settings(proxy) == [("mode", "enforce", True)]


def test_save_saves_every_row_that_is_listed(page, proxy):
    for scope, assignment in (("", "halt=error"), ("c1", "learn=false"), ("c2", "hold=none")):
        api(proxy, "/set", {"assignments": [assignment], "conversation": scope})
    visit(page, "/control/c1")
    for place, listed, saved in (("/control/c1", 1, [True, False, False]), ("/control", 3, [True] * 3)):
        page.evaluate("place => { location.hash = place }", place)
        eventually(lambda listed=listed: page.locator("#changed tbody tr").count() == listed)
        page.get_by_role("button", name="Save", exact=True).click()
        page.locator("#changed .badge").nth(listed - 1).wait_for()
        page.get_by_text("Saved.", exact=True).wait_for()
        assert [each[2] for each in settings(proxy)] == saved


def test_a_change_that_does_nothing_says_so_and_pauses_show_on_every_page(page, proxy):
    ask(proxy)
    id = conversations(proxy)[0]["id"]
    api(proxy, "/set", {"assignments": ["mode=watch"], "conversation": "c2"})
    api(proxy, "/pause", {"conversation": id})
    visit(page, "/")
    for place in ("/", "/conversations", "/control", f"/conversation/{id}"):
        page.evaluate("place => { location.hash = place }", place)
        page.locator(f"main > #{place.split('/')[1] or 'overview'}").wait_for()
        assert all(part in page.inner_text("#exceptions") for part in (f"Paused: {id}", "Mode watch: c2"))
        assert page.inner_text("#badges").strip() == ("paused" if id in place else "enforce mode")
    page.get_by_role("button", name="Pause all").click()
    page.get_by_text("All conversations are paused. Traffic").wait_for()
    page.get_by_role("button", name="Resume conversation").click()
    page.locator("#toast.bad", has_text="all conversations are paused").wait_for()
    page.evaluate("location.hash = '/conversation/nobody'")
    page.get_by_text("No title is kept").wait_for()
    page.get_by_role("button", name="Reset").click()
    page.locator("#toast.bad", has_text="no conversation has the id").wait_for()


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
    page.get_by_role("button", name="This was not a loop").last.click()
    page.locator(".badge", has_text="not a loop").nth(2).wait_for()
    assert page.locator("main img, main script").count() == 0
    upstream.play(Say(chorus))
    assert ask(proxy, f"Sing {MARKUP}", model="bard").text == chorus
    press(page, "link", "Control")
    page.get_by_role("button", name="Undo").click()
    page.get_by_text("Nothing has been marked").wait_for()


def test_long_lists_have_a_way_to_more(page, proxy, upstream):
    for _ in range(55):
        upstream.play(Say(reasoning="Let me think about this again. " * 60), Say("Done."))
        ask(proxy)
        api(proxy, "/resume", {})
    id = stored_events(proxy, 55)[0]["conversation"]
    visit(page, "/")
    for place, items, first, more in (
        ("/", "#events tbody tr", 50, "#events"),
        ("/control", "#changes tbody tr", 50, "#changes"),
        (f"/conversation/{id}", "#timeline .message.note", 30, "#timeline"),
    ):
        page.evaluate("place => { location.hash = place }", place)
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
        "/control": "Disable tool_loop",
        "/conversations": "Sign out",
        f"/conversation/{id}": "This was not",
    }
    for place, name in (pages | {"/": "Stop stream"}).items():
        page.evaluate("place => { location.hash = place }", place)
        page.locator(
            f"main > #{place.split('/')[1] or 'overview'} :is(tr, .message):visible"
        ).first.wait_for()
        page.get_by_role("button", name=name).wait_for()
        edges = page.locator(":is(button, select, td):visible").evaluate_all(
            "all => all.map(node => node.getBoundingClientRect().right)"
        )
        assert max(edges) <= 390 and page.evaluate("document.documentElement.scrollWidth") <= 390, place
    page.get_by_role("button", name="Stop stream").click()
    assert reply.result(20).finish == "stopped_by_operator"
