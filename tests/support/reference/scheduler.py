"""Order, gangs, nominations and refused bindings."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.support.manifests import COSCHEDULING_LABEL, GROUP_ANNOTATION, TASK
from tests.support.reference.filters import feasible_nodes
from tests.support.reference.model import Node, Object, Pod, Snapshot
from tests.support.reference.scores import weighted_scores

_BACKOFF = (1, 2, 4, 8, 10)


class PendingUnit(NamedTuple):
    rank: tuple
    pods: list
    group: Object | None = None  # given when the pods must make up its minimum together


class Reference:
    """`look` takes in the objects. All that carries over is which bindings were refused, and what each gang had."""

    def __init__(self, strategy):
        self._strategy = strategy
        self._refusals = defaultdict(list)  # by UID: the nodes
        self._pauses = {}  # by UID: until when, and on which node
        self._had = {}  # by a group's name: the most that it held while ready, since its spec last changed
        self._last_seen = {}  # by a group's name: its spec, and what it held if it was ready
        self._versions = {}  # by resourceVersion, since reading is slow

    def look(self, manifests, now):
        of = defaultdict(list)
        for manifest in manifests:
            of[manifest["kind"]].append(self._read(manifest))
        self.now = now
        self.nodes = {node.name: node for node in sorted(of["Node"], key=lambda node: node.name)}
        self.pods = {pod.name: pod for pod in of["Pod"]}
        self._groups = {group.name: group for group in of["PodGroup"]}
        self._priorities = {each.name: each.manifest["value"] for each in of["PriorityClass"]}
        self._context = {each.name: each.labels for each in of["Namespace"]}, of["Service"]
        self._pauses = {uid: pause for uid, pause in self._pauses.items() if pause[0] > now}
        self._alive = [pod for pod in of["Pod"] if pod.phase not in ("Succeeded", "Failed")]
        self.placed = {pod: node for pod in self._alive if (node := pod.spec.get("nodeName") or self._kept_room(pod))}
        self._note_sizes()

    def _note_sizes(self):
        for name, (spec, held) in self._last_seen.items():
            if held:
                is_same = name in self._groups and self._groups[name].spec == spec
                self._had[name] = held | self._had.get(name, Counter()) if is_same else held
        self._last_seen = {
            name: (group.spec, self._is_ready(group, self.placed) and self._held(group))
            for name, group in self._groups.items()
        }

    def _held(self, group):
        return sum((pod.requests for pod in self._standing(group, self.placed) if pod in self.placed), Counter())

    def _has_lost_members(self, group, waiting):
        """Whether it is in part, and no choice of waiting pods would make it whole with more than it had."""
        held, had = self._held(group), self._had.get(group.name)
        if not held or self._is_ready(group, self.placed):
            return False
        for resource in {each for pod in waiting for each in pod.requests} - {"pods"} if had else ():
            lacking = self._lacking(group, self.placed)
            count = group.spec["minMember"] - len(self._standing(group, self.placed))
            others, needed = max(count - lacking.total(), 0), 0
            for pod in sorted(waiting, key=lambda pod: -pod.requests[resource]):
                if lacking[task := pod.annotations.get(TASK)]:
                    lacking[task] -= 1
                elif others:
                    others -= 1
                else:
                    continue
                needed += pod.requests[resource]
            if needed and held[resource] + needed > had[resource]:
                return False
        return True

    def refused(self, pod, node):
        self._refusals[pod.uid].append(node)
        self._pauses[pod.uid] = self.now + _BACKOFF[min(len(self._refusals[pod.uid]), len(_BACKOFF)) - 1], node

    def turns(self):
        """All that waits, in order."""
        turns, members = [], defaultdict(list)
        for pod in self._waiting(self.placed):
            if not pod.spec.get("schedulingGates") and pod.uid not in self._pauses:
                members[_group_name(pod)].append(pod)
        turns += [PendingUnit((1, -pod.priority, False, *_arrival(pod)), [pod]) for pod in members.pop(None, [])]
        for group in (self._groups[name] for name in members if name in self._groups):
            pods = sorted(members[group.name], key=lambda pod: (not pod.nominated, _member_order(pod)))
            ready = self._is_ready(group, self.placed)
            waiting = [pod for pod in self._waiting(self.placed) if _group_name(pod) == group.name]
            rank = (not self._has_lost_members(group, waiting), -self._priority(group), ready, *_arrival(group))
            turns += (
                [PendingUnit(rank + _member_order(pod), [pod]) for pod in pods]
                if ready
                else [PendingUnit(rank, pods, group)]
            )
        return sorted(turns, key=lambda turn: turn.rank)

    def attempt(self, turn):
        """The node for each pod that the turn would place, in order. Empty if it fails."""
        if turn.group is None:
            node = self.choose(turn.pods[0], self.placed)
            return {turn.pods[0]: node} if node else {}
        return self._assemble(turn.group, turn.pods) or self._assemble(turn.group, self._largest_first(turn.pods))

    def verify(self, turn, binds):
        """The first of the bindings that make a gang ready. Each must fit, beside those before it."""
        chosen = {}
        for name, node in binds:
            pod = self.pods[name]
            assert pod in turn.pods, f"{turn.group.name} was bound in part"
            assert node in self.framework(pod, self.placed | chosen)[1], f"{name} does not fit on {node}"
            chosen[pod] = node
            if self._is_ready(turn.group, self.placed | chosen):
                return chosen
        raise AssertionError(f"{turn.group.name} was bound in part")

    def framework(self, pod, placed):
        """The scores of the nodes that fit, and the names of those that still fit beside the nominated pods."""
        snapshot = Snapshot(self.nodes, placed, *self._context)
        nodes = feasible_nodes(snapshot, pod)
        nominated_ahead = defaultdict(list)
        for other in self._waiting(placed) if nodes else ():
            if other.nominated and other is not pod and self._goes_before(other, pod):
                nominated_ahead[other.nominated].append(other)
        open_names = [
            node.name
            for node in nodes
            if node.name not in nominated_ahead
            or feasible_nodes(snapshot.with_pods(nominated_ahead[node.name], node), pod, [node])
        ]
        return weighted_scores(snapshot, pod, nodes, self._strategy) if nodes else {}, open_names

    def choose(self, pod, placed):
        scores, names = self.framework(pod, placed)
        untried = [name for name in names if name not in self._refusals[pod.uid]]
        if pod.nominated in untried:
            return pod.nominated
        return max(untried or names, key=lambda name: sum(scores[name].values()), default=None)

    def _read(self, manifest):
        version = manifest["metadata"]["resourceVersion"]
        if version not in self._versions:
            self._versions[version] = {"Node": Node, "Pod": Pod}.get(manifest["kind"], Object)(manifest)
        return self._versions[version]

    def _goes_before(self, nominee, pod):
        """Jobs' priorities decide. Of equals that were nominated to one node, the older pod has the right."""
        ours, theirs = (self._job_priority(each) for each in (pod, nominee))
        if ours == theirs and pod.nominated == nominee.nominated:
            return _seniority(nominee) < _seniority(pod)
        return theirs >= ours

    def _job_priority(self, pod):
        group = self._groups.get(_group_name(pod))
        return pod.priority if group is None else self._priority(group)

    def _assemble(self, group, pods):
        chosen = {}

        def place(pod):
            if pod not in chosen and (node := self.choose(pod, self.placed | chosen)):
                chosen[pod] = node

        while not self._is_ready(group, self.placed | chosen):
            before = len(chosen)
            for pod in pods:
                if self._lacking(group, self.placed | chosen)[pod.annotations.get(TASK)]:
                    place(pod)
            for pod in pods:
                if len(self._standing(group, self.placed | chosen)) < group.spec["minMember"]:
                    place(pod)
            if len(chosen) == before:
                return {}
        return chosen

    def _largest_first(self, pods):
        def shares(pod):
            wanted = [(resource, size) for resource, size in pod.requests.items() if resource != "pods"]
            return sorted((size / (totals[resource] or 1) for resource, size in wanted), reverse=True)

        totals = sum((node.allocatable for node in self.nodes.values()), Counter())
        return sorted(pods, key=shares, reverse=True)

    def _waiting(self, placed):
        return [pod for pod in self._alive if pod not in placed and not pod.terminating]

    def _kept_room(self, pod):
        """A gang's member keeps its room while it waits to be bound again."""
        return self._pauses[pod.uid][1] if pod.uid in self._pauses and _group_name(pod) else None

    def _standing(self, group, placed):
        members = (pod for pod in self.pods.values() if _group_name(pod) == group.name)
        return [pod for pod in members if pod.phase == "Succeeded" or (pod in placed and not pod.terminating)]

    def _lacking(self, group, placed):
        wanted = Counter(group.spec.get("minTaskMember", {}))
        if not wanted or wanted.total() > group.spec["minMember"]:
            return Counter()
        return wanted - Counter(pod.annotations.get(TASK) for pod in self._standing(group, placed))

    def _is_ready(self, group, placed):
        return len(self._standing(group, placed)) >= group.spec["minMember"] and not self._lacking(group, placed)

    def _priority(self, group):
        if "volcano" in group.manifest["apiVersion"]:
            return self._priorities.get(group.spec.get("priorityClassName"), 0)
        return max(pod.priority for pod in self.pods.values() if _group_name(pod) == group.name)


def _seniority(pod):
    return pod.manifest["metadata"]["creationTimestamp"], pod.namespace, pod.manifest["metadata"]["name"]


def _group_name(pod):
    name = pod.annotations.get(GROUP_ANNOTATION) or pod.labels.get(COSCHEDULING_LABEL)
    return name and (name if pod.namespace == "default" else f"{pod.namespace}/{name}")


def _stem_and_number(obj):
    stem, digits = re.fullmatch(r"(.*?)(\d*)", obj.manifest["metadata"]["name"]).groups()
    return f"{obj.namespace}/{stem}", int(digits or 0)


def _arrival(obj):
    return obj.created, *_stem_and_number(obj)


def _member_order(pod):
    return -pod.priority, _stem_and_number(pod)[1], pod.created, pod.name
