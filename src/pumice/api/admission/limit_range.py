"""LimitRanges: their own defaults and rules, and what they do to pods."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import combinations

from pumice.api.admission.pod_defaults import containers_of, fill
from pumice.api.admission.pod_schema import Spec
from pumice.api.admission.resource_checks import check_quantities, combined, is_pod_level, spell_millis
from pumice.api.core import Limit, LimitRangeBody
from pumice.api.errors import FieldError
from pumice.api.quantity import Quantity, millis, read_millis
from pumice.api.requests import Container, Millis
from pumice.api.wire import Json, read_value, show

_TYPES = ("Container", "Pod", "PersistentVolumeClaim")


def default_limit_range(manifest: Json) -> None:
    for limit in (manifest.get("spec") or {}).get("limits") or ():
        if limit["type"] == "Container":
            fill(limit, "default", limit.get("max") or {})
            fill(limit, "defaultRequest", (limit.get("min") or {}) | (limit.get("default") or {}))


def check_limit_range(manifest: Json) -> Iterator[FieldError]:
    seen = set()
    for index, limit in enumerate(read_value(manifest, LimitRangeBody).spec.limits):
        field = f"spec.limits[{index}]"
        if limit.type not in _TYPES and "/" not in limit.type:
            message = f"expected Container, Pod or PersistentVolumeClaim, got {show(limit.type)}"
            yield FieldError(f"{field}.type", message)
        elif limit.type in seen:
            yield FieldError(f"{field}.type", f"{show(limit.type)} is used twice: merge the two entries")
        seen.add(limit.type)
        if limit.type == "Pod" and (limit.default or limit.default_request):
            yield FieldError(field, "defaults can be given only for the type Container")
        yield from _check_order(limit, field)


def _check_order(limit: Limit, field: str) -> Iterator[FieldError]:
    rising = {"min": limit.min, "defaultRequest": limit.default_request, "default": limit.default, "max": limit.max}
    lists = rising | {"maxLimitRequestRatio": limit.max_limit_request_ratio}
    of_pod = limit.type in ("Container", "Pod")
    faults = [e for name, each in lists.items() for e in check_quantities(each, f"{field}.{name}", of_pod=of_pod)]
    if faults:
        yield from faults
        return
    reported = set()
    for (low_name, low), (high_name, high) in combinations(rising.items(), 2):
        for name in low:
            if name in high and name not in reported and millis(low[name]) > millis(high[name]):
                reported.add(name)
                message = f"expected at most the {high_name} of {high[name]}, got {show(low[name])}"
                yield FieldError(f"{field}.{low_name}[{name}]", message)
    for name, ratio in limit.max_limit_request_ratio.items():
        if millis(ratio) < 1000:
            yield FieldError(f"{field}.maxLimitRequestRatio[{name}]", f"expected 1 or more, got {show(ratio)}")


def apply_defaults(spec: Json, limit_range: LimitRangeBody) -> None:
    for limit in limit_range.spec.limits:
        if limit.type == "Container" and (limit.default or limit.default_request):
            for container in containers_of(spec):
                resources = container["resources"] = container.get("resources") or {}
                fill(resources, "limits", limit.default)
                fill(resources, "requests", limit.default_request)


def is_satisfied(containers: tuple[Container, ...], limit_range: LimitRangeBody) -> bool:
    """Whether the range surely has nothing to add to these containers, and nothing against them."""
    return all(
        limit.type == "Container"
        and limit.default.keys() <= each.limits.keys()
        and limit.default_request.keys() <= each.requests.keys()
        and not any(_check_within(limit, each.requests, each.limits, "", ""))
        for limit in limit_range.spec.limits
        if limit.type in ("Container", "Pod")
        for each in containers
    )


def check_bounds(spec: Spec, name: str, limit_range: LimitRangeBody) -> Iterator[FieldError]:
    for limit in limit_range.spec.limits:
        if not (limit.min or limit.max or limit.max_limit_request_ratio):
            continue
        source = f"LimitRange {name} sets for a {limit.type.lower()}"
        if limit.type == "Container":
            for group, containers in (("containers", spec.containers), ("initContainers", spec.init_containers)):
                for index, each in enumerate(containers):
                    requests, limits = read_millis(each.resources.requests, ""), read_millis(each.resources.limits, "")
                    yield from _check_within(limit, requests, limits, f"spec.{group}[{index}].resources", source)
        elif limit.type == "Pod":
            requests = combined(spec, "requests") | _pod_level(spec.resources.requests)
            limits = combined(spec, "limits") | _pod_level(spec.resources.limits)
            yield from _check_within(limit, requests, limits, "spec.resources", source)


def _pod_level(quantities: Mapping[str, Quantity]) -> Millis:
    return {name: millis(quantity) for name, quantity in quantities.items() if is_pod_level(name)}


def _check_within(limit: Limit, requests: Millis, limits: Millis, field: str, source: str) -> Iterator[FieldError]:
    sides = {"requests": requests, "limits": limits}
    for bounds, needed, word, sign in ((limit.min, "requests", "least", -1), (limit.max, "limits", "most", 1)):
        for name, bound in bounds.items():
            for side, sizes in sides.items():
                size = sizes.get(name)
                if (side == needed) if size is None else sign * (size - millis(bound)) > 0:
                    got = "none" if size is None else spell_millis(name, size)
                    message = f"expected at {word} the {bound} that {source}, got {got}"
                    yield FieldError(f"{field}.{side}[{name}]", message)
    for name, ratio in limit.max_limit_request_ratio.items():
        request, ceiling = requests.get(name), limits.get(name)
        if not request or not ceiling or ceiling * 1000 > request * millis(ratio):
            message = f"expected a request, and a limit within the {ratio} times as much that {source}"
            yield FieldError(f"{field}.limits[{name}]", message)
