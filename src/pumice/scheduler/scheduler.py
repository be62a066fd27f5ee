"""The scheduling cycle."""

from __future__ import annotations

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import Any

from pumice.api.effects import Bind, Effect
from pumice.api.kinds import NODE, POD, PRIORITY_CLASS, RESOURCE_CLAIM
from pumice.api.objects import Kind
from pumice.api.pod import Pod
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import GROUP_KINDS, Gang
from pumice.cluster.placements import Placement
from pumice.framework.needs import Needs
from pumice.framework.policy import Policy
from pumice.scheduler.admission import Admission
from pumice.scheduler.assembly import place_gang
from pumice.scheduler.backlog import Turn
from pumice.scheduler.binding import Binder
from pumice.scheduler.chooser import Chooser
from pumice.scheduler.filing import Filing
from pumice.scheduler.order import Order
from pumice.scheduler.tidying import Tidier

_BACKOFF_SECONDS = (1, 2, 4, 8, 10)


class Scheduler:
    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self.cluster = cluster
        self.chooser = Chooser(cluster, policy)
        self.admission = Admission(cluster)
        self.order = Order(cluster.store, by_priority=policy.by_priority)
        self.filing = Filing(self.chooser, self.order, self.admission, gangs=policy.gangs)
        self.backlog = self.filing.backlog
        self.binder = Binder(self.chooser, self._give_up, self.bind_failed, gangs=policy.gangs)
        self.tidier = Tidier(cluster, self.chooser.default)
        self.touched: dict[Gang, None] = {}  # the gangs whose status may be out of date
        self._retries: list[tuple[float, str, str]] = []  # a heap of when, and a pod's key and UID
        self._failures: dict[str, int] = {}

    @property
    def busy(self) -> bool:
        news, filing = self.cluster.news, self.filing
        has_news = news.nodes or news.pods or news.kinds or news.stirred or news.supplied
        return bool(filing.pods or filing.gangs or has_news or self.backlog.is_awake)

    @property
    def next_wake(self) -> float | None:
        return self._retries[0][0] if self._retries else None

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        """Takes in a change that is already in the store. If there are both objects, they have one UID."""
        if self.binder.errands or self.binder.pacer.writes:
            self.binder.changed(kind, old, new)
        if kind is POD:
            self._pod_changed(old, new)
        elif kind is NODE:
            self.cluster.update_node((new or old).name, new)
        elif kind in GROUP_KINDS:
            gang = self.cluster.update_group((kind, (new or old).key), new)
            self.touched[gang] = None
            if not self.admission.has_admitted(gang) or old.body.spec != new.body.spec:
                self.filing.gangs[gang] = None
        else:
            self.cluster.update_object(kind, old, new)
            if kind is RESOURCE_CLAIM:
                for pod in list(self.cluster.claimants.get((new or old).key, {}).values()):
                    self._pod_changed(pod, pod)
            if kind is PRIORITY_CLASS:
                self.filing.gangs |= dict.fromkeys(gang for gang in self.cluster.gangs.values() if gang.waiting)

    def _give_up(self, pods: Sequence[Pod], blamed: Bind | None, now: float) -> None:
        """Takes back a decision of which nothing was bound. Its pods rest, and come back together."""
        if blamed is not None:
            self.chooser.shunned.setdefault(blamed.pod.uid, set()).add(blamed.node)
        failures = 1 + max(self._failures.get(pod.uid, 0) for pod in pods)
        until = now + _BACKOFF_SECONDS[min(failures, len(_BACKOFF_SECONDS)) - 1]
        for pod in filter(None, [self._still_unbound(each.key, each.uid) for each in pods]):
            self._failures[pod.uid] = failures
            heappush(self._retries, (until, pod.key, pod.uid))
            self.filing.resting.add(pod.uid)
            self.cluster.take_back(pod)
            self._member_changed(self.cluster.gang_of(pod))

    def bind_failed(self, bind: Bind, now: float) -> None:
        self.binder.refused(bind)
        pod = self._still_unbound(bind.pod.key, bind.pod.uid)
        if pod is None:
            return
        self.chooser.shunned.setdefault(pod.uid, set()).add(bind.node)
        failures = self._failures[pod.uid] = self._failures.get(pod.uid, 0) + 1
        heappush(self._retries, (now + _BACKOFF_SECONDS[min(failures, len(_BACKOFF_SECONDS)) - 1], pod.key, pod.uid))
        # A member keeps its room meanwhile, or others could take it and leave the gang partly bound for good.
        if self.cluster.gang_of(pod) is None:
            self.filing.resting.add(pod.uid)
            self.cluster.take_back(pod)

    def admit(self, now: float) -> None:
        """The first half of a cycle: brings admission and the backlog up to date."""
        while self._retries and self._retries[0][0] <= now:
            self._retry(*heappop(self._retries)[1:])
        if self.cluster.news.nodes:
            self.filing.gangs |= self.admission.held_back
        self._hear_news()
        self.touched |= self.filing.gangs
        self.filing.file_noted()

    def allocate(self, limit: int | None = None) -> list[Effect]:
        """The second half: takes turns in order, until none is left that could succeed or `limit` have been taken."""
        effects: list[Effect] = []
        backlog, filing, news = self.backlog, self.filing, self.cluster.news
        taken = 0
        while taken != limit and (turn := backlog.first()) is not None:
            taken += 1
            if placed := self._take(turn):
                effects += self.binder.bind(placed)
            elif turn.line is not None:
                effects += [write for needs in turn.line.needs for write in needs.unblocking()]
            if news.nodes or backlog.minds_every_pod:
                self._hear_news()
            else:
                news.pods.clear()
            if filing.gangs or filing.pods:
                filing.file_noted()
        self.cluster.placements.trim_logs()
        return effects

    def _take(self, turn: Turn) -> list[Placement]:
        line, gang = turn.line, turn.gang
        assert line is not None
        is_current = turn.context == self.cluster.news.context
        if isinstance(turn.owner, Gang):
            placed = place_gang(self.chooser, turn.owner, turn.pods)
        else:
            placed = self._place_single(turn.pods[0], gang, line.needs[0] if is_current else None)
        if placed is None:
            # A line stands for what its turns needed when they were filed. If this one's needs have changed since,
            # its failure says nothing about the others.
            if is_current or self.filing.shape(turn)[0] == line.shape:
                self.backlog.block(line)
            else:
                self.filing.note_again(turn)
            return []
        self.filing.drop(turn)
        for placement in placed:
            self.cluster.stop_waiting(placement.pod, gang)
        if gang is not None:
            self.touched[gang] = self.filing.gangs[gang] = None
        return placed

    def _place_single(self, pod: Pod, gang: Gang | None, needs: Needs | None) -> list[Placement] | None:
        placement = self.chooser.placement(pod, needs or self.chooser.judge(pod).needs(pod), gang)
        if placement is None:
            return None
        self.cluster.placements.settle(placement)
        return [placement]

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        cluster = self.cluster
        if old is not None:
            if new is not None and not self._failures and (placement := cluster.confirms(old, new)) is not None:
                if placement.gang is not None:
                    self.touched[placement.gang] = None
                return
            self._member_changed(cluster.gang_of(old))
            if self._failures and (new is None or new.node_name):
                self._failures.pop(old.uid, None)
                self.chooser.shunned.pop(old.uid, None)
            if new is None:
                cluster.remove_pod(old)
                self.filing.drop_pod(old.uid)
        if new is not None:
            self._member_changed(cluster.update_pod(old, new))
            if new.annotations or new.labels:
                self.tidier.see(new)
            if cluster.is_waiting(new):
                self.filing.pods[new.uid] = new
            elif old is not None:
                self.filing.drop_pod(new.uid)

    def _member_changed(self, gang: Gang | None) -> None:
        if gang is not None:
            self.touched[gang] = None
            if gang.waiting:
                self.filing.gangs[gang] = None

    def _hear_news(self) -> None:
        news = self.cluster.news
        if news.kinds:
            for turn in self.backlog.blocked_turns_reading(news.kinds):
                self.filing.note_again(turn)
            news.kinds.clear()
        while news.stirred:
            if (pod := self.cluster.store.get(POD, news.stirred.popitem()[0])) and self.cluster.is_waiting(pod):
                self._pod_changed(pod, pod)
        self.backlog.hear(news)
        news.supplied = False
        news.nodes.clear()
        news.pods.clear()

    def _retry(self, key: str, uid: str) -> None:
        self.filing.resting.discard(uid)
        if (pod := self._still_unbound(key, uid)) is not None:
            self.cluster.take_back(pod)
            self._pod_changed(pod, pod)

    def _still_unbound(self, key: str, uid: str) -> Pod | None:
        pod = self.cluster.store.get(POD, key)
        return pod if pod is not None and pod.uid == uid and not pod.node_name else None
