"""Layers, spellings, secrets and errors of the settings."""

import re
import subprocess
import sys

import pytest

from loopbreak.settings.keys import walk
from loopbreak.settings.load import load_settings, parse_assignments
from loopbreak.settings.model import Settings
from loopbreak.settings.profile import Profiles
from loopbreak.settings.sources import variable
from loopbreak_detectors import ConfigError
from tests.support.shared import ROOT

SECRET = "sk-hunter2hunter2"


@pytest.fixture
def load(tmp_path):
    def load(toml=None, flags=None, **variables):
        path = tmp_path / "loopbreak.toml"
        path.write_text(toml or "", encoding="utf-8")
        environ = {f"LOOPBREAK_{name}": str(value) for name, value in variables.items()}
        return load_settings(flags, path if toml else None, environ)

    return load


def refusal(load, *args, **kwargs):
    with pytest.raises(ConfigError) as caught:
        load(*args, **kwargs)
    return str(caught.value)


def test_nothing_given_is_the_defaults(load):
    assert load() == Settings()


def test_flags_beat_variables_then_the_file_then_the_preset(load):
    toml = 'preset = "dsh"\nretry.budget = 1'
    assert load('preset = "dsh"').retry.budget == 0
    assert load(toml).retry.budget == 1
    assert load(toml, RETRY__BUDGET=3).retry.budget == 3
    assert load(toml, {"retry": {"budget": 4}, "port": None}, RETRY__BUDGET=3).retry.budget == 4


def test_any_layer_names_the_preset_and_it_stays_lowest(load):
    assert load("retry.budget = 1", {"preset": "DSH"}).retry.budget == 1
    assert load('preset = "pi"', PRESET="dsh").retry.budget == 0


def test_layers_merge_key_by_key_but_request_fields_whole(load):
    toml = "[retry]\nbudget = 1\nsampling = { top_k = 5 }"
    retry = load(toml, RETRY__SAMPLING__TOP_P=0.5, RETRY__SAMPLING__SEED=7, RETRY__NOTE="no").retry
    assert (retry.budget, retry.note, retry.sampling) == (1, False, {"top_p": 0.5, "seed": 7})


def test_a_variable_names_the_file(tmp_path):
    (tmp_path / "a.toml").write_text("port = 1")
    (tmp_path / "b.toml").write_text("port = 2")
    environ = {"LOOPBREAK_CONFIG": str(tmp_path / "a.toml")}
    assert load_settings(environ=environ).port == 1
    assert load_settings(config=tmp_path / "b.toml", environ=environ).port == 2


def test_every_key_has_a_variable_that_reaches_it():
    keys = [key for key, kind in walk(Settings) if kind in (bool, int, float)]
    assert len(keys) > 20
    for key in keys:
        with pytest.raises(ConfigError, match=re.escape(".".join(key)) + ".*" + variable(key)):
            load_settings(environ={variable(key): "wrong"})


def test_spellings_of_one_key_are_one_key(load):
    toml = 'MODE = "Watch"\n[Rules.Tool-Loop]\nAction = "OFF"\n[messages]\nmsg-suffix = "a"'
    settings = load(toml, RULES__TOOL_LOOP__ACTION="Observe", MESSAGES__MSG_SUFFIX="b")
    assert settings.mode == "watch"
    assert settings.rules == {"tool_loop": {"action": "observe"}}
    assert settings.messages == {"MSG_SUFFIX": "b"}


def test_a_variable_reaches_names_with_hyphens(load):
    toml = '[upstreams.my-box]\nurl = "http://127.0.0.1:1"\n[tools.Web-Fetch]\nclass = "read"'
    settings = load(toml, UPSTREAMS__MY_BOX__URL="http://127.0.0.1:2", TOOLS__WEB_FETCH__CLASS="wait")
    assert {name: each.url for name, each in settings.upstreams.items()} == {"my-box": "http://127.0.0.1:2"}
    assert settings.tools == {"web-fetch": {"class": "wait"}}


def test_globs_and_request_fields_keep_their_spelling(load):
    settings = load('[models."Qwen-3*"]\nMode = "WATCH"\nretry.sampling = { "Top-K" = "1" }')
    assert settings.models == {"Qwen-3*": {"mode": "watch", "retry": {"sampling": {"Top-K": "1"}}}}
    assert Profiles(settings).get("qwen-3-8b").behaviour.mode == "watch"


@pytest.mark.parametrize("text", ["a, b,", '["a", "b"]'])
def test_lists_are_comma_separated_or_json(load, text):
    assert [token.get_secret_value() for token in load(CLIENT_TOKENS=text).client_tokens] == ["a", "b"]


def test_a_table_can_be_json(load):
    assert load(MODELS='{"gpt-4.1*": {"mode": "off"}}').models == {"gpt-4.1*": {"mode": "off"}}


def test_variables_that_are_not_settings_are_ignored(load):
    injected = {
        "PORT": "tcp://10.0.0.1:8787",
        "SERVICE_HOST": "10.0.0.1",
        "SERVICE_PORT": "8787",
        "SERVICE_PORT_HTTP": "8787",
        "PORT_8787_TCP": "tcp://10.0.0.1:8787",
        "PORT_8787_TCP_ADDR": "10.0.0.1",
        "REDIS_PORT": "tcp://10.0.0.2:6379",
        "REDIS_SERVICE_HOST": "10.0.0.2",
        "NAME": "/agent/loopbreak",
        "ENV_LANG": "C",
        "URL": "http://127.0.0.1:8787",
        "UPSTREAM": "",
    }
    assert load(**injected) == Settings()
    assert load(PORT="9000").port == 9000


def test_secrets_come_from_files(load, tmp_path):
    (tmp_path / "key").write_bytes(f"{SECRET}\r\n".encode("utf-16"))
    (tmp_path / "tokens").write_text("# the team\none\n\ntwo\n")
    toml = 'client_tokens_file = "tokens"\nadmin_token = "old"\n'
    toml += '[upstreams.a]\nurl = "http://127.0.0.1:1"\napi_key_file = "key"'
    settings = load(toml, ADMIN_TOKEN_FILE=tmp_path / "key")
    assert settings.upstreams["a"].api_key.get_secret_value() == SECRET
    assert settings.admin_token.get_secret_value() == SECRET
    assert [token.get_secret_value() for token in settings.client_tokens] == ["one", "two"]
    assert load(toml, UPSTREAMS__A__API_KEY="new").upstreams["a"].api_key.get_secret_value() == "new"


def test_an_empty_or_doubled_secret_is_refused(load, tmp_path):
    (tmp_path / "empty").write_text("# nobody yet\n")
    (tmp_path / "key").write_text(SECRET)
    assert "is empty" in refusal(load, CLIENT_TOKENS_FILE=tmp_path / "empty")
    assert "keep one" in refusal(load, 'admin_token = "a"\nadmin_token_file = "key"')
    assert "keep one" in refusal(load, ADMIN_TOKEN="a", ADMIN_TOKEN_FILE=tmp_path / "key")


def test_paths_in_a_file_start_at_its_folder(load, tmp_path):
    settings = load('hook_log = "events.jsonl"\nstore = "state/x.db"')
    assert (settings.hook_log, settings.store) == (tmp_path / "events.jsonl", str(tmp_path / "state/x.db"))
    assert load('store = "redis://127.0.0.1:1/0"').store == "redis://127.0.0.1:1/0"


@pytest.mark.parametrize(
    ("toml", "expected"),
    [
        ('upstrem = "x"', "upstrem: unknown setting; did you mean 'upstream'?"),
        ("prefill = true", "did you mean 'retry.prefill'?"),
        ("[retry]\nport = 1", "retry.port: unknown setting; 'port' is a top-level key"),
        ("[rules.tool_lop]", "rules.tool_lop: unknown setting; did you mean 'rules.tool_loop'?"),
        ('rules.tool_loop.action = "blok"', "rules.tool_loop.action: unknown 'blok'; did you mean 'block'?"),
        ('rules.tool_loop = "off"', "such as rules.tool_loop.action"),
        ('mode = "wach"', "did you mean 'watch'?"),
        ('preset = "pie"', "did you mean 'pi'?"),
        ("port = 70000", "port: must be less than or equal to 65535, got 70000"),
        ("port = true", "port: expected a number"),
        ("timeouts.read = nan", "timeouts.read"),
        ('mode = "off"\nMODE = "watch"', "mode: is set twice"),
        ('models."a*".port = 1', 'models."a*".port: unknown setting'),
        ('models."a*".retry.budget = -1', 'models."a*".retry.budget: must be'),
        ('messages.MSG_HALT = "{rul}"', "did you mean 'rule'?"),
        ('fallback.upstream = "big"', "no upstream is named 'big'"),
        ("retry.sampling.since = 2020-01-01", "must be JSON values"),
        ('upstream = "localhost:8000"', "upstream: expected a URL that starts with http://"),
        ('upstream = "http:///v1"', "names a host"),
        ('upstream = "http://127.0.0.1:x/v1"', "host or port is not valid"),
        ('upstream = "http://127.0.0.1/v1#a"', "fragment"),
        ('webhook_url = "ftp://127.0.0.1"', "webhook_url: expected a URL"),
        ('upstreams.default.url = "http://127.0.0.1"', "choose another"),
        ('upstreams."a/b".url = "http://127.0.0.1"', "only letters"),
        ('upstreams.a.api_key_header = "x"', "upstreams.a.url: is missing"),
        ('upstream_api_key = "k"', "needs client_tokens"),
        ('upstreams.a = { url = "http://127.0.0.1", api_key = "k" }', "a.api_key: needs client_tokens"),
        ('client_tokens = [""]', "not empty"),
        ('tls_cert = "loopbreak.toml"', "needs tls_key"),
        ('ca_file = "gone.pem"', "gone.pem: No such file"),
        ('store = "postgres://127.0.0.1"', "redis://"),
        ('override_headers = ["upstream"]', "override_headers: upstream: unknown setting"),
        ('override_headers = ["retry.budgt"]', "did you mean 'retry.budget'?"),
        ("mode = watch", "line 1, column 8); text needs quotes"),
        ("mode = “watch”", "straight quotes"),
        ('store = "C:\\Users\\x.db"', "single quotes"),
    ],
)
def test_a_wrong_file_is_named_with_the_cause(load, toml, expected):
    message = refusal(load, toml, PORT="tcp://10.0.0.1:1", HOST="127.0.0.1")
    assert expected in message
    assert "loopbreak.toml" in message


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("UPSTREM", "UPSTREAM"),
        ("RETRY_BUDGET", "RETRY__BUDGET"),
        ("RULES_TOOL_LOOP_ACTION", "RULES__TOOL_LOOP__ACTION"),
        ("RULES__TOOL_LOP__ACTION", "RULES__TOOL_LOOP__ACTION"),
        ("API_KEY", "UPSTREAM_API_KEY"),
        ("CONFIG_FILE", "CONFIG"),
    ],
)
def test_an_unknown_variable_gets_the_nearest(load, name, nearest):
    expected = f"LOOPBREAK_{name}: unknown setting; did you mean 'LOOPBREAK_{nearest}'?"
    assert refusal(load, **{name: "1"}) == expected


def test_the_layer_with_the_wrong_value_is_blamed(load):
    good = {"RETRY__NOTE": "yes", "TIMEOUTS__READ": "5"}
    assert refusal(load, "retry.budget = 1", RETRY__BUDGET=99, **good).endswith("LOOPBREAK_RETRY__BUDGET)")
    assert refusal(load, "retry.budget = 99", **good).endswith("loopbreak.toml)")
    assert refusal(load, "retry.budget = 1", {"retry": {"budget": 99}}).endswith("the command line)")


@pytest.mark.parametrize(
    "toml",
    [
        f'upstream = "https://me:{SECRET}@127.0.0.1/v1"',
        f'upstream = "https://me:{SECRET}/x@127.0.0.1/v1"',
        f'store = "redis://:{SECRET}/x@127.0.0.1"',
        f'store = "mysql://me:{SECRET}@127.0.0.1"',
        f'port = "https://me:{SECRET}@127.0.0.1"',
        f'preset = "https://me:{SECRET}@127.0.0.1"',
        f'upstreams.a = "https://me:{SECRET}@127.0.0.1"',
        f'upstream_api_ky = "{SECRET}"',
        f"upstream_api_key = {SECRET}",
        f'upstream_api_key = ["{SECRET}"]',
        f'upstream_api_key_file = "{SECRET}"',
        f'admin_token = "{SECRET}\\n"',
        f'client_tokens = [["{SECRET}"]]',
        f"client_tokens = '[\"{SECRET}'",
        f'upstreams.a.api_key = "{SECRET}"',
        f'tls_cert = "loopbreak.toml"\ntls_key = "-----BEGIN PRIVATE KEY-----{SECRET}"',
    ],
)
def test_no_error_shows_a_secret(load, toml):
    assert "hunter2" not in refusal(load, toml)


def test_assignments_become_a_nested_table():
    items = [
        "Retry.Budget=1",
        "retry.sampling.top_p=0.5",
        'retry.sampling.stop=["x"]',
        "rules.tool-loop.action=OFF",
        "models.gpt-4.1*.mode=watch",
        'models."a.mode".learn=false',
        "messages.msg_suffix=a=b, c",
        "tenant=123",
    ]
    assert parse_assignments(items) == {
        "retry": {"budget": 1, "sampling": {"top_p": 0.5, "stop": ["x"]}},
        "rules": {"tool_loop": {"action": "off"}},
        "models": {"gpt-4.1*": {"mode": "watch"}, "a.mode": {"learn": False}},
        "messages": {"MSG_SUFFIX": "a=b, c"},
        "tenant": "123",
    }


def test_a_tool_name_may_hold_the_separator(load):
    assert load(TOOLS__MCP__FILES__GET__CLASS="read").tools == {"mcp__files__get": {"class": "read"}}


@pytest.mark.parametrize("item", ["", "mode", "=1", "a..b=1", "mode.x=1", f"admin_token:{SECRET}", "a." * 99])
def test_a_malformed_assignment_is_refused(item):
    with pytest.raises(ConfigError) as caught:
        parse_assignments([item])
    assert "hunter2" not in str(caught.value)


def test_an_assignment_alone_reads_no_file():
    assert parse_assignments(["admin_token_file=/no/such"]) == {"admin_token_file": "/no/such"}


def test_the_example_loads_as_it_is_and_with_every_line_switched_on(load, tmp_path):
    example = ROOT / "config" / "loopbreak.toml"
    assert load_settings(config=example, environ={}) == Settings(upstream="http://127.0.0.1:11434/v1")
    (tmp_path / "secrets").mkdir()
    for name in ("upstream-key", "client-tokens"):
        (tmp_path / "secrets" / name).write_text(SECRET)
    settings = load(re.sub(r"(?m)^#(?=\S)", "", example.read_text()))
    assert settings.fallback.upstream == "big"
    assert Profiles(settings).get("qwen3-8b").behaviour.sensitivity == "eager"


def test_loading_imports_nothing_heavy():
    code = "import sys, loopbreak.settings.load; print(*{'rich', 'yaml', 'click'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


def test_a_default_variable_gives_way_to_a_file_and_to_a_plain_variable(tmp_path):
    (file := tmp_path / "mine.toml").write_text('mode = "off"')
    environ = {"DEFAULT_LOOPBREAK_MODE": "watch"}
    assert load_settings(environ=environ).mode == "watch"
    assert load_settings(config=file, environ=environ).mode == "off"
    assert load_settings(environ=environ | {"LOOPBREAK_MODE": "off"}).mode == "off"
