"""Named upstreams, keys, tenants, the fallback model and the advisor."""

import contextlib
import copy
import json
import sqlite3
import subprocess
import sys
import zlib

import openai
import pytest

from tests.proxy.helpers import assert_each_request_extends_the_last, post, until
from tests.support.formats.chat import Agent
from tests.support.proxy import ADMIN_TOKEN, ProxyProcess
from tests.support.upstream import LOOP, Say, Upstream, refusal

TOKEN, CALLER_KEY, OPERATOR_KEY = (
    "client-token-0123456789",
    "sk-caller-4f9a8b7c6d5e",
    "sk-operator-1a2b3c4d5e6f",
)
BUILD_ERROR = "src/app.ts(3,7): error TS2322: Type 'string' is not assignable.\n\nCommand exited with code 2"


@pytest.fixture
def other():
    with Upstream(Say("From the other.")) as server:
        yield server


def with_other(other, **settings):
    return {
        "upstreams": {"other": {"url": other.url, "api_key": OPERATOR_KEY}},
        "client_tokens": [TOKEN],
    } | settings


def caller(proxy, **fields):
    return Agent(
        proxy.url, key=CALLER_KEY, extra_headers={"x-loopbreak-token": TOKEN, "x-org-secret": "s"}, **fields
    )


def test_a_named_upstream_gets_the_key_of_the_caller_that_addresses_it(upstream, other, start):
    proxy = start(upstreams={"other": {"url": other.url}})
    assert Agent(proxy.origin + "/loopbreak/to/other/v1", key=CALLER_KEY).turn().text == "From the other."
    assert other.asked[0].headers["authorization"] == f"Bearer {CALLER_KEY}" and not upstream.asked


def test_an_operator_key_needs_a_client_token_and_takes_its_place(upstream, start):
    proxy = start(upstream_api_key=OPERATOR_KEY, client_tokens=[TOKEN])
    for wrong in ("guess", ADMIN_TOKEN):
        with pytest.raises(openai.AuthenticationError):
            Agent(proxy.url, key=wrong).turn()
    Agent(proxy.url, key=TOKEN).turn()
    [asked] = upstream.asked
    assert asked.headers["authorization"] == f"Bearer {OPERATOR_KEY}" and TOKEN not in str(asked.headers)


def test_the_last_retry_and_the_cooldown_go_to_the_fallback_without_the_callers_key(upstream, other, start):
    upstream.play(Say(LOOP))
    agent = caller(start(**with_other(other, fallback={"model": "big", "upstream": "other"}))).turn()
    assert agent.text.endswith("From the other.") and agent.info["action"] == "switch"
    agent.tell("And then?")
    agent.turn()
    assert len(upstream.asked) == 2 and [asked.json["model"] for asked in other.asked] == ["big", "big"]
    assert upstream.asked[0].headers["authorization"] == f"Bearer {CALLER_KEY}"
    for asked in other.asked:
        assert asked.headers["authorization"] == f"Bearer {OPERATOR_KEY}"
        assert CALLER_KEY not in str(asked.headers) and "x-org-secret" not in asked.headers
    assert all(TOKEN not in str(asked.headers) for asked in upstream.asked + other.asked)


def test_after_the_cooldown_the_conversation_returns(upstream, start):
    upstream.play(Say(LOOP), Say(LOOP), Say("Fine."))
    agent = Agent(start(fallback={"model": "big", "cooldown": 0}).url).turn()
    agent.tell("And then?")
    agent.turn()
    assert [asked.json["model"] for asked in upstream.asked] == ["m", "m", "big", "m"]


def test_a_fallback_that_fails_gives_way_to_the_callers_model(upstream, other, start):
    upstream.play(Say(LOOP), Say(LOOP), Say("Third time."))
    other.play(refusal(401))
    agent = caller(start(**with_other(other, fallback={"model": "big", "upstream": "other"}))).turn()
    assert agent.text.endswith("Third time.") and upstream.asked[-1].json["model"] == "m"


def fail_to_build(upstream, agent, rounds, result=BUILD_ERROR):
    """Edit and build, with a new edit each time."""
    for _ in range(rounds):
        number = len(agent.history)
        edit = {"path": "src/app.ts", "oldText": "let n = 0", "newText": f"let attempt{number} = 0"}
        for call, outcome in ((("edit", edit), "Edited."), (("bash", {"command": "npx tsc"}), result)):
            upstream.play(Say(calls=[call]))
            agent.turn().answer(outcome)
    upstream.play(Say("Thinking."))
    looking = copy.copy(agent)
    looking.history = list(agent.history)
    looking.turn()
    return upstream.asked[-1].body.decode()


def test_with_advice_off_only_consult_asks_the_advisor(upstream, other, start):
    other.advice = Say("Widen the {type} of n.")
    agent = caller(start(**with_other(other, advice=False, advisor={"model": "wise", "upstream": "other"})))
    assert "this one step: Widen the {type} of n." in fail_to_build(upstream, agent, 7)
    [question] = other.questions
    assert question.json["model"] == "wise" and "TS2322" in question.json["messages"][0]["content"]
    assert CALLER_KEY not in str(question.headers)


def test_the_advisor_is_charged_to_the_budget(upstream, other, start):
    advisor = {"model": "wise", "upstream": "other"}
    agent = caller(start(**with_other(other, advice=False, advisor=advisor, budget={"requests": 20})))
    fail_to_build(upstream, agent, 7)
    while agent.turn().text == "Thinking.":
        agent.tell(f"What about step {len(agent.history)}?")
    assert (len(upstream.asked), len(other.questions)) == (20, 1), "one call was a copy of the agent's"
    assert agent.error == "budget_exceeded" and agent.info["budget"]["used"] == 20


@pytest.mark.parametrize("advisor", [{}, {"model": "wise", "upstream": "other"}], ids=["none", "failing"])
def test_without_advice_the_note_says_to_ask_for_help(upstream, other, start, advisor):
    other.play(refusal(500))
    assert "ask for help" in fail_to_build(upstream, caller(start(**with_other(other, advisor=advisor))), 7)


@pytest.mark.parametrize(
    ("key", "learn", "offered"), [("a", True, True), ("b", True, False), ("a", None, False)]
)
def test_a_learned_fix_is_offered_only_if_set_and_within_its_tenant(upstream, start, key, learn, offered):
    proxy = start(learn=learn) if learn else start()
    first = Agent(proxy.url, key="a")
    fail_to_build(upstream, first, 4)
    fix = f"attempt{len(first.history)}"
    fail_to_build(upstream, first, 1, result="(no output)")
    second = Agent(proxy.url, "Another task.", key=key)
    second.history *= 50
    seen = fail_to_build(upstream, second, 4)
    assert "[loopbreak]" in seen and (fix in seen) == offered


@pytest.mark.parametrize("settings", [{"tenant": "team"}, {"tenant_header": "X-Team"}])
def test_a_named_tenant_keeps_its_edits_when_the_key_rotates(upstream, start, settings):
    proxy = start(**settings)
    upstream.play(Say(LOOP), Say("Fine."))
    agent = Agent(proxy.url, key="old", extra_headers={"x-team": "blue"}).turn()
    agent.tell("And then?")
    agent.client = agent.client.with_options(api_key="new")
    agent.turn()
    assert b"[loopbreak]" in upstream.asked[-1].body


def test_an_allowed_override_header_works(upstream, start):
    upstream.play(Say(LOOP), Say("Fine."))
    response = post(start(override_headers=["mode"]), headers={"x-loopbreak-set": "mode=off"})
    assert b'"resume"' not in response.content and "x-loopbreak-set" not in upstream.asked[0].headers


@pytest.mark.parametrize("allowed", [[], ["sensitivity"]])
def test_an_override_that_is_not_allowed_is_refused_by_name(upstream, start, allowed):
    response = post(start(override_headers=allowed), headers={"x-loopbreak-set": "mode=off"})
    error = response.json()["error"]
    assert (response.status_code, error["code"], upstream.asked) == (400, "invalid_override", [])
    assert "'mode'" in error["message"] and "override_headers" in error["message"]


def test_with_only_named_upstreams_the_default_route_leads_nowhere(upstream, start):
    proxy = start(upstream=None, upstreams={"local": {"url": upstream.url}})
    response = post(proxy)
    assert (response.status_code, upstream.asked) == (404, []) and "`upstream` is not set" in response.text
    assert post(proxy, path="/loopbreak/to/local/v1/chat/completions").status_code == 200


def test_serve_does_not_start_without_an_upstream(tmp_path):
    command = [sys.executable, "-m", "loopbreak", "serve", "--port", "0"]
    env = {"HOME": str(tmp_path), "OPENAI_BASE_URL": "http://127.0.0.1:1/v1", "LOOPBREAK_UPSTREAM": ""}
    ended = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 2 and "--upstream" in ended.stderr and "LOOPBREAK_UPSTREAM" in ended.stderr


def test_a_wrong_override_is_named(upstream, start):
    response = post(start(override_headers=["mode"]), headers={"x-loopbreak-set": "mode=wach"})
    assert response.status_code == 400 and "watch" in response.json()["error"]["message"]


def test_no_key_is_logged_or_stored(upstream, other, tmp_path):
    settings = with_other(
        other, fallback={"model": "big", "upstream": "other"}, excerpts=True, log_level="debug"
    )
    env = {
        f"LOOPBREAK_{name.upper()}": v if isinstance(v, str) else json.dumps(v)
        for name, v in settings.items()
    }
    upstream.play(Say(LOOP))
    with ProxyProcess(upstream.url, tmp_path, env=env) as proxy:
        agent = caller(proxy, extra_query={"key": CALLER_KEY}).turn()
        assert agent.info["action"] == "switch"
        assert post(proxy, headers={"authorization": CALLER_KEY}).status_code == 401
        proxy.events(2)
        proxy.process.terminate()
        proxy.process.wait()
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir() if path.is_file())
    assert b"output_loop" in written
    assert not [
        secret for secret in (TOKEN, CALLER_KEY, OPERATOR_KEY, ADMIN_TOKEN) if secret.encode() in written
    ]


@pytest.mark.parametrize("key", [CALLER_KEY, "0f3c9d7e5b1a48628d4c"], ids=["known shape", "the caller's own"])
def test_a_key_inside_a_loop_stays_out_of_the_store_and_edits_still_replay(upstream, start, tmp_path, key):
    proxy = start(excerpts=True, halt="stop")
    upstream.play(Say(f"Using {key}.", calls=[("bash", {"command": f"deploy {key}"})]))
    agent = until(Agent(proxy.url, key="0f3c9d7e5b1a48628d4c"), "halt", f"denied: {key}")
    upstream.play(Say(f"{key} {LOOP}"), Say("Fine."))
    for text in ("Explain the failure.", "Thank you."):
        agent.tell(text)
        agent.turn()
    assert_each_request_extends_the_last(upstream)
    proxy.__exit__()
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as store:
        values = [
            row[0] for row in store.execute("SELECT value FROM entries UNION SELECT value FROM records")
        ]
    kept = b"".join(zlib.decompress(value) if value[:2] == b"x\x9c" else value for value in values)
    assert b"deploy [redacted]" in kept and key.encode() not in kept + proxy.log.read_bytes()
