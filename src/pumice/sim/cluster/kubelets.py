"""The kubelets of all nodes: they start pods, end them, and see terminating ones out."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import partial

from pumice.api.effects import Bind, Evict, Failure
from pumice.api.kinds import POD
from pumice.api.objects import Object
from pumice.api.pod import Pod, PodCondition
from pumice.framework.timers import Timers
from pumice.sim.clock import END_OF_TIME, NEVER, after
from pumice.sim.cluster import device_plugins
from pumice.sim.cluster.documents import NewStatus
from pumice.sim.cluster.journal import APPEARED, BOUND, DELETED, EVICTED, FAILED, SUCCEEDED, Event
from pumice.sim.cluster.server import ApiServer, WriteError
from pumice.sim.input import annotations as sim_annotations
from pumice.sim.input.annotations import EXIT_CODE, FAIL_BINDS, RUN_FOR

_SCHEDULED = PodCondition("True")
_KILLED = 137
_PAST_DEADLINE = "Pod was active on the node longer than the specified deadline"


class Kubelets:
    """The life of every pod from its binding until it is gone."""

    def __init__(self, server: ApiServer, journal: list[Event]) -> None:
        self.timers = Timers()  # when each pod ends or, if it is terminating, goes
        self.faults_met = 0  # failed bindings, less the repeats on nodes that always fail
        self._server = server
        self._journal = journal
        self._pods = server.store.of(POD)
        self._running = _running_since(server.now)
        self._binds_to_fail: dict[str, float] = {}
        self._binds_failed: Counter[str] = Counter()
        self._came_terminating: set[str] = set()
        self._ever_on: defaultdict[str, list[str]] | None = None  # kept only once a node has been lost

    def advance(self, now: float) -> None:
        self._running = _running_since(now)
        self.timers.fire(now)

    def stop_at(self, pod: Pod, time: float) -> None:
        """The pod then ends or, if it is terminating, goes."""
        self.timers.set(pod.key, time, partial(self._time_is_up, pod.key))

    def _time_is_up(self, key: str) -> None:
        if (pod := self._pods[key]).deleted is None:
            self.end(pod)
        else:
            self._server.remove(pod)

    def bind(self, effect: Bind) -> None:
        node = effect.node
        if node in self._binds_to_fail:
            self._fail_binding(node)
        running = self._running
        pod = self._server.bind(effect.pod, node, effect.annotations, running)
        if effect.annotations:
            pod = self._served(pod)
        self._journal.append(Event(running.since, BOUND, pod))
        if self._is_finite(pod):
            self.stop_at(pod, min(self._endings(pod)))
        if self._ever_on is not None:
            self._ever_on[node].append(pod.key)

    def see_node(self, node: Object) -> None:
        self._journal.append(Event(self._server.now, APPEARED, node))
        if FAIL_BINDS in node.annotations:
            self._binds_to_fail[node.name] = sim_annotations.bind_failures(node.annotations[FAIL_BINDS])
        else:
            self._binds_to_fail.pop(node.name, None)

    def see_pod(self, pod: Pod, old: Pod | None) -> None:
        """Takes up a pod that was written by someone else, and may be bound, ended or terminating."""
        now = self._server.now
        if pod.node_name and not pod.status.ended:
            self._journal.append(Event(now, APPEARED, pod))
        if pod.node_name and self._ever_on is not None:
            self._ever_on[pod.node_name].append(pod.key)
        if pod.deleted is not None:
            if old is None:
                self._came_terminating.add(pod.key)
                self.stop_at(pod, after(now, _grace_seconds(pod)))
            return
        self.timers.cancel(pod.key)
        if pod.status.ended:
            if old is not None and not old.status.ended:
                ending = SUCCEEDED if pod.status.phase == "Succeeded" else FAILED
                self._journal.append(Event(now, ending, pod, (pod.json().get("status") or {}).get("reason") or ""))
        elif pod.node_name:
            finite = self._is_finite(pod)
            if pod.status.phase == "Pending":
                pod = self._served(pod)
            if pod.status.phase == "Pending" or (finite and pod.status.started is None):
                pod = self._server.update(pod, status=self._running)
            if finite:
                self.stop_at(pod, max(now, min(self._endings(pod))))

    def stop(self, pod: Pod, *, at_once: bool = False, eviction: Evict | None = None) -> None:
        """Deletes a pod. It holds its room through its grace period, unless it ends sooner of itself."""
        now, grace = self._server.now, 0 if at_once else _grace_seconds(pod)
        if pod.deleted is None and eviction is not None:
            self._journal.append(Event(now, EVICTED, pod, eviction.reason, eviction.beneficiary))
        elif pod.deleted is None:
            self._journal.append(Event(now, DELETED, pod))
        if not grace:
            self._server.remove(pod)
        elif pod.deleted is None:
            gone = after(now, grace)
            self._server.update(pod, deleted=min(gone, END_OF_TIME))
            self.stop_at(pod, min(gone, *self._endings(pod)))

    def end(self, pod: Pod) -> None:
        finish, deadline = self._endings(pod)
        late = deadline < finish
        code = _KILLED if late else self._exit_code(pod)
        status = NewStatus(
            phase="Failed" if code else "Succeeded",
            ended=True,
            started=pod.status.started,
            scheduled=_SCHEDULED,
            restarts=pod.status.restarts,
            exit_code=code,
            since=self._server.now,
            reason="DeadlineExceeded" if late else "",
            message=_PAST_DEADLINE if late else "",
        )
        pod = self._server.update(pod, status=status)
        self._journal.append(Event(status.since, FAILED if code else SUCCEEDED, pod, status.reason))

    def forget_pod(self, pod: Pod) -> None:
        self.timers.cancel(pod.key)
        if pod.key in self._came_terminating:
            self._came_terminating.remove(pod.key)
            self._journal.append(Event(self._server.now, DELETED, pod))

    def lose_node(self, name: str) -> None:
        if self._ever_on is None:
            self._ever_on = defaultdict(list)
            for each in self._pods.values():
                self._ever_on[each.node_name].append(each.key)
        self._binds_failed.pop(name, None)
        for key in self._ever_on.pop(name, ()):
            if (pod := self._pods.get(key)) and pod.node_name == name:
                self.stop(pod, at_once=True)

    def _served(self, pod: Pod) -> Pod:
        if pod.annotations and (changes := device_plugins.serve(self._server, pod.node_name, pod.annotations)):
            return self._server.update(pod, annotations={**pod.annotations, **changes})
        return pod

    def _fail_binding(self, node: str) -> None:
        failed, wanted = self._binds_failed[node], self._binds_to_fail[node]
        if failed < wanted:
            self._binds_failed[node] += 1
            self.faults_met += wanted < NEVER or not failed
            raise WriteError(Failure.UNAVAILABLE, f"the binding to {node} failed, as its {FAIL_BINDS} asks")

    def _is_finite(self, pod: Pod) -> bool:
        return RUN_FOR in pod.annotations or pod.spec.deadline_seconds is not None

    def _endings(self, pod: Pod) -> tuple[float, float]:
        """When the pod's work is done, and when its `activeDeadlineSeconds` is up."""
        started, run_for, deadline = pod.status.started, pod.annotations.get(RUN_FOR), pod.spec.deadline_seconds
        if started is None:
            return NEVER, NEVER
        return (
            NEVER if run_for is None else after(started, sim_annotations.seconds(run_for)),
            NEVER if deadline is None else after(started, deadline),
        )

    def _exit_code(self, pod: Pod) -> int:
        return sim_annotations.exit_code(pod.annotations.get(EXIT_CODE, "0"))


def _running_since(now: float) -> NewStatus:
    return NewStatus(phase="Running", started=now, scheduled=_SCHEDULED, ready=True, since=now)


def _grace_seconds(pod: Pod) -> int:
    return max(pod.spec.grace_seconds or 0, 0) if pod.node_name and not pod.status.ended else 0
