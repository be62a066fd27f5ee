"""The history of a simulation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from pumice.api import gpu_amounts
from pumice.api.kinds import RESOURCE_SLICE
from pumice.api.node import Node
from pumice.api.objects import Object
from pumice.cluster.cluster import Cluster
from pumice.report.history.builder import HistoryBuilder
from pumice.report.history.reasons import ReasonTracker, scheduler_says
from pumice.report.history.records import Details, Run
from pumice.scheduler.explain.places import Places
from pumice.scheduler.explain.reasons import Reasons
from pumice.sim.cluster.journal import EVICTED, REFUSED
from pumice.sim.cluster.progress import played_checkpoints
from pumice.sim.cluster.server import Removed
from pumice.sim.input.script import Script
from pumice.sim.simulation import Outcome, Simulation

_SECONDS_BETWEEN_REASONS = 600


def has_gpus(script: Script) -> bool:
    """False if a run is sure to have no GPU time to account for."""
    nodes = (obj for obj in script.manifests.objects if isinstance(obj, Node))
    return RESOURCE_SLICE in script.kinds or any(gpu_amounts.sizes(node.allocatable).asked for node in nodes)


class SimulatedHistory:
    """Follows a simulation and builds its history. It must be made before the simulation runs."""

    def __init__(self, simulation: Simulation, *, with_details: bool = False, for_a_page: bool = False) -> None:
        self._fake_cluster = simulation.cluster
        self._builder = HistoryBuilder(self._fake_cluster.server.now, played_checkpoints)
        self.history = self._builder.history
        self.history.details = Details({}, {}) if with_details else None
        self.history.node_labels = {}
        self._position = 0  # in the journal
        simulation.on_changes = self._observe
        self._scheduler = simulation.scheduler
        if for_a_page:
            simulation.on_rest = partial(self._look, self._builder.follow_reasons(_SECONDS_BETWEEN_REASONS))

    def finish(self, label: str, outcome: Outcome) -> Run:
        scheduler = self._scheduler
        self.history.flavors = scheduler.cluster.flavors.labels
        (places := Places(scheduler)).update(outcome.end)
        # The scheduler never hears its own last report, so the reasons are in the server's objects only.
        reasons = [each for each in self._builder.reasons(scheduler, outcome.store, places) if each.message]
        return Run(label, self.history, reasons, outcome.cut_short)

    def _look(self, tracker: ReasonTracker) -> None:
        cluster = self._scheduler.cluster
        self._builder.look_at_reserved_room(cluster)
        cluster.is_only_watched = True
        for _ in tracker.look(partial(scheduler_says, self._scheduler, Reasons(self._scheduler))):
            pass
        cluster.is_only_watched = False

    def _observe(self, cluster: Cluster, changes: Sequence[Object | Removed]) -> None:
        builder, journal = self._builder, self._fake_cluster.journal
        builder.advance(self._fake_cluster.server.now)
        for event in journal[self._position :]:
            if event.type == EVICTED:
                builder.evicted(event.subject, event.reason, event.beneficiary)
            elif event.type == REFUSED:
                builder.refused(cluster, event.subject)
        self._position = len(journal)
        if changes:
            builder.see(
                cluster, ((each.last, True) if isinstance(each, Removed) else (each, False) for each in changes)
            )
