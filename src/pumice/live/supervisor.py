"""Keeps an engine in step with the objects, and replaces it when the policy changes or it fails.

An engine that has raised may be in any state, so it is not repaired: another is built from the objects, less the one
that it was working on. The bindings and evictions that the old one decided and the watch has yet to show are passed on
as if they had landed, so no room is free in between, and no victim counts as running.

The fault may have been in the old engine's state and not in the object, so the object is soon tried again. Each failure
costs a rebuild, so the pause doubles for one that goes on failing.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from pumice.api.effects import Answer, Bind, Call, Effect, Evict, Failure, RecordEvent
from pumice.api.kinds import NODE, POD
from pumice.api.objects import Object
from pumice.api.pod import Pod, same_template
from pumice.engine import Engine
from pumice.framework.faults import blame, suspects
from pumice.live.kube.decoding import Unreadable
from pumice.live.logs import about
from pumice.live.writing.writer import Done, Failed

_log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2, 300
_MOST_TIME_REBUILDING = 0.1  # as a share; beyond it, objects that have failed twice wait longer


class _Retry(NamedTuple):
    """When an object that was set aside is to be tried again, and after how long a pause."""

    due: float
    pause_seconds: int


class Supervisor:
    """The owner of the current engine, which catches its faults.

    `objects` gives all that is known of the cluster, and `record_event` takes the Events about what is left out.
    """

    def __init__(
        self,
        make_engine: Callable[[], Engine],
        objects: Callable[[], Iterable[Object]],
        record_event: Callable[[RecordEvent], None],
    ) -> None:
        self.engine = make_engine()
        self.is_sound = True  # otherwise the engine is of no use until `rebuild`
        self.faults = 0
        self.unreadable: dict[str, Unreadable] = {}  # by UID, as are the rest
        self.set_aside: dict[str, Object] = {}  # what the engine failed on, until it changes or is tried again
        self._retries: dict[str, _Retry] = {}  # the last of each, kept so that the next pause can be longer
        self._no_repeats_until = 0.0
        self._make_engine = make_engine
        self._objects = objects
        self._record_event = record_event
        self._unseen: dict[str, Bind] = {}
        self._inherited: dict[str, Pod] = {}  # the pods of those that an earlier engine decided, as they really are
        self._unseen_victims: dict[str, Evict] = {}
        self._inherited_victims: dict[str, Pod] = {}

    def changed(self, old: Object | None, new: Object | None) -> None:
        restored = None
        if old is not None:
            if new is None:
                self._retries.pop(old.uid, None)
            if new is None or (isinstance(new, Pod) and new.node_name):
                self._unseen.pop(old.uid, None)
                self._inherited.pop(old.uid, None)
            if self._unseen_victims and (new is None or (isinstance(new, Pod) and new.deleted is not None)):
                self._unseen_victims.pop(old.uid, None)
                self._inherited_victims.pop(old.uid, None)
            restored = self.set_aside.pop(old.uid, None)
            self.unreadable.pop(old.uid, None)
        if isinstance(new, Unreadable):
            self.unreadable[new.uid] = new
            if not isinstance(old, Unreadable) or old.problem != new.problem:
                _log.warning("an object cannot be understood", extra=about(object=repr(new), error=new.problem))
                self._record_event(unreadable_event(new))
        if self.is_sound:
            try:
                if new is not None and (shown := self._as_shown(new)) is not None:
                    self.engine.observe(shown)
                elif old is not None:
                    self.engine.forget(old)
            except Exception as error:
                self._fault(error, new)
        if restored is not None:
            self._show_nodes_of([restored])

    def retry(self, now: float) -> None:
        """Gives the engine the objects that have been set aside for long enough."""
        due = {uid for uid in self.set_aside if self._is_due(self._retries[uid], now)}
        if not due or not self.is_sound:
            return
        restored = [self.set_aside.pop(uid) for uid in due]
        current = [obj for obj in self._objects() if obj.uid in due]
        for uid in due - {obj.uid for obj in current}:
            del self._retries[uid]
        self._show(current)
        self._show_nodes_of(restored)

    def run(self, now: float, limit: int) -> list[Effect]:
        try:
            effects = self.engine.run(now, limit)
        except Exception as error:
            self._fault(error)
            return []
        for effect in effects:
            if isinstance(effect, Bind):
                self._unseen[effect.pod.uid] = effect
            elif isinstance(effect, Evict):
                self._unseen_victims[effect.pod.uid] = effect
        return effects

    def report(self, now: float) -> list[Effect]:
        try:
            return self.engine.report(now)
        except Exception as error:
            self._fault(error)
            return []

    def ended(self, effect: Effect, outcome: Done | Failed) -> None:
        inherited = None
        if isinstance(outcome, Failed) and isinstance(effect, Bind):
            self._unseen.pop(effect.pod.uid, None)
            inherited = self._inherited.pop(effect.pod.uid, None)
        elif isinstance(outcome, Failed) and isinstance(effect, Evict) and outcome.failure is not Failure.GONE:
            self._unseen_victims.pop(effect.pod.uid, None)
            inherited = self._inherited_victims.pop(effect.pod.uid, None)
        if not self.is_sound:
            return
        try:
            if inherited is not None:
                self.engine.forget(inherited)
                if (shown := self._as_shown(inherited)) is not None:
                    self.engine.observe(shown)
            elif isinstance(effect, Call):
                answer = outcome.answer if isinstance(outcome, Done) else Answer(error=outcome.message)
                self.engine.answered(effect, answer or Answer())
            elif isinstance(outcome, Done):
                self.engine.written(effect, outcome.result)
            else:
                self.engine.failed(effect, outcome.failure, outcome.message, time.time())
        except Exception as error:
            blame(error, getattr(effect, "pod", None), getattr(effect, "target", None))
            self._fault(error)

    def is_outdated(self, target: Object) -> Failed | None:
        """How a write that depends on this version of an object would end, if that is known without asking."""
        current = self.engine.store.get(target.kind, target.key) if self.is_sound else target
        if current is not None and current.resource_version != target.resource_version:
            return Failed(Failure.CONFLICT, f"{target} has changed")
        return None

    def rebuild(self, engine: Engine | None = None) -> None:
        """Shows all objects to a new engine, which the caller may have made."""
        began, engine = time.time(), engine or self._make_engine()
        engine.follow(self.engine)
        self.engine, self.is_sound = engine, True
        self._inherited = {uid: bind.pod for uid, bind in self._unseen.items()}
        self._inherited_victims = {uid: evict.pod for uid, evict in self._unseen_victims.items()}
        self._show(self._objects())
        self._no_repeats_until = max(self._no_repeats_until, began) + (time.time() - began) / _MOST_TIME_REBUILDING

    def _is_due(self, retry: _Retry, now: float) -> bool:
        return retry.due <= now and (retry.pause_seconds == _FIRST_PAUSE_SECONDS or self._no_repeats_until <= now)

    def _show(self, objects: Iterable[Object]) -> None:
        for obj in objects if self.is_sound else ():
            try:
                if (shown := self._as_shown(obj)) is not None:
                    self.engine.observe(shown)
            except Exception as error:
                self._fault(error, obj)
                return

    def _show_nodes_of(self, restored: list[Object]) -> None:
        """A node is left out along with a pod of its own, and may not change again for minutes."""
        if names := {getattr(obj, "node_name", "") for obj in restored} - {""}:
            self._show([obj for obj in self._objects() if obj.kind is NODE and obj.name in names])

    def _as_shown(self, obj: Object) -> Object | None:
        if obj.uid in self.set_aside:
            return None
        if obj.kind is NODE and any(getattr(each, "node_name", "") == obj.name for each in self.set_aside.values()):
            return None  # the room that the pod takes is not counted, so nothing more may go there
        if isinstance(obj, Unreadable):
            return obj.remains or obj.waiting
        return self._as_decided(obj) if isinstance(obj, Pod) else obj

    def _as_decided(self, real: Pod) -> Pod:
        pod = real
        if real.uid in self._inherited:
            self._inherited[real.uid], bind = real, self._unseen[real.uid]
            pod = replace(pod, node_name=bind.node, annotations={**pod.annotations, **(bind.annotations or {})})
        if real.uid in self._inherited_victims:
            self._inherited_victims[real.uid] = real
            pod = replace(pod, deleted=time.time())
        return pod

    def _fault(self, error: Exception, arriving: Object | None = None) -> None:
        self.is_sound = False
        self.faults += 1
        culprit = arriving or next(filter(self._can_spare, suspects(error)), None)
        _log.error("a fault in pumice", exc_info=error, extra=about(object=repr(culprit)))
        if culprit is None:
            return
        culprits = [culprit]
        if isinstance(culprit, Pod) and not culprit.node_name:
            pods = (each for each in self._objects() if isinstance(each, Pod) and self._can_spare(each))
            culprits = [pod for pod in pods if same_template(pod, culprit)] or culprits
        retry = self._next_retry(culprit.uid, time.time())
        message = f"pumice has set this aside, and will try it again, after a fault: {type(error).__name__}: {error}"
        for each in culprits:
            self.set_aside[each.uid], self._retries[each.uid] = each, retry
            self._record_event(RecordEvent(each, "SchedulerError", message, warning=True))

    def _next_retry(self, uid: str, now: float) -> _Retry:
        pause = _FIRST_PAUSE_SECONDS
        if (last := self._retries.get(uid)) and now < max(last.due, self._no_repeats_until) + _LONGEST_PAUSE_SECONDS:
            pause = min(2 * last.pause_seconds, _LONGEST_PAUSE_SECONDS)
        return _Retry(now + pause, pause)

    def _can_spare(self, obj: Object) -> bool:
        """Whether leaving it out frees no room."""
        if isinstance(obj, Pod):
            return not obj.node_name and obj.uid not in self._unseen
        return obj.kind not in (NODE, POD)


def unreadable_event(obj: Unreadable) -> RecordEvent:
    return RecordEvent(obj, "Unreadable", f"pumice cannot understand this {obj.kind.name}: {obj.problem}", warning=True)
