"""Pictures of the dashboard after a night of 20 agents, with a scripted model behind the real proxy.

python -m tests.admin.screenshot FOLDER
"""

import itertools
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.admin.browser import browser_page
from tests.admin.helpers import STUCK, TOOLS, api, ask_meanwhile, conversations, task, work
from tests.support.judge import reworded
from tests.support.proxy import ADMIN_TOKEN, Proxy
from tests.support.upstream import Say, Upstream

MODELS = ("coder-30b", "hosted-large")
SETTINGS = {
    "tenants": {"ci": {"keys": ["ci-key"]}, "nightly": {"keys": ["agent-key"]}},
    "prices": {"hosted-*": {"input": 5, "output": 25}, "coder-*": {"input": 1, "output": 4}},
    "budget": {"cost": 2},
}
OPENING = "You are a careful engineer in the shop repository. Work until the task is done."
JOBS = ("Fix the failing test in", "Add type hints to", "Find the memory leak in", "Write the docs for")
PLACES = ("the config loader", "the billing service", "the CSV importer", "the job queue", "the search API")
LEAD = "The test fails because the timeout is read before the defaults are merged. "
THOUGHT = LEAD + "Wait, maybe the loader reads the file twice. Let me check the config again. " * 800
ANSWER = LEAD + "I will now update the configuration and run the tests. " * 800
ADVICE = "Read config/defaults.py, and check whether it has a key named timeout."
LIVE = {
    "the billing service": "Three changes landed. Invoices are now rounded once, at the end, and not on each "
    "line. Refunds keep the currency of the first payment. The nightly export no longer skips accounts that "
    "were closed that day, which explains why Monday's file was larger than usual. ",
    "the CSV importer": "Let me go through the commits in order. The first makes the reader accept a BOM. "
    "The second moves the check of column names before any row is stored, so a wrong file leaves nothing "
    "behind. The third is only a rename, and needs no mention. ",
}
SYSTEM = {"role": "system", "content": reworded(0, 300)}
HALTED, OVER_BUDGET = 16, 14


def traffic(proxy, upstream):
    dice, upstream.advice = random.Random(7), Say(ADVICE)

    def read(messages, turns, own):
        for turn in turns:
            upstream.play(Say(calls=[("read", {"path": f"src/part{turn}.py"})]))
            if not work(proxy, messages, 1, result=reworded(turn + 1, 60), **own).calls:
                return

    for number, (place, job) in enumerate(itertools.product(PLACES, JOBS)):
        messages = [SYSTEM, *task(f"{OPENING}\n{job} {place}.")]
        model = "hosted-large" if number in (HALTED, OVER_BUDGET) else dice.choice(MODELS)
        own = {"model": model, "max_tokens": 32_000, "tools": TOOLS}
        own["headers"] = {"authorization": "Bearer ci-key"} if number % 3 else {}
        read(messages, range(99 if number == OVER_BUDGET else dice.randint(2, 7)), own)
        if number % 4 == 0:
            upstream.play(STUCK)
            work(proxy, messages, 12 if number == HALTED else 5, **own)
            read(messages, range(100, 102) if number != HALTED else (), own)
        loop = dice.choice([{"reasoning": THOUGHT}, {"reasoning": THOUGHT}, {"text": ANSWER}])
        upstream.play(*[Say(**loop, pause=0.001)] * (number % 4 == 3), Say("Done."))
        if number not in (HALTED, OVER_BUDGET):
            work(proxy, messages, 1, **own)
        time.sleep(dice.choice([0, 0, 1, 2]))
    for model, (place, text) in zip(MODELS, LIVE.items(), strict=True):
        upstream.play(Say(text * 9, pause=0.3))
        ask_meanwhile(proxy, f"{OPENING}\nSummarise last week's changes to {place}.", model=model)
        time.sleep(2)


def photograph(proxy, page, folder):
    page.goto(proxy.origin + "/loopbreak/")
    page.fill("#token", ADMIN_TOKEN)
    page.keyboard.press("Enter")
    page.locator("#chart rect").first.wait_for()
    page.screenshot(path=folder / "dashboard.png")
    api(proxy, "/set", {"assignments": ["retry.budget=1"]})
    states = ("running", "halted", "budget_spent")
    pages = {state: f"conversation/{conversations(proxy, state=state)[0]['id']}" for state in states}
    pages["recovered"] = f"conversation/{conversations(proxy, state='ok', loops='true')[0]['id']}"
    pages |= {"overview": "", "tasks": "conversations", "control": "control"}
    for name, place in pages.items():
        page.goto(f"{proxy.origin}/loopbreak/#/{place}")
        page.wait_for_timeout(1500)
        for theme, (width, height) in itertools.product(("light", "dark"), ((1320, 1400), (390, 1400))):
            page.emulate_media(color_scheme=theme)
            page.set_viewport_size({"width": width, "height": height})
            page.screenshot(path=folder / f"{name}-{theme}-{width}.png")
    page.get_by_role("button", name="Change retry.budget").click()
    page.screenshot(path=folder / "question-dark-390.png")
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
