"""How much of each resource a pod takes, by kube-scheduler's arithmetic."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct, field

from pumice.api.quantity import Amounts, Quantity, read_millis, to_amounts
from pumice.api.wire import Wire

Millis = dict[str, int]

PADDING_OF = {"cpu": "cpu (padding)", "memory": "memory (padding)"}
"""Scores count a container that omits cpu or memory as a small one. These pseudo-resources hold the difference."""

_PADDING: Millis = {"cpu": 100, "memory": 200 * 2**20 * 1000}
_STANDARD = ("cpu", "memory", "ephemeral-storage")
_SCALAR_PREFIXES = ("hugepages-", "attachable-volumes-")


class WireResources(Wire, frozen=True):
    """The `resources` of a container or a pod."""

    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class WirePort(Wire, frozen=True):
    """A container's port."""

    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class WireContainer(Wire, frozen=True):
    """A container, as far as scheduling reads it."""

    name: str = ""
    image: str = ""
    resources: WireResources = WireResources()
    ports: tuple[WirePort, ...] = ()
    restart_policy: str = ""


class Container(Struct, frozen=True, gc=False):
    """A container's requests and limits, in thousandths."""

    name: str
    requests: Millis
    limits: Millis
    init: bool
    lasting: bool  # it runs as long as the pod does: an ordinary container, or a sidecar

    @staticmethod
    def of(given: WireContainer, path: str, *, init: bool) -> Container:
        requests = read_millis(given.resources.requests, f"{path}.resources.requests")
        limits = read_millis(given.resources.limits, f"{path}.resources.limits")
        return Container(given.name, requests, limits, init, not init or given.restart_policy == "Always")


class Requests(Struct, frozen=True, gc=False, cache_hash=True):
    """A pod's requests in the three ways in which they are counted. Resources with an amount of 0 are left out."""

    amounts: Amounts  # what must fit
    scored: Amounts  # what NodeResourcesFit scores an incoming pod by: padded, and blind to pod-level resources
    charge: Amounts  # what a placed pod takes from its node: `amounts`, one of `pods`, and any padding

    @staticmethod
    def of(containers: tuple[Container, ...], pod_level: Millis, overhead: Millis) -> Requests:
        pod_level = {
            name: size for name, size in pod_level.items() if name in _PADDING or name.startswith("hugepages-")
        }
        plain = _plus(_peak(containers, {}) | pod_level, overhead)
        amounts = _counted(plain)
        if not pod_level and all(each.requests.keys() >= _PADDING.keys() for each in containers):  # nothing to pad
            return Requests(amounts, amounts, (("pods", 1), *amounts))
        padded = scored = _plus(_peak(containers, _PADDING), overhead)
        if pod_level:
            padding = {name: size for name, size in _PADDING.items() if name not in plain}
            padded = _plus(_peak(containers, padding) | pod_level, overhead)
        with_padding, without = dict(_counted(padded)), dict(amounts)
        gaps = ((pad, with_padding.get(name, 0) - without.get(name, 0)) for name, pad in PADDING_OF.items())
        pads = tuple(gap for gap in gaps if gap[1])
        return Requests(amounts, _counted(scored), (("pods", 1), *amounts, *pads))


def is_scalar(resource: str) -> bool:
    """Whether a resource is one that only some nodes have, such as GPUs or huge pages."""
    return "/" in resource or resource.startswith(_SCALAR_PREFIXES)


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource and not resource.startswith("requests.")


def largest(*lists: Mapping[str, int]) -> Millis:
    most: Millis = {}
    for each in lists:
        for name, size in each.items():
            most[name] = max(size, most.get(name, 0))
    return most


def _peak(containers: tuple[Container, ...], padding: Millis) -> Millis:
    """The most that runs at once: an init container beside the sidecars before it, or all that lasts."""
    lasting: Millis = {}
    starting: Millis = {}
    for container in containers:
        together = _plus(lasting, padding | container.requests)
        if container.lasting:
            lasting = together
        else:
            starting = largest(starting, together)
    return largest(lasting, starting) if starting else lasting


def _plus(first: Millis, second: Millis) -> Millis:
    if not first or not second:
        return first | second
    return first | {name: first.get(name, 0) + size for name, size in second.items()}


def _counted(thousandths: Millis) -> Amounts:
    amounts = to_amounts(thousandths)
    return tuple([(name, size) for name, size in amounts if size and (name in _STANDARD or is_scalar(name))])
