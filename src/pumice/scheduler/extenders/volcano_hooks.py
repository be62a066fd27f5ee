"""What an extender in Volcano's protocol hears besides nodes and victims: sessions, queues, jobs and bookings."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from pumice.api.effects import Call
from pumice.api.extender import VolcanoExtender
from pumice.api.pod import Pod
from pumice.api.wire import Json
from pumice.cluster.cluster import Cluster
from pumice.cluster.gangs import Placement
from pumice.plugins.extenders import ExtenderResult
from pumice.scheduler.extenders import volcano
from pumice.scheduler.extenders.calls import Exchange
from pumice.scheduler.extenders.kube import ExtenderError
from pumice.scheduler.extenders.volcano_types import describe_job, describe_queue, describe_session, describe_task

_LONGEST_SESSION_SECONDS = 10  # it opens with the whole cluster, which is dear to send and soon out of date


class VolcanoHooks:
    """One extender's session and bookings. A booking is a node that it has agreed to for a pod not yet bound."""

    def __init__(self, cluster: Cluster, extender: VolcanoExtender) -> None:
        self.extender = extender
        self._cluster = cluster
        self._opened: float | None = None
        self._notices: deque[Call] = deque()
        self._booked: dict[str, tuple[Pod, str]] = {}  # by UID, with the node
        self._evicted: set[str] = set()  # an eviction may be repeated, and is told once

    @property
    def needs_closing(self) -> bool:
        return bool(self._notices) or self._opened is not None

    def in_session(self, exchange: Exchange[None], now: float) -> Exchange[None]:
        if self._opened is not None and now - self._opened >= _LONGEST_SESSION_SECONDS:
            yield from self.close_session(now)
        yield from self._catch_up(now)
        yield from exchange

    def close_session(self, now: float) -> Exchange[None]:
        if self.needs_closing:
            yield from self._catch_up(now)
            self._opened = None
            if self.extender.close_verb:
                yield Call(self.extender.service, self.extender.close_verb, None, {})

    def tell(self, verb: str, pod: Pod | None, body: Json) -> None:
        """It goes out ahead of the next question, and nothing depends on the answer."""
        self._notices.append(Call(self.extender.service, verb, pod, body))

    def queue_objection(self, pod: Pod) -> Exchange[ExtenderResult | None]:
        if not (verb := self.extender.overused_verb):
            return None
        queue = self._cluster.job_of(pod, self._cluster.gang_of(pod)).queue
        try:
            answer = yield from volcano.ask(self.extender, verb, pod, {"queue": describe_queue(queue)}, volcano.Usage)
        except ExtenderError as error:
            return self._failure(error)
        return self._refusal(f"it says that queue {queue.name} is overused") if answer.overused else None

    def job_objection(self, plan: Sequence[Placement]) -> Exchange[ExtenderResult | None]:
        """Whether it lets a job start with these placements. One that has started is not asked about again."""
        pod, gang = plan[0].pod, plan[0].gang
        if not (verb := self.extender.ready_verb) or (gang is not None and gang.is_ready and gang.ready_count):
            return None
        body = {"job": describe_job(self._cluster, gang or pod, plan)}
        try:
            answer = yield from volcano.ask(self.extender, verb, pod, body, volcano.Readiness)
        except ExtenderError as error:
            return self._failure(error)
        return None if answer.status else self._refusal("it says that the job is not ready")

    def book(self, plan: Sequence[Placement]) -> Exchange[ExtenderResult | None]:
        """Books all the pods that it manages, or none."""
        names, objection = self._cluster.nodes.names, None
        wanted = [(each.pod, names[each.row]) for each in plan if self.extender.manages(each.pod)]
        for pod, node in wanted:
            if objection := (yield from self._allocate(pod, node)):
                break
        if objection := objection or (yield from self.job_objection(plan)):
            for pod, _ in wanted:
                self.cancel(pod.uid)
        return objection

    def booked_node(self, uid: str) -> str | None:
        return self._booked[uid][1] if uid in self._booked else None

    def cancel(self, uid: str) -> bool:
        """Returns whether the pod was booked."""
        if (booking := self._booked.pop(uid, None)) is not None:
            self._deallocate(*booking)
        return booking is not None

    def evicted(self, pod: Pod, node: str) -> None:
        if pod.uid not in self._evicted and self.extender.manages(pod):
            self._evicted.add(pod.uid)
            self._booked.pop(pod.uid, None)
            self._deallocate(pod, node)

    def pod_changed(self, old: Pod, new: Pod | None) -> None:
        if new is None:
            self._evicted.discard(old.uid)
            self.cancel(old.uid)
        elif new.node_name == self.booked_node(old.uid):
            del self._booked[old.uid]
        elif new.node_name:
            self.cancel(old.uid)

    def _catch_up(self, now: float) -> Exchange[None]:
        if self._opened is None:
            self._opened = now
            if self.extender.open_verb:
                yield Call(self.extender.service, self.extender.open_verb, None, describe_session(self._cluster))
        while self._notices:
            yield self._notices.popleft()

    def _allocate(self, pod: Pod, node: str) -> Exchange[ExtenderResult | None]:
        objection = None
        if verb := self.extender.allocate_verb:
            body = {"task": describe_task(self._cluster, pod, node)}
            try:
                answer = yield from volcano.ask(self.extender, verb, pod, body, volcano.Receipt)
                if answer.error_message:
                    return self._refusal(answer.error_message)
            except ExtenderError as error:
                objection = self._failure(error)  # it may have acted all the same, so there is a booking to cancel
        self._booked[pod.uid] = pod, node
        return objection

    def _deallocate(self, pod: Pod, node: str) -> None:
        if verb := self.extender.deallocate_verb:
            self.tell(verb, pod, {"task": describe_task(self._cluster, pod, node)})

    def _failure(self, error: ExtenderError) -> ExtenderResult | None:
        return None if self.extender.ignorable else ExtenderResult(error=str(error))

    def _refusal(self, why: str) -> ExtenderResult:
        return ExtenderResult(error=str(ExtenderError(self.extender, why)), is_refusal=True)
