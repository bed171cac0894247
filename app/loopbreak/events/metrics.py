"""Counters and histograms in Prometheus's text format."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from loopbreak.events.histograms import HISTOGRAMS, LABELS, SUM, UNITS_A_SECOND, Histogram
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
        yield from map(self._histogram, HISTOGRAMS)
        yield GaugeMetricFamily("loopbreak_open_streams", "Inspected requests that are open.", self._streams)
        yield GaugeMetricFamily("loopbreak_store_up", "Whether the store works.", int(self._store_up))

    def _histogram(self, histogram: Histogram) -> Metric:
        name, counts, bounds = histogram.name, self._counts, [*map(str, histogram.bounds), "+Inf"]
        family = HistogramMetricFamily(f"loopbreak_{name}", histogram.meaning, labels=LABELS)
        for labels in sorted({key[1:-1] for key in counts if key[0] == name}):
            up_to = accumulate(counts.get((name, *labels, str(index)), 0) for index in range(len(bounds)))
            seconds = counts.get((name, *labels, SUM), 0) / UNITS_A_SECOND
            family.add_metric(labels, list(zip(bounds, up_to, strict=True)), seconds)
        return family


def exposition(counts: Mapping[Key, int], streams: int, store_up: bool, *, of_process: bool) -> bytes:
    """Returns a scrape's body. Any worker may answer, so with several, a process's figures would jump."""
    registry = CollectorRegistry()
    registry.register(_Snapshot(counts, streams, store_up))
    if of_process:
        ProcessCollector(registry=registry)
    return generate_latest(registry)
