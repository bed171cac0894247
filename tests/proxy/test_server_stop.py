"""A server that gives up on a loop before our rules see it."""

import pytest

from tests.proxy.helpers import HELLO, post
from tests.support.apis import both_forms
from tests.support.formats import chat, ollama
from tests.support.upstream import Raw, Say

STUTTER = "The answer is" + " no" * 31
STOPS = [(chat, "repetition"), (chat, "silent"), (ollama, "silent"), (ollama, "error")]


@pytest.mark.sampled
@both_forms
@pytest.mark.parametrize(("api", "stop"), STOPS)
def test_it_gets_our_recovery(upstream, proxy, api, stop, stream):
    stutter = Say(STUTTER, stop=stop, delta=3)
    # Ollama's error has no text, so that request is first made again as a stream.
    upstream.play(*[stutter] * (2 if stop == "error" and not stream else 1), Say(" longer needed."))
    agent = api.Agent(proxy.url, stream=stream).turn()
    assert agent.text.endswith("longer needed.") and not agent.truncated
    [event] = proxy.events(1)
    assert (event["event"], event["action"], event["outcome"]) == ("server_stop", "resume", "recovered")


@pytest.mark.parametrize(
    ("text", "settings"),
    [("The connection was lost in mid", {}), (STUTTER, {"mode": "watch"})],
    ids=["no repetition", "watch mode"],
)
def test_otherwise_a_stream_with_no_ending_passes(upstream, start, text, settings):
    frames = [chat.chunk({"content": piece}) for piece in Say(delta=3).split(text)]
    upstream.play(Raw(frames))
    assert post(start(**settings), HELLO).content == b"".join(frames) and len(upstream.asked) == 1
