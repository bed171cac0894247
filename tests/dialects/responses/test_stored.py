"""What the id of a stored response leads to after an intervention."""

import json

import httpx
import openai
import pytest

from tests.support.formats import responses
from tests.support.formats.responses import Agent, as_json
from tests.support.upstream import LOOP, Raw, Say, Upstream, refusal

STREAMS = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
READ = Say("Reading.", "Look first.", [("read", {"path": "a.py"})])
START = "The build has two faults, and the first is in the makefile. "
JSON = [("content-type", "application/json")]


def serve_stored(upstream):
    """Makes the upstream answer for the responses that it has, and returns those by id."""
    stored = upstream.memory["responses"]

    def answer(asked):
        name, _, rest = asked.path.partition("?")[0].partition("/responses/")[2].partition("/")
        if name not in stored or stored[name][0].abandoned:
            return refusal(404, f"Response with id '{name}' not found.")
        request, items = stored[name]
        given = responses.history(request)
        if asked.method == "DELETE":
            del stored[name]
            body = {"id": name, "object": "response", "deleted": True}
        elif rest:
            body = {"object": "list", "data": given, "has_more": False}
        else:
            body = responses.response_of(items[len(given) :]) | {"id": name}
        return Raw([json.dumps(body, indent=3).encode()], headers=JSON)

    upstream.play(answer)
    return stored


def continued(upstream, url, rest="The second is a missing header.", **options):
    """Returns an agent whose answer was joined from two attempts."""
    upstream.play(Say(START + LOOP), Say(rest))
    agent = Agent(url, chain=True, **options).turn()
    assert agent.text.startswith(START)
    assert agent.text.endswith(rest)
    return agent


def is_as_given(agent):
    found = agent.client.responses.retrieve(agent.final.id)
    got = found.id, found.status, found.output_text, [as_json(item) for item in found.output][-1]
    return got == (agent.final.id, agent.final.status, agent.text, agent.output[-1])


@STREAMS
@pytest.mark.parametrize("pause", [0, 0.002], ids=["cut attempt stored", "cut attempt not stored"])
def test_an_id_leads_to_the_retry(pause, stream, upstream, proxy):
    upstream.play(Say(reasoning=LOOP, pause=pause), READ)
    agent = Agent(proxy.url, chain=True, stream=stream).turn()
    serve_stored(upstream)
    assert is_as_given(agent)
    items = agent.client.responses.input_items.list(agent.final.id, limit=5)
    assert items.data[0].content.startswith("Fix the build.")
    assert upstream.asked[-1].path.endswith("/input_items?limit=5")


@STREAMS
def test_an_id_leads_to_all_of_an_answer_from_two_attempts(stream, upstream, start):
    agent = continued(upstream, start(retry={"note": True}).url, stream=stream)
    serve_stored(upstream)
    assert is_as_given(agent)


def test_an_end_mark_after_the_retry_changes_nothing(upstream, proxy):
    def with_end_mark(asked):
        return Raw([b"".join(responses.events(READ, asked, upstream.memory)) + b"data: [DONE]\n\n"])

    upstream.play(Say(reasoning=LOOP), with_end_mark)
    agent = Agent(proxy.url, chain=True).turn()
    serve_stored(upstream)
    assert is_as_given(agent)


def test_an_id_leads_to_the_ending_of_a_halt(upstream, start):
    upstream.play(Say(LOOP))
    agent = Agent(start(stream_upstream="never").url, chain=True, stream=False).turn()
    serve_stored(upstream)
    assert agent.truncated
    assert is_as_given(agent)


def test_a_halted_stream_never_reads_as_completed(upstream, proxy):
    upstream.play(Say(LOOP))
    tools = [{"type": "function", "name": "read", "parameters": {}}]
    agent = Agent(proxy.url, chain=True, tools=tools).turn()
    assert agent.error == "loop_detected"
    stored = serve_stored(upstream)
    for asked, _ in stored.values():
        asked.abandoned = False
    found = agent.client.responses.retrieve(next(iter(stored)))
    assert (found.status, found.output_text) == ("failed", agent.text)


@STREAMS
def test_deleting_removes_every_attempt_and_nothing_earlier(stream, upstream, proxy):
    upstream.play(READ, Say(reasoning=LOOP), Say(reasoning=LOOP), Say("Done."))
    agent = Agent(proxy.url, chain=True, stream=stream).turn()
    first = agent.final.id
    agent.answer("pass")
    assert agent.turn().info["attempts"] == 3
    stored = serve_stored(upstream)
    answer = agent.client.responses.with_raw_response.delete(agent.final.id)
    assert json.loads(answer.content)["id"] == agent.final.id
    assert [name for name, (asked, _) in stored.items() if not asked.abandoned] == [first]
    with pytest.raises(openai.NotFoundError):
        agent.client.responses.retrieve(agent.final.id)


def test_a_deletion_that_partly_fails_says_so_and_can_be_repeated(upstream, proxy):
    agent = continued(upstream, proxy.url)
    upstream.play(Raw([b"{}"], headers=JSON), refusal(500))
    with pytest.raises(openai.InternalServerError):
        agent.client.responses.delete(agent.final.id)
    stored = serve_stored(upstream)
    agent.client.responses.delete(agent.final.id)
    assert all(asked.abandoned for asked, _ in stored.values())


def test_an_attempt_at_the_fallback_is_found_there_without_the_callers_key(upstream, start):
    with Upstream(READ) as other:
        upstream.play(Say(reasoning=LOOP))
        fallback = {"model": "big", "upstream": "other"}
        proxy = start(upstreams={"other": {"url": other.url}}, fallback=fallback)
        agent = Agent(proxy.url, chain=True).turn()
        serve_stored(upstream)
        stored = serve_stored(other)
        assert is_as_given(agent)
        agent.client.responses.delete(agent.final.id)
        assert not stored
        assert not any("authorization" in asked.headers for asked in other.asked)


def test_a_healthy_id_passes_byte_for_byte(upstream, proxy):
    agent = Agent(proxy.url, chain=True).turn()
    serve_stored(upstream)
    path = f"/responses/{agent.final.id}?include[]=a"
    for method in ("GET", "DELETE"):
        upstream.play(Raw([b'{ "id" : 1.0 }'], headers=JSON))
        headers = {"authorization": "Bearer key-1"}
        got = httpx.request(method, proxy.url + path, headers=headers, trust_env=False)
        assert (got.content, upstream.asked[-1].path) == (b'{ "id" : 1.0 }', "/v1" + path)
    assert len(upstream.asked) == 3


def test_another_caller_gets_only_what_the_upstream_gives_it(upstream, proxy):
    name, before = continued(upstream, proxy.url).final.id, len(upstream.asked)
    upstream.play(refusal(404))
    stranger = Agent(proxy.url, key="key-2").client.responses
    for ask in (stranger.retrieve, stranger.delete):
        with pytest.raises(openai.NotFoundError):
            ask(name)
    assert [asked.path for asked in upstream.asked[before:]] == [f"/v1/responses/{name}"] * 2


def test_a_key_that_the_upstream_refuses_gets_no_answer_from_the_store(upstream, proxy):
    agent = continued(upstream, proxy.url)
    upstream.play(refusal(401))
    with pytest.raises(openai.AuthenticationError):
        agent.client.responses.retrieve(agent.final.id)


def test_an_answer_with_a_secret_is_not_stored_and_the_error_says_so(upstream, proxy, tmp_path):
    secret = "sk-proj-Zq8Lm3Xv7Rt1Yb5Nc9Kd2Wf6Hs4Jg0PaUe"
    agent = continued(upstream, proxy.url, f"The second is the key {secret} in the source.")
    serve_stored(upstream)
    with pytest.raises(openai.BadRequestError, match="response_not_kept"):
        agent.client.responses.retrieve(agent.final.id)
    assert not any(secret.encode() in file.read_bytes() for file in tmp_path.glob("store.db*"))


def with_a_picture(url, **options):
    picture = {"type": "input_image", "image_url": "data:image/png;base64," + "QUJD" * 80_000}
    return Agent(url, [{"type": "input_text", "text": "What is this?"}, picture], chain=True, **options)


@pytest.mark.parametrize("pause", [0, 0.002], ids=["cut attempt stored", "cut attempt not stored"])
def test_a_halt_whose_input_was_not_kept_is_not_continued(pause, upstream, proxy):
    upstream.play(Say(LOOP, pause=pause))
    agent, before = with_a_picture(proxy.url).turn(), len(upstream.asked)
    upstream.play(Say("Done."))
    agent.tell("Try again.")
    with pytest.raises(openai.BadRequestError, match="previous_response_not_kept"):
        agent.turn()
    assert len(upstream.asked) == before


def test_a_large_input_that_the_upstream_has_whole_is_continued_there(upstream, start):
    upstream.play(Say(LOOP))
    agent = with_a_picture(start(stream_upstream="never").url, stream=False).turn()
    assert agent.info["action"] == "halt"
    upstream.play(Say("Done."))
    agent.tell("Try again.")
    assert agent.turn().text == "Done."
    assert "input_image" in json.dumps(responses.history(upstream.asked[-1]))
