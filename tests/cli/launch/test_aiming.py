"""Which upstreams a run gets, and what the agent is told. Nothing here opens a socket."""

import json
import re
from urllib.parse import urlsplit

import pytest

from loopbreak.cli.launch.agents import main_api, recognise
from loopbreak.cli.launch.routes import Routes
from loopbreak.proxy.endpoints import Endpoint
from loopbreak.settings.load import load_settings
from loopbreak_detectors import ConfigError

PROXY = "http://127.0.0.1:1"
A, B = "http://127.0.0.1:2/v1", "http://127.0.0.1:3/v1"
CODEX = f"""
model_provider = "a"
model_providers = {{ a = {{ base_url = "{A}" }}, b = {{ base_url = "{B}" }} }}
profiles.other.model_provider = "b"
"""


@pytest.fixture
def aim(tmp_path, monkeypatch):
    """The command, the environment, and a function from a URL on the proxy to its upstream."""
    (tmp_path / "project/.git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")

    def aim(command, files=None, env=None, **flags):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        environ = {"HOME": str(tmp_path)} | (env or {})
        routes = Routes(load_settings(flags, environ={}), environ, main_api(command.split()))
        agent = recognise(command.split(), routes, environ)
        routes.ports = {name: port for port, name in enumerate(routes.ports, 100)}
        words, variables = agent.aim(PROXY)

        def upstream(url):
            parts = urlsplit(url)
            assert parts.hostname == "127.0.0.1" and parts.port in (1, *routes.ports.values())
            path = routes.choose(parts.port, parts.path, parts.query.encode())
            name, path = re.fullmatch("(?:/loopbreak/to/([^/]+))?(.*)", path).groups("default")
            endpoint = Endpoint(name, routes.settings.all_upstreams[name])
            target = endpoint.target(path, [], parts.query.encode())
            return str(target.endpoint.url(target.raw_path))

        return words, routes.environment(environ, PROXY) | variables, upstream

    return aim


def test_with_nothing_set_each_key_goes_to_its_own_provider(aim):
    _, env, upstream = aim("agent")
    assert upstream(env["OPENAI_BASE_URL"]) == "https://api.openai.com/v1"
    assert upstream(env["ANTHROPIC_BASE_URL"] + "/v1") == "https://api.anthropic.com/v1"


def test_an_upstream_named_anthropic_wins(aim):
    _, env, upstream = aim("agent", upstream=A, upstreams={"anthropic": {"url": B}})
    assert (upstream(env["OPENAI_BASE_URL"]), upstream(env["ANTHROPIC_BASE_URL"] + "/v1")) == (A, B)


def test_the_agent_reaches_us_past_an_outbound_proxy(aim):
    env = aim("agent", env={"HTTP_PROXY": A, "no_proxy": "intranet"})[1]
    assert env["NO_PROXY"] == env["no_proxy"] == "intranet,127.0.0.1"


@pytest.mark.parametrize(
    ("command", "flags", "key", "url"),
    [
        ("codex exec task", {}, "model_providers.a.base_url", A),
        ("codex exec task", {"upstream": B}, "model_providers.a.base_url", B),
        ("npx -y @openai/codex@0.177.3 -p other", {}, "model_providers.b.base_url", B),
        ("/bin/codex exec --config=model_provider=b task", {}, "model_providers.b.base_url", B),
        (f"codex exec -c model_providers.a.base_url={B} -- -c", {}, "model_providers.a.base_url", B),
        ("codex -c model_provider=openai", {"upstream": B}, "openai_base_url", B),
    ],
)
def test_codex_gets_a_last_override_for_the_provider_that_it_uses(aim, command, flags, key, url):
    words, _, upstream = aim(command, {".codex/config.toml": CODEX}, **flags)
    (at,) = [at for at, word in enumerate(words) if PROXY in word]
    name, _, value = words[at].partition("=")
    assert (words[at - 1], name, upstream(json.loads(value))) == ("-c", key, url)
    assert words[: at - 1] + words[at + 1 :] == command.split()
    assert not any("model_provider" in word for word in words[at + 1 :])


@pytest.mark.parametrize(
    "command", ["claude -p codex", "env HOME=/srv/codex agent", "codex -c model_provider=ollama"]
)
def test_other_commands_stay_as_typed(aim, command):
    assert aim(command)[0] == command.split()


@pytest.mark.parametrize(("flags", "url"), [({}, A), ({"upstream": B}, B)])
def test_each_opencode_provider_keeps_its_upstream_unless_it_is_the_chosen_one(aim, flags, url):
    files = {
        ".config/opencode/opencode.json": json.dumps(
            {"provider": {"My.Server": {"options": {"baseURL": B}}}}
        ),
        "project/opencode.jsonc": """{ // The project's own.
            "provider": {"My.Server": {"options": {"baseURL": "{env:SERVER}", "timeout": {env:WAIT}, }}},
        }""",
    }
    inline = {"share": "disabled", "provider": {"second": {"options": {"baseURL": A, "apiKey": "k"}}}}
    env = {"SERVER": A, "OPENCODE_CONFIG_CONTENT": json.dumps(inline)}
    _, env, upstream = aim("opencode run -m My.Server/m task", files, env, **flags)
    config = json.loads(env["OPENCODE_CONFIG_CONTENT"])
    urls = {name: upstream(each["options"]["baseURL"]) for name, each in config["provider"].items()}
    assert urls == {"My.Server": url, "second": A}
    assert (config["share"], config["provider"]["second"]["options"]["apiKey"]) == ("disabled", "k")


@pytest.mark.parametrize(
    ("command", "name"), [("codex", ".codex/config.toml"), ("opencode", "project/opencode.json")]
)
def test_a_broken_file_is_named(aim, command, name):
    with pytest.raises(ConfigError, match=name):
        aim(command, {name: "{ = "})


OTHERS = ("OLLAMA_HOST", "OLLAMA_API_BASE", "GOOGLE_GEMINI_BASE_URL")


def test_ollama_and_gemini_clients_go_where_they_would_have(aim):
    _, env, upstream = aim("agent")
    local, google = "http://127.0.0.1:11434/v1", "https://generativelanguage.googleapis.com/v1"
    assert [upstream(env[name] + "/v1") for name in OTHERS] == [local, local, google]


def test_a_named_upstream_serves_them_unless_they_have_an_address_of_their_own(aim):
    _, env, upstream = aim("agent", env={"OLLAMA_HOST": "127.0.0.1:3"}, upstream=A)
    assert [upstream(env[name] + "/v1") for name in OTHERS] == [B, A, A]


USUAL = {
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com/v1",
    "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com/v1",
    "OLLAMA_HOST": "http://127.0.0.1:11434/v1",
}


@pytest.mark.parametrize("chosen", ["https://api.openai.com/v1", "https://api.openai.com/v1/"])
def test_a_makers_own_host_gets_no_other_makers_key_and_no_local_prompt(aim, chosen):
    _, env, upstream = aim("agent", upstream=chosen)
    assert {name: upstream(env[name].removesuffix("/v1") + "/v1") for name in USUAL} == USUAL


@pytest.mark.parametrize(("command", "url"), [("agent", B), ("claude -p task", A)])
def test_an_agents_own_address_for_another_api_beats_the_named_upstream(aim, command, url):
    _, env, upstream = aim(command, env={"ANTHROPIC_BASE_URL": B.removesuffix("/v1")}, upstream=A)
    assert upstream(env["ANTHROPIC_BASE_URL"] + "/v1") == url


def test_a_client_that_keeps_only_our_host_and_port_reaches_its_own_server(aim):
    """Google's SDKs do so with the address of an upload."""
    env = {"OPENAI_BASE_URL": A, "GOOGLE_GEMINI_BASE_URL": "http://127.0.0.1:3/google"}
    _, env, upstream = aim("agent", env=env)
    origin = env["GOOGLE_GEMINI_BASE_URL"].removesuffix("/google")
    assert upstream(origin + "/upload/v1beta/files?id=1") == "http://127.0.0.1:3/upload/v1beta/files?id=1"


def test_an_azure_client_reaches_azure_whichever_variable_it_prefers(aim):
    azure = {"AZURE_OPENAI_ENDPOINT": "http://127.0.0.1:3"}
    path = "/deployments/d/chat/completions?api-version=1"
    assert "OPENAI_BASE_URL" not in aim("agent", env=azure)[1]
    _, env, upstream = aim("agent", env=azure | {"OPENAI_API_KEY": "k"})
    for base in (env["AZURE_OPENAI_ENDPOINT"] + "/openai", env["OPENAI_BASE_URL"]):
        assert upstream(base + path) == "http://127.0.0.1:3/openai" + path
    assert upstream(env["OPENAI_BASE_URL"] + "/models") == "https://api.openai.com/v1/models"


@pytest.mark.parametrize("name", USUAL)
@pytest.mark.parametrize("line", ["{}={}\n", '\ufeffexport {}="{}"\r\n'], ids=["plain", "from Windows"])
def test_an_address_in_a_dotenv_file_is_not_overridden(aim, name, line):
    env = aim("agent", {"project/.env": line.format(name, A)})[1]
    assert set(USUAL) - set(env) == {name}


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("[::]:81", "http://127.0.0.1:81"),
        (":81", "http://127.0.0.1:81"),
        ('"localhost"', "http://localhost:11434"),
        ("[::1]", "http://[::1]:11434"),
        ("localhost:81/ollama/", "http://localhost:81/ollama"),
        ("https://localhost", "https://localhost"),
    ],
)
def test_ollama_host_is_read_as_its_clients_read_it(aim, host, url):
    _, env, upstream = aim("agent", env={"OLLAMA_HOST": host})
    assert upstream(env["OLLAMA_HOST"] + "/v1") == url + "/v1"


def test_an_ollama_host_that_we_cannot_use_stays(aim):
    assert aim("agent", env={"OLLAMA_HOST": "me:pw@localhost"})[1]["OLLAMA_HOST"] == "me:pw@localhost"


CLAUDE = "/projects/p/locations/{}/publishers/anthropic/models/m:rawPredict"


@pytest.mark.parametrize(
    ("location", "host"),
    [
        ("global", "aiplatform.googleapis.com"),
        ("us-east5", "us-east5-aiplatform.googleapis.com"),
        ("eu", "aiplatform.eu.rep.googleapis.com"),
        ("example.org%23", "aiplatform.googleapis.com"),
    ],
)
def test_each_vertex_location_goes_to_its_own_host(aim, location, host):
    _, env, upstream = aim("agent", env={"GOOGLE_CLOUD_PROJECT": "p"}, upstream=A)
    path = CLAUDE.format(location)
    assert upstream(env["ANTHROPIC_VERTEX_BASE_URL"] + path) == f"https://{host}/v1{path}"
    assert upstream(env["GOOGLE_VERTEX_BASE_URL"] + "/v1beta1" + path) == f"https://{host}/v1beta1{path}"


@pytest.mark.parametrize(
    ("command", "env", "url"),
    [
        ("claude", {"CLAUDE_CODE_USE_VERTEX": "1"}, A),
        ("claude", {"CLAUDE_CODE_USE_VERTEX": "0"}, "https://aiplatform.googleapis.com/v1"),
        ("agent", {"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_VERTEX_BASE_URL": B}, B),
    ],
)
def test_a_named_upstream_stands_for_vertex_only_if_the_agent_is_set_to_use_that(aim, command, env, url):
    _, env, upstream = aim(command, env=env, upstream=A)
    assert upstream(env["ANTHROPIC_VERTEX_BASE_URL"] + CLAUDE.format("global")) == url + CLAUDE.format(
        "global"
    )


def test_googles_sdk_is_left_to_find_its_project_in_the_login(aim):
    env = aim("agent", env={"GOOGLE_GENAI_USE_VERTEXAI": "true"})[1]
    assert env.keys().isdisjoint(("GOOGLE_VERTEX_BASE_URL", "GOOGLE_GEMINI_BASE_URL"))


@pytest.mark.parametrize("in_file", [False, True], ids=["exported", "in a .env file"])
def test_googles_sdk_reaches_vertex_through_the_gemini_apis_variable(aim, in_file):
    own = {"GOOGLE_GENAI_USE_VERTEXAI": "TRUE", "GOOGLE_CLOUD_PROJECT": "p"}
    files = {"project/.env": "".join(f"{name}={value}\n" for name, value in own.items())}
    _, env, upstream = aim("agent", files) if in_file else aim("agent", env=own)
    base, path = env["GOOGLE_GEMINI_BASE_URL"], "/v1beta1/projects/p/locations/global/cachedContents"
    assert (
        base.endswith(".googleapis.com")
        and upstream(base + path) == "https://aiplatform.googleapis.com" + path
    )
    assert upstream(base + "/v1beta/models") == "https://generativelanguage.googleapis.com/v1beta/models"


def test_a_foundry_resource_becomes_a_base_url(aim):
    _, env, upstream = aim("claude", env={"ANTHROPIC_FOUNDRY_RESOURCE": "lab"})
    url = "https://lab.services.ai.azure.com/anthropic/v1/messages"
    assert upstream(env["ANTHROPIC_FOUNDRY_BASE_URL"] + "/v1/messages") == url
    assert "ANTHROPIC_FOUNDRY_RESOURCE" not in env and "ANTHROPIC_FOUNDRY_BASE_URL" not in aim("claude")[1]


def test_claude_code_on_bedrock_does_not_start_under_a_budget(aim):
    env = {"CLAUDE_CODE_USE_BEDROCK": "1"}
    with pytest.raises(ConfigError, match=r"CLAUDE_CODE_USE_BEDROCK.*no budget can hold"):
        aim("claude -p task", env=env, run_budget={"cost": 5})
    (warning,) = Routes(load_settings({}, environ={}), env, main_api(["claude"])).warnings
    assert "goes past the proxy" in warning


SIGN_IN = "GEMINI_CLI_AUTH_OVERRIDE"
GEMINI_KEY = {"GEMINI_API_KEY": "dummy"}


@pytest.mark.parametrize(
    ("files", "env"),
    [
        ({}, GEMINI_KEY),
        ({".gemini/settings.json": '{"ui": {}, // No sign-in here.\n}'}, GEMINI_KEY),
        ({".gemini/.env": "GEMINI_API_KEY=dummy"}, {}),
        ({"project/.env": "export GEMINI_API_KEY=dummy"}, {}),
    ],
)
@pytest.mark.parametrize("command", ["gemini -p task", "sh nightly.sh"])
def test_gemini_cli_keeps_to_its_api_key(aim, command, files, env):
    assert aim(command, files, env)[1][SIGN_IN] == "gemini-api-key"


@pytest.mark.parametrize(
    ("files", "env"),
    [
        ({}, {}),
        ({".gemini/settings.json": '{"security": {"auth": {"selectedType": "oauth-personal"}}}'}, GEMINI_KEY),
        ({".gemini/settings.json": "{broken"}, GEMINI_KEY),
        ({}, GEMINI_KEY | {"GOOGLE_GENAI_USE_VERTEXAI": "true"}),
        ({"project/.env": "GOOGLE_GENAI_USE_GCA=true"}, GEMINI_KEY),
        ({}, GEMINI_KEY | {SIGN_IN: "vertex-ai"}),
    ],
)
def test_a_sign_in_that_the_user_chose_for_gemini_cli_stays(aim, files, env):
    assert aim("gemini", files, env)[1].get(SIGN_IN) == env.get(SIGN_IN)


CLAUDES = json.dumps({"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:2/gateway/"}}, separators=",:")


@pytest.mark.parametrize(("flags", "goal"), [({}, "http://127.0.0.1:2/gateway/v1"), ({"upstream": B}, B)])
def test_a_base_url_in_claude_codes_own_settings_is_guarded(aim, flags, goal):
    words, _, upstream = aim("claude -p task", {".claude/settings.json": CLAUDES}, **flags)
    assert words[:2] + words[3:] == ["claude", "--settings", "-p", "task"]
    assert upstream(json.loads(words[2])["env"]["ANTHROPIC_BASE_URL"] + "/v1") == goal


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("claude", {"project/.claude/settings.json": CLAUDES}),
        ("claude", {"project/.claude/settings.local.json": CLAUDES, ".claude/settings.json": CLAUDES}),
        (f"claude --settings {CLAUDES}", {}),
        ("claude --settings=mine.json", {"project/mine.json": "{}", ".claude/settings.json": CLAUDES}),
    ],
)
def test_a_base_url_that_we_cannot_take_from_claude_code_gets_round_no_budget(aim, command, files):
    assert aim(command, files)[0] == command.split()
    with pytest.raises(ConfigError, match=r"ANTHROPIC_BASE_URL in .* no budget can hold"):
        aim(command, files, run_budget={"requests": 3})
