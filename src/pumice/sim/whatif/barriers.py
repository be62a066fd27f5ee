"""The settings that may keep some running pods from being evicted for a job, each with the change that lifts it.

These are guesses. Only dry runs tell which of them are in the way: see `no_eviction`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pumice.api import kai, kinds
from pumice.api.objects import Object
from pumice.cluster.gangs import Placement
from pumice.cluster.queues import Queue
from pumice.plugins.preemption.budgets import Budgets
from pumice.plugins.yunikorn.registry import applications_of
from pumice.scheduler.preemption.evicted_with import is_essential
from pumice.scheduler.scheduler import Scheduler
from pumice.sim.whatif import reconfiguring
from pumice.sim.whatif.changes import AllowDisruptions, AllowPreemption, Change, Configure, Mark, SetField
from pumice.sim.whatif.dry_run import LONGEST_PREEMPTION_DELAY
from pumice.sim.whatif.waiting_job import WaitingJob

PREEMPTABLE, _COOLDOWN = "volcano.sh/preemptable", "volcano.sh/cooldown-time"


class Barrier(NamedTuple):
    """A setting that forbids an eviction."""

    reason: str  # a clause that names the setting
    change: Change
    is_advisable: bool = True


def some_pods(keys: Sequence[str]) -> str:
    return keys[0] + (f" and {len(keys) - 1:,} more" if len(keys) > 1 else "")


class Barriers:
    """Those that stand between one job and its possible victims."""

    def __init__(self, scheduler: Scheduler, waiting: WaitingJob) -> None:
        self._scheduler, self._waiting = scheduler, waiting
        self._cluster, self._queue = scheduler.cluster, waiting.job.queue

    def settings(self, victims: Sequence[Placement]) -> list[Barrier]:
        """Of the configuration, of queues and of the job itself."""
        queues = dict.fromkeys(each.job.queue for each in victims if each.job)
        lenders = sorted(each for each in queues if each is not self._queue)
        spelling, preempts = self._scheduler.shares.name, self._queue in queues
        if self._cluster.applications is not None:
            found = self._of_yunikorn(lenders)
        elif spelling == "kueue":
            found = self._of_kueue(victims, lenders, preempts=preempts)
        elif spelling == "kai":
            found = self._of_kai(lenders, preempts=preempts)
        else:
            found = self._of_volcano(victims, lenders)
        return [*self._of_the_job(), *found] if victims else []

    def protections(self, victims: Sequence[Placement]) -> list[Barrier]:
        """Of the victims themselves."""
        found: list[Barrier] = []
        for protection in (each for each in self._scheduler.preemptor.protections if not each.is_idle()):
            if protection.name == "pdb":
                found += self._of_budgets(victims)
                continue
            protected = [each for each in victims if protection.protects(each, self._cluster.now)]
            if not (keys := tuple(sorted(each.pod.key for each in protected))):
                continue
            pods = some_pods(keys)
            if protection.name == "preemptable":
                found.append(Barrier(f'{PREEMPTABLE}: "false" protects {pods}', Mark("Pod", keys, PREEMPTABLE, "true")))
            elif protection.name == "cdp":
                found.append(Barrier(f"{_COOLDOWN} still protects {pods}", Mark("Pod", keys, _COOLDOWN, "0s")))
            elif protection.name == reconfiguring.CONFORMANCE:
                reason = f"conformance protects pods in kube-system and those of a system- priority class: {pods}"
                found.append(Barrier(reason, Configure(reconfiguring.CONFORMANCE, False), is_advisable=False))
            elif protection.name == "preemptibility":
                found += self._not_preemptible(protected)
        return found

    def _of_the_job(self) -> Iterator[Barrier]:
        pod, job = self._waiting.pods[0], self._waiting.job
        if not pod.spec.may_preempt or not job.may_preempt:
            name = pod.spec.priority_class if job.may_preempt else ""
            whose = f"its PriorityClass {name}" if name else "it"
            yield Barrier(f"{whose} has preemptionPolicy: Never", AllowPreemption(name))
        if not self._scheduler.picker.framework(pod).profile.preempts:
            plugin = reconfiguring.DEFAULT_PREEMPTION
            yield Barrier(f"its scheduler profile disables the plugin {plugin}", Configure(plugin, True))

    def _of_volcano(self, victims: Sequence[Placement], lenders: list[Queue]) -> Iterator[Barrier]:
        own = [each for each in victims if each.job and each.job.queue is self._queue]
        if (source := self._scheduler.policy.source) is not None:
            if own:
                yield from self._of_action(source.value, "preempt", own)
            if lenders:
                yield from self._of_action(source.value, "reclaim", [*set(victims).difference(own)])
        elif lenders:
            reason = "without a Volcano configuration there is no reclaim action, so borrowed room is not taken back"
            yield Barrier(reason, Configure(reconfiguring.ACTIONS, "reclaim"))
        for queue in lenders:
            if not queue.spec.reclaimable and queue.name in self._cluster.store.of(kinds.QUEUE):
                reason = f"queue {queue.name} is above its share, but has reclaimable: false"
                yield Barrier(reason, _set(kinds.QUEUE, queue.name, "spec.reclaimable", True))

    def _of_action(self, configuration: Any, action: str, victims: Sequence[Placement]) -> Iterator[Barrier]:
        draft, for_gangs = reconfiguring.draft_of(configuration), f"gang{action}"
        takes_gangs = any(each.gang and each.gang.members > 1 and is_essential(self._cluster, each) for each in victims)
        if for_gangs in draft.actions:
            if takes_gangs and for_gangs not in draft.takes_whole_gangs:
                reason = f"the action {for_gangs} has allowWholeBundle: false, so it takes no gang below its minimum"
                yield Barrier(reason, Configure(f"{for_gangs}.allowWholeBundle", True))
            return
        if action not in draft.actions:
            yield Barrier(
                f"{action} is not among the configuration's actions", Configure(reconfiguring.ACTIONS, action)
            )
        if takes_gangs and (draft.preempt_spares_gangs if action == "preempt" else draft.reclaim_spares_gangs):
            switch = "enablePreemptable" if action == "preempt" else "enableReclaimable"
            reason = f"the plugin gang lets {action} take no gang below its minimum, unless it has {switch}: false"
            yield Barrier(reason, Configure(f"gang.{switch}", False))
        if action == "reclaim":
            return
        voters = draft.victim_voters
        if "priority" not in voters:
            plugins = (
                plugin for tier in configuration.get("tiers") or () for plugin in (tier or {}).get("plugins") or ()
            )
            if any(each["name"] == "priority" for each in plugins):
                reason = "the plugin priority has enablePreemptable: false"
                yield Barrier(reason, Configure("priority.enablePreemptable", True))
            else:
                reason = "without the plugin priority, a higher priority gives no right to preempt"
                yield Barrier(reason, Configure(reconfiguring.PLUGINS, "priority"))
        for voter, rule in (("drf", "keep a larger dominant share"), ("tdm", "be marked as preemptable")):
            if voter in voters:
                reason = f"a victim must {rule}, unless the plugin {voter} has enablePreemptable: false"
                yield Barrier(reason, Configure(f"{voter}.enablePreemptable", False))

    def _of_yunikorn(self, lenders: list[Queue]) -> Iterator[Barrier]:
        def setting(queue: Queue, name: str, value: str) -> SetField:
            return SetField("queues.yaml", queue.name, f"preemption.{name}", value)

        properties = applications_of(self._cluster).tree.properties
        if not self._cluster.queues.reclaims:
            switch = reconfiguring.YUNIKORN_PREEMPTION
            yield Barrier(f"the partition has {switch}: false", Configure(switch, True))
        for queue in lenders:
            if not queue.spec.reclaimable:
                reason = f"queue {queue.name} is above its guarantee, but has preemption.policy: disabled"
                yield Barrier(reason, setting(queue, "policy", "default"))
        for queue in self._queue.path:
            if properties(queue).is_preemption_fence and any(queue not in each.path for each in lenders):
                reason = f"queue {queue.name} has preemption.policy: fence, so its jobs evict nothing outside it"
                yield Barrier(reason, setting(queue, "policy", "default"))
        if (delay := properties(self._queue).preemption_delay) > LONGEST_PREEMPTION_DELAY:
            reason = f"it has yet to wait for the {delay:.0f}s of its queue's preemption.delay"
            yield Barrier(reason, setting(self._queue, "delay", "30s"))

    def _of_kueue(self, victims: Sequence[Placement], lenders: list[Queue], *, preempts: bool) -> Iterator[Barrier]:
        def barrier(field: str, before: str, after: str) -> Barrier:
            change = _set(kinds.CLUSTER_QUEUE, self._queue.name, f"spec.preemption.{field}", after)
            return Barrier(f"ClusterQueue {self._queue.name} has preemption.{field}: {before}", change)

        if (given := self._cluster.store.get(kinds.CLUSTER_QUEUE, self._queue.name)) is None:
            return
        policy, priority = given.body.spec.preemption, self._waiting.job.priority
        if preempts and policy.within_cluster_queue == "Never":
            yield barrier("withinClusterQueue", "Never", "LowerPriority")
        if lenders:
            jobs = (each.job for each in victims if each.job and each.job.queue is not self._queue)
            needed = "LowerPriority" if all(each.priority < priority for each in jobs) else "Any"
            if policy.reclaim_within_cohort not in (needed, "Any"):
                yield barrier("reclaimWithinCohort", policy.reclaim_within_cohort, needed)

    def _of_kai(self, lenders: list[Queue], *, preempts: bool) -> Iterator[Barrier]:
        store = self._cluster.store
        above_lenders = dict.fromkeys(each for lender in lenders for each in lender.path)
        for action, queues in (("preempt", self._queue.path if preempts else ()), ("reclaim", above_lenders)):
            for given in filter(None, (store.get(kinds.KAI_QUEUE, each.name) for each in queues)):
                if time := getattr(given.body.spec, f"{action}_min_runtime"):
                    reason = f"jobs have yet to run for the {time} of {action}MinRuntime in queue {given.name}"
                    yield Barrier(reason, _set(kinds.KAI_QUEUE, given.name, f"spec.{action}MinRuntime", "0s"))

    def _not_preemptible(self, victims: Sequence[Placement]) -> Iterator[Barrier]:
        rules, labelled = self._cluster.jobs.rules, defaultdict[str, list[str]](list)
        assert rules is not None
        jobs: list[tuple[Any, Placement]] = [
            *{each.job.obj.uid: (each.job.obj, each) for each in victims if each.job}.values()
        ]
        for obj, member in jobs:
            if obj.kind is kinds.KAI_GROUP and obj.body.spec.preemptibility:
                change = _set(kinds.KAI_GROUP, obj.key, "spec.preemptibility", "preemptible")
                yield Barrier(f"{obj!r} has preemptibility: non-preemptible", change)
            else:
                sources: list[Object] = rules.sources(obj, member.pod)
                source = next((each for each in sources if each.labels.get(kai.PREEMPTIBILITY)), sources[0])
                labelled[repr(source.kind)].append(source.key)
        for kind, keys in labelled.items():
            keys = sorted(set(keys))
            reason = f"{kai.PREEMPTIBILITY}, or a priority of 100 or more, makes {some_pods(keys)} non-preemptible"
            yield Barrier(reason, Mark(kind, tuple(keys), kai.PREEMPTIBILITY, "preemptible"))

    def _of_budgets(self, victims: Sequence[Placement]) -> Iterator[Barrier]:
        budgets = self._cluster.shared(Budgets)
        budgets.catch_up()
        for (name, allowed), count in sorted(Counter(each for one in victims for each in budgets.of(one.pod)).items()):
            if count > allowed:
                some = "no disruption" if allowed < 1 else f"only {allowed:,} disruption{'s' * (allowed > 1)}"
                reason = f"PodDisruptionBudget {name} allows {some}, and the plugin pdb enforces that"
                yield Barrier(reason, AllowDisruptions(name, max(allowed, 0), count))


def _set(kind: Any, name: str, field: str, value: bool | str) -> SetField:
    return SetField(repr(kind), name, field, value)
