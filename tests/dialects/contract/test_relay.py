"""Every recording crosses the real proxy untouched."""

import itertools
import random

import httpx
import pytest

from tests.dialects.contract.recorded import all_recordings, framer_for
from tests.exchange.script import address_of
from tests.support.proxy import Proxy
from tests.support.upstream import Raw, Upstream

pytestmark = pytest.mark.parametrize("recording", all_recordings())


def scattered(body, count):
    """Pieces that end anywhere, also inside a character or a blank line."""
    ends = sorted(random.Random(len(body)).sample(range(1, len(body)), count))
    ends = sorted({*ends, body.index(b"\n") + 1, len(body) - 1})
    return [body[start:end] for start, end in itertools.pairwise([0, *ends, len(body)])]


SPLITS = {
    "whole": lambda recording: [recording.body],
    "frames": lambda recording: [each for frame in recording.frames for each in (frame, 0)],
    "scattered": lambda recording: [
        each for piece in scattered(recording.body, 12) for each in (piece, 0.001)
    ],
}


@pytest.fixture(scope="module", params=["enforce", "watch"])
def wiring(request, tmp_path_factory):
    with (
        Upstream() as upstream,
        Proxy(upstream.url, tmp_path_factory.mktemp("relay"), mode=request.param) as proxy,
        httpx.Client(base_url=proxy.origin, trust_env=False, timeout=30) as client,
    ):
        yield upstream, client
        assert proxy.events() == []
        stats = proxy.stats()
        assert not stats["internal_errors"], stats
        assert not stats["uninspected"], stats


def test_request_and_reply_cross_byte_for_byte(wiring, recording):
    upstream, client = wiring
    body, path = recording.request_body(), address_of(recording.dialect)
    for name, chunks in SPLITS.items():
        upstream.asked.clear()
        upstream.play(Raw(chunks(recording)))
        response = client.post(path, content=body, headers={"content-type": "application/json"})
        assert (response.status_code, response.content) == (200, recording.body), name
        assert [(asked.path, asked.body) for asked in upstream.asked] == [(path, body)], name


def test_the_frames_are_the_same_however_the_body_is_split(recording):
    for pieces in (
        scattered(recording.body, min(300, len(recording.body) // 2)),
        [bytes([byte]) for byte in recording.body[:3000]],
    ):
        framer = framer_for(recording.body)
        frames = [frame for piece in pieces for frame in framer.feed(piece)]
        assert frames == recording.frames[: len(frames)]
        assert b"".join(frames) + framer.rest() == b"".join(pieces)
