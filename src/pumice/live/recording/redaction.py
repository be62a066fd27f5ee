"""What may leave the cluster in a snapshot or a trace.

A secret can stand in nearly any field: a command, a probe's header, a volume's options, a termination message. So
nothing is taken out by name. An object is cut down to the fields that pumice decodes, which are found from its types,
and to the few more that the simulator takes from the JSON. What is free-form among those is emptied.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from msgspec import inspect

from pumice.api import kinds
from pumice.api.config_map import DEVICE_CONFIG_KEY, DEVICE_REPORT_PREFIXES
from pumice.api.job import PLUGIN_FLAGS
from pumice.api.node import WireNode
from pumice.api.objects import Kind, Object
from pumice.api.pod import Pod
from pumice.api.pod_decoding import WirePodSpec, WirePodStatus
from pumice.api.storage import ClaimSpec
from pumice.api.wire import Json
from pumice.framework.policy import Policy
from pumice.plugins.devices.adapters.config import is_device_config
from pumice.plugins.devices.settings import DeviceSettings

Shape = Mapping[str, "Shape"] | Callable[[Any], Any]
"""The fields to keep of a mapping, or of each mapping in a list; or a function that gives what to keep of a value."""

_SCHEDULING_ANNOTATION = re.compile(
    r"""
    ([a-z0-9.-]+\.)?(volcano\.sh|pumice|hami\.io|nvidia\.com|huawei\.com|yunikorn\.apache\.org)/.*
    | (scheduling\.k8s\.io|kueue\.x-k8s\.io|kai\.scheduler)/.*
    | pod-group-name | gpu-fraction | gpu-fraction-num-devices | gpu-memory
    | (pv|resource|storageclass|volume)(\.beta)?\.kubernetes\.io/.*
    | storage\.alpha\.kubernetes\.io/migrated-plugins | batch\.kubernetes\.io/job-completion-index
    | (leaderworkerset|alpha\.jobset)\.sigs\.k8s\.io/(size|exclusive-topology|node-selector)
    | baseDeviceInfos | gpu | hami-vnpu-core | hamivgpu | predicate-time | sla-waiting-time
    """,
    re.VERBOSE,
)
_IDENTITY = ("name", "namespace", "uid", "generation", "creationTimestamp", "deletionTimestamp")


class Redactor:
    """Cuts objects down to what may be saved.

    `annotations` are the beginnings of more keys to keep, such as those that a site's own plugins read. The policy may
    name a ConfigMap of device settings, besides those that the device plugins install.
    """

    def __init__(self, annotations: Sequence[str] = (), policy: Policy | None = None) -> None:
        named = [use.args for use in policy.default_profile.filters] if policy else []
        self._device_settings = [DeviceSettings(), *(each for each in named if isinstance(each, DeviceSettings))]
        self.more_kinds = policy.kinds if policy else ()  # to be saved besides the usual ones
        self._prefixes = tuple(annotations)
        whole = _all(*_IDENTITY, "labels", "ownerReferences", "finalizers")
        self._metadata = whole | {"annotations": self._annotations}
        self._more = _beyond_the_types(self._metadata)
        self._shapes: dict[Kind[Any], Shape] = {}

    def document(self, obj: Object) -> Json | None:
        """None for an object of which nothing may be kept."""
        kind = obj.kind
        if kind is kinds.SECRET or not obj.raw:
            return None
        if kind not in self._shapes:
            typed = _fields_of(WireNode if kind is kinds.NODE else kind.body) if kind is not kinds.POD else {}
            top = _all("apiVersion", "kind") | {"metadata": self._metadata}
            self._shapes[kind] = _merged(_merged(typed, top), self._more.get(kind, {}))
        document: Json = _cut(obj.json(), self._shapes[kind])
        if isinstance(obj, Pod) and obj.spec.unknown_field:  # its name without its value, so that it waits offline too
            document["spec"][obj.spec.unknown_field.removeprefix("spec.")] = True
        if kind is kinds.CONFIG_MAP:
            obeyed = self._obeyed_keys(obj)
            data = {key: text for key, text in (document.get("data") or {}).items() if key in obeyed}
            return document | {"data": data} if data else None
        return document

    def _obeyed_keys(self, config_map: Object) -> Collection[str]:
        """It goes by where a ConfigMap is, as the scheduler does: anyone may use the same keys in one of their own."""
        if any(is_device_config(each, config_map.key) for each in self._device_settings):
            return (DEVICE_CONFIG_KEY,)
        if config_map.key.startswith(DEVICE_REPORT_PREFIXES):
            if config_map.name.startswith(("cluster-info-device", "cluster-info-node")):
                return (config_map.name,)
            if config_map.name.startswith(("mindx-dl-deviceinfo-", "mindx-dl-nodeinfo-")):
                return ("DeviceInfoCfg", "NodeInfo")
        return ()

    def _annotations(self, given: Any) -> Json:
        return {
            key: text
            for key, text in (given.items() if isinstance(given, dict) else ())
            if _SCHEDULING_ANNOTATION.fullmatch(key) or key.startswith(self._prefixes)
        }


def _beyond_the_types(metadata: Mapping[str, Shape]) -> dict[Kind[Any], Shape]:
    claim: dict[str, Shape] = {"metadata": metadata, "spec": _fields_of(ClaimSpec)}
    container = _all("resources", "ports", "restartPolicyRules") | {"volumeMounts": _mounts_with_options}
    spec = _merged(
        _fields_of(WirePodSpec),
        _all("affinity", "tolerations", "topologySpreadConstraints", "restartPolicy", "hostNetwork", "hostUsers")
        | {"containers": container, "initContainers": container}
        | {"volumes": {"ephemeral": {"volumeClaimTemplate": claim}}},
    )
    volume = spec["volumes"]
    spec["volumes"] = lambda given: [each for each in _cut(given, volume) if each and list(each) != ["name"]]
    state = dict.fromkeys(("waiting", "terminated"), _all("reason", "exitCode"))
    states = dict.fromkeys(("containerStatuses", "initContainerStatuses"), dict.fromkeys(("state", "lastState"), state))
    status = _merged(_fields_of(WirePodStatus), {"conditions": _all("lastTransitionTime"), **states})
    template: dict[str, Shape] = {"template": lambda given: _cut(given, {"metadata": metadata, "spec": spec})}
    job: Shape = {"tasks": template, "plugins": _plugin_flags, "volumes": {"volumeClaim": claim["spec"]}}

    def of_operator(shape: Any) -> Shape:
        """Templates and annotations stand at many depths in these kinds."""
        if callable(shape):
            return shape  # type: ignore[no-any-return]
        inside = {name: of_operator(each) for name, each in shape.items()}
        if shape.get("spec") == {}:
            inside["spec"] = lambda given: _cut(given, spec)
        if "sidecars" in shape:
            inside |= dict.fromkeys(("sidecars", "initContainers"), spec["containers"]) | _all(
                "affinity", "tolerations"
            )
        return inside | ({"annotations": metadata["annotations"]} if "annotations" in shape else {})

    return {
        **{kind: of_operator(_fields_of(kind.body)) for kind in (*kinds.OPERATOR_JOBS, *kinds.TRAINING_RUNTIMES)},
        kinds.POD: {"spec": spec, "status": status},
        kinds.REPLICA_SET: {"spec": template},
        kinds.STATEFUL_SET: {"spec": template | {"volumeClaimTemplates": claim}},
        kinds.BATCH_JOB: {"spec": template},
        kinds.JOB: {"spec": job},
        kinds.CLAIM_TEMPLATE: {"spec": {"metadata": metadata}},
    }


def _mounts_with_options(given: Any) -> list[Json]:
    """A mount with `bindMountOptions` needs a node that declares the feature. Its path bears on nothing."""
    mounts = _cut(given, _all("name", "bindMountOptions"))
    return [each for each in mounts if "bindMountOptions" in each]


def _plugin_flags(given: Any) -> Json:
    """Those of `ssh` hold keys, and those of a plugin that we do not know could hold anything."""
    return {name: flags if name in PLUGIN_FLAGS and name != "ssh" else [] for name, flags in given.items()}


def _whole(value: Any) -> Any:
    return value


def _all(*names: str) -> dict[str, Shape]:
    return dict.fromkeys(names, _whole)


def _fields_of(schema: Any) -> Shape:
    return _shape_of(inspect.type_info(schema))


def _shape_of(expected: inspect.Type) -> Shape:
    if isinstance(expected, inspect.StructType):
        # A message quotes whatever went wrong, such as the end of a container's log.
        return {each.encode_name: _shape_of(each.type) for each in expected.fields if each.name != "message"}
    if isinstance(expected, inspect.CollectionType):
        return _shape_of(expected.item_type)
    if isinstance(expected, inspect.UnionType):
        return next((shape for shape in map(_shape_of, expected.types) if shape is not _whole), _whole)
    if isinstance(expected, inspect.DictType):
        return {} if isinstance(expected.value_type, inspect.AnyType) else _whole
    return {} if isinstance(expected, inspect.AnyType | inspect.RawType) else _whole


def _merged(first: Shape, second: Shape) -> Any:
    if callable(first) or callable(second):
        return second
    return {**first, **{name: _merged(first.get(name, {}), shape) for name, shape in second.items()}}


def _cut(value: Any, shape: Shape) -> Any:
    if callable(shape):
        return shape(value)
    if isinstance(value, list):
        return [_cut(each, shape) for each in value]
    if not isinstance(value, dict):  # a template is stored unchecked, so it may have text where a mapping belongs
        return {}
    return {name: _cut(each, shape[name]) for name, each in value.items() if name in shape and each is not None}
