"""Controllers with no scheduler beside them."""

import math

from pumice.engine.reconciler import Reconciler
from pumice.framework.timers import Timers
from pumice.framework.writes import Writes


class Controllers:
    """A reconciler with timers and writes of its own, driven as an engine is."""

    def __init__(self, store, seed, controllers):
        self._timers = Timers()
        self._writes = Writes(store, self._timers)
        self._reconciler = Reconciler(store, self._timers, self._writes, controllers, seed=seed)
        self._now = 0.0
        self.failed = self._writes.failed

    @property
    def busy(self):
        return self._reconciler.busy

    @property
    def next_wake(self):
        return None if (time := self._timers.earliest()) == math.inf else time

    def changed(self, old, new):
        self._reconciler.changed(old, new)
        self._writes.changed(old, new)

    def run(self, now, limit=None):
        self._now = now
        self._timers.fire(now)
        self._reconciler.run(now, limit)
        return self._writes.take()

    def written(self, effect, result):
        self._writes.written(effect, result, self._now)
