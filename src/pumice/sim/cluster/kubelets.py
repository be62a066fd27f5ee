"""The kubelets of all nodes: they start pods, end them, and see terminating ones out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

from pumice.api.effects import Bind, Evict, Failure
from pumice.api.formats import BY_DELETION
from pumice.api.kinds import POD
from pumice.api.objects import Object
from pumice.api.pod import Pod, PodCondition
from pumice.api.run_times import estimate
from pumice.api.times import format_time
from pumice.api.wire import Json
from pumice.cluster.gangs import gang_key
from pumice.framework.timers import Timers
from pumice.sim.clock import END_OF_TIME, NEVER, after
from pumice.sim.cluster import device_plugins, node_lifecycle
from pumice.sim.cluster.documents import NewStatus, document_of
from pumice.sim.cluster.journal import APPEARED, BOUND, DELETED, EVICTED, FAILED, SUCCEEDED, Event
from pumice.sim.cluster.node_lifecycle import NOT_READY_TAINT, UNREACHABLE_TAINT
from pumice.sim.cluster.progress import Progress, has_progress
from pumice.sim.cluster.server import ApiServer, WriteError
from pumice.sim.input import annotations as sim_annotations
from pumice.sim.input.annotations import (
    ENDED_BY,
    EXIT_CODE,
    EXIT_REASON,
    FAIL_BINDS,
    REFUSE_PODS,
    RUN_FOR,
    UNREACHABLE,
    WAITING_REASON,
)

_SCHEDULED = PodCondition("True")
_STOPPED, _KILLED = 143, 137  # the exit codes after SIGTERM and SIGKILL
_REFUSAL = {"reason": "UnexpectedAdmissionError", "message": f"Pod was rejected: its node has {REFUSE_PODS}"}
_OUTAGE = "NodeOutage"
_PAST_DEADLINE = "Pod was active on the node longer than the specified deadline"


class Kubelets:
    """The life of every pod from its binding until it is gone."""

    def __init__(
        self, server: ApiServer, journal: list[Event], *, with_progress: bool = False, with_estimates: bool = False
    ) -> None:
        self.timers = Timers()  # when each pod ends or, if it is terminating, goes
        self.faults_met = 0  # failed bindings, less the repeats on nodes that always fail
        self.progress = Progress(server, self._run_time, self._move_end) if with_progress else None
        self._server = server
        self._journal = journal
        self._with_estimates, self._start = with_estimates, server.now
        self._pods = server.store.of(POD)
        self._running = _running_since(server.now)
        self._binds_to_fail: dict[str, float] = {}
        self._binds_failed: Counter[str] = Counter()
        self._pods_to_refuse: dict[str, float] = {}
        self._pods_refused: Counter[str] = Counter()
        self._unreachable: dict[str, tuple[float, str]] = {}  # since when, and its taint. One that is down is too
        self._came_terminating: set[str] = set()
        self._ever_on: defaultdict[str, list[str]] | None = None  # kept only once a node has been lost or cut off

    def advance(self, now: float) -> None:
        self._running = _running_since(now)
        self.timers.fire(now)

    def stop_at(self, pod: Pod, time: float) -> None:
        """The pod then ends or, if it is terminating, goes. That waits for its kubelet, if its node is unreachable."""
        if pod.node_name not in self._unreachable:
            self.timers.set(pod.key, time, partial(self._time_is_up, pod.key))

    def _time_is_up(self, key: str) -> None:
        if (pod := self._pods[key]).deleted is None and pod.annotations.get(ENDED_BY) == BY_DELETION:
            if self._exit_code(pod):
                self.end(pod)
            self.stop(self._pods[key], at_once=True)
        elif pod.deleted is None:
            self.end(pod)
        elif self._endings(pod)[0] <= self._server.now:
            self._see_out(pod, self._exit_code(pod))
        else:
            self._see_out(pod, _KILLED if _grace_seconds(pod) else _STOPPED)

    def bind(self, effect: Bind) -> None:
        node = effect.node
        if node in self._binds_to_fail:
            self._fail_binding(node)
        running = self._running
        is_in_doubt = self._pods_to_refuse or self._unreachable or WAITING_REASON in effect.pod.annotations
        status = NewStatus(scheduled=_SCHEDULED, since=running.since) if is_in_doubt else running
        pod = self._server.bind(effect.pod, node, effect.annotations, status)
        if effect.annotations:
            pod = self._served(pod)
        self._journal.append(Event(running.since, BOUND, pod))
        if is_in_doubt or self.progress:
            self._take_up(pod)
        elif self._is_finite(pod):
            self.stop_at(pod, min(self._endings(pod)))
        if self._ever_on is not None:
            self._ever_on[node].append(pod.key)

    def see_node(self, node: Object) -> None:
        self._journal.append(Event(self._server.now, APPEARED, node))
        if not (node.annotations or self._binds_to_fail or self._pods_to_refuse or self._unreachable):
            return
        for annotation, wanted in (FAIL_BINDS, self._binds_to_fail), (REFUSE_PODS, self._pods_to_refuse):
            if annotation in node.annotations:
                wanted[node.name] = sim_annotations.how_often(node.annotations[annotation])
            else:
                wanted.pop(node.name, None)
        if self._taint_of(node.name) == NOT_READY_TAINT:
            self._write_readiness(node, *self._unreachable[node.name])  # the update may have replaced its taints
        else:
            self.set_down(node, down=False)

    def set_down(self, node: Object, *, down: bool) -> None:
        """A node that goes down loses its pods at once. Until it is back, it starts none."""
        is_silent = node.annotations.get(UNREACHABLE) == "true"
        taint = NOT_READY_TAINT if down else UNREACHABLE_TAINT if is_silent else ""
        if taint == self._taint_of(node.name):
            return
        self._write_readiness(node, self._server.now, taint)
        if taint:
            self._unreachable[node.name] = self._server.now, taint
        else:
            del self._unreachable[node.name]
        for pod in filter(_is_active, self._pods_on(node.name)):
            if down:
                self._lose(pod)
            else:
                self._set_reachable(pod, reachable=not taint)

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
            self._work_ends(pod)
            if old is not None and not old.status.ended:
                ending = SUCCEEDED if pod.status.phase == "Succeeded" else FAILED
                self._journal.append(Event(now, ending, pod, (pod.json().get("status") or {}).get("reason") or ""))
        elif pod.node_name:
            self._take_up(self._served(pod) if pod.status.phase == "Pending" else pod)

    def stop(self, pod: Pod, *, at_once: bool = False, eviction: Evict | None = None) -> None:
        """Deletes a pod. It holds its room through its grace period, unless it ends sooner of itself."""
        now, grace = self._server.now, 0 if at_once else _grace_seconds(pod)
        if pod.deleted is None and eviction is not None:
            self._journal.append(Event(now, EVICTED, pod, eviction.reason, eviction.beneficiary))
        elif pod.deleted is None:
            self._journal.append(Event(now, DELETED, pod))
        self._work_ends(pod)
        if at_once or pod.spec.grace_seconds == 0 or not _is_active(pod):
            self._server.remove(pod)  # the API server waits for no kubelet then
        elif not grace and pod.node_name not in self._unreachable:
            self._see_out(pod, _STOPPED)
        elif pod.deleted is None:
            gone = after(now, grace)
            self._server.update(pod, deleted=min(gone, END_OF_TIME))
            self.stop_at(pod, min(gone, *self._endings(pod)))

    def evict(self, key: str, why: Json) -> None:
        """Deletes a pod for a taint, as Kubernetes' controllers do."""
        if (pod := self._pods[key]).deleted is None and _is_active(pod):
            self.stop(self._patch_status(pod, node_lifecycle.pod_eviction(document_of(pod), self._server.now, why)))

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
            container_reason="" if late else pod.annotations.get(EXIT_REASON, ""),
        )
        pod = self._server.update(pod, status=status)
        self._journal.append(Event(status.since, FAILED if code else SUCCEEDED, pod, status.reason))
        self._work_ends(pod)

    def forget_pod(self, pod: Pod) -> None:
        self.timers.cancel(pod.key)
        if self._unreachable:
            self.timers.cancel((EVICTED, pod.key))
        if pod.key in self._came_terminating:
            self._came_terminating.remove(pod.key)
            self._journal.append(Event(self._server.now, DELETED, pod))

    def lose_node(self, name: str) -> None:
        self._binds_failed.pop(name, None)
        self._pods_refused.pop(name, None)
        for pod in self._pods_on(name):
            self.stop(pod, at_once=True)
        self._unreachable.pop(name, None)

    def _pods_on(self, name: str) -> Iterator[Pod]:
        """Each as it is when its turn comes, since what is done to one may remove another."""
        if self._ever_on is None:
            self._ever_on = defaultdict(list)
            for each in self._pods.values():
                self._ever_on[each.node_name].append(each.key)
        for key in dict.fromkeys(self._ever_on.pop(name, ())):
            if (pod := self._pods.get(key)) and pod.node_name == name:
                self._ever_on[name].append(key)
                yield pod

    def _take_up(self, pod: Pod) -> None:
        """Starts a bound pod if it is pending and can start, and sets the time of its end."""
        now, node, finite = self._server.now, pod.node_name, self._is_finite(pod)
        if node in self._unreachable:
            since, taint = self._unreachable[node]
            time = max(now, since + node_lifecycle.tolerated_seconds(pod.json(), taint))
            self.timers.set((EVICTED, pod.key), time, partial(self.evict, pod.key, node_lifecycle.BY_NODE_TAINT))
            return
        if pod.status.phase == "Pending" and self._pods_refused[node] < self._pods_to_refuse.get(node, 0):
            self._pods_refused[node] += 1
            pod = self._patch_status(pod, {"status": {"phase": "Failed", "startTime": format_time(now)} | _REFUSAL})
            self._journal.append(Event(now, FAILED, pod, _REFUSAL["reason"]))
            return
        if pod.status.phase == "Pending" and (reason := pod.annotations.get(WAITING_REASON)):
            started = now if pod.status.started is None else pod.status.started
            waiting = NewStatus(started=started, scheduled=_SCHEDULED, since=now, container_reason=reason)
            pod = self._server.update(pod, status=waiting)
        elif pod.status.phase == "Pending" or (finite and pod.status.started is None):
            pod = self._server.update(pod, status=self._running)
        if self.progress and pod.status.phase == "Running":
            self.progress.started(pod)
        if finite:
            self.stop_at(pod, max(now, min(self._endings(pod))))

    def _move_end(self, pod: Pod) -> None:
        if has_progress(pod):
            self.stop_at(pod, max(self._server.now, min(self._endings(pod))))

    def _work_ends(self, pod: Pod) -> None:
        if self.progress and pod.status.phase == "Succeeded":
            self.progress.succeeded(pod)
        elif self.progress:
            self.progress.interrupted(pod)

    def _lose(self, pod: Pod) -> None:
        if pod.deleted is None:
            self._journal.append(Event(self._server.now, FAILED, pod, _OUTAGE))
        self._work_ends(pod)
        self._see_out(pod, _KILLED)

    def _see_out(self, pod: Pod, exit_code: int) -> None:
        """A kubelet gives a deleted pod its last phase before it lets it go."""
        now = self._server.now
        if _is_active(pod):
            phase = "Failed" if exit_code else "Succeeded"
            status = NewStatus(
                phase=phase,
                ended=True,
                started=pod.status.started,
                scheduled=_SCHEDULED,
                exit_code=exit_code,
                disruption=pod.status.disruption,
                since=now,
            )
            self._server.remove(pod, status=status, deleted=now if pod.deleted is None else pod.deleted)
        else:
            self._server.remove(pod)

    def _taint_of(self, node: str) -> str:
        return self._unreachable[node][1] if node in self._unreachable else ""

    def _write_readiness(self, node: Object, since: float, taint: str) -> None:
        node = self._server.patch(node, node_lifecycle.node_readiness(node.json(), since, taint), status=True)
        self._server.patch(node, node_lifecycle.node_taints(node.json(), since, taint, was=self._taint_of(node.name)))

    def _set_reachable(self, pod: Pod, *, reachable: bool) -> None:
        now = self._server.now
        self.timers.cancel(pod.key)
        self.timers.cancel((EVICTED, pod.key))
        if pod.status.phase == "Running":
            pod = self._patch_status(pod, node_lifecycle.pod_readiness(document_of(pod), now, ready=reachable))
        if pod.deleted is None:
            self._take_up(pod)
        else:
            self.stop_at(pod, max(now, pod.deleted))

    def _patch_status(self, pod: Pod, patch: Json) -> Pod:
        """Slower than an update, and right for all that is read from a status."""
        self._server.patch(pod, patch, status=True)
        return self._pods[pod.key]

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
        if RUN_FOR in pod.annotations or pod.spec.deadline_seconds is not None:
            return True
        return self._with_estimates and self._run_time(pod) < NEVER

    def _run_time(self, pod: Pod) -> float:
        """There is no telling when a pod will end that had outlasted its declared run time before the run began."""
        if (given := pod.annotations.get(RUN_FOR)) is not None:
            return sim_annotations.run_time(given)
        if not self._with_estimates:
            return NEVER
        store, started = self._server.store, pod.status.started
        declared = estimate(pod, store.get(*key) if (key := gang_key(pod)) else None, store)
        return NEVER if started is not None and started + declared < self._start else declared

    def _endings(self, pod: Pod) -> tuple[float, float]:
        """When the pod's work is done, and when its `activeDeadlineSeconds` is up."""
        started, deadline = pod.status.started, pod.spec.deadline_seconds
        if started is None:
            return NEVER, NEVER
        if pod.status.phase == "Pending":
            finish = NEVER
        elif self.progress and has_progress(pod):
            finish = self.progress.finish_time(pod)
        else:
            finish = after(started, self._run_time(pod))
        return finish, NEVER if deadline is None else after(started, deadline)

    def _exit_code(self, pod: Pod) -> int:
        return sim_annotations.exit_code(pod.annotations.get(EXIT_CODE, "0")) if RUN_FOR in pod.annotations else 0


def _running_since(now: float) -> NewStatus:
    return NewStatus(phase="Running", started=now, scheduled=_SCHEDULED, ready=True, since=now)


def _is_active(pod: Pod) -> bool:
    return bool(pod.node_name) and not pod.status.ended


def _grace_seconds(pod: Pod) -> int:
    return max(pod.spec.grace_seconds or 0, 0) if _is_active(pod) else 0
