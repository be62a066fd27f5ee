"""A fake cluster that knows only what a real one would. Of `sim.pumice/*`, only the order of submission counts."""

from __future__ import annotations

from collections.abc import Hashable

from msgspec.structs import replace

from pumice.api.effects import Create
from pumice.api.kinds import POD
from pumice.api.objects import Object
from pumice.api.pod import Pod
from pumice.api.run_times import end_time
from pumice.cluster.gangs import gang_key
from pumice.sim.clock import NEVER, after
from pumice.sim.cluster.fake_cluster import FakeCluster
from pumice.sim.cluster.kubelets import Kubelets
from pumice.sim.input.script import Script

_SECONDS_BETWEEN_ARRIVALS = 1e-6  # enough to order them, and too little to show in any answer


class DeclaredKubelets(Kubelets):
    """Kubelets that go by declared run times.

    No pod ends of itself until `honor_run_times` is called. Then each runs for as long as it declares, and succeeds.
    """

    _honors_run_times = False

    def honor_run_times(self) -> None:
        self._honors_run_times = True
        # Pods of one template share these values, so most of a large cluster is settled by a look-up.
        known: dict[Hashable, float] = {}
        for pod in self._server.store.of(POD).values():
            if pod.node_name and pod.deleted is None and not pod.status.ended:
                key = id(pod.annotations), id(pod.labels), id(pod.owners), id(pod.spec), pod.native_group
                if (end := known.get(like := (key, pod.namespace, pod.status.started))) is None:
                    end = known[like] = self.declared_end(pod)
                if end < NEVER:
                    self.stop_at(pod, end)

    def declared_end(self, pod: Pod) -> float:
        """There is no telling when a pod that has overrun will end, unless it has a deadline too."""
        now, store, deadline = self._server.now, self._server.store, pod.spec.deadline_seconds
        started = now if pod.status.started is None else pod.status.started
        end = end_time(pod, store.get(*key) if (key := gang_key(pod)) else None, store, started)
        if end < now:
            end = NEVER if deadline is None else max(now, started + deadline)
        return end if end == NEVER else after(end, 0)

    def see_node(self, node: Object) -> None:
        pass

    def _is_finite(self, pod: Pod) -> bool:
        return self._honors_run_times and self.declared_end(pod) < NEVER

    def _endings(self, pod: Pod) -> tuple[float, float]:
        return self.declared_end(pod) if self._honors_run_times else NEVER, NEVER

    def _exit_code(self, pod: Pod) -> int:
        return 0


class DeclaredCluster(FakeCluster):
    """A fake cluster for dry runs.

    Everything is there from the start. What a simulation would submit later is a moment younger, so it waits.
    """

    kubelets: DeclaredKubelets

    def __init__(self, script: Script) -> None:
        super().__init__(script)
        self.kubelets = DeclaredKubelets(self.server, self.journal)
        self._arrivals.clear()
        self._replay = None
        self._late: dict[str, float] = {}  # by UID: the creation times of those, which pass to what they own
        self._arrival_order: dict[Hashable, int] = {}
        for position, (_, documents) in enumerate(script.arrivals if len(script.arrivals) > 1 else ()):
            for document in documents:
                self._arrival_order.setdefault((document.kind, document.key), position)

    def add(self, document: Object) -> None:
        """Creates one of the input's objects."""
        position = self._arrival_order.get((document.kind, document.key))
        if not position or (document.uid and self.server.is_replaying):
            self.server.create(document)
            return
        created = self._script.start + position * _SECONDS_BETWEEN_ARRIVALS
        self._late[self.server.create(replace(document, created=created)).uid] = created

    def _post(self, effect: Create) -> Object:
        owners = effect.manifest["metadata"].get("ownerReferences", ()) if self._late else ()
        created = max((self._late.get(owner["uid"], 0) for owner in owners), default=0)
        new = self.server.post(effect.kind, effect.manifest, created=created)
        if created:
            self._late[new.uid] = created
        return new

    def _plan_outages(self, node: Object) -> None:
        pass

    def _deletion_time(self, obj: Object) -> float:
        return NEVER
