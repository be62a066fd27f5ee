"""The API server's rules for requests and limits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Literal

from pumice.api.admission.metadata import LABEL_KEY
from pumice.api.admission.pod_schema import Spec
from pumice.api.admission.spelling import nearest_resource
from pumice.api.errors import FieldError
from pumice.api.memos import memoized
from pumice.api.quantity import Quantity, millis, read_millis, spell
from pumice.api.requests import Millis, WireResources, is_extended, largest
from pumice.api.wire import printable, show

_STANDARD = ("cpu", "memory", "ephemeral-storage")


def is_huge_pages(name: str) -> bool:
    return name.startswith("hugepages-")


def is_pod_level(name: str) -> bool:
    return name in ("cpu", "memory") or is_huge_pages(name)


def spell_millis(name: str, size: int) -> str:
    return f"{size}m" if size % 1000 else spell(name, size if name == "cpu" else size // 1000)


def combined(spec: Spec, side: Literal["requests", "limits"]) -> Millis:
    """The most that a pod's containers ask for at once. A limit stands in for a missing request."""
    lasting: Millis = {}
    starting: Millis = {}
    for index, container in enumerate(spec.init_containers + spec.containers):
        given = container.resources
        own = read_millis(given.limits | given.requests if side == "requests" else given.limits, "")
        together = lasting | {name: lasting.get(name, 0) + size for name, size in own.items()}
        if index >= len(spec.init_containers) or container.restart_policy == "Always":
            lasting = together
        else:
            starting = largest(starting, together)
    return largest(lasting, starting)


def check_quantities(quantities: Mapping[str, Quantity], field: str, *, of_pod: bool = False) -> list[FieldError]:
    """Names are checked only for a pod: a node or a group may list any resource."""
    return [
        FieldError(f"{field}[{printable(name)}]", fault)
        for name, quantity in quantities.items()
        if (fault := (of_pod and _name_fault(name)) or _quantity_fault(name, quantity))
    ]


def check_requirements(given: WireResources, field: str) -> Iterator[FieldError]:
    requests, limits = given.requests, given.limits
    faults = check_quantities(requests, f"{field}.requests", of_pod=True)
    if not faults and limits == requests and "cpu" in requests:  # as for most pods that ask for a device
        return
    if limits:
        faults += check_quantities(limits, f"{field}.limits", of_pod=True)
    if faults:
        yield from faults
        return
    for name, request in requests.items():
        exact = name not in _STANDARD and (is_extended(name) or is_huge_pages(name))
        if name not in limits:
            if exact:
                why = f"{name} cannot be overcommitted"
                yield FieldError(f"{field}.limits[{name}]", f"is required, since {why}: set it to {request}")
        elif millis(request) > millis(limits[name]) or (exact and millis(request) != millis(limits[name])):
            expected = f"{'exactly' if exact else 'at most'} the limit of {limits[name]}"
            yield FieldError(f"{field}.requests[{name}]", f"expected {expected}, got {show(request)}")
    named = limits | requests
    if "cpu" not in named and "memory" not in named and any(map(is_huge_pages, named)):
        yield FieldError(field, "huge pages need a request or a limit for cpu or memory beside them")


def check_pod_resources(spec: Spec, field: str) -> Iterator[FieldError]:
    """Pod-level resources, against those of the containers, which must be valid."""
    given, field = spec.resources, f"{field}.resources"
    for side, quantities in (("requests", given.requests), ("limits", given.limits)):
        for name in quantities:
            if not is_pod_level(name):
                message = "only cpu, memory and huge pages can be set for a whole pod: move it to a container"
                yield FieldError(f"{field}.{side}[{printable(name)}]", message)
                return
    needed = combined(spec, "requests")
    implied = {name: spell_millis(name, needed[name]) for name in ("cpu", "memory") if name in needed and given.limits}
    if faults := list(check_requirements(WireResources(implied | given.requests, given.limits), field)):
        yield from faults
        return
    for name, request in (given.limits | implied | given.requests).items():
        if millis(request) < needed.get(name, 0):
            expected = f"at least the {spell_millis(name, needed[name])} that the containers request"
            yield FieldError(f"{field}.requests[{name}]", f"expected {expected}, got {show(request)}")
    for name, limit in given.limits.items():
        most = max((millis(each.resources.limits.get(name, 0)) for each in spec.containers), default=0)
        if millis(limit) < most:
            expected = f"at least a container's limit of {spell_millis(name, most)}"
            yield FieldError(f"{field}.limits[{name}]", f"expected {expected}, got {show(limit)}")


@memoized(1024)
def _name_fault(name: str) -> str | None:
    known = name in _STANDARD or is_huge_pages(name) or is_extended(name) or "kubernetes.io/" in name
    if known and LABEL_KEY.pattern.fullmatch(name):
        return None
    meant = nearest_resource(name)
    advice = f"; did you mean {meant}?" if meant else ""
    return f"expected cpu, memory, ephemeral-storage, hugepages-SIZE or a name such as example.com/device{advice}"


@memoized(8192, typed=True)
def _quantity_fault(name: str, quantity: Quantity) -> str | None:
    try:
        size = millis(quantity)
        page = millis(name.removeprefix("hugepages-")) if is_huge_pages(name) else None
    except FieldError as error:
        return error.message
    if size < 0:
        return f"expected a quantity of 0 or more, got {show(quantity)}"
    if size % 1000 and (is_extended(name) or name == "pods"):
        return f"expected a whole number, got {show(quantity)}"
    if page is not None and (page <= 0 or size % page):
        return f"expected a whole number of pages, got {show(quantity)}"
    return None
