"""Agents' logs are read whole, or refused."""

import io
import json
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from loopbreak.cli.offline import findings, formats
from loopbreak.cli.offline.files import File, read_lines
from tests.cli.offline import agent_logs as logs
from tests.cli.offline import samples
from tests.cli.offline.agent_logs import LOGS, dsh_event, text
from tests.cli.offline.samples import HEALTHY, LOOP, RESULT, TASK, UNIT, essence, jsonl
from tests.support.shared import SHARED

STUCK = [[("cat missing.cfg", RESULT)]] * 6
MIXED = [[("ls", "Makefile"), ("pwd", "/src")], [("make", "Done.")]]
VERDICT = ("rule", "action", "wasted_turns", "message")
BLOCKED = [["tool_loop", "block", 5, 9]]


@pytest.fixture
def read(tmp_path):
    def read(content):
        """What each message says. A result has its call's place, as ids differ from format to format."""
        path = tmp_path / "log"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        (found,) = formats.read(File(path, named=True), read_lines(path), None, "")
        ids = [call.id for message in found.messages for call in message.calls]
        return [
            (x.role, x.text, x.reasoning.strip(), [(c.name, json.loads(c.arguments)) for c in x.calls])
            for x in found.messages
            if x.role != "tool" or x.call_id in ids
        ]

    return read


@pytest.mark.parametrize("name", LOGS)
def test_a_log_says_what_the_same_run_says_as_a_request(read, name):
    assert read(LOGS[name](MIXED)) == read(json.dumps({"messages": logs.chat_messages(MIXED)}))


@pytest.mark.parametrize("suffix", ["", ".txt", ".json"])
@pytest.mark.parametrize("name", LOGS)
def test_a_loop_is_found_in_every_log_under_any_name(analyze, name, suffix):
    report = analyze(f"run{suffix}", LOGS[name](STUCK))
    assert (report["status"], report["replies"], essence(report, *VERDICT)) == (1, 6, BLOCKED)


def test_codex_exec_among_warnings(analyze):
    events = logs.codex_events(*[logs.codex_command(*STUCK[0][0])] * 6)
    report = analyze("out.log", "Reading input...\n" * 30 + jsonl(events) + "ERROR: stream closed\n")
    assert (report["status"], essence(report, *VERDICT)) == (1, BLOCKED)
    assert "bash -lc" not in report["loops"][0]["unit"]


def test_codex_exec_does_not_show_patches_so_edits_to_one_file_are_no_loop(analyze):
    edit = {"type": "file_change", "changes": [{"path": "a.py", "kind": "update"}], "status": "completed"}
    for items in ([edit] * 12, [edit, logs.codex_command("pytest -q", "3 passed")] * 6):
        report = analyze("out.log", jsonl(logs.codex_events(*items)))
        assert (report["status"], report["replies"]) == (0, 12)


def test_swe_agents_with_actions_in_their_text_or_with_no_history(analyze):
    said = {
        "role": "assistant",
        "content": "DISCUSSION\nLook.\n```\ncat missing.cfg\n```",
        "agent": "primary",
    }
    said |= {"action": "cat missing.cfg\n", "extra": {"actions": [samples.COMMAND]}}
    history = [{"role": "user", "content": TASK}, *[said, {"role": "user", "content": RESULT}] * 6]
    steps = [{"action": "cat missing.cfg\n", "observation": RESULT, "thought": "Look."}] * 6
    for log in (
        {"trajectory": steps, "history": history},
        {"trajectory": steps},
        json.loads(logs.mini(history)),
    ):
        report = analyze("a.traj", json.dumps(log, indent=2))
        assert (report["replies"], essence(report, "rule", "wasted_turns")) == (6, [["tool_loop", 5]])


def test_atif_with_one_screen_for_several_commands(analyze):
    def log(screens):
        found = logs.atif([[("cd /src", ""), ("cat missing.cfg", screen)] for screen in screens])
        for step in found["steps"][1:]:
            step["observation"]["results"] = [{"content": step["observation"]["results"][1]["content"]}]
        return json.dumps(found)

    assert essence(analyze("a.json", log([RESULT] * 8)), "rule") == [["tool_loop"]]
    assert analyze("a.json", log(HEALTHY.split()[:8]))["loops"] == []


def test_atif_judges_a_sub_agent_apart_and_copied_steps_not_at_all(analyze):
    log = logs.atif(STUCK) | {"subagent_trajectories": [logs.atif(STUCK) | {"trajectory_id": "helper"}]}
    log["steps"] = [step | {"is_copied_context": True} for step in log["steps"]]
    report = analyze("a.json", json.dumps(log))
    assert (report["replies"], essence(report, "id")) == (6, [["helper"]])


def test_a_reminder_from_a_dsh_plugin_does_not_hide_a_loop(analyze):
    reminder = dsh_event("user/message", content=text("Try something else."), source={"kind": "plugin"})
    events = [
        x for each in logs.dsh_events(STUCK) for x in [each, reminder][: 1 + (each["type"] == "step/end")]
    ]
    assert essence(analyze("a.jsonl", jsonl(events)), "rule", "wasted_turns") == [["tool_loop", 5]]


def test_gemini_cli_writes_its_history_again_after_compression(analyze):
    parts = [{"functionCall": {"id": "c0_0", "name": "bash", "args": samples.COMMAND}}]
    again = {"id": "copy", "timestamp": "t", "type": "gemini", "content": parts}
    assert analyze("a.jsonl", jsonl([logs.GEMINI, *logs.gemini_versions(STUCK), again]))["replies"] == 6


PIECES = samples.pieces(LOOP)
PI_START = {"type": "message_start", "message": {"role": "assistant", "content": [], "stopReason": "pending"}}
RUNAWAYS = {
    "dsh, chunks": [dsh_event("assistant/chunk", chunk={"type": "text-delta", "text": x}) for x in PIECES],
    "dsh, packed chunks": [dsh_event("text-chunks", texts=PIECES)],
    "dsh, attempt": [dsh_event("assistant/attempt", stream=[{"type": "text-chunks", "texts": PIECES}])],
    "pi, deltas": [
        PI_START,
        *(
            {"type": "message_update", "assistantMessageEvent": {"type": "text_delta", "delta": x}}
            for x in PIECES
        ),
    ],
    "pi, snapshots": [
        PI_START,
        *(
            {"type": "message_update", "message": {"role": "assistant", "content": text(x)}}
            for x in ("A", LOOP)
        ),
    ],
    "codex exec": logs.codex_events({"type": "agent_message", "text": LOOP}),
    "mini-swe-agent": [
        json.loads(
            logs.mini(
                [
                    {
                        "role": "user",
                        "content": "No.",
                        "extra": {"interrupt_type": "FormatError", "model_response": LOOP},
                    }
                ]
            )
        )
    ],
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_reply_that_ran_away_is_found_though_it_never_joined_the_history(analyze, name):
    report = analyze("log", jsonl(RUNAWAYS[name]))
    assert (report["replies"], essence(report)) == (1, essence(analyze("a.txt", LOOP)))


@pytest.mark.parametrize("name", ["dsh", "dsh 0, packed", "pi", "Gemini CLI, JSONL"])
def test_a_log_that_ends_inside_an_entry_is_named_and_still_judged(analyze, name):
    report = analyze("log", LOGS[name](STUCK)[:-9])
    assert (report["status"], essence(report, *VERDICT)) == (2, BLOCKED)


@pytest.mark.parametrize("name", ["ATIF", "opencode, banner", "SWE-agent", "mini-swe-agent"])
def test_half_a_document_is_not_judged_as_text(analyze, name):
    report = analyze("log", LOGS[name](STUCK)[:-900])
    assert (report["status"], report["replies"], "not valid JSON" in report["stderr"]) == (2, 0, True)


@pytest.mark.parametrize("name", ["dsh", "pi"])
def test_sessions_that_were_joined_stay_apart(analyze, name):
    header = jsonl([{"type": "session", "cwd": "/"}]) if name == "pi" else ""
    report = analyze("log", (header + LOGS[name](STUCK[:2])) * 5)
    assert (report["status"], report["replies"]) == (0, 10)


def archive(kind, member):
    data = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(data, "w") as packed:
            packed.writestr(member, "{}")
    else:
        with tarfile.open(fileobj=data, mode="w:gz") as packed:
            packed.addfile(tarfile.TarInfo(member))
    return data.getvalue()


def database():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE message (data)")
        return connection.serialize()


def replied(**fields):
    return {"messages": [{"role": "user", "content": TASK}, {"role": "assistant", **fields}]}


ASKED = {"type": "message", "role": "user", "content": TASK}
REFUSED = [
    ("Cursor", jsonl([{"role": "assistant", "message": {"content": text(HEALTHY)}}])),
    ("Copilot CLI", jsonl([{"type": "session.start", "data": {}}])),
    ("OpenHands", [{"source": "agent", "observation": "run", "content": LOOP, "extras": {}}]),
    ("OpenHands", {"source": "agent", "kind": "ActionEvent", "tool_call_id": "c"}),
    ("Inspect", {"version": 2, "status": "success", "eval": {}}),
    ("Inspect", replied(content=HEALTHY) | {"epoch": 1, "target": ""}),
    ("Inspect", archive("zip", "_journal/start.json")),
    ("OpenTelemetry", {"resourceSpans": []}),
    ("OpenTelemetry", {"data": [{"traceID": "1", "spans": []}]}),
    ("Langfuse", {"trace": {}, "observations": []}),
    ("LangSmith", jsonl([{"run_type": "llm", "inputs": {}}])),
    ("ShareGPT", [{"conversations": [{"from": "gpt", "value": LOOP}]}]),
    ("zip archive", archive("zip", "a.json")),
    ("tar archive", archive("tar", "a.json")),
    ("SQLite", database()),
    ("XML", '<?xml version="1.0"?>\n<run/>'),
    ("YAML", "messages:\n- role: user\n  content: Hi\n- role: assistant\n  content: Hello\n"),
    ("table of messages", "id,role,content\n1,user,Hi\n"),
    ("Gemini CLI", logs.GEMINI | {"messages": [{"id": "1", "type": "qwen", "content": LOOP}]}),
    ("Python", repr(replied(content=HEALTHY))),
    ("unknown format", {"name": "x"}),
    ("unknown format", "Starting up\n" + jsonl([{"event": "step", "did": "ls"}] * 9)),
    ("tool calls", replied(content="Next.", toolCalls=[{"name": "bash"}])),
    ("tool calls", replied(content=[{"type": "tool-call", "input": {}}, *text("Next.")])),
    ("tool calls", replied(content=[{"toolUse": {"name": "bash"}}])),
    ("tool calls", replied(content="", tool_calls=[{"name": "bash", "args": samples.COMMAND}])),
    ("tool calls", replied(content="", tool_calls=[{"function": {"name": "bash", "args": samples.COMMAND}}])),
    ("tool calls", {"input": samples.chat_messages(2)}),
    ("tool calls", jsonl([{"output": "Done.", "steps": [{"tool": "bash"}]}])),
    ("tool calls", jsonl([ASKED, {"type": "tool_use", "parameters": samples.COMMAND}])),
    (
        "tool calls",
        jsonl([{"type": "message", "message": {"role": "assistant", "content": [{"type": "tool_use"}]}}]),
    ),
    ("content in a shape", replied(parts=text(LOOP))),
    ("content in a shape", replied(content={"text": "Hello"})),
    (
        "content in a shape",
        jsonl([{"type": "assistant", "message": {"role": "model", "parts": [{"text": LOOP}]}}]),
    ),
]


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["saved.txt", "saved.json"])
@pytest.mark.parametrize(("cause", "content"), REFUSED, ids=[cause for cause, _ in REFUSED])
def test_other_structured_files_are_refused_by_name(analyze, run, cause, content, name):
    Path("logs").mkdir()
    report = analyze(
        f"logs/{name}", content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
    )
    assert (report["status"], report["files"], report["replies"]) == (2, 0, 0)
    assert cause in report["stderr"]
    Path("logs/good.txt").write_text(HEALTHY)
    result = run("analyze", "logs")
    assert (result.exit_code, result.stderr, "in 1 file" in result.stdout) == (2, report["stderr"], True)


@pytest.mark.parametrize(
    "fields",
    [{"content": None, "refusal": "I will not."}, {"content": ""}, {"content": "Hi.", "tool_calls": None}],
    ids=repr,
)
def test_a_reply_that_says_little_is_not_refused(analyze, fields):
    assert analyze("a.json", json.dumps(replied(**fields)))["status"] == 0


def test_entries_that_are_read_as_empty_on_purpose_are_not_refused(analyze):
    reminder = "<system-reminder>The file is empty.</system-reminder>"
    claude = samples.HISTORIES["claude.jsonl"](6).replace(RESULT, reminder)
    found = {
        "type": "tool_search_output",
        "execution": "server",
        "tools": [{"type": "function", "name": "f"}],
    }
    for log in (claude, jsonl([*samples.codex_entries(6), {"type": "response_item", "payload": found}])):
        assert analyze("log", log)["errors"] == []


def test_the_files_that_agents_keep_beside_their_sessions_are_no_error(run):
    Path("logs").mkdir()
    for name, content in {
        "sessions-index.json": {"version": 1, "entries": [{"sessionId": "s"}], "originalPath": "/"},
        "agent-1.meta.json": {"agentType": "Explore", "description": "Find the file"},
        "old.jsonl": {"type": "summary", "summary": "A build", "leafUuid": "u"},
        "logs.json": [{"sessionId": "s", "messageId": 0, "type": "user", "message": TASK, "timestamp": "t"}],
    }.items():
        Path("logs", name).write_text(json.dumps(content))
    result = run("analyze", "logs")
    assert (result.exit_code, result.stderr) == (0, "")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("banner", "field"), [("", "command"), ("", "tool"), ("Starting the agent\n", "tool")]
)
def test_unknown_json_is_refused_wherever_it_is_cut_off(analyze, banner, field, indent):
    text = json.dumps({"steps": [{field: "cat é", "ok": False, "seconds": 0.5}] * 6}, indent=indent)
    for end in range(len(text) - 70, len(text) + 1):
        report = analyze("run.log", banner + text[:end])
        assert (report["status"], report["replies"]) == (2, 0), text[:end]


def test_unknown_json_that_is_broken_in_the_middle_is_refused(analyze):
    text = json.dumps({"steps": [{"command": "ls"}] * 6}, indent=2).replace('"ls"', "...", 1)
    assert "run.log:4: is not valid JSON" in analyze("run.log", text)["stderr"]


@pytest.mark.parametrize("text", ['{"a": 1}\n' + LOOP, 'Here it is:\n{"answer": "' + UNIT * 60], ids=len)
def test_json_beside_a_reply_s_words_is_text(analyze, text):
    assert essence(analyze("reply.txt", text), "rule") == [["output_loop"]]


@pytest.mark.parametrize(
    "reply",
    [json.dumps({"answer": UNIT * 60}), '{"answer": "' + UNIT * 60, jsonl([{"note": UNIT}] * 300)],
    ids=["JSON", "JSON that ran away", "JSONL"],
)
def test_a_reply_that_is_json_is_text_once_its_channel_is_given(analyze, run, reply):
    assert "--channel content" in analyze("reply.txt", reply)["stderr"]
    assert analyze("reply.txt", reply, "--channel", "content")["status"] == 1
    assert run("analyze", "--channel", "content", "-", input=reply).exit_code == 1


def test_json_that_a_reply_quotes_is_text(analyze):
    quoted = jsonl(logs.codex_events(*[logs.codex_command("ls", "a")] * 2))
    assert essence(analyze("a.md", f"It printed:\n```\n{quoted}```\n{LOOP}"), "rule") == [["output_loop"]]


def test_a_log_that_was_copied_with_its_fence_is_a_log(analyze):
    assert essence(analyze("a.md", f"```json\n{LOGS['pi'](STUCK)}```\n"), *VERDICT) == BLOCKED


def test_an_empty_export_is_named(analyze):
    assert analyze("a.json", "")["stderr"] == "a.json: is empty\n"


def test_a_log_gives_the_same_loops_in_windows_as_in_one_piece(analyze, monkeypatch):
    files = [(name, each.__doc__) for name, each in vars(str).items() if name.isalpha() and name[:2] != "is"]

    def work(start, count):
        return [[(f"cat {word}.py", text)] for word, text in files[start : start + count]]

    other = [[("cat other.cfg", RESULT.replace("missing", "other"))]]
    log = LOGS["pi"](work(0, 17) + STUCK + work(17, 12) + other * 12).replace(logs.THINKS, "")
    whole = analyze("log", log)
    assert essence(whole, "wasted_turns") == [[5], [11]]
    monkeypatch.setattr(findings, "_WINDOW", 20)
    monkeypatch.setattr(findings, "_OVERLAP", 12)
    assert analyze("log", log) == whole


COUNT, ASKS_FOR_IT = "\n".join(map(str, range(1, 1001))), "Count up to 1000000, one number on each line."


@pytest.mark.parametrize("name", ["batch.jsonl", "chat.json", "messages.json", "chat.sse", "reply.txt"])
def test_a_count_is_no_loop_if_the_prompt_asks_for_it(analyze, name):
    assert essence(analyze(name, samples.TEXTS[name](COUNT)), "rule") == [["counter_loop"]]
    assert analyze(name, samples.TEXTS[name](COUNT), "--prompt", ASKS_FOR_IT)["status"] == 0


def test_a_log_with_no_prompt_takes_the_one_that_is_given(analyze):
    log = jsonl(logs.codex_events({"type": "agent_message", "text": COUNT}))
    assert [analyze("log", log, "--prompt", each)["status"] for each in (TASK, ASKS_FOR_IT)] == [1, 0]


def test_a_batch_finds_each_prompt_in_the_input_beside_it(analyze):
    asked = {"a": ASKS_FOR_IT, "b": TASK}
    Path("in.jsonl").write_text(
        jsonl(
            {"custom_id": id, "body": {"messages": [{"role": "user", "content": x}]}}
            for id, x in asked.items()
        )
    )
    answer = {"body": json.loads(samples.chat_reply(COUNT))}
    assert essence(
        analyze("out.jsonl", jsonl({"custom_id": id, "response": answer} for id in asked)), "id"
    ) == [["b"]]


SAMPLES = SHARED / "faults" / "logs"


@pytest.mark.needs(SAMPLES.is_dir(), "needs the sample logs in ../shared, or in $SHARED_DIR")
def test_each_shared_sample_gives_its_controls_verdict_or_is_named(run):
    readable = ("atif", "codex", "control", "dsh", "gemini", "mini", "opencode", "pi-", "swe")
    for path in (each for each in SAMPLES.iterdir() if each.suffix != ".md"):
        result = run("analyze", "--json", path)
        report = json.loads(result.stdout)
        expected = (1, 6, BLOCKED) if path.name.startswith(readable) else (2, 0, [])
        assert (result.exit_code, report["replies"], essence(report, *VERDICT)) == expected, path
        assert "unknown" not in result.stderr
