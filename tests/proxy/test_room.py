"""The limit on all bodies together, and clients that stall."""

import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.proxy.helpers import HELLO, http, post
from tests.support.upstream import Raw, Say, eventually

LARGE = json.dumps(HELLO | {"padding": "x" * 2_000_000}).encode()


@pytest.fixture
def held(upstream):
    """The first request stays open until its client leaves."""
    upstream.play(Raw([b": open\n\n", 60]), Say("Done."))


def begin(proxy, body, path="/v1/chat/completions", missing=0):
    client = socket.create_connection(("127.0.0.1", proxy.port), timeout=20)
    head = b"POST %b HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % (path.encode(), len(body) + missing)
    client.sendall(head + body)
    return client


@pytest.mark.parametrize("form", ["declared", "chunked", "compressed"])
def test_past_the_limit_a_request_gets_503_and_small_ones_still_pass(start, upstream, held, form):
    proxy = start(limits={"bodies": 3_000_000}, timeouts={"queue": 0.2})

    def send():
        if form == "compressed":
            return post(proxy, gzip.compress(LARGE), headers={"content-encoding": "gzip"})
        with http() as client:
            return client.post(
                proxy.url + "/chat/completions", content=iter([LARGE]) if form == "chunked" else LARGE
            )

    with begin(proxy, LARGE):
        eventually(lambda: upstream.asked)
        refused = send()
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
        assert "limits.bodies" in refused.json()["error"]["message"] and post(proxy).status_code == 200
    upstream.strict = False
    upstream.play(Raw([b": done\n\n"]))
    eventually(lambda: send().status_code == 200)


def test_a_request_waits_for_room_and_one_alone_always_fits(start, upstream, held):
    proxy = start(limits={"bodies": 1000}, timeouts={"queue": 30})
    with ThreadPoolExecutor() as pool:
        with begin(proxy, LARGE):
            eventually(lambda: upstream.asked)
            waiting = pool.submit(post, proxy, LARGE)
            assert not wait([waiting], 0.3).done and len(upstream.asked) == 1
        assert waiting.result(20).status_code == 200


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/files"])
def test_a_stalled_upload_gets_408_and_gives_up_its_place(start, path):
    proxy = start(limits={"streams": 1}, timeouts={"upload": 0.3})
    with begin(proxy, b'{"model"', path, missing=9) as client:
        answer = b"".join(iter(lambda: client.recv(9999), b""))
    assert answer.startswith(b"HTTP/1.1 408") and b"timeouts.upload" in answer
    assert not proxy.stats()["upstream_errors"]
    eventually(lambda: post(proxy).status_code == 200)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/files"])
def test_a_client_that_reads_nothing_gives_up_its_place(start, upstream, path):
    proxy = start(limits={"streams": 1}, timeouts={"read": 2})
    upstream.play(Raw([b": %b\n\n" % (b"x" * 60_000)] * 2000), Say("Done."))
    with begin(proxy, json.dumps(HELLO).encode(), path):
        eventually(lambda: upstream.asked and upstream.asked[0].abandoned)
        eventually(lambda: post(proxy).status_code == 200)
