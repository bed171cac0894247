"""Each fault that docs/deploy.md lists, with its stated outcome."""

import gzip
import json
import signal
import socket
import sys
import threading

import httpx
import openai
import pytest
import zstandard

from tests.proxy.helpers import HELLO, SAME, STUCK, http, post
from tests.support.formats.chat import Agent, chunk
from tests.support.proxy import ProxyProcess
from tests.support.upstream import LOOP, Raw, Say, eventually, refusal

TEXT = chunk({"role": "assistant", "content": "Hello"})
CALL = chunk({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "f", "arguments": '{"a":'}}]})
END = chunk({}, "stop") + b"data: [DONE]\n\n"


def last_error(response):
    return json.loads(response.content.split(b"\n\n")[-3][6:])["error"]


def test_a_reset_reaches_the_client_as_a_reset(upstream, proxy):
    upstream.play(Raw([TEXT, CALL, b"data: {", 0.3], reset=True))
    received = []
    url, broken = proxy.url + "/chat/completions", pytest.raises(httpx.RemoteProtocolError)
    with broken, http() as client, client.stream("POST", url, json=HELLO) as response:
        received.extend(response.iter_raw())
    assert b"".join(received) == TEXT + CALL + b"data: {"
    assert proxy.stats()["upstream_errors"] == {"upstream_broken": 1}


def test_a_stall_ends_with_an_error_event_and_no_half_call(upstream, start):
    upstream.play(Raw([TEXT, CALL, 60]))
    response = post(start(timeouts={"read": 0.5}))
    assert last_error(response)["code"] == "upstream_timeout"
    assert response.content.startswith(TEXT) and b"tool_calls" not in response.content
    eventually(lambda: upstream.asked[0].abandoned)


def test_a_slow_stream_is_no_stall(upstream, start):
    upstream.play(Raw([TEXT, 0.5] * 6 + [END]))
    assert post(start(timeouts={"read": 2})).content == TEXT * 6 + END


BROKEN = [
    b"data: {not json\n\n",
    b"\xff\xfe garbage\n\n\n\n",
    b'data: {"choices":[{"delta":{"content":"\xc3"}}]}\n\n',
    b'data: {"choices":[{"delta":{"content":"\\ud83d"}}]}\n\n',
    b'data: {"choices":[7,{"delta":[]}]}\n\n',
    b'data: {"choices":[{"delta":{"content":7,"tool_calls":"x","reasoning":{}}}]}\n\n',
    b"data: " + b"[" * 100_000 + b"\n\n",
]


def test_broken_events_pass_as_they_are_and_the_rest_is_still_watched(upstream, proxy):
    upstream.play(Raw([*BROKEN, chunk({"content": LOOP})]), Say("Done."))
    received = post(proxy).content
    assert received.startswith(b"".join(BROKEN)) and b'"cut"' in received
    assert len(upstream.asked) == 1 and proxy.stats()["uninspected"] == {"unreadable_reply": 1}
    assert not proxy.stats()["internal_errors"]


def test_an_error_event_releases_what_was_held(upstream, proxy):
    body = [TEXT, CALL, b'data: {"error":{"message":"overloaded"}}\n\n']
    upstream.play(Raw(body))
    assert post(proxy).content == b"".join(body)


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (refusal(503), "retry_failed"),
        (refusal(429), "retry_failed"),
        (Raw([TEXT, 0.2], reset=True), "upstream_broken"),
    ],
)
def test_a_failure_during_a_retry_is_an_error_event(upstream, proxy, step, code):
    upstream.play(Say(LOOP), step)
    with pytest.raises(openai.APIError) as raised:
        Agent(proxy.url).turn()
    assert (raised.value.code, len(upstream.asked)) == (code, 2)
    assert proxy.events(1)[0]["outcome"] == "unknown"


def test_a_failure_during_the_retry_of_a_whole_reply_is_relayed(upstream, proxy):
    upstream.play(Say(LOOP), refusal(429, headers=[("retry-after", "3")]))
    response = post(proxy, HELLO | {"stream": False})
    assert (response.status_code, response.headers["retry-after"]) == (429, "3")


PLACES = {
    "a stream rule": "loopbreak_detectors.stream.watcher.StreamWatcher.feed",
    "a stream rule's last look": "loopbreak_detectors.stream.watcher.StreamWatcher.finish",
    "a history rule": "loopbreak.policy.history.on_request",
    "a rule on proposed calls": "loopbreak.policy.history.on_reply",
    "the transcript": "loopbreak.exchange.review.Transcript",
    "the request view": "loopbreak.dialects.chat.message.read",
    "the edits": "loopbreak.dialects.chat.request.ChatRequest.render",
    "the reader": "loopbreak.dialects.chat.reader.ChatReader.read",
    "the reader's reply": "loopbreak.dialects.chat.reader.ChatReader.reply",
    "the writer": "loopbreak.dialects.chat.writer.ChatWriter.relay",
}


@pytest.mark.sampled
@pytest.mark.parametrize("place", PLACES)
def test_when_our_own_code_raises_traffic_flows_and_it_is_counted(upstream, proxy, monkeypatch, place):
    def fail(*args, **kwargs):
        raise RuntimeError("a bug")

    monkeypatch.setattr(PLACES[place], fail)
    upstream.play(Raw([TEXT + CALL + END]))
    turns = [{"role": "assistant", "content": "Hi."}, {"role": "user", "content": "More."}]
    body = json.dumps(HELLO | {"messages": HELLO["messages"] + turns}).encode()
    assert post(proxy, body).content == TEXT + CALL + END
    assert upstream.asked[0].body == body and proxy.stats()["internal_errors"]


def test_with_a_corrupt_store_traffic_flows_and_loops_are_halted(upstream, start, tmp_path):
    (tmp_path / "store.db").write_bytes(b"not a database" * 1000)
    proxy = start()
    assert Agent(proxy.url).turn().text == "Hello."
    upstream.play(Say(LOOP))
    assert Agent(proxy.url).turn().info["action"] == "halt"
    assert proxy.stats()["store_errors"] and (tmp_path / "store.db").read_bytes().startswith(
        b"not a database"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size")
def test_on_a_full_disk_loops_are_halted_and_no_note_is_given(upstream, tmp_path):
    import resource

    upstream.play(STUCK)
    with ProxyProcess(upstream.url, tmp_path) as proxy:
        agent = Agent(proxy.url).turn()
        resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (1, 1))
        while agent.calls:
            agent.answer(SAME)
            agent.turn()
    assert agent.info["action"] == "halt"
    assert not any(b"[loopbreak]" in asked.body for asked in upstream.asked)


@pytest.mark.slow
def test_kill_9_during_writes_loses_no_released_edit(upstream, tmp_path):
    upstream.play(lambda asked: Say("Fine.") if b"[loopbreak]" in asked.body else Say(LOOP, delta=4000))
    released = []

    def converse(url, worker):
        for number in range(10_000):
            body = HELLO | {"messages": [{"role": "user", "content": f"Task {worker}-{number}."}]}
            try:
                lines = client.post(url + "/chat/completions", json=body).content.split(b"\n")
            except httpx.TransportError:
                return
            chunks = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
            text = "".join(each["choices"][0]["delta"].get("content") or "" for each in chunks)
            released.append([*body["messages"], {"role": "assistant", "content": text}])

    with http() as client, ProxyProcess(upstream.url, tmp_path, "--set", "timeouts.store=30") as proxy:
        workers = [threading.Thread(target=converse, args=(proxy.url, worker)) for worker in range(6)]
        for worker in workers:
            worker.start()
        eventually(lambda: len(released) >= 30, 90)
        proxy.process.send_signal(signal.SIGKILL)
        for worker in workers:
            worker.join()
    with http() as client, ProxyProcess(upstream.url, tmp_path) as proxy:
        for history in released:
            client.post(
                proxy.url + "/chat/completions", json=HELLO | {"messages": [*history, *HELLO["messages"]]}
            )
            assert upstream.asked[-1].json["messages"][3] == {"role": "assistant", "content": "Fine."}


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_the_limit_gets_413(upstream, start, chunked):
    body = json.dumps(HELLO).encode() + b" " * 2000
    with http() as client:
        url = start(limits={"body": 1000}).url + "/chat/completions"
        response = client.post(url, content=iter([body]) if chunked else body)
    assert response.status_code == 413 and "limits.body" in response.text and not upstream.asked


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_a_body_that_grows_over_the_limit_gets_413(upstream, start, encoding, compress):
    proxy = start(limits={"decompressed_body": 1 << 20})
    response = post(proxy, compress(b" " * (8 << 20)), headers={"content-encoding": encoding})
    assert response.status_code == 413 and "limits.decompressed_body" in response.text and not upstream.asked


@pytest.mark.parametrize(
    ("limit", "chunks"),
    [("event", [b"data: " + b"x" * 5000, 60]), ("held", [CALL] * 50 + [60])],
    ids=["event", "held"],
)
def test_a_reply_over_a_limit_ends_with_an_error_that_names_it(upstream, start, limit, chunks):
    upstream.play(Raw([TEXT, *chunks]))
    response = post(start(limits={limit: 1000}))
    assert response.content.startswith(TEXT) and f"limits.{limit}" in last_error(response)["message"]
    eventually(lambda: upstream.asked[0].abandoned)


@pytest.mark.parametrize("settings", [{"limits": {"reply": 8}}, {"limits": {"event": 50}, "mode": "watch"}])
def test_what_is_too_long_to_watch_passes_unread(upstream, start, settings):
    upstream.play(Raw([TEXT * 3 + b"da", b"ta: {}\n\n" + END]))
    proxy = start(**settings)
    assert post(proxy).content == TEXT * 3 + b"data: {}\n\n" + END
    assert sum(proxy.stats()["uninspected"].values()) == 1


def test_one_stream_too_many_gets_503(upstream, start):
    upstream.play(Raw([TEXT, 60]), Say("Hello."))
    proxy = start(limits={"streams": 1})
    with http() as client, client.stream("POST", proxy.url + "/chat/completions", json=HELLO):
        refused = post(proxy)
        assert client.get(proxy.origin + "/health").status_code == 200
    assert (refused.status_code, refused.headers["retry-after"]) == (
        503,
        "1",
    ) and "limits.streams" in refused.text
    eventually(lambda: post(proxy).status_code == 200)


@pytest.mark.slow
def test_a_reader_that_stops_stops_its_upstream(upstream, proxy):
    sent, filler = [0], b": " + b"x" * 65_000 + b"\n\n"

    def chunks():
        for sent[0] in range(4000):
            yield filler

    upstream.play(Raw(chunks()))
    body = json.dumps(HELLO).encode()
    with socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.sendall(
            b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%s"
            % (len(body), body)
        )
        seen = []
        eventually(lambda: seen.append(sent[0]) or (len(seen) > 50 and 0 < seen[-50] == seen[-1]), 60)
        assert sent[0] < 1000
        while not upstream.asked[0].finished:
            assert client.recv(1 << 20)
