"""Getting the extenders' advice before a turn is taken.

A turn whose pods an extender manages, and which would succeed without it, is set aside while the extender is asked.
The other turns go on meanwhile. An extender is asked about one pod at a time, by priority, because many
of them keep a ledger of their own. The members of a gang are asked about one by one and then placed together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from heapq import heappop, heappush
from itertools import count

import numpy as np
from msgspec.structs import replace

from pumice.api.effects import Answer, Bind, Call, Effect, Evict, MarkUnschedulable
from pumice.api.extender import Extender, VolcanoExtender
from pumice.api.kinds import POD
from pumice.api.pod import Pod, PodCondition
from pumice.cluster.gangs import Gang
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import Placement
from pumice.framework.pod_class import rejected
from pumice.framework.sharing import Asker
from pumice.plugins.extenders import ExtenderResult
from pumice.scheduler.admission.admission import Admission
from pumice.scheduler.backlog.backlog import PendingUnit
from pumice.scheduler.backlog.updates import BacklogUpdates
from pumice.scheduler.binding.binder import SCHEDULER_ERROR
from pumice.scheduler.extenders import kube, volcano
from pumice.scheduler.extenders.calls import Caller, Exchange, hold
from pumice.scheduler.extenders.results import ExtenderResults
from pumice.scheduler.extenders.volcano_enqueue import VolcanoEnqueue
from pumice.scheduler.extenders.volcano_hooks import VolcanoHooks
from pumice.scheduler.placement.gang import place_gang
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.subgroups import TopologyPlacer
from pumice.scheduler.preemption.plan import Plan
from pumice.scheduler.preemption.preemptor import Preemptor

_UNSCHEDULABLE = "Unschedulable"
_NO_RESULT = ExtenderResult()
_LEFT_OUT = ExtenderResult(frozenset())  # for a member that was not among those booked
_PLAN_IS_OFF = ExtenderResult(error="its room was taken while the extender was asked", is_refusal=True)

_Panel = tuple[Extender, ...]


class Extenders:
    """With `call` it asks on the spot. Without, `run` returns the calls and `answered` takes their answers."""

    def __init__(
        self,
        extenders: Sequence[Extender],
        picker: NodePicker,
        updates: BacklogUpdates,
        preemptor: Preemptor,
        admission: Admission,
        call: Caller | None,
    ) -> None:
        self.now = 0.0
        self._preemptor = preemptor
        self._picker = picker
        self._cluster = picker.cluster
        self._updates = updates
        self._call = call
        self._book = ExtenderResults(picker.cluster, updates.resting, is_live=call is None)
        self._results = self._book.results
        self._queues: dict[_Panel, list[tuple[int, int, Exchange[None]]]] = {}  # heaps; a panel is here while at work
        self._asked: dict[_Panel, tuple[Call, Exchange[None]]] = {}
        self._tickets = count()
        self._effects: list[Effect] = []
        self._hooks: VolcanoHooks | None = None
        self._enqueue: VolcanoEnqueue | None = None
        for each in extenders:
            if isinstance(each, VolcanoExtender):  # a policy has at most one
                self._hooks = VolcanoHooks(self._cluster, each)
                if each.enqueueable_verb or each.enqueued_verb:
                    submit = partial(self._submit, (each,))
                    admission.veto = self._enqueue = VolcanoEnqueue(
                        self._cluster, self._hooks, admission, updates, submit
                    )

    @property
    def busy(self) -> bool:
        if self._hooks and self._hooks.has_last_words and (self._hooks.extender,) not in self._queues:
            return True
        return bool(self._effects or self._book.is_due or self._queues.keys() - self._asked.keys())

    @property
    def next_wake(self) -> float | None:
        times = self._book.next_expiry, self._enqueue.next_wake if self._enqueue else None
        return min((time for time in times if time is not None), default=None)

    def holds(self, unit: PendingUnit) -> bool:
        """Whether a turn has been set aside. If not, it must be taken now."""
        managed = [pod for pod in unit.pods if self._advisers(pod)]
        results = [self._results.get(pod.uid) for pod in managed]
        is_unasked = any(each is None or each.allowed is None for each in results)
        if managed and (hooks := self._hooks_of(managed[0])) and hooks.extender.books:
            is_unasked = not self._keeps_bookings(hooks, unit, managed, is_unasked=is_unasked)
        if is_unasked and self._trial(unit):
            self._set_aside(unit, managed, self._advisers, self._before_placing(unit, managed))
            return True
        if self._results:
            self._book.spent.update({pod.uid: pod for pod in unit.pods if pod.uid in self._results})
        return False

    def holds_eviction(self, unit: PendingUnit, asker: Asker) -> bool:
        """The same, for a turn that has found no room."""
        for pod in unit.pods:
            if (advice := self._results.get(pod.uid)) is not None and advice.allowed is not None:
                self._book.note(pod, ExtenderResult(rejected=advice.rejected))  # full nodes are worth making room on
        managed = [pod for pod in unit.pods if self._vetters(pod)]
        if all(self._results.get(pod.uid, _NO_RESULT).victims is not None for pod in managed):
            return False
        if (plan := self._plan(unit, asker)) is None or not plan.victims:
            return False
        self._set_aside(unit, managed, self._vetters, self._before_evicting(unit, asker, managed))
        return True

    def run(self, now: float, effects: list[Effect]) -> list[Effect]:
        """Follows a cycle. Returns its effects, with the bindings that are an extender's to make, and its own."""
        self._book.review(now)
        if self._hooks:
            self._liaise(self._hooks, now, effects)
        for panel in [panel for panel in self._queues if panel not in self._asked]:
            while self._queues[panel] and panel not in self._asked:
                self._continue(panel, heappop(self._queues[panel])[2], None)
            if panel not in self._asked:
                del self._queues[panel]
        own, self._effects = self._effects, []
        return [self._routed(each) if isinstance(each, Bind) else each for each in effects] + own

    def answered(self, call: Call, answer: Answer) -> None:
        for panel, (asked, exchange) in self._asked.items():
            if asked is call:
                del self._asked[panel]
                self._continue(panel, exchange, answer)
                return

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is None:
            return
        if self._hooks:
            self._hooks.pod_changed(old, new)
        if old.node_name and not old.status.ended and (new is None or new.status.ended):
            self._book.departures += 1
            if self._enqueue and self._call is not None:
                self._enqueue.forget_all()
        if new is None or new.node_name:
            self._book.close(old.uid)

    @contextmanager
    def advising(self, pods: Sequence[Pod], asker: Asker | None = None) -> Iterator[None]:
        """Advice for the length of an explanation: of a gang, or of the single pod that `asker` stands for."""
        new = [pod for pod in pods if self._advisers(pod)]
        try:
            if self._call is not None:
                if new:
                    hold(self._in_session(self._advise(new, together=asker is None), self._hooks), self._call)
                if asker is not None and self._vetters(pod := pods[0]) and not self._is_allowed_a_node(pod):
                    self._book.note(pod, ExtenderResult(rejected=self._results.get(pod.uid, _NO_RESULT).rejected))
                    hold(self._in_session(self._vet(pod, self._proposal(asker, pod)), self._hooks), self._call)
            yield
        finally:
            for pod in pods if self._call else ():
                self._book.forget(pod.uid)
            if self._hooks and self._call:
                hold(self._hooks.wind_up(self.now), self._call)

    def _hooks_of(self, pod: Pod) -> VolcanoHooks | None:
        hooks = self._hooks
        return hooks if hooks and hooks.extender in self._picker.framework(pod).profile.extenders else None

    def _liaise(self, hooks: VolcanoHooks, now: float, effects: list[Effect]) -> None:
        for each in effects if hooks.extender.deallocate_verb else ():
            if isinstance(each, Evict):
                hooks.evicted(each.pod, each.node)
        if self._call is not None:
            hold(hooks.wind_up(now), self._call)
            return
        if self._enqueue:
            self._enqueue.age(now)
        panel = (hooks.extender,)
        if hooks.has_last_words and panel not in self._asked and not self._queues.get(panel):
            self._queues[panel] = [(0, next(self._tickets), hooks.wind_up(now))]

    def _keeps_bookings(self, hooks: VolcanoHooks, unit: PendingUnit, managed: list[Pod], *, is_unasked: bool) -> bool:
        """Whether the turn would put its pods where they are booked. If not, their bookings are cancelled."""
        plan = [] if is_unasked or not all(map(self._book.is_waiting, unit.pods)) else self._trial(unit)
        names = self._cluster.nodes.names
        planned = {each.pod.uid: names[each.row] for each in plan}
        if plan and all(hooks.booked_node(pod.uid) == planned.get(pod.uid) for pod in managed):
            return True
        for pod in managed:
            if hooks.cancel(pod.uid) or self._results.get(pod.uid) is _LEFT_OUT:
                self._book.forget(pod.uid)
        return False

    def _is_allowed_a_node(self, pod: Pod) -> bool:
        pod_class = self._picker.framework(pod).pod_class(pod)
        return bool(self._results.get(pod.uid, _NO_RESULT).error) or self._picker.choose(pod, pod_class) is not None

    def _advisers(self, pod: Pod) -> list[Extender]:
        extenders = self._picker.framework(pod).profile.extenders
        return [each for each in extenders if each.advises and each.manages(pod)]

    def _vetters(self, pod: Pod) -> list[Extender]:
        return [each for each in self._picker.framework(pod).profile.extenders if each.vets and each.manages(pod)]

    def _trial(self, unit: PendingUnit) -> list[Placement]:
        """Where its pods would go."""
        picker, pod = self._picker, unit.pods[0]
        if unit.gang is not None and unit.gang.layout is not None:
            with self._cluster.trial():
                return TopologyPlacer(picker, unit.gang, []).place(unit.pods, whole=unit.owner is unit.gang)
        if not isinstance(unit.owner, Gang):
            found = picker.placement(pod, picker.framework(pod).pod_class(pod), unit.job, unit.gang)
            return [found] if isinstance(found, Placement) else []
        with self._cluster.trial():
            return place_gang(picker, unit.owner, unit.pods, [])

    def _plan(self, unit: PendingUnit, asker: Asker) -> Plan | None:
        return self._preemptor.would_start(asker, unit.pods, self.now, whole=isinstance(unit.owner, Gang))

    def _set_aside(
        self, unit: PendingUnit, managed: list[Pod], asked: Callable[[Pod], list[Extender]], questions: Exchange[None]
    ) -> None:
        self._updates.drop(unit)
        for pod in managed:
            self._book.set_aside(pod.uid)
        panel = tuple(dict.fromkeys(each for pod in managed for each in asked(pod)))
        self._submit(panel, unit.job.priority, self._consult(unit, managed, questions))

    def _submit(self, panel: _Panel, priority: int, exchange: Exchange[None]) -> None:
        exchange = self._in_session(exchange, self._hooks if isinstance(panel[0], VolcanoExtender) else None)
        if self._call is not None:
            hold(exchange, self._call)
        else:
            heappush(self._queues.setdefault(panel, []), (-priority, next(self._tickets), exchange))

    def _in_session(self, exchange: Exchange[None], hooks: VolcanoHooks | None) -> Exchange[None]:
        yield from hooks.in_session(exchange, self.now) if hooks else exchange

    def _before_placing(self, unit: PendingUnit, managed: list[Pod]) -> Exchange[None]:
        if not self._trial(unit):  # its room may have gone while it stood in the queue
            return
        yield from self._advise(managed, together=isinstance(unit.owner, Gang))
        if not (hooks := self._hooks_of(managed[0])) or not hooks.extender.books:
            return
        if not all(map(self._book.is_waiting, unit.pods)) or not (plan := self._trial(unit)):
            return
        if self._is_refused(managed[0], (yield from hooks.book(plan))):
            return
        for pod in managed:
            self._book.note(
                pod, ExtenderResult(frozenset([node])) if (node := hooks.booked_node(pod.uid)) else _LEFT_OUT
            )
        if not self._keeps_bookings(hooks, unit, managed, is_unasked=False):
            self._is_refused(managed[0], _PLAN_IS_OFF)

    def _is_refused(self, pod: Pod, objection: ExtenderResult | None) -> bool:
        if objection is not None:
            self._book.note(pod, objection)
            self._book.as_of[pod.uid] = self._book.changes
        return objection is not None

    def _before_evicting(self, unit: PendingUnit, asker: Asker, managed: list[Pod]) -> Exchange[None]:
        if (plan := self._plan(unit, asker)) is None:
            return
        names, proposals = self._cluster.nodes.names, {pod.uid: self._proposal(asker, pod) for pod in managed}
        # Members that share a node need more victims there than any of them would alone.
        for placement in plan.placements if len(unit.pods) > 1 else ():
            victims = [each.pod for each in plan.victims if each.row == placement.row]
            if victims and placement.pod.uid in proposals:
                proposals[placement.pod.uid][names[placement.row]] = kube.Victims(victims, 0)
        if (hooks := self._hooks_of(managed[0])) is not None:
            objection = (yield from hooks.queue_objection(managed[0])) or (
                yield from hooks.job_objection(plan.placements)
            )
            if self._is_refused(managed[0], objection):
                return
        for pod in managed:
            yield from self._vet(pod, proposals[pod.uid])
            if self._results[pod.uid].error:
                return

    def _proposal(self, asker: Asker, pod: Pod) -> dict[str, kube.Victims]:
        choices = self._preemptor.candidates(asker, pod, self.now)
        return {each.node: kube.Victims([victim.pod for victim in each.victims], each.cost[0]) for each in choices}

    def _vet(self, pod: Pod, proposal: dict[str, kube.Victims]) -> Exchange[None]:
        row_of, on_row = self._cluster.nodes.row_of, self._cluster.placements.on_row
        on_node = {
            name: [each.pod for each in on_row[row_of[name]].values()] if name in row_of else [] for name in proposal
        }
        self._book.as_of.setdefault(pod.uid, self._book.changes)
        try:
            match self._vetters(pod):
                case [VolcanoExtender() as extender]:
                    vetted = yield from volcano.vet_victims(self._cluster, extender, pod, proposal)
                case extenders:
                    vetted = yield from kube.vet_victims(extenders, pod, proposal, on_node)
        except kube.ExtenderError as error:
            self._book.note(pod, ExtenderResult(error=str(error)))
            return
        victims = {name: (frozenset(each.uid for each in pods), broken) for name, (pods, broken) in vetted.items()}
        self._book.note(pod, ExtenderResult(rejected=self._results.get(pod.uid, _NO_RESULT).rejected, victims=victims))

    def _consult(self, unit: PendingUnit, managed: list[Pod], questions: Exchange[None]) -> Exchange[None]:
        if all(self._book.is_waiting(pod) for pod in unit.pods):
            yield from questions
        errors = [advice for pod in managed if (advice := self._results.get(pod.uid)) and advice.error]
        for pod in managed:
            if not self._book.is_waiting(pod):
                self._book.forget(pod.uid)
            elif errors:
                self._book.spent[pod.uid] = current = self._cluster.store.of(POD)[pod.key]
                reason = _UNSCHEDULABLE if errors[0].is_refusal else SCHEDULER_ERROR
                if current.status.scheduled != PodCondition("False", reason, errors[0].error):
                    self._effects.append(MarkUnschedulable(current, reason, errors[0].error))
                continue
            self._book.release(pod.uid, pod.key)

    def _advise(self, pods: Sequence[Pod], *, together: bool) -> Exchange[None]:
        table, hooks = self._cluster.nodes, self._hooks_of(pods[0])
        if hooks and self._is_refused(pods[0], (yield from hooks.queue_objection(pods[0]))):
            return
        for pod in pods:
            self._book.forget(pod.uid)
            pod_class, as_of = self._picker.framework(pod).pod_class(pod), self._book.changes
            # One member may make a node fit for another, so a gang is offered more than fits each of them now.
            unfit = rejected(pod_class.steady + pod_class.local + (() if together else pod_class.wide), Nodes(table))
            fitting = table.present if unfit is None else table.present & ~unfit
            names = [] if pod_class.refusal else sorted(table.names[row] for row in np.flatnonzero(fitting).tolist())
            nodes = [node for name in names if (node := table.objects[table.row_of[name]]) is not None]
            match self._advisers(pod):
                case [VolcanoExtender() as extender]:  # a profile has at most one, and then no other
                    advice = yield from volcano.advise(self._cluster, extender, pod, nodes)
                case extenders:
                    advice = yield from kube.advise(extenders, pod, nodes)
            self._book.note(pod, advice)
            self._book.as_of[pod.uid] = as_of
            if advice.error:
                return

    def _continue(self, panel: _Panel, exchange: Exchange[None], answer: Answer | None) -> None:
        try:
            call = next(exchange) if answer is None else exchange.send(answer)
        except StopIteration:
            return
        self._asked[panel] = call, exchange
        self._effects.append(call)

    def _routed(self, bind: Bind) -> Bind:
        # An extender's binding carries no annotations, and without them a pod would get the wrong devices.
        for extender in () if bind.annotations else self._picker.framework(bind.pod).profile.extenders:
            if extender.bind_verb and extender.manages(bind.pod):
                return replace(bind, through=kube.binding_call(extender, bind))
        return bind
