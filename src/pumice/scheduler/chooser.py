"""Choosing a node for one pod."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Gang
from pumice.cluster.placements import Placement
from pumice.framework.judge import Judge
from pumice.framework.needs import Needs
from pumice.framework.policy import Policy


class Chooser:
    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self.cluster = cluster
        self.shunned: dict[str, set[str]] = {}  # by a pod's UID: the nodes to which binding it has failed
        self.default = Judge(cluster, policy.default_profile)
        self._judges = {
            name: Judge(cluster, profile)
            for name, profile in policy.profiles.items()
            if profile != policy.default_profile
        }

    def judge(self, pod: Pod) -> Judge:
        return self._judges.get(pod.spec.scheduler_name, self.default)

    def is_gated(self, pod: Pod) -> bool:
        return bool(pod.spec.gates) and self.judge(pod).profile.honors_gates

    def placement(self, pod: Pod, needs: Needs, gang: Gang | None) -> Placement | None:
        """The best node for a pod, with all that it would be granted there."""
        row = self.choose(pod, needs)
        if row is None:
            return None
        return Placement(pod, row, gang, needs.grants(pod, row) if needs.granting else ())

    def choose(self, pod: Pod, needs: Needs) -> int | None:
        """The row of the best node for a pod whose needs, as of now, are `needs`."""
        if not self.cluster.nominees and not self.shunned:
            return needs.judge.best_row(pod, needs)
        row_of = self.cluster.nodes.row_of
        shunned = {row_of[name] for name in self.shunned.get(pod.uid, ()) if name in row_of}
        promised = row_of.get(pod.status.nominated_node)
        if promised is not None and promised not in shunned and self._fits(pod, needs, promised):
            return promised
        row = self._best_unpromised(pod, needs, set(shunned))
        return self._best_unpromised(pod, needs, set()) if row is None and shunned else row

    def rivals(self, pod: Pod, row: int) -> list[Pod]:
        """The pods of no lower priority that were promised room on a node."""
        nominees = self.cluster.nominees.get(self.cluster.nodes.names[row], {})
        placed = self.cluster.placements.by_uid
        return [
            rival
            for uid, rival in nominees.items()
            if rival.priority >= pod.priority and uid != pod.uid and uid not in placed
        ]

    @contextmanager
    def supposing(self, pods: list[Pod], row: int) -> Iterator[None]:
        with self.cluster.trial() as trial:
            for pod in pods:
                needs = self.judge(pod).needs(pod)
                can_grant = needs.granting and needs.judge.fits(needs, row)
                trial.place(Placement(pod, row, None, needs.grants(pod, row) if can_grant else ()))
            yield

    def _best_unpromised(self, pod: Pod, needs: Needs, avoid: set[int]) -> int | None:
        while (row := needs.judge.best_row(pod, needs, avoid)) is not None and not self._leaves_promises(pod, row):
            avoid.add(row)
        return row

    def _fits(self, pod: Pod, needs: Needs, row: int) -> bool:
        return needs.judge.fits(needs, row) and self._leaves_promises(pod, row)

    def _leaves_promises(self, pod: Pod, row: int) -> bool:
        if not (rivals := self.rivals(pod, row)):
            return True
        judge = self.judge(pod)
        with self.supposing(rivals, row):
            return judge.fits(judge.needs(pod), row)
