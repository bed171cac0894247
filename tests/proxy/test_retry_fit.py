"""A retry does without what its server refuses, and no more than that."""

import logging

import pytest

from tests.proxy.helpers import HELLO, post
from tests.support.apis import both_forms
from tests.support.formats import chat, messages, responses
from tests.support.server_kinds import ServerKind
from tests.support.upstream import LOOP, Raw, Say, refusal

OURS = ("temperature", "presence_penalty", "frequency_penalty")


def sent(asked):
    return [name for name in OURS if name in asked.json]


def recovers(upstream, proxy, api=chat, loops=1, **fields):
    """The upstream requests of a turn that loops and then succeeds."""
    upstream.play(*[Say(LOOP)] * loops, Say("Done."))
    first = len(upstream.asked)
    assert api.Agent(proxy.url, **fields).turn().text.endswith("Done.")
    return upstream.asked[first:]


@pytest.mark.parametrize(("own", "retried"), [(None, None), (0, 0.7), (0.9, 0.9)])
def test_the_temperature_in_effect_is_never_lowered(upstream, proxy, own, retried):
    fields = {} if own is None else {"temperature": own}
    assert recovers(upstream, proxy, **fields)[1].json.get("temperature") == retried


def test_each_retry_has_another_seed(upstream, proxy):
    assert len({asked.json["seed"] for asked in recovers(upstream, proxy, loops=2, seed=7)}) == 3


@pytest.mark.sampled
@both_forms
@pytest.mark.parametrize("in_200", ["", "stream", "json"])
def test_a_named_field_alone_is_dropped_and_remembered(upstream, proxy, in_200, stream):
    refuses = {"m": {"presence_penalty": "Model m does not support parameter presencePenalty."}}
    upstream.kind = ServerKind(refuses=refuses, in_200=in_200)
    kept = ["temperature", "frequency_penalty"]
    asked = recovers(upstream, proxy, temperature=0, stream=stream)
    assert list(map(sent, asked[1:])) == [list(OURS), kept]
    assert list(map(sent, recovers(upstream, proxy, temperature=0, stream=stream)[1:])) == [kept]
    assert sent(recovers(upstream, proxy, temperature=0, model="other")[1]) == list(OURS)


def test_an_error_that_names_nothing_costs_only_one_kind_of_field(upstream, proxy):
    upstream.kind = ServerKind(refuses={"m": {"frequency_penalty": "Invalid argument."}})
    assert sent(recovers(upstream, proxy, seed=1, temperature=0)[-1]) == ["temperature"]
    [_, retry] = recovers(upstream, proxy, seed=1, temperature=0)
    assert (retry.json["temperature"], retry.json["seed"]) == (0.7, 2)


def test_a_fallback_that_refuses_our_sampling_is_still_used(upstream, start):
    upstream.kind = ServerKind(refuses={"big": {name: f"Unsupported: {name}" for name in OURS[1:]}})
    proxy = start(fallback={"model": "big"})
    last = recovers(upstream, proxy, loops=2)[-1]
    assert (last.json["model"], sent(last)) == ("big", [])
    assert proxy.events(2)[-1]["action"] == "switch"


def test_a_retry_that_no_longer_fits_asks_for_fewer_tokens(upstream, proxy):
    upstream.kind = ServerKind(context=4020)
    *_, refused, last = recovers(upstream, proxy, max_tokens=4000)
    assert refused.problem and 1000 <= last.json["max_tokens"] < 4000 and sent(last) == sent(refused)


def test_a_retry_has_a_request_id_of_its_own(upstream, proxy):
    recovers(upstream, proxy, loops=2, extra_body={"rid": "job-1"})
    assert not upstream.problems


@both_forms
@pytest.mark.parametrize("error", [refusal(400, "No such luck, sk-abcdefghijklmnopqrstuv."), refusal(404)])
def test_a_refused_retry_ends_as_a_halt_and_the_log_has_the_reason(upstream, proxy, caplog, stream, error):
    upstream.play(Say(LOOP), error)
    with caplog.at_level(logging.WARNING):
        assert chat.Agent(proxy.url, stream=stream).turn().info["action"] == "halt"
    assert f"a retry failed with {error.status}" in caplog.text and "abcdefghijkl" not in caplog.text
    assert ("No such luck" in caplog.text) == (error.status == 400)
    assert proxy.stats()["refused_retries"] and len(upstream.asked) <= 6


def test_the_client_sees_the_error_for_its_own_request(upstream, proxy):
    upstream.play(Say(LOOP, "A plan."), Say("Done.", "Another."))
    agent = messages.Agent(proxy.url).turn()
    agent.tell("Read all of this.")
    upstream.play(refusal(400, "prompt is too long"), refusal(400, "Invalid `signature`"))
    with pytest.raises(Exception, match="prompt is too long"):
        agent.turn()


@pytest.mark.parametrize(
    ("api", "fields", "name"),
    [(responses, {}, "presence_penalty"), (messages, {"temperature": 0.1}, "temperature")],
    ids=["responses", "messages"],
)
def test_a_setting_names_the_server(upstream, start, api, fields, name):
    upstream.kind = ServerKind(takes=OURS)
    proxy = start(retry={"server": "vllm"})
    assert recovers(upstream, proxy, api, extra_body=fields)[1].json[name] >= 0.6


def test_the_setting_overrides_the_guess(upstream, start):
    upstream.kind = ServerKind(header="llama.cpp")
    retry = recovers(upstream, start(retry={"server": "other"}))[1]
    assert retry.json["messages"][-1]["role"] == "user"


@pytest.mark.parametrize("route", ["/v1/stream/", "/v1/stream?conv_id="])
def test_a_cut_ends_a_job_that_would_outlive_its_connection(upstream, proxy, route):
    kind = upstream.kind = ServerKind(header="llama.cpp", job_route=route)
    upstream.play(Say(LOOP, pause=0.001))
    post(proxy, headers={"x-conversation-id": "a/b c"})
    methods = "".join(asked.method[0] for asked in upstream.asked)
    assert methods.count("P") == 3 and "PP" not in methods and not kind.jobs


def test_a_healthy_job_is_left_alone(upstream, proxy):
    upstream.kind = ServerKind(header="llama.cpp", job_route="/v1/stream/")
    post(proxy, HELLO, headers={"x-conversation-id": "a"})
    assert [asked.method for asked in upstream.asked] == ["POST"]


def test_an_error_inside_the_first_reply_passes_as_it_is(upstream, proxy):
    error = b'data: {"error": {"code": 400, "message": "no presence_penalty"}}\n\n'
    upstream.play(Raw([error]))
    assert post(proxy).content == error and len(upstream.asked) == 1
