"""Asking the extenders before a unit is placed.

A unit whose pods an extender manages, and which would succeed without it, is set aside while the extender is asked.
The other units go on meanwhile. An extender is asked about one pod at a time, by priority, because many
of them keep a ledger of their own. The members of a gang are asked about one by one and then placed together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import Any

import numpy as np
from msgspec.structs import replace

from pumice.api.effects import Answer, Bind, Effect, Evict, MarkWaiting
from pumice.api.extender import Extender, VolcanoExtender
from pumice.api.kinds import POD
from pumice.api.objects import Kind
from pumice.api.pod import Pod, PodCondition
from pumice.cluster.nodes import Nodes
from pumice.framework.extension import DEFERRED, Deferred, Extension
from pumice.framework.policy import Policy
from pumice.framework.questions import rejected
from pumice.framework.unit import Blocked, PendingUnit
from pumice.plugins.extenders import ExtenderResult
from pumice.scheduler.binding.binder import SCHEDULER_ERROR
from pumice.scheduler.extenders import kube, volcano
from pumice.scheduler.extenders.calls import Exchange, run_exchange
from pumice.scheduler.extenders.results import ExtenderResults
from pumice.scheduler.extenders.volcano_enqueue import VolcanoEnqueue
from pumice.scheduler.extenders.volcano_hooks import VolcanoHooks
from pumice.scheduler.placement.place import would_place
from pumice.scheduler.scheduler import Scheduler

_UNSCHEDULABLE = "Unschedulable"
_NO_RESULT = ExtenderResult()
_LEFT_OUT = ExtenderResult(frozenset())  # for a member that was not among those booked
_PLAN_IS_OFF = ExtenderResult(error="its room was taken while the extender was asked", is_refusal=True)

_ExtenderSet = tuple[Extender, ...]


class Extenders(Extension):
    """The extension that calls extenders: at once if the scheduler has a `call`, and otherwise as effects."""

    @staticmethod
    def is_enabled(policy: Policy) -> bool:
        return bool(policy.extenders)

    def __init__(self, scheduler: Scheduler) -> None:
        self._preemptor, self._picker, self._cluster = scheduler.preemptor, scheduler.picker, scheduler.cluster
        self._updates, self._writes, self._call = scheduler.updates, scheduler.writes, scheduler.call
        self._state = ExtenderResults(scheduler)
        self._results = self._state.results
        self._queues: dict[_ExtenderSet, list[tuple[int, int, Exchange[None]]]] = {}  # heaps, while not idle
        self._asked: set[_ExtenderSet] = set()  # those that have yet to answer
        self._tickets = count()
        self._hooks: VolcanoHooks | None = None
        self._enqueue: VolcanoEnqueue | None = None
        for each in scheduler.policy.extenders:
            if isinstance(each, VolcanoExtender):  # a policy has at most one
                self._hooks = VolcanoHooks(self._cluster, each)
                if each.enqueueable_verb or each.enqueued_verb:
                    self._enqueue = VolcanoEnqueue(scheduler, self._hooks, partial(self._submit, (each,)))
                    scheduler.admission.add_veto(self._enqueue)

    @property
    def is_due(self) -> bool:
        if self._hooks and self._hooks.needs_closing and (self._hooks.extender,) not in self._queues:
            return True
        return bool(self._state.is_due or self._queues.keys() - self._asked)

    def place(self, unit: PendingUnit) -> Deferred | None:
        """Sets aside a unit that would fit, if the extenders have yet to be asked about it."""
        managed = [pod for pod in unit.pods if self._advisers(pod)]
        results = [self._results.get(pod.uid) for pod in managed]
        is_unasked = any(each is None or each.allowed is None for each in results)
        if managed and (hooks := self._hooks_of(managed[0])) and hooks.extender.tracks_allocations:
            is_unasked = not self._keeps_bookings(hooks, unit, managed, is_unasked=is_unasked)
        if is_unasked and would_place(self._picker, unit):
            self._set_aside(unit, managed, self._advisers, self._before_placing(unit, managed))
            return DEFERRED
        if self._results:
            self._state.spent.update({pod.uid: pod for pod in unit.pods if pod.uid in self._results})
        return None

    def before_preemption(self, unit: PendingUnit, why: Blocked) -> Deferred | None:
        """Sets aside a unit that would evict, if the extenders have yet to be asked about its victims."""
        for pod in unit.pods:
            if (result := self._results.get(pod.uid)) is not None and result.allowed is not None:
                self._state.note(pod, ExtenderResult(rejected=result.rejected))  # full nodes are worth making room on
        managed = [pod for pod in unit.pods if self._victim_checkers(pod)]
        if all(self._results.get(pod.uid, _NO_RESULT).victims is not None for pod in managed):
            return None
        if (plan := self._preemptor.would_start(unit)) is None or not plan.victims:
            return None
        self._set_aside(unit, managed, self._victim_checkers, self._before_evicting(unit, managed))
        return DEFERRED

    def before_writing(self, effects: list[Effect]) -> list[Effect]:
        """Routes the bindings that are an extender's to make, and adds the calls that are due."""
        now = self._cluster.now
        self._state.review(now)
        if self._hooks:
            self._update_hooks(self._hooks, now, effects)
        for extenders in [each for each in self._queues if each not in self._asked]:
            while self._queues[extenders] and extenders not in self._asked:
                self._continue(extenders, heappop(self._queues[extenders])[2], None)
            if extenders not in self._asked:
                del self._queues[extenders]
        return [self._routed(each) if isinstance(each, Bind) else each for each in effects]

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is not POD or old is None:
            return
        if self._hooks:
            self._hooks.pod_changed(old, new)
        if old.node_name and not old.status.ended and (new is None or new.status.ended):
            self._state.departures += 1
            if self._enqueue and self._call is not None:
                self._enqueue.forget_all()
        if new is None or new.node_name:
            self._state.close(old.uid)

    @contextmanager
    def explaining(self, pods: Sequence[Pod], unit: PendingUnit | None) -> Iterator[None]:
        """Results for the length of an explanation: of a gang, or of the single pod that `unit` stands for."""
        new = [pod for pod in pods if self._advisers(pod)]
        try:
            if self._call is not None:
                if new:
                    run_exchange(self._in_session(self._advise(new, together=unit is None), self._hooks), self._call)
                if unit is not None and self._victim_checkers(pod := pods[0]) and not self._is_allowed_a_node(pod):
                    self._state.note(pod, ExtenderResult(rejected=self._results.get(pod.uid, _NO_RESULT).rejected))
                    run_exchange(
                        self._in_session(self._check_victims(pod, self._proposal(unit, pod)), self._hooks), self._call
                    )
            yield
        finally:
            for pod in pods if self._call else ():
                self._state.forget(pod.uid)
            if self._hooks and self._call:
                run_exchange(self._hooks.close_session(self._cluster.now), self._call)

    def _hooks_of(self, pod: Pod) -> VolcanoHooks | None:
        hooks = self._hooks
        return hooks if hooks and hooks.extender in self._picker.framework(pod).profile.extenders else None

    def _update_hooks(self, hooks: VolcanoHooks, now: float, effects: list[Effect]) -> None:
        for each in effects if hooks.extender.deallocate_verb else ():
            if isinstance(each, Evict):
                hooks.evicted(each.pod, each.node)
        if self._call is not None:
            run_exchange(hooks.close_session(now), self._call)
            return
        if self._enqueue:
            self._enqueue.set_expiries(now)
        extenders = (hooks.extender,)
        if hooks.needs_closing and extenders not in self._asked and not self._queues.get(extenders):
            self._queues[extenders] = [(0, next(self._tickets), hooks.close_session(now))]

    def _keeps_bookings(self, hooks: VolcanoHooks, unit: PendingUnit, managed: list[Pod], *, is_unasked: bool) -> bool:
        """Whether the unit would put its pods where they are booked. If not, their bookings are cancelled."""
        plan = [] if is_unasked or not all(map(self._state.is_waiting, unit.pods)) else would_place(self._picker, unit)
        names = self._cluster.nodes.names
        planned = {each.pod.uid: names[each.row] for each in plan}
        if plan and all(hooks.booked_node(pod.uid) == planned.get(pod.uid) for pod in managed):
            return True
        for pod in managed:
            if hooks.cancel(pod.uid) or self._results.get(pod.uid) is _LEFT_OUT:
                self._state.forget(pod.uid)
        return False

    def _is_allowed_a_node(self, pod: Pod) -> bool:
        pod_class = self._picker.pod_class(pod)
        return bool(self._results.get(pod.uid, _NO_RESULT).error) or self._picker.choose(pod, pod_class) is not None

    def _advisers(self, pod: Pod) -> list[Extender]:
        extenders = self._picker.framework(pod).profile.extenders
        return [each for each in extenders if each.advises and each.manages(pod)]

    def _victim_checkers(self, pod: Pod) -> list[Extender]:
        extenders = self._picker.framework(pod).profile.extenders
        return [each for each in extenders if each.filters_victims and each.manages(pod)]

    def _set_aside(
        self, unit: PendingUnit, managed: list[Pod], asked: Callable[[Pod], list[Extender]], questions: Exchange[None]
    ) -> None:
        self._updates.drop(unit)
        for pod in managed:
            self._state.set_aside(pod.uid)
        extenders = tuple(dict.fromkeys(each for pod in managed for each in asked(pod)))
        self._submit(extenders, unit.job.priority, self._consult(unit, managed, questions))

    def _submit(self, extenders: _ExtenderSet, priority: int, exchange: Exchange[None]) -> None:
        exchange = self._in_session(exchange, self._hooks if isinstance(extenders[0], VolcanoExtender) else None)
        if self._call is not None:
            run_exchange(exchange, self._call)
        else:
            heappush(self._queues.setdefault(extenders, []), (-priority, next(self._tickets), exchange))

    def _in_session(self, exchange: Exchange[None], hooks: VolcanoHooks | None) -> Exchange[None]:
        yield from hooks.in_session(exchange, self._cluster.now) if hooks else exchange

    def _before_placing(self, unit: PendingUnit, managed: list[Pod]) -> Exchange[None]:
        if not would_place(self._picker, unit):  # its room may have gone while it stood in the queue
            return
        yield from self._advise(managed, together=unit.is_minimum)
        if not (hooks := self._hooks_of(managed[0])) or not hooks.extender.tracks_allocations:
            return
        if not all(map(self._state.is_waiting, unit.pods)) or not (plan := would_place(self._picker, unit)):
            return
        if self._is_refused(managed[0], (yield from hooks.book(plan))):
            return
        for pod in managed:
            self._state.note(
                pod, ExtenderResult(frozenset([node])) if (node := hooks.booked_node(pod.uid)) else _LEFT_OUT
            )
        if not self._keeps_bookings(hooks, unit, managed, is_unasked=False):
            self._is_refused(managed[0], _PLAN_IS_OFF)

    def _is_refused(self, pod: Pod, objection: ExtenderResult | None) -> bool:
        if objection is not None:
            self._state.note(pod, objection)
            self._state.as_of[pod.uid] = self._state.changes
        return objection is not None

    def _before_evicting(self, unit: PendingUnit, managed: list[Pod]) -> Exchange[None]:
        if (plan := self._preemptor.would_start(unit)) is None:
            return
        names, proposals = self._cluster.nodes.names, {pod.uid: self._proposal(unit, pod) for pod in managed}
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
            yield from self._check_victims(pod, proposals[pod.uid])
            if self._results[pod.uid].error:
                return

    def _proposal(self, unit: PendingUnit, pod: Pod) -> dict[str, kube.Victims]:
        choices = self._preemptor.candidates(unit, pod, self._cluster.now)
        return {each.node: kube.Victims([victim.pod for victim in each.victims], each.cost[0]) for each in choices}

    def _check_victims(self, pod: Pod, proposal: dict[str, kube.Victims]) -> Exchange[None]:
        row_of, on_row = self._cluster.nodes.row_of, self._cluster.placements.on_row
        on_node = {
            name: [each.pod for each in on_row[row_of[name]].values()] if name in row_of else [] for name in proposal
        }
        self._state.as_of.setdefault(pod.uid, self._state.changes)
        try:
            match self._victim_checkers(pod):
                case [VolcanoExtender() as extender]:
                    checked = yield from volcano.check_victims(self._cluster, extender, pod, proposal)
                case extenders:
                    checked = yield from kube.check_victims(extenders, pod, proposal, on_node)
        except kube.ExtenderError as error:
            self._state.note(pod, ExtenderResult(error=str(error)))
            return
        victims = {name: (frozenset(each.uid for each in pods), broken) for name, (pods, broken) in checked.items()}
        self._state.note(pod, ExtenderResult(rejected=self._results.get(pod.uid, _NO_RESULT).rejected, victims=victims))

    def _consult(self, unit: PendingUnit, managed: list[Pod], questions: Exchange[None]) -> Exchange[None]:
        if all(self._state.is_waiting(pod) for pod in unit.pods):
            yield from questions
        errors = [result for pod in managed if (result := self._results.get(pod.uid)) and result.error]
        for pod in managed:
            if not self._state.is_waiting(pod):
                self._state.forget(pod.uid)
            elif errors:
                self._state.spent[pod.uid] = current = self._cluster.latest(pod)
                reason = _UNSCHEDULABLE if errors[0].is_refusal else SCHEDULER_ERROR
                if current.status.scheduled != PodCondition("False", reason, errors[0].error):
                    self._writes.send(MarkWaiting(current, reason, errors[0].error))
                continue
            self._state.release(pod.uid, pod.key)

    def _advise(self, pods: Sequence[Pod], *, together: bool) -> Exchange[None]:
        table, hooks = self._cluster.nodes, self._hooks_of(pods[0])
        if hooks and self._is_refused(pods[0], (yield from hooks.queue_objection(pods[0]))):
            return
        for pod in pods:
            self._state.forget(pod.uid)
            pod_class, as_of = self._picker.pod_class(pod), self._state.changes
            # One member may make a node fit for another, so a gang is offered more than fits each of them now.
            unfit = rejected(pod_class.steady + pod_class.local + (() if together else pod_class.wide), Nodes(table))
            fitting = table.present if unfit is None else table.present & ~unfit
            names = [] if pod_class.refusal else sorted(table.names[row] for row in np.flatnonzero(fitting).tolist())
            nodes = [node for name in names if (node := table.objects[table.row_of[name]]) is not None]
            match self._advisers(pod):
                case [VolcanoExtender() as extender]:  # a profile has at most one, and then no other
                    result = yield from volcano.advise(self._cluster, extender, pod, nodes)
                case extenders:
                    result = yield from kube.advise(extenders, pod, nodes)
            self._state.note(pod, result)
            self._state.as_of[pod.uid] = as_of
            if result.error:
                return

    def _continue(self, extenders: _ExtenderSet, exchange: Exchange[None], answer: Answer | None) -> None:
        try:
            call = next(exchange) if answer is None else exchange.send(answer)
        except StopIteration:
            return
        self._asked.add(extenders)
        self._writes.call(call, partial(self._answered, extenders, exchange))

    def _answered(self, extenders: _ExtenderSet, exchange: Exchange[None], answer: Answer) -> None:
        self._asked.remove(extenders)
        self._continue(extenders, exchange, answer)

    def _routed(self, bind: Bind) -> Bind:
        # An extender's binding carries no annotations, and without them a pod would get the wrong devices.
        for extender in () if bind.annotations else self._picker.framework(bind.pod).profile.extenders:
            if extender.bind_verb and extender.manages(bind.pod):
                return replace(bind, through=kube.binding_call(extender, bind))
        return bind
