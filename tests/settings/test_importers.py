"""`loopbreak import`, checked by loading what it prints."""

import json
from functools import reduce
from pathlib import Path

import pytest

from loopbreak.settings.importers.keys import KEYS
from loopbreak.settings.load import load_settings
from loopbreak.settings.profile import Profiles

PROFILE = """\
# my profile
- set:
    - id: llm
      config: { apiKey: !!js process.env.KEY, other: sk-hunter2 }
    - id: loop-guard
      config:
        resumeAfterBreak: true
        maxRepeatedText: 30
        escalate: Cancel
        breakCode: MINE
"""
SAMPLES = {
    "loop-police.json": '{\n  "FILE_SCAN_LIMIT": 30,\n  "MSG_SUFFIX": "Déjà vu? Ask."\n}\n',
    ".env": "# café\nOPENAI_API_KEY=sk-hunter2\nLOOP_MAX_STEPS=80\nLOOP_ABSOLUTE_MAX=200\n",
    "guard.json": '{\n  "disabled": ["loop-stop"],\n  "codePaths": ["^src/.{1,9}\\\\.py$"]\n}\n',
    "profile.yml": PROFILE,
}


class Result:
    def __init__(self, result):
        assert result.exit_code == 0, result.stderr
        self.toml, self.stderr = result.stdout, result.stderr
        Path("out.toml").write_bytes(result.stdout_bytes)
        self.settings = load_settings(config=Path("out.toml"), environ={})
        self.config = Profiles(self.settings).get().config
        self.dropped = [line.split(": ")[1] for line in result.stderr.splitlines()]

    def __getitem__(self, key):
        return reduce(lambda table, part: table[part], key.split("."), self.settings.model_dump())


@pytest.fixture
def imported(run):
    def imported(name, content, *options):
        content = json.dumps(content) if isinstance(content, dict | list) else content
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Result(run("import", name, *options))

    return imported


def test_pi(imported):
    given = {
        "CONFIG_VERSION": 4,
        "FILE_SCAN_LIMIT": 30,
        "SEARCH_EXPAND_LIMIT": 4,
        "SEMANTIC_THRESHOLD": 0,
        "TOOL_LOOP_BAN": 1,
        "TOOL_LOOP_EXEMPT": "bash, run_tests",
        "HOOK_CMD": "node hook.mjs",
        "HOOK_LOG": "",
        "HOOK_TIMEOUT_MS": 0,
        "MSG_TOOL_LOOP": "Stop {windowSize}",
    }
    result = imported("a.json", given)
    assert (result.settings.preset, result.dropped) == ("pi", [])
    assert result["rules.file_scan_loop.limit"] == 30
    assert result["rules.search_spiral.limit"] == 4
    assert result["rules.semantic_loop.threshold"] == result["rules.output_semantic_loop.threshold"] == 0
    assert result["rules.tool_loop.ban"] == 1
    assert result.config.options("tool_loop").exempt == ("bash", "run_tests")
    assert (result["hook_cmd"], result["hook_log"], result["hook_timeout_ms"]) == (
        "node hook.mjs",
        None,
        5000,
    )
    assert result["messages"] == {"MSG_TOOL_LOOP": "Stop {windowSize}"}


def test_an_old_pi_file_is_migrated(imported):
    given = {
        "MIN_THINKING_WINDOW": 120,
        "MAX_THINKING_WINDOW": 2000,
        "CHECK_STRIDE": 10,
        "STRIDE": 20,
        "PARA_LOOP_THRESHOLD": 5,
        "FILE_READ_LIMIT": 4,
        "MSG_FILE_READ_LOOP": "x",
        "FILE_SCAN_LIMIT": 15,
        "TOOL_LOOP_BAN": 0,
    }
    result = imported("a.json", given)
    cycle = result.config.options("thinking_loop")
    assert (cycle.min_period, cycle.max_period, cycle.stride) == (120, 4000, 20)
    assert result["rules.semantic_loop.threshold"] == 5
    assert (result["rules.file_scan_loop.limit"], result["rules.tool_loop.ban"]) == (20, 1)
    assert sorted(result.dropped) == ["CHECK_STRIDE", "FILE_READ_LIMIT", "MSG_FILE_READ_LOOP"]


@pytest.mark.parametrize(
    ("stamp", "limit"), [({}, 15), ({"CONFIG_VERSION": 3}, 20), ({"CONFIG_VERSION": 4}, 15)]
)
def test_only_an_old_pi_file_has_its_values_changed(imported, stamp, limit):
    result = imported("a.json", {"TOOL_LOOP_BAN": 0, "FILE_SCAN_LIMIT": 15, **stamp})
    assert (result["rules.tool_loop.ban"], result["rules.file_scan_loop.limit"]) == (0, limit)


def test_what_cannot_be_carried_is_listed_and_the_rest_is_kept(imported):
    given = {
        "FILE_SCAN_LIMIT": 30,
        "STAGNATION_THRESHOLD": 85,
        "STRIDE": "0,5",
        "MAX_WINDOW": None,
        "MSG_STUCK": "{cout}",
        "SEARCH_EXPAND_LIMT": 4,
    }
    result = imported("a.json", given)
    assert result["rules.file_scan_loop.limit"] == 30
    assert set(result.dropped) == set(given) - {"FILE_SCAN_LIMIT"}
    assert all(f"#   {key}: " in result.toml for key in result.dropped)
    assert "did you mean 'SEARCH_EXPAND_LIMIT'" in result.stderr


def test_tota_and_the_linter_from_the_environment(run):
    environ = {"LOOP_NO_ACTION_MAX": "4", "OMA_HARD_THRESHOLD": "4", "OMA_SOFT_THRESHOLD": "0", "LOOP_X": "1"}
    result = Result(run("import", env=environ | {"OMA_NUCLEAR_THRESHOLD": "7"}))
    tiers = result.config.options("error_loop")
    assert (tiers.nudge, tiers.redirect, tiers.block_edits, tiers.switch, tiers.consult) == (2, 4, 4, 5, 7)
    assert result["rules.no_action.block_after"] == 4
    assert [result.config.action(id) for id in ("caps", "error_loop", "tool_loop")] == [
        "block",
        "block",
        "off",
    ]
    assert result.dropped == ["LOOP_X"]
    assert Result(run("import", "--from", "linter", env=environ)).config.action("caps") == "off"


@pytest.mark.parametrize(
    "text",
    [
        "LOOP_MAX_STEPS=80",
        "export LOOP_MAX_STEPS='80'  # long tasks",
        'loop_max_steps = "80"',
        "set LOOP_MAX_STEPS=80",
        '$env:LOOP_MAX_STEPS = "80"',
        "#!/bin/sh\nset -e\ncd ~\nexport LOOP_MAX_STEPS=80\ntota",
        '{"env": {"LOOP_MAX_STEPS": "80"}, "hooks": {}}',
        "LOOP_MAX_STEPS: 80",
    ],
)
def test_variables_as_people_write_them(imported, text):
    assert imported("vars", text)["rules.caps.steps"] == 80


def test_rabadon(imported):
    result = imported("guard.json", SAMPLES["guard.json"])
    assert result.config.action("loop-stop") == "off"
    assert result.config.options("loop-stop").code_paths == (r"^src/.{1,9}\.py$",)
    result = imported("guard.json", {"disabled": ["no-force-push"], "bash": [], "codePaths": ["("]})
    assert (result.config.action("loop-stop"), set(result.dropped)) == (
        "block",
        {"disabled", "bash", "codePaths"},
    )
    assert imported("guard.json", {}).settings.preset == "rabadon"


@pytest.mark.parametrize(
    "content",
    [
        PROFILE,
        [
            {
                "id": "loop-guard",
                "config": {"resumeAfterBreak": True, "maxRepeatedText": 30, "escalate": "cancel"},
            }
        ],
        "resumeAfterBreak: yes\nmax_repeated_text: 30\nescalate: cancel",
        '{ // mine\n"resumeAfterBreak": true, /* b */ "maxRepeatedText": 30, "escalate": "cancel", }',
    ],
    ids=["profile", "json", "bare", "json with comments"],
)
def test_dsh(imported, content):
    result = imported("settings", content)
    assert (result["retry.budget"], result.config.action("thinking_stall")) == (2, "block")
    assert (result["rules.chunk_loop.copies"], result["rules.whitespace_loop.min_span"]) == (30, 120)
    assert result.dropped == ["breakCode"] * (content == PROFILE)


def test_an_escaped_emoji_is_one_character(imported):
    assert imported("a.json", {"MSG_SUFFIX": "🙂"})["messages.MSG_SUFFIX"] == "🙂"


def test_dsh_with_no_settings_is_its_preset(imported):
    text = "- insert:\n    - id: x\n      name: '@mrweicodes/dsh-loop-guard'\n"
    assert imported("a.yml", text).settings == load_settings({"preset": "dsh"}, environ={})


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("tool", "name"), [(tool, name) for tool, keys in KEYS.items() for name in keys if keys[name].targets]
)
def test_every_key_reaches_its_targets(imported, tool, name):
    special = {"escalate": "warn", "resumeAfterBreak": True, "breakCorrection": False, "OMA_HOOK_DEBUG": "1"}
    special |= {"disabled": tool == "dsh" or ["loop-stop"], "TOOL_LOOP_BAN": 2}
    if name.startswith("MSG_") or name in ("HOOK_CMD", "HOOK_LOG", "TOOL_LOOP_EXEMPT", "codePaths"):
        value = "x"
    elif name.endswith(("Coverage", "Threshold", "RATIO", "STAGNATION_THRESHOLD", "REDERIVE_THRESHOLD")):
        value = 0.5
    else:
        value = special.get(name, 97)
    result = imported("a.json", {name: value}, "--from", tool)
    preset = load_settings({"preset": tool}, environ={}).model_dump()
    assert result.dropped == []
    for target in KEYS[tool][name].targets:
        assert result[target] != reduce(lambda table, part: table.get(part), target.split("."), preset)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_result_is_the_same_however_a_file_is_saved(imported, name):
    text = SAMPLES[name]
    expected = imported(name, text).toml
    assert "hunter2" not in expected
    spaced = "\n" + text.replace("\n", " \n\n")
    for data in (
        text.encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode("utf-16"),
        text.encode("cp1252"),
    ):
        assert imported(name, data).toml == expected
    assert imported(name.upper(), spaced).toml == expected


def test_the_source_cannot_write_settings_or_terminal_escapes(imported):
    text = "a\x1b[2J\x9b\u202e\"'''\nb"
    result = imported("a.json", {"MSG_SUFFIX": text, 'x\nmode = "off"\x1b': 1, "\ud800": 1})
    assert (result["messages.MSG_SUFFIX"], result["mode"]) == (text, "enforce")
    assert all(line.isprintable() for line in (result.toml + result.stderr).split("\n"))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", '{\n"STRIDE": 1\n"x": 2}', "line 3"),
        ("a.yml", "a: [sk-hunter2\nb: : c", "line 2"),
        ("a.json", "```json\n{}\n```", "not valid JSON"),
        ("a.yml", "a: 2020-99-99", "not valid YAML"),
        (".env", "A=1\n\nLOOP_MAX_STEPS 80", "line 3 is not NAME=VALUE"),
        (".env", "OPENAI_API_KEY=sk-hunter2", "holds no settings"),
        ("a.json", '{"name": "x"}', "holds no settings"),
        ("a.json", "", "holds no settings"),
        ("a.json", "[" * 100_000, "too deep"),
        ("a.yml", "a: &a [*a]", "holds no settings"),
    ],
    ids=range(10),
)
def test_bad_input_is_named(run, name, text, cause):
    Path(name).write_text(text)
    result = run("import", name)
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"{name}: " in result.stderr
    assert cause in result.stderr
    assert "hunter2" not in result.stderr


def test_nothing_to_import_and_tools_that_clash(run):
    assert "no LOOP_* or OMA_*" in run("import").stderr
    for name, text in SAMPLES.items():
        Path(name).write_text(text, encoding="utf-8")
    assert "both set output_loop" in run("import", "loop-police.json", "profile.yml").stderr
    assert Result(run("import", "loop-police.json", ".env"))["rules.caps.steps"] == 80
