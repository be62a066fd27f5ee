"""Holds a cluster to pumice's invariants, from the API server's documents alone. It imports nothing from pumice.

Safety is checked at each change, whatever the faults. `at_rest` and `all_done` are for after they have stopped.
"""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

LONGEST_LAG = 20  # seconds; a limit that was lowered more recently than this may be unknown to the scheduler
CARD_MEMORY = 1000
CARD_KEYS = "volcano.sh/vgpu-ids-new", "hami.io/vgpu-devices-allocated"
CARD_REQUESTS = "volcano.sh/vgpu-memory", "nvidia.com/gpumem"
_SETTLING_SECONDS = 90  # a lagging watch and the longest backoff
_SLOW_SECONDS = 600
_LATE_SECONDS = 120  # after which a terminating pod is stuck
_LOCK, _LOCK_SECONDS = "hamivgpu", 300
_EVICTION_MARK = "scheduling.pumice/evicted-with-gang"
_YUNIKORN = "yunikorn.apache.org/"
_VOLCANO_GROUP = "scheduling.volcano.sh/v1beta1"
_DECLARATIONS = "scheduling.pumice/checkpoint-interval", "scheduling.pumice/expected-run-time"
_COUNTED = "cpu", "nvidia.com/gpu"


class Violation(AssertionError):
    """A broken invariant, which the first argument names."""

    def __str__(self):
        return ": ".join(self.args)


@dataclass
class _Purpose:
    """What a job that pods were evicted for is waiting for."""

    priority: int
    queue: str | None
    victims: set = field(default_factory=set)  # the UIDs of those whose eviction has been asked for
    chosen: set = field(default_factory=set)  # those, and the ones whose eviction waits for other writes
    awaited: set = field(default_factory=set)  # those, and all that were terminating or chosen as victims then
    last_departure: float = 0


@dataclass
class _Restart:
    """A gang that is being restarted, and how many of its new pods have yet to be bound."""

    gang: str
    priority: int
    lacking: int


class Checker:
    """A copy of the documents, with what it takes to judge them."""

    KINDS = frozenset(
        {"Pod", "Node", "PodGroup", "Queue", "Job", "PersistentVolume", "PersistentVolumeClaim", "ResourceClaim"}
        | {"Reservation", "QueuePolicy"}
    )

    def __init__(self):
        self.now = 0
        self.victims = set()  # the UIDs of pods whose eviction has been asked for
        self._objects = defaultdict(dict)  # by kind and name
        self._pods, self._groups = self._objects["Pod"], self._objects["PodGroup"]
        self._limits = defaultdict(list)  # by ("Node" or "Queue", name): since when, and what
        self._born = {}  # by a pod's UID
        self._chosen = set()  # the UIDs of victims, whose eviction may not have been asked for yet
        self._engine_since = 0
        self._racks = {}
        self._purposes = {}  # by the name of the PodGroup or pod that evictions were made for
        self._refusals = {}  # by a pod's name: since when its bindings have been refused, and the last time
        self._restart = None
        self._excused = set()
        self._all_are_excused = False

    def see(self, document, *, is_gone=False, by_pumice=False):
        kind, name = document["kind"], document["metadata"]["name"]
        old = self._objects[kind].pop(name, None)
        if not is_gone:
            self._objects[kind][name] = document
        if kind == "Pod":
            self._see_pod(old, document, is_gone, by_pumice)
        elif kind == "Node":
            self._racks[name] = document["metadata"]["labels"]["rack"]
            is_closed = is_gone or document["spec"].get("unschedulable") or document["spec"].get("taints")
            amounts = _amounts(document["status"]["allocatable"])
            self.limit("Node", name, dict.fromkeys(_COUNTED, 0) | ({} if is_closed else amounts))
        elif kind == "Queue":
            self.limit("Queue", name, _amounts(document["spec"].get("capability", {})))
            self._all_are_excused |= document.get("status", {}).get("state", "Open") != "Open"
        elif kind == "Reservation":
            self._purposes.clear()  # it may have taken the room that victims left
        elif kind == "QueuePolicy":  # each rack is a flavor
            given = {each["name"]: each.get("capability", {}) for each in document["spec"].get("flavors", ())}
            for rack in "ab":
                self.limit("Flavor", f"{rack} of {name}", _amounts(given.get(rack, {})))
        elif kind == "PersistentVolume" and old and not is_gone:
            before, after = (each["spec"].get("claimRef", {}).get("name") for each in (old, document))
            _require(not before or not after or before == after, "volume", f"{name} went from {before} to {after}")

    def limit(self, kind, name, amounts):
        history = self._limits[kind, name]
        if history and any(amount < history[-1][1].get(resource, math.inf) for resource, amount in amounts.items()):
            self._all_are_excused = True
        history.append((self.now, amounts))

    def calendar(self):
        """The Reservations, the nodes, the pods, and how to tell a pod's queue."""
        objects = (list(self._objects[kind].values()) for kind in ("Reservation", "Node", "Pod"))
        return *objects, self._queue_of

    def excuse(self, pod_name):
        """Its gang may stay in part until there is room again, for a reason that pumice cannot help."""
        if pod := self._pods.get(pod_name):
            self._excused.add(_gang_of(pod))

    def at_rest(self):
        given = Counter(device for claim in self._objects["ResourceClaim"].values() for device in _devices(claim))
        _require(max(given.values(), default=0) < 2, "claim", f"a device stays with two claims: {given}")
        for gang, pods in self._gangs().items():
            if not self._all_are_excused and gang not in self._excused:
                running = sorted(_name(pod) for pod in pods if _is_running(pod))
                _require(not running or self._is_whole(gang, pods), "gang", f"{gang} stays in part, with {running}")

    def all_done(self, terminated=()):
        """Each workload fits the cluster alone, and whatever could run has been let finish. So nothing may be left."""
        left = sorted(name for name, pod in self._pods.items() if not _has_ended(pod))
        _require(not left, "progress", f"{left} never ran to an end")
        for name, job in self._objects["Job"].items():
            phase = job.get("status", {}).get("state", {}).get("phase")
            if job["apiVersion"] != "batch/v1":
                ends = ["Completed", "Failed"] + ["Terminated"] * (name in terminated)
                _require(phase in ends, "progress", f"Job {name} stays {phase}")

    def working(self):
        """The pods that can do their work, and so may finish."""
        gangs = self._gangs()
        idle = {gang for gang, pods in gangs.items() if not self._is_whole(gang, pods)}
        return [name for name, pod in self._pods.items() if _is_running(pod) and _gang_of(pod) not in idle]

    def incomplete_gangs_pods(self):
        """The pods of gangs that have too few left, and no controller to make more."""
        return [
            _name(pod)
            for gang, pods in self._gangs().items()
            if not self._is_whole(gang, pods, counts=lambda pod: pod["status"]["phase"] != "Failed")
            for pod in pods
            if not _has_ended(pod) and not pod["metadata"].get("ownerReferences")
        ]

    def eviction_sent(self, victim_uid, beneficiary):
        self.victims.add(victim_uid)
        if purpose := self._purposes.get(beneficiary):
            purpose.victims.add(victim_uid)
            purpose.awaited |= {victim_uid, *self._chosen}

    def victims_planned(self, uids):
        """Other jobs may count on their room from now on."""
        self._chosen.update(uids)

    def victim_chosen(self, uid, beneficiary, reason):
        """`beneficiary` names the PodGroup or the lone pod that is to get the room."""
        self._chosen.add(uid)
        for purpose in self._purposes.values():  # it can be chosen again only if the earlier eviction was never made
            purpose.victims.discard(uid)
            purpose.chosen.discard(uid)
        # A job may be evicted in the cycle that places it. That ends its claim, and no document shows it.
        for pod in (each for each in self._pods.values() if _uid(each) == uid):
            for name in (_name(pod), _gang_of(pod)):
                self._purposes.pop(name, None)
        if beneficiary and (pods := self._waiting_pods_of(beneficiary)):
            new = _Purpose(max(map(_priority, pods)), self._queue_of(pods[0]))
            leaving = (pod for pod in self._pods.values() if _is_leaving(pod) and not self._is_stuck(pod))
            self._purposes.setdefault(beneficiary, new).awaited |= {*self._chosen, *map(_uid, leaving)}
            self._purposes[beneficiary].chosen.add(uid)

    def pod_nominated(self, name):
        """Where no victim has to go, its binding follows at once, and may land before the nomination does."""
        if (pod := self._pods.get(name)) and not _node(pod) and self._restart and _gang_of(pod) != self._restart.gang:
            self._restart = None

    def engine_replaced(self):
        self._engine_since = self.now
        for purpose in self._purposes.values():
            purpose.chosen &= purpose.victims

    def forget_evictions(self):
        """For when a fault has rightly kept them from their purpose."""
        self._purposes.clear()

    def binding_refused(self, pod_name):
        since, last = self._refusals.get(pod_name, (self.now, self.now))
        self._refusals[pod_name] = since if self.now - last < _SETTLING_SECONDS else self.now, self.now

    def check_deadlines(self, faults_ended):
        """What must have happened by now, with nothing but the lasting faults since `faults_ended`."""
        settled = self.now - _SETTLING_SECONDS
        if faults_ended > settled:
            return
        for name, purpose in list(self._purposes.items()):
            awaited = [pod for pod in self._pods.values() if _uid(pod) in purpose.awaited]
            if any(map(self._is_stuck, awaited)):
                del self._purposes[name]  # it chooses again, and may find nobody
            elif purpose.victims and not any(self._is_going(pod) or _uid(pod) in purpose.victims for pod in awaited):
                is_excused = self._all_are_excused or name in self._excused or not self._waiting_pods_of(name)
                is_overdue = max(purpose.last_departure, self._end_of_unknown_locks()) < settled
                _require(
                    is_excused or not is_overdue, "eviction", f"the victims of {name} have gone, and it has not started"
                )
        for pod_name, (since, last) in self._refusals.items():
            gang = _gang_of(self._pods[pod_name]) if pod_name in self._pods else None
            if gang in self._groups and last > settled > since and not self._is_whole(gang, self._gangs()[gang]):
                phase = self._groups[gang].get("status", {}).get("phase")
                _require(phase != "Running", "refused binding", f"{gang} says Running, and {pod_name} is refused")
                # A gang that was evicted whole meanwhile has been released, and its new pods have their own time.
                born = (self._born[_uid(each)] for each in self._gangs()[gang] if _is_running(each))
                is_overdue = max(since, faults_ended, min(born, default=math.inf)) + 600 < settled
                _require(not is_overdue, "refused binding", f"{gang} is not released, and {pod_name} is refused")

    def restartable(self):
        """A running pod of each whole Job that would fit its nodes again, and may start on them."""
        pods = [self._pods[name] for name in self.working() if not self._all_are_excused]
        barred = {_gang_of(pod) for pod in pods if _job_of(pod) and self._may_not_borrow_its_node(pod)}
        return list(
            {_gang_of(pod): _name(pod) for pod in pods if _job_of(pod) and _gang_of(pod) not in barred}.values()
        )

    def _may_not_borrow_its_node(self, pod):
        """No seed's Reservation is much over 12 hours away, so a Job must declare something to start on its nodes."""
        declared = {
            *self._objects["Job"][_job_of(pod)]["metadata"].get("annotations", ()),
            *pod["metadata"].get("annotations", ()),
        }
        return declared.isdisjoint(_DECLARATIONS) and any(
            each.get("status", {}).get("phase") == "Confirmed"
            and _node(pod) in each["status"].get("nodes", ())
            and self._queue_of(pod) not in each["spec"].get("queues", ())
            for each in self._objects["Reservation"].values()
        )

    def expect_restart(self, pod_name):
        pod = self._pods[pod_name]
        self._restart = _Restart(_gang_of(pod), _priority(pod), self._groups[_gang_of(pod)]["spec"]["minMember"])

    def check_restart(self):
        restart, self._restart = self._restart, None
        _require(not restart or restart.lacking <= 0, "restart room", f"{restart} has not got its room back")

    def _is_going(self, pod):
        """It is terminating, or has been told that it will be evicted after its next checkpoint."""
        planned = pod["metadata"].get("annotations", {}).get("scheduling.pumice/evict-at")
        return _is_leaving(pod) or (planned is not None and self.now <= _time(planned) + _SETTLING_SECONDS)

    def _is_lost(self, pod):
        """Its queue is no longer charged for a pod that is overdue on a node which is down."""
        is_down = self._objects["Node"].get(_node(pod), {}).get("spec", {}).get("taints")
        return is_down and _is_leaving(pod) and _time(pod["metadata"]["deletionTimestamp"]) <= self.now

    def _is_stuck(self, pod):
        return _is_leaving(pod) and _time(pod["metadata"]["deletionTimestamp"]) + _LATE_SECONDS <= self.now

    def _is_slow(self, pod):
        grace = pod["spec"].get("terminationGracePeriodSeconds", 0)
        return (_time(pod["metadata"]["deletionTimestamp"]) - self.now if _is_leaving(pod) else grace) > _SLOW_SECONDS

    def _may_take_room(self, pod, purpose):
        """Room is lent while a victim is slow, and comes back only from a pod that the job can evict."""
        if _priority(pod) > purpose.priority:
            return True
        is_evictable = _priority(pod) < purpose.priority and self._queue_of(pod) == purpose.queue is not None
        slow = (each for each in self._pods.values() if _uid(each) in purpose.awaited and self._is_slow(each))
        return not is_evictable and any(_is_leaving(each) or _uid(each) in purpose.chosen for each in slow)

    def _end_of_unknown_locks(self):
        """A vGPU lock names no pod, so one that an earlier engine left is waited out."""
        locks = (node["metadata"].get("annotations", {}).get(_LOCK) for node in self._objects["Node"].values())
        taken = [time for time in map(_time, filter(None, locks)) if time <= self._engine_since]
        return max(taken, default=-math.inf) + _LOCK_SECONDS

    def _waiting_pods_of(self, name):
        pods = (pod for pod in self._pods.values() if name in (_name(pod), _gang_of(pod)))
        return [pod for pod in pods if not _node(pod) and not _is_leaving(pod) and not _has_ended(pod)]

    def _note_claim(self, pod):
        """A pod was bound or nominated. A higher priority may take room that is kept, and so may one that evicts."""
        self._purposes = {name: each for name, each in self._purposes.items() if not self._may_take_room(pod, each)}
        if (restart := self._restart) and _gang_of(pod) != restart.gang:
            self._restart = restart if _node(pod) and _priority(pod) <= restart.priority else None
        elif restart:
            restart.lacking -= bool(_node(pod))
        for name in (_name(pod), _gang_of(pod)) if _node(pod) else ():
            self._purposes.pop(name, None)

    def _see_pod(self, old, pod, is_gone, by_pumice):
        self._born.setdefault(_uid(pod), self.now)
        is_lost = is_gone or _is_leaving(pod) or pod["status"]["phase"] == "Failed"
        if is_lost and not by_pumice and old and not _is_leaving(old) and not _has_ended(old):
            self._excused.add(_gang_of(pod))
        for purpose in self._purposes.values() if is_gone else ():
            if _uid(pod) in purpose.awaited:
                purpose.last_departure = self.now
        if old and not _node(old) and (_node(pod) or _nominated(pod) not in (None, _nominated(old))):
            self._note_claim(pod)
        if not _node(pod):
            _require(not _cards(pod), "assignment", f"{_name(pod)} has cards and no node")
        elif old and not _node(old):
            self._check_binding(pod)

    def _check_binding(self, pod):
        name, node = _name(pod), _node(pod)
        holders = [each for each in self._pods.values() if _node(each) and not _has_ended(each)]
        neighbours = [each for each in holders if _node(each) == node]
        self._check_limit("Node", node, pod, neighbours)
        if queue := self._queue_of(pod):
            own = [each for each in holders if self._queue_of(each) == queue and not self._is_lost(each)]
            rack = self._racks[node]
            self._check_limit("Queue", queue, pod, own)
            on_flavor = [each for each in own if self._racks[_node(each)] == rack]
            self._check_limit("Flavor", f"{rack} of {queue.removeprefix('root.')}", pod, on_flavor)

        asked = sum(int(_requests(pod).get(resource, 0)) for resource in CARD_REQUESTS)
        _require(sum(_cards(pod).values()) == asked, "card", f"{name} asked for {asked} and has {_cards(pod)}")
        for card in _cards(pod):
            used = sum(_cards(each)[card] for each in neighbours)
            _require(card.startswith(node) and used <= CARD_MEMORY, "card", f"{name} brings {card} to {used}")

        for mount in pod["spec"].get("volumes", ()):
            if "persistentVolumeClaim" in mount:
                self._check_volume(pod, mount["persistentVolumeClaim"]["claimName"])
        for claim_name in _claims(pod):
            self._check_claim(pod, claim_name, {other for each in neighbours for other in _claims(each)})

        gang = _gang_of(pod)
        group = self._groups.get(gang)
        if gang and not group and not self._is_whole(gang, self._gangs()[gang], lambda each: not _is_leaving(each)):
            self._excused.add(gang)  # a task group starts with room held for the pods that it lacks
        if group and group["spec"].get("networkTopology", {}).get("mode") == "hard":
            self._check_rack(pod, [each for each in holders if _gang_of(each) == _gang_of(pod)])

    def _check_limit(self, kind, name, pod, holders):
        """The pod was placed after it was made, so the scheduler knew of any limit set well before that."""
        history, since = self._limits[kind, name], self._born[_uid(pod)] - LONGEST_LAG - 1
        first = max((index for index, (time, _) in enumerate(history) if time <= since), default=0)
        for resource in _COUNTED:
            if resource in _requests(pod) and history:
                most = max(amounts.get(resource, math.inf) for _, amounts in history[first:])
                used = sum(int(_requests(each).get(resource, 0)) for each in holders)
                _require(used <= most, kind.lower(), f"{_name(pod)} brings {name} to {used} {resource} of {most}")

    def _check_volume(self, pod, claim_name):
        volume_name = self._objects["PersistentVolumeClaim"][claim_name]["spec"].get("volumeName")
        _require(volume_name, "volume", f"{_name(pod)} was bound before {claim_name} had a volume")
        spec = self._objects["PersistentVolume"][volume_name]["spec"]
        _require(spec["claimRef"]["name"] == claim_name, "volume", f"{volume_name} is not {claim_name}'s")
        for term in spec.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ()):
            nodes = term["matchExpressions"][0]["values"]
            _require(_node(pod) in nodes, "volume", f"{_name(pod)} cannot reach {volume_name}")

    def _check_claim(self, pod, claim_name, in_use):
        claim = self._objects["ResourceClaim"][claim_name]
        for other in in_use - {claim_name}:
            theirs = _devices(self._objects["ResourceClaim"][other])
            _require(set(theirs).isdisjoint(_devices(claim)), "claim", f"{_name(pod)} has a device of {other}")
        users = [user["uid"] for user in claim.get("status", {}).get("reservedFor", ())]
        _require(_uid(pod) in users, "claim", f"{claim_name} is not reserved for {_name(pod)}")
        pools = {pool for pool, _ in _devices(claim)}
        _require(pools == {_node(pod)}, "claim", f"{_name(pod)} is on {_node(pod)}, and its devices on {pools}")

    def _check_rack(self, pod, members):
        # Neither a victim nor a member whose node is gone holds the others to a rack.
        # A victim that is marked is evicted by whoever leads next.
        marked = {_uid(each) for each in members if _EVICTION_MARK in each["metadata"].get("annotations", {})}
        members = [each for each in members if _uid(each) not in self.victims | marked]
        nodes = [_node(each) for each in members if _is_running(each) and _node(each) in self._objects["Node"]]
        racks = {self._racks[node] for node in nodes}
        _require(len(racks) < 2, "topology", f"{_name(pod)} spreads its gang over {sorted(racks)}")

    def _queue_of(self, pod):
        metadata, group = pod["metadata"], self._groups.get(_gang_of(pod))
        if queue := metadata.get("labels", {}).get("queue"):
            return queue
        if group and group["apiVersion"] == _VOLCANO_GROUP:
            return group["spec"].get("queue")
        return None if _gang_of(pod) else metadata.get("annotations", {}).get("scheduling.volcano.sh/queue-name")

    def _gangs(self):
        gangs = defaultdict(list)
        for pod in self._pods.values():
            if gang := _gang_of(pod):
                gangs[gang].append(pod)
        return gangs

    def _is_whole(self, gang, pods, counts=lambda pod: _is_running(pod) or pod["status"]["phase"] == "Succeeded"):
        standing = list(filter(counts, pods))
        if gang not in self._groups:
            task_groups = json.loads(pods[0]["metadata"]["annotations"].get(_YUNIKORN + "task-groups", "[]"))
            return len(standing) >= sum(each["minMember"] for each in task_groups)
        spec = self._groups[gang]["spec"]
        for policy in spec.get("subGroupPolicy", ()):
            sizes = Counter(pod["metadata"]["labels"][policy["matchLabelKeys"][0]] for pod in standing)
            if sum(size >= policy["subGroupSize"] for size in sizes.values()) < policy["minSubGroups"]:
                return False
        return len(standing) >= (
            spec["minMember"] if "minMember" in spec else spec["schedulingPolicy"]["gang"]["minCount"]
        )


def _require(condition, invariant, complaint):
    if not condition:
        raise Violation(invariant, complaint)


def _time(text):
    return datetime.fromisoformat(text).timestamp()


def _name(document):
    return document["metadata"]["name"]


def _uid(document):
    return document["metadata"]["uid"]


def _priority(pod):
    return pod["spec"].get("priority", 0)


def _nominated(pod):
    return pod["status"].get("nominatedNodeName")


def _job_of(pod):
    return next((each["name"] for each in pod["metadata"].get("ownerReferences", ()) if each["kind"] == "Job"), None)


def _node(pod):
    return pod["spec"].get("nodeName")


def _has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def _is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def _is_running(pod):
    return bool(_node(pod)) and not _has_ended(pod) and not _is_leaving(pod)


def _gang_of(pod):
    labels, annotations = pod["metadata"].get("labels", {}), pod["metadata"].get("annotations", {})
    return (
        pod["spec"].get("schedulingGroup", {}).get("podGroupName")
        or annotations.get("scheduling.k8s.io/group-name")
        or labels.get("scheduling.x-k8s.io/pod-group")
        or (labels["applicationId"] if _YUNIKORN + "task-groups" in annotations else None)
    )


def _requests(pod):
    return pod["spec"]["containers"][0]["resources"]["requests"]


def _amounts(quantities):
    return {resource: int(quantities[resource]) for resource in _COUNTED if resource in quantities}


def _cards(pod):
    """The memory that it has of each card."""
    annotations, memory = pod["metadata"].get("annotations", {}), Counter()
    for key in CARD_KEYS:
        for share in filter(None, annotations.get(key, "").replace(";", ":").split(":")):
            card, _, size, _ = share.split(",")
            memory[card] += int(size)
    return memory


def _claims(pod):
    entries = *pod["spec"].get("resourceClaims", ()), *pod["status"].get("resourceClaimStatuses", ())
    return [entry["resourceClaimName"] for entry in entries if "resourceClaimName" in entry]


def _devices(claim):
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return [(result["pool"], result["device"]) for result in results]
