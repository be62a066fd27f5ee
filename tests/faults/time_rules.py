"""Holds time limits, budgets and accounts to their rules, from the API server's documents alone.

It imports nothing from pumice. The seeds' only such policy is that of `root`, so it binds every pod.
"""

import math
from dataclasses import dataclass
from datetime import datetime

_SETTLING_SECONDS = 150  # a lagging watch, the longest backoff, and the pause after a refused eviction
_LAG_SECONDS = 21
_QUEUEING_SECONDS = 3  # between a decision and its first request, and a `startTime` that is rounded down


@dataclass
class _Life:
    """What is known of one pod."""

    name: str
    job: str
    owner: str | None  # the name of its Volcano Job
    requests: dict
    born: float
    is_in_task_group: bool
    sent: float = math.inf  # when its binding was first asked for
    bound: float = math.inf
    started: float = math.inf  # later than that, if its node was down
    stopped: float = math.inf
    ended: float = math.inf
    run_began: float = math.inf  # of its job
    is_warned: bool = False
    is_owed: bool = False  # it was nominated, or its job has evicted others

    def seconds(self, resource, start, end):
        """`resource` is a name without its vendor."""
        amounts = (int(amount) for name, amount in self.requests.items() if name.rpartition("/")[2] == resource)
        return sum(amounts) * max(0, end - start)


class TimeRules:
    """`complaints` gathers what is wrong. `gang_of` names the gang of a pod's document."""

    KINDS = frozenset({"Pod", "QueuePolicy", "ClusterUsageRecord"})

    def __init__(self, gang_of):
        self.complaints = []
        self.faults_ended = math.inf
        self.stopped_jobs = set()  # the names of the Jobs that met their limit
        self._gang_of = gang_of
        self._lives = {}  # by UID
        self._owed = set()
        self._limit = self._budget = math.inf  # in seconds, and in CPU-seconds
        self._lifted = math.inf
        self._saved = []  # when each figure of the budget was stored, and the figure
        self._records = {}
        self._may_restart = False

    def see(self, document, now, *, is_gone):
        if document["kind"] == "Pod":
            self._see_pod(document, now, is_gone)
        elif document["kind"] == "ClusterUsageRecord":
            self._see_record(document)
        elif document["metadata"]["name"] == "root":
            self._see_policy(document, now, is_gone)

    def binding_sent(self, uid, now):
        self._lives[uid].sent = min(self._lives[uid].sent, now)

    def room_made_for(self, name):
        self._owed.add(name)

    def termination_in_doubt(self):
        self._may_restart = True

    def termination_sent(self, job, now):
        if job not in self.stopped_jobs:
            self.stopped_jobs.add(job)
            lives = [each for each in self._lives.values() if each.owner == job]
            self._check_stop(job, [each for each in lives if each.stopped >= now - 2 * _LAG_SECONDS], now)

    def eviction_sent(self, uid, now):
        self._check_stop(self._lives[uid].name, [self._lives[uid]], now)

    def _check_stop(self, name, lives, now):
        began = min((each.run_began for each in lives), default=math.inf)
        if now < began + self._limit - _QUEUEING_SECONDS < math.inf:
            self._complain("time limit", f"{name} is stopped {now - began:.0f} s after it started")
        was_in_calm = now - self._limit / 4 > self.faults_ended + _SETTLING_SECONDS
        if was_in_calm and (unwarned := [each.name for each in lives if each.bound < now - 1 and not each.is_warned]):
            self._complain("time limit", f"{unwarned} had no warning")

    def check_deadlines(self, now):
        """Nothing will change before then."""
        for life in self._lives.values() if now < self._lifted else ():
            due = max(life.started + self._limit, self.faults_ended + _SETTLING_SECONDS + self._limit / 4)
            if life.stopped == math.inf and now > due + 1:
                self._complain("time limit", f"{life.name} runs on past its limit")

    def _see_pod(self, pod, now, is_gone):
        metadata = pod["metadata"]
        if (life := self._lives.get(metadata["uid"])) is None:
            owner = next((each["name"] for each in metadata.get("ownerReferences", ()) if each["kind"] == "Job"), None)
            gang, requests = self._gang_of(pod), pod["spec"]["containers"][0]["resources"]["requests"]
            is_in_task_group = "yunikorn.apache.org/task-groups" in metadata.get("annotations", ())
            life = self._lives[metadata["uid"]] = _Life(
                metadata["name"], gang or metadata["name"], owner, requests, now, is_in_task_group
            )
        life.is_warned |= "scheduling.pumice/time-limit-at" in metadata.get("annotations", ())
        life.is_owed |= bool(pod["status"].get("nominatedNodeName"))
        if pod["spec"].get("nodeName") and life.bound == math.inf:
            self._bound(life, now)
        if pod["status"]["phase"] == "Running":
            life.started = min(life.started, now)
        if is_gone or pod["status"]["phase"] in ("Succeeded", "Failed"):
            life.ended = min(life.ended, now)
        if "deletionTimestamp" in metadata or life.ended <= now:
            life.stopped = min(life.stopped, now)

    def _bound(self, life, now):
        mates = [each for each in self._lives.values() if each.job == life.job and each.sent < math.inf]
        life.bound = now
        life.run_began = min(min(each.sent, each.run_began) for each in [life, *mates] if each.stopped >= life.born)
        is_calm = now > self.faults_ended + _SETTLING_SECONDS
        if is_calm and life.owner and life.owner in self.stopped_jobs and not self._may_restart:
            self._complain("time limit", f"Job {life.owner} runs again after its limit")
        # Even a process that has just started knows of the last stored figure, and of all that running pods have used.
        decided = now - _QUEUEING_SECONDS if is_calm else life.born - _LAG_SECONDS
        running = (each for each in self._lives.values() if each.stopped > now)
        stored = (figure for time, figure in self._saved if time <= decided)
        known = max([sum(each.seconds("cpu", each.started + 1, decided) for each in running), *stored])
        has_run = any(each.bound < math.inf for each in mates if each is not life)
        is_excepted = has_run or life.is_owed or {life.name, life.job} & self._owed
        if known >= self._budget and now < self._lifted and not is_excepted:
            self._complain("budget", f"{life.name} starts, and {known:.0f} of {self._budget:.0f} CPU-seconds are spent")

    def _see_policy(self, policy, now, is_gone):
        spec = policy["spec"]
        self._lifted = now if is_gone else math.inf
        self._limit = float(spec.get("maxRunTime", "infs").removesuffix("s"))
        self._budget = spec.get("budget", {}).get("hours", math.inf) * 3600
        if status := policy.get("status", {}).get("budget"):
            self._saved.append((now, status["usedHours"] * 3600))
            self._check_sum("budget", "cpu", status["usedHours"] * 3600, -math.inf, _time(status["asOf"]))

    def _see_record(self, record):
        self._records[record["metadata"]["name"]] = spec = record["spec"]
        rows = [row for each in self._records.values() for row in each.get("use", ())]
        allocated = sum(row.get("allocated", 0) for row in rows)
        self._check_sum("accounts", "gpu", allocated, _time(spec["began"]), _time(spec["until"]))

    def _check_sum(self, rule, resource, counted, since, until):
        """All of the time of the pods that still run, and no second twice."""
        lives = self._lives.values()
        running = (each for each in lives if each.stopped > until + _SETTLING_SECONDS)
        least = sum(each.seconds(resource, max(since, each.started + _LAG_SECONDS), until) for each in running)
        most = sum(
            each.seconds(resource, each.sent - _QUEUEING_SECONDS, min(self._heard(each.ended), until)) for each in lives
        )
        if rule == "budget":  # which also counts room that is held while a fault keeps the binding from being asked for
            calm = min(until, self.faults_ended + _SETTLING_SECONDS)
            most += sum(each.seconds(resource, each.born, min(each.sent, calm)) for each in lives)
            # And the placeholder that a new leader makes for a member that has ended, while its application lasts.
            for each in (each for each in lives if each.is_in_task_group):
                last = max(mate.ended for mate in lives if mate.job == each.job)
                most += each.seconds(resource, self._heard(each.ended), min(self._heard(last), until))
        if not least - 0.1 <= counted <= most + 0.1:
            self._complain(rule, f"{counted:.0f} seconds of {resource} are counted, of {least:.0f} to {most:.0f}")

    def _heard(self, time):
        """By when pumice knows. Until the faults end, one outage of a watch may follow another."""
        return max(time, self.faults_ended) + _LAG_SECONDS

    def _complain(self, rule, complaint):
        self.complaints.append((rule, complaint))


def _time(text):
    return datetime.fromisoformat(text).timestamp()
