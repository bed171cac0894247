"""Counters in Prometheus's text format."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from loopbreak.events.stats import COUNTERS, Key


class _Snapshot(Collector):
    def __init__(self, counts: Mapping[Key, int], streams: int, store_up: bool) -> None:
        self._counts, self._streams, self._store_up = counts, streams, store_up

    def collect(self) -> Iterator[Metric]:
        for name, (labels, meaning) in COUNTERS.items():
            family = CounterMetricFamily(f"loopbreak_{name}", meaning, labels=labels)
            samples = {key[1:]: amount for key, amount in self._counts.items() if key[0] == name}
            for values, amount in (samples or ({} if labels else {(): 0})).items():
                family.add_metric(values, amount)
            yield family
        yield GaugeMetricFamily("loopbreak_open_streams", "Inspected requests that are open.", self._streams)
        yield GaugeMetricFamily("loopbreak_store_up", "Whether the store works.", int(self._store_up))


def exposition(counts: Mapping[Key, int], streams: int, store_up: bool, *, of_process: bool) -> bytes:
    """Returns a scrape's body. Any worker may answer, so with several, a process's figures would jump."""
    registry = CollectorRegistry()
    registry.register(_Snapshot(counts, streams, store_up))
    if of_process:
        ProcessCollector(registry=registry)
    return generate_latest(registry)
