"""Nothing that a caller changes between requests starts a count again, and no route gets past one."""

import gzip
import json
import zlib

import pytest

from tests.admin.helpers import api
from tests.budget.helpers import ask, statuses
from tests.proxy.helpers import http, post
from tests.support.upstream import Raw, Say

TOKEN, OTHER_TOKEN = "client-token-0123456789", "client-token-9876543210"
RANDOM = "1b91558b-7be7-4f66-8101-de42f6c14194"
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}
ANYTHING = Raw([b"{}"], headers=[("content-type", "application/json")])


@pytest.mark.sampled
@pytest.mark.parametrize("section", ["budget", "daily_budget"])
@pytest.mark.parametrize("extra", ["x-api-key", "api-key", "x-goog-api-key", "x-loopbreak-token"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"client_tokens": [TOKEN]}, {"client_tokens": [TOKEN], "upstream_api_key": "sk-operator-1"}],
)
def test_a_credential_that_nobody_checks_makes_no_new_caller(start, settings, extra, section):
    proxy = start(**settings, **{section: {"requests": 2}})
    replies = [ask(proxy, key=TOKEN, headers={extra: f"junk-{at}"} if at else {}) for at in range(4)]
    assert [each.status_code for each in replies] == [200, 200, 400, 400]


def test_callers_with_keys_of_their_own_behind_one_token_have_a_day_each(start):
    proxy = start(client_tokens=[TOKEN], daily_budget={"requests": 1})
    keys = ("key-1", "key-1", "key-2")
    assert [ask(proxy, key=key, headers={"x-loopbreak-token": TOKEN}).status_code for key in keys] == [
        200,
        400,
        200,
    ]


@pytest.mark.parametrize("section", ["budget", "daily_budget"])
def test_a_session_keeps_its_spend_at_any_replica_when_its_token_is_refreshed(start, section):
    replicas = [start(**{section: {"requests": 2}}) for _ in range(2)]
    replies = [ask(replicas[at % 2], RANDOM, f"token-{at}") for at in range(4)]
    assert [each.status_code for each in replies] == [200, 200, 400, 400]


def test_the_operators_change_to_a_session_outlasts_its_token(start):
    proxy = start(budget={"requests": 1})
    assert [ask(proxy, RANDOM, key).status_code for key in ("first", "second")] == [200, 400]
    api(
        proxy,
        "/set",
        {"conversation": proxy.events(1)[-1]["conversation"], "assignments": ["budget.requests=3"]},
    )
    assert statuses(proxy, 3, session=RANDOM, key="third") == [200, 200, 400]


def test_callers_that_we_can_tell_apart_do_not_share_a_session(start):
    proxy = start(client_tokens=[TOKEN, OTHER_TOKEN], budget={"requests": 1})
    assert [ask(proxy, RANDOM, key).status_code for key in (TOKEN, TOKEN, OTHER_TOKEN)] == [200, 400, 200]


def calls_allowed(proxy, history_of, key_of=lambda turn: "key-1"):
    turns = []
    for turn in range(9):
        response = ask(proxy, "", key_of(turn), messages=history_of(turn, turns))
        if response.status_code != 200:
            return turn
        reply = response.json()["choices"][0]["message"]
        answers = [{"role": "tool", "tool_call_id": each["id"]} for each in reply.get("tool_calls", ())]
        turns += [reply, (answers or [{"role": "user"}])[0] | {"content": f"Result {turn * 37}"}]
    return None


TASK = {"role": "user", "content": "Sort the files."}
HISTORIES = {
    "a clock": lambda turn, turns: [{"role": "system", "content": f"It is 10:0{turn}."}, TASK, *turns],
    "a clock in the task": lambda turn, turns: [TASK | {"content": f"It is 10:0{turn}. Sort."}, *turns],
    "a window of two turns": lambda turn, turns: [TASK, *turns[-4:]],
    "a window of one": lambda turn, turns: [TASK, *turns[-2:]],
    "a window with no task": lambda turn, turns: [TASK, *turns][-3:],
}


@pytest.mark.sampled
@pytest.mark.parametrize("history", HISTORIES)
def test_with_no_session_the_total_follows_the_last_step(upstream, start, history):
    words = "I have read another of the files, and it belongs in the folder with the number"
    upstream.play(lambda asked: Say(f"{words} {len(upstream.asked)}."))
    assert calls_allowed(start(budget={"requests": 4}), HISTORIES[history]) == 4


def test_short_replies_that_are_all_alike_are_followed_past_a_clock(start):
    assert calls_allowed(start(budget={"requests": 4}, mode="off"), HISTORIES["a clock"]) == 4


def test_random_call_ids_are_followed_past_a_refreshed_token(upstream, start):
    upstream.play(lambda asked: Say(calls=[("read", {"path": f"{len(upstream.asked)}.txt"})]))
    proxy = start(budget={"requests": 4})
    assert calls_allowed(proxy, HISTORIES["a window of one"], lambda turn: f"token-{turn}") == 4


@pytest.mark.parametrize(
    "label", ["positive", json.dumps({"label": "positive", "reason": "It praises. " * 9})]
)
def test_the_examples_in_a_prompt_gather_no_total(upstream, start, label):
    upstream.play(Say(label))
    proxy = start(budget={"requests": 2})
    examples = [{"role": "user", "content": "Great."}, {"role": "assistant", "content": label}]
    documents = [{"role": "user", "content": each} for each in ("Great.", "Good.", "Fine.") * 3]
    assert {ask(proxy, "", messages=[*examples, each]).status_code for each in documents} == {200}


UNREAD = {
    "/model/anthropic.claude-v2:1/converse-stream": "Bedrock",
    "/model/arn%3Aaws%3Abedrock%2Fx/invoke": "Bedrock",
    "/completion": "own API",
    "/api/v1/chat": "own API",
    "/v1beta/interactions": "Interactions",
    "/v1/messages/batches": "batches",
    "/v1/threads/thread_1/runs": "agents",
    "/v1/images/generations/": "image",
    "/v1/projects/p/locations/l/publishers/mistralai/models/m:rawPredict": "Vertex",
    "/v1internal:streamGenerateContent": "no contents",
}


@pytest.mark.sampled
@pytest.mark.parametrize(("path", "name"), UNREAD.items())
def test_a_route_that_generates_and_cannot_be_counted_is_refused_by_name(upstream, start, path, name):
    response = post(start(run_budget={"requests": 9}), HELLO, path)
    assert (response.status_code, response.headers["x-should-retry"], upstream.asked) == (400, "false", [])
    assert name in response.text and "not_countable" in response.text


@pytest.mark.parametrize("settings", [{}, {"run_budget": {"requests": 9}, "mode": "watch"}])
def test_otherwise_bedrock_is_relayed_with_one_warning(upstream, start, settings, caplog):
    upstream.play(ANYTHING)
    proxy = start(**settings)
    assert [post(proxy, {}, f"/model/m/{each}").content for each in ("converse", "invoke")] == [b"{}"] * 2
    assert caplog.text.count("Bedrock") == 1


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("/v1/completions", json.dumps({"model": "m", "prompt": "Hi.", "echo": True}).encode(), {}),
        ("/v1/chat/completions", zlib.compress(json.dumps(HELLO).encode()), {"content-encoding": "deflate"}),
        ("/v1/chat/completions", gzip.compress(json.dumps(HELLO).encode()), {"content-encoding": "gzip"}),
        (
            "/v1/chat/completions",
            b'{"model":"m","messages":[],"metadata":%b}' % (b"[" * 9999 + b"]" * 9999),
            {},
        ),
        ("/v1/chat/%63ompletions", json.dumps(HELLO).encode(), {}),
        ("/v1beta/models/m%3AgenerateContent", b'{"contents": [{"parts": [{"text": "Hi."}]}]}', {}),
    ],
    ids=["echo", "deflate", "gzip", "nested", "escaped letter", "escaped colon"],
)
def test_no_form_of_a_request_passes_a_spent_budget(upstream, start, path, body, headers):
    proxy = start(run_budget={"requests": 1})
    ask(proxy)
    assert post(proxy, body, path, headers=headers).status_code == 400 and len(upstream.asked) == 1


def test_a_budget_for_one_model_refuses_only_its_unreadable_requests(upstream, start):
    upstream.play(ANYTHING)
    proxy = start(models={"dear": {"daily_budget": {"requests": 9}}})
    bodies = [{"model": model, "prompt": "Hi.", "echo": True} for model in ("dear", "cheap")]
    assert [post(proxy, each, "/v1/completions").status_code for each in bodies] == [400, 200]


@pytest.mark.sampled
@pytest.mark.parametrize(
    "route",
    [
        "GET /v1/models",
        "GET /v1/batches",
        "POST /v1/batches/b/cancel",
        "POST /v1/responses/r/cancel",
        "POST /v1/embeddings",
        "POST /v1/messages/count_tokens",
        "POST /v1beta/models/m:countTokens",
        "POST /model/m/count-tokens",
        "POST /model/amazon.titan-embed-text-v2:0/invoke",
        "POST /v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict",
    ],
)
def test_listing_counting_and_cancelling_stay_free(upstream, start, route):
    upstream.play(ANYTHING)
    proxy, (method, path) = start(run_budget={"requests": 1}), route.split()
    assert statuses(proxy, 2) == [200, 400]
    with http() as client:
        assert client.request(method, proxy.origin + path, json=HELLO).status_code == 200
