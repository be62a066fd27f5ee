"""ValidatingAdmissionPolicies for what only the API server knows: who is asking, and what they are allowed to do."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from pumice.api import kinds
from pumice.api.wire import Json

USER_INFO = "yunikorn.apache.org/user.info"
# No such resource is served. It is a name for RBAC to grant, as `users` is for impersonation.
SET_ANY_USER: Json = {"apiGroups": ["scheduling.pumice"], "resources": ["userinfo"], "verbs": ["set"]}
# What a scheduler and a device plugin tell each other about a pod's cards.
DEVICE_ANNOTATIONS = (
    "^(hami[.]io/(.+-devices-(allocated|to-allocate)|vgpu-mig-allocations|vgpu-node|bind-phase)"
    "|volcano[.]sh/(vgpu-ids-new|devices-to-allocate|vgpu-node|bind-phase|gpu-index|gpu-assigned)"
    "|huawei[.]com/(npu-core|AscendReal))$"
)


@dataclass(frozen=True)
class AdmissionPolicy:
    """One CEL condition on creating and updating some resources."""

    name: str
    resources: Mapping[str, tuple[str, ...]]  # by API group
    variables: Mapping[str, str]
    condition: str
    message: str  # in CEL too

    def spec(self) -> Json:
        rules = [
            {"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": list(names)}
            for group, names in self.resources.items()
        ]
        # The server's defaults are spelt out, or `kubectl apply` would report a change each time.
        return {
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": [each | {"scope": "*"} for each in rules]},
            "variables": [{"name": name, "expression": value} for name, value in self.variables.items()],
            "validations": [{"expression": self.condition, "messageExpression": self.message, "reason": "Forbidden"}],
        }


def admission_policies() -> list[AdmissionPolicy]:
    return [_queue_commands(), _pod_group_status(), _user_info(), _device_annotations(), _daemon_pods()]


def _queue_commands() -> AdmissionPolicy:
    return AdmissionPolicy(
        "queue-commands",
        {kinds.COMMAND.group: (kinds.COMMAND.plural,)},
        {"queue": "object.?target.?name.orValue('')"},
        "object.?target.?kind.orValue('') != 'Queue'\n"
        "|| (oldObject != null && object.?target == oldObject.?target && object.?action == oldObject.?action)\n"
        f"|| authorizer.group('{kinds.QUEUE.group}').resource('queues').name(variables.queue)"
        ".check('update').allowed()",
        "'a Command for the Queue ' + variables.queue + ' needs the right to update that Queue, which '"
        " + request.userInfo.username + ' does not have'",
    )


def _pod_group_status() -> AdmissionPolicy:
    """A PodGroup has no status subresource for RBAC to withhold, and a phase past Pending means "admitted".

    Fields are compared one by one, since an operator with Go's types drops the zeros when it writes a status back.
    """

    def summary(of: str) -> str:
        counts = ", ".join(f"string({of}.?status.?{name}.orValue(0))" for name in ("running", "succeeded", "failed"))
        return f"[string({of}.?status.?phase.orValue('')), {counts}]"

    return AdmissionPolicy(
        "podgroup-status",
        {kinds.POD_GROUP.group: (kinds.POD_GROUP.plural,)},
        {"status": summary("object")},
        "variables.status in [['', '0', '0', '0'], ['Pending', '0', '0', '0']]\n"
        f"|| (oldObject != null && variables.status == {summary('oldObject')})\n"
        "|| authorizer.group('').resource('pods').subresource('binding').namespace(request.namespace)"
        ".check('create').allowed()",
        "'only a scheduler may write the status of a PodGroup: leave the status out'",
    )


def _device_annotations() -> AdmissionPolicy:
    """They are the only record of a pod's cards. Pumice clears them from a pod that it binds, but nobody else does.

    Controllers copy a template's annotations and may patch any pod, so that right is not enough for a new pod.
    """

    def of(pod: str) -> str:
        annotations = f"{pod}.metadata.?annotations.orValue({{}})"
        return f"{annotations}.filter(key, key.matches('{DEVICE_ANNOTATIONS}'))"

    return AdmissionPolicy(
        "device-annotations",
        {"": ("pods",)},
        {"keys": of("object"), "keysBefore": f"oldObject == null ? [] : {of('oldObject')}"},
        "(object.spec.?nodeName.orValue('') == '' && object.spec.schedulerName != 'default-scheduler')\n"
        "|| (size(variables.keys) == size(variables.keysBefore) && variables.keys.all(key,\n"
        "  key in variables.keysBefore && object.metadata.annotations[key] == oldObject.metadata.annotations[key]))\n"
        f"|| (oldObject == null ? {_may_everywhere('create', 'nodes')}\n"
        f"  : {_may_everywhere('patch', 'pods')} || {_may_everywhere('update', 'pods')})",
        "'only a scheduler or a device plugin may set, change or remove these annotations: '"
        " + (size(variables.keysBefore) > size(variables.keys) ? variables.keysBefore : variables.keys).join(', ')",
    )


def _daemon_pods() -> AdmissionPolicy:
    """A DaemonSet's pod enters nodes that are held for others, and under a `queues.yaml` it may evict."""

    def is_daemon(pod: str) -> str:
        return f"{pod}.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"

    return AdmissionPolicy(
        "daemon-pods",
        {"": ("pods",)},
        {"isDaemon": is_daemon("object")},
        f"!variables.isDaemon\n|| (oldObject != null && {is_daemon('oldObject')})\n"
        f"|| {_may_everywhere('create', 'pods')}",
        "'only a controller may name a DaemonSet as the owner of a pod: leave out ownerReferences'",
    )


def _may_everywhere(verb: str, resource: str) -> str:
    return f"authorizer.group('').resource('{resource}').check('{verb}').allowed()"


# CEL cannot parse JSON. So the text must have the one shape in which a regular expression finds the same user and
# groups as a parser does: those two keys, once each, in either order.
_STRING = r'"(?:[^"\\]|\\.)*"'
_USER = rf'"user"\s*:\s*{_STRING}'
_GROUPS = rf'"groups"\s*:\s*(?:null|\[\s*(?:{_STRING}\s*(?:,\s*{_STRING}\s*)*)?\])'
_SHAPE = rf"^\s*\{{\s*(?:{_USER}(?:\s*,\s*{_GROUPS})?|{_GROUPS}\s*,\s*{_USER})\s*\}}\s*$"


def _user_info() -> AdmissionPolicy:
    """A controller makes pods in another user's name, so it is trusted, and the template is checked instead."""
    [group], [resource], [verb] = SET_ANY_USER.values()
    return AdmissionPolicy(
        "user-info",
        {
            "": ("pods", "replicationcontrollers"),
            "apps": ("daemonsets", "deployments", "replicasets", "statefulsets"),
            "batch": ("cronjobs", "jobs"),
            kinds.JOB.group: (kinds.CRON_JOB.plural, kinds.JOB.plural),
            kinds.JOB_FLOW.group: (kinds.JOB_FLOW.plural, kinds.JOB_TEMPLATE.plural),
            # A group that has no pods yet is placed by its own annotation.
            **{each.group: (each.plural,) for each in (kinds.POD_GROUP, kinds.COSCHEDULING_GROUP, kinds.NATIVE_GROUP)},
        },
        {
            "stated": _annotations("dyn(object)"),
            "statedBefore": _annotations("dyn(oldObject)"),
            "groups": "request.userInfo.?groups.orValue([]).map(name, strings.quote(name))",
            "trusted": f"authorizer.group('{group}').resource('{resource}').check('{verb}').allowed()",
        },
        "variables.stated.all(texts, texts.all(text, text == ''\n"
        "  || (oldObject != null && variables.statedBefore.exists(before, text in before))\n"
        "  || variables.trusted\n"
        f"  || (text.matches(r'{_SHAPE}')\n"
        f"    && text.find(r'{_USER}').findAll(r'{_STRING}')[1] == strings.quote(request.userInfo.username)\n"
        f"    && text.find(r'{_GROUPS}').replace('\"groups\"', '', 1).findAll(r'{_STRING}')"
        ".all(name, name in variables.groups))))",
        f"'the annotation {USER_INFO} must name you, and no group that you are not in, as in '\n"
        "+ '{\"user\": ' + strings.quote(request.userInfo.username)\n"
        "+ ', \"groups\": [' + variables.groups.join(', ') + ']}'",
    )


def _annotations(of: str) -> str:
    """The annotation on an object of any of those kinds, and on each template in it. CEL cannot flatten the lists."""

    def at(start: str, path: str, absent: str = "{}") -> str:
        return f"{start}.?{path.replace('.', '.?')}.orValue({absent})"

    single = [of, *(at(of, f"spec.{path}") for path in ("template", "jobTemplate", "jobTemplate.spec.template"))]
    job_specs = (
        f"[{at(of, 'spec')}, {at(of, 'spec.jobTemplate.spec')}]\n"
        f"  + {at(of, 'spec.flows', '[]')}.map(flow, {at('flow', 'patch.jobSpec')})"
    )
    return (
        f"([[{', '.join(single)}]]\n"
        f"+ ({job_specs})\n"
        f"  .map(job, {at('job', 'tasks', 'null')})\n"
        f"  .map(tasks, tasks != null, tasks.map(task, {at('task', 'template')})))\n"
        f".map(holders, holders.map(holder, holder.?metadata.?annotations[?'{USER_INFO}'].orValue('')))"
    )
