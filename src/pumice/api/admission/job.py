"""The defaults and refusals of Volcano's Job. Offline they run on files; live, the controller runs them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence, Sized
from graphlib import CycleError, TopologicalSorter

import msgspec

from pumice.api.admission.known_fields import NETWORK_TOPOLOGY, POD_TEMPLATE, top_level
from pumice.api.admission.metadata import DNS_LABEL, DNS_NAME
from pumice.api.admission.pod_checks import check_pod_template
from pumice.api.admission.spelling import fields
from pumice.api.admission.topology import check_network_topology
from pumice.api.errors import FieldError
from pumice.api.job import (
    MOST_CONTAINERS,
    MOST_POD_BYTES,
    MOST_PODS,
    MOST_POLICIES,
    MOST_TASKS,
    MOST_VOLUMES,
    PLUGIN_FLAGS,
    Action,
    Event,
    Job,
    JobSpec,
    Policy,
    Task,
    Volume,
    frozen_fields,
    pod_bytes,
    pod_name,
    read_flags,
)
from pumice.api.memos import memoized
from pumice.api.quantity import millis
from pumice.api.requests import WireResources
from pumice.api.times import parse_duration
from pumice.api.wire import Json, Wire, read, read_value

UPDATE_RULE = (
    "job updates may not change fields other than minAvailable, priorityClassName, "
    "tasks[*].replicas and tasks[*].minAvailable"
)

_DEFAULT_MAX_RETRY = 3
_LARGEST_COUNT = 2**31 - 1
_IMPLIED_PLUGINS = {"mpi": ("svc", "ssh"), "pytorch": ("svc",), "tensorflow": ("svc",), "ray": ("svc",)}
_TOPOLOGY_POLICIES = ("none", "best-effort", "restricted", "single-numa-node")
_LONGEST_NAME = 63
_NOT_A_DAG = "job has dependencies between tasks, but doesn't form a directed acyclic graph(DAG)"

_POLICY = fields("action event events exitCode timeout")
JOB_SPEC_FIELDS = fields(
    "queue schedulerName priorityClassName minAvailable minSuccess maxRetry ttlSecondsAfterFinished "
    "runningEstimate plugins",
    policies=_POLICY,
    volumes=fields("mountPath volumeClaimName volumeClaim"),
    networkTopology=NETWORK_TOPOLOGY,
    tasks=fields(
        "name replicas minAvailable maxRetry topologyPolicy",
        template=POD_TEMPLATE,
        policies=_POLICY,
        dependsOn=fields("name iteration"),
        partitionPolicy=fields("totalPartitions partitionSize minPartitions", networkTopology=NETWORK_TOPOLOGY),
    ),
)
JOB_FIELDS = top_level("status", spec=JOB_SPEC_FIELDS)


class _Container(Wire, frozen=True):
    """What admission reads of a task's container."""

    name: str = ""
    resources: WireResources | None = None
    env: tuple[Json, ...] | None = None
    ports: tuple[Json, ...] | None = None
    volume_mounts: tuple[Json, ...] | None = None


class _PodSpec(Wire, frozen=True):
    """What admission reads of a task's pod spec."""

    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] | None = None
    hostname: str | None = None
    subdomain: str | None = None


class _Template(Wire, frozen=True):
    """The parts of a template that the controller and its plugins read or add to."""

    spec: _PodSpec = _PodSpec()


def default_job(manifest: Json) -> None:
    try:
        given = _read_spec(manifest)
    except FieldError:
        return  # check_job says what is wrong
    if not given.tasks or None in manifest["spec"]["tasks"]:
        return
    spec = manifest["spec"]
    spec["queue"] = given.queue or "default"
    spec["schedulerName"] = given.scheduler_name or "volcano"
    spec["maxRetry"] = given.max_retry or _DEFAULT_MAX_RETRY
    spec["minAvailable"] = given.min_available or min(sum(task.minimum for task in given.tasks), _LARGEST_COUNT)
    _default_topology(spec)
    for plugin in given.plugins:
        for needed in _IMPLIED_PLUGINS.get(plugin, ()):
            spec["plugins"].setdefault(needed, [])
    for position, (task, written) in enumerate(zip(given.tasks, spec["tasks"], strict=True)):
        written["name"] = task.name or f"default{position}"
        written["minAvailable"] = min(task.minimum, _LARGEST_COUNT)
        written["maxRetry"] = task.max_retry or _DEFAULT_MAX_RETRY
        if task.partition_policy:
            written["partitionPolicy"]["minPartitions"] = task.partition_policy.min_partitions
            _default_topology(written["partitionPolicy"])
        template = written.get("template")
        pod = template.get("spec") if isinstance(template, dict) else None
        if isinstance(pod, dict) and pod.get("hostNetwork") and not pod.get("dnsPolicy"):
            pod["dnsPolicy"] = "ClusterFirstWithHostNet"


def check_job(manifest: Json) -> Iterator[FieldError]:
    """What is wrong with a Job that has its defaults."""
    try:
        spec = _read_spec(manifest)
    except FieldError as error:
        yield error
        return
    if not spec.tasks:
        yield FieldError("spec.tasks", "No task specified in job spec")
        return
    if faults := _too_many(spec.tasks, MOST_TASKS, "spec.tasks") + _too_many(
        spec.volumes, MOST_VOLUMES, "spec.volumes"
    ):
        yield from faults
        return
    yield from _check_names(str((manifest.get("metadata") or {}).get("name") or ""), spec)
    yield from _check_limits(spec)
    yield from _check_policies(spec.policies, "spec.policies")
    yield from check_network_topology(spec.network_topology, "spec.networkTopology")
    yield from _check_plugins(spec)
    yield from _check_volumes(spec.volumes) if spec.volumes else ()
    yield from _check_dependencies(spec.tasks)
    for position, task in enumerate(spec.tasks):
        yield from (error.under(f"spec.tasks[{position}]") for error in _check_task(task))


def check_job_update(old: Job, new: Job) -> Iterator[FieldError]:
    before, after = frozen_fields(old.body.spec), frozen_fields(new.body.spec)
    tasks_before, tasks_after = before.pop("tasks", []), after.pop("tasks", [])
    parts = [("spec", before, after)]
    if len(tasks_before) == len(tasks_after):
        parts += [(f"spec.tasks[{i}]", was, tasks_after[i]) for i, was in enumerate(tasks_before)]
    else:
        yield FieldError("spec.tasks", "job updates may not add or remove tasks")
    for path, was, now in parts:
        yield from (FieldError(f"{path}.{name}", UPDATE_RULE) for name in was | now if was.get(name) != now.get(name))


def _read_spec(manifest: Json) -> JobSpec:
    return read_value(manifest.get("spec") or {}, JobSpec, "spec")


def _default_topology(parent: Json) -> None:
    if (topology := parent.get("networkTopology")) is not None:
        topology["mode"] = topology.get("mode") or "hard"


def _check_names(job: str, spec: JobSpec) -> Iterator[FieldError]:
    if len(job) > _LONGEST_NAME:
        yield FieldError("metadata.name", f"validate failed: a Job's name may have {_LONGEST_NAME} characters at most")
    for field, name in (("spec.queue", spec.queue), ("spec.priorityClassName", spec.priority_class_name)):
        if name:
            yield from DNS_NAME.check(name, field)
    taken: set[str] = set()
    for position, task in enumerate(spec.tasks):
        field = f"spec.tasks[{position}].name"
        longest = pod_name(job, task.name, max(task.replicas - 1, 0))
        if faults := DNS_LABEL.check(task.name, field):
            yield from faults
        elif task.name in taken:
            yield FieldError(field, f"duplicated task name {task.name}")
        elif len(job) <= _LONGEST_NAME < len(longest):
            yield FieldError(field, f"validate failed: the pod name {longest} has over {_LONGEST_NAME} characters")
        taken.add(task.name)


def _check_limits(spec: JobSpec) -> Iterator[FieldError]:
    try:
        parse_duration(spec.running_estimate or "0")
    except FieldError as error:
        yield error.under("spec.runningEstimate")
    if spec.min_available > spec.replicas:
        rule = "job 'minAvailable' should not be greater than total replicas in tasks"
        yield FieldError("spec.minAvailable", f"{rule}: {spec.min_available} > {spec.replicas}")
    if spec.replicas > MOST_PODS:
        yield FieldError("spec.tasks", f"expected {MOST_PODS} replicas at most in all, got {spec.replicas}")
    elif (size := sum(task.replicas * pod_bytes(spec, task) for task in spec.tasks)) > MOST_POD_BYTES:
        yield FieldError("spec.tasks", too_large_message(size))
    if spec.min_success == 0:
        yield FieldError("spec.minSuccess", "expected 1 or more, got 0")


def too_large_message(size: int) -> str:
    return f"expected pods whose manifests come to {MOST_POD_BYTES >> 20:,} MiB at most, got about {size >> 20:,} MiB"


def _too_many(items: Sized, most: int, field: str) -> list[FieldError]:
    return [FieldError(field, f"expected {most} at most, got {len(items)}")] if len(items) > most else []


def _check_policies(policies: Sequence[Policy], path: str) -> Iterator[FieldError]:
    yield from _too_many(policies, MOST_POLICIES, path)
    events: set[str] = set()
    codes: set[int] = set()
    for position, policy in enumerate(policies):
        field = f"{path}[{position}]"
        if policy.all_events and policy.exit_code is not None:
            yield FieldError(field, "must not specify event and exitCode simultaneously")
        elif not policy.all_events and policy.exit_code is None:
            yield FieldError(field, "either event and exitCode should be specified")
        if policy.action not in tuple(Action):
            yield FieldError(f"{field}.action", f"invalid policy action {policy.action!r}: use {', '.join(Action)}")
        for event in dict.fromkeys(policy.all_events):
            if event not in tuple(Event):
                yield FieldError(field, f"invalid policy event {event!r}: use {', '.join(Event)}")
            elif event in events:
                yield FieldError(field, f"duplicate event {event} across different policy")
            events.add(event)
        if policy.exit_code is not None:
            if policy.exit_code == 0:
                yield FieldError(f"{field}.exitCode", "0 is not a valid error code")
            elif policy.exit_code in codes:
                yield FieldError(f"{field}.exitCode", f"duplicate exitCode {policy.exit_code}")
            codes.add(policy.exit_code)
        try:
            parse_duration(policy.timeout or "0")
        except FieldError as error:
            yield error.under(f"{field}.timeout")
    if Event.ANY in events and len(events) > 1:
        yield FieldError(path, "if there's * here, no other policy should be here")


def _check_plugins(spec: JobSpec) -> Iterator[FieldError]:
    for name in spec.plugins:
        if name not in PLUGIN_FLAGS:
            yield FieldError("spec.plugins", f"unable to find job plugin {name!r}: use {', '.join(PLUGIN_FLAGS)}")
    if "mpi" in spec.plugins:
        master = read_flags("mpi", spec.plugins["mpi"])[0]["master"]
        if all(task.name != master for task in spec.tasks):
            yield FieldError("spec.plugins.mpi", f"The specified mpi master task was not found: {master!r}")


def _check_volumes(volumes: Sequence[Volume]) -> Iterator[FieldError]:
    paths: Counter[str] = Counter()
    for position, volume in enumerate(volumes):
        field = f"spec.volumes[{position}]"
        paths[volume.mount_path] += 1
        if not volume.mount_path or ":" in volume.mount_path:
            yield FieldError(f"{field}.mountPath", f"expected a path without ':', got {volume.mount_path!r}")
        elif paths[volume.mount_path] > 1:
            yield FieldError(f"{field}.mountPath", f"duplicated mountPath: {volume.mount_path}")
        name = volume.volume_claim_name
        if volume.volume_claim is None and not name:
            yield FieldError(field, "either VolumeClaim or VolumeClaimName must be specified")
        # Both stand in a Job whose controller has made the claim and noted its name.
        elif volume.volume_claim is not None and name and not re.search(r"-pvc-[a-z0-9]{12}\Z", name):
            yield FieldError(field, "give VolumeClaimName to use a claim, or VolumeClaim to make one, but not both")
        elif name:
            yield from DNS_NAME.check(name, f"{field}.volumeClaimName")


def _check_dependencies(tasks: Sequence[Task]) -> Iterator[FieldError]:
    graph = {task.name: task.depends_on.name for task in tasks}
    for position, task in enumerate(tasks):
        field = f"spec.tasks[{position}].dependsOn"
        if task.depends_on.iteration not in ("", "any", "all"):
            yield FieldError(f"{field}.iteration", f"expected any or all, got {task.depends_on.iteration!r}")
        for name in task.depends_on.name:
            if name not in graph:
                yield FieldError(f"{field}.name", f"{_NOT_A_DAG}: there is no task {name!r}")
    try:
        if any(graph.values()):
            TopologicalSorter(graph).prepare()
    except CycleError as cycle:
        yield FieldError("spec.tasks", f"{_NOT_A_DAG}: {' -> '.join(cycle.args[1])}")


def _check_task(task: Task) -> Iterator[FieldError]:
    if task.minimum > task.replicas:
        yield FieldError("minAvailable", f"'minAvailable' is greater than 'replicas': {task.minimum} > {task.replicas}")
    if task.topology_policy not in ("", *_TOPOLOGY_POLICIES):
        yield FieldError("topologyPolicy", f"expected {', '.join(_TOPOLOGY_POLICIES)}, got {task.topology_policy!r}")
    yield from _check_policies(task.policies, "policies")
    yield from _check_partitions(task)
    yield from _check_template(bytes(task.template), pinned=task.topology_policy not in ("", "none"))


def _check_partitions(task: Task) -> Iterator[FieldError]:
    if (policy := task.partition_policy) is None:
        return
    size, total, least = policy.partition_size, policy.total_partitions, policy.min_partitions
    if not size or not total:
        yield FieldError("partitionPolicy", "expected a totalPartitions and a partitionSize of 1 or more")
    elif task.replicas != total * size:
        rule = "'Replicas' are not equal to TotalPartitions*PartitionSize"
        yield FieldError("replicas", f"{rule}: {task.replicas} against {total} x {size}")
    elif least and task.minimum != least * size:
        rule = "'MinAvailable' is not equal to MinPartitions*PartitionSize"
        yield FieldError("minAvailable", f"{rule}: {task.minimum} against {least} x {size}")
    yield from check_network_topology(policy.network_topology, "partitionPolicy.networkTopology")


@memoized(256)
def _check_template(template: bytes, *, pinned: bool) -> tuple[FieldError, ...]:
    """`pinned` says that a topologyPolicy ties the containers to whole CPUs."""
    if faults := tuple(check_pod_template(msgspec.json.decode(template) or {}, "template")):
        return faults
    try:
        spec = read(template, _Template, "template").spec
    except FieldError as error:
        return (error,)
    groups = {"containers": spec.containers, "initContainers": spec.init_containers or ()}
    crowded = (
        fault for field in groups for fault in _too_many(groups[field], MOST_CONTAINERS, f"template.spec.{field}")
    )
    return tuple(crowded) + tuple(
        FieldError(f"template.spec.{field}[{position}].resources", "the cpu request isn't an integer")
        for field, containers in groups.items()
        for position, container in enumerate(containers)
        if pinned and not _has_whole_cpus(container.resources or WireResources())
    )


def _has_whole_cpus(resources: WireResources) -> bool:
    cpu = millis((resources.limits | resources.requests).get("cpu", 0))
    return cpu > 0 and cpu % 1000 == 0
