"""What a nomination keeps beyond its own node: a place in a spread, a free volume, the devices of a shared claim.

kube-scheduler counts a nominated pod on its node alone. A later pod could then take those from it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.cluster.columns import Mask
from pumice.cluster.gangs import Placement
from pumice.cluster.nodes import Nodes
from pumice.cluster.placements import Trial
from pumice.cluster.reservations import PodReservation, named_claims
from pumice.framework.runtime import PodClass

_MOST_NOMINEES = 100  # each pod is tried beside all of them, so more than this count on their own nodes alone


class Closed(NamedTuple):
    """The nodes that a pod is kept off, and the first of the nominations that do it."""

    rows: Mask
    by: PodReservation


class DistantNominees:
    """Finds the nodes that would fail a pod's filters once the nominated pods had started."""

    def __init__(self, cluster: Cluster, class_of: Callable[[Pod], PodClass]) -> None:
        self._cluster, self._class_of = cluster, class_of
        self._last: tuple[Hashable, Closed | None] = None, None

    def closed_to(self, pod: Pod) -> Closed | None:
        cluster, reservations = self._cluster, self._cluster.reservations
        if not 0 < len(reservations.far_reaching) <= _MOST_NOMINEES:
            return None
        if not (pod_class := self._class_of(pod)).wide and not pod.spec.claims:
            return None
        gang, table = cluster.gang_of(pod), cluster.nodes
        mates = tuple([each.row for each in gang.placements.values()]) if gang else ()
        state = pod.uid, pod_class, mates, cluster.placements.commits, table.log.end, reservations.edits.end
        if state != self._last[0]:
            nominees = self._ahead_of(pod, pod_class)
            self._last = state, Closed(self._rows_closed_by(nominees, pod), nominees[0]) if nominees else None
        return self._last[1]

    def is_early(self, own: PodReservation) -> bool:
        """Whether only its wide filters keep a nominee off its node, while others that they count have yet to start."""
        cluster, pod_class = self._cluster, self._class_of(own.pod)
        row = cluster.nodes.row_of.get(own.node)
        if row is None or not pod_class.wide or len(cluster.reservations.far_reaching) > _MOST_NOMINEES:
            return False
        if not any(map(cluster.awaits_victims, self._ahead_of(own.pod, pod_class))):
            return False
        with cluster.trial() as trial:
            self._clear(trial, row)
            return pod_class.framework.fits_locally(pod_class, row) and not pod_class.framework.fits(pod_class, row)

    def _clear(self, trial: Trial, row: int) -> None:
        for leaving in [each for each in self._cluster.placements.on_row[row].values() if each.pod.deleted is not None]:
            trial.remove(leaving)

    def _ahead_of(self, pod: Pod, pod_class: PodClass) -> list[PodReservation]:
        cluster, gang, claims = self._cluster, self._cluster.gang_of(pod), named_claims(pod)
        job = cluster.job_of(pod, gang)
        return [
            each
            for uid, each in cluster.reservations.far_reaching.items()
            if uid != pod.uid and each.owner is not gang and uid not in cluster.placements.by_uid
            if each.is_firm or each.job.queue is not job.queue or each.job.priority >= job.priority
            if each.node in cluster.nodes.row_of
            if pod_class.concerned_by([each.pod]) or not claims.isdisjoint(named_claims(each.pod))
        ]

    def _rows_closed_by(self, nominees: list[PodReservation], pod: Pod) -> Mask:
        cluster, row_of = self._cluster, self._cluster.nodes.row_of
        nodes, rows = Nodes(cluster.nodes), [row_of[each.node] for each in nominees]
        before, closed = self._rejections(pod, nodes), nodes.none()
        with cluster.trial() as trial:
            for nominee, row in zip(nominees, rows, strict=True):
                self._clear(trial, row)
                its_class = self._class_of(nominee.pod)
                has_devices = its_class.allocators and its_class.framework.fits(its_class, row)
                allocations = its_class.allocate(nominee.pod, row) if has_devices else ()
                trial.place(Placement(nominee.pod, row, None, allocations, nominee.job))
            for (reason, is_wide), mask in self._rejections(pod, nodes).items():
                new = mask & ~before.get((reason, is_wide), nodes.none())
                # What they take of their own nodes is counted there, where more victims may yet make room.
                closed |= new if is_wide else new & ~nodes.among(rows)
        if (own := cluster.reservations.by_uid.get(pod.uid)) and own.is_nomination and own.node in row_of:
            closed[row_of[own.node]] = False  # or two nominees could each wait for the other
        return closed

    def _rejections(self, pod: Pod, nodes: Nodes) -> dict[tuple[str, bool], Mask]:
        pod_class = self._class_of(pod)
        return {
            (reason, (plugin, ask) in pod_class.wide): mask
            for plugin, ask in dict.fromkeys([*pod_class.wide, *pod_class.allocators])
            for reason, mask in plugin.reject(ask, nodes).items()
        }
