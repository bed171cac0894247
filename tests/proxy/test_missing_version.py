"""A 404 passes as it came, and the log names a base URL that has `/v1` too seldom or too often."""

import httpx
import pytest

from tests.support.upstream import Raw

ASK = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("base", "path", "words"),
    [
        ("", "/v1/chat/completions", "use {origin}/v1 unless"),
        ("/api?key=a-secret", "/v1/messages", "use {origin}/api/v1 unless"),
        ("", "/v1/models", "use {origin}/v1 unless"),
        ("/v1", "/chat/completions", "OPENAI_BASE_URL"),
        ("/v1", "/v1/v1/messages", "/v1 twice"),
        ("/v1", "/v1/chat/completions", None),
        ("/v1beta/openai", "/v1/chat/completions", None),
        ("", "/api/chat", None),
        ("", "/openai/deployments/m/chat/completions", None),
    ],
)
def test_the_cause_is_logged_once(start, upstream, caplog, base, path, words):
    upstream.play(Raw([b"404 page not found"], 404, [("content-type", "text/plain")]))
    origin = upstream.url.removesuffix("/v1")
    proxy = start(upstream=origin + base)
    for _ in range(2):
        got = httpx.post(proxy.origin + path, json=ASK)
        assert (got.status_code, got.text) == (404, "404 page not found")
    hints = [each for each in caplog.messages if "loopbreak doctor" in each]
    assert [words.format(origin=origin) in each for each in hints] == ([True] if words else [])
    assert "a-secret" not in str(hints)
