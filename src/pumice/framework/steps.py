"""What an `Allocator` sees and answers on the way from a placement to a binding. See `scheduler.binding`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct

from pumice.api.effects import Create, Patch
from pumice.api.objects import Kind
from pumice.api.pod import Pod

Ref = tuple[Kind[Any], str]
"""An object's kind and key. The object need not exist."""


class Binding(Struct, frozen=True, gc=False):
    """A pod on its way to a node."""

    pod: Pod  # as last seen
    node: str
    since: float  # when this stage began
    now: float
    wrote: Collection[Ref]  # where its writes, of any stage so far, have gone through and show in the store


class Step(Struct, frozen=True, gc=False, kw_only=True):
    """What is still to be done, by the objects as they are now. It is asked for again when that may have changed."""

    ready: bool = False
    failure: str = ""  # why the placement must be given up
    writes: Sequence[Create | Patch] = ()
    awaits: Sequence[Ref] = ()  # ask again when one of these changes; what it writes to need not be listed
    wake_at: float | None = None  # or at this time
    annotations: Mapping[
        str, str
    ] = {}  # of a hand-over that is ready: they travel in the binding, with the allocation's
    warning: str = ""  # of one that is ready: an Event for the pod


READY = Step(ready=True)
