"""The defaults and refusals of Deployments, ReplicaSets, StatefulSets, `batch/v1` Jobs and ResourceQuotas."""

from __future__ import annotations

import re
from collections.abc import Iterator

import msgspec

from pumice.api.admission.job import too_large_message
from pumice.api.admission.placement_checks import check_selector
from pumice.api.admission.pod_checks import check_pod_template
from pumice.api.errors import FieldError
from pumice.api.job import MOST_POD_BYTES, MOST_PODS
from pumice.api.pod_group import MIN_MEMBER_ANNOTATION
from pumice.api.quantity import read_millis
from pumice.api.quota import QuotaBody
from pumice.api.selectors import compile_selector
from pumice.api.wire import Json, printable, read_value, show
from pumice.api.workloads import BatchJobBody, DeploymentBody, ReplicaSetBody

_PLAIN_QUOTA_NAMES = re.compile(
    r"(?:(?:requests|limits)\.)?(?:cpu|memory|ephemeral-storage)|(?:requests\.)?hugepages-.+|requests\.storage|pods"
    r"|services(?:\.nodeports|\.loadbalancers)?|replicationcontrollers|resourcequotas|secrets|configmaps"
    r"|persistentvolumeclaims"
)


def default_replicas(manifest: Json) -> None:
    if (spec := manifest.get("spec")) and spec.get("replicas") is None:
        spec["replicas"] = 1


def check_set(manifest: Json) -> Iterator[FieldError]:
    """One with no template is let in: it makes no pods, and still says which pods are spread apart."""
    spec = read_value(manifest, ReplicaSetBody).spec
    faults = list(check_selector(spec.selector, "spec.selector"))
    if (template := (manifest.get("spec") or {}).get("template")) is not None:
        faults += check_pod_template(template, "spec.template")
        if spec.selector is None:
            faults.append(FieldError("spec.selector", "is required: expected the labels of the template"))
        elif not faults and not compile_selector(spec.selector).matches(_labels(template)):
            faults.append(FieldError("spec.template.metadata.labels", "`selector` does not match template `labels`"))
    yield from faults
    yield from check_size(manifest, "spec.replicas", spec.replicas)
    yield from _check_minimum(manifest)


def check_deployment(manifest: Json) -> Iterator[FieldError]:
    yield from check_set(manifest)
    if (manifest.get("spec") or {}).get("template") is None:
        yield FieldError("spec.template", "is required: expected a pod template")
    rolling = read_value(manifest, DeploymentBody).spec.strategy.rolling_update
    for name, value in (("maxSurge", rolling.max_surge), ("maxUnavailable", rolling.max_unavailable)):
        if isinstance(value, str) and not re.fullmatch("[0-9]{1,9}%", value):
            message = f"expected a whole number or a percentage such as 25%, got {show(value)}"
            yield FieldError(f"spec.strategy.rollingUpdate.{name}", message)


def default_batch_job(manifest: Json) -> None:
    spec = manifest.get("spec") or {}
    if spec.get("completions") is None and spec.get("parallelism") is None:
        spec["completions"] = 1
    for name, value in (("parallelism", 1), ("backoffLimit", 6), ("completionMode", "NonIndexed"), ("suspend", False)):
        if spec.get(name) is None:
            spec[name] = value


def check_batch_job(manifest: Json) -> Iterator[FieldError]:
    spec = read_value(manifest, BatchJobBody).spec
    yield from check_pod_template((manifest.get("spec") or {}).get("template") or {}, "spec.template")
    if spec.completion_mode == "Indexed" and spec.completions is None:
        yield FieldError("spec.completions", "is required when completionMode is Indexed")
    yield from check_size(manifest, "spec.parallelism", spec.parallelism)
    if spec.completion_mode == "Indexed":
        yield from check_size(manifest, "spec.completions", spec.completions or 0)
    yield from _check_minimum(manifest)


def check_quota(manifest: Json) -> Iterator[FieldError]:
    spec = read_value(manifest, QuotaBody).spec
    for name, quantity in spec.hard.items():
        try:
            read_millis({name: quantity}, "spec.hard")
        except FieldError as error:
            yield error
        if "/" not in name and not _PLAIN_QUOTA_NAMES.fullmatch(name):
            message = "expected a resource for quota, such as requests.cpu, pods or requests.nvidia.com/gpu"
            yield FieldError(f"spec.hard[{printable(name)}]", message)
    for scope in ("Terminating", "BestEffort"):
        if {scope, f"Not{scope}"} <= {each.scope_name for each in spec.requirements}:
            yield FieldError("spec.scopes", f"conflicting scopes: {scope} and Not{scope}")
    for index, each in enumerate(spec.scope_selector.match_expressions):
        field = f"spec.scopeSelector.matchExpressions[{index}]"
        if each.operator != "Exists" and not each.scope_name.endswith("Class"):
            yield FieldError(f"{field}.operator", f"expected Exists for the scope {each.scope_name}")
        elif bool(each.values) != (each.operator in ("In", "NotIn")):
            yield FieldError(f"{field}.values", "expected values with In and NotIn, and none with other operators")


def _labels(template: Json) -> dict[str, str]:
    return (template.get("metadata") or {}).get("labels") or {}


def check_size(manifest: Json, field: str, pods: int) -> Iterator[FieldError]:
    if pods > MOST_PODS:
        yield FieldError(field, f"expected {MOST_PODS} at most, got {pods}")
    elif (size := pods * len(msgspec.json.encode((manifest.get("spec") or {}).get("template")))) > MOST_POD_BYTES:
        yield FieldError(field, too_large_message(size))


def _check_minimum(manifest: Json) -> Iterator[FieldError]:
    annotations = (manifest.get("metadata") or {}).get("annotations")
    minimum = annotations.get(MIN_MEMBER_ANNOTATION) if isinstance(annotations, dict) else None
    if isinstance(minimum, str) and not re.fullmatch("[0-9]{1,9}", minimum):
        message = f"expected a whole number, got {show(minimum)}"
        yield FieldError(f"metadata.annotations[{MIN_MEMBER_ANNOTATION}]", message)
