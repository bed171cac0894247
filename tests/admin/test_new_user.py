"""What someone who has not read the docs does with the dashboard after a night of agents, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.admin.browser import go, visit
from tests.admin.helpers import (
    SLOW,
    STUCK,
    TOOLS,
    api,
    ask,
    ask_meanwhile,
    conversations,
    live_stream,
    stored_events,
    task,
    work,
)
from tests.support.upstream import LOOP, Say, eventually

pytestmark = pytest.mark.slow
OPENING = "You are a careful engineer. Work until the task is done."
PRICES = {"m": {"input": 1000, "output": 1000}}
USAGE = {"stream_options": {"include_usage": True}}
"""With this, the scripted model reports 100 tokens in and 10 out, which cost 11 cents."""
PHONE = {"width": 390, "height": 844}
expect.set_options(timeout=20_000)


def button(page, name):
    return page.get_by_role("button", name=name)


def tile(page, name):
    return page.locator(f'.tile[data-key="{name}"]')


def halt(proxy, upstream, messages, **fields):
    upstream.play(STUCK)
    assert work(proxy, messages, 20, tools=TOOLS, **fields).finish == "loop_detected"
    stored_events(proxy, proxy.stats()["detections"]["total"])


def overspend(proxy, upstream, text):
    """Gives a task a budget of 20 cents, and spends it. Returns the task's id."""
    upstream.play(Say("Done."))
    ask(proxy, text, **(fields := {"headers": {"x-loopbreak-session": text}} | USAGE))
    id = conversations(proxy, search=text)[0]["id"]
    api(proxy, "/set", {"assignments": ["budget.cost=0.2"], "conversation": id})
    eventually(lambda: ask(proxy, text, **fields).finish == "budget_exceeded")
    return id


def test_tasks_with_one_opening_have_their_own_names_and_a_search_outlasts_a_reload(page, proxy):
    jobs = [f"Port module {number}." for number in range(12)] + ["Mend the importer."]
    for job in jobs:
        ask(proxy, f"{OPENING}\n{job}\nIt is in src/{job.split()[-1]}py.")
    links = visit(page, "/conversations").locator("#list tbody a")
    expect(links).to_have_text(jobs[::-1])
    page.get_by_label("Search").fill("IMPORTER.py")
    page.select_option("[name=state]", "ok")
    expect(links).to_have_text(["Mend the importer."])
    page.reload()
    expect(links).to_have_text(["Mend the importer."])
    expect(page.get_by_label("Search")).to_have_value("IMPORTER.py")
    expect(page.locator("[name=state]")).to_have_value("ok")


def test_agents_with_no_session_and_one_first_message_are_two_rows(page, proxy, upstream):
    halt(proxy, upstream, task(OPENING) + task("Mend the importer."))
    upstream.play(Say("Done."))
    ask(proxy, task(OPENING) + task("Write the docs."))
    rows = visit(page, "/conversations").locator("#list tbody tr")
    expect(rows.locator("a")).to_have_text(["Write the docs.", "Mend the importer."])
    expect(rows.locator(".badge")).to_have_text(["ok", "halted for a loop"])


@pytest.mark.parametrize("size", [PHONE, {"width": 1280, "height": 720}], ids=["phone", "laptop"])
def test_the_first_screen_says_who_needs_me_and_what_was_spent_and_saved(dashboard, start, upstream, size):
    proxy = start(prices=PRICES, models={"watched": {"mode": "watch"}})
    upstream.play(Say(LOOP))
    ask(proxy, "Watch this one.", model="watched")
    halt(proxy, upstream, task("Mend the importer."), **USAGE)
    overspend(proxy, upstream, "Write the docs.")
    for number in range(8):
        upstream.play(Say(LOOP, pause=0.001), Say("Done."))
        ask(proxy, f"Port module {number}.", **USAGE)
    page = dashboard(proxy)
    page.set_viewport_size(size)
    needs = visit(page).locator("#needs li")
    expect(needs.locator("a")).to_have_text(["Write the docs.", "Mend the importer.", "Watch this one."])
    expect(needs.nth(0)).to_contain_text("Its budget of $0.20 is spent: it has used $0.22.")
    expect(needs.nth(1)).to_contain_text("Halted for a loop: run_tests was called 7 times")
    expect(needs.nth(2)).to_contain_text("Looping, and only watched: the answer repeated")
    expect(needs.nth(1).locator("b")).to_contain_text(
        f"${conversations(proxy, state='halted')[0]['cost']:.2f}"
    )
    report = api(proxy, "/report")
    assert report["cost_saved"] == pytest.approx(report["tokens_saved"] / 1000) and report["tokens_saved"]
    added = report["cost_by_use"]["retries"] + report["cost_by_use"]["advisor"]
    for name, value in (
        ("Spent", f"about ${report['cost']:.2f}"),
        ("Saved", f"up to ${report['cost_saved']:.2f}"),
        ("Added by loopbreak", f"about ${added:.2f}"),
    ):
        expect(tile(page, name).locator("strong")).to_have_text(value)
        expect(tile(page, name)).to_be_in_viewport(ratio=1)
    expect(needs.nth(2)).to_be_in_viewport(ratio=1)


def test_the_row_under_the_pointer_stays_and_stop_names_it(page, proxy, upstream):
    upstream.play(SLOW)
    replies = {}
    for prompt in ("Ends first.", "The runaway.", "A healthy one."):
        replies[prompt] = ask_meanwhile(proxy, prompt)
        eventually(lambda: len(upstream.asked) == len(replies))
    stop = button(visit(page), "Stop: The runaway.")
    stop.hover()
    place = stop.bounding_box()
    api(proxy, f"/streams/{api(proxy, '/streams')['streams'][0]['id']}/stop", {})
    halt(proxy, upstream, task("This one joins the list above."))
    expect(button(page, "Ended: Ends first.")).to_be_disabled()
    expect(page.locator("#needs li")).to_have_count(1)
    expect(stop).to_be_enabled()
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    assert stop.bounding_box() == pytest.approx(place, abs=1)
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#toast")).to_have_text("Stopped the reply of “The runaway.”")
    assert replies["The runaway."].result(20).finish == "stopped_by_operator"
    expect(button(page, "Stopped: The runaway.")).to_be_disabled()
    assert not replies["A healthy one."].done()
    page.mouse.move(0, 0)
    expect(page.locator("#streams tbody a")).to_have_text(["A healthy one."])
    api(proxy, f"/streams/{live_stream(proxy)['id']}/stop", {})


def test_a_live_runaway_opens_held_still_with_stop_and_a_spend(dashboard, start, upstream):
    page = dashboard(proxy := start(prices=PRICES))
    upstream.play(SLOW)
    reply = ask_meanwhile(proxy, "The runaway.")
    live_stream(proxy, 400)
    visit(page).locator("#streams").get_by_role("link").click()
    text, facts = page.locator("#task-streams .latest"), page.locator("#task-streams td .dim")
    held = text.text_content()
    expect(facts).not_to_have_text(facts.inner_text())
    assert text.text_content() == held and len(held) > 300 and held in SLOW.text
    expect(page.locator("#task dd").first).to_have_text(
        re.compile(r"about \$\d+\.\d\dabout [1-9][\d,]+ tokens")
    )
    button(page, "Follow live").click()
    expect(text).not_to_have_text(held)
    button(page, "Stop: The runaway.").click()
    assert reply.result(20).finish == "stopped_by_operator"


def test_estimates_read_about_and_counts_do_not(dashboard, start, upstream):
    proxy = start(prices=PRICES)
    ask(proxy, "Counted.", **USAGE)
    page = visit(dashboard(proxy))
    expect(tile(page, "Spent")).to_have_text("Spent$0.11110 tokens")
    ask(proxy, "Estimated.")
    expect(tile(page, "Spent")).to_have_text(re.compile(r"Spentabout \$[\d.]+about \d+ tokens"))
    go(page, "/conversations")
    expect(page.locator("#list [data-label=Spent]")).to_have_text([re.compile(r"^about \$"), "$0.11"])


def test_a_halt_is_one_story_with_the_notes_that_were_sent_and_the_ending(page, proxy, upstream):
    upstream.play(Say(calls=[("read", {"path": "missing.py"})]))
    heard = work(proxy, task(), 20, result="Error: no such file", tools=TOOLS)
    events = stored_events(proxy, proxy.stats()["detections"]["total"])
    story = visit(page, f"/conversation/{events[0]['conversation']}").locator(".stall")
    expect(story.locator("ol > li")).to_have_count(len(events))
    expect(story).to_have_count(1)
    notes = story.locator(".note pre").all_text_contents()
    sent = {m["content"] for each in upstream.asked for m in each.json["messages"] if m["content"]}
    sent = {text for text in sent if "[loopbreak]" in text}
    assert len(notes) == len(sent) == len(events) - 1
    assert all(any(note in text for text in sent) for note in notes)
    turn = events[0]["turnIndex"]
    noted = next(each for each in upstream.asked if b"[loopbreak]" in each.body)
    shown = [each["role"] for each in noted.json["messages"]].count("assistant")
    assert shown < turn
    expect(story.locator("ol > li").first).to_contain_text(f"history without {turn - shown} repeated turns")
    expect(story.locator('[data-key="The next step"]')).to_contain_text("Nothing new")
    ending = story.locator('[data-key="What the client got"]')
    assert (ending.locator("code").inner_text(), ending.locator("pre").text_content()) == (
        heard.finish,
        heard.text,
    )


def test_the_label_says_that_checks_go_off(page, proxy):
    ask(proxy)
    controls = visit(page, f"/conversation/{conversations(proxy)[0]['id']}").locator("#task-controls")
    expect(controls).to_contain_text("Turn checks offThe agent keeps running")
    button(page, "Turn checks off").click()
    expect(page.locator("#task-states .badge")).to_have_text(["checks off", "ok"])
    assert not re.search("pause|resume", page.inner_text("body"), re.IGNORECASE)


def test_reset_asks_first_and_then_the_budget_is_not_spent(dashboard, start, upstream):
    proxy = start(prices=PRICES)
    page = visit(dashboard(proxy), f"/conversation/{overspend(proxy, upstream, 'Write the docs.')}")
    button(page, "Reset…").click()
    expect(page.get_by_role("dialog")).to_contain_text("This cannot be undone.")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.locator(".budget")).to_contain_text("$0.22 of $0.20")
    assert [each["action"] for each in api(proxy, "/changes")["changes"]] == ["set"]
    button(page, "Reset…").click()
    button(page, "Reset spend and loop counts").click()
    expect(page.locator("#task-states .badge")).to_have_text(["reset"])
    expect(page.locator(".budget")).to_contain_text("$0.00 of $0.20")
    go(page, "/")
    expect(page.locator("#needs")).to_contain_text("No task is halted")


def test_undoing_a_false_alarm_brings_the_earlier_state_back(page, proxy, upstream):
    def totals():
        stats, report = proxy.stats(), api(proxy, "/report")
        events, [own] = api(proxy, "/events"), conversations(proxy)
        return [
            stats["false_alarms"],
            stats["tokens_saved"],
            report["loops"],
            report["tokens_saved"],
            events,
            own,
        ]

    upstream.play(Say(LOOP, pause=0.001))
    ask(proxy, max_tokens=60_000)
    id = stored_events(proxy, 3)[0]["conversation"]
    before, story = totals(), visit(page, f"/conversation/{id}").locator(".stall")
    told = story.inner_text()
    expect(story.get_by_role("button")).to_have_count(1)
    for scope in ("Allow in this task", "Allow in all tasks on m"):
        button(page, "This was not a loop").click()
        button(page, scope).click()
        expect(story.locator(".badge")).to_have_text("not a loop")
        expect(page.locator(".needed")).to_have_count(0)
        assert totals()[:2] == [3, 0] and before[1] > 0
        button(page, "Undo").click()
        expect(story).to_have_text(told, use_inner_text=True)
        expect(page.locator(".needed")).to_have_count(1)
        assert totals() == before


def test_eight_of_nine_agents_that_recover_are_89_percent(page, proxy, upstream):
    for number in range(8):
        upstream.play(STUCK)
        work(proxy, messages := task(f"Port module {number}."), 5 + number % 2)
        upstream.play(Say(calls=[("read", {"path": "config.py"})]), Say("Done."))
        work(proxy, messages, 2, result="TIMEOUT = 30")
    halt(proxy, upstream, task())
    expect(tile(visit(page), "Recovered")).to_have_text("Recovered89%8 of 9 stalls, 1 halted")
    expect(page.locator("#stalls tbody tr")).to_have_count(9)


def test_an_unknown_task_is_not_found(page):
    expect(visit(page, "/conversation/nobody").locator("#task-name")).to_have_text("Task not found")
    expect(page.locator("main button:visible")).to_have_count(0)


def test_control_on_a_phone_starts_with_the_mode(page):
    page.set_viewport_size(PHONE)
    visit(page, "/control")
    for name in ("Stop loops", "Only watch", "Turn checks off"):
        expect(button(page, name)).to_be_in_viewport(ratio=1)


def test_settings_are_listed_with_values_and_meanings_and_say_how_long_a_change_lasts(page, proxy):
    row = visit(page, "/control").locator('#settings [data-key="retry.budget"]')
    expect(row).to_contain_text("Extra upstream calls for one request.")
    expect(row.locator("[data-label=Now]")).to_have_text("2")
    row.get_by_role("button").click()
    page.get_by_label("New value").fill("4")
    page.keyboard.press("Enter")
    expect(row.locator("[data-label=Now]")).to_have_text("4")
    button(page, "Change learn").click()
    page.get_by_label("New value").select_option("true")
    button(page, "Apply and keep").click()
    page.get_by_text("learn is kept").wait_for()
    changed = {each["key"]: (each["value"], each["saved"]) for each in api(proxy, "/status")["changed"]}
    assert changed == {"retry.budget": (4, False), "learn": (True, True)}


def test_a_rule_that_an_option_keeps_off_reads_off(page):
    visit(page, "/control")
    for rule in ("chunk_loop", "reasoning_budget"):
        state = page.locator(f'#rules [data-key="{rule}"] .badge')
        expect(state).to_have_text("off")
        button(page, f"Set up {rule}").click()
        page.get_by_label("New value").fill("50")
        page.keyboard.press("Enter")
        expect(state).to_have_text("stops loops")


def test_no_page_has_our_own_words_a_bare_hash_or_a_second_form_of_money(dashboard, start, upstream):
    proxy = start(prices=PRICES)
    halt(proxy, upstream, task("Mend the importer."))
    work(proxy, task("Still stuck."), 6, model="free")
    upstream.play(Say(LOOP), Say("Done."))
    ask(proxy, "Port the module.")
    overspend(proxy, upstream, "Write the docs.")
    page = visit(dashboard(proxy))
    page.select_option("#split", "tenant")
    places = {f"/conversation/{each['id']}": "#timeline h2" for each in conversations(proxy)}
    seen = ""
    for place, ready in (
        {"/": "#spend :text('Unnamed caller')", "/conversations": "#list td"} | places
    ).items():
        if seen:
            go(page, place)
            page.reload()
        page.locator(ready).first.wait_for()
        page.evaluate("document.querySelectorAll('pre, code').forEach((node) => node.remove())")
        seen += page.inner_text("body") + "\n"
    assert not re.findall(r"(?i)unknown|resume|halt halted|tenant|conversation|detection|[0-9a-f]{8}", seen)
    assert {re.sub(r"\d", "0", each) for each in re.findall(r"\$\d+\.?\d*", seen)} <= {"$0.00", "$00.00"}
    go(page, "/")
    expect(page.locator("#spend td:not(:first-child)")).to_have_text([re.compile(r"\$|\d tokens?$")] * 6)
