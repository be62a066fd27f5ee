"""Placing the pods of a gang that has a network topology or subgroups.

A domain is chosen for the job, and inside it one for each subgroup. A turn places the gang's minimum; once that is
met, one more subgroup or one more pod.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts
from pumice.cluster.gangs import Gang, role_of
from pumice.cluster.layout import Subgroup
from pumice.cluster.network import Domain
from pumice.cluster.placements import Placement
from pumice.cluster.queues import Excess
from pumice.framework.needs import Needs
from pumice.scheduler.assembly import Place, fill_want, least_needed, orders_to_try, place_by_search, placer
from pumice.scheduler.chooser import Chooser
from pumice.scheduler.domains import Domains
from pumice.scheduler.room import Want, lacking


def job_want(chooser: Chooser, gang: Gang, pods: list[Pod], *, whole: bool) -> Want:
    """The least that a turn could place, wherever its subgroups go."""
    layout = gang.layout
    assert layout is not None
    if whole:
        want = lacking(gang, pods)
        subgroups = [each for each in layout.by_subgroup(pods) if each and layout.lacks(each)]
        in_subgroups = sum(
            sum(sorted(layout.lacks(each) for each in subgroups if each[0] == index)[: layout.lacks_subgroups(index)])
            for index in range(len(layout.policies))
        )
        want = want._replace(least=max(want.least, in_subgroups))
    else:
        want = Want(pods, max(1, layout.lacks(layout.subgroup_of(pods[0].labels)) * chooser.places_gangs_whole))
    return want._replace(topology=layout.topology, anchors=dict(layout.rows.get(None, {})))


def least_charge(chooser: Chooser, gang: Gang, pods: list[Pod], *, whole: bool) -> Amounts:
    """What a turn would take, if it were made up of the first pods that would do."""
    return least_needed(chooser.cluster, gang, pods, job_want(chooser, gang, pods, whole=whole).least)


def fill_parts(gang: Gang, want: Want, place: Callable[[Want], bool], *, loose_first: bool = False) -> bool:
    """Meets a job's want part by part: first the subgroups that it must have, then its tasks, then its number."""
    layout = gang.layout
    assert layout is not None
    if not layout.policies:
        return place(want._replace(topology=None))
    grouped, failed = layout.by_subgroup(want.pods), set[Subgroup | None]()

    def attempt(subgroup: Subgroup | None, pods: list[Pod], least: int) -> bool:
        anchors = dict(layout.rows.get(subgroup, {})) if subgroup else {}
        return len(pods) >= least and place(Want(pods, least, {}, layout.topology_of(subgroup), anchors))

    def bring_in(pod: Pod) -> None:
        subgroup = layout.subgroup_of(pod.labels)
        if not (lacks := layout.lacks(subgroup)):
            attempt(subgroup, [pod], 1)
        elif subgroup not in failed and not attempt(subgroup, grouped[subgroup], lacks):
            failed.add(subgroup)

    if not want.is_minimum:
        return attempt(layout.subgroup_of(want.pods[0].labels), want.pods, want.least)
    for pod in grouped.get(None, ()) if loose_first else ():
        if gang.lacks(role_of(pod)) or gang.standing + len(want.pods) <= gang.minimum.members + gang.placed:
            bring_in(pod)
    for subgroup in sorted(filter(None, grouped), key=lambda each: each not in layout.rows):
        if layout.lacks_subgroups(subgroup[0]) and layout.lacks(subgroup):
            bring_in(grouped[subgroup][0])
    if not layout.is_met:
        return False
    for pod in want.pods if gang.minimum.roles else ():
        if pod.uid not in gang.placements and gang.lacks(role_of(pod)):
            bring_in(pod)
    for pod in want.pods:
        if pod.uid not in gang.placements and gang.standing < gang.minimum.members:
            bring_in(pod)
    return gang.is_ready


def _unless_shunned(chooser: Chooser, place: Place) -> Place:
    def place_elsewhere(pod: Pod, needs: Needs) -> Placement | None:
        with chooser.cluster.trial() as trial:
            found = place(pod, needs)
            if found is None or chooser.cluster.nodes.names[found.row] in chooser.shunned.get(pod.uid, ()):
                return None
            trial.keep()
            return found

    return place_elsewhere


class Arrangement:
    """One turn of one gang. The limits that stand in its way are added to `limits_met`; with None, none does."""

    def __init__(self, chooser: Chooser, gang: Gang, limits_met: list[Excess] | None) -> None:
        assert gang.layout is not None
        self.domains = Domains(chooser, gang)
        self._chooser = chooser
        self._cluster = chooser.cluster
        self._gang = gang
        self._layout = gang.layout
        self._limits_met = limits_met
        self._place = placer(chooser, gang, limits_met)

    def place(self, pods: list[Pod], *, whole: bool) -> list[Placement]:
        """The placements that the turn is for, or none."""
        want, shunned = job_want(self._chooser, self._gang, pods, whole=whole), self._chooser.shunned
        # A pod goes back to a node that it failed to bind to only if no allowed domain has another.
        if shunned and any(pod.uid in shunned for pod in pods):
            place, self._place = self._place, _unless_shunned(self._chooser, self._place)
            placed, self._place = self._meet(want), place
            if placed:
                return placed
        return self._meet(want)

    def _meet(self, want: Want) -> list[Placement]:
        gang, pods = self._gang, want.pods
        for domain in self.domains.with_room(want, self.domains.tree.top, for_job=True):
            for order, loose_first in self._orders_of_parts(want):
                with self._cluster.trial() as trial:
                    if self.fill(want._replace(pods=order), domain, loose_first=loose_first):
                        trial.keep()
                        return [gang.placements[pod.uid] for pod in pods if pod.uid in gang.placements]
            if self._limits_met:  # which would be in the way in the next domain too
                break
        return []

    def fill(self, want: Want, outer: Domain, *, loose_first: bool = False) -> bool:
        """Places a job's pods in one domain. If that fails, the parts that did fit are left in place."""

        def place(part: Want) -> bool:
            for domain in self.domains.with_room(part, outer):
                if self._place_together(part, domain):
                    return True
                if self._limits_met:
                    break
            return False

        return fill_parts(self._gang, want, place, loose_first=loose_first)

    def inside(self, domain: Domain) -> Place:
        return lambda pod, needs: self._place(pod, self.domains.room.confine(needs, domain))

    def _orders_of_parts(self, want: Want) -> Iterator[tuple[list[Pod], bool]]:
        yield want.pods, False
        if self._layout.policies and want.is_minimum and len(self.domains.classes(want.pods)) > 1:
            *_, largest_first = orders_to_try(self._cluster, want.pods)
            yield largest_first, True
        yield from ((order, False) for order in self.domains.hardest_first(want))

    def _place_together(self, want: Want, domain: Domain) -> bool:
        promised = self._cluster.promises.by_uid
        keeps_close = want.topology is not None or self._layout.topology is not None
        if keeps_close and self.domains.tree.below(domain) and not any(pod.uid in promised for pod in want.pods):
            if self._try(want, want.pods, self._close_together(domain, want.least)):
                return True
            classes = self.domains.classes(want.pods)
            if len(classes) == 1 and not next(iter(classes)).wide:  # such pods fit in any order, or in none
                return False
        if any(self._try(want, order, self.inside(domain)) for order in orders_to_try(self._cluster, want.pods)):
            return True
        return not self._limits_met and bool(place_by_search(self._chooser, self._gang, want, self._place, domain))

    def _try(self, want: Want, pods: list[Pod], place: Place) -> bool:
        with self._cluster.trial() as trial:
            if fits := fill_want(self._chooser, self._gang, want, pods, place):
                trial.keep()
            return fits

    def _close_together(self, domain: Domain, count: int) -> Place:
        """Fills one of the lowest domains after another."""
        room, goal, current = self.domains.room, self._gang.placed + count, None

        def place(pod: Pod, needs: Needs) -> Placement | None:
            nonlocal current
            if current is not None and (placement := self._place(pod, room.confine(needs, current))):
                return placement
            current = self.domains.nearest(needs, domain, max(1, goal - self._gang.placed))
            return self._place(pod, room.confine(needs, current)) or self._place(pod, room.confine(needs, domain))

        return place
