"""Loops that no single repeated call shows, and the healthy work that looks like each."""

import base64
import io
import json
import random

import pytest
from PIL import Image, ImageDraw

from loopbreak.dialects.chat.message import read as from_wire
from loopbreak.policy.history import on_reply, on_request
from loopbreak_detectors import Config, Message, Transcript
from tests.detectors.history.test_healthy import NAMES
from tests.detectors.runs import Run, bash, call, edit, read

SOURCE = "import os\nstate = RUNNING\n"
MEANT = "This repeat is intended: the export is slow."


def rules(run, action):
    return {rule for _, rule, done in run.log if done == action}


@pytest.mark.parametrize(
    "wrap", ["{text}\n\n[turn {n}, {left} left]", "Schritt {n}\n{text}", "{text}\n(spent: {cost} cents)"]
)
def test_a_count_in_every_result_is_learned(wrap):
    run = Run()
    for n in range(14):
        name = NAMES[min(n, 4)]
        run.step(read(name), wrap.format(text=f"the text of {name}", n=n, left=60 - n, cost=n * n + n))
    assert run.turns("block")[0] == 9


@pytest.mark.parametrize(
    ("make", "result"),
    [
        (lambda n: call("drain"), "Batch done.\nRemaining: {left}"),
        (lambda n: call("get_record", id=n), "Record {n}\n" + "Nothing is filed under this record. " * 5),
        (lambda n: read(f"{NAMES[n % 20]}{'s' * (n // 20)}.txt"), "record {n}"),
    ],
)
def test_a_count_that_belongs_to_the_work_is_news(make, result):
    run = Run().repeat(1, call("start"), "Started.")
    for n in range(40):
        run.step(make(n), result.format(n=n, left=60 - n))
    assert run.log == []


@pytest.mark.parametrize(
    ("result", "blocked"),
    [
        ("sh: line {n}: hugo: command not found", 5),
        ('{{"ok": true, "messageId": "{id}"}}', 13),
        ("Sent as 7f3a{n:04x}c9e1b2.", 13),
        ("Wrote /tmp/build_{id}/out.txt", 13),
    ],
)
def test_line_numbers_fresh_ids_and_temporary_names_are_no_news(result, blocked):
    run, dice = Run(), random.Random(1)
    for n in range(13):
        run.step(
            bash("./publish --to team --text Hello --urgent now"),
            result.format(n=480 + 17 * n, id=f"k{dice.randrange(10**6):06}x"),
        )
    assert run.turns("block")[0] == blocked


def screen(clock, bar=0):
    image = Image.new("RGB", (640, 400), "white")
    draw = ImageDraw.Draw(image)
    draw.text((600, 4), f"9:{clock:02}", "black")
    draw.rectangle((0, 100, bar, 300), "blue")
    image.save(data := io.BytesIO(), "PNG")
    url = "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()
    return from_wire({"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]})


@pytest.mark.parametrize(("moves", "spread", "loops"), [(0, 12, True), (24, 12, False), (0, 900, False)])
def test_near_clicks_on_a_screen_that_stays_alike(moves, spread, loops):
    run, dice = Run(), random.Random(1)
    for n in range(16):
        click = call("computer", action="left_click", coordinate=[500 + dice.randrange(spread), 300 + n % 3])
        reply = Message("assistant", calls=(click,))
        run.hidden_turn(reply, Message("tool", "ok"), screen(n, moves * n))
    assert bool(run.turns("block")) is loops


def test_a_picture_that_cannot_be_read_is_only_itself():
    run = Run()
    for n in range(15):
        shot = from_wire({"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"x{n}"}}]})
        run.hidden_turn(Message("assistant", calls=(call("screenshot"),)), Message("tool", "ok"), shot)
    assert run.log == []


@pytest.mark.parametrize(
    "shorten",
    [
        lambda text: "[Old tool result content cleared]",
        lambda text: f"Old environment output: ({text.count(chr(10))} lines omitted)",
        lambda text: text[:250] + "\n[... truncated]",
    ],
)
@pytest.mark.parametrize("kept", [1, 3])
@pytest.mark.parametrize("loops", [True, False])
def test_old_results_that_the_client_shortens(shorten, kept, loops):
    run = Run()
    for n in range(16):
        made, text = (read("a.py"), SOURCE * 30) if loops else (call("next_page"), f"{NAMES[n]} row\n" * 60)
        if run.step(made, text) and len(run.messages) > 2 + 2 * kept:
            old = run.messages[-1 - 2 * kept]
            run.messages[-1 - 2 * kept] = Message("tool", shorten(old.text), call_id=old.call_id)
    assert run.turns("block")[:1] == [5] if loops else run.log == []


def scratchpad(queries, ending="Thought:"):
    steps = (
        f"Thought: Look.\nAction: search\nAction Input: {q}\nObservation: Error: no {q}\n" for q in queries
    )
    return Transcript([Message("user", "Question: Who leads Acme?\n" + "".join(steps) + ending)])


def test_a_react_transcript_inside_one_message():
    again = Message("assistant", " Look.\nAction: search\nAction Input: acme")
    assert [verdict.action for verdict in on_request(scratchpad(["acme"] * 3))] == ["advise"]
    assert [verdict.action for verdict in on_reply(scratchpad(["acme"] * 4), again, held=True)] == ["block"]
    assert on_request(scratchpad(NAMES[:3])) == []
    assert on_request(scratchpad(["acme"] * 9, "\nWhy does my agent do this?")) == []


@pytest.mark.parametrize("result", ["Der Auftrag läuft noch.", "まだ実行中です", '{"status": "validating"}'])
def test_a_poll_in_any_language_gets_notes_before_a_block(result):
    run = Run().repeat(13, call("abfragen", id=7), result)
    assert (run.turns("advise"), run.turns("block")) == ([3, 5, 8], [13])


def test_a_model_that_says_it_means_it_may_go_on_but_not_for_ever():
    run = Run().repeat(13, call("abfragen"), "Läuft.")
    assert run.verdicts[-1].detection.values["wayOut"] in MEANT.lower()
    assert run.step(call("abfragen"), "Läuft.", text=MEANT)
    assert run.repeat(40, call("abfragen"), "Läuft.").turns("block") == [13]
    assert len(run.repeat(20, call("abfragen"), "Läuft.", text=MEANT).turns("block")) > 1


@pytest.mark.parametrize("text", ["", MEANT, "I am waiting for the polling to stop."])
def test_no_word_makes_a_read_of_a_source_file_a_poll(text):
    run = Run(task="Fix the polling bug, and keep checking your work.")
    assert run.repeat(5, bash("cat worker.py"), SOURCE, text=text).turns("block") == [5]


def test_users_can_add_words_for_work_under_way():
    config = Config(vocabulary={"busy": ["läuft noch"]})
    assert Run(config).repeat(30, call("abfragen"), "Der Auftrag läuft noch.").log == []


def test_one_failure_after_each_new_attempt():
    run = Run()
    for n in range(7):
        run.step(bash(f"pip install helper=={n}.0"), f"Installed helper {n}.0")
        run.step(
            bash("python train.py"),
            f'Traceback (most recent call last):\n  File "t.py", line {n}\nOSError: no GPU',
        )
    assert run.log[-1] == (14, "same_failure", "block") and rules(run, "advise")
    assert run.step(bash("python train.py --cpu"), "Training.")


def test_a_failure_that_moves_on_from_file_to_file_is_progress():
    run = Run()
    for name in NAMES:
        run.step(edit(f"{name}.py", "import os"), "Edited.")
        run.step(bash("python all.py"), f'Exit code 1\n  File "after_{name}.py", line 2\nNameError: no os')
    assert run.log == []


def test_wandering_over_old_ground():
    run, dice = Run(), random.Random(1)
    for n in range(40):
        name = NAMES[n // 5 + 5] if n % 5 == 4 else dice.choice(NAMES[:4])
        run.step(read(name), f"the text of {name}")
    assert rules(run, "block") & {"old_ground", "tool_loop"}


WORDINGS = [
    f"{verb} the {thing} {end}"
    for verb, thing, end in zip(
        ("Finish", "Complete", "Wrap up") * 5,
        ("upgrade", "library bump", "dependency upgrade", "bump") * 4,
        ("now", "and merge it", "so that it is merged", "for me", "and land the change") * 3,
        strict=False,
    )
]
CODE = [
    "print(df.size.max())",
    "top = df.size.max()\nprint(top)",
    "print(max(df.size))",
    "top = max(df.size); top",
]


@pytest.mark.parametrize(
    ("kind", "make", "result"),
    [
        ("plan", lambda n: call("update_plan", plan=f"1. {NAMES[n]}\n2. Write"), "Plan updated."),
        ("wait", lambda n: call("wait", seconds=5 + n), "Waited."),
        ("wait", lambda n: bash(f"sleep {5 + n}"), ""),
        ("helper", lambda n: call("task", prompt=WORDINGS[n]), "It was merged already, at try {n}."),
        ("edit", lambda n: call("write", path="a.py", text=f"{NAMES[n]}\n{' '.join(NAMES) * 5}"), "Written."),
        ("script", lambda n: call("python", code=CODE[n % 4] + "\n" * n + "#"), "48210"),
    ],
)
def test_busywork(kind, make, result):
    run = Run(Config({"no_progress": {"action": "off"}}))
    for n in range(13):
        run.step(make(n), result.format(n=n))
    assert [entry[1:] for entry in run.log] == [("busywork", "advise"), ("busywork", "block")]
    assert run.verdicts[-1].detection.details["kind"] == kind


def test_waits_for_a_job_that_runs_and_helpers_with_an_item_each_pass():
    run = Run().repeat(1, call("export"), json.dumps({"status": "running"}))
    for n in range(20):
        run.step(call("wait", seconds=5 + n), "Waited.")
    for name in NAMES:
        run.step(call("task", prompt=f"Review the {name} module and report its faults"), "No faults.")
    assert run.log == []


def chat(lines):
    run = Run(system="You are one of a team.")
    for reply, answer in zip(lines[::2], lines[1::2], strict=True):
        run.say(reply, answer)
    return run


def test_agents_that_only_thank_each_other():
    phrases = ["Thanks a lot", "All done here", "Standing by", "Noted with thanks", "Nothing more from me"]
    dice = random.Random(1)
    run = chat([". ".join(dice.sample(phrases, 2)) + "." for _ in range(20)])
    assert run.log == [(6, "small_talk", "advise")]


def test_a_person_who_stalls_or_sends_lines_to_be_mended_is_left_alone():
    stalling = ["one sec", "hang on", "still looking", "hold on", "almost"] * 2
    assert chat([line for each in stalling for line in ("Sure, take your time.", each)]).log == []
    sent = [f"the {NAMES[n]} go to {NAMES[-n]}s" for n in range(11)]
    mended = [line for n in range(10) for line in (sent[n].replace("go", "goes"), sent[n + 1])]
    assert chat(mended).log == []


@pytest.mark.parametrize("answer", ["continue", "another one"])
@pytest.mark.parametrize("language", ["python", "bash"])
def test_a_person_who_asks_for_more_code_in_the_same_words_is_left_alone(answer, language):
    run = Run(system="Be helpful.", task="Show me ways to find the largest size.")
    for n in range(15):
        run.say(f"```{language}\n{CODE[n % 4]}\n{NAMES[n]}(df)\n```", answer)
    assert run.log == []


def test_results_with_no_label_are_known_by_the_same_code_and_the_same_answer():
    run = Run(system="Be helpful.", task="Make the report build.")
    for n in range(8):
        run.say("```bash\nhead report.py\n```", f"import csv\n\n[turn {n}]")
    assert run.turns("block")
