"""Plays the members of a recording: each pod that goes is followed by the member's next run, or by the same again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from uuid import NAMESPACE_OID, uuid5

import msgspec
from msgspec.structs import replace

from pumice.api.decoding import decode
from pumice.api.effects import Create
from pumice.api.kinds import NAMESPACE, POD
from pumice.api.pod import Pod
from pumice.sim.clock import NEVER, after
from pumice.sim.cluster.server import ApiServer
from pumice.sim.input.annotations import DELETE_AT, FOREVER, RUN_FOR, run_time, seconds
from pumice.sim.input.recorded import Member, Recorded, Run, member_key

_NOTICE_SECONDS = 120  # for which a cluster may keep the pods of a node that it has lost
# A replay has no delays, so it stops a run a little sooner than the cluster did.
_NEARLY, _SLACK_SECONDS = 0.9, 2


@dataclass(slots=True)
class _Position:
    """How far a member has come."""

    run: int = 0
    saved: float = 0  # seconds of that run's work, from attempts that only the replay stopped


class Replay:
    """Knows which run each member has come to. `submit` adds a pod at a given time."""

    def __init__(self, recorded: Recorded, server: ApiServer, submit: Callable[[Pod, float], None]) -> None:
        self._recorded, self._server, self._submit = recorded, server, submit
        self._start = server.now
        self._positions: defaultdict[Hashable, _Position] = defaultdict(_Position)  # by the member's key
        self._keys: dict[str, Hashable] = {}  # of the members, by the UIDs of the later pods that were made here

    def with_ending(self, effect: Create) -> Create:
        """A pod that a recorded Job makes ends as its run did."""
        metadata = effect.manifest["metadata"]
        owners = (each["uid"] for each in metadata.get("ownerReferences", ()))
        if effect.kind is not POD or not (job := next(filter(self._recorded.job_uids.__contains__, owners), None)):
            return effect
        spec, ending = effect.manifest["spec"], {RUN_FOR: FOREVER}
        if member := self._recorded.members.get(key := member_key(job, metadata["name"], metadata["annotations"])):
            at, last = self._positions[key], len(member.runs) - 1
            while at.run < last and self._deletion(member.runs[at.run]) <= self._server.now:
                at.run, at.saved = min(member.runs[at.run].ends_as + 1, last), 0
            run = member.runs[at.run]
            ending = run.ending_after(at.saved)
            spec = spec | {"terminationGracePeriodSeconds": run.pod.spec.grace_seconds or 0}
        metadata = metadata | {"annotations": metadata["annotations"] | ending}
        return replace(effect, manifest=effect.manifest | {"metadata": metadata, "spec": spec})

    def pod_gone(self, pod: Pod) -> None:
        owner = pod.controller
        if owner is not None and owner.uid in self._recorded.job_uids:
            key = member_key(owner.uid, pod.name, pod.annotations)
        else:
            key = self._keys.pop(pod.uid, pod.uid)
        if (member := self._recorded.members.get(key)) is None or RUN_FOR not in pod.annotations:
            return
        at = self._positions[key]
        last, following = member.runs[at.run], self._following(member, at, pod)
        if following is None:
            at.saved += last.saved_in(max(0, self._ran(pod) - (pod.spec.grace_seconds or 0) * bool(pod.deleted)))
        else:
            at.run, at.saved = min(following, len(member.runs) - 1), 0
        goes_on = _may_return(pod) if following is None else following < len(member.runs)
        if goes_on and not member.is_of_job and self._server.store.get(NAMESPACE, pod.namespace) is not None:
            self._start_run(key, last, member.runs[at.run], pod)

    def _following(self, member: Member, at: _Position, pod: Pod) -> int | None:
        """The position of the next run. None if only the replay stopped this one, which is then to be done again."""
        run, ran = member.runs[at.run], self._ran(pod)
        is_done = pod.status.ended or ran >= run_time(pod.annotations[RUN_FOR])
        if is_done or self._deletion(run) <= self._server.now + (_NOTICE_SECONDS if pod.node_name else 0):
            return run.ends_as + 1
        was_stopped_too = at.saved + ran >= _NEARLY * run.lasted - _SLACK_SECONDS
        return at.run + 1 if was_stopped_too and at.run + 1 < len(member.runs) else None

    def _ran(self, pod: Pod) -> float:
        return -NEVER if pod.status.started is None else after(self._server.now, -pod.status.started)

    def _deletion(self, run: Run) -> float:
        return after(self._start, seconds(run.ending[DELETE_AT])) if DELETE_AT in run.ending else NEVER

    def _start_run(self, key: Hashable, last: Run, run: Run, gone: Pod) -> None:
        now = self._server.now
        if run is last:
            time = now
        elif last.is_cut_short:  # after as long as its controller took
            time = after(now, max(0, run.arrival - last.deletion - (last.pod.spec.grace_seconds or 0)))
        else:
            time = max(now, after(self._start, run.arrival))
        document = run.document(self._positions[key].saved).json()
        document.pop("status", None)
        document["spec"].pop("nodeName", None)
        document["metadata"]["uid"] = uid = str(uuid5(NAMESPACE_OID, gone.uid))
        self._keys[uid] = key
        self._submit(replace(decode(POD, msgspec.json.encode(document)), created=time // 1), time)


def _may_return(pod: Pod) -> bool:
    """A pod that belongs to one node goes with it."""
    return bool(pod.node_name) and not any(owner.kind in ("DaemonSet", "Node") for owner in pod.owners)
