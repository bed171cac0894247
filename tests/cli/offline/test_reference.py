"""`loopbreak rules`, and the pages that come from the same source."""

import dataclasses
import re
import runpy

import pytest

from loopbreak.settings.keys import keys_of, walk
from loopbreak.settings.load import load_settings
from loopbreak.settings.model import Settings
from loopbreak.settings.templates import defaults, placeholders
from loopbreak_detectors.config import all_rules
from tests.support.shared import ROOT

GENERATE = runpy.run_path(str(ROOT / "docs" / "generate.py"))


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", GENERATE["PAGES"])
def test_the_page_has_not_drifted(name):
    assert "<!-- generated: " in page(name)
    assert page(name) == GENERATE["regenerated"](name), f"docs/{name} is stale. Run: python docs/generate.py"


def test_every_setting_is_explained():
    text = GENERATE["regenerated"]("settings.md")
    for key, kind in walk(Settings):
        if not keys_of(kind) and key[0] not in ("rules", "messages", "vocabulary"):
            assert f"`{'.'.join(key)}`" in text
    assert not re.search(r"(?m)\|  \|$", text)


@pytest.mark.parametrize("name", ["rules.md", "settings.md", "migrating.md", "upstreams.md"])
def test_the_examples_load(name, tmp_path):
    (tmp_path / "secret").write_text("secret")
    examples = re.findall(r"```toml\n(.*?)```", page(name), re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "a.toml").write_text(re.sub(r"/run/secrets/[\w-]+", "secret", example), encoding="utf-8")
        assert load_settings(config=tmp_path / "a.toml", environ={}) != Settings()


def test_every_rule_option_and_template_is_named():
    text = GENERATE["regenerated"]("rules.md")
    rows = dict(re.findall(r"(?m)^\| `(\S+)` \| `\w+` \|(.*)", text))
    assert rows.keys() == all_rules().keys()
    for id, rule in all_rules().items():
        assert [name for name in rule.fields if f"`{name}`" not in rows[id]] == []
    assert [name for name in placeholders() if f"`{name}`" not in text] == []


def test_the_list_has_each_rule_with_its_action(run):
    def actions(*options):
        return dict(re.findall(r"(?m)^(\S+) +(?:stream|history) +(\w+)", run("rules", *options).stdout))

    assert actions() == {id: rule.action for id, rule in all_rules().items()}
    assert {id for id, action in actions("--preset", "rabadon").items() if action != "off"} == {"loop-stop"}


@pytest.mark.parametrize("rule", all_rules().values(), ids=all_rules())
def test_a_rule_is_explained_with_its_options_and_messages(run, rule):
    shown = run("rules", rule.id.upper().replace("-", "_")).stdout
    assert all(f"{field.name} = " in shown for field in dataclasses.fields(rule.options))
    assert all(name in shown for name in rule.messages)


def test_a_rule_shows_the_values_in_force_as_text(run):
    changes = ("--set", "models.q*.rules.loop-stop.limit=77", "--set", "messages.MSG_LOOP_STOP=[red]\x1b[2J")
    shown = run("rules", "loop-stop", "--model", "qwen", *changes).stdout
    assert "limit = 77  # default" in shown
    assert r"[red]\x1b[2J" in shown


def test_an_option_shows_its_bounds_and_sensitivities(run):
    shown = " ".join(run("rules", "output_loop").stdout.split())
    assert "From 0 to 100,000. By sensitivity: safe 1200, eager 400." in shown


def test_a_template_of_no_rule_is_shown_with_its_placeholders(run):
    shown = run("rules", "msg-halt").stdout.split()
    assert shown == ["MSG_HALT", "{rule}", "{summary}", "{tools}", *defaults()["MSG_HALT"].split()]


@pytest.mark.parametrize(("typed", "meant"), [("tool_lop", "tool_loop"), ("MSG_HALTT", "MSG_HALT")])
def test_an_unknown_name_gets_the_nearest(run, typed, meant):
    result = run("rules", typed)
    assert (result.exit_code, f"did you mean '{meant}'?" in result.stderr) == (2, True)
