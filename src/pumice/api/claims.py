"""The kinds of dynamic resource allocation: the devices that drivers publish, and the claims that ask for them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from pumice.api.objects import Resource
from pumice.api.quantity import Quantity
from pumice.api.selectors import NodeSelector
from pumice.api.wire import Json, Wire

DELETE_PROTECTION = "resource.kubernetes.io/delete-protection"
MOST_DEVICES = 32  # in one claim
MOST_USERS = 256  # of one claim


class PodClaim(Struct, frozen=True, gc=False):
    """An entry of a pod's `resourceClaims`."""

    name: str
    key: str  # of its ResourceClaim; empty until one has been made from the template
    template: str


class WirePodClaim(Wire, frozen=True):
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


class Expression(Wire, frozen=True):
    expression: str


class DeviceSelector(Wire, frozen=True):
    cel: Expression


class Option(Wire, frozen=True):
    """A request's `exactly`, or one of its `firstAvailable`."""

    device_class_name: str
    name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: Literal["ExactCount", "All"] = "ExactCount"
    count: Annotated[int, Meta(ge=0)] = 0
    admin_access: bool = False


class Request(Wire, frozen=True):
    name: str
    exactly: Option | None = None
    first_available: tuple[Option, ...] = ()

    def options(self) -> dict[str, Option]:
        """The ways to meet it, best first, under the names that an allocation gives them."""
        if self.exactly is not None:
            return {self.name: self.exactly}
        return {f"{self.name}/{option.name}": option for option in self.first_available}


class Constraint(Wire, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""


class Configuration(Wire, frozen=True):
    requests: tuple[str, ...] = ()
    opaque: Json = {}


class Wanted(Wire, frozen=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[Configuration, ...] = ()


class ClaimSpec(Wire, frozen=True):
    devices: Wanted = Wanted()


class Result(Wire, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class Results(Wire, frozen=True):
    results: tuple[Result, ...] = ()


class AllocationResult(Wire, frozen=True):
    devices: Results = Results()
    node_selector: NodeSelector | None = None


class User(Wire, frozen=True):
    resource: str
    name: str
    uid: str
    api_group: str = ""


class ClaimStatus(Wire, frozen=True):
    allocation: AllocationResult | None = None
    reserved_for: tuple[User, ...] = ()


class Finalized(Wire, frozen=True):
    finalizers: tuple[str, ...] = ()


class ClaimBody(Wire, frozen=True):
    metadata: Finalized = Finalized()
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


Claim = Resource[ClaimBody]


class TemplateSpec(Wire, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class ClaimTemplateBody(Wire, frozen=True):
    spec: TemplateSpec = TemplateSpec()


class ClassSpec(Wire, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[Configuration, ...] = ()


class DeviceClassBody(Wire, frozen=True):
    spec: ClassSpec = ClassSpec()


class Attribute(Wire, frozen=True, rename={"number": "int", "flag": "bool"}):
    number: int | None = None
    flag: bool | None = None
    string: str | None = None
    version: str | None = None


class Capacity(Wire, frozen=True):
    value: Quantity


class _Taint(Wire, frozen=True):
    effect: str = ""


class Device(Wire, frozen=True):
    name: str
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: tuple[Json, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    taints: tuple[_Taint, ...] = ()

    @property
    def is_offered(self) -> bool:
        """False for one that is safe to hand out only with a feature that Kubernetes 1.34 leaves off."""
        tainted = self.taints and any(taint.effect != "None" for taint in self.taints)
        return not (tainted or self.consumes_counters or self.binding_conditions)


class Pool(Wire, frozen=True):
    name: str
    resource_slice_count: int
    generation: int = 0


class SliceSpec(Wire, frozen=True):
    driver: str
    pool: Pool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    devices: tuple[Device, ...] = ()


class SliceBody(Wire, frozen=True):
    spec: SliceSpec = SliceSpec("", Pool("", 0))


def spellings(domain: str, name: str, driver: str) -> tuple[str, str]:
    """The two keys under which a device may list an attribute or a capacity: a driver can leave out its own domain."""
    qualified = f"{domain}/{name}"
    return qualified, name if domain == driver else qualified
