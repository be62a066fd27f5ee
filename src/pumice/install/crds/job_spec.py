"""A Job's spec, which three other kinds embed, with as much of `api.admission.job` as CEL can say."""

from __future__ import annotations

from pumice.api.admission.job import UPDATE_RULE
from pumice.api.job import (
    MOST_CONTAINERS,
    MOST_PODS,
    MOST_POLICIES,
    MOST_TASKS,
    MOST_VOLUMES,
    PLUGIN_FLAGS,
    Action,
    Event,
)
from pumice.api.wire import Json
from pumice.install.crds.schema import (
    ANY_OBJECT,
    COUNT,
    DNS_LABEL,
    DNS_NAME,
    DURATION,
    EMBEDDED_METADATA,
    INT32,
    NETWORK_TOPOLOGY,
    POSITIVE,
    TEXT,
    TEXTS,
    about,
    cel_list,
    checked,
    list_of,
    map_of,
    one_of,
    open_record,
    record,
    rule,
    text,
)

_REPLICAS = "self.tasks.map(t, t.replicas).sum()"
_IMAGES = "(it.?template.?spec.?containers.hasValue() ? it.template.spec.containers.map(c, c.?image) : [])"
_HAS_EVENTS = "(self.?event.orValue('') != '' || has(self.events) && size(self.events) > 0)"


def _answers(event: str) -> str:
    """Whether the policy `p` names an event."""
    return f"(has(p.event) && p.event == {event} || has(p.events) && {event} in p.events)"


def _word(words: list[str], complaint: str) -> Json:
    return checked(text(32), rule(f"self in {cel_list(words)}", f"{complaint} '%s': use {', '.join(words)}", "self"))


_EVENT = _word(list(Event), "invalid policy event")
_POLICY = checked(
    record(
        required="action",
        action=_word(list(Action), "invalid policy action"),
        event=_EVENT,
        events=list_of(_EVENT, most=2 * len(Event)),
        exitCode=about(checked(INT32, rule("self != 0", "0 is not a valid error code")), "Of the first that failed."),
        timeout=about(DURATION | {"format": "duration"}, "Delays the action."),
    ),
    rule(f"!({_HAS_EVENTS} && has(self.exitCode))", "must not specify event and exitCode simultaneously"),
    rule(f"{_HAS_EVENTS} || has(self.exitCode)", "either event and exitCode should be specified"),
)
_REPEATED_EVENTS = f"{cel_list(Event)}.filter(e, size(self.filter(p, {_answers('e')})) > 1)"
_STAR = f"'{Event.ANY}'"
_POLICIES = checked(
    about(list_of(_POLICY, most=MOST_POLICIES), "What to do on an event or an exit code. The first match wins."),
    rule(
        f"size(self) < 2 || size({_REPEATED_EVENTS}) == 0",
        "duplicate event %s across different policy",
        f"{_REPEATED_EVENTS}[0]",
    ),
    rule(
        "self.all(p, !has(p.exitCode) || self.exists_one(q, has(q.exitCode) && q.exitCode == p.exitCode))",
        "duplicate exitCode",
    ),
    rule(
        f"!self.exists(p, {_answers(_STAR)}) || self.all(p, p.?event.orValue({_STAR}) == {_STAR} "
        f"&& (!has(p.events) || p.events.all(e, e == {_STAR})))",
        "if there's * here, no other policy should be here",
    ),
)

# A pod's spec is kept whole, so that a field of a later Kubernetes is not lost. The controller checks it.
_POD_TEMPLATE = open_record(
    metadata=about(EMBEDDED_METADATA, "Labels and annotations for the task's pods."),
    spec=open_record(
        containers=list_of(open_record(image=text(4096)), most=MOST_CONTAINERS), initContainers=list_of(ANY_OBJECT)
    ),
)
_TASK = checked(
    record(
        name=about(DNS_LABEL, "By default, default0, default1 and so on."),
        replicas=about(COUNT, "How many pods.", default=0),
        minAvailable=about(COUNT, "How many of them the gang needs. By default, all."),
        maxRetry=about(COUNT, "Container restarts that raise TaskFailed.", default=3),
        template=_POD_TEMPLATE,
        policies=_POLICIES,
        dependsOn=about(
            record(name=list_of(text(63), most=MOST_TASKS), iteration=one_of("", "any", "all")),
            "Tasks that must be ready before this one's pods are made.",
        ),
        partitionPolicy=record(
            required="totalPartitions partitionSize",
            totalPartitions=POSITIVE,
            partitionSize=POSITIVE,
            minPartitions=COUNT | {"default": 0},
            networkTopology=NETWORK_TOPOLOGY,
        ),
        topologyPolicy=about(one_of("none", "best-effort", "restricted", "single-numa-node"), "The NUMA policy."),
    ),
    rule(
        "!has(self.minAvailable) || self.minAvailable <= self.replicas",
        "'minAvailable' is greater than 'replicas': %d > %d",
        "self.minAvailable",
        "self.replicas",
        at="minAvailable",
    ),
    rule(
        "!has(self.partitionPolicy) "
        "|| self.replicas == self.partitionPolicy.totalPartitions * self.partitionPolicy.partitionSize",
        "'Replicas' are not equal to TotalPartitions*PartitionSize",
        at="replicas",
    ),
    rule(
        "!has(self.partitionPolicy) || !has(self.minAvailable) || self.partitionPolicy.minPartitions == 0 "
        "|| self.minAvailable == self.partitionPolicy.minPartitions * self.partitionPolicy.partitionSize",
        "'MinAvailable' is not equal to MinPartitions*PartitionSize",
        at="minAvailable",
    ),
    rule(
        "!has(self.name) || !has(self.dependsOn) || !has(self.dependsOn.name) || !(self.name in self.dependsOn.name)",
        "job has dependencies between tasks, but doesn't form a directed acyclic graph(DAG)",
        at="dependsOn",
    ),
)
# The names are taken out once: reaching into a task is slow, and every write of a Job's status runs these rules.
_REPEATED_TASKS = "[self.map(t, has(t.name), t.name)].map(all, all.filter(n, all.indexOf(n) != all.lastIndexOf(n)))[0]"
_TASKS = checked(
    about(list_of(_TASK, most=MOST_TASKS), "The Job's kinds of pod."),
    rule(f"size({_REPEATED_TASKS}) == 0", "duplicated task name %s", f"{_REPEATED_TASKS}[0]"),
    rule(f"self.map(t, t.replicas).sum() <= {MOST_PODS}", f"expected {MOST_PODS} replicas at most in all"),
)

_VOLUME = checked(
    record(
        required="mountPath",
        mountPath=text(4096) | {"pattern": "^[^:]+$"},
        volumeClaimName=about(text(253), "A claim to use."),
        volumeClaim=about(ANY_OBJECT, "The spec of a claim to make."),
    ),
    rule(
        "has(self.volumeClaim) || self.?volumeClaimName.orValue('') != ''",
        "either VolumeClaim or VolumeClaimName must be specified",
    ),
    # Both stand once the controller has made the claim and noted its name.
    rule(
        "!has(self.volumeClaim) || !has(self.volumeClaimName) || self.volumeClaimName.matches('^$|-pvc-[a-z0-9]{12}$')",
        "give VolumeClaimName to use a claim, or VolumeClaim to make one, but not both",
    ),
)
_VOLUMES = checked(
    about(list_of(_VOLUME, most=MOST_VOLUMES), "Mounted in every ordinary container."),
    rule("self.all(v, self.exists_one(w, w.mountPath == v.mountPath))", "duplicated mountPath"),
)
_PLUGINS = checked(
    about(map_of(TEXTS | {"nullable": True}) | {"maxProperties": 32}, "Each plugin's name, with its flags."),
    rule(
        f"self.all(name, name in {cel_list(PLUGIN_FLAGS)})",
        f"unable to find job plugin '%s': use {', '.join(PLUGIN_FLAGS)}",
        f"self.filter(name, !(name in {cel_list(PLUGIN_FLAGS)}))[0]",
    ),
)

JOB_SPEC = checked(
    record(
        tasks=_TASKS,
        queue=about(DNS_NAME, "The queue that the Job waits in.", default="default"),
        schedulerName=about(text(63), "For templates that name none.", default="volcano"),
        priorityClassName=about(DNS_NAME, "For the PodGroup, and for templates that name none."),
        minAvailable=about(COUNT, "How many pods must be placed together. By default, the sum of the tasks'."),
        minSuccess=about(POSITIVE, "The Job completes as soon as this many pods have succeeded."),
        maxRetry=about(COUNT, "How many runs the Job gets, counting the first.", default=3),
        ttlSecondsAfterFinished=about(COUNT, "Deletes a finished Job that much later."),
        runningEstimate=about(TEXT, "How long the Job is expected to run."),
        policies=_POLICIES,
        plugins=_PLUGINS,
        volumes=_VOLUMES,
        networkTopology=NETWORK_TOPOLOGY,
    ),
    rule("has(self.tasks) && size(self.tasks) > 0", "No task specified in job spec", at="tasks"),
    rule(
        f"!has(self.tasks) || !has(self.minAvailable) || self.minAvailable <= {_REPLICAS}",
        "job 'minAvailable' should not be greater than total replicas in tasks: %d > %d",
        "self.minAvailable",
        _REPLICAS,
        at="minAvailable",
    ),
    # With flags, it is for the controller to find which task is meant.
    rule(
        "!has(self.tasks) || !has(self.plugins) || !('mpi' in self.plugins) || self.plugins.mpi != [] "
        "|| self.tasks.exists(t, has(t.name) && t.name == 'master')",
        "The specified mpi master task was not found: 'master'",
        at="plugins",
    ),
)


def update_rules() -> list[Json]:
    """For the spec of a Job itself. Whatever is not named as free to change is held fixed.

    CEL compares spellings, which a client with Go's types changes: it adds `resources: {}`, and turns 1 into "1". So
    templates, but for their images, and the like are left to the controller, which compares meanings.
    """
    free = ("minAvailable", "priorityClassName", "runningEstimate")
    fixed = [name for name in JOB_SPEC["properties"] if name not in free]
    task_parts = [f"it.?{name}" for name in _TASK["properties"] if name not in ("replicas", "minAvailable", "template")]
    task_parts.append(_IMAGES)
    volume_parts = ["it.mountPath", "has(it.volumeClaim)", "has(it.volumeClaim) ? '' : it.?volumeClaimName.orValue('')"]
    alike = {name: f"self.{name} == oldSelf.{name}" for name in fixed} | {
        "tasks": f"size(self.tasks) != size(oldSelf.tasks) || {_items_alike('tasks', task_parts)}",
        "volumes": _items_alike("volumes", volume_parts),
    }
    rules = [_unchanged(name, holds, UPDATE_RULE) for name, holds in alike.items()]
    as_many = "size(self.tasks) == size(oldSelf.tasks)"
    return [*rules, _unchanged("tasks", as_many, "job updates may not add or remove tasks")]


def _items_alike(name: str, parts: list[str]) -> str:
    each_part = " && ".join(f"self.{name}.map(it, {part}) == oldSelf.{name}.map(it, {part})" for part in parts)
    return f"self.{name} == oldSelf.{name} || {each_part}"  # most updates are of the status alone


def _unchanged(name: str, alike: str, message: str) -> Json:
    # Clients written in Go leave out an empty list or map, which is no change.
    sized = JOB_SPEC["properties"][name].keys() & {"items", "additionalProperties"}
    new, old = (f"has({it}.{name})" + (f" && size({it}.{name}) > 0" if sized else "") for it in ("self", "oldSelf"))
    return rule(f"{new} ? {old} && ({alike}) : !({old})", message, at=name)
