"""Requests on their way to the in-memory API server, and what can go wrong with them."""

from collections import Counter

import msgspec

from pumice.api.effects import Bind, Create, Evict, Failure, Patch
from pumice.live.kube.client import ApiError
from pumice.sim.cluster.documents import document_of
from pumice.sim.cluster.server import WriteError
from tests.faults.inputs import NODES

REQUEST_FAULTS = "delayed", "throttled", "refused", "lost", "reply lost", "reply delayed", "lands after its error"
_STATUSES = {Failure.GONE: 404, Failure.CONFLICT: 409, Failure.REFUSED: 422, Failure.UNAVAILABLE: 503}
_LONGEST_DELAY = 8


class Network:
    """The way to the server. `landed` is told of each write that is made, and `sent` of each request and its fault."""

    def __init__(self, timeline, cluster, rng, landed, sent):
        self.faults = rng.sample(REQUEST_FAULTS, rng.randint(0, 4))
        self.rate = rng.choice([0.05, 0.15, 0.4]) if self.faults else 0
        self.refusing_node = rng.choice(list(NODES)) if rng.random() < 0.1 else None
        self.refused_pod = None  # a name, with no task: a webhook refuses its bindings
        self.counts = Counter()
        self._timeline, self._cluster, self._rng = timeline, cluster, rng
        self._landed, self._sent = landed, sent
        self._delayed = {}

    def stop_faults(self):
        self.rate, self.refusing_node = 0, None

    def listed(self, kind):
        return self._cluster.server.store.of(kind)

    def queueing(self, effect):
        """For how long a write waits behind others before it starts."""
        return self._rng.uniform(0, 2) if self.rate and self._rng.random() < self.rate / 2 else 0

    def send(self, method, effect, answered):
        rng, after = self._rng, self._timeline.after
        fault = rng.choice(self.faults) if self.rate and rng.random() < self.rate else None
        is_binding = method == "POST" and isinstance(effect, Bind)
        if is_binding and (
            effect.node == self.refusing_node or effect.pod.name.replace("-w-", "-") == self.refused_pod
        ):
            fault = "refused"
        self._sent(effect, fault)
        if fault is None:
            after(0, answered, self.serve(method, effect))
            return
        delay = rng.uniform(0, _LONGEST_DELAY)
        self.counts[fault] += 1
        self._timeline.record(f"FAULT {fault}:", method, effect)
        no_answer = ApiError(0, "no answer")
        if fault == "delayed":
            self._delay(delay, lambda: after(0, answered, self.serve(method, effect)))
        elif fault == "throttled":
            after(0, answered, ApiError(429, "too many requests", retry_after=1))
        elif fault == "refused":
            after(0, answered, ApiError(403, "a webhook said no"))
        elif fault == "lost":
            after(delay, answered, no_answer)
        elif fault == "lands after its error":
            after(0, answered, no_answer)
            self._delay(delay, lambda: self.serve(method, effect))
        else:
            answer = self.serve(method, effect)
            after(delay, answered, no_answer if fault == "reply lost" else answer)

    def abandon(self):
        """Each request of a dead leader lands now or never: the lease runs out no sooner than they do."""
        delayed, self._delayed = self._delayed, {}
        for land in delayed:
            if self._rng.random() < 0.5:
                land()

    def _delay(self, seconds, land):
        self._delayed[land] = True
        self._timeline.after(seconds, lambda: self._delayed.pop(land, False) and land())

    def serve(self, method, effect):
        cluster = self._cluster
        try:
            if method == "GET":
                return _encoded(cluster.server.current(effect.pod))
            if method == "PATCH" and isinstance(effect, Evict):  # its condition, which nothing here reads
                cluster.server.current(effect.pod)
                return b""
            result = cluster.perform(effect)
        except WriteError as error:
            self._timeline.record("pumice:", effect, "->", str(error))
            return ApiError(_STATUSES[error.failure], str(error), missing="objects" * (error.failure is Failure.GONE))
        self._timeline.record("pumice:", effect)
        self._landed(effect)
        return _encoded(result) if isinstance(effect, Create | Patch) else b""


def _encoded(obj):
    return msgspec.json.encode(document_of(obj))
