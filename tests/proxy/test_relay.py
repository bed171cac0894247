import contextlib
import gzip
import http.client
import json
import logging
import os
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import brotli
import pytest
import trustme
import zstandard

from tests.proxy import helpers
from tests.proxy.helpers import HELLO, post
from tests.support.formats.chat import chunk, whole
from tests.support.proxy import free_port
from tests.support.upstream import LOOP, Raw, Say, Upstream, eventually, refusal

JSON = [("content-type", "application/json")]


def raw_request(proxy, method, target, body=None, headers=None):
    """With the target exactly as given, which httpx would tidy."""
    connection = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=30)
    connection.request(method, target, body, headers or {})
    response = connection.getresponse()
    return response.status, response.read()


def test_a_healthy_request_and_reply_cross_unchanged(upstream, proxy):
    reply = b": hello\r\n\r\n" + chunk({"content": "a\u2028b"}) + chunk({}, "stop") + b"data: [DONE]"
    headers = [("content-type", "text/event-stream"), ("x-ratelimit-remaining-tokens", "7")]
    upstream.play(Raw([bytes([byte]) for byte in reply], headers=headers))
    body = b'{ "messages":[{"role":"user","content":"\\ud83d"}],\n "stream":true, "z":1.0 }'
    sent = [
        ("authorization", "Bearer sk-1"),
        ("x-two", "a"),
        ("x-two", "b"),
        ("connection", "x-hop"),
        ("x-hop", "1"),
    ]
    response = post(proxy, body, "/v1/chat/completions?a=%2f&b", headers=sent)
    [asked] = upstream.asked
    assert (asked.body, asked.path) == (body, "/v1/chat/completions?a=%2f&b")
    assert asked.headers["authorization"] == "Bearer sk-1" and asked.headers.getall("x-two") == ["a", "b"]
    assert "x-hop" not in asked.headers and asked.headers["accept-encoding"] == "identity"
    assert (response.content, response.headers["x-ratelimit-remaining-tokens"]) == (reply, "7")
    assert proxy.stats()["requests"] == 1


@pytest.mark.parametrize(
    ("base", "path", "arrives"),
    [
        ("/v1", "/v1/models", "/v1/models"),
        ("/v1/", "/api/tags", "/api/tags"),
        ("/v1beta/openai", "/v1/models", "/v1beta/openai/models"),
        (
            "/api/v1",
            "/openai/deployments/d/embeddings?api-version=1",
            "/api/openai/deployments/d/embeddings?api-version=1",
        ),
        ("", "/v1/models/a%2Fb", "/models/a%2Fb"),
    ],
)
def test_paths_go_under_the_base(upstream, start, base, path, arrives):
    upstream.play(Raw([b"{}"], headers=JSON))
    assert raw_request(start(upstream=upstream.url.removesuffix("/v1") + base), "GET", path) == (200, b"{}")
    assert upstream.asked[0].path == arrives


def test_azure_paths_are_inspected(upstream, proxy):
    upstream.play(Say(LOOP), Say("Done."))
    assert b'"resume"' in post(proxy, path="/openai/deployments/d/chat/completions?api-version=1").content
    assert upstream.asked[1].path == "/openai/deployments/d/chat/completions?api-version=1"


@pytest.mark.parametrize(
    "path", ["/v1/../x", "/v1/%2e%2E/x", "/v1/..%2fx", "/v1/a/..\\..", "/v1/%252e%252e/x", "/v1/..;/x"]
)
def test_no_path_leaves_the_base(upstream, proxy, path):
    assert raw_request(proxy, "GET", path)[0] == 400 and not upstream.asked


def test_no_request_names_a_host(upstream, proxy):
    with Upstream() as other:
        there = f"127.0.0.1:{other.port}"
        upstream.play(Raw([], 307, [("location", other.url)]))
        for target in (f"http://{there}/v1/models", f"//{there}/x", f"/@{there}/x"):
            assert (
                raw_request(proxy, "GET", target, headers={"host": there, "x-forwarded-host": there})[0]
                == 307
            )
        assert raw_request(proxy, "GET", f"/loopbreak/to/{there}/v1/models")[0] == 404
        assert len(upstream.asked) == 3 and not other.asked


@pytest.mark.parametrize("chunked", [False, True])
def test_an_upload_and_its_compressed_answer_pass(upstream, proxy, chunked):
    data, answer = os.urandom(3 << 20), gzip.compress(b"{}")
    upstream.play(Raw([answer], 201, [*JSON, ("content-encoding", "gzip")]))
    assert raw_request(proxy, "POST", "/v1/files", iter([data]) if chunked else data) == (201, answer)
    assert upstream.asked[0].body == data


PACKERS = {"gzip": gzip.compress, "X-Gzip": gzip.compress, "br": brotli.compress, "zstd": zstandard.compress}


@pytest.mark.parametrize("coding", PACKERS)
def test_a_stream_that_comes_compressed_is_still_read(upstream, proxy, coding):
    headers = [("content-type", "text/event-stream"), ("content-encoding", coding)]
    upstream.play(Raw([PACKERS[coding](chunk({"content": LOOP}))], headers=headers), Say("Done."))
    assert b'"resume"' in post(proxy).content


@pytest.mark.parametrize("status", [200, 429])
@pytest.mark.parametrize("coding", [*PACKERS, "compress"])
def test_a_compressed_reply_is_decoded_or_keeps_its_header(upstream, proxy, coding, status):
    body = json.dumps(whole(Say("Hi."), None, {})).encode()
    packed = PACKERS.get(coding, bytes)(body)
    headers = [*JSON, ("content-encoding", coding), ("content-length", str(len(packed)))]
    upstream.play(Raw([packed], status, headers))
    response = post(proxy)
    assert (response.status_code, response.content) == (status, body)
    assert response.headers.get("content-encoding") == (None if coding in PACKERS else coding)


def test_a_reply_that_is_not_in_its_coding_gets_502(upstream, proxy):
    upstream.play(Raw([b"{}" * 9], headers=[*JSON, ("content-encoding", "gzip")]))
    response = post(proxy)
    assert response.status_code == 502 and "content-encoding" in response.text


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/files"])
@pytest.mark.parametrize(
    ("title", "query"), [(b"Caf\xe9", ""), ("Café".encode(), ""), (b"Cafe", '?q={"a":"<b>"}')]
)
def test_any_header_and_query_cross_as_their_bytes(upstream, proxy, path, title, query):
    upstream.play(Raw([b"{}"], headers=JSON))
    assert raw_request(proxy, "POST", path + query, json.dumps(HELLO), {"x-title": title}) == (200, b"{}")
    [asked] = upstream.asked
    assert (asked.headers["x-title"].encode(errors="surrogateescape"), asked.path) == (title, path + query)


def test_errors_are_relayed(upstream, proxy):
    error = refusal(429, "slow down", [("retry-after", "3"), ("x-should-retry", "true")])
    upstream.play(error)
    response = post(proxy)
    assert (response.status_code, response.content) == (429, error.chunks[0])
    assert (response.headers["retry-after"], len(upstream.asked)) == ("3", 1)


def test_no_cookie_crosses_between_callers(upstream, start):
    proxy = start(upstream=upstream.url.replace("127.0.0.1", "localhost"))
    upstream.play(Raw([b"{}"], headers=[*JSON, ("set-cookie", "a=1"), ("set-cookie", "b=2")]))
    assert post(proxy).headers.get_list("set-cookie") == ["a=1", "b=2"]
    post(proxy)
    assert "cookie" not in upstream.asked[1].headers


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress], ids=["gzip", "zstd"])
def test_a_compressed_request_is_read_and_forwarded_as_it_came(upstream, proxy, compress, request):
    upstream.play(Raw([chunk({"content": LOOP})]), Say("Done."))
    body = compress(json.dumps(HELLO).encode())
    assert b'"resume"' in post(proxy, body, headers={"content-encoding": request.node.callspec.id}).content
    first, retry = upstream.asked
    assert first.body == body and "content-encoding" in first.headers
    assert retry.json["messages"] == HELLO["messages"] and "content-encoding" not in retry.headers


UNREADABLE = {
    "not JSON": b"{oops",
    "not an object": b"[1]",
    "odd messages": b'{"messages": [7]}',
    "invalid UTF-8": b'{"\xff\xfe',
    "too deep": b'{"messages": [], "x": ' + b"[" * 200_000 + b"]" * 200_000 + b"}",
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_a_request_that_we_cannot_read_is_forwarded_and_counted(upstream, proxy, kind):
    upstream.play(Raw([chunk({"content": LOOP})]))
    assert post(proxy, UNREADABLE[kind]).content == chunk({"content": LOOP})
    assert upstream.asked[0].body == UNREADABLE[kind]
    assert proxy.stats()["uninspected"] == {"unreadable": 1}


def test_a_model_route_that_we_do_not_inspect_warns_once(upstream, proxy, caplog):
    upstream.play(Raw([b"{}"], headers=JSON))
    with caplog.at_level(logging.WARNING):
        assert [post(proxy, path="/completion").status_code for _ in range(3)] == [200] * 3
    assert caplog.text.count("/completion is not inspected") == 1


@pytest.mark.parametrize(
    "headers",
    [{"connection": "Upgrade", "upgrade": "websocket"}, {"sec-websocket-key": "A" * 22 + "=="}],
    ids=["direct", "behind a gateway"],
)
def test_a_websocket_upgrade_gets_426(upstream, proxy, headers):
    assert raw_request(proxy, "GET", "/v1/responses", headers=headers)[0] == 426 and not upstream.asked


CALL = chunk({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "f", "arguments": "{"}}]})
STAGES = {
    "before the first byte": [Raw([], wait=60)],
    "in the text": [Raw([chunk({"content": "Hi"}), 60])],
    "while calls are held": [Raw([CALL, 60])],
    "before the retry answers": [Say(LOOP), Raw([], wait=60)],
    "during the retry": [Say(LOOP), Raw([chunk({"content": "Hi"}), 60])],
    "in a whole reply": [Raw([b"{", 60], headers=JSON)],
}


@pytest.mark.sampled
@pytest.mark.parametrize("stage", STAGES)
def test_a_client_that_leaves_closes_the_upstream_call(upstream, proxy, stage):
    upstream.play(*STAGES[stage])
    body = json.dumps(HELLO).encode()
    with socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.sendall(
            b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%s"
            % (len(body), body)
        )
        eventually(lambda: len(upstream.asked) == len(STAGES[stage]))
    eventually(lambda: upstream.asked[-1].abandoned)
    assert not proxy.stats()["internal_errors"]


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/files"])
def test_a_client_that_leaves_during_its_upload_completes_no_request(upstream, proxy, path):
    with socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.sendall(b"POST %s HTTP/1.1\r\nhost: x\r\ncontent-length: 99\r\n\r\n{" % path.encode())
    assert post(proxy).status_code == 200
    assert len(upstream.asked) == 1 and not proxy.stats()["internal_errors"]


BOTH_TRANSPORTS = pytest.mark.parametrize("headers", [{}, {"x-title": b"Caf\xe9"}], ids=["plain", "Latin-1"])


@BOTH_TRANSPORTS
def test_an_upstream_that_is_down_gets_502(start, headers):
    response = post(
        start(upstream=f"http://127.0.0.1:{free_port()}/v1"),
        path="/v1/chat/completions?key=sk-secret",
        headers=headers,
    )
    assert (response.status_code, response.json()["error"]["code"]) == (502, "upstream_unreachable")
    assert "connection refused" in response.text and "sk-secret" not in response.text


@pytest.mark.parametrize("step", [Raw([], wait=60), Raw([b"{", 60], headers=JSON)], ids=["headers", "body"])
def test_an_upstream_that_is_silent_gets_504(upstream, start, step):
    upstream.play(step)
    response = post(start(timeouts={"read": 0.3}))
    assert response.status_code == 504 and "timeouts.read" in response.json()["error"]["message"]


@pytest.fixture
def private_upstream(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Upstream(ssl=context) as server:
        yield server


@BOTH_TRANSPORTS
def test_a_private_ca_is_trusted_only_when_named(private_upstream, start, tmp_path, headers):
    refused = post(start(upstream=private_upstream.url), headers=headers)
    assert refused.status_code == 502 and "ca_file" in refused.text
    assert (
        b"Hello."
        in post(
            start(upstream=private_upstream.url, ca_file=str(tmp_path / "ca.pem")), headers=headers
        ).content
    )


@pytest.mark.parametrize(("no_proxy", "tunnels"), [("", 1), ("127.0.0.1", 0)])
def test_https_proxy_is_used(private_upstream, start, tmp_path, monkeypatch, no_proxy, tunnels):
    with helpers.tunnel(private_upstream.port) as (port, connects):
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("no_proxy", no_proxy)
        proxy = start(upstream=private_upstream.url, ca_file=str(tmp_path / "ca.pem"))
        assert b"Hello." in post(proxy).content
        assert connects == [f"CONNECT 127.0.0.1:{private_upstream.port} HTTP/1.1"] * tunnels


def test_an_offer_of_http2_is_ignored_and_the_body_still_arrives(upstream, proxy):
    """Java's HTTP client makes this offer with every plain-text request."""
    body = json.dumps(HELLO).encode()
    headers = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAEAAEAA"}
    status, reply = raw_request(proxy, "POST", "/v1/chat/completions", body, headers)
    assert (status, upstream.asked[0].body) == (200, body) and b"Hello." in reply


def test_an_offer_of_http2_may_come_in_several_packets(upstream, proxy):
    body = json.dumps(HELLO).encode()
    head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nconnection: Upgrade\r\nupgrade: h2c\r\n"
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=30) as client:
        for _ in range(2):
            for packet in (head, b"content-length: %d\r\n\r\n" % len(body), body):
                client.sendall(packet)
                proxy.stats()  # Once this is answered, the proxy has read the packet.
            response = http.client.HTTPResponse(client)
            response.begin()
            assert b"Hello." in response.read()
    assert [asked.body for asked in upstream.asked] == [body, body]


@pytest.mark.parametrize("reply", [b"", b"not HTTP\r\n\r\n"], ids=["nothing", "garbage"])
def test_an_upstream_that_answers_no_http_is_not_called_unreachable(start, reply):
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        answer = pool.submit(post, start(upstream=f"http://127.0.0.1:{server.getsockname()[1]}/v1"))
        with server.accept()[0] as connection:
            connection.recv(1 << 16)
            connection.sendall(reply)
        assert answer.result().json()["error"]["code"] == "upstream_broken"


@pytest.mark.skipif(sys.platform != "linux", reason="finds the connection in /proc")
def test_small_writes_do_not_wait_without_uvloop(proxy):
    with socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.sendall(b"GET /health HTTP/1.1\r\nhost: x\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 200"
        delays = []
        for descriptor in Path("/proc/self/fd").iterdir():
            with (
                contextlib.suppress(OSError),
                socket.fromfd(int(descriptor.name), socket.AF_INET, socket.SOCK_STREAM) as accepted,
            ):
                if accepted.getpeername() == client.getsockname():
                    delays.append(not accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY))
        assert delays and not any(delays)
