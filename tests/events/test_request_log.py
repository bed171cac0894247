"""The line that each request gets in the log."""

import json
import logging
import re
import shlex
import socket

import pytest

from tests.admin.helpers import SLOW, STUCK, api, ask, ask_meanwhile, live_stream, task, work
from tests.proxy.helpers import HELLO, http, post
from tests.support.proxy import ProxyProcess, free_port
from tests.support.shared import ROOT
from tests.support.upstream import LOOP, Raw, Say, eventually, refusal

WITH_USAGE = HELLO | {"stream_options": {"include_usage": True}}
PIECE = b'data: {"id":"c","choices":[{"index":0,"delta":{"content":"Hi"}}]}\n\n'
ENDING = b'data: {"id":"c","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
KEY = "my-own-shape-of-credential-42"


@pytest.fixture
def lines(caplog):
    """Waits for this many lines of the text log, and gives the fields of each."""
    caplog.set_level(logging.INFO, "loopbreak.requests")

    def logged():
        return [each.getMessage() for each in caplog.records if each.name == "loopbreak.requests"]

    def read(count):
        eventually(lambda: len(logged()) >= count)
        assert len(logged()) == count and all(line.isprintable() for line in logged())
        return [dict(word.split("=", 1) for word in shlex.split(line)[1:]) for line in logged()]

    return read


@pytest.fixture
def proxy(start):
    return start(request_log="text")


def test_a_line_says_who_asked_for_what_and_what_it_used(start, upstream, lines):
    proxy = start(request_log="text", tenants={"ci": {"keys": [KEY]}})
    post(proxy, WITH_USAGE, headers={"authorization": f"Bearer {KEY}"})
    [line] = lines(1)
    [conversation] = eventually(lambda: api(proxy, "/conversations")["conversations"])
    times = [float(line.pop(name)) for name in ("first_byte_ms", "delay_ms", "duration_ms")]
    assert min(times) > 0 and max(times) == times[-1] and line.pop("request")
    assert line == {
        "method": "POST",
        "path": "/v1/chat/completions",
        "status": "200",
        "outcome": "ok",
        "model": "m",
        "stream": "true",
        "attempts": "1",
        "input_tokens": "100",
        "output_tokens": "10",
        "client": "127.0.0.1",
        "tenant": "ci",
        "conversation": conversation["id"],
        "upstream": "default",
    }


@pytest.mark.parametrize(
    ("script", "stream", "expected"),
    [
        ([Say(LOOP), Say("Done.")], True, "status=200 outcome=recovered action=resume attempts=2"),
        ([Say(LOOP)], True, "status=200 outcome=halted rule=output_loop action=halt attempts=3"),
        ([refusal(429)], True, "status=429 outcome=failed error=429 attempts=1"),
        ([Raw([PIECE, 0.01], reset=True)], True, "status=200 outcome=failed error=upstream_broken"),
        ([Raw([PIECE, b'data: {"error":{"message":"busy"}}\n\n'])], True, "status=200 outcome=failed"),
        ([Raw([PIECE])], True, "status=200 outcome=failed"),
        ([Say("Done.")], False, "status=200 outcome=ok stream=false output_tokens=10"),
    ],
    ids=["mended", "halted", "refused", "broken", "error event", "no ending", "whole"],
)
def test_the_outcome_is_what_the_client_got(proxy, upstream, lines, script, stream, expected):
    upstream.play(*script)
    with (
        http() as client,
        client.stream("POST", proxy.url + "/chat/completions", json=HELLO | {"stream": stream}),
    ):
        [line] = lines(1)
    assert line.items() >= dict(word.split("=") for word in expected.split()).items()


def test_a_line_names_the_event_and_marks_estimates(start, upstream, lines):
    upstream.play(Say(LOOP))
    ask(proxy := start(request_log="text", mode="watch"))
    [line], [event] = lines(1), proxy.events(1)
    assert (line["outcome"], line["action"], line["would"]) == ("ok", "observe", "resume")
    assert (line["event"], line["request"]) == (event["id"], event["request"])
    assert int(line["estimated_tokens"]) == int(line["input_tokens"]) + int(line["output_tokens"])


def test_a_stuck_agents_lines_show_the_ladder_and_the_refused_resend(proxy, upstream, lines):
    upstream.play(STUCK)
    work(proxy, messages := task(), 14)
    ask(proxy, messages)
    *early, halt, resend = lines(len(messages) // 2 + 2)
    assert {line["outcome"] for line in early} == {"ok"} and "advise" in [
        each.get("action") for each in early
    ]
    assert (halt["outcome"], halt["action"]) == ("halted", "halt")
    assert (resend["outcome"], resend["error"], resend["attempts"]) == ("halted", "loop_detected", "0")


def test_a_budget_and_the_operator_have_their_own_outcomes(start, upstream, lines):
    proxy = start(request_log="text", run_budget={"requests": 1})
    upstream.play(SLOW)
    reply = ask_meanwhile(proxy)
    api(proxy, f"/streams/{live_stream(proxy)['id']}/stop", {})
    reply.result(20)
    lines(1)
    ask(proxy, "Another task.")
    assert [(each["outcome"], each["rule"]) for each in lines(2)] == [
        ("stopped", "operator"),
        ("budget_spent", "budget"),
    ]


@pytest.mark.parametrize(("sent", "outcome"), [(PIECE, "abandoned"), (PIECE + ENDING, "ok")])
def test_a_client_that_hangs_up_has_abandoned_only_an_unfinished_reply(proxy, upstream, lines, sent, outcome):
    upstream.play(Raw([sent, 600]))
    with http() as client, client.stream("POST", proxy.url + "/chat/completions", json=HELLO) as response:
        last = sent.decode().split()[-1]
        next(line for line in response.iter_lines() if line.endswith(last))
    assert lines(1)[0]["outcome"] == outcome


def test_an_upstream_that_is_down_is_a_failure(start, lines):
    post(start(request_log="text", upstream=f"http://127.0.0.1:{free_port()}/v1"))
    [line] = lines(1)
    assert (line["status"], line["outcome"], line["error"]) == ("502", "failed", "upstream_unreachable")
    assert "input_tokens" not in line


def test_refused_and_relayed_requests_get_a_line_and_our_own_routes_none(start, upstream, lines):
    proxy = start(request_log="text", client_tokens=[KEY])
    upstream.play(Raw([b"{}"], headers=[("content-type", "application/json")]))
    with http() as client:
        for path in ("/health", "/metrics", "/stats", "/loopbreak/", "/loopbreak/api/status"):
            client.get(proxy.origin + path)
        assert (
            client.get(proxy.origin + "/health", headers={"origin": "https://a.example"}).status_code == 403
        )
        client.get(proxy.url + "/models", headers={"origin": "https://a.example"})
        client.get(proxy.url + "/models")
        client.get(proxy.url + "/models", headers={"x-api-key": KEY})
    assert [(each["path"], each["status"], each["outcome"]) for each in lines(3)] == [
        ("/v1/models", "403", "refused"),
        ("/v1/models", "401", "refused"),
        ("/v1/models", "200", "relayed"),
    ]


def test_no_line_has_a_key_a_query_or_conversation_text(proxy, upstream, lines):
    upstream.play(Say(LOOP), Say("The answer is plum."), Raw([b"{}"]))
    shaped = "sk-proj-" + "A1" * 20
    ask(proxy, "Ask about quince.", model=f"{KEY} {shaped}", headers={"x-api-key": KEY})
    with http() as client:
        client.get(f"{proxy.url}/files/{KEY}/{shaped}?key={KEY}&about=damson")
    text = json.dumps(lines(2))
    assert text.count("[redacted]") == 4
    assert not any(word in text for word in (KEY, shaped, "quince", "plum", "damson", "check the config"))


@pytest.mark.parametrize(
    "model", ['a" outcome=halted x="', "a\n2027 INFO request \x1b[2J\u2028", "\0" * 9000]
)
def test_a_models_name_cannot_forge_a_field_or_a_line(proxy, lines, model):
    ask(proxy, model=model)
    [line] = lines(1)
    assert line["outcome"] == "ok" and "x" not in line and 0 < len(line["model"]) <= 200


def test_it_is_off_by_default(start, lines):
    ask(proxy := start())
    assert proxy.stats()["requests"] == 1 and lines(0) == []


@pytest.mark.parametrize("broken", ["stats.RequestTimes.observe", "hub.log_request", "finished.shown_name"])
def test_traffic_flows_past_a_fault_in_the_telemetry(proxy, monkeypatch, broken):
    monkeypatch.setattr(f"loopbreak.events.{broken}", lambda *_, **__: 1 / 0)
    assert [ask(proxy).text for _ in range(2)] == ["Hello."] * 2
    eventually(lambda: sum(proxy.stats()["internal_errors"].values()) == 2)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_as_json_every_line_of_the_process_is_json(upstream, tmp_path, workers):
    upstream.play(Say(LOOP), Say("Done."))
    with ProxyProcess(upstream.url, tmp_path, "--set=request_log=json", f"--workers={workers}") as proxy:
        ask(proxy, model="é\n")
        with socket.create_connection(("127.0.0.1", proxy.port)) as raw:
            raw.sendall(b"\0 no request\r\n\r\n")
            raw.recv(1000)
        proxy.process.terminate()
        proxy.process.wait(60)
    logged = [json.loads(line) for line in proxy.output.read_text().splitlines()]
    assert {each["logger"] for each in logged} == {"loopbreak", "loopbreak.requests", "uvicorn.error"}
    [line] = [each for each in logged if each["message"] == "request"]
    assert (line["level"], line["status"], line["stream"], line["model"]) == ("info", 200, True, "é\\n")


@pytest.mark.slow
@pytest.mark.parametrize(("config", "count"), [('log_level = "error"', 1), ('request_log = "off"', 0)])
def test_it_is_on_in_the_image_unless_a_settings_file_says_otherwise(upstream, tmp_path, config, count):
    variables = " ".join(re.findall(r"^ENV (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE))
    env = dict(each.split("=") for each in variables.split() if "LOOPBREAK" in each)
    (file := tmp_path / "mounted.toml").write_text(config)
    with ProxyProcess(upstream.url, tmp_path, "--host=127.0.0.1", f"--config={file}", env=env) as proxy:
        ask(proxy)
        proxy.process.terminate()
        proxy.process.wait(60)
    assert proxy.output.read_text().count(" INFO request method=POST ") == count
