"""Carrying out a plan, and following the room that is then kept for the unit."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from pumice.api.effects import Effect, Nominate
from pumice.api.pod import Pod
from pumice.cluster.gangs import Placement
from pumice.cluster.reservations import PodReservation, named_claims
from pumice.framework.sharing import PreemptionRule
from pumice.framework.unit import PendingUnit
from pumice.plugins.preemption.lost_work import LostWork
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.plan import Plan
from pumice.scheduler.preemption.terminating import (
    LATE_SECONDS,
    SLOW_SECONDS,
    given_up_at,
    is_slow,
    turning_points,
)


class Nominations:
    """Makes, reviews and withdraws the reservations of preemptors."""

    def __init__(self, picker: NodePicker) -> None:
        self.decisions: Counter[str] = Counter()  # to evict, by the rule's name
        self.latest_victims = 0
        self._picker, self._cluster = picker, picker.cluster
        self._slow_rounds: Counter[str] = Counter()  # by a waiting pod's UID: how often slow victims went for it

    def of(self, unit: PendingUnit) -> list[PodReservation]:
        reserved = self._cluster.reservations.by_uid
        held = [reserved[pod.uid] for pod in unit.pods if pod.uid in reserved] if reserved else []
        return [each for each in held if not each.is_for_a_replacement]  # those are not ours to withdraw

    def next_review(self, held: list[PodReservation], now: float) -> float | None:
        """When the victims that some nominations wait for will be nearly gone, or stuck."""
        residents = (each for node in {each.node for each in held} for each in self._residents(node))
        times = [*turning_points(self._cluster, residents), *(each.end for each in held)]
        times += [each.awaited_until for each in held]  # from then on it may take quota that others' victims freed
        return min((time for time in times if time > now), default=None)

    def awaits_slow_victim(self, nomination: PodReservation) -> bool:
        cluster = self._cluster
        if not cluster.now + SLOW_SECONDS + LATE_SECONDS < nomination.end < math.inf:
            return False
        pods = cluster.placements.terminating.values() if nomination.lends_nothing else self._residents(nomination.node)
        return any(each.pod.deleted is not None and is_slow(cluster, each.pod) for each in pods)

    def is_clearing(self, reservation: PodReservation) -> bool:
        row, pod_class = self._cluster.nodes.row_of.get(reservation.node), self._picker.pod_class(reservation.pod)
        return row is not None and any(plugin.is_clearing(ask, row) for plugin, ask in pod_class.allocators)

    def carry_out(
        self, plan: Plan, unit: PendingUnit, rule: PreemptionRule, held: list[PodReservation]
    ) -> list[Effect] | None:
        """Evicts and reserves by a plan, in place of what the unit `held`. None if that changes nothing."""
        reservations, names, kind = self._cluster.reservations, self._cluster.nodes.names, rule.reserves
        cluster = self._cluster
        victims, placements = plan.victims if rule.evicts else [], plan.placements
        slow_rows = {each.row for each in plan.awaited if is_slow(cluster, each.pod)} if rule.evicts else set()
        lends_nothing = False
        if slow_rows:
            # The rest is planned again when the slow victims are nearly gone. Until then others may use that room, but
            # only the first time: slow pods could otherwise take turns in it, and be evicted, for ever.
            victims = list(plan.slow_victims)
            lends_nothing = self._count_slow_rounds(unit, is_another=bool(victims)) > 1
            placements = [each for each in placements if lends_nothing or each.row in slow_rows]
        end = given_up_at(cluster, plan.awaited) if rule.evicts else math.inf
        wanted = {each.pod.uid: (names[each.row], kind) for each in placements}
        kept = {each.pod.uid: (each.node, each.kind) for each in held}
        # Pods beyond the minimum may have had victims of their own, say before their group was made.
        keeps_surplus = rule.evicts and not slow_rows and wanted.items() <= kept.items()
        if not victims and (wanted == kept or keeps_surplus):
            for each in held if rule.evicts else ():
                reaches_far = self._reaches_far(each.pod)
                reservations.make(replace(each, end=end, lends_nothing=lends_nothing, reaches_far=reaches_far))
            return None
        # Nominations go first, so that after a crash no pod has been evicted for a claim that is forgotten.
        effects = self.withdraw([each for each in held if each.pod.uid not in wanted])
        is_firm = rule.is_firm or any(each.is_firm for each in held)
        awaited = frozenset(each.pod.uid for each in plan.awaited if rule.evicts)
        rule.note_taken(placements, victims)
        for placement in placements:
            pod, node = placement.pod, names[placement.row]
            old = reservations.by_uid.get(pod.uid)
            serial = old.serial if old and (old.node, old.kind) == (node, kind) else reservations.log.end + 1
            if rule.evicts and self._picker.blocking(pod, placement.row):
                self.withdraw([each for each in reservations.on_node.get(node, {}).values() if each.is_whole_node])
            reservation = PodReservation(
                owner=unit.gang if unit.gang and not unit.gang.is_ready else pod.uid,
                kind=kind,
                job=unit.job,
                pod=pod,
                node=node,
                end=end,
                is_ours=True,
                is_firm=is_firm,
                lends_nothing=lends_nothing,
                reaches_far=rule.evicts and self._reaches_far(pod),
                awaited=awaited,
                awaited_until=end,
                serial=serial,
                charge=placement.amounts if placement.allocations else (),
            )
            reservations.make(reservation)
            if rule.evicts:
                effects.append(Nominate(pod, node))
        if victims:
            self.decisions[rule.name] += 1
            self.latest_victims = len(victims)
            if (lost_work := cluster.shared(LostWork)).is_counted:
                lost_work.note_evicted(victims)
        return effects + [cluster.evict(victim, rule.reason_for(unit, victim), unit.job.obj) for victim in victims]

    def withdraw(self, held: list[PodReservation]) -> list[Effect]:
        for reservation in held:
            self._cluster.reservations.withdraw(reservation.pod.uid)
        return [Nominate(each.pod, "") for each in held if each.is_nomination or each.pod.status.nominated_node]

    def inherit(self, rules: Iterable[PreemptionRule]) -> None:
        """A nomination does not say under which rule it was made. It is firm unless its own queue's pods make way."""
        cluster = self._cluster
        if cluster.reservations.by_uid:
            self._picker.unbound_at_start.update(
                uid
                for gang in cluster.gangs.values()
                if gang.is_broken and len(gang.waiting) > len(gang.placeholders)  # or the missing pods are lost ones
                for uid in gang.waiting
            )
        reservations = list(cluster.reservations.by_uid.values()) if any(each.is_firm for each in rules) else []
        preemptors = {
            reservation.job.obj.uid
            for reservation in reservations
            for each in self._residents(reservation.node)
            if each.pod.deleted is not None and each.job is not None and each.job.queue is reservation.job.queue
        }
        for reservation in reservations:
            if reservation.job.obj.uid not in preemptors:
                cluster.reservations.make(replace(reservation, is_ours=True, is_firm=True))

    def _reaches_far(self, pod: Pod) -> bool:
        return bool(self._picker.pod_class(pod).wide or named_claims(pod))

    def _count_slow_rounds(self, unit: PendingUnit, *, is_another: bool) -> int:
        if is_another:
            rounds = self._slow_rounds
            self._slow_rounds = Counter({uid: rounds[uid] for uid in rounds if uid in self._cluster.waiting})
            self._slow_rounds.update(pod.uid for pod in unit.pods)
        return max(self._slow_rounds[pod.uid] for pod in unit.pods)

    def _residents(self, node: str) -> Iterable[Placement]:
        row = self._cluster.nodes.row_of.get(node)
        return () if row is None else self._cluster.placements.on_row[row].values()
