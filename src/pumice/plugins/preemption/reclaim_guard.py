"""What keeps reclaim from looping: a record of the pods that came by it.

Without it two queues could evict each other for ever, in two ways. A small job of one reclaims, a large job of the same
queue preempts it and so goes above the share, and the other queue does the same. Or one is within its share of GPUs,
the other within its share of CPUs, and each finds the resource scarce that favours it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pumice.api.kinds import POD
from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.cluster.queues import Queue

_FEWEST_TO_PRUNE = 4


class ReclaimGuard:
    """The pods that came by reclaim. A restart forgets them, which costs one more round of evictions at most."""

    def __init__(self, cluster: Cluster) -> None:
        self._pods = cluster.store.of(POD)
        self._taken: dict[str, tuple[str, frozenset[Queue]]] = {}  # by UID: a pod's key, and whom it took from
        self._lost: dict[Queue, dict[str, Pod]] = {}  # by lender and resource: the latest pod that took some back
        self._prune_at = _FEWEST_TO_PRUNE

    def note(self, placed: Sequence[Placement], victims: Sequence[Placement]) -> None:
        lenders = frozenset(victim.job.queue for victim in victims if victim.job is not None)
        self._taken |= {each.pod.uid: (each.pod.key, lenders) for each in placed}
        if len(self._taken) > self._prune_at:
            self._taken = {uid: taken for uid, taken in self._taken.items() if self._exists(uid, taken[0])}
            self._lost = {queue: takers for queue, takers in self._lost.items() if self.lost_over(queue)}
            self._prune_at = max(_FEWEST_TO_PRUNE, 2 * len(self._taken))

    def note_loss(self, lender: Queue, resources: Iterable[str], taker: Pod) -> None:
        self._lost.setdefault(lender, {}).update(dict.fromkeys(resources, taker))

    def lost_over(self, queue: Queue) -> list[str]:
        """The resources of which it had too much when it lost room to a pod that is still there."""
        return [name for name, taker in self._lost.get(queue, {}).items() if self._exists(taker.uid, taker.key)]

    def is_contested(self, placement: Placement) -> bool:
        """Whether it came by reclaim from a queue that still waits for room."""
        taken = self._taken.get(placement.pod.uid)
        return taken is not None and any(any(lender.wanted.values()) for lender in taken[1])

    def _exists(self, uid: str, key: str) -> bool:
        return key in self._pods and self._pods[key].uid == uid and not self._pods[key].status.ended
