"""What happened in a run, in order."""

from __future__ import annotations

from msgspec import Struct

from pumice.api.objects import Object

BOUND = "Bound"
SUCCEEDED = "Succeeded"
FAILED = "Failed"
EVICTED = "Evicted"
DELETED = "Deleted"
REFUSED = "Refused"

# These two are no part of the output. They complete the account of use and of waits.
APPEARED = "Appeared"  # a Job was added; or a node, or a pod that came with one, was added or changed
GONE = "Gone"  # a node or a pod no longer exists
UNLISTED = frozenset({APPEARED, GONE})


class Event(Struct, frozen=True, gc=False):
    """One entry of the journal."""

    time: float
    type: str
    subject: Object
    reason: str = ""
    beneficiary: Object | None = None  # of an eviction
