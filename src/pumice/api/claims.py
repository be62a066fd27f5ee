"""The kinds of dynamic resource allocation: the devices that drivers publish, and the claims that ask for them.

The specs name every field that pumice knows, even those that it has no use for: see `claim_decoding`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct, field

from pumice.api.objects import Resource
from pumice.api.quantity import Quantity
from pumice.api.selectors import NodeSelector
from pumice.api.wire import Json, Wire

DELETE_PROTECTION = "resource.kubernetes.io/delete-protection"
EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"  # the annotation of a claim that a scheduler made
ALLOCATION_MODES = ("ExactCount", "All")
MOST_DEVICES = 32  # in one claim
MOST_USERS = 256  # of one claim


class PodClaim(Struct, frozen=True, gc=False):
    """An entry of a pod's `resourceClaims`."""

    name: str
    key: str  # of its ResourceClaim; empty until one has been made from the template
    template: str
    is_extended: bool = False  # no entry, but the claim that a scheduler made for the pod's extended resources


class WirePodClaim(Wire, frozen=True):
    """An entry of a pod's `resourceClaims`."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


def pod_claims(
    namespace: str, listed: Iterable[WirePodClaim], statuses: Iterable[WirePodClaim]
) -> tuple[PodClaim, ...]:
    """A status that names no claim says that none is needed."""
    made = {status.name: status.resource_claim_name for status in statuses}
    names = ((entry, entry.resource_claim_name or made.get(entry.name)) for entry in listed)
    return tuple(
        PodClaim(entry.name, f"{namespace}/{name}" if name else "", entry.resource_claim_template_name)
        for entry, name in names
        if name != ""
    )


class Checked(Wire, frozen=True, kw_only=True):
    """A part of an object that must not be used if it has a field that pumice does not know."""

    unknown_field: str = field(default="", name="(unknown field)")  # the first such field's path; set by decoding


class Expression(Wire, frozen=True):
    """A CEL expression."""

    expression: str = ""


class DeviceSelector(Wire, frozen=True):
    """A selector of devices."""

    cel: Expression = Expression()


class Taint(Wire, frozen=True):
    """A taint on a device."""

    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: str = ""

    @property
    def repels(self) -> bool:
        """Kubernetes defines an effect that a reader does not know to be the same as None."""
        return self.effect in ("NoSchedule", "NoExecute")


class Toleration(Wire, frozen=True):
    """A request's toleration of a device's taint."""

    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


class CapacityRequests(Wire, frozen=True):
    """How much of a shared device a request asks for."""

    requests: dict[str, Quantity] = {}

    def __hash__(self) -> int:
        return hash(frozenset(self.requests.items()))


class Option(Wire, frozen=True):
    """A request's `exactly`, or one of its `firstAvailable`."""

    device_class_name: str
    name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: Annotated[int, Meta(ge=0)] = 0
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequests = CapacityRequests()


class Request(Wire, frozen=True):
    """One of a claim's requests for devices."""

    name: str
    exactly: Option | None = None
    first_available: tuple[Option, ...] = ()

    def options(self) -> dict[str, Option]:
        """The ways to meet it, best first, under the names that an allocation gives them."""
        if self.exactly is not None:
            return {self.name: self.exactly}
        return {f"{self.name}/{option.name}": option for option in self.first_available}


class Constraint(Wire, frozen=True):
    """An attribute in which the devices of some requests must match or differ."""

    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class Configuration(Wire, frozen=True):
    """A driver's opaque configuration for some requests."""

    requests: tuple[str, ...] = ()
    opaque: Json = {}


class Wanted(Wire, frozen=True):
    """A claim's `spec.devices`."""

    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[Configuration, ...] = ()


class ClaimSpec(Checked, frozen=True):
    """A ResourceClaim's `spec`."""

    devices: Wanted = Wanted()


class Result(Wire, frozen=True):
    """One device that was allocated for a request."""

    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    share_id: str = field(default="", name="shareID")  # it has one if others may have the device too
    consumed_capacity: dict[str, Quantity] = {}


class Results(Wire, frozen=True):
    """A claim's `status.allocation.devices`."""

    results: tuple[Result, ...] = ()

    def is_same(self, other: Results) -> bool:
        """Quantities are not compared, since the API server spells them its own way."""
        mine, theirs = (
            [(each.request, each.driver, each.pool, each.device, each.share_id) for each in results]
            for results in (self.results, other.results)
        )
        return mine == theirs


class AllocationResult(Wire, frozen=True):
    """A claim's `status.allocation`."""

    devices: Results = Results()
    node_selector: NodeSelector | None = None


class User(Wire, frozen=True):
    """An entry of a claim's `status.reservedFor`."""

    resource: str
    name: str
    uid: str
    api_group: str = ""


class ClaimStatus(Wire, frozen=True):
    """A ResourceClaim's `status`."""

    allocation: AllocationResult | None = None
    reserved_for: tuple[User, ...] = ()


class Finalized(Wire, frozen=True):
    """A claim's `metadata`, for its finalizers."""

    finalizers: tuple[str, ...] = ()


class ClaimBody(Wire, frozen=True):
    """A ResourceClaim."""

    metadata: Finalized = Finalized()
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


Claim = Resource[ClaimBody]


class TemplateSpec(Wire, frozen=True):
    """A ResourceClaimTemplate's `spec`."""

    spec: ClaimSpec = ClaimSpec()


class ClaimTemplateBody(Wire, frozen=True):
    """A ResourceClaimTemplate."""

    spec: TemplateSpec = TemplateSpec()


class ClassSpec(Checked, frozen=True):
    """A DeviceClass's `spec`."""

    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[Configuration, ...] = ()
    extended_resource_name: str = ""


class DeviceClassBody(Wire, frozen=True):
    """A DeviceClass."""

    spec: ClassSpec = ClassSpec()


class Attribute(Wire, frozen=True, rename={"number": "int", "flag": "bool"}):
    """The value of a device's attribute, in one of its types."""

    number: int | None = None
    flag: bool | None = None
    string: str | None = None
    version: str | None = None


class ValidRange(Wire, frozen=True):
    """The range of amounts that may be asked of a capacity."""

    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity = 0


class RequestPolicy(Wire, frozen=True):
    """The amounts that may be asked of a capacity, and the default."""

    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(Wire, frozen=True):
    """One of a device's capacities."""

    value: Quantity
    request_policy: RequestPolicy | None = None


class Counter(Wire, frozen=True):
    """The amount of one counter."""

    value: Quantity


class CounterSet(Wire, frozen=True):
    """Counters that a pool's devices share."""

    name: str
    counters: dict[str, Counter] = {}


class CounterConsumption(Wire, frozen=True):
    """What a device takes from one counter set."""

    counter_set: str
    counters: dict[str, Counter] = {}


class Device(Checked, frozen=True):
    """A device in a ResourceSlice."""

    name: str
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    allow_multiple_allocations: bool = False
    consumes_counters: tuple[CounterConsumption, ...] = ()
    taints: tuple[Taint, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class Pool(Wire, frozen=True):
    """The pool that a ResourceSlice is part of."""

    name: str
    resource_slice_count: int
    generation: int = 0


class SliceSpec(Checked, frozen=True):
    """A ResourceSlice's `spec`."""

    driver: str
    pool: Pool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[Device, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()
    partition_type_attribute: str = ""  # it serves only reports of a pool's use


class SliceBody(Wire, frozen=True):
    """A ResourceSlice."""

    spec: SliceSpec = SliceSpec("", Pool("", 0))


class TaintSelector(Wire, frozen=True):
    """The devices to which a DeviceTaintRule applies."""

    driver: str = ""
    pool: str = ""
    device: str = ""


class TaintRuleSpec(Checked, frozen=True):
    """A DeviceTaintRule's `spec`."""

    device_selector: TaintSelector = TaintSelector()
    taint: Taint = Taint()


class TaintRuleBody(Wire, frozen=True):
    """A DeviceTaintRule."""

    spec: TaintRuleSpec = TaintRuleSpec()


def spellings(domain: str, name: str, driver: str) -> tuple[str, str]:
    """The two keys under which a device may list an attribute or a capacity: a driver can leave out its own domain."""
    qualified = f"{domain}/{name}"
    return qualified, name if domain == driver else qualified
