"""Every key as a flag, a variable and a line of the file, in each spelling that has been released."""

import json
from functools import reduce
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest
import tomli_w
from pydantic import SecretStr

from loopbreak.settings.keys import is_table, walk
from loopbreak.settings.load import load_settings, parse_assignments
from loopbreak.settings.model import Settings
from loopbreak.settings.sources import variable
from loopbreak.settings.tables import nest
from loopbreak_detectors import ConfigError
from loopbreak_detectors.config import all_rules

URL = "http://127.0.0.1:1/v1"
SPELLINGS = (str.upper, lambda word: word.title().replace("_", "-"))
NEEDED = {"client_tokens": ["t"], "tls_cert": "other", "tls_key": "other"}
SPECIAL = {"upstream": URL, "webhook_url": URL, "store": "redis://127.0.0.1:1", "override_headers": ["mode"]}
SPECIAL |= {"vocabulary.numbers": ["tio=10"], "webhook_actions": ["halt", "budget"]}
SPECIAL |= {"fallback.upstream": "default", "advisor.upstream": "default", "judge.upstream": "default"}
KEYS = [(key, kind) for key, kind in walk(Settings) if not is_table(kind) and key[-1] != "webhook_url_file"]


@pytest.fixture
def sources(tmp_path, monkeypatch):
    """Loads one value through each source."""
    monkeypatch.chdir(tmp_path)
    Path("word").write_text("word\n")
    Path("other").touch()

    def sources(key, value, needed=None):
        text = value if isinstance(value, str) else json.dumps(value)
        base = tomli_w.dumps(needed or {})

        def load(flags=None, toml=base, environ=None):
            Path("a.toml").write_text(toml)
            return load_settings(flags, Path("a.toml"), environ or {})

        return {
            "the command line": lambda: load(parse_assignments([f"{'.'.join(key)}={text}"])),
            variable(key): lambda: load(environ={variable(key): text}),
            "a.toml": lambda: load(toml=tomli_w.dumps((needed or {}) | nest({key: value}))),
        }

    return sources


def example(key, kind):
    if get_origin(kind) is Literal:
        return get_args(kind)[-1]
    if key[0] == "rules" and kind in (int, float):  # Each has bounds of its own.
        return all_rules()[key[1]].fields[key[2]].default
    by_type = {bool: True, int: 7, float: 0.5, dict: {"Top-K": [1]}, tuple: ["a", "b"]}
    return SPECIAL.get(".".join(key), by_type.get(get_origin(kind) or kind, "word"))


def plain(value):
    if isinstance(value, tuple):
        return list(map(plain, value))
    return value.get_secret_value() if isinstance(value, SecretStr) else getattr(value, "name", value)


@pytest.mark.sampled
@pytest.mark.parametrize("section", sorted({key[0] for key, _ in KEYS}))
def test_every_key_in_every_source_and_spelling(sources, section):
    keys = [each for each in KEYS if each[0][0] == section]
    for at, (key, kind) in enumerate(keys):
        value = expected = example(key, kind)
        target = key
        if kind is str and key[-1].endswith("_file"):
            target = (key[0].removesuffix("_file"),)
            expected = ["word"] if target == ("client_tokens",) else "word"
        needed = {name: each for name, each in NEEDED.items() if (name,) != target and len(key) == 1}
        for spell in SPELLINGS if len(keys) < 10 else [SPELLINGS[at % 2]]:
            given = spell(value) if get_origin(kind) is Literal else value
            for source, load in sources(tuple(map(spell, key)), given, needed).items():
                assert plain(reduce(dict.get, target, load().model_dump())) == expected, (key, source)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("retry.note", " No ", {"retry": {"note": False}}),
        ("retry", {"BUDGET": "3"}, {"retry": {"budget": 3}}),
        ("override_headers", "Retry.Budget, tools.A", {"override_headers": ("retry.budget", "tools.a")}),
        ("rules.tool-loop.exempt", '["a,b"]', {"rules": {"tool_loop": {"exempt": ("a,b",)}}}),
        ("tools.Bash", {"Class": "WAIT"}, {"tools": {"bash": {"class": "wait"}}}),
        ("tools.a.rules.caps.calls", "1e2", {"tools": {"a": {"rules": {"caps": {"calls": 100}}}}}),
        ("models.q*.tools.a.class", "Run", {"models": {"q*": {"tools": {"a": {"class": "run"}}}}}),
    ],
)
def test_values_as_people_write_them(sources, key, value, expected):
    for load in sources(tuple(key.split(".")), value).values():
        assert load().model_dump(exclude_unset=True) == expected


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        ("otel", "null", "must be a valid boolean"),
        ("limits.body", True, "expected a number"),
        ("rules.tool_loop.ban", 3, "must be less than or equal to 2, got 3"),
        ("tools.a.rules.caps.calls", "many", "expected a whole number"),
        ("models.m.rules.loop-stop.code_paths", ["("], "is not a regular expression"),
        ("models.m.fallback.upstream", "big", "no upstream is named 'big'"),
        ("models.m.messages.MSG_HALT", "a {x}", "unknown placeholder"),
        ("upstreams.a.url", "localhost", "expected a URL"),
        ("tenant_header", "a: b", "a header's name alone"),
    ],
)
def test_a_wrong_value_is_named_with_its_source(sources, key, value, problem):
    for source, load in sources(tuple(key.split(".")), value, {"port": 1}).items():
        with pytest.raises(ConfigError, match=problem) as caught:
            load()
        assert str(caught.value).startswith(f"{key}: ")
        assert str(caught.value).endswith(f"(from {source})")


def test_variables_add_to_a_json_table():
    environ = {
        "LOOPBREAK_CLIENT_TOKENS": "t",
        "LOOPBREAK_UPSTREAMS": json.dumps({"My-Box": {"URL": URL}}),
        "LOOPBREAK_UPSTREAMS__MY_BOX__API_KEY": "k",
    }
    upstream = load_settings(environ=environ).upstreams["my-box"]
    assert (upstream.url, plain(upstream.api_key)) == (URL, "k")


def test_a_wrong_value_that_a_higher_source_replaces_does_no_harm():
    assert load_settings({"port": 1}, environ={"LOOPBREAK_PORT": "70000"}).port == 1


def test_settings_that_are_made_directly_read_no_variable(monkeypatch):
    monkeypatch.setenv("LOOPBREAK_PORT", "1")
    monkeypatch.setenv("PORT", "2")
    assert (Settings().port, load_settings().port) == (8787, 1)
