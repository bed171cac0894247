"""`loopbreak doctor` against servers on loopback, each with one thing wrong."""

import json
import socket
import ssl
import time

import pytest
import trustme

from tests.support.cli import run as run
from tests.support.proxy import free_port
from tests.support.upstream import Raw, Say, Upstream, format_for, refusal

KEY = "the-right-key-of-the-test"
JSON = [("content-type", "application/json")]


class Server(Upstream):
    """Has its API under `root` alone, and lists one model."""

    root, key, owner, lists, lists_to_anyone, greeting = "/v1", "", "someone", True, False, b""

    @property
    def origin(self):
        return self.url.removesuffix("/v1")

    @property
    def posts(self):
        return [each for each in self.asked if each.method == "POST"]

    def _answer(self, asked, format):
        path = asked.path.partition("?")[0]
        route = path.removeprefix(self.root) if path.startswith(self.root) else ""
        is_open = not self.key or (route == "/models" and self.lists_to_anyone)
        given = [asked.headers.get(name, "") for name in ("authorization", "x-api-key", "x-goog-api-key")]
        if route and not is_open and self.key not in (each.removeprefix("Bearer ") for each in given):
            return refusal(401, f"Incorrect API key provided: {''.join(given)}")
        if route == "/models" and self.lists:
            return Raw([json.dumps({"data": [{"id": "m", "owned_by": self.owner}]}).encode()], headers=JSON)
        if asked.method == "POST" and format and not route.startswith("/v1") and route:
            return super()._answer(asked, format)
        found = path == "/" and self.greeting
        return Raw([found or b"404 page not found"], 200 if found else 404, [("content-type", "text/plain")])


@pytest.fixture
def upstream():
    with Server(Say("1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12", delta=3)) as server:
        yield server


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def doctor(run, tmp_path, monkeypatch, port):
    """Returns the report, after checking that it has these faults, each with a fix, and no others."""
    for maker in ("OPENAI", "ANTHROPIC", "GEMINI", "GOOGLE_GEMINI"):
        for name in ("API_KEY", "BASE_URL", "API_BASE"):
            monkeypatch.delenv(f"{maker}_{name}", raising=False)
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)

    def doctor(url, *options, faults=(), **env):
        env = {"LOOPBREAK_STORE": str(tmp_path / "state/store.db"), "LOOPBREAK_PORT": str(port)} | env
        result = run("doctor", *(["--upstream", url] if url else []), *options, env=env)
        lines = result.output.splitlines()
        failed = [at for at, line in enumerate(lines) if line.startswith("FAIL")]
        assert [lines[at].split()[1] for at in failed] == list(faults), result.output
        assert all(lines[at + 1].startswith(" " * 16) for at in failed)
        assert result.exit_code == (1 if faults else 0)
        return result.output

    return doctor


def test_a_sound_set_up_passes_and_nothing_is_spent_or_left(doctor, upstream, port, tmp_path):
    report = doctor(upstream.url, OPENAI_BASE_URL=f"http://localhost:{port}/v1/")
    assert "OPENAI_BASE_URL points at loopbreak" in report and "add --model" in report
    assert upstream.asked and not upstream.posts
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("url", ["", "127.0.0.1:8080/v1", "http://127.0.0.1:99999/v1"])
def test_an_upstream_that_is_missing_or_no_url(doctor, url):
    doctor(url, faults=["settings" if url else "upstream"])


def test_a_server_that_is_down(doctor):
    assert "connection refused" in doctor(f"http://127.0.0.1:{free_port()}/v1", faults=["address"])


def test_a_server_that_never_answers(doctor):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        assert "gave no answer" in doctor(url, "--set", "timeouts.connect=0.1", faults=["address"])


def test_an_upstream_that_is_our_own_address(doctor, port):
    assert "circle" in doctor(f"http://localhost:{port}/v1", faults=["address"])


@pytest.mark.parametrize("key", ["", KEY])
@pytest.mark.parametrize(
    ("root", "given"),
    [
        ("/v1", ""),
        ("/v1", "/"),
        ("/v1", "/v1/v1"),
        ("/v1", "/v1/chat/completions"),
        ("/v1", "/api"),
        ("/api/v1", "/v1"),
        ("/team/v1", "/team"),
    ],
)
def test_a_wrong_path_is_told_the_right_one(doctor, upstream, root, given, key):
    upstream.root, upstream.key = root, key
    report = doctor(upstream.origin + given, faults=["path"], OPENAI_API_KEY=key)
    assert f"Use --upstream {upstream.origin}{root}\n" in report
    assert ("lacks /v1" in report) == (root == given.rstrip("/") + "/v1")


def test_a_missing_version_is_found_before_a_missing_key(doctor, upstream):
    upstream.key = KEY
    assert "lacks /v1" in doctor(upstream.origin, faults=["path"])


def test_a_server_with_no_version_in_its_paths_is_fine(doctor, upstream):
    upstream.root = ""
    doctor(upstream.origin, "--model", "m")


def test_a_server_that_answers_with_and_without_the_version_gets_a_note(doctor):
    with Upstream(Raw([b'{"data": [{"id": "m"}]}'], headers=JSON)) as server:
        assert f"Use --upstream {server.url}\n" in doctor(server.url.removesuffix("/v1"))
        assert "lacks /v1" not in doctor(server.url)


def test_a_server_with_no_list_needs_a_model(doctor, upstream):
    upstream.lists = False
    assert "--model NAME" in doctor(upstream.url, faults=["path"])
    doctor(upstream.url, "--model", "m")
    assert "/v1" in doctor(upstream.origin, "--model", "m", faults=["streaming"])


@pytest.mark.parametrize(
    ("answer", "subject", "words"),
    [
        (Raw([b"<html>Sign in</html>"], headers=[("content-type", "text/html")]), "path", "a web page"),
        (Raw([], 308, [("location", "https://models.invalid/v1/models")]), "path", "models.invalid/v1\n"),
        (refusal(503, "Loading model"), "server", "Loading model"),
        (refusal(400, "API key not valid"), "key", "OPENAI_API_KEY is not set"),
        (refusal(500, "\x1b[2Jwiped"), "server", "\\x1b[2Jwiped"),
    ],
)
def test_other_answers_are_named(doctor, answer, subject, words):
    with Upstream(answer) as server:
        assert words in doctor(server.url, faults=[subject])


@pytest.fixture
def secure(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Server(ssl=tls) as server:
        yield server


def test_a_private_ca(doctor, secure):
    assert "ca_file" in doctor(secure.url, faults=["TLS"])
    assert "certificate is trusted" in doctor(secure.url, "--set", "ca_file=ca.pem")


def test_the_wrong_scheme_is_named_and_the_other_gets_no_key(doctor, upstream, secure):
    report = doctor(upstream.url.replace("http:", "https:"), faults=["TLS"], OPENAI_API_KEY=KEY)
    assert f"Use --upstream {upstream.url}\n" in report
    assert [each.headers.get("authorization") for each in upstream.asked] == [None]
    assert f"Use --upstream {secure.url}\n" in doctor(secure.url.replace("https:", "http:"), faults=["TLS"])


@pytest.mark.parametrize("lists_to_anyone", [False, True])
def test_the_key_is_checked_and_never_shown(doctor, upstream, lists_to_anyone):
    upstream.key, upstream.lists_to_anyone = KEY, lists_to_anyone
    assert "OPENAI_API_KEY is not set" in doctor(upstream.url, faults=["key"])
    report = doctor(upstream.url, faults=["key"], OPENAI_API_KEY="a.wrong.key.of.mine")
    assert "refuses the key in OPENAI_API_KEY" in report and "wrong.key" not in report
    assert "it takes OPENAI_API_KEY" in doctor(upstream.url, OPENAI_API_KEY=KEY)
    assert "ASCII" in doctor(upstream.url, faults=["key"], OPENAI_API_KEY="“quoted”")


def test_the_operators_key_goes_in_place_of_the_agents(doctor, upstream):
    upstream.key = KEY
    env = {"LOOPBREAK_UPSTREAM_API_KEY": KEY, "LOOPBREAK_CLIENT_TOKENS": "token", "OPENAI_API_KEY": "token"}
    assert "it takes upstream_api_key" in doctor(upstream.url, "--model", "m", **env)


def test_a_key_goes_only_where_the_agent_would_send_it(doctor, upstream):
    keys = {"OPENAI_API_KEY": "for-openai", "ANTHROPIC_API_KEY": "for-anthropic"}
    with Server() as named:
        named.key = KEY
        doctor(upstream.url, "--set", f"upstreams.other.url={named.url}", "--model", "m", **keys)
    assert named.asked and not named.posts and "for-" not in str([each.headers for each in named.asked])
    assert "for-anthropic" not in str([each.headers for each in upstream.asked])


@pytest.mark.parametrize(
    ("signs", "kind"),
    [
        ({"owner": "vllm"}, "vllm"),
        ({"owner": "sglang"}, "sglang"),
        ({"owner": "llamacpp"}, "llama.cpp"),
        ({"greeting": b"Ollama is running"}, "ollama"),
        ({}, "compatible"),
    ],
)
def test_it_says_what_kind_of_server_it_found(doctor, upstream, signs, kind):
    vars(upstream).update(signs)
    assert f"it is {kind}" in doctor(upstream.url)


@pytest.mark.parametrize(
    ("api", "variable"),
    [("chat", "OPENAI"), ("responses", "OPENAI"), ("messages", "ANTHROPIC"), ("gemini", "GEMINI")],
)
def test_a_model_is_asked_for_one_short_stream(doctor, upstream, api, variable):
    upstream.key, upstream.root = KEY, "/v1beta" if api == "gemini" else "/v1"
    report = doctor(upstream.url, "--model", "m", "--api", api, **{f"{variable}_API_KEY": KEY})
    (asked,) = upstream.posts
    assert "came as a stream" in report and b":32" in asked.body and not upstream.problems


def test_a_model_that_takes_only_the_newer_token_limit(doctor, upstream):
    upstream.kind.refuses = {"m": {"max_tokens": "Use 'max_completion_tokens' instead."}}
    doctor(upstream.url, "--model", "m")
    assert upstream.posts[-1].json["max_completion_tokens"] == 32


def events(asked):
    return format_for(asked.path).events(Say("1, 2, 3, 4, 5, 6", delta=3), asked, {})


def whole(asked):
    return Raw([json.dumps(format_for(asked.path).whole(Say("1, 2"), asked, {})).encode()], headers=JSON)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (whole, "one whole reply"),
        (lambda asked: Raw([b"".join(events(asked))], wait=0.6), "proxy_buffering off"),
        (lambda asked: Raw(events(asked)[:3]), "stops before"),
        (lambda asked: Raw([*events(asked)[:3], 0.05], reset=True), "closed the connection"),
        (Raw([b'data: {"error": {"message": "Out of memory"}}\n\n']), "Out of memory"),
        (refusal(404, "model 'm' not found"), "not found"),
    ],
)
def test_faults_of_streaming(doctor, upstream, step, words):
    upstream.play(step)
    assert words in doctor(upstream.url, "--model", "m", faults=["streaming"])


def test_a_model_that_was_slow_to_load_is_not_taken_for_buffering(doctor, upstream):
    upstream.play(lambda asked: time.sleep(0.6) or Raw([b"".join(events(asked))]), Say("1, 2, 3", pause=0.02))
    doctor(upstream.url, "--model", "m")


def test_a_store_that_cannot_be_used(doctor, upstream, tmp_path):
    (tmp_path / "file").write_text("This is no database, and it is long enough to show that. " * 20)
    for store in (
        tmp_path,
        tmp_path / "file",
        tmp_path / "file/store.db",
        f"redis://127.0.0.1:{free_port()}",
    ):
        doctor(upstream.url, faults=["store"], LOOPBREAK_STORE=str(store))


def test_a_port_that_another_program_has(doctor, upstream):
    with Upstream(Raw([b'{"status": "ok"}'], headers=JSON)) as other:
        assert "--port" in doctor(upstream.url, "--port", other.port, faults=["port"])


def test_a_running_loopbreak_is_known_on_its_port_and_on_any_other(doctor, upstream, proxy, tmp_path):
    env = {"OPENAI_BASE_URL": proxy.url, "LOOPBREAK_STORE": str(tmp_path / "store.db")}
    assert "loopbreak is running" in doctor(upstream.url, "--port", proxy.port, **env)
    assert "points at loopbreak" in doctor(upstream.url, **env)
    assert f"={proxy.url}\n" in doctor(upstream.url, faults=["agent"], OPENAI_BASE_URL=proxy.origin)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("{upstream}", "goes past loopbreak"),
        ("http://127.0.0.1:{port}", "lacks /v1"),
        ("http://127.0.0.1:{port}/v1/v1", "wrong path"),
        ("https://127.0.0.1:{port}/v1", "must start with http://"),
        ("127.0.0.1:{port}/v1", "is no URL"),
    ],
)
def test_a_base_url_that_does_not_lead_to_us(doctor, upstream, port, given, words):
    url = given.format(upstream=upstream.url, port=port)
    report = doctor(upstream.url, faults=["agent"], OPENAI_BASE_URL=url)
    assert words in report and f"export OPENAI_BASE_URL=http://127.0.0.1:{port}/v1\n" in report


def test_anthropics_clients_add_the_version_themselves(doctor, upstream, port):
    ours = f"http://127.0.0.1:{port}"
    doctor(upstream.url, "--api", "messages", ANTHROPIC_BASE_URL=ours)
    report = doctor(upstream.url, "--api", "messages", faults=["agent"], ANTHROPIC_BASE_URL=f"{ours}/v1")
    assert f"export ANTHROPIC_BASE_URL={ours}\n" in report


def test_an_http_proxy_that_would_take_the_agents_requests(doctor, upstream, port):
    env = {"OPENAI_BASE_URL": f"http://localhost:{port}/v1", "HTTP_PROXY": f"http://127.0.0.1:{free_port()}"}
    assert "Add localhost to NO_PROXY" in doctor(upstream.url, faults=["agent"], NO_PROXY="127.0.0.1", **env)
