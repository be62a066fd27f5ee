"""The fields of a pod's spec, from Kubernetes 1.34 to 1.37, and the search for one that is not among them.

A later release may add a field that limits where a pod can run, and a pod must not be placed as if it were not there.
So the table lists every field in the places where such ones have come: the spec, its containers and volumes, and all
that scheduling reads. It does not look into the parts that only a kubelet reads, such as `env` or `securityContext`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec import Raw

from pumice.api.constraints import PREFERRED, REQUIRED
from pumice.api.wire import Json, printable

Table: TypeAlias = Mapping[str, "Table | None"]
"""The fields at one place, each with those inside it or its items, or None if it is not looked into."""


def _table(leaves: str = "", **branches: Table) -> Table:
    return {**dict.fromkeys(leaves.split()), **branches}


_REQUIREMENT = _table("key operator values")
SELECTOR = _table("matchLabels", matchExpressions=_REQUIREMENT)
NODE_TERM = _table(matchExpressions=_REQUIREMENT, matchFields=_REQUIREMENT)
_POD_TERM = _table(
    "namespaces topologyKey matchLabelKeys mismatchLabelKeys", labelSelector=SELECTOR, namespaceSelector=SELECTOR
)
_POD_TERMS = {REQUIRED: _POD_TERM, PREFERRED: _table("weight", podAffinityTerm=_POD_TERM)}
TOLERATION = _table("key operator value effect tolerationSeconds")
RESOURCES = _table("requests limits", claims=_table("name request"))
CONTAINER = _table(
    "name image command args workingDir envFrom env resizePolicy restartPolicy restartPolicyRules volumeMounts "
    "volumeDevices livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath "
    "terminationMessagePolicy imagePullPolicy securityContext stdin stdinOnce tty",
    ports=_table("name hostPort containerPort protocol hostIP"),
    resources=RESOURCES,
)
SPEC = _table(
    "ephemeralContainers restartPolicy terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy "
    "nodeSelector serviceAccountName serviceAccount automountServiceAccountToken nodeName hostNetwork hostPID hostIPC "
    "shareProcessNamespace securityContext imagePullSecrets hostname subdomain schedulerName hostAliases "
    "priorityClassName priority dnsConfig readinessGates runtimeClassName enableServiceLinks preemptionPolicy "
    "setHostnameAsFQDN os hostUsers hostnameOverride overhead evictionResponders",
    containers=CONTAINER,
    initContainers=CONTAINER,
    volumes=_table(
        "name hostPath emptyDir gcePersistentDisk awsElasticBlockStore gitRepo secret nfs iscsi glusterfs "
        "persistentVolumeClaim rbd flexVolume cinder cephfs flocker downwardAPI fc azureFile configMap vsphereVolume "
        "quobyte azureDisk photonPersistentDisk projected portworxVolume scaleIO storageos csi ephemeral image"
    ),
    resources=RESOURCES,
    tolerations=TOLERATION,
    schedulingGates=_table("name"),
    schedulingGroup=_table("podGroupName"),
    workloadRef=_table("name podGroup podGroupReplicaKey"),
    resourceClaims=_table("name resourceClaimName resourceClaimTemplateName"),
    affinity=_table(
        nodeAffinity={REQUIRED: _table(nodeSelectorTerms=NODE_TERM), PREFERRED: _table("weight", preference=NODE_TERM)},
        podAffinity=_POD_TERMS,
        podAntiAffinity=_POD_TERMS,
    ),
    topologySpreadConstraints=_table(
        "maxSkew topologyKey whenUnsatisfiable minDomains nodeAffinityPolicy nodeTaintsPolicy matchLabelKeys",
        labelSelector=SELECTOR,
    ),
)


class UnknownField(NamedTuple):
    """A field that the table lacks."""

    path: str
    name: str
    parent: Json
    known: Table  # what may stand beside it


def is_set(value: Any) -> bool:
    """An empty mapping counts, since Kubernetes uses one to choose among alternatives."""
    return value is not False and value not in (None, "", [])


def has_only_known_fields(spec: bytes) -> bool:
    """A quick test, which builds next to nothing. After False, `find_unknown` has the last word."""
    try:
        _decode_strictly(spec)
    except msgspec.ValidationError:
        return False
    return True


def first_unknown_field(spec: bytes) -> str:
    """The path of the first that is set, if there is one."""
    if has_only_known_fields(spec):
        return ""
    found = find_unknown(msgspec.json.decode(spec))
    return next((each.path for each in found if is_set(each.parent[each.name])), "")


def find_unknown(value: Any, known: Table = SPEC, path: str = "spec") -> Iterator[UnknownField]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from find_unknown(item, known, f"{path}[{index}]")
    elif isinstance(value, dict):
        for name, member in value.items():
            if name not in known:
                yield UnknownField(f"{path}.{printable(name[:200])}", name, value, known)
            elif (inside := known[name]) is not None:
                yield from find_unknown(member, inside, f"{path}.{name}")


def _strict(known: Table | None) -> Any:
    if known is None:
        return Raw
    members = [(name, _strict(inside), None) for name, inside in known.items()]
    part: Any = msgspec.defstruct("Part", members, forbid_unknown_fields=True, gc=False)
    return part | list[part] | None


_decode_strictly = msgspec.json.Decoder(_strict(SPEC)).decode
