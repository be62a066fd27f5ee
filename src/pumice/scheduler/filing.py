"""Keeping the backlog true to the pods and gangs that wait.

A change is only noted when it comes. All that was touched is filed at once before the next decision, so a gang whose
thousand pods arrive together is filed one time.
"""

from __future__ import annotations

from collections.abc import Hashable
from itertools import groupby

from pumice.api.automatic_groups import awaits_group
from pumice.api.pod import Pod
from pumice.cluster.gangs import Gang, role_of
from pumice.framework.needs import Needs
from pumice.scheduler.admission import Admission
from pumice.scheduler.backlog import Backlog, Turn
from pumice.scheduler.chooser import Chooser
from pumice.scheduler.order import Order, Rank


class Filing:
    """A gang below its minimum has one turn for all its pods. Once it is ready, each of them has its own."""

    def __init__(self, chooser: Chooser, order: Order, admission: Admission, *, gangs: bool) -> None:
        self.backlog = Backlog()
        self.pods: dict[str, Pod] = {}  # noted, by UID
        self.gangs: dict[Gang, None] = {}  # noted
        self.resting: set[str] = set()  # the UIDs of pods that are not to be tried for now
        self._cluster = chooser.cluster
        self._chooser = chooser
        self._order = order
        self._admission = admission
        self._places_gangs_whole = gangs
        self._turns: dict[str | Gang, Turn] = {}
        self._growing: dict[Gang, Rank] = {}  # the gangs whose members have turns of their own

    def turn_of(self, gang: Gang) -> Turn | None:
        return self._turns.get(gang)

    def drop_pod(self, uid: str) -> None:
        self.pods.pop(uid, None)
        if uid in self._turns:
            self.backlog.remove(self._turns.pop(uid))

    def drop(self, turn: Turn) -> None:
        self.backlog.remove(self._turns.pop(turn.owner))

    def note_again(self, turn: Turn) -> None:
        """Takes a turn out of its line, to be filed by what it needs now."""
        self.drop(turn)
        if isinstance(turn.owner, Gang):
            self.gangs[turn.owner] = None
        else:
            self.pods.setdefault(turn.owner, turn.pods[0])  # one that is already noted is newer

    def file_noted(self) -> None:
        gangs, self.gangs = self.gangs, {}
        for gang in gangs:
            self._file_gang(gang)
        pods, self.pods = self.pods, {}
        for pod in pods.values():
            self._file_pod(pod)

    def candidates(self, gang: Gang) -> list[Pod]:
        """The members that may be placed, in order."""
        ungated = (pod for pod in gang.waiting.values() if not self._chooser.is_gated(pod))
        return sorted(ungated, key=self._order.of_member)

    def shape(self, turn: Turn) -> tuple[Hashable, tuple[Needs, ...]]:
        """What a turn has in common with those that would fail as it does, and the needs of its pods."""
        if not isinstance(gang := turn.owner, Gang):
            pod = turn.pods[0]
            needs = self._chooser.judge(pod).needs(pod)
            if pod.status.nominated_node or self._cluster.repelling_nominees:
                return (needs, pod.priority, pod.status.nominated_node and pod.uid, *_as_selected(pod)), (needs,)
            return (needs, pod.priority), (needs,)
        roles = gang.minimum.roles
        members = (
            (
                self._chooser.judge(pod).needs(pod),
                pod.priority,
                pod.status.nominated_node,
                role_of(pod) if roles else "",
            )
            for pod in turn.pods
        )
        runs = tuple((member, sum(1 for _ in run)) for member, run in groupby(members))
        all_needs = tuple(dict.fromkeys(member[0] for member, _ in runs))
        lacking = gang.minimum.members - gang.standing, tuple((role, gang.lacks(role)) for role in roles)
        # Members with wide needs bear on each other in ways that the needs alone do not show.
        is_unique = self._cluster.repelling_nominees or any(member[0].wide or member[2] for member, _ in runs)
        return (runs, lacking, gang if is_unique else None), all_needs

    def _file_pod(self, pod: Pod) -> None:
        gang = self._cluster.gang_of(pod)
        rank = self._order.of_lone_pod(pod) if gang is None else self._growing.get(gang)
        if (
            rank is None
            or pod.uid in self.resting
            or self._chooser.is_gated(pod)
            or awaits_group(self._cluster.store, pod)
        ):
            self.drop_pod(pod.uid)
        else:
            self._add(pod.uid, rank if gang is None else rank + self._order.of_member(pod), [pod], gang)

    def _file_gang(self, gang: Gang) -> None:
        admitted = self._admission.review(gang)
        grows = admitted and gang.waiting and (gang.is_ready or not self._places_gangs_whole)
        self._set_growing(gang, self._order.of_gang(gang) if grows else None)
        pods = []
        if admitted and not grows and gang.standing + len(gang.waiting) >= gang.minimum.members:
            pods = self.candidates(gang)
        if pods and gang.could_start_with(pods) and (not self.resting or self.resting.isdisjoint(gang.waiting)):
            self._add(gang, self._order.of_gang(gang), pods, gang)
        elif gang in self._turns:
            self.drop(self._turns[gang])

    def _set_growing(self, gang: Gang, rank: Rank | None) -> None:
        if rank == self._growing.get(gang):
            return
        if rank is None:
            del self._growing[gang]
        else:
            self._growing[gang] = rank
        self.pods |= gang.waiting

    def _add(self, owner: str | Gang, rank: Rank, pods: list[Pod], gang: Gang | None) -> None:
        turn = Turn(owner, rank, pods, gang, self._cluster.news.context)
        replaced = self._turns.get(owner)
        self._turns[owner] = turn
        self.backlog.add(turn, *self.shape(turn))
        # Only now, or a line of one would be forgotten, and with it that there is no use in trying.
        if replaced is not None:
            self.backlog.remove(replaced)


def _as_selected(pod: Pod) -> tuple[Hashable, ...]:
    """A nominee is not placed, so whether its anti-affinity selects a pod does not show in that pod's needs."""
    return pod.namespace, frozenset(pod.labels.items())
