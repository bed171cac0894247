import itertools

import pytest

from loopbreak_detectors import Config, Message
from tests.detectors import formats
from tests.detectors.runs import Run, bash, call, edit, note, only, read

NOTE_THEN_BLOCK = [(3, "tool_loop", "advise"), (5, "tool_loop", "block")]
NOTES_THEN_BLOCK = [*((turn, "tool_loop", "advise") for turn in (3, 5, 8)), (13, "tool_loop", "block")]
"""For a call that succeeds, and is no plain read."""


def literal(**options):
    return only("tool_loop", **{"progress": False, "block_after": 1} | options)


@pytest.mark.parametrize("agent", formats.AGENTS)
@pytest.mark.parametrize(
    ("command", "output", "code"),
    [("ls data", "a\nb", 0), ("make", "a.c:1:1: error: no\nmake: *** Error 1", 2), ("./sync", "", 0)],
)
def test_one_call_gets_a_note_and_is_later_blocked(agent, command, output, code):
    run = Run()
    expected = NOTES_THEN_BLOCK if command == "./sync" else NOTE_THEN_BLOCK
    for _ in range(expected[-1][0]):
        formats.run(run, agent, command, output, code)
    assert run.log == expected


def test_the_note_and_the_event_name_the_evidence():
    run = Run().repeat(3, bash("ls secret"), "nothing here")
    found = run.verdicts[0].detection
    assert "3 times" in note(run.verdicts[0]) and "ls secret" not in note(run.verdicts[0])
    assert "ls secret" in found.values["call"] and "nothing here" in found.values["outcome"]
    assert found.details == {"toolName": "bash", "windowSize": 1, "banned": False, "count": 3}
    assert (found.indexes, found.tool, found.unit) == ((2, 4, 6), "bash", "bash ls secret")
    assert "secret" not in found.summary


@pytest.mark.parametrize("keeps_marks", [True, False])
def test_a_blocked_call_stays_blocked_and_another_gets_through(keeps_marks):
    run = Run(keeps_marks=keeps_marks).repeat(7, bash("ls"))
    assert run.turns("block") == [5, 6, 7]
    assert run.step(bash("ls -R other"), "new")


@pytest.mark.parametrize("period", [2, 3, 5, 40])
def test_a_cycle_of_any_length(period):
    run = Run()
    for n in range(period + 10):
        run.step(read(f"{n % period}.txt"), f"record {n % period}")
    (advised,), blocked = run.turns("advise"), run.turns("block")[0]
    assert period < advised < blocked - 1
    found = run.verdicts[-1].detection
    assert found.rule == "old_ground" if period > 5 else found.details["windowSize"] == period


@pytest.mark.parametrize("order", ["abab", "abaa"])
def test_a_return_counts_in_full_once_the_repeats_have_come_full_circle(order):
    run = Run()
    for name in order:
        run.step(read(name), f"the text of {name}")
    assert run.log == [(4, "tool_loop", "advise")]


def test_an_edit_that_is_made_and_undone():
    run = Run()
    for n in range(26):
        run.step(edit("a.py", n % 2))
        run.step(bash("./check"), f"state {n % 2}")
    assert run.turns("block")


def test_a_repeated_batch_gets_its_note_sooner_and_one_new_call_frees_it():
    batch = [read("a"), read("b"), read("c")]
    run = Run().repeat(4, batch, ["A", "B", "C"])
    assert run.log == [(2, "tool_loop", "advise")]
    assert not run.step(batch)
    assert run.step([*batch, read("d")])


def test_a_second_loop_gets_its_own_note():
    run = Run().repeat(5, bash("ls a"), "A").repeat(5, bash("ls b"), "B")
    assert (run.turns("advise"), run.turns("block")) == ([3, 8], [5, 10])
    assert len({verdict.detection.incident for verdict in run.verdicts}) == 2


@pytest.mark.parametrize(
    "reply",
    [
        "Try {n}.\n```bash\ncat a\n```",
        "Try {n}.\n<read_file><path>a</path></read_file>",
        "Thought: try {n}\nAction: lookup[a]",
        "open the door",
        "Thought: try {n}\nAction: execute\n<content>\n!cat a\n</content>",
        '{{"thoughts": "Try {n}", "command": {{"name": "read_file", "args": {{"path": "a"}}}}}}',
    ],
)
def test_an_agent_that_writes_its_actions(reply):
    run = Run()
    for n in range(5):
        run.say(reply.format(n=n), "Observation: Error: nothing there")
    assert run.log == NOTE_THEN_BLOCK


def test_an_environment_that_labels_nothing():
    run = Run()
    for _ in range(15):
        run.say("open the door", "Nothing happens.")
    assert [action for _, _, action in run.log][:4] == ["advise", "advise", "advise", "block"]


def test_an_unchanged_screenshot_is_a_loop():
    run = Run()
    for _ in range(13):
        reply = Message("assistant", calls=(call("screenshot"),))
        run.hidden_turn(reply, Message("tool", "Attached."), Message("user", media=("same",)))
    assert run.log == NOTES_THEN_BLOCK


def test_even_polling_ends():
    run = Run().repeat(62, call("job_status"), "Still running.")
    assert run.log == [(41, "tool_loop", "advise"), (62, "tool_loop", "block")]
    run = Run().repeat(302, bash("sleep 30; ./probe"), "")
    assert run.log == [(201, "tool_loop", "advise"), (302, "tool_loop", "block")]


def test_waiting_on_a_session_that_is_gone_is_no_polling():
    run = Run().repeat(5, call("write_stdin", session_id=1, chars=""), "write_stdin failed: unknown process")
    assert run.log == NOTE_THEN_BLOCK


def test_requested_repeats_pass_but_no_more():
    run = Run(task="Run the test 10 times to see if it is flaky.").repeat(13, bash("pytest"), "1 passed")
    assert run.log == [(11, "tool_loop", "advise"), (13, "tool_loop", "block")]


@pytest.mark.parametrize("options", [{"exempt": ["LOOKUP"]}, {"ban": 0}, {"action": "off"}])
def test_exempt_and_off(options):
    assert Run(Config({"tool_loop": options})).repeat(20, call("lookup")).log == []


def test_overrides_by_tool():
    tools = {"a": {"rules": {"tool_loop": {"action": "observe"}}}}
    tools["b"] = {"rules": {"tool_loop": {"advise_after": 4, "block_after": 6}}}
    assert Run(Config(tools=tools)).repeat(4, call("a")).log == [(3, "tool_loop", "observe")]
    assert Run(Config(tools=tools)).repeat(8, call("b"), "Error: no").log == [
        (5, "tool_loop", "advise"),
        (8, "tool_loop", "block"),
    ]
    assert Run(Config(tools=tools)).repeat(5, call("c"), "Error: no").log == NOTE_THEN_BLOCK


def test_literally_the_call_that_completes_a_repeat_is_blocked():
    config = literal()
    for names in itertools.product("abc", repeat=5):
        names = ("a", *names)
        run, allowed = Run(config), []
        for n, name in enumerate(names):
            calls = [*allowed, name]
            windows = [w for w in range(1, len(calls) // 2 + 1) if calls[-w:] == calls[-2 * w : -w]]
            assert run.step(call(name), str(n)) is (not windows)
            if windows:
                assert run.verdicts[-1].detection.details["windowSize"] == windows[0]
            else:
                allowed = calls


@pytest.mark.parametrize(("ban", "allowed_later"), [(1, True), (2, False)])
def test_ban_levels(ban, allowed_later):
    run = Run(literal(ban=ban)).repeat(2, call("a")).repeat(1, call("b"))
    assert run.verdicts[0].detection.details["banned"] is (ban == 2)
    run.say("Done.", "Now something else.")
    assert run.step(call("a")) is allowed_later


def test_an_exempt_call_still_breaks_adjacency():
    run = Run(literal(exempt=["x"]))
    assert all(run.step(call(name)) for name in "xxaxxxa")
    assert not run.step(call("a"))


@pytest.mark.parametrize("together", [False, True])
def test_new_thoughts_in_between_do_not_hide_a_loop(together):
    run = Run()
    for n in range(5):
        calls = [call("think", thought=f"Idea {n}"), read("a")]
        for batch in [calls] if together else calls:
            run.step(batch)
    assert [entry[1:] for entry in run.log] == [("tool_loop", "advise"), ("tool_loop", "block")]
    assert run.verdicts[-1].detection.tool == "read"


@pytest.mark.parametrize(("text", "loops"), [("Steps remaining: {n}", True), ("Now on slide {n}.", False)])
def test_a_user_message_after_each_result(text, loops):
    run = Run()
    for n in range(14):
        reply = Message("assistant", calls=(call("advance"),))
        run.hidden_turn(reply, Message("tool", "ok"), Message("user", text.format(n=n)))
    assert bool(run.turns("block")) is loops


def test_a_build_that_says_it_is_building_is_no_poll():
    assert Run().repeat(13, bash("npm run build"), "Building...\nDone.").log == NOTES_THEN_BLOCK


@pytest.mark.parametrize(
    "form", ["<code>\nprint(search({!r}))\n</code>", "My next action is ```click [{}]```"]
)
def test_an_action_in_a_closing_snippet(form):
    stuck, busy = Run(), Run()
    for turn, word in enumerate(["first", "again", "more", "once", "still", "yet", "further"]):
        stuck.say(f"Trying {word}. {form.format(12)}", "Error: nothing matched.")
        busy.say(f"Trying {word}. {form.format(turn)}", f"A page about {word}.")
    assert stuck.turns("block")[0] == 5 and busy.log == []
