"""Prometheus metrics. The dispatcher counts and times calls, and the rest is read on each scrape.

Every label comes from an enum, so an agent cannot add a series or put its own text in one.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fractal_librarian.broker import jobs
from fractal_librarian.journal import Journal
from fractal_librarian.lease.facts import Operation, Status
from fractal_librarian.lease.mission_state import MISSION_STATES, MissionStatus
from fractal_librarian.lease.stops import StopKind
from fractal_librarian.service.dispatch import Dispatcher


def make_registry(dispatcher: Dispatcher) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(dispatcher.call_seconds)
    registry.register(_BrokerCollector(dispatcher.broker.journal, dispatcher.call_counts))
    ProcessCollector(registry=registry)
    return registry


class _BrokerCollector(Collector):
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
            mission_states = reader.rows(MISSION_STATES).values()
            entries, unfinished = reader.head()[0], len(jobs.unfinished(reader))
        now, live = datetime.now(UTC), [s for s in mission_states if not s.ended]
        states = Counter(mission.status(now) for mission in mission_states)
        stops = Counter(stop.kind for mission in live for stop in mission.stops)
        yield _labelled_gauge(
            "missions", "Missions.", "state", {state: states[state] for state in MissionStatus}
        )
        yield _labelled_gauge(
            "stops", "Active stops.", "kind", {kind: stops[kind] for kind in StopKind}
        )
        for name, description, value in (
            ("calls_waiting", "Calls that wait for approval.", sum(len(s.waiting) for s in live)),
            ("jobs_unfinished", "Jobs that run or are paused.", unfinished),
            ("journal_entries", "Entries in the journal.", entries),
            ("journal_bytes", "The journal and its write-ahead log.", _size(self._journal.path)),
        ):
            yield GaugeMetricFamily(f"librarian_{name}", description, value)


def _labelled_gauge(name: str, description: str, label: str, counts: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(f"librarian_{name}", description, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family


def _size(journal: Path) -> int:
    size = 0
    for path in (journal, Path(f"{journal}-wal")):
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size
