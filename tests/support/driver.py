"""The least that can drive an engine: a dictionary of manifests for an API server, and a clock that tests set."""

import copy
import json
from itertools import count

from pumice.api import kinds
from pumice.api.decoding import decode
from pumice.api.effects import Bind, Create, Delete, Evict, Failure, MarkWaiting, Nominate, Patch
from pumice.api.times import format_time
from pumice.engine import Engine
from pumice.framework.writes import ref_of
from pumice.policy.defaults import DEFAULT_POLICY
from pumice.sim.cluster.patches import merged

START = 1_800_000_000.0


def identity(manifest):
    """The kind and NAME, or NAMESPACE/NAME outside the default namespace."""
    meta = manifest["metadata"]
    namespace = meta.get("namespace", "default")
    return manifest["kind"], meta["name"] if namespace == "default" else f"{namespace}/{meta['name']}"


class Driver:
    """Objects are taken as they are, with no defaults and no admission, and only the scheduler runs."""

    def __init__(self, *manifests, policy=DEFAULT_POLICY, serves=None, live=False):
        self.engine = Engine(policy, live=live, serves=serves, controllers=False)
        self.now = START
        self.objects = {}
        self.refusing = set()  # the nodes to which bindings fail, and the kinds that cannot be made
        self.evicted = []  # they stay, terminating, until the test deletes them
        self._serials = count(1)
        self.apply(*manifests)

    def apply(self, *manifests):
        """Creates objects, or replaces them."""
        for manifest in map(copy.deepcopy, manifests):
            serial = str(next(self._serials))
            old = self.objects.get(identity(manifest))
            born = old["metadata"] if old else {"uid": f"uid-{serial}", "creationTimestamp": format_time(self.now)}
            stamps = {"uid": born["uid"], "creationTimestamp": born["creationTimestamp"], "resourceVersion": serial}
            manifest["metadata"] |= stamps
            self.objects[identity(manifest)] = manifest
            self.engine.observe(decoded(manifest))

    def patch(self, kind, name, **patch):
        self.apply(merged(self.objects[kind, name], patch))

    def delete(self, kind, *names):
        for name in names:
            self.engine.forget(decoded(self.objects.pop((kind, name))))

    def set_phase(self, phase, *names):
        for name in names:
            self.patch("Pod", name, status={"phase": phase})

    def step(self, limit=None):
        """One run of the engine. Returns the bindings that it asked for, refused or not, as (pod, node)."""
        effects = self.engine.run(self.now, limit)
        self.perform(effects)
        return [(self._name(effect.pod), effect.node) for effect in effects if isinstance(effect, Bind)]

    def settle(self, after=0):
        """Runs the engine until it rests, `after` seconds from now. Returns the node that it chose for each pod."""
        self.now += after
        binds = self.step()
        for _ in range(1000):
            if not self.engine.busy:
                return dict(binds)
            binds += self.step()
        raise AssertionError("the engine never comes to rest")

    def report(self):
        self.settle()
        effects = self.engine.report(self.now)
        self.perform(effects)
        return effects

    def perform(self, effects):
        for effect in effects:
            match effect:
                case Bind(pod, node) if node in self.refusing:
                    self.engine.failed(effect, Failure.UNAVAILABLE, "refused", self.now)
                case Bind(pod, node, annotations):
                    granted = {"metadata": {"annotations": dict(annotations)}} if annotations else {}
                    self.patch("Pod", self._name(pod), spec={"nodeName": node}, **granted)
                case MarkWaiting(pod, reason, message):
                    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
                    self.patch("Pod", self._name(pod), status={"conditions": [condition]})
                case Evict(pod):
                    self.evicted.append(self._name(pod))
                    self.patch("Pod", self._name(pod), metadata={"deletionTimestamp": format_time(self.now)})
                case Nominate(pod, node):
                    self.patch("Pod", self._name(pod), status={"nominatedNodeName": node or None})
                case Patch(target, patch):
                    self.patch(target.kind.name, self._name(target), **patch)
                    self.engine.written(effect, self.engine.store.get(target.kind, target.key))
                case Create(kind, _) if kind.name in self.refusing:
                    self.engine.failed(effect, Failure.REFUSED, "refused", self.now)
                case Delete(target):
                    self.delete(target.kind.name, self._name(target))
                    self.engine.written(effect, None)
                case Create(kind, created):
                    self.apply({"apiVersion": kind.api_version, "kind": kind.name} | created)
                    self.engine.written(effect, self.engine.store.get(*ref_of(effect)))
                case _:
                    raise AssertionError(f"unexpected {effect}")

    def status(self, kind, name):
        """The status of an object once the engine has said all that it has to say."""
        self.report()
        return self.objects[kind, name].get("status", {})

    def why_waiting(self, name):
        [condition] = self.status("Pod", name)["conditions"]
        return condition["reason"], condition["message"]

    def explain(self, name):
        return self.engine.explain_pod(decoded(self.objects["Pod", name]))

    @staticmethod
    def _name(obj):
        return obj.key.removeprefix("default/")


def decoded(manifest):
    return decode(kinds.find(manifest["apiVersion"], manifest["kind"]), json.dumps(manifest).encode())
