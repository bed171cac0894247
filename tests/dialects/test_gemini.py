"""What is particular to Gemini's API."""

import json

import pytest

from tests.proxy.helpers import post
from tests.support.formats import gemini
from tests.support.proxy import ProxyProcess
from tests.support.upstream import LOOP, Raw, Say

ASK = {"contents": [{"parts": [{"text": "Hello."}]}]}
WHOLE, ARRAY = "/v1beta/models/m:generateContent", "/v1beta/models/m:streamGenerateContent"
SSE = ARRAY + "?alt=sse"
KEY = "caller-key-0123456789abcdef"


def chunks_of(response):
    lines = response.text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: ")] or response.json()


def parts_of(chunks, index=0):
    own = (each for chunk in chunks for each in chunk["candidates"] if each["index"] == index)
    return [part for each in own for part in each["content"]["parts"]]


def text_of(chunks, index=0):
    return "".join(part.get("text", "") for part in parts_of(chunks, index))


@pytest.mark.parametrize(
    ("base", "version"),
    [("", "/v1"), ("", "/v1beta"), ("/v1", "/v1"), ("/v1", "/v1beta"), ("/v1beta", "/v1beta")],
)
def test_the_upstreams_url_may_have_a_version_or_none(upstream, start, base, version):
    path = version + "/models/m:generateContent"
    post(start(upstream=upstream.url.removesuffix("/v1") + base), ASK, path)
    assert upstream.asked[0].path == path


def test_a_healthy_array_keeps_its_bytes(upstream, proxy):
    body = b"".join(gemini.framed([gemini.chunk([{"text": 'a "]}'}]), gemini.chunk([], "STOP")], sse=False))
    upstream.play(Raw([bytes([each]) for each in body], headers=[("content-type", "application/json")]))
    assert post(proxy, ASK, ARRAY).content == body and proxy.stats()["requests"] == 1


@pytest.mark.parametrize("hold", ["auto", "reply"])
@pytest.mark.parametrize(("second", "ending"), [(Say("Done."), "STOP"), (Say(LOOP), "MAX_TOKENS")])
def test_a_cut_array_is_still_one_array(upstream, start, hold, second, ending):
    upstream.play(Say(LOOP), second)
    chunks = post(start(hold=hold), ASK, ARRAY).json()
    assert chunks[-1]["candidates"][0]["finishReason"] == ending and len(text_of(chunks)) < len(LOOP) / 4
    assert not upstream.problems


def test_only_the_looping_candidate_is_ended(upstream, proxy):
    looping = [gemini.chunk([{"text": text}]) for text in Say().split(LOOP)]
    upstream.play(Raw(gemini.framed([*looping, gemini.chunk([{"text": "Fine."}], "STOP", index=1)])))
    chunks = chunks_of(post(proxy, ASK | {"generationConfig": {"candidateCount": 2}}, SSE))
    assert text_of(chunks, 1) == "Fine." and len(text_of(chunks)) < len(LOOP) / 4


def test_a_loop_in_streamed_arguments_never_reaches_the_client(upstream, proxy):
    pieces = [{"partialArgs": [{"jsonPath": "$.text", "stringValue": x}]} for x in Say().split(LOOP * 3)]
    calls = [{"functionCall": each | {"willContinue": True}} for each in ({"name": "write"}, *pieces)]
    upstream.play(Raw([*gemini.framed([gemini.chunk([call]) for call in calls]), 60]), Say("Done."))
    parts = parts_of(chunks_of(post(proxy, ASK, SSE)))
    assert not any("functionCall" in part for part in parts) and {"text": "Done."} in parts


def test_a_retry_keeps_the_clients_spelling_and_reaches_a_temperature_of_one(upstream, proxy):
    upstream.strict = False
    upstream.play(Say(LOOP), Say("Done."))
    post(proxy, ASK | {"generation_config": {"temperature": 0, "top_k": 3}}, WHOLE)
    retry = upstream.asked[1].json
    assert "generationConfig" not in retry and retry["generation_config"] == {"temperature": 1, "top_k": 3}


def test_an_unstreamed_request_can_be_streamed_upstream(upstream, start):
    upstream.play(Say("Hello there.", "Greet.", delta=3))
    direct = post(start(), ASK, WHOLE + "?key=k").json()
    rebuilt = post(start(stream_upstream="always"), ASK, WHOLE + "?key=k").json()
    assert upstream.asked[1].path == ARRAY + "?key=k&alt=sse"
    assert text_of([rebuilt]) == text_of([direct]) and rebuilt["usageMetadata"] == direct["usageMetadata"]


def test_a_client_token_in_the_url_gives_way_to_the_operators_key(upstream, start):
    proxy = start(client_tokens=[KEY], upstreams={"g": {"url": upstream.url, "api_key": "operator"}})
    assert post(proxy, ASK, f"/loopbreak/to/g{WHOLE}?key=wrong").status_code == 401
    assert post(proxy, ASK, f"/loopbreak/to/g{SSE}&key={KEY}").status_code == 200
    assert [(each.path, each.headers["x-goog-api-key"]) for each in upstream.asked] == [(SSE, "operator")]


def test_a_key_in_the_url_is_neither_logged_nor_stored(upstream, tmp_path):
    upstream.play(Say(f"My key is {KEY}, so I should try it. " * 200))
    env = {"LOOPBREAK_LOG_LEVEL": "debug", "LOOPBREAK_EXCERPTS": "true"}
    with ProxyProcess(upstream.url, tmp_path, env=env) as proxy:
        post(proxy, ASK, f"{SSE}&key={KEY}")
        upstream.play(Raw([], reset=True))
        assert post(proxy, ASK, f"{WHOLE}?key={KEY}").status_code == 502
        proxy.events(3)
        proxy.process.terminate()
        proxy.process.wait()
    assert KEY in upstream.asked[0].path
    assert [path.name for path in tmp_path.iterdir() if KEY.encode() in path.read_bytes()] == []
