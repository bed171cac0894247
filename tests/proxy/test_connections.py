"""Connections to the upstream: which are used again, and that no request is sent twice."""

import contextlib
import json
import re
import socket
import socketserver
import threading
import time
from http.client import HTTPResponse

import pytest

from loopbreak.proxy.upstream import Upstreams
from loopbreak.settings.model import Settings
from tests.proxy.helpers import HELLO, post
from tests.support.upstream import LOOP

WHOLE = HELLO | {"stream": False}


@contextlib.contextmanager
def server(*texts, head=b"", then_close=False):
    """Yields its URL and each request's connection. For a text of None, it closes without an answer."""
    seen, script = [], list(texts)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while request := b"".join(iter(self.rfile.readline, b"\r\n")) if self.rfile.peek(1) else b"":
                self.rfile.read(int(re.search(rb"(?i)content-length: (\d+)", request)[1]))
                seen.append(self.client_address[1])
                if (text := script.pop(0)) is None:
                    return
                choice = {
                    "index": 0,
                    "message": {"role": "assistant", "content": text},
                    "finish_reason": "length",
                }
                body = json.dumps({"choices": [choice]}).encode()
                kind = b"content-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
                self.wfile.write(b"HTTP/1.1 200 OK\r\n" + head + kind + body)
                if then_close:
                    time.sleep(0.05)
                    return

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as running:
        running.daemon_threads = True
        threading.Thread(target=running.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_address[1]}/v1", seen
        running.shutdown()


@pytest.mark.parametrize("extra", [{}, {"x-name": b"caf\xe9"}], ids=["plain", "exact"])
@pytest.mark.parametrize(("announced", "reused"), [(b"timeout=1, max=9", False), (b"timeout=60", True)])
def test_a_connection_is_dropped_before_its_announced_timeout(start, announced, reused, extra):
    with server(*"abc", head=b"keep-alive: %b\r\n" % announced) as (url, seen):
        proxy = start(upstream=url)
        for pause in (0, 0, 0.6):
            time.sleep(pause)
            assert post(proxy, WHOLE, headers=extra).status_code == 200
    assert (seen[1] == seen[2]) == reused


async def test_a_connection_that_closed_while_we_were_busy_is_not_used():
    with server(*"ab", then_close=True) as (url, seen):
        upstreams = Upstreams(Settings(upstream=url))
        target = upstreams.named["default"].target("/v1/chat/completions", [])
        for _ in range(2):
            response = await upstreams.open("POST", target, b"{}")
            assert b"choices" in await response.read_up_to(9999)
            time.sleep(0.3)
        await upstreams.close()
    assert len(seen) == 2


@pytest.mark.parametrize("texts", [["a", None], ["a", LOOP, None]], ids=["the client's", "a retry"])
def test_a_request_that_was_written_is_not_sent_again(start, texts):
    with server(*texts) as (url, seen):
        proxy = start(upstream=url)
        assert [post(proxy, WHOLE).status_code for _ in range(2)] == [200, 502]
    assert len(seen) == len(texts)


def test_a_retry_has_a_connection_of_its_own(start):
    with server(LOOP, "Done.", then_close=True) as (url, seen):
        assert post(start(upstream=url), WHOLE).json()["loopbreak"]["action"] == "resume"
    assert len(set(seen)) == 2


def _ask_raw(client, version=b"1.1", headers=b""):
    body = json.dumps(HELLO).encode()
    head = b"POST /v1/chat/completions HTTP/%b\r\nhost: x\r\n%bcontent-length: %d\r\n\r\n"
    client.sendall(head % (version, headers, len(body)) + body)
    response = HTTPResponse(client)
    response.begin()
    return response, response.read()


def test_a_connection_may_go_from_plain_requests_to_unusual_ones(upstream, proxy):
    offer = b"connection: Upgrade\r\nUPGRADE: h2c\r\n"
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=30) as client:
        for headers in (b"", b"", offer, b"", "x-name: é\r\n".encode()):
            assert b"Hello." in _ask_raw(client, headers=headers)[1]
    assert [asked.json for asked in upstream.asked] == [HELLO] * 5


def test_http_1_0_gets_no_chunks(upstream, proxy):
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=30) as client:
        response, body = _ask_raw(client, b"1.0")
    assert response.getheader("transfer-encoding") is None and body.startswith(b"data:")


@pytest.mark.parametrize(
    "opening",
    [b"content-length: 2\r\n\r\n{}POST / HTTP/1.1\r\nx: ", b"transfer-encoding: chunked\r\n\r\n0\r\nx: "],
    ids=["a pipelined head", "trailers"],
)
def test_what_follows_a_body_cannot_grow_without_end(upstream, proxy, opening):
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=30) as client:
        client.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\n" + opening)
        with pytest.raises(ConnectionError):
            for _ in range(30):
                client.sendall(b"x" * (1 << 20))
