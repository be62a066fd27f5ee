"""From the flags of `pumice reserve` to a Reservation, and its trial on a snapshot."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import click
from msgspec import to_builtins

from pumice.api import kinds
from pumice.api.admission import Invalid, prepare
from pumice.api.errors import FieldError, InputError, Problem
from pumice.api.manifests import Manifests
from pumice.api.pod import Pod
from pumice.api.times import format_time, parse_duration, parse_time
from pumice.api.wire import Json, show
from pumice.cli import connection, submission
from pumice.cluster.gangs import GROUP_KINDS
from pumice.scheduler.calendar.verdicts import Preview, Refusal, preview
from pumice.sim.explain import Explainer
from pumice.sim.input.script import Script
from pumice.sim.whatif.snapshot import Job

_FLAG_OF_FIELD = {"start": "--from", "duration": "--for", "nodeSelector": "-l", "queues": "--queue"}
_WORK = (kinds.POD, kinds.JOB, kinds.RESERVATION, kinds.RESOURCE_QUOTA, *GROUP_KINDS)


@dataclass(frozen=True)
class Request:
    """What the flags ask for. Raises `click.UsageError` if they cannot go together."""

    name: str
    start: str
    duration: str
    queues: Sequence[str]
    selector: Sequence[str]
    nodes: int | None
    gpus: int | None
    tier: str | None
    job: str | None

    def __post_init__(self) -> None:
        connection.checked_name(self.name)
        if (sizes := sum(map(bool, (self.nodes, self.gpus, self.job)))) > 1:
            raise click.UsageError("give only one of --nodes, --gpus and --job")
        if not sizes and not self.selector:  # one flag left out must not empty the whole cluster
            raise click.UsageError("say which nodes: give --nodes, --gpus, --job or -l")
        if self.gpus and not self.queues:
            raise click.UsageError("--gpus needs --queue: without one, nobody could use them")
        if self.tier and not (self.nodes or self.gpus):
            raise click.UsageError("--tier needs --nodes or --gpus")

    def tried_on(self, explainer: Explainer) -> tuple[Json, Preview, list[Problem]]:
        """The manifest, what would come of it, and warnings."""
        if explainer.store.get(kinds.RESERVATION, self.name):
            raise OSError(f"reservation/{self.name} exists already: cancel it, or change it with kubectl")
        job = self._read_job() if self.job else None
        spec = self._spec(explainer, job)
        header = {"apiVersion": kinds.RESERVATION.api_version, "kind": kinds.RESERVATION.name}
        manifest = header | {"metadata": {"name": self.name}, "spec": {key: each for key, each in spec.items() if each}}
        try:
            found = preview(explainer.scheduler, prepare(kinds.RESERVATION, manifest))
        except Invalid as invalid:
            fault = invalid.errors[0]
            flag = next((flag for field, flag in _FLAG_OF_FIELD.items() if field in fault.field), fault.field)
            raise click.BadParameter(fault.message, param_hint=flag) from None
        if found.end <= explainer.cluster.now:
            raise click.BadParameter(f"it would have ended already, at {format_time(found.end)}", param_hint="--from")
        if job and not found.refusal and (why := _lack_of_room(explainer, job, found.nodes)):
            found = found._replace(nodes=[], losses=[], refusal=Refusal(f"{job!r} would not fit on its nodes. {why}"))
        return manifest, found, list(_warnings(explainer, spec, found.nodes))

    def _read_job(self) -> Job:
        first, *others = submission.from_files([self.job or ""], None)
        if others:
            raise click.BadParameter(f"expected one Job, got {len(others) + 1}", param_hint="--job")
        metadata = first["metadata"]
        return prepare(kinds.JOB, first | {"metadata": metadata | {"name": metadata.get("name") or self.name}})

    def _spec(self, explainer: Explainer, job: Job | None) -> Json:
        labels, queues, topology, asked = self._labels(), list(self.queues), None, list[tuple[str, int]]()
        if self.tier:
            is_number = self.tier.isdecimal() and len(self.tier) < 10
            topology = {"highestTierAllowed": int(self.tier)} if is_number else {"highestTierName": self.tier}
        if job is not None:
            group, pods = explainer.plan(job)
            if any(it.network_topology and it.network_topology.is_hard for it in group.body.spec.sub_group_policy):
                advice = "book for each partition with --tier"
                raise click.BadParameter(f"a limit on its partitions cannot be promised: {advice}", param_hint="--job")
            queues = queues or [explainer.cluster.jobs.of_planned_group(group, pods).queue.name]
            topology, labels = to_builtins(group.body.spec.network_topology), _common_selector(pods) | labels
            if not (asked := [each for pod in pods for each in pod.spec.requests.amounts if each[0].endswith("/gpu")]):
                raise click.BadParameter("it asks for no whole GPUs: give --nodes", param_hint="--job")
        spec: Json = {
            "start": self._start_time(explainer.cluster.now),
            "duration": self.duration,
            "nodeSelector": labels and {"matchLabels": labels},
            "nodes": self.nodes,
            "queues": queues,
            "networkTopology": topology,
        }
        if self.gpus or asked:
            resource, size = _gpu_nodes(explainer, labels, max(asked, key=lambda each: each[1], default=None))
            count = math.ceil(self.gpus / size) if self.gpus else _nodes_for([gpus for _, gpus in asked], size)
            spec |= {"nodes": count, "minAllocatable": {resource: str(size)}}
        return spec

    def _labels(self) -> dict[str, str]:
        labels: dict[str, str] = {}
        for text in (each for given in self.selector for each in given.split(",")):
            key, equals, value = text.partition("=")
            if not equals or labels.setdefault(key, value) != value:
                raise click.BadParameter(f"expected KEY=VALUE, with each key once, got {show(text)}", param_hint="-l")
        return labels

    def _start_time(self, now: float) -> str:
        try:
            if self.start == "now" or self.start.startswith("+"):
                return format_time(now + (0 if self.start == "now" else parse_duration(self.start)))
            return format_time(parse_time(self.start))
        except (FieldError, ValueError, OverflowError):
            expected = "a time with its zone, such as 2026-01-06T09:00Z, or +2h, or now"
            raise click.BadParameter(f"expected {expected}, got {show(self.start)}", param_hint="--from") from None


def _common_selector(pods: Sequence[Pod]) -> dict[str, str]:
    """What the nodeSelectors of all the pods with GPUs require."""
    with_gpus = [pod for pod in pods if any(name.endswith("/gpu") for name, _ in pod.spec.requests.amounts)]
    given = [set(pod.json()["spec"].get("nodeSelector", {}).items()) for pod in with_gpus]
    return dict(sorted(set.intersection(*given))) if given else {}


def _gpu_nodes(explainer: Explainer, labels: dict[str, str], largest: tuple[str, int] | None) -> tuple[str, int]:
    """The resource, and the size of node, that leave the most GPUs to choose from."""
    nodes = (node for node in explainer.store.of(kinds.NODE).values() if labels.items() <= node.labels.items())
    counts = Counter(each for node in nodes for each in node.allocatable if each[0].endswith("/gpu") and each[1])
    sizes = [each for each in sorted(counts) if not largest or (each[0] == largest[0] and each[1] >= largest[1])]
    if not sizes:
        raise InputError([Problem("no node that matches has enough GPUs; for other devices, give --nodes and -l")])

    def offered(least: tuple[str, int]) -> tuple[int, int]:
        enough = sum(count for (name, size), count in counts.items() if name == least[0] and size >= least[1])
        return enough * least[1], least[1]

    return max(sizes, key=offered)


def _nodes_for(pods: list[int], size: int) -> int:
    """First fit, the largest first."""
    free: list[int] = []
    for gpus in sorted(pods, reverse=True):
        if (index := next((index for index, left in enumerate(free) if left >= gpus), None)) is None:
            free.append(size - gpus)
        else:
            free[index] -= gpus
    return len(free)


def _lack_of_room(explainer: Explainer, job: Job, nodes: Sequence[str]) -> str:
    """A trial of the job, with every filter, on a cluster of only those nodes and no work."""
    manifests, policy, names = Manifests(), explainer.scheduler.policy, set(nodes)
    kept = (obj for kind in kinds.ALL if kind not in _WORK for obj in explainer.store.of(kind).values())
    manifests.objects = [*(obj for obj in kept if obj.kind is not kinds.NODE or obj.name in names), job]
    alone = Explainer(Script(manifests, builtin_queues=not policy.defines_queues), policy)
    if not (jobs := alone.pending()[1]):
        raise InputError(alone.warnings)
    found = alone.explain_job(jobs[0])
    return found.message if "nodes" in found.blocked_by else ""


def _warnings(explainer: Explainer, spec: Json, nodes: Sequence[str]) -> Iterator[Problem]:
    cluster, known_nodes = explainer.cluster, explainer.store.of(kinds.NODE)
    taints = (each for name in nodes for each in known_nodes[name].taints if each.effect != "PreferNoSchedule")
    for key, count in Counter(each.key for each in taints if spec["queues"]).items():
        yield Problem(f"the taint {key} is on {count} of its nodes, so the jobs must tolerate that")
    for name in spec["queues"]:
        known = (each for each in cluster.queues.by_name.values() if not each.problem or each.children)
        if not (queues := [each for each in known if name in (each.name, *cluster.jobs.access.names_of(each))]):
            yield Problem(f"there is no open queue {name}, so nobody could use the nodes")
        for resource, size in spec.get("minAllocatable", {}).items():
            limits = [min(each.limit.get(resource, math.inf) for each in queue.path) for queue in queues]
            if (limit := max(limits, default=math.inf)) < spec["nodes"] * int(size):
                yield Problem(f"queue {name} is limited to {limit} {resource}, and that holds on booked nodes too")
