"""The say that an extender in Volcano's protocol has in admission."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pumice.cluster.gangs import Gang
from pumice.scheduler.admission import sentence
from pumice.scheduler.extenders import volcano
from pumice.scheduler.extenders.calls import Exchange
from pumice.scheduler.extenders.kube import ExtenderError
from pumice.scheduler.extenders.volcano_hooks import VolcanoHooks
from pumice.scheduler.extenders.volcano_types import describe_job
from pumice.scheduler.scheduler import Scheduler

_TRUST_SECONDS = 10


class _Verdict(NamedTuple):
    """The extender's latest answer about one group."""

    group_uid: str
    objection: str


class VolcanoEnqueue:
    """An extender's veto in admission. `submit` takes a priority and an exchange, to run now or when it is due."""

    def __init__(
        self, scheduler: Scheduler, hooks: VolcanoHooks, submit: Callable[[int, Exchange[None]], None]
    ) -> None:
        self._scheduler, self._cluster, self._admission = scheduler, scheduler.cluster, scheduler.admission
        self._hooks = hooks
        self._extender = hooks.extender
        self._submit = submit
        self._verdicts: dict[Gang, _Verdict] = {}
        self._fresh: list[Gang] = []  # answered, and yet to be given an expiry

    def applies_to(self, gang: Gang) -> bool:
        return bool(self._extender.enqueueable_verb) and self._manages(gang)

    def objection(self, gang: Gang) -> str:
        assert gang.group is not None
        if gang not in self._verdicts or self._verdicts[gang].group_uid != gang.group.uid:
            self._verdicts[gang] = _Verdict(gang.group.uid, self._says("it has yet to answer"))
            self._ask(gang)
        return self._verdicts[gang].objection

    def admitted(self, gang: Gang) -> None:
        self._verdicts.pop(gang, None)
        self._scheduler.timers.cancel((self, gang))
        if (verb := self._extender.enqueued_verb) and self._manages(gang):
            self._hooks.tell(verb, None, {"job": describe_job(self._cluster, gang)})

    def set_expiries(self, now: float) -> None:
        fresh, self._fresh = self._fresh, []
        for gang in fresh:
            expiry = now + _TRUST_SECONDS if gang in self._verdicts else None
            self._scheduler.timers.set((self, gang), expiry, partial(self._expire, gang))

    def _expire(self, gang: Gang) -> None:
        """Asks again about a group that it turned down, and forgets a permission that was not used."""
        if gang in self._verdicts and self._verdicts[gang].objection:
            self._ask(gang)
        else:
            self._verdicts.pop(gang, None)

    def forget_all(self) -> None:
        if self._verdicts:
            self._admission.retry()
        self._verdicts.clear()
        self._fresh.clear()

    def _manages(self, gang: Gang) -> bool:
        resources = self._extender.resources
        if not resources or any(name in resources for name, _ in gang.minimum.resources):
            return True
        return any(map(self._extender.manages, gang.waiting.values()))

    def _ask(self, gang: Gang) -> None:
        self._submit(gang.job.priority if gang.job else 0, self._vote(gang))

    def _vote(self, gang: Gang) -> Exchange[None]:
        if gang.group is None or gang.job is None or self._admission.has_admitted(gang):
            self._verdicts.pop(gang, None)
            return
        extender, uid, body = self._extender, gang.group.uid, {"job": describe_job(self._cluster, gang)}
        try:
            vote = yield from volcano.ask(extender, extender.enqueueable_verb, None, body, volcano.Vote)
            objection = self._says("it does not admit the job") if vote.status < 0 else ""
        except ExtenderError as error:
            objection = "" if extender.ignorable else sentence(str(error))
        self._fresh.append(gang)
        if self._verdicts.get(gang) != (verdict := _Verdict(uid, objection)):
            self._verdicts[gang] = verdict
            if not objection:
                self._admission.retry()
            if self._cluster.gangs.get(gang.key) is gang:
                self._scheduler.updates.review(gang)

    def _says(self, clause: str) -> str:
        return sentence(str(ExtenderError(self._extender, clause)))
