"""`loopbreak analyze`, from files to its report."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard

from loopbreak.cli.offline import files
from tests.cli.offline import samples
from tests.cli.offline.samples import HEALTHY, HISTORIES, INTRO, LOOP, TEXTS, TURNS, UNIT, essence, jsonl
from tests.support.shared import SHARED, needs_shared


@pytest.mark.parametrize("name", TEXTS)
def test_a_looping_answer_is_found_in_every_format(analyze, name):
    report = analyze(name, TEXTS[name](LOOP))
    (loop,) = report["loops"]
    assert (report["status"], loop["rule"], loop["channel"], loop["action"]) == (
        1,
        "output_loop",
        "content",
        "cut",
    )
    assert loop["unit"] in UNIT * 2
    assert abs(loop["start"] - len(INTRO)) <= 2
    assert abs(loop["wasted_chars"] - 59 * len(UNIT)) <= 2
    healthy = analyze(name, TEXTS[name](HEALTHY))
    assert (healthy["status"], healthy["loops"], healthy["replies"]) == (0, [], report["replies"])


@pytest.mark.parametrize("name", HISTORIES)
def test_a_looping_agent_is_found_once_in_every_format(analyze, name):
    report = analyze(name, HISTORIES[name](TURNS))
    (loop,) = report["loops"]
    assert (report["status"], report["replies"], loop["rule"]) == (1, TURNS, "tool_loop")
    assert "cat missing.cfg" in loop["unit"]
    assert loop["wasted_turns"] == TURNS - 1
    assert analyze(name, HISTORIES[name](1))["status"] == 0


@pytest.mark.parametrize("name", ["chat.sse", "messages.sse", "cases.jsonl", "chat.json"])
def test_the_content_tells_the_format(analyze, name):
    assert essence(analyze("saved.log", TEXTS[name](LOOP))) == essence(analyze("a.txt", LOOP))


@pytest.mark.parametrize("start", ["data: is missing\n", "[1] First\n", '{"a": 1}\n'])
def test_text_that_starts_like_another_format_is_text(analyze, start):
    assert analyze("reply.txt", start + LOOP)["status"] == 1


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "cp1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip-utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "zstd": lambda text: zstandard.compress(text.encode()),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", ["reply.txt", "chat.sse", "cases.jsonl", "chat.json"])
def test_the_result_is_the_same_however_a_file_is_saved(analyze, name, how):
    text = TEXTS[name](LOOP)
    assert analyze(name, SAVED[how](text)) == analyze(name, text)


@pytest.mark.parametrize("name", ["chat.sse", "messages.sse", "responses.sse", "cases.jsonl", "chat.json"])
@pytest.mark.parametrize("change", [("\n", "\n\n"), ("\n\n", "\n"), ("\n", " \n  ")], ids=repr)
def test_blank_lines_and_indents_change_nothing(analyze, name, change):
    text = TEXTS[name](LOOP)
    report = analyze(name, "\n" + text.replace(*change).rstrip())
    assert (essence(report), report["errors"]) == (essence(analyze(name, text)), [])


def test_keys_and_roles_in_another_case(analyze):
    assert essence(analyze("a.jsonl", jsonl([{"Text": LOOP, "CHANNEL": "Reasoning"}])), "rule") == [
        ["thinking_loop"]
    ]
    assert analyze("b.json", HISTORIES["chat.json"](TURNS).replace("assistant", "Assistant"))["status"] == 1


@pytest.mark.parametrize("at", [0, 1, 2])
@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (b'{"text": "cut of', "not valid JSON"),
        (b'{"label": 1}', "is not a request"),
        (b'{"text": "a", "channel": "reasonin"}', "did you mean 'reasoning'"),
        (b'{"messages": [1]}', "message 0"),
        (b'{"a":' * 100_000, "too deep"),
        (b"\0\0\0\0", "binary"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_line_is_named_and_the_rest_is_read(analyze, at, broken, cause):
    lines = [jsonl([{"text": LOOP}]).encode()] * 2
    lines.insert(at, broken + b"\n")
    report = analyze("cases.jsonl", b"".join(lines))
    assert (report["status"], len(report["loops"]), len(report["errors"])) == (2, 2, 1)
    assert f"cases.jsonl:{at + 1}: " in report["stderr"]
    assert cause in report["stderr"]


def test_bytes_that_fit_no_encoding_are_named(analyze):
    report = analyze("cases.jsonl", b'{"text": "\x81\xdc\xdc\xdc"}\n')
    assert (report["status"], report["stderr"].startswith("cases.jsonl: is not UTF-8")) == (2, True)


def test_a_log_that_ends_inside_a_character_loses_only_that_line(analyze):
    report = analyze("cases.jsonl", jsonl([{"text": LOOP}]).encode() + '{"text": "é'.encode()[:-1])
    assert (essence(report), report["errors"][0]["line"]) == (essence(analyze("a.txt", LOOP)), 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("shift", range(4))
def test_a_file_that_is_longer_than_its_sample(monkeypatch, tmp_path, encoding, shift):
    monkeypatch.setattr(files, "_SAMPLE", 1)
    text = "a" * shift + "Some words, and then 你好🙂你好🙂\n" * 5000
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert files.whole(files.read_lines(tmp_path / "a")) == text


def test_a_broken_event_and_a_broken_document_are_named(analyze):
    report = analyze("a.sse", samples.chat_sse(LOOP) + 'data: {"choi\n')
    assert (len(report["loops"]), report["errors"][0]["line"]) == (1, samples.chat_sse(LOOP).count("\n") + 1)
    assert "a.json:3: is not valid JSON" in analyze("a.json", '{\n"messages": [\n}')["stderr"]


def test_a_truncated_archive_keeps_what_came_before(analyze):
    records = [{"text": LOOP}, *({"text": os.urandom(500).hex()} for _ in range(200))]
    report = analyze("a.jsonl.gz", gzip.compress(jsonl(records).encode())[:-9000])
    assert (report["status"], len(report["loops"])) == (2, 1)
    assert "cannot be read" in report["stderr"]


def test_a_file_that_unpacks_past_the_limit_is_refused(analyze, monkeypatch):
    monkeypatch.setattr(files, "LONGEST", 1 << 20)
    for piece in (b"a", b"a" * 99 + b"\n"):
        assert (
            "longer than 1 MB" in analyze("a.gz", gzip.compress(piece * ((2 << 20) // len(piece))))["stderr"]
        )


def test_a_folder_is_read_whole_and_other_files_are_skipped(run):
    for name, content in {
        "logs/deep/a.txt": LOOP.encode(),
        "logs/b.txt": HEALTHY.encode(),
        "logs/.git/c.txt": LOOP.encode(),
        "logs/image.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0",
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)
    result = run("analyze", "logs", "logs/deep/a.txt")
    assert result.exit_code == 1
    assert "1 loop in 2 files" in result.stdout
    assert "1 file of another kind skipped" in result.stdout
    Path("empty").mkdir()
    for path in ("logs/image.png", "gone", "empty"):
        result = run("analyze", path)
        assert (result.exit_code, result.stderr.startswith(f"{path}:")) == (2, True)


def test_a_stray_zero_byte_does_not_hide_a_text(analyze):
    assert essence(analyze("a.txt", LOOP + "\0")) == essence(analyze("a.txt", LOOP))


def test_a_terminal_that_has_only_ascii(run):
    Path("a.txt").write_text(LOOP, encoding="utf-8")
    command = [sys.executable, "-m", "loopbreak", "analyze", "a.txt"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr, rb"caf\xe9" in done.stdout) == (1, b"", True)


def test_standard_input(run):
    assert run("analyze", "-", input=gzip.compress(samples.chat_sse(LOOP).encode())).exit_code == 1


def test_each_loop_of_a_text_has_its_own_line_and_length(analyze):
    between = "\nThat was a dead end, so here is something quite different.\n"
    other = "Perhaps the scheduler runs twice on Sundays? "
    first, second = analyze("a.txt", LOOP + between + other * 90 + "\n" + HEALTHY)["loops"]
    assert (first["line"], second["line"]) == (3, 5)
    assert abs(first["wasted_chars"] - 59 * len(UNIT)) < 10
    assert abs(second["wasted_chars"] - 89 * len(other)) < 10


def test_think_tags_and_the_channel_option(analyze):
    assert essence(analyze("a.txt", f"<think>{LOOP}</think>Done."), "rule") == [["thinking_loop"]]
    assert essence(analyze("a.txt", LOOP, "--channel", "reasoning"), "rule") == [["thinking_loop"]]
    assert essence(analyze("a.txt", LOOP, "--channel", "tool_arguments"), "channel") == [["tool_arguments"]]


def test_choices_and_streams_in_one_file_stay_apart(analyze):
    events = samples.chat_events(HEALTHY) + samples.chat_events(LOOP, choice=1)
    assert essence(analyze("a.sse", samples.sse(events)), "id") == [["choice 1"]]
    for stream in (samples.chat_sse, samples.messages_sse, samples.responses_sse):
        report = analyze("a.sse", stream(UNIT) * 60)
        assert (report["replies"], report["loops"]) == (60, [])


def test_the_request_beside_a_stream_is_its_history(analyze):
    call = {"index": 0, "id": "x", "function": {"name": "bash", "arguments": json.dumps(samples.COMMAND)}}
    stream = samples.sse([{"choices": [{"delta": {"tool_calls": [call]}}]}])
    assert analyze("a.sse", stream)["status"] == 0
    Path("a.request.json").write_text(HISTORIES["chat.json"](TURNS))
    assert essence(analyze("a.sse", stream), "rule") == [["tool_loop"]]


def test_a_request_that_ends_with_a_result_is_judged(analyze):
    first = next(n for n in range(TURNS) if analyze("a.json", HISTORIES["chat.json"](n))["loops"])
    assert essence(analyze("a.json", HISTORIES["chat.json"](first)), "action", "message") == [
        ["advise", 2 * first]
    ]


def test_a_long_loop_is_one_finding_and_a_later_loop_another(analyze):
    first = samples.chat_messages(30)
    for message in first[1::2]:
        message |= {"content": "Checking that again.", "reasoning_content": "Look at it."}
    second = json.loads(json.dumps(samples.chat_messages(TURNS)).replace("missing", "other"))
    report = analyze("a.json", json.dumps({"messages": first + second}))
    assert essence(report, "wasted_turns") == [[29], [TURNS - 1]]


def test_one_reply_that_repeats_a_call(analyze):
    messages = samples.chat_messages(1)[:2]
    messages[1]["tool_calls"] *= 50
    (loop,) = analyze("a.json", json.dumps({"messages": messages}))["loops"]
    assert (loop["rule"], loop["wasted_chars"]) == ("repeated_calls", 49 * len(json.dumps(samples.COMMAND)))


def test_sub_agents_are_judged_apart_and_a_loop_has_its_line(analyze):
    apart = [
        entry for n in range(TURNS) for entry in samples.claude_entries(1, isSidechain=True, agentId=f"a{n}")
    ]
    assert analyze("a.jsonl", jsonl(apart))["loops"] == []
    entries = samples.claude_entries(TURNS, isSidechain=True, agentId="helper")
    (loop,) = analyze("a.jsonl", jsonl(entries + entries))["loops"]
    assert (loop["id"], loop["wasted_turns"]) == ("helper", TURNS - 1)
    assert entries[loop["line"] - 1]["type"] == "assistant"


def test_settings_apply(analyze, run):
    short = INTRO + UNIT * 4
    assert (analyze("a.txt", short)["status"], analyze("a.txt", short, "--preset", "pi")["status"]) == (0, 1)
    report = analyze("a.txt", LOOP, "--preset", "pi", "--set", "rules.output_loop.action=observe")
    assert (report["status"], [each["rule"] for each in report["observed"]]) == (0, ["output_loop"])
    Path("c.toml").write_text('preset = "pi"\nmodels."m*".rules.output_loop.action = "off"')
    assert analyze("a.sse", samples.chat_sse(LOOP), "--config", "c.toml")["status"] == 0
    result = run("analyze", "a.txt", "--set", "sensitivty=safe")
    assert (result.exit_code, "did you mean 'sensitivity'" in result.stderr) == (2, True)


def test_model_text_stays_text_in_a_terminal(run):
    unit = "[bold]x[/] :smile: \x1b]0;title\x07 \x9b2J \u202e\r\ud800 again and again. "
    Path("a.jsonl").write_text(json.dumps({"id": "\x1b[2J", "text": unit * 99}))
    shown = run("analyze", "a.jsonl").stdout
    assert all(line.isprintable() for line in shown.split("\n"))
    assert all(part in shown for part in ("[bold]x[/]", ":smile:", r"\x1b]0;", r"\x1b[2J", r"\u202e"))
    assert run("analyze", "a.jsonl", "--json").stdout.isascii()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_the_progress_bar_goes_to_a_terminal_and_not_into_the_json(run):
    Path("a.txt").write_text(LOOP, encoding="utf-8")
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "loopbreak", "analyze", "a.txt", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    drawn = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"Analyzing" in drawn
    assert (done.returncode, len(json.loads(done.stdout)["loops"])) == (1, 1)


@needs_shared
def test_real_recordings(run):
    folders = [SHARED / "recordings" / name for name in ("chat", "messages", "responses")]
    report = json.loads(run("analyze", "--json", *folders).stdout)
    assert (report["loops"], report["errors"], report["skipped"]) == ([], [], [])
    report = json.loads(run("analyze", "--json", SHARED / "recordings" / "loops").stdout)
    assert {"content-markup.sse", "content-short-phrase.sse", "reasoning-sentence.sse"} <= {
        Path(loop["file"]).name for loop in report["loops"]
    }


def test_the_tool_results_beside_a_session_are_no_model_text(run):
    result = Path("project/session/tool-results/toolu_1.txt")
    result.parent.mkdir(parents=True)
    result.write_text(LOOP)
    Path("project/session.jsonl").write_text(HISTORIES["claude.jsonl"](1))
    report = json.loads(run("analyze", "project", "--json").stdout)
    assert (report["loops"], report["skipped"]) == ([], [str(result)])
    assert run("analyze", str(result)).exit_code == 1


KEY = "sk-proj-" + "A1b2C3d4E5f6G7h8J9k0" * 2


@pytest.mark.parametrize("start", [0, 30, 45])
@pytest.mark.parametrize("options", [(), ("--json",)])
def test_a_key_is_masked_wherever_the_passage_starts(run, start, options):
    Path("reply.txt").write_text((f"I will try the key {KEY} once more. " * 60)[start:])
    Path("calls.json").write_text(HISTORIES["chat.json"](TURNS).replace("missing.cfg", KEY))
    output = run("analyze", "reply.txt", "calls.json", *options).stdout
    assert "output_loop" in output and "tool_loop" in output and "A1b2" not in output and "J9k0" not in output


@pytest.mark.parametrize("comment", ["# Exported on Monday\n", "// run 7\n\n-- by the nightly job\n"])
@pytest.mark.parametrize("name", ["cases.jsonl", "chat.json", "chat.sse"])
@pytest.mark.parametrize("suffix", [True, False], ids=["named", "with no suffix"])
def test_a_leading_comment_only_moves_the_lines(analyze, name, comment, suffix):
    clean = analyze(name, TEXTS[name](LOOP))
    report = analyze(name if suffix else "piped", comment + TEXTS[name](LOOP))
    assert (report["status"], essence(report)) == (1, essence(clean))
    assert report["loops"][0]["line"] == clean["loops"][0]["line"] + comment.count("\n")


def test_a_heading_stays_part_of_a_text(analyze):
    [loop] = analyze("reply.md", "# Findings\n\n" + LOOP)["loops"]
    assert abs(loop["start"] - len("# Findings\n\n" + INTRO)) <= 2
