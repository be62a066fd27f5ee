"""The defaults that the API server gives a pod, whatever else is in the cluster."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from pumice.api.admission.pod_schema import Spec
from pumice.api.admission.resource_checks import combined, is_huge_pages, is_pod_level, spell_millis
from pumice.api.constraints import PREFERRED, REQUIRED
from pumice.api.wire import Json

_TOLERATED_FOR_A_WHILE = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_TOLERATION_SECONDS = 300


def default_pod_spec(spec: Json, given: Spec, labels: Mapping[str, str]) -> None:
    """Fills in `spec`, which is valid, and of which `given` is the typed form.

    terminationGracePeriodSeconds is left alone: in a simulation, its absence means that a pod stops at once.
    """
    spec["schedulerName"] = given.scheduler_name or "default-scheduler"
    spec["restartPolicy"] = given.restart_policy or "Always"
    if not given.priority_class_name:  # what admission would set, which then has nothing to do for most pods
        spec["priority"] = given.priority
        spec["preemptionPolicy"] = given.preemption_policy
    if (given.termination_grace_period_seconds or 0) < 0:
        spec["terminationGracePeriodSeconds"] = 1
    for container in containers_of(spec):
        _default_container(container, given.host_network)
    if given.resources.requests or given.resources.limits:
        _default_pod_resources(spec["resources"], given)
    for key in _TOLERATED_FOR_A_WHILE:
        if not any(each.key in ("", key) and each.effect in ("", "NoExecute") for each in given.tolerations):
            added = {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": _TOLERATION_SECONDS}
            spec["tolerations"] = [*(spec.get("tolerations") or ()), added]
    if labels:
        for term in _selecting_terms(spec):
            _merge_label_keys(term, labels)


def containers_of(spec: Json) -> list[Json]:
    return [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]


def fill(mapping: Json, key: str, defaults: Mapping[str, object]) -> None:
    """Gives the mapping at `key` those of `defaults` that it lacks."""
    if defaults:
        present = {name: value for name, value in (mapping.get(key) or {}).items() if value is not None}
        mapping[key] = {**defaults, **present}


def _default_container(container: Json, host_network: bool) -> None:
    if resources := container.get("resources"):
        fill(resources, "requests", resources.get("limits") or {})
    for port in container.get("ports") or ():
        port["protocol"] = port.get("protocol") or "TCP"
        if host_network and not port.get("hostPort"):
            port["hostPort"] = port["containerPort"]


def _default_pod_resources(resources: Json, given: Spec) -> None:
    limits, requests = combined(given, "limits"), combined(given, "requests")
    pages = [name for name in limits if is_huge_pages(name) and name not in given.resources.requests]
    fill(resources, "limits", {name: spell_millis(name, limits[name]) for name in pages})
    if pod_limits := resources.get("limits"):
        summed = {name: spell_millis(name, requests[name]) for name in ("cpu", "memory") if name in requests}
        fill(resources, "requests", {name: size for name, size in pod_limits.items() if is_pod_level(name)} | summed)


def _selecting_terms(spec: Json) -> Iterator[Json]:
    yield from spec.get("topologySpreadConstraints") or ()
    for side in ("podAffinity", "podAntiAffinity"):
        terms = (spec.get("affinity") or {}).get(side) or {}
        yield from terms.get(REQUIRED) or ()
        yield from (weighted["podAffinityTerm"] for weighted in terms.get(PREFERRED) or ())


def _merge_label_keys(term: Json, labels: Mapping[str, str]) -> None:
    if (selector := term.get("labelSelector")) is None:
        return
    for keys, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
        for key in term.get(keys) or ():
            present = selector.get("matchExpressions") or []
            if key in labels and (added := {"key": key, "operator": operator, "values": [labels[key]]}) not in present:
                selector["matchExpressions"] = [*present, added]
