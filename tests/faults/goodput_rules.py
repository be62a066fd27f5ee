"""The checker, with the rules for moves and broken gangs. It imports nothing from pumice either.

That the job for which pods were moved then starts is required as after any eviction.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.faults.checker import (
    _SETTLING_SECONDS,
    LONGEST_LAG,
    Checker,
    _gang_of,
    _has_ended,
    _is_leaving,
    _is_running,
    _job_of,
    _name,
    _node,
    _priority,
    _requests,
    _require,
    _uid,
)

_BROKEN_SECONDS = 600
_CONSTRAINTS = {"affinity", "topologySpreadConstraints", "resourceClaims", "schedulingGates", "nodeSelector"}


@dataclass
class _Move:
    """One pod that was chosen to be moved."""

    name: str
    owner: str
    gone: float = math.inf
    successor: str | None = None  # its UID


class GoodputChecker(Checker):
    """`has_goodput` and `holds_room` say what the present configuration does."""

    has_goodput = holds_room = False

    def __init__(self):
        super().__init__()
        self._moves = {}  # by the old pod's UID, until its successor is bound
        self._moved = set()  # the UIDs of the successors that were bound
        self._whole_at = {}  # by gang: when it last ceased to be whole, or was first seen
        self._last_change = 0  # to a pod's room or to a limit

    def victim_chosen(self, uid, beneficiary, reason):
        super().victim_chosen(uid, beneficiary, reason)
        # A successor that is evicted itself had started, though its binding may never be made.
        self._moves = {old: move for old, move in self._moves.items() if uid not in (old, move.successor)}
        for pod in (each for each in self._pods.values() if _uid(each) == uid):
            if reason == "Moved":
                self._check_move(pod, self._waiting_pods_of(beneficiary))
                self._moves[uid] = _Move(_name(pod), _owner(pod))
            elif reason == "GangBroken":
                self._check_release(_gang_of(pod), beneficiary)

    def engine_replaced(self):
        """A move whose eviction was never made dies with the engine."""
        super().engine_replaced()
        staying = {_uid(pod) for pod in self._pods.values() if not _is_leaving(pod)}
        self._moves = {uid: move for uid, move in self._moves.items() if uid not in staying}

    def forget_evictions(self):
        super().forget_evictions()
        self._moves.clear()

    def limit(self, kind, name, amounts):
        if not self._limits[kind, name] or self._limits[kind, name][-1][1] != amounts:
            self._last_change = self.now
        super().limit(kind, name, amounts)

    def check_deadlines(self, faults_ended):
        super().check_deadlines(faults_ended)
        settled = self.now - _SETTLING_SECONDS
        if faults_ended > settled or self._objects["Reservation"] or self._objects["QueuePolicy"]:
            return
        is_clearing = any(map(_is_leaving, self._pods.values()))
        for move in self._moves.values() if not self._all_are_excused and not is_clearing else ():
            is_overdue = max(move.gone, self._last_change, self._end_of_unknown_locks()) < settled
            _require(not is_overdue, "move", f"{move.name} was moved, and has not started again")
        is_calm = max(faults_ended, self._engine_since, self._last_change) + _BROKEN_SECONDS < settled
        if self.has_goodput and is_calm and not is_clearing and not self._refusals:
            self._check_broken_gangs()

    def _see_pod(self, old, pod, is_gone, by_pumice):
        uid, gang = _uid(pod), _gang_of(pod)
        if is_gone or old is None or (_node(old), _has_ended(old)) != (_node(pod), _has_ended(pod)):
            self._last_change = self.now
        if gang and old and _is_running(old):
            before = [old, *(each for each in self._gangs()[gang] if _uid(each) != uid)]
            if (is_gone or not _is_running(pod)) and self._is_whole(gang, before):
                self._whole_at[gang] = self.now
        self._whole_at.setdefault(gang, self.now)
        if old is None and (vacant := [m for m in self._moves.values() if m.owner == _owner(pod) and not m.successor]):
            min(vacant, key=lambda move: move.name != _name(pod)).successor = uid
        if is_gone and uid in self._moves:
            self._moves[uid].gone = self.now
        if is_gone or _node(pod):
            replaced = [each for each, move in self._moves.items() if move.successor == uid]
            self._moved.update(self._moves.pop(each).successor for each in replaced)
        super()._see_pod(old, pod, is_gone, by_pumice)

    def _check_move(self, pod, waiting):
        name, job = _name(pod), self._objects["Job"].get(_job_of(pod), pod)
        notes = job["metadata"].get("annotations", {}) | pod["metadata"].get("annotations", {})
        by_default = "true" if "scheduling.pumice/checkpoint-interval" in notes else "false"
        is_movable = notes.get("scheduling.pumice/movable", by_default) == "true" and _owner(pod)
        _require(is_movable, "move", f"{name} is moved, and is not movable")
        _require(_uid(pod) not in self._moved, "moved again", f"{name} is moved, as was the pod that it replaced")
        for each in waiting:
            _require(_priority(pod) <= _priority(each), "move", f"{name} is moved for a lower priority")

    def _check_release(self, gang, beneficiary):
        """Gangs that block each other may be released sooner."""
        gangs = self._gangs()
        if beneficiary not in gangs or not any(map(_node, gangs[beneficiary])):
            seconds = self.now - self._whole_at[gang]
            is_early = seconds < _BROKEN_SECONDS - LONGEST_LAG
            _require(not is_early, "early release", f"{gang} is released for {beneficiary} after {seconds:.0f} s")

    def _check_broken_gangs(self):
        """With holds, room may be kept for a third job, which no document shows."""
        if any(each.get("status", {}).get("state", "Open") != "Open" for each in self._objects["Queue"].values()):
            return
        gangs, waiting = self._gangs(), defaultdict(list)
        for pod in self._pods.values():
            if not _node(pod) and not _has_ended(pod):
                waiting[_gang_of(pod) or _name(pod)].append(pod)
        for gang in waiting.keys() & gangs.keys() & self._groups.keys():
            pods = gangs[gang]
            could_be_whole = self._is_whole(gang, pods, lambda pod: pod["status"]["phase"] != "Failed")
            is_gated = any(each["spec"].get("schedulingGates") for each in pods)
            if could_be_whole and not is_gated and any(map(_is_running, pods)) and not self._is_whole(gang, pods):
                for name in sorted(waiting.keys() - {gang}) if len(waiting) == 2 or not self.holds_room else ():
                    could_start = self._would_start(waiting[name], gang)
                    _require(not could_start, "broken gang", f"{gang} keeps the nodes on which {name} could start")

    def _would_start(self, pods, without):
        """By arithmetic on CPUs. It says no of work that asks for anything else."""
        first, gang = pods[0], _gang_of(pods[0])
        has_volume = any("persistentVolumeClaim" in each for each in first["spec"].get("volumes", ()))
        is_constrained = any(map(first["spec"].get, _CONSTRAINTS)) or _requests(first).keys() != {"cpu"}
        has_topology = gang in self._groups and "networkTopology" in self._groups[gang]["spec"]
        if has_volume or is_constrained or has_topology:
            return False
        on_node, in_queue, cpu, queue = Counter(), Counter(), int(_requests(first)["cpu"]), self._queue_of(first)
        for each in filter(_is_running, self._pods.values()):
            if _gang_of(each) != without:
                on_node[_node(each)] += int(_requests(each)["cpu"])
                in_queue[self._queue_of(each)] += int(_requests(each)["cpu"])
        most = {key: history[-1][1].get("cpu", 1000) for key, history in self._limits.items() if history}
        slots = sum(max(0, most["Node", node] - on_node[node]) // cpu for node in self._objects["Node"])
        count = min(slots, (most.get(("Queue", queue), 1000) - in_queue[queue]) // cpu, len(pods))
        starting = set(map(_uid, pods[: int(count)])) if count > 0 else set()

        def stands(pod):
            return _uid(pod) in starting or _is_running(pod) or pod["status"]["phase"] == "Succeeded"

        return bool(starting) and (not gang or self._is_whole(gang, self._gangs()[gang], stands))


def _owner(pod):
    return next((each["name"] for each in pod["metadata"].get("ownerReferences", ())), None)
