"""Checks a run of a shared cluster from its events and its manifests alone."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import groupby

from tests.support.shared_clusters import LONGEST_GRACE, RESOURCES, Job
from tests.support.sharing import PRIORITIES, job_of


@dataclass(eq=False)
class Stay:
    """One pod's time on a node. `came` and `left` are positions among the events."""

    job: Job
    node: str
    start: float
    came: int
    left: float = math.inf
    stopped: float = math.inf
    freed: float = math.inf  # later than `stopped` by any grace period
    fate: str = ""


class Audit:
    def __init__(self, cluster, result, unbound_victims=()):
        """`unbound_victims` are the pods evicted in the cycle that placed them, with the time. No event shows those."""
        self.cluster, self.events = cluster, result["events"]
        self._unbound_victims = unbound_victims
        self.stays, self.stay_of, current = [], {}, {}
        for index, event in enumerate(self.events):
            job, time = cluster.jobs[job_of(event["name"])], event["time"]
            if event["type"] == "Bound":
                current[event["name"]] = Stay(job, event["node"], time, index)
                self.stays.append(current[event["name"]])
            elif stay := current.pop(event["name"], None):
                stay.left, stay.stopped, stay.fate = index, time, event["type"]
                ends = min(stay.start + (job.run_for or math.inf), cluster.nodes[stay.node].deleted)
                stay.freed = min(time + job.grace * (stay.fate == "Evicted"), ends)
                self.stay_of[index] = stay

    def no_limit_is_passed(self):
        for stay in self.stays:
            others = [each for each in self.stays if each.came < stay.came and each.freed > stay.start]
            assert self._room(stay.job, others, stay.start)[stay.node], f"{stay} overfills its node"
            assert self._is_allowed(stay.job, 1, others, stay.start, guarantees=False), f"{stay} passes a capability"
            # A nomination was made when the guarantees were as they then stood.
            if not self._is_unsettled(stay.start, lately=True):
                assert self._is_allowed(stay.job, 1, others, stay.start), f"{stay} takes what is guaranteed"

    def evictions_start_their_beneficiaries(self):
        for job, time, victims in self._decisions():
            was_evicted = any(
                job_of(name) == job.name and time <= at <= self._due(time) for name, at in self._unbound_victims
            )
            assert self._started(job, victims[0].left, time) or was_evicted or self._was_overtaken(job, time), (
                f"{victims} went for {job.name}, which did not start"
            )

    def no_victim_could_be_spared(self):
        for job, time, victims in self._decisions():
            first = victims[0].left
            started = self._started(job, first, time)
            staying = [each for each in self.stays if each.came < first and each.left > victims[-1].left]
            needed = self._lacks(job, staying, first)
            if len(started) != needed or self._is_reserving(time) or self._was_overtaken(job, time):
                continue  # it grew by several decisions, or some room was held that events do not show
            if any(each.start == time for each in victims):
                continue  # the instant had several rounds, whose nominations events do not show either
            # Whoever else starts by then may have been nominated already.
            remade = {self.events[each.came]["name"] for each in victims}
            later = [
                each
                for each in self.stays
                if each.came > first and each.start <= time + LONGEST_GRACE and each.job is not job
                if self.events[each.came]["name"] not in remade
            ]
            for victim in victims:
                if self._keeps_its_queue_within_share(victim, victims, job, needed, staying):
                    continue
                falls_whole = self._lacks(victim.job, staying, first) > 1
                spared = [each for each in victims if each is victim or (falls_whole and each.job is victim.job)]
                assert not all(self._could_start(job, needed, staying + spared + more, time) for more in ([], later)), (
                    f"{job.name} could have started beside {spared}"
                )

    def no_gang_is_left_in_part(self):
        for _, time, victims in self._decisions():
            last = victims[-1].left
            staying = [each for each in self.stays if each.came < last < each.left]
            for job in (each.job for each in victims):
                standing = sum(each.job is job for each in staying)
                assert not standing or standing + self._succeeded(job, last) >= job.minimum, f"{job.name} at {time}"

    def nothing_waits_beside_idle_room(self, at=None):
        times = {event["time"] for event in self.events} | {stay.freed for stay in self.stays} - {math.inf}
        times |= {job.arrives for job in self.cluster.jobs.values()} | {n.added for n in self.cluster.nodes.values()}
        for time in at or sorted(times):
            if self._is_unsettled(time) or self._is_reserving(time):
                continue
            present = [stay for stay in self.stays if stay.start <= time < stay.freed]
            position = sum(event["time"] <= time for event in self.events)
            for job in self.cluster.jobs.values():
                if self._waiting(job, time):
                    needed = self._lacks(job, present, position)
                    assert not self._could_start(job, needed, present, time), f"{job.name} could start at {time}"

    def _keeps_its_queue_within_share(self, victim, victims, job, needed, staying):
        """A job that also reclaims must preempt as much as leaves its queue within what it is stated to deserve."""
        reasons = {self.events[each.left]["reason"] for each in victims}
        if "Reclaimed" not in reasons or self.events[victim.left]["reason"] != "Preempted":
            return False
        holders = [each.job for each in (*staying, victim) if each.job.queue == job.queue] + [job] * needed
        deserved = self.cluster.queues[job.queue].deserved
        return any(sum(each.asks[name] for each in holders) > amount for name, amount in deserved.items())

    def _decisions(self):
        """Runs of evictions for one job at one time."""
        for (name, time), run in groupby(
            enumerate(self.events), lambda each: (self._beneficiary(each[1]), each[1]["time"])
        ):
            if name:
                yield self.cluster.jobs[name], time, [self.stay_of[index] for index, _ in run]

    def _beneficiary(self, event):
        return job_of(event["for"]["name"]) if event["type"] == "Evicted" else None

    def _started(self, job, position, time):
        return [
            each for each in self.stays if each.job is job and each.came > position and each.start <= self._due(time)
        ]

    def _due(self, time):
        """A terminating pod counts against limits, so under those a preemptor may wait for others' victims too."""
        if any(queue.capability or queue.guarantee for queue in self.cluster.queues.values()):
            while self._is_unsettled(time + LONGEST_GRACE):
                time += LONGEST_GRACE
        return time + LONGEST_GRACE

    def _was_overtaken(self, job, time):
        """Whether a node went meanwhile, or a higher priority of its own queue took room that it got by preemption."""
        changes = (each for node in self.cluster.nodes.values() for each in (node.cordoned, node.deleted))
        if any(time <= each <= time + 2 * LONGEST_GRACE for each in changes):
            return True
        reasons = {
            each["reason"] for each in self.events if (each["time"], self._beneficiary(each)) == (time, job.name)
        }
        return "Preempted" in reasons and any(
            stay.job.queue == job.queue and PRIORITIES[stay.job.priority] > PRIORITIES[job.priority]
            for stay in self.stays
            if time <= stay.start <= time + 2 * LONGEST_GRACE
        )

    def _is_unsettled(self, time, *, lately=False):
        """Whether victims are still on their way out."""
        victims = (stay for stay in self.stays if stay.fate == "Evicted")
        return any(stay.stopped <= time < stay.freed + lately for stay in victims)

    def _is_reserving(self, time):
        overdue = (job for job in self.cluster.jobs.values() if job.arrives + (job.waiting_time or math.inf) <= time)
        return any(self._waiting(job, time - 1) or self._waiting(job, time) for job in overdue)

    def _waiting(self, job, time):
        stays = [stay for stay in self.stays if stay.job is job and stay.start <= time]
        used_up = [stay for stay in stays if job.is_bare or stay.fate == "Succeeded" or stay.stopped > time]
        return job.arrives <= time and job.replicas > len(used_up)

    def _succeeded(self, job, position):
        return sum(stay.job is job and stay.fate == "Succeeded" and stay.left < position for stay in self.stays)

    def _lacks(self, job, present, position):
        """How many pods it must place at once."""
        return max(1, job.minimum - sum(stay.job is job for stay in present) - self._succeeded(job, position))

    def _could_start(self, job, count, present, time):
        return self._room(job, present, time).total() >= count and self._is_allowed(job, count, present, time)

    def _open_nodes(self, time):
        return [node for node in self.cluster.nodes.values() if node.added <= time < min(node.cordoned, node.deleted)]

    def _room(self, job, present, time):
        """For how many of its pods each node has room."""
        room = Counter()
        for node in self._open_nodes(time):
            residents = [stay.job for stay in present if stay.node == node.name]
            free = {name: node.has[name] - sum(each.asks[name] for each in residents) for name in RESOURCES}
            room[node.name] = max(0, min(free[name] // size for name, size in job.asks.items() if size))
        return room

    def _is_allowed(self, job, count, present, time, *, guarantees=True):
        cluster, holders = self.cluster, [*(stay.job for stay in present), *[job] * count]
        for resource in (name for name, size in job.asks.items() if size):
            used = Counter()
            for holder in holders:
                used.update(
                    dict.fromkeys(("root", *(q.name for q in cluster.path(holder.queue))), holder.asks[resource])
                )
            is_open = {node.name: node for node in self._open_nodes(time)}
            ceiling = sum(node.has[resource] for node in is_open.values())
            ceiling += sum(stay.job.asks[resource] for stay in present if stay.node not in is_open)
            for queue in reversed(cluster.path(job.queue)):
                if used[queue.name] > queue.capability.get(resource, math.inf):
                    return False
                siblings = [
                    each for each in cluster.queues.values() if each.parent == queue.parent and each is not queue
                ]
                idle = sum(max(0, each.guarantee.get(resource, 0) - used[each.name]) for each in siblings)
                borrows = used[queue.name] > queue.guarantee.get(resource, 0)
                if guarantees and idle and borrows and used[queue.parent] + idle > ceiling:
                    return False
                ceiling -= sum(each.guarantee.get(resource, 0) for each in siblings)
                ceiling = min(ceiling, queue.capability.get(resource, ceiling))
        return True
