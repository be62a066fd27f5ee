"""All of a cluster but pumice: the API server, the kubelets, the garbage collector, and users who follow a script."""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import Any

from pumice.api import kinds
from pumice.api.admission import Invalid, Refused
from pumice.api.admission.queue import deletion_refusal
from pumice.api.effects import (
    Bind,
    Create,
    Delete,
    Effect,
    Evict,
    Failure,
    MarkWaiting,
    Nominate,
    Patch,
    RecordEvent,
)
from pumice.api.errors import FieldError, Problem
from pumice.api.kinds import JOB, NAMESPACE, NODE, QUEUE
from pumice.api.objects import Kind, Object, Owner, object_key
from pumice.api.pod import Pod, PodCondition
from pumice.cluster.gangs import GROUP_KINDS
from pumice.framework.timers import Timers
from pumice.sim.clock import NEVER, after
from pumice.sim.cluster.claims import ClaimController
from pumice.sim.cluster.device_taints import DeviceTaintEviction
from pumice.sim.cluster.documents import NewStatus
from pumice.sim.cluster.journal import APPEARED, GONE, REFUSED, Event
from pumice.sim.cluster.kubelets import Kubelets
from pumice.sim.cluster.replay import Replay
from pumice.sim.cluster.server import ApiServer, Change, WriteError
from pumice.sim.input import annotations as sim_annotations
from pumice.sim.input.annotations import CHECKPOINT_EVERY, DELETE_AT, OUTAGES, START_UP
from pumice.sim.input.script import Script


class FakeCluster:
    """A cluster in memory, with a virtual clock, that takes the writes of an engine."""

    def __init__(self, script: Script) -> None:
        self.journal: list[Event] = []
        self.errors: list[Problem] = []  # documents that admission refused for what they say
        self.server = ApiServer(script.start, script.seed, self._clear_up_after)
        self.server.is_replaying = script.manifests.start is not None
        with_progress = not script.annotations_used.isdisjoint((START_UP, CHECKPOINT_EVERY))
        self.kubelets = Kubelets(
            self.server, self.journal, with_progress=with_progress, with_estimates=script.declares_run_times
        )
        self._replay = script.recorded and Replay(script.recorded, self.server, self._submit_at)
        self.claims = None if ClaimController.needed_for.isdisjoint(script.kinds) else ClaimController(self.server)
        self._device_taints = DeviceTaintEviction(self.server, self.kubelets)
        self.watches_lag = False
        self._script = script
        self._arrivals = deque(script.arrivals)
        self._departures = Timers()  # deletions, and the starts and ends of outages
        self._outages: dict[str, list[tuple[float, float]]] = {}  # by node
        self._last_applied: dict[str, Object] = {}  # by UID
        self._departing: dict[str, Object] = {}  # by UID: owners that go with their last pod
        self._refusals: dict[tuple[Kind[Any], str], str] = {}  # a controller's retries make one event, not many

    def next_scripted(self) -> float:
        """When a user next submits or deletes something, or an outage starts or ends."""
        return min(self._arrivals[0][0] if self._arrivals else NEVER, self._departures.earliest())

    def advance(self, now: float) -> None:
        """Does all that is due. Departures come first, so that a name can be freed and taken at one instant."""
        self.server.now = now
        self.kubelets.advance(now)
        self._departures.fire(now)
        if self._arrivals and self._arrivals[0][0] <= now:
            self.submit(self._arrivals.popleft()[1])
            self._departures.fire(now)
            self.kubelets.advance(now)

    def take_changes(self) -> list[Change]:
        """What the watches would have sent since the last call, with what the claim controller has made of it."""
        changes = self.server.take_changes()
        if self.claims:
            changes = self.claims.follow(changes)
            self._device_taints.follow(changes)
        return changes

    def perform(self, effect: Effect) -> Object | None:
        """Makes one of pumice's writes and returns what the server would, or raises `WriteError`."""
        if isinstance(effect, Bind):
            self.kubelets.bind(effect)
        elif isinstance(effect, Patch):
            return self._patch(effect)
        elif isinstance(effect, Create):
            return self._create(effect)
        elif isinstance(effect, Delete):
            target = self.server.current(effect.target)
            (self._delete_last if effect.propagation == "Foreground" else self._delete)(target)
        elif isinstance(effect, Evict):
            self.kubelets.stop(self.server.current(effect.pod), eviction=effect)
        elif isinstance(effect, Nominate):
            pod = self.server.current(effect.pod)
            status = NewStatus(scheduled=pod.status.scheduled, nominated_node=effect.node, since=self.server.now)
            if not pod.node_name:
                self.server.update(pod, status=status)
        elif isinstance(effect, MarkWaiting):
            pod = self.server.current(effect.pod, if_unchanged=True)
            waiting = PodCondition("False", effect.reason, effect.message)
            status = NewStatus(scheduled=waiting, nominated_node=pod.status.nominated_node, since=self.server.now)
            self.server.update(pod, status=status)
        else:
            assert isinstance(effect, RecordEvent), effect
        return None

    def submit(self, documents: list[Object]) -> None:
        server, last_applied = self.server, self._last_applied
        find, create = server.store.get, server.create
        for document in documents:
            old = find(document.kind, document.key)
            try:
                if old is None:
                    new = create(document)
                elif old.deleted is None:
                    new = server.apply(old, document, last_applied.get(old.uid))
                else:
                    raise Refused("an earlier object of this name is still terminating")
            except Refused as refusal:
                if faults := self._script.foreseeable(refusal):
                    self.errors += self._script.problems(document, faults)
                else:
                    self.journal.append(Event(server.now, REFUSED, document, str(refusal)))
            except (Invalid, FieldError) as error:
                self.errors += self._script.problems(document, error)
            else:
                last_applied[new.uid] = document
                if DELETE_AT in document.annotations:
                    self._delete_at(new, self._deletion_time(document))
                self._notice(new, old)

    def _submit_at(self, document: Object, time: float) -> None:
        if time > self.server.now:
            self._departures.set(document.uid, time, partial(self.submit, [document]))
        else:
            self.submit([document])

    def _create(self, effect: Create) -> Object:
        if self._replay:
            effect = self._replay.with_ending(effect)
        try:
            new = self._post(effect)
        except (Invalid, Refused) as refusal:
            subject = _named(effect)
            if self._refusals.get((subject.kind, subject.key)) != str(refusal):
                self._refusals[subject.kind, subject.key] = str(refusal)
                self.journal.append(Event(self.server.now, REFUSED, subject, str(refusal)))
            raise WriteError(Failure.REFUSED, str(refusal)) from None
        self._refusals.pop((new.kind, new.key), None)
        # What replaces a deleted pod comes from the same template, and must not be deleted for the same annotation.
        if DELETE_AT in new.annotations and (time := self._deletion_time(new)) > self.server.now:
            self._delete_at(new, time)
        self._notice(new, None)
        if self.watches_lag and new.owners and not any(self._exists(each, new.namespace) for each in new.owners):
            self._delete(new)  # its controller had yet to learn that the owner has gone
        return new

    def _post(self, effect: Create) -> Object:
        return self.server.post(effect.kind, effect.manifest)

    def _patch(self, effect: Patch) -> Object:
        old = self.server.current(effect.target)
        try:
            new = self.server.patch(effect.target, effect.patch, status=effect.status, if_unchanged=effect.if_unchanged)
        except (Invalid, Refused, FieldError) as refusal:
            raise WriteError(Failure.REFUSED, str(refusal)) from None
        self._notice(new, old)
        return new

    def _notice(self, new: Object, old: Any) -> None:
        if isinstance(new, Pod):
            if new.node_name or old is not None or new.deleted is not None:
                self.kubelets.see_pod(new, old)
        elif new.kind is NODE:
            self.kubelets.see_node(new)
            if OUTAGES in new.annotations or new.name in self._outages:
                self._plan_outages(new)
        elif self.kubelets.progress and new.kind in GROUP_KINDS:
            self.kubelets.progress.see_group((new.kind, new.key))
        elif new.kind is JOB and old is None:
            self.journal.append(Event(self.server.now, APPEARED, new))

    def _plan_outages(self, node: Object) -> None:
        """It goes down only after all that is submitted with it, so that the pods which come with it fail."""
        zero, spans = self._script.start, sim_annotations.spans(node.annotations.get(OUTAGES, ""))
        self._outages[node.name] = [(after(zero, start), after(zero, end)) for start, end in spans]
        self._departures.set((OUTAGES, node.name), self.server.now, partial(self._follow_outages, node.name))

    def _follow_outages(self, name: str) -> None:
        now = self.server.now
        start, end = next((span for span in self._outages[name] if now < span[1]), (NEVER, NEVER))
        self.kubelets.set_down(self.server.store.of(NODE)[name], down=start <= now)
        self._departures.set((OUTAGES, name), end if start <= now else start, partial(self._follow_outages, name))

    def _deletion_time(self, obj: Object) -> float:
        return after(self._script.start, sim_annotations.seconds(obj.annotations[DELETE_AT]))

    def _delete_at(self, obj: Object, time: float) -> None:
        self._departures.set((obj.kind, obj.key), time, partial(self._delete_by_name, obj.kind, obj.key))

    def _delete_by_name(self, kind: Kind[Any], key: str) -> None:
        obj = self.server.store.of(kind)[key]
        if kind is QUEUE and (refusal := deletion_refusal(self.server.queues, key)):
            self.journal.append(Event(self.server.now, REFUSED, obj, refusal))
        else:
            self._delete(obj)

    def _delete_last(self, owner: Object) -> None:
        """Deletes in the foreground: the owner stays, terminating, until its pods have gone."""
        store = self.server.store
        for pod in list(store.owned(kinds.POD, owner.uid).values()):
            self._delete(pod)
        if store.owned(kinds.POD, owner.uid):
            self._departing[owner.uid] = self.server.update(owner, deleted=self.server.now)
        else:
            self._delete(owner)

    def _delete(self, obj: Object) -> None:
        if isinstance(obj, Pod):
            self.kubelets.stop(obj)
        elif self.claims and obj.kind is kinds.RESOURCE_CLAIM:
            self.claims.delete(obj)
        else:
            self.server.remove(obj)

    def _clear_up_after(self, gone: Object) -> None:
        self._departures.cancel((gone.kind, gone.key))
        document = self._last_applied.pop(gone.uid, None)
        self._departing.pop(gone.uid, None)
        if isinstance(gone, Pod):
            self.kubelets.forget_pod(gone)
            self.journal.append(Event(self.server.now, GONE, gone))
            for owner in gone.owners:
                if owner.uid in self._departing and not self.server.store.owned(kinds.POD, owner.uid):
                    self._delete(self.server.current(self._departing[owner.uid]))
        elif gone.kind is NODE:
            self._departures.cancel((OUTAGES, gone.name))
            self.kubelets.lose_node(gone.name)
            self.journal.append(Event(self.server.now, GONE, gone))
        for orphan in self._orphans_of(gone):
            # An orphan may have gone with one before it.
            if current := self.server.store.get(orphan.kind, orphan.key):
                self._delete(current)
        if isinstance(gone, Pod) and isinstance(document, Pod) and self._comes_back(gone, document):
            self.submit([document])
        elif self._replay and isinstance(gone, Pod):
            self._replay.pod_gone(gone)

    def would_come_back(self, pod: Pod) -> bool:
        """Whether it stands in for the controller of a running pod that has none."""
        document = self._last_applied.get(pod.uid)
        return isinstance(document, Pod) and self._comes_back(pod, document)

    def _comes_back(self, gone: Pod, document: Pod) -> bool:
        """One that came bound or from a cluster has no document that could be scheduled afresh."""
        if not sim_annotations.is_resubmitted(document.annotations) or document.uid or document.node_name:
            return False
        is_due = DELETE_AT in document.annotations and self._deletion_time(document) <= self.server.now
        has_home = self.server.store.get(NAMESPACE, gone.namespace) is not None
        return bool(gone.node_name) and not gone.status.ended and not gone.owners and has_home and not is_due

    def _orphans_of(self, gone: Object) -> list[Object]:
        store = self.server.store
        if gone.kind is NAMESPACE:
            return [obj for kind in kinds.ALL for obj in store.of(kind).values() if obj.namespace == gone.name]
        return [
            obj
            for kind in sorted(store.kinds_owned_by(gone.uid), key=kinds.ALL.index)
            for obj in store.owned(kind, gone.uid).values()
            if not any(owner.uid != gone.uid and self._exists(owner, obj.namespace) for owner in obj.owners)
        ]

    def _exists(self, owner: Owner, namespace: str) -> bool:
        kind = kinds.find(owner.api_version, owner.kind)
        if kind is None:
            return True  # it was skipped when the input was read, so nothing can have deleted it
        found = self.server.store.get(kind, object_key(namespace if kind.namespaced else "", owner.name))
        return found is not None and found.uid == owner.uid


def _named(effect: Create) -> Object:
    """Stands in the journal for a manifest that may not even decode."""
    metadata = effect.manifest.get("metadata", {})
    name = metadata.get("name") or metadata.get("generateName", "")
    namespace = metadata.get("namespace", "default") if effect.kind.namespaced else ""
    return Object(
        kind=effect.kind,
        key=object_key(namespace, name),
        namespace=namespace,
        name=name,
        uid="",
        resource_version="",
        generation=0,
        created=0.0,
        deleted=None,
        labels=metadata.get("labels") or {},
        annotations={},
        owners=(),
        raw=b"{}",
    )
