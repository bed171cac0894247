"""Pictures of the dashboard, with a scripted model behind the real proxy.

python -m tests.admin.screenshot FOLDER
"""

import itertools
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.admin.browser import browser_page
from tests.admin.helpers import STUCK, api, ask_meanwhile, task, work
from tests.support.judge import reworded
from tests.support.proxy import ADMIN_TOKEN, Proxy
from tests.support.upstream import Say, Upstream

MODELS = ("local-8b", "coder-30b", "hosted-large")
SETTINGS = {
    "tenants": {"ci": {"keys": ["ci-key"]}, "nightly": {"keys": ["agent-key"]}},
    "prices": {"hosted-*": {"input": 3, "output": 15}, "coder-*": {"input": 0.4, "output": 1.6}},
    "budget": {"tokens": 200_000},
}
JOBS = ("Fix the failing test in", "Add type hints to", "Find the memory leak in", "Write the docs for")
PLACES = ("the config loader", "the billing service", "the CSV importer", "the job queue", "the search API")
LEAD = "The test fails because the timeout is read before the defaults are merged. "
THOUGHT = LEAD + "Wait, maybe the loader reads the file twice. Let me check the config again. " * 800
ANSWER = LEAD + "I will now update the configuration and run the tests. " * 800
LIVE = {
    "local-8b": "Three changes landed. Invoices are now rounded once, at the end, and not on each line. "
    "Refunds keep the currency of the first payment. The nightly export no longer skips accounts that "
    "were closed that day, which explains why Monday's file was larger than usual. ",
    "hosted-large": "Let me go through the commits in order. The first makes the reader accept a BOM. "
    "The second moves the check of column names before any row is stored, so a wrong file leaves nothing "
    "behind. The third is only a rename, and needs no mention. ",
}
SYSTEM = {"role": "system", "content": reworded(0, 60)}


def traffic(proxy, upstream):
    dice = random.Random(7)
    for number, (place, job) in enumerate(itertools.product(PLACES, JOBS)):
        messages = [SYSTEM, *task(f"{job} {place}.")]
        own = {"model": dice.choice(MODELS), "max_tokens": 8192}
        own["headers"] = {"authorization": "Bearer ci-key"} if number % 3 else {}
        for turn in range(dice.randint(2, 9)):
            upstream.play(Say(calls=[("read", {"path": f"src/part{turn}.py"})]))
            work(proxy, messages, 1, result=reworded(turn + 1, 12), **own)
        if number % 5 == 3:
            upstream.play(
                *[STUCK] * (99 if number == 18 else 4), Say("The key is missing from the defaults.")
            )
        elif number % 2:
            loop = dice.choice([{"reasoning": THOUGHT}, {"reasoning": THOUGHT}, {"text": ANSWER}])
            upstream.play(Say(**loop, pause=0.001), Say("Done."))
        else:
            upstream.play(Say("Done."))
        work(proxy, messages, 12, **own)
        time.sleep(dice.choice([0, 0, 1, 4]))
    for model, text in LIVE.items():
        upstream.play(Say(text * 9, pause=0.3))
        ask_meanwhile(proxy, f"Summarise last week's changes to {dice.choice(PLACES)}.", model=model)
        time.sleep(2)


def photograph(proxy, page, folder):
    page.goto(proxy.origin + "/loopbreak/")
    page.fill("#token", ADMIN_TOKEN)
    page.keyboard.press("Enter")
    page.locator("#chart rect").first.wait_for()
    page.screenshot(path=folder / "dashboard.png")
    latest = {event["rule"]: event["conversation"] for event in api(proxy, "/events")["events"]}
    api(proxy, "/set", {"assignments": ["retry.budget=1"]})
    api(proxy, "/pause", {"conversation": latest["thinking_loop"]})
    pages = {rule: f"conversation/{latest[rule]}" for rule in ("thinking_loop", "tool_loop")}
    pages |= {"overview": "", "conversations": "conversations", "control": "control"}
    for name, place in pages.items():
        page.goto(f"{proxy.origin}/loopbreak/#/{place}")
        page.wait_for_timeout(1500)
        for theme, width in itertools.product(("light", "dark"), (1320, 390)):
            page.emulate_media(color_scheme=theme)
            page.set_viewport_size({"width": width, "height": 1100})
            page.screenshot(path=folder / f"{name}-{theme}-{width}.png")
    for stream in api(proxy, "/streams")["streams"]:
        api(proxy, f"/streams/{stream['id']}/stop", {})


if __name__ == "__main__":
    with (
        browser_page() as open_page,
        tempfile.TemporaryDirectory() as scratch,
        Upstream() as model_server,
        Proxy(model_server.url, Path(scratch), **SETTINGS) as running,
    ):
        traffic(running, model_server)
        photograph(running, open_page(viewport={"width": 1320, "height": 1020}), Path(sys.argv[1]))
