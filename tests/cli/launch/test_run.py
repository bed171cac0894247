"""`loopbreak run` as a process, with small programs for agents."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.support.upstream import LOOP, Say, Upstream, eventually

ASK = """
import json, os, urllib.request
def ask(variable, path):
    body = json.dumps({"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "Hi."}]})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(os.environ[variable] + path, body.encode()).read().decode()
def chat(): return ask("OPENAI_BASE_URL", "/chat/completions")
def messages(): return ask("ANTHROPIC_BASE_URL", "/v1/messages")
"""
WAIT = """
import pathlib, signal, sys, time
seen = []
signal.signal(signal.%s, lambda *_: seen.append(1))
pathlib.Path("ready").touch()
while not seen: time.sleep(0.01)
time.sleep(0.5)
chat()
sys.exit(40 + len(seen))
"""


@pytest.fixture
def launch(upstream, tmp_path):
    """Starts `loopbreak run` with these options, around this Python code."""
    started = []

    def start(code, *options, env=None, words=(sys.executable, "-c"), before=(), **popen):
        origin = upstream.url.removesuffix("/v1")
        own = {"PATH": os.defpath, "HOME": str(tmp_path), "LOOPBREAK_STORE": str(tmp_path / "store.db")}
        own |= {"OPENAI_BASE_URL": upstream.url, "ANTHROPIC_BASE_URL": origin}
        command = [*before, sys.executable, "-m", "loopbreak", "run", *options, "--", *words, ASK + code]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | popen
        streams.setdefault("start_new_session", True)
        started.append(subprocess.Popen(command, cwd=tmp_path, env=own | (env or {}), text=True, **streams))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def ended(process, given=None):
    output, errors = process.communicate(given, timeout=120)
    return process.returncode, output, errors


def test_each_api_goes_where_the_environment_said(launch, upstream):
    with Upstream(Say("From Claude.")) as other:
        env = {"ANTHROPIC_BASE_URL": other.url.replace("/v1", "/gateway")}
        status, output, errors = ended(
            launch("print(input()); print(chat(), messages())", env=env), "typed\n"
        )
    assert status == 0
    assert [asked.path for asked in upstream.asked] == ["/v1/chat/completions"]
    assert [asked.path for asked in other.asked] == ["/gateway/v1/messages"]
    assert output.startswith("typed\n") and "From Claude." in output and "loopbreak" not in output
    assert errors.splitlines()[1:] == ["loopbreak: 2 requests inspected, 0 loops detected"]


@pytest.mark.slow
def test_a_given_upstream_serves_both_apis_and_the_summary_counts_this_run_alone(launch, upstream, tmp_path):
    for _ in range(2):
        with Upstream(Say(LOOP), Say("Better.")) as given:
            options = ("--upstream", given.url, "--json", "--summary", "summary.json")
            status, _, errors = ended(launch("chat(); messages()", *options))
        summary = json.loads((tmp_path / "summary.json").read_text())
        assert json.loads(errors.splitlines()[-1]) == summary
        assert (status, summary["status"], summary["halted"]) == (0, 0, False)
        assert (summary["requests"], summary["retries"], summary["recoveries"]) == (2, 1, 1)
        assert summary["by_action"] == {"resume": 1}
        assert (len(given.asked), upstream.asked) == (3, [])


@pytest.mark.slow
def test_the_ollama_and_gemini_clients_need_no_change(launch, upstream):
    upstream.play(Say(LOOP), Say("One."), Say(LOOP), Say("Two."))
    code = """
import ollama
from google import genai
print(ollama.chat("m", [{"role": "user", "content": "Hi."}]).message.content)
with genai.Client(api_key="key") as client:
    print(client.models.generate_content(model="m", contents="Hi.").text)
"""
    env = {"OLLAMA_HOST": f"0.0.0.0:{upstream.port}", "GOOGLE_GEMINI_BASE_URL": upstream.url[:-3]}
    status, output, errors = ended(launch(code, env=env))
    assert status == 0 and "2 loops detected" in errors and output.endswith("One.\nTwo.\n"), errors
    assert (upstream.asked[0].path, upstream.asked[2].path) == (
        "/api/chat",
        "/v1/models/m:generateContent",
    )


def test_a_halt_is_not_a_success(launch, upstream):
    upstream.play(Say(LOOP))
    status, _, errors = ended(launch("chat()"))
    assert status == 122
    assert "was halted" in errors


def test_a_halt_that_the_agent_got_past_is_no_failure(launch, upstream):
    upstream.play(*[Say(LOOP)] * 3, Say("Fine."))
    status, _, errors = ended(launch("chat(); messages()"))
    assert status == 0 and "was halted" not in errors and "halt 1" in errors


@pytest.mark.slow
def test_a_budget_covers_every_conversation_of_one_run(launch, upstream):
    for runs in (1, 2):
        status, _, errors = ended(launch("chat(); messages(); chat()", "--budget-tokens", "200", "--json"))
        summary = json.loads(errors.splitlines()[-1])
        assert (status, summary["budget_spent"], len(upstream.asked)) == (123, True, 2 * runs)
        assert summary["tokens_spent"] == {"input": 200, "output": 20} and not summary["detections"]


def test_watch_mode_reports_and_halts_nothing(launch, upstream):
    upstream.play(Say(LOOP))
    status, _, errors = ended(launch("chat()", "--mode", "watch"))
    assert status == 0
    assert "actions: observe 1" in errors


@pytest.mark.slow
@pytest.mark.parametrize(("code", "status"), [("", 121), ("exit(7)", 7)])
def test_a_run_that_inspected_nothing_fails(launch, code, status):
    found, _, errors = ended(launch(code))
    assert found == status
    assert "no request was inspected" in errors


def test_secrets_stay_out_of_the_agents_environment(launch):
    secrets = {"LOOPBREAK_ADMIN_TOKEN": "admin-secret-0123456789", "loopbreak_webhook_secret": "hook-secret"}
    env = secrets | {"OPENAI_API_KEY": "own-key", "LOOPBREAK_HOST": "0.0.0.0"}
    status, output, _ = ended(launch("chat(); print(json.dumps(dict(os.environ)))", env=env))
    seen = json.loads(output)
    assert (status, seen["OPENAI_API_KEY"]) == (0, "own-key")
    assert seen["OPENAI_BASE_URL"].startswith("http://127.0.0.1:")
    assert not any(secret in output for secret in secrets.values())


@pytest.mark.slow
def test_the_agent_cannot_ask_the_store_for_a_token(launch, tmp_path):
    code = "import subprocess, sys; chat(); os.environ['LOOPBREAK_STORE'] = 'store.db'\n"
    status, output, errors = ended(
        launch(code + "exit(subprocess.call([sys.executable, '-m', 'loopbreak', 'control', 'token']))")
    )
    assert (status != 0, output) == (True, "")
    assert "no admin token" in errors


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
@pytest.mark.slow
def test_a_signal_reaches_the_agent_and_the_proxy_outlives_it(launch, tmp_path, name):
    process = launch(WAIT % name)
    eventually((tmp_path / "ready").exists, 60)
    process.send_signal(getattr(signal, name))
    assert ended(process)[0] == 41


@pytest.mark.slow
def test_control_c_arrives_once(launch, tmp_path):
    keyboard, terminal = pty.openpty()
    take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    before = (sys.executable, "-c", take_terminal)
    process = launch(WAIT % "SIGINT", before=before, stdin=terminal, start_new_session=False)
    try:
        eventually((tmp_path / "ready").exists, 60)
        os.write(keyboard, b"\x03")
        assert ended(process)[0] == 41
    finally:
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.slow
def test_an_agent_that_a_signal_ends_gives_the_shells_status(launch):
    assert ended(launch("chat(); os.kill(os.getpid(), 9)"))[0] == 137


@pytest.mark.parametrize(
    ("options", "more", "status", "message"),
    [
        ((), {"words": ["./no-such-agent"]}, 127, "cannot run './no-such-agent'"),
        (("--mode", "loud"), {}, 2, "mode"),
        (("--summary", "no/folder.json"), {}, 2, "no/folder.json"),
        ((), {"env": {"ANTHROPIC_BASE_URL": "localhost"}}, 2, "from ANTHROPIC_BASE_URL"),
        (("--port", "taken"), {}, 2, "cannot listen"),
    ],
)
@pytest.mark.slow
def test_a_run_that_cannot_start_says_why(launch, upstream, options, more, status, message):
    options = [str(upstream.port) if option == "taken" else option for option in options]
    found, output, errors = ended(launch("print('started')", *options, **more))
    assert (found, output) == (status, "")
    assert message in errors and "Traceback" not in errors
