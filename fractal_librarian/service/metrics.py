"""Prometheus metrics. A call costs one observation; all else is read when someone scrapes.

Every label comes from an enum, so no agent can add a series or put its words in one.
"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fractal_librarian.broker import jobs
from fractal_librarian.broker.operations import Broker
from fractal_librarian.broker.replies import Reply
from fractal_librarian.broker.requests import Sent
from fractal_librarian.journal import Journal
from fractal_librarian.lease.facts import Operation, Status
from fractal_librarian.lease.mission_state import STANDINGS, State
from fractal_librarian.lease.stops import StopKind
from fractal_librarian.service.dispatch import Door

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 5, 30)


class MeteredDoor(Door):
    def __init__(self, broker: Broker) -> None:
        super().__init__(broker)
        self._registry = CollectorRegistry()
        self._calls = dict.fromkeys(product(Operation, Status), 0)
        seconds = Histogram(
            "librarian_call_seconds",
            "Time from a call's arrival to its reply.",
            ["operation"],
            registry=self._registry,
            buckets=_BUCKETS,
        )
        self._seconds = {operation: seconds.labels(operation) for operation in Operation}
        self._registry.register(_Readings(broker.journal, self._calls))
        ProcessCollector(registry=self._registry)

    async def answer(self, operation: Operation, token: str, sent: Sent) -> Reply:
        began = time.perf_counter()
        reply = await super().answer(operation, token, sent)
        self._seconds[operation].observe(time.perf_counter() - began)
        self._calls[operation, reply.status] += 1  # only the event loop writes, so no lock
        return reply

    def exposition(self) -> bytes:
        return generate_latest(self._registry)


class _Readings(Collector):
    def __init__(self, journal: Journal, calls: dict[tuple[Operation, Status], int]) -> None:
        self._journal = journal
        self._calls = calls

    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily(
            "librarian_calls", "Calls that this server answered.", labels=["operation", "status"]
        )
        for labels, count in self._calls.items():
            calls.add_metric(labels, count)
        yield calls
        with self._journal.reading() as reader:
            standings = reader.rows(STANDINGS).values()
            entries, unfinished = reader.head()[0], len(jobs.unfinished(reader))
        now, live = datetime.now(UTC), [s for s in standings if not s.ended]
        states = Counter(standing.state(now) for standing in standings)
        stops = Counter(stop.kind for standing in live for stop in standing.stops)
        yield _split("missions", "Missions.", "state", {state: states[state] for state in State})
        yield _split("stops", "Stops that hold.", "kind", {kind: stops[kind] for kind in StopKind})
        for name, meaning, value in (
            ("calls_waiting", "Calls that wait for approval.", sum(len(s.waiting) for s in live)),
            ("jobs_unfinished", "Jobs that run or are paused.", unfinished),
            ("journal_entries", "Entries in the journal.", entries),
            ("journal_bytes", "The journal and its write-ahead log.", _size(self._journal.path)),
        ):
            yield GaugeMetricFamily(f"librarian_{name}", meaning, value)


def _split(name: str, meaning: str, label: str, counts: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(f"librarian_{name}", meaning, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family


def _size(journal: Path) -> int:
    size = 0
    for path in (journal, Path(f"{journal}-wal")):
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size
