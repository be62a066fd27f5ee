"""What a controller is: a function from the objects as they are to the writes that they call for.

A controller never learns how its writes ended, only what the objects then say. The effects of one plan may land in
any order, and any of them may be lost, so a write that must follow another is planned by a later reconcile, once the
first shows in the objects. Whatever must outlive a crash is written to an object.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from pumice.api.effects import Effect
from pumice.api.objects import Kind, Object
from pumice.api.queue_tree import QueueTree
from pumice.api.store import Store
from pumice.controllers.entropy import Entropy

Ref = tuple[Kind[Any], str]
"""The kind and key of an object that need not exist."""


class Refusal(NamedTuple):
    """A write that the API server keeps refusing."""

    effect: Effect
    message: str
    attempts: int


class View(NamedTuple):
    """What a controller may read while it reconciles one key."""

    store: Store
    entropy: Entropy
    queues: QueueTree
    refusals: Sequence[Refusal] = ()  # of this key's writes, so that its status can say why nothing happens


class Plan(NamedTuple):
    """The writes that one reconcile asks for, and when the key is next due."""

    effects: Sequence[Effect] = ()
    wake_at: float | None = None
    awaits: Sequence[Ref] = ()  # objects of any kind whose next change concerns this key


class Controller(Protocol):
    """What the engine needs of a controller."""

    @property
    def watches(self) -> Sequence[Kind[Any]]:
        """The kinds whose changes go to `changed`, among them every kind that it writes."""

    @property
    def wants_unowned_pods(self) -> bool:
        """Whether `changed` is also told of pods that have no owner, at a cost to every such pod."""

    @property
    def first_keys(self) -> Sequence[str]:
        """The keys that are due at the start, before any object has been seen."""

    def changed(self, old: Object | None, new: Object | None) -> Iterable[str]:
        """The keys that a change concerns. It may keep indexes, if the objects alone would rebuild them."""

    def reconcile(self, view: View, key: str, now: float) -> Plan: ...
