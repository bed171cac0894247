"""The histograms of `/metrics`, on a clock that only the test moves."""

from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from loopbreak.exchange.request import Exchange
from loopbreak.proxy import downstream, request_end, sender
from tests.admin.helpers import ask
from tests.proxy.helpers import HELLO, http, post
from tests.support.upstream import LOOP, Raw, Say, eventually, refusal

NAMES = ("time_to_first_byte", "request_duration", "added_delay")


def samples(proxy, name, requests):
    """Returns a histogram's samples, once this many requests have ended."""

    def scrape():
        with http() as client:
            families = {f.name: f for f in text_string_to_metric_families(client.get(url).text)}
        ended = families["loopbreak_request_duration_seconds"].samples
        return sum(each.value for each in ended if each.name.endswith("_count")) == requests and families

    url = proxy.origin + "/metrics"
    family = eventually(scrape)[f"loopbreak_{name}_seconds"]
    assert family.type == "histogram"
    return family.samples


def sums(proxy):
    return [next(s.value for s in samples(proxy, name, 1) if s.name.endswith("_sum")) for name in NAMES]


@pytest.fixture
def clock(monkeypatch):
    """Our check of the history takes a quarter of a second on it."""
    clock, check = SimpleNamespace(now=100.0, perf_counter=lambda: clock.now), Exchange._check_history
    for module in (downstream, request_end, sender):
        monkeypatch.setattr(module, "time", clock)

    async def slow_check(exchange):
        clock.now += 0.25
        await check(exchange)

    monkeypatch.setattr(Exchange, "_check_history", slow_check)
    return clock


def after(clock, seconds, step):
    def answer(asked):
        clock.now += seconds
        return step

    return answer


def test_the_delay_leaves_out_the_models_time_in_every_attempt(proxy, upstream, clock):
    upstream.play(after(clock, 4, Say(LOOP, truncated=True)), after(clock, 8, Say("Done.")))
    assert "Done." in post(proxy, HELLO | {"stream": False}).text
    assert sums(proxy) == [12.25, 12.25, 0.25]
    buckets = {s.labels["le"]: s.value for s in samples(proxy, "added_delay", 1) if "le" in s.labels}
    assert [buckets[bound] for bound in ("0.1", "0.25", "0.5", "+Inf")] == [0, 1, 1, 1]


def test_the_first_byte_is_the_bodys_and_a_long_stream_adds_no_delay(proxy, upstream, clock):
    piece = b'data: {"id":"c","choices":[{"index":0,"delta":{"content":"Hi"}}]}\n\n'
    heard = []

    def chunks():
        for number, seconds in enumerate((2, 1000)):
            while len(heard) <= number:
                yield 0.01
            clock.now += seconds
            yield piece

    upstream.play(Raw(chunks()))
    with http() as client, client.stream("POST", proxy.url + "/chat/completions", json=HELLO) as response:
        heard.append("the head")
        for _ in response.iter_raw():
            heard.append("a piece")
    assert sums(proxy) == [2.25, 1002.25, 0.25]


def test_only_model_requests_count_and_no_client_adds_a_label(proxy, upstream):
    for number in range(3):
        ask(proxy, model=f"model-{number}")
    upstream.play(refusal(500))
    post(proxy, HELLO | {"stream": False})
    post(proxy, HELLO, "/v1/embeddings")
    post(proxy, HELLO, "/v1/messages/count_tokens")
    for name in NAMES:
        counts = [(s.labels, s.value) for s in samples(proxy, name, 4) if s.name.endswith("_count")]
        assert counts == [
            ({"upstream": "default", "stream": "false", "outcome": "failed"}, 1),
            ({"upstream": "default", "stream": "true", "outcome": "ok"}, 3),
        ]
