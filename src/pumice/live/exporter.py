"""Prometheus metrics, under Volcano's names where they mean the same. A new metric takes an entry in `_METRICS`.

Each is worked out when it is asked for, so a series goes with its object and costs nothing between scrapes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from pumice.api.kinds import POD_GROUP
from pumice.api.queue_choice import queue_for
from pumice.cluster.reservations import ReservationKind
from pumice.live.configuration import Configuration
from pumice.live.driver import Driver
from pumice.live.metrics.counters import Histogram
from pumice.live.metrics.devices import device_metrics
from pumice.live.metrics.queues import queue_metrics
from pumice.scheduler.preemption.preemptor import Preemptor

_WORKLOAD_LABELS = frozenset({"job_id", "job_name", "pod", "podName"})
_OF_THE_CLUSTER = ("volcano_queue_", "volcano_unschedule_", "pumice_reserved_")


class _Metric(NamedTuple):
    """One metric, and how to read it."""

    name: str  # a counter's ends in _total
    meaning: str
    read: Callable[[Driver], float | Histogram | Mapping[Any, float]]  # a mapping is by the labels' values
    labels: tuple[str, ...] = ()


def _attempts(driver: Driver) -> Mapping[str, float]:
    writes = driver.counters.writes
    return {
        "scheduled": writes["Bind", "done"],
        "unschedulable": writes["MarkWaiting", "done"],
        "error": writes["Bind", "refused"] + writes["Bind", "conflict"],
    }


def _lacking(driver: Driver) -> Mapping[str, float]:
    gangs = driver.supervisor.engine.cluster.gangs.values()
    return {
        gang.key[1]: max(gang.minimum.members - gang.ready_count, 1)
        for gang in gangs
        if gang.waiting and not gang.is_ready
    }


def _job_waits(driver: Driver) -> Mapping[tuple[str, ...], float]:
    store, waits = driver.supervisor.engine.store, driver.counters.latest_job_waits
    return {
        (group.name, queue_for(store, group.namespace, group.body.spec.queue), group.namespace): waits[group.uid]
        for group in store.of(POD_GROUP).values()
        if group.uid in waits
    }


def _idle_gpus(driver: Driver) -> Mapping[str, float]:
    cluster = driver.supervisor.engine.cluster
    idle = [cluster.reservations.idle(name) for name in cluster.nodes.provided() if name.endswith("/gpu")]
    return {kind.name.lower(): sum(each[kind] for each in idle) for kind in ReservationKind}


def _preemptor(driver: Driver) -> Preemptor:
    return driver.supervisor.engine.scheduler.preemptor


def _groups_in(phase: str) -> Callable[[Driver], Mapping[str, float]]:
    def count(driver: Driver) -> Mapping[str, float]:
        counts: Counter[str] = Counter()
        store = driver.supervisor.engine.store
        for group in store.of(POD_GROUP).values():
            queue = queue_for(store, group.namespace, group.body.spec.queue)
            counts[queue] += (group.body.status.phase or "Pending") == phase
        return counts

    return count


_METRICS = (
    _Metric(
        "volcano_e2e_scheduling_latency_milliseconds", "Time in one slice of deciding.", lambda d: d.counters.slices
    ),
    _Metric(
        "volcano_task_scheduling_latency_milliseconds",
        "From a pod's creation to its binding.",
        lambda d: d.counters.waits,
    ),
    _Metric(
        "volcano_e2e_job_scheduling_latency_milliseconds",
        "From a PodGroup's creation to each binding of its pods.",
        lambda d: d.counters.job_waits,
    ),
    _Metric(
        "volcano_e2e_job_scheduling_duration",
        "Milliseconds from a PodGroup's creation to its latest binding.",
        _job_waits,
        ("job_name", "queue", "job_namespace"),
    ),
    _Metric("volcano_schedule_attempts_total", "Pods bound, marked as waiting, or refused.", _attempts, ("result",)),
    _Metric("volcano_unschedule_job_count", "Gangs that wait below their minimum.", lambda d: len(_lacking(d))),
    _Metric("volcano_unschedule_task_count", "Members that a waiting gang lacks.", _lacking, ("job_id",)),
    *(
        _Metric(
            f"volcano_queue_pod_group_{phase.lower()}_count", f"{phase} PodGroups.", _groups_in(phase), ("queue_name",)
        )
        for phase in ("Pending", "Inqueue", "Running", "Unknown", "Completed")
    ),
    _Metric("volcano_total_preemption_attempts", "Searches for victims.", lambda d: _preemptor(d).attempts),
    _Metric(
        "volcano_pod_preemption_victims",
        "Victims of the latest decision.",
        lambda d: _preemptor(d).nominations.latest_victims,
    ),
    _Metric(
        "volcano_eviction_transactions_total",
        "Decisions to evict.",
        lambda d: _preemptor(d).nominations.decisions,
        ("action",),
    ),
    _Metric("pumice_reserved_idle_gpus", "GPUs that are free, but kept by a reservation.", _idle_gpus, ("kind",)),
    _Metric("pumice_leader", "1 if this replica schedules.", lambda d: d.may_write),
    _Metric("pumice_writes_total", "Writes, by how they ended.", lambda d: d.counters.writes, ("write", "outcome")),
    _Metric(
        "pumice_unfinished_writes",
        "Writes that are queued, in flight or to be repeated.",
        lambda d: {lane.name: lane.unfinished for lane in d.outbox.lanes},
        ("lane",),
    ),
    _Metric(
        "pumice_objects", "Objects in memory.", lambda d: {repr(m.kind): len(m.objects) for m in d.informers}, ("kind",)
    ),
    _Metric(
        "pumice_objects_left_out",
        "Objects that cannot be understood, or were set aside after a fault.",
        lambda d: len(d.supervisor.unreadable) + len(d.supervisor.set_aside),
    ),
    _Metric(
        "pumice_disagreements_total",
        "In a dry run, the jobs that pumice would have treated otherwise.",
        lambda d: d.shadow.counts if d.shadow else {},
        ("type",),
    ),
    _Metric("pumice_faults_total", "Exceptions in the engine.", lambda d: d.supervisor.faults),
)


def with_volcano_types(text: bytes) -> bytes:
    """One of Volcano's counters does not end in `_total`, which the client library would add to it."""
    line = b"# TYPE volcano_total_preemption_attempts "
    return text.replace(line + b"gauge", line + b"counter", 1)


class Metrics(Collector):
    """All that `/metrics` serves."""

    def __init__(self, driver: Driver, configuration: Configuration, *, names_workloads: bool) -> None:
        self._hidden_labels = frozenset() if names_workloads else _WORKLOAD_LABELS
        self._driver = driver
        self._configuration = configuration

    def collect(self) -> Iterator[Metric]:
        for family in self._families():
            family.samples = [each for each in family.samples if self._hidden_labels.isdisjoint(each.labels)]
            yield family

    def _families(self) -> Iterator[Metric]:
        meaning = "0 if the latest configuration was refused, so that an earlier one is in force."
        yield GaugeMetricFamily("pumice_configuration_valid", meaning, float(self._configuration.is_valid))
        # Every replica is scraped, so what describes the cluster would count twice if a standby gave it too.
        if is_leading := self._driver.is_leading:
            yield from device_metrics(self._driver.supervisor.engine.cluster)
            yield from queue_metrics(self._driver.supervisor.engine.scheduler)
        for name, meaning, read, labels in _METRICS:
            if not is_leading and name.startswith(_OF_THE_CLUSTER):
                continue
            value = read(self._driver)
            if isinstance(value, Histogram):
                bounds = [*(f"{bound:g}" for bound in value.bounds), "+Inf"]
                buckets = list(zip(bounds, accumulate(value.counts), strict=True))
                yield HistogramMetricFamily(name, meaning, buckets, value.total)
                continue
            family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                name, meaning, labels=labels
            )
            for key, number in value.items() if isinstance(value, Mapping) else [((), value)]:
                family.add_metric((key,) if isinstance(key, str) else key, float(number))
            yield family
