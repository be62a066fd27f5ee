"""The parts of the scheduler that every policy uses. The cycle drives them, and extensions are given them."""

from __future__ import annotations

from pumice.api.effects import Caller, Effect, Evict
from pumice.cluster.cluster import Cluster
from pumice.framework.extension import Hooks
from pumice.framework.policy import Policy
from pumice.framework.timers import Timers
from pumice.framework.unit import PendingUnit
from pumice.framework.writes import Writes
from pumice.scheduler.admission import Admission
from pumice.scheduler.backlog.backlog import Backlog
from pumice.scheduler.backlog.preemption_hints import PreemptionHints
from pumice.scheduler.backlog.updates import BacklogUpdates
from pumice.scheduler.binding.binder import Binder
from pumice.scheduler.order import Order
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.preemption.preemptor import Preemptor


class Scheduler:
    """The parts, joined up. `call` asks an extender on the spot, which only an offline command can afford."""

    def __init__(
        self, cluster: Cluster, policy: Policy, timers: Timers, writes: Writes, *, is_live: bool, call: Caller | None
    ) -> None:
        self.cluster = cluster
        self.policy = policy
        self.timers = timers
        self.writes = writes
        self.is_live = is_live
        self.call = call
        self.hooks = Hooks()
        self.shares = policy.shares.plugin(cluster, policy.shares.args)
        self.picker = NodePicker(cluster, policy)
        self.order = Order(cluster, policy)
        self.preemptor = Preemptor(self.picker, policy, self.shares)
        self.admission = Admission(cluster, policy, self.order, self.shares, self.preemptor, timers)
        self.backlog = Backlog(self.picker, self.shares, timers, preempts=bool(self.preemptor.rules))
        self.updates = BacklogUpdates(self.backlog, self.picker, self.order, self.admission, self.preemptor, self.hooks)
        self.preemption_hints = PreemptionHints(cluster, self.backlog, self.preemptor)
        self.binder = Binder(self.picker, self.updates, timers, writes)

    def evict(self, effects: list[Effect]) -> None:
        """Sends the evictions and nominations of one decision. Its victims already count as terminating."""
        for effect in effects:
            if isinstance(effect, Evict):
                self.updates.member_changed(self.cluster.gang_of(effect.pod))
        for hook in self.hooks.before_evicting:
            effects = hook(effects)
        self.writes.send_all(effects)

    def carry_out(self, unit: PendingUnit, effects: list[Effect]) -> None:
        """For a unit that room has been made or reserved for."""
        self.updates.requeue(unit, alone=True)
        self.evict(effects)
        if not effects:  # no write will come back to start a round, and what is reserved bears on admission
            self.admission.retry()
        if any(isinstance(effect, Evict) for effect in effects) and (blocked := self.updates.await_victims(unit)):
            self.preemption_hints.watch(blocked, self.cluster.now)
