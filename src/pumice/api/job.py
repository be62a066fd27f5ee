"""Volcano's Job: its fields, its vocabulary, and the flags of its plugins."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Raw

from pumice.api.errors import FieldError
from pumice.api.normalize import meaning
from pumice.api.objects import Resource
from pumice.api.pod_group import Count, NetworkTopology
from pumice.api.wire import Json, Wire, read

MOST_PODS = 150_000
"""As many as Kubernetes supports in a whole cluster."""

MOST_POD_BYTES = 2**31
"""Of all the manifests that one workload makes."""

# The CRD's rules that compare every item with every other fit the API server's budget only up to these.
MOST_TASKS = 256
MOST_POLICIES = 32
MOST_VOLUMES = 64
MOST_CONTAINERS = 64


class Phase(StrEnum):
    """A Job's `status.state.phase`."""

    PENDING = "Pending"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    ABORTING = "Aborting"
    ABORTED = "Aborted"
    COMPLETING = "Completing"
    COMPLETED = "Completed"
    TERMINATING = "Terminating"
    TERMINATED = "Terminated"
    FAILED = "Failed"


class Event(StrEnum):
    """What a Job's policy can react to."""

    ANY = "*"
    POD_FAILED = "PodFailed"
    POD_EVICTED = "PodEvicted"
    POD_PENDING = "PodPending"
    TASK_COMPLETED = "TaskCompleted"
    TASK_FAILED = "TaskFailed"
    UNKNOWN = "Unknown"
    JOB_UPDATED = "JobUpdated"  # accepted, and never raised


class Action(StrEnum):
    """What a policy or a Command can do to a Job."""

    RESTART_JOB = "RestartJob"
    RESTART_TASK = "RestartTask"
    RESTART_PARTITION = "RestartPartition"
    RESTART_POD = "RestartPod"
    ABORT_JOB = "AbortJob"
    TERMINATE_JOB = "TerminateJob"
    COMPLETE_JOB = "CompleteJob"
    RESUME_JOB = "ResumeJob"


class Policy(Wire, frozen=True):
    """A lifecycle policy: the action that an event or an exit code leads to."""

    action: str = ""
    event: str = ""
    events: tuple[str, ...] = ()
    exit_code: int | None = None
    timeout: str = ""

    @property
    def all_events(self) -> tuple[str, ...]:
        return (*self.events, self.event) if self.event else self.events


class PartitionPolicy(Wire, frozen=True):
    """How a task's pods are split into partitions."""

    total_partitions: Count = 0
    partition_size: Count = 0
    min_partitions: Count = 0
    network_topology: NetworkTopology | None = None


class DependsOn(Wire, frozen=True):
    """The tasks that a task waits for."""

    name: tuple[str, ...] = ()
    iteration: str = ""


class Task(Wire, frozen=True):
    """One of a Job's tasks."""

    name: str = ""
    replicas: Count = 0
    min_available: Count | None = None
    max_retry: Count = 0
    template: Raw = Raw(b"{}")
    policies: tuple[Policy, ...] = ()
    depends_on: DependsOn = DependsOn()
    partition_policy: PartitionPolicy | None = None
    topology_policy: str = ""

    @property
    def minimum(self) -> int:
        if self.min_available is not None:
            return self.min_available
        partitions = self.partition_policy
        if partitions and partitions.min_partitions:
            return partitions.min_partitions * partitions.partition_size
        return self.replicas


class _Containers(Wire, frozen=True):
    """A pod spec, for its containers and its node."""

    containers: tuple[Raw, ...] = ()
    init_containers: tuple[Raw, ...] = ()
    node_name: str = ""


class _Template(Wire, frozen=True):
    """A task's pod template, for its containers."""

    spec: _Containers = _Containers()


class Volume(Wire, frozen=True):
    """One of a Job's `volumes`."""

    mount_path: str = ""
    volume_claim_name: str = ""
    volume_claim: Json | None = None


class JobSpec(Wire, frozen=True):
    """A Job's `spec`."""

    tasks: tuple[Task, ...] = ()
    queue: str = ""
    scheduler_name: str = ""
    priority_class_name: str = ""
    min_available: Count = 0
    min_success: Count | None = None
    max_retry: Count = 0
    ttl_seconds_after_finished: Count | None = None
    running_estimate: str = ""
    policies: tuple[Policy, ...] = ()
    plugins: dict[str, tuple[str, ...] | None] = {}
    volumes: tuple[Volume, ...] = ()
    network_topology: NetworkTopology | None = None

    @property
    def replicas(self) -> int:
        return sum(task.replicas for task in self.tasks)


class JobState(Wire, frozen=True):
    """A Job's `status.state`."""

    phase: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""


class JobCondition(Wire, frozen=True):
    """One of a Job's `status.conditions`."""

    status: str = ""
    last_transition_time: str = ""


class TaskCounts(Wire, frozen=True):
    """How many of a task's pods are in each phase."""

    phase: dict[str, int] = {}


class JobStatus(Wire, frozen=True):
    """A Job's `status`."""

    state: JobState = JobState()
    pending: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    terminating: int = 0
    unknown: int = 0
    task_status_count: dict[str, TaskCounts] = {}
    min_available: int = 0
    version: int = 0
    retry_count: int = 0
    running_duration: str = ""
    controlled_resources: dict[str, str] = {}
    conditions: tuple[JobCondition, ...] = ()


class JobBody(Wire, frozen=True):
    """A Volcano Job."""

    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()


Job = Resource[JobBody]

PLUGIN_FLAGS: Mapping[str, Mapping[str, str | int | bool]] = {
    "env": {},
    "svc": {"publish-not-ready-addresses": False, "disable-network-policy": False, "inject-hosts-env": True},
    "ssh": {"ssh-key-file-path": "/root/.ssh", "ssh-port": 22, "ssh-private-key": "", "ssh-public-key": ""},
    "mpi": {"master": "master", "worker": "worker", "port": 22},
    "pytorch": {
        "master": "master",
        "worker": "worker",
        "port": 23456,
        "wait-master-enabled": False,
        "wait-master-timeout": 300,
        "wait-master-image": "busybox:1.36.1",
    },
    "tensorflow": {"ps": "ps", "worker": "worker", "chief": "chief", "evaluator": "evaluator", "port": 2222},
    "ray": {
        "head": "head",
        "worker": "worker",
        "headContainer": "head",
        "workerContainer": "worker",
        "port": 6379,
        "dashboardPort": 8265,
        "clientPort": 10001,
    },
    "hcclrank": {"master": "master", "worker": "worker"},
}
"""Each plugin's flags, with their defaults."""

_FLAG = re.compile(r"--?([^-=][^=]*)(?:=(.*))?", re.DOTALL)
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), True)
_BOOLEANS |= dict.fromkeys(("0", "f", "F", "false", "FALSE", "False"), False)


def read_flags(plugin: str, arguments: Sequence[str] | None) -> tuple[dict[str, Any], str]:
    """A plugin's flags, and what is wrong with them, if anything. As in Go, reading stops at the first bad one."""
    flags: dict[str, Any] = dict(PLUGIN_FLAGS[plugin])
    remaining = iter(arguments or ())
    for position, argument in enumerate(remaining):
        match = _FLAG.fullmatch(argument)
        if match is None or match[1] not in flags:
            # The text is left out of the message, since it may be a private key.
            return flags, f"flag {position + 1} is unknown; {plugin} takes {', '.join(flags) or 'none'}"
        name, text = match.groups()
        value: str | int | None
        if isinstance(flags[name], bool):
            value = True if text is None else _BOOLEANS.get(text)
        else:
            value = next(remaining, None) if text is None else text
            if value is not None and isinstance(flags[name], int):
                value = int(value) if re.fullmatch(r"[+-]?[0-9]{1,18}", value) else None
        if value is None:
            return flags, f"flag {name} expected a value such as {str(flags[name]).lower() or 'text'}"
        flags[name] = value
    return flags, ""


def pod_name(job: str, task: str, index: int) -> str:
    return f"{job}-{task}-{index}"


def pod_bytes(spec: JobSpec, task: Task) -> int:
    """Roughly. Plugins tell each container of every task, or of every pod, so a small Job can make huge pods."""
    added = 100 * len(spec.volumes) + 250 * len(spec.tasks) * ("svc" in spec.plugins)
    added += 30 * spec.replicas if "tensorflow" in spec.plugins else 0
    return len(task.template) + (added and added * _containers(task))


def names_its_node(task: Task) -> bool:
    try:
        return bool(read(task.template, _Template).spec.node_name)
    except FieldError:
        return False


def _containers(task: Task) -> int:
    try:
        pod = read(task.template, _Template).spec
    except FieldError:
        return 0  # it makes no pods
    return len(pod.containers) + len(pod.init_containers)


def frozen_fields(spec: JobSpec) -> Json:
    """All that an update may not change, as plain data that is the same however it was spelt."""
    fields: Json = msgspec.json.decode(msgspec.json.encode(spec))
    for name in ("minAvailable", "priorityClassName"):
        fields.pop(name, None)
    for task in fields.get("tasks", ()):
        for name in ("replicas", "minAvailable"):
            task.pop(name, None)
    for volume in fields.get("volumes", ()):
        if "volumeClaim" in volume:
            volume.pop("volumeClaimName", None)  # the controller fills it in
    meant: Json = meaning(fields)
    return meant


def stops_on_eviction(spec: JobSpec, task_name: str) -> bool:
    """Whether a policy restarts or ends other pods too when one of this task is evicted."""
    own = (policy for task in spec.tasks if task.name == task_name for policy in task.policies)
    for policy in (*own, *spec.policies):
        if Event.POD_EVICTED in policy.all_events or Event.ANY in policy.all_events:
            return policy.action not in (Action.RESTART_POD, Action.RESTART_PARTITION, Action.RESUME_JOB)
    return False
