"""The dashboard in real Chromium, on real traffic."""

import json
import shutil

import pytest

from tests.admin.browser import browser_page
from tests.admin.helpers import SLOW, STUCK, api, ask, ask_meanwhile, stored_events, task, work
from tests.support.proxy import ADMIN_TOKEN
from tests.support.require import require
from tests.support.upstream import Say, eventually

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
        page.on("console", lambda line: "401" in line.text or "400" in line.text or faults.append(line.text))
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

    press(page, "link", event["conversation"])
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
    events = stored_events(proxy, len(proxy.events(2)))
    sign_in(page)
    press(page, "link", events[0]["conversation"])
    page.locator("#timeline mark").first.wait_for()
    assert page.locator("#timeline > li").count() >= len(events)
    assert any("run_tests" in text for text in page.locator("mark").all_text_contents())
    assert MARKUP in page.text_content("#timeline")
    for name in ("Pause conversation", "Resume conversation", "Reset"):
        press(page, "button", name)
    changes = eventually(lambda: len(found := api(proxy, "/changes")["changes"]) == 3 and found)
    assert [change["action"] for change in changes] == ["pause", "resume", "reset"]
    assert {change["conversation"] for change in changes} == {events[0]["conversation"]}


def test_a_live_stream_grows_without_taking_the_focus_and_stops(page, proxy, upstream):
    upstream.play(SLOW)
    reply = ask_meanwhile(proxy)
    sign_in(page)
    page.get_by_role("button", name="Stop stream").focus()
    length = page.locator("#streams td:nth-child(4)")
    before = length.inner_text()
    eventually(lambda: length.inner_text() != before)
    page.keyboard.press("Enter")
    assert reply.result(20).finish == "stop"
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
