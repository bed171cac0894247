"""Loops that hide behind text that changes, each beside the healthy work that looks like it."""

import json
import random
import uuid

import pytest

from loopbreak_detectors import Message
from tests.detectors.history.test_healthy import NAMES
from tests.detectors.runs import Run, call, read

ELEMENTS = [
    'heading "Your basket"',
    'textbox "Voucher"',
    'checkbox "Gift wrap"',
    'link "Back"',
    'button "Pay"',
]
REFS = {
    "snapshot and element": lambda n, at: f"[ref=s{n}e{at}]",
    "one running count": lambda n, at: f"[ref=e{5 * n + at}]",
    "two numbers": lambda n, at: f"uid={n}_{at}",
    "an index": lambda n, at: f"[{5 * n + at}]",
}
HITS = [f"{name.title()} bridge: history and tolls - https://example.org/{name}" for name in NAMES]
QUERIES = [
    f"Orwell bridge {word} {year}".strip()
    for year in ("", "figures", "report")
    for word in ("toll", "toll price", "crossing fee", "charge", "cost to cross")
]


def snapshot(ref, n, extra=""):
    return "\n".join([*(f"- {each} {ref(n, at)}" for at, each in enumerate(ELEMENTS)), extra])


@pytest.mark.parametrize("form", REFS)
@pytest.mark.parametrize("moves", [False, True])
def test_clicks_on_a_page_whose_refs_change(form, moves):
    run, ref = Run(), REFS[form]
    run.step(call("snapshot"), snapshot(ref, 1))
    for n in range(1, 15):
        label = ref(n, 4).strip("[]").rpartition("=")[2]
        run.step(call("click", ref=label), snapshot(ref, n + 1, f"- text: {n} items" * moves))
    assert run.log == [] if moves else run.turns("block")


@pytest.mark.parametrize(
    "result",
    [
        "Order A{n} is packed.\nIts invoice is INV{n}, and was sent.\nTrack the parcel as T{n} with "
        "the carrier, from tomorrow morning on.",
        "\n".join(f"The shard of {name} stands at {{n}}%" for name in NAMES[:5]),
        "\n".join(f"row r{{n}}{at} is in order, and was archived" for at in range(5)),
    ],
)
def test_numbers_that_move_on_in_every_line_are_no_refs(result):
    run = Run()
    for n in range(100, 130):
        run.step(call("step"), result.format(n=n))
    assert run.log == []


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("finds_more", [False, True])
def test_reworded_searches(as_json, finds_more):
    run, dice = Run(task="What does it cost to drive over the Orwell bridge?"), random.Random(1)
    for n, query in enumerate(QUERIES):
        hits = dice.sample(HITS[:6], 5) + [HITS[5 + n]] * finds_more
        text = json.dumps({"query": query, "hits": [{"title": each} for each in hits]})
        run.step(call("web_search", query=query), text if as_json else "\n".join(hits))
    assert run.log == [] if finds_more else run.turns("block")


def test_searches_for_each_item_of_the_task_may_all_get_one_long_answer():
    run = Run(task=f"Screen these firms: {', '.join(NAMES[:18])}.")
    answer = "No entry was found.\nThe list was last updated on Monday.\nThis is no legal advice."
    for name in NAMES[:18]:
        run.step(call("search_sanctions", query=f"is the firm {name} on the sanctions list"), answer * 2)
    assert run.turns("block") == []


@pytest.mark.parametrize("tool", ["think", "mcp__mind__sequentialthinking", "sequential_thinking"])
@pytest.mark.parametrize("circles", [False, True])
def test_a_thinking_tool_that_numbers_its_thoughts(tool, circles):
    run = Run()
    for n in range(14):
        thought = f"Now weigh the {NAMES[n % 3 if circles else n]} case."
        run.step(call(tool, thought=thought, thoughtNumber=n), json.dumps({"historyLength": n}))
    assert run.turns("block") if circles else run.log == []


def test_a_tool_that_is_looked_up_and_never_called():
    run = Run(task="Tell the team that the build is green.")
    for query in ["select:send_message", "send message", "send_message tool", "message send"] * 4:
        found = Message("tool", media=("the reference to send_message",))
        run.hidden_turn(Message("assistant", calls=(call("ToolSearch", query=query),)), found)
    assert run.turns("block")


@pytest.mark.parametrize("field", ['"read_at": 17803000{n:02}', '"generation_ms": 0.{n}7'])
def test_a_clock_in_a_reading_is_no_news(field):
    run = Run()
    for n in range(13):
        run.step(call("get_sensor"), '{"temperature": 20.5, ' + field.format(n=n) + "}")
    assert run.turns("block") == [13]


def test_a_json_action_beside_a_memory_that_counts():
    run = Run()
    for n in range(13):
        reply = {"memory": f"Tried to close it {n} times.", "action": [{"click": {"index": 2}}]}
        run.say(json.dumps(reply), "Action result: Clicked element 2\n[2]<div>We use cookies</div>")
    assert run.turns("block") == [13]


@pytest.mark.parametrize(
    ("made", "is_work"),
    [
        (call("next_job"), True),
        (call("pop", queue="jobs"), True),
        (call("create_order", sku="A1", count=1), False),
        (call("send", text="The lift is out of order."), False),
    ],
)
def test_a_fresh_id_is_the_work_itself_unless_it_is_a_receipt(made, is_work):
    run = Run()
    for n in range(70):
        run.step(made, json.dumps({"id": str(uuid.uuid5(uuid.NAMESPACE_OID, str(n)))}))
    assert run.log == [] if is_work else run.turns("block")[0] == 13


@pytest.mark.parametrize(
    ("task", "plan", "made"),
    [
        ("Turn it up.", "", call("remote", button="louder")),
        ("Stell die Lautstärke auf 45.", "", call("lauter")),
        ("Make it as loud as it goes.", "That takes 40 steps.", call("louder")),
    ],
)
def test_a_button_that_is_pressed_many_times(task, plan, made):
    run = Run(task=task)
    run.step(made, "OK", text=plan)
    assert run.repeat(39, made, "OK").turns("block") == []


def test_a_long_wait_that_a_cap_splits_up():
    assert Run().repeat(150, call("wait_for_build", id=7), "Timed out after 25 s. Still running.").log == []


@pytest.mark.parametrize(
    "make",
    [
        lambda name: call("search_replace", file_path="a.py", old_string=name, new_string=name.upper()),
        lambda name: call("find_and_archive", query=f"mail from {name}"),
        lambda name: call("get_or_create_label", label=name),
        lambda name: call("TaskCreate", subject=f"Write the {name} page", description=f"Write {name}."),
    ],
)
def test_a_tool_whose_name_misleads(make):
    run = Run(task=f"Tidy up {', '.join(NAMES)}.")
    for name in NAMES:
        run.step(make(name), "The change was applied and saved. " * 5)
    assert run.turns("block") == [] and min(run.turns("advise"), default=20) > 15


@pytest.mark.parametrize("searches_anew", [False, True])
def test_a_providers_own_calls_are_steps(searches_anew):
    run = Run().repeat(1, read("brief.md"))
    for n in range(10):
        search = Message("assistant", provider_calls=(f"search {n * searches_anew}",))
        run.hidden_turn(search, Message("user", "Continue."))
    assert run.log == [] if searches_anew else run.turns("block")
