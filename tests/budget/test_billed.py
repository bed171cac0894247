"""All that a provider bills is counted, and priced as the provider prices it."""

import json

import genai_prices
import pytest

from tests.admin.helpers import api
from tests.budget.helpers import ask, statuses
from tests.proxy.helpers import HELLO, http, post
from tests.support.formats import chat, gemini, messages
from tests.support.halts import events_in, text_in
from tests.support.upstream import LOOP, Raw, Say, eventually, refusal

SESSION = {"x-loopbreak-session": "s"}
ASKED = {"messages": HELLO["messages"], "max_tokens": 99}
DONE = b"data: [DONE]\n\n"


def whole(body):
    data = json.dumps(body).encode()
    return Raw([data], headers=[("content-type", "application/json"), ("content-length", str(len(data)))])


def price(model, tier=None, **counts):
    return float(genai_prices.calc_price(genai_prices.Usage(**counts), model, price_context=tier).total_price)


def spent(proxy):
    """The tokens and cost of the one session, once its budget and the report agree on them."""
    report = api(proxy, "/report")
    (conversation,) = api(proxy, "/conversations")["conversations"]
    used = api(proxy, f"/spend?conversation={conversation['id']}")["conversation"]["used"]
    assert (used["tokens"], used["estimated"]) == (sum(report["tokens_spent"].values()), 0)
    assert used["cost"] == pytest.approx(report["cost"], abs=1e-6)
    return used["tokens"], pytest.approx(report["cost"], abs=1e-7)


def of_chat(usage, stream, **fields):
    if stream:
        frames = [
            chat.chunk({"content": "Hi."}),
            chat.chunk({}, "stop"),
            chat.chunk(None, usage=usage, **fields),
        ]
        return Raw([*frames, DONE])
    choice = {"message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}
    return whole({"choices": [choice], "usage": usage} | fields)


def of_messages(usage, stream):
    message = {"id": "m", "role": "assistant", "content": [], "stop_reason": "end_turn", "usage": usage}
    if not stream:
        return whole(message)
    last = {name: usage[name] for name in ("output_tokens", "iterations", "server_tool_use") if name in usage}
    first = {name: each for name, each in usage.items() if name not in last}
    delta = messages.event("message_delta", delta={"stop_reason": "end_turn"}, usage=last)
    return Raw([messages.event("message_start", message=message | {"usage": first}), delta])


def of_responses(usage, stream, **fields):
    response = {"id": "r", "status": "completed", "output": [], "usage": usage} | fields
    return Raw([messages.event("response.completed", response=response)]) if stream else whole(response)


def of_gemini(usage, stream):
    reply = gemini.chunk([{"text": "Hi."}], "STOP", usageMetadata=usage)
    return Raw(gemini.framed([reply])) if stream else whole(reply)


IN_OUT, PROMPT = (
    {"input_tokens": 1000, "output_tokens": 500},
    {"prompt_tokens": 1000, "completion_tokens": 500},
)
GEMINI = {"promptTokenCount": 1000, "candidatesTokenCount": 500}
MAIN = {"type": "message"} | IN_OUT
SONNET, OPUS = "claude-sonnet-4-5", "claude-opus-4-8"
CASES = {
    "reasoning beside the completion": (
        (
            of_chat,
            "grok-4",
            PROMPT | {"total_tokens": 7500, "completion_tokens_details": {"reasoning_tokens": 6000}},
            {},
        ),
        (7500, price("grok-4", input_tokens=1000, output_tokens=6500)),
    ),
    "reasoning only in the total": (
        (of_chat, "gemini-2.5-pro", PROMPT | {"total_tokens": 1800}, {}),
        (1800, price("gemini-2.5-pro", input_tokens=1000, output_tokens=800)),
    ),
    "reasoning inside the completion": (
        (
            of_chat,
            "o3",
            PROMPT | {"total_tokens": 1500, "completion_tokens_details": {"reasoning_tokens": 400}},
            {},
        ),
        (1500, price("o3", **IN_OUT)),
    ),
    "a cache write beside the prompt": (
        (of_chat, SONNET, PROMPT | {"total_tokens": 3500, "cache_creation_input_tokens": 2000}, {}),
        (3500, price(SONNET, input_tokens=3000, cache_write_tokens=2000, output_tokens=500)),
    ),
    "priority in Chat": (
        (of_chat, "gpt-5", PROMPT, {"service_tier": "priority"}),
        (1500, 2 * price("gpt-5", **IN_OUT)),
    ),
    "flex and a search in Responses": (
        (of_responses, "gpt-5", IN_OUT, {"service_tier": "flex", "output": [{"type": "web_search_call"}]}),
        (1500, price("gpt-5", **IN_OUT) / 2 + 0.01),
    ),
    "fast mode": ((of_messages, OPUS, IN_OUT | {"speed": "fast"}, {}), (1500, 2 * price(OPUS, **IN_OUT))),
    "a cache write for an hour": (
        (
            of_messages,
            SONNET,
            IN_OUT
            | {"cache_creation_input_tokens": 9000, "cache_creation": {"ephemeral_1h_input_tokens": 8000}},
            {},
        ),
        (10_500, (1000 * 3 + 500 * 15 + 1000 * 3.75 + 8000 * 6) / 1e6),
    ),
    "a compaction": (
        (of_messages, SONNET, IN_OUT | {"iterations": [MAIN | {"type": "compaction"}, MAIN]}, {}),
        (3000, 2 * price(SONNET, **IN_OUT)),
    ),
    "the provider's advisor": (
        (
            of_messages,
            SONNET,
            IN_OUT | {"iterations": [MAIN | {"type": "advisor_message", "model": OPUS}, MAIN]},
            {},
        ),
        (3000, price(SONNET, **IN_OUT) + price(OPUS, **IN_OUT)),
    ),
    "the provider's fallback": (
        (
            of_messages,
            SONNET,
            IN_OUT
            | {"iterations": [MAIN | {"model": SONNET}, MAIN | {"type": "fallback_message", "model": OPUS}]},
            {},
        ),
        (3000, price(SONNET, **IN_OUT) + price(OPUS, **IN_OUT)),
    ),
    "the results of Gemini's tools": (
        (of_gemini, "gemini-2.5-pro", GEMINI | {"toolUsePromptTokenCount": 6000}, {}),
        (7500, price("gemini-2.5-pro", input_tokens=7000, output_tokens=500)),
    ),
    "an image": (
        (
            of_gemini,
            "gemini-2.5-flash-image",
            GEMINI | {"candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 400}]},
            {},
        ),
        (1500, (1000 * 0.3 + 100 * 2.5 + 400 * 30) / 1e6),
    ),
}


@pytest.mark.sampled
@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("case", CASES)
def test_the_budget_and_the_report_have_the_bill(upstream, start, case, stream):
    (reply, model, usage, fields), bill = CASES[case]
    upstream.play(reply(usage, stream, **fields))
    proxy, body = start(budget={"cost": 100}), {"model": model, "stream": stream}
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    path, body = {
        of_chat: ("/v1/chat/completions", body | ASKED),
        of_messages: ("/v1/messages", body | ASKED),
        of_responses: ("/v1/responses", body | {"input": "Hi."}),
        of_gemini: (f"/v1beta/models/{model}:{method}", {"contents": [{"parts": [{"text": "Hi."}]}]}),
    }[reply]
    assert post(proxy, body, path, headers=SESSION).status_code == 200
    assert spent(proxy) == bill and api(proxy, "/report")["upstream_calls"] == 1


@pytest.mark.parametrize(("served", "factor"), [({}, 2), ({"service_tier": "default"}, 1)])
def test_the_tier_that_was_asked_for_counts_unless_the_reply_names_one(upstream, start, served, factor):
    upstream.play(of_chat(PROMPT, False, **served))
    ask(proxy := start(budget={"cost": 100}), model="gpt-5", service_tier="priority")
    assert spent(proxy) == (1500, factor * price("gpt-5", **IN_OUT))


def as_openai(asked, spacing=(",", ":")):
    """Once usage is asked for, every chunk has a null for it."""
    counts = asked.json.get("stream_options", {}).get("include_usage")
    chunks = [{"choices": [{"index": 0, "delta": {"content": 'Say ,"usage":null twice.'}}]}]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    chunks = [each | ({"usage": None} if counts else {}) | {"obfuscation": "x"} for each in chunks]
    chunks += [{"choices": [], "usage": PROMPT}] if counts else []
    return Raw([*(b"data: %b\n\n" % json.dumps(each, separators=spacing).encode() for each in chunks), DONE])


@pytest.mark.sampled
@pytest.mark.parametrize("spacing", [(",", ":"), (", ", ": ")])
@pytest.mark.parametrize("options", [{}, {"include_usage": False}, {"include_usage": True}])
def test_usage_that_only_we_asked_for_is_taken_out_again(upstream, start, spacing, options):
    upstream.play(lambda asked: as_openai(asked, spacing))
    proxy, body = start(budget={"tokens": 10**6}), HELLO | ({"stream_options": options} if options else {})
    with http() as direct:
        assert post(proxy, body).content == direct.post(upstream.url + "/chat/completions", json=body).content
    assert proxy.stats()["tokens_spent"] == {"input": 1000, "output": 500}


@pytest.mark.parametrize(
    "settings", [{}, {"budget": {"requests": 9}}, {"budget": {"tokens": 9}, "mode": "watch"}]
)
def test_usage_is_asked_for_only_where_a_limit_needs_it(upstream, start, settings):
    post(start(**settings))
    assert upstream.asked[0].json == HELLO


def test_usage_beside_the_finish_reason_stays(upstream, start):
    frames = [chat.chunk({"content": "Hi."}), chat.chunk({}, "stop", usage=PROMPT), DONE]
    upstream.play(Raw(frames))
    assert post(start(budget={"tokens": 10**6})).content == b"".join(frames)


def test_a_mended_stream_has_no_usage_that_was_not_asked_for(upstream, start):
    upstream.play(Say(LOOP), Say("The filter drops every row."))
    text = post(start(budget={"tokens": 10**6})).text
    assert "".join(map(text_in, events_in(text.encode()))).endswith("every row.")
    assert '"prompt_tokens"' not in text and all("stream_options" in each.json for each in upstream.asked)


def test_a_server_that_refuses_to_give_usage_is_asked_once(upstream, start):
    upstream.play(
        lambda asked: refusal(422, "Extra inputs") if "stream_options" in asked.json else Say("Hi.")
    )
    proxy = start(budget={"tokens": 10**6})
    assert statuses(proxy, 2, stream=True) == [200, 200]
    assert ["stream_options" in each.json for each in upstream.asked] == [True, False, False]
    assert proxy.stats()["tokens_estimated"] > 0


def test_a_cut_reply_is_taken_to_have_reasoned_as_the_last_one_did(upstream, start):
    hidden = {"completion_tokens": 9010, "completion_tokens_details": {"reasoning_tokens": 9000}}
    upstream.play(Say("Hi.", usage=hidden), Say(LOOP))
    proxy = start(budget={"tokens": 15_000}, retry={"budget": 0})
    statuses(proxy, 3, stream=True)
    assert len(upstream.asked) == 2 and proxy.stats()["tokens_estimated"] > 9000


@pytest.mark.parametrize("halt", ["auto", "stop"])
def test_a_compaction_is_counted_and_refused_but_counting_is_free(upstream, start, halt):
    compaction = {"object": "response.compaction", "output": [{"encrypted_content": "x" * 200_000}]}
    upstream.play(whole(compaction | {"usage": IN_OUT}))
    proxy, body = start(budget={"tokens": 1500}, halt=halt), {"model": "m", "input": "Hi."}
    replies = [
        post(proxy, body, f"/v1/responses/{each}", headers=SESSION)
        for each in ("compact", "compact", "input_tokens")
    ]
    assert [each.status_code for each in replies] == [200, 400, 200] and len(upstream.asked) == 2
    assert proxy.stats()["tokens_spent"] == {"input": 1000, "output": 500}


class Background:
    """The upstream's side of background responses, which finish when `done` is set."""

    def __init__(self, upstream):
        self.done, self.begun = False, 0
        upstream.strict = False
        upstream.play(self)

    def __call__(self, asked):
        if asked.path.endswith("/responses"):
            self.begun += 1
            return whole({"id": f"resp_a{self.begun}", "status": "queued", "output": [], "usage": None})
        usage = {"input_tokens": 100, "output_tokens": 50_000} if self.done else None
        return of_responses(usage, "stream=true" in asked.path, id=asked.path.split("/")[3].partition("?")[0])

    @staticmethod
    def begin(proxy, headers=SESSION, **fields):
        body = {"model": "gpt-5", "input": "Research.", "background": True} | fields
        return post(proxy, body, "/v1/responses", headers=headers).status_code

    @staticmethod
    def fetch(proxy, path="resp_a1"):
        with http() as client:
            assert client.request(
                "POST" if "cancel" in path else "GET", f"{proxy.url}/responses/{path}"
            ).is_success


@pytest.mark.parametrize("path", ["resp_a1", "resp_a1?stream=true", "resp_a1/cancel"])
def test_a_background_response_is_counted_once_at_whichever_replica_fetches_it(upstream, start, path):
    first, second = (start(budget={"tokens": 50_000, "cost": 9}) for _ in range(2))
    responses = Background(upstream)
    assert responses.begin(first) == 200
    responses.fetch(second)
    responses.done = True
    for proxy in (second, first, second):
        responses.fetch(proxy, path)
    assert responses.begin(first) == 400
    eventually(lambda: api(first, "/report")["upstream_calls"])
    assert spent(first) == (50_100, price("gpt-5", input_tokens=100, output_tokens=50_000))


def test_background_responses_that_nobody_fetches_count_at_their_limit(upstream, start):
    proxy, responses = start(run_budget={"tokens": 50_000}), Background(upstream)
    assert [responses.begin(proxy, max_output_tokens=20_000) for _ in range(5)] == [200] * 3 + [400] * 2


def test_a_chain_of_background_responses_is_one_conversation(upstream, start):
    proxy, responses = start(budget={"tokens": 50_000}), Background(upstream)
    responses.begin(proxy, {})
    responses.done = True
    responses.fetch(proxy)
    assert [responses.begin(proxy, {}, previous_response_id="resp_a1"), responses.begin(proxy, {})] == [
        400,
        200,
    ]
