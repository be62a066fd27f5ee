"""Why each turn that failed is waiting, as its pods are told.

Autoscalers add nodes for pods that lack nodes. So a pod is said to lack them only if its limits have room for it after
all that wait before it: more nodes would not start the rest.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pumice.api.pod import Pod
from pumice.api.quantity import Amounts, spell
from pumice.cluster.gangs import Gang
from pumice.cluster.jobs import Job
from pumice.cluster.queues import Account
from pumice.plugins.custom.adapters import failure_among
from pumice.scheduler.backlog import Line, Turn
from pumice.scheduler.explanation import explain_gang, held_for, held_quota, queue_objection, why_no_domain, why_no_node
from pumice.scheduler.scheduler import Scheduler


class Cause(NamedTuple):
    kind: str  # "nodes", "queue" or "error"
    message: str
    short_form: str = ""  # for a gang's group, if it has one of its own


class Causes:
    """The answers for one report."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._of_line: dict[Line, Cause] = {}
        self._beyond: dict[str, Cause] = {}  # by the UID of a turn's pod

    def untold_turns(self) -> list[Turn]:
        backlog = self._scheduler.backlog
        untold, backlog.untold = backlog.untold, {}
        turns = {
            turn: None
            for line, newcomers in untold.items()
            for turn in (line if newcomers is None else newcomers)
            if turn.line is line
        }
        if limited := {account for turn in turns for account in _limited(turn.job)}:
            lines = (line for line in backlog.failed if not limited.isdisjoint(_limited(line.head().job)))
            sharing = sorted((turn for line in lines for turn in line), key=lambda turn: turn.rank)
            self._spend_headroom(sharing)
            turns |= dict.fromkeys(sharing)
        return list(turns)

    def of_gang(self, turn: Turn) -> Cause:
        return self._beyond.get(turn.pods[0].uid) or self._shared(turn)

    def of_single(self, turn: Turn) -> Iterator[tuple[Pod, Cause]]:
        shared = self._shared(turn)
        for pod in self._scheduler.filing.pods_of(turn):
            yield pod, self._beyond.get(pod.uid) or shared

    def _shared(self, turn: Turn) -> Cause:
        assert turn.line is not None
        chooser = self._scheduler.chooser
        if any(hold and hold.turn is turn for hold in (chooser.hold, chooser.quota_holds.get(turn.job.queue))):
            return self._find(turn)  # what is held for it keeps the rest of its line out
        if turn.line not in self._of_line:
            self._of_line[turn.line] = self._find(turn)
        return self._of_line[turn.line]

    def _find(self, turn: Turn) -> Cause:
        scheduler, first = self._scheduler, turn.pods[0]
        if failure := failure_among(turn.line.needs if turn.line else ()):
            return Cause("error", failure)
        if promise := scheduler.cluster.promises.by_uid.get(first.uid):
            where = "its nodes" if isinstance(turn.owner, Gang) else f"node {promise.node}"
            leaving = "end" if promise.is_reservation else "terminate"
            return Cause("nodes", f"Room is kept for it on {where}, where it waits for pods to {leaving}.")
        if isinstance(turn.owner, Gang):
            explanation = explain_gang(scheduler, turn.owner)
            kind = "queue" if "queue" in explanation.blocked_by else "nodes"
            return Cause(kind, explanation.message, explanation.short_form)
        asker = scheduler.asker(turn)
        if message := queue_objection(asker) or held_quota(scheduler.chooser, asker):
            return Cause("queue", message)
        if turn.gang and turn.gang.layout and (message := why_no_domain(scheduler.chooser, turn.gang, turn.pods)):
            return Cause("nodes", message)
        return Cause("nodes", why_no_node(scheduler.chooser, first) + held_for(scheduler.chooser, turn.owner))

    def _spend_headroom(self, turns: list[Turn]) -> None:
        ahead: defaultdict[Account, Counter[str]] = defaultdict(Counter)
        promised = self._scheduler.cluster.promises.by_uid
        for turn in turns:
            promise = promised.get(turn.pods[0].uid)
            if self._shared(turn).kind != "nodes" or (promise is not None and promise.accounts):
                continue
            amounts = self._scheduler.asker(turn).amounts
            for pod in turn.pods[:1] if isinstance(turn.owner, Gang) else self._scheduler.filing.pods_of(turn):
                if cause := _beyond_headroom(turn.job, amounts, ahead):
                    self._beyond[pod.uid] = cause
                else:
                    for account in _limited(turn.job):
                        ahead[account].update(dict(amounts))


def _limited(job: Job) -> list[Account]:
    return [account for account in job.all_accounts() if account.limit] if job.queue.is_bounded or job.accounts else []


def _beyond_headroom(job: Job, amounts: Amounts, ahead: dict[Account, Counter[str]]) -> Cause | None:
    for account in _limited(job):
        for name, amount in amounts:
            limit = account.limit.get(name)
            held = account.held(name) + account.elsewhere.get(name, 0)
            if limit is not None and held + ahead[account][name] + amount > limit:
                limited_to = f"{spell(name, limit)} {name}"
                return Cause("queue", f"The pods that wait before it would bring {account.title} to its {limited_to}.")
    return None
