"""One seed from start to end: work and faults, then calm, then repairs, and then all the work must get done."""

import json
import math
from collections import Counter
from contextlib import contextmanager, suppress
from random import Random
from unittest.mock import patch

from pumice.api import kinds
from pumice.api.effects import Bind, Create, Delete, Effect, Evict, MarkWaiting, Nominate, Patch
from pumice.api.kinds import NODE, POD
from pumice.api.manifests import Manifests
from pumice.api.store import Store
from pumice.engine.eviction_marks import MARK
from pumice.live import supervisor
from pumice.live.writing import writer as writes
from pumice.sim.cluster.controllers import stand_ins
from pumice.sim.cluster.documents import document_of
from pumice.sim.cluster.fake_cluster import FakeCluster
from pumice.sim.cluster.server import Removed, WriteError
from pumice.sim.input.script import Script
from tests.faults.checker import LONGEST_LAG, Broken, Checker
from tests.faults.network import Network
from tests.faults.plot import SECONDS, Act, Plot
from tests.faults.replica import WATCHED, Replica
from tests.faults.timeline import TICK, Timeline
from tests.support.controllers import Controllers
from tests.support.invariants import check_invariants

_QUIET_SECONDS = 700  # longer than any of pumice's timeouts
_MOST_STEPS = 1500


class Ordeal:
    plot_type = Plot

    def __init__(self, seed):
        self.seed = seed
        self.plot = self.plot_type(Random(f"plot {seed}"))
        self.tally = Counter()  # of faults, and of the writes that landed
        self._rng = rng = Random(f"faults {seed}")
        script = Script(Manifests(), builtin_queues=not self.plot.configuration.policy.defines_queues)
        script.kinds |= {_kind(each) for each in self.plot.setting}
        script.kinds |= {_kind(act.what) for _, act in self.plot.acts if act.verb == "create"}
        self._world = FakeCluster(script)
        self._store = self._world.server.store
        self._timeline = Timeline(script.start, rng)
        self._checker = Checker()
        self._network = Network(self._timeline, self._world, rng, self._landed, self._sent)
        self._others_store = Store()
        controllers = stand_ins(script.kinds)
        self._others = Controllers(self._others_store, 0, controllers) if controllers else None
        self._configuration = self.plot.configuration
        self._replicas = []  # the leader first
        self._has_standby = rng.random() < 0.2
        self._fuses = []  # pumice dies once so many more writes of a sort have landed
        self._last_change = script.start
        self._has_reclaimed = False  # who came by reclaim is known only to the process that did it

    def run(self):
        """Raises `Broken`, or whatever pumice raised."""
        timeline = self._timeline
        self.run_the_faults()
        with self._virtual_time():
            timeline.tell("THE FAULTS STOP")
            self._network.calm()
            self._fuses.clear()
            self._come_to_rest()
            self._checker.at_rest()
            self._compare_with_a_restart()
            timeline.tell("NODES AND QUEUES ARE REPAIRED, AND WHATEVER RUNS IS LET FINISH")
            for act in self.plot.repairs:
                self._act(act)
            self._finish_the_work()
            self._checker.all_done()
            self._check_state()
            self._scale_down()
        self.tally += self._network.met

    def run_the_faults(self):
        with self._virtual_time():
            self._begin()
            self._play(lambda: self._timeline.start + SECONDS)

    @contextmanager
    def _virtual_time(self):
        timeline = self._timeline
        with patch.multiple(writes, time=timeline, random=self._rng), patch.object(supervisor, "time", timeline):
            yield

    def story(self):
        plot = self.plot
        return f"seed {self.seed}: {plot.dialect} {plot.features} {plot.configuration.text}\n" + self._timeline.story(
            _spell
        )

    def _begin(self):
        rng, after = self._rng, self._timeline.after
        self._world.advance(self._timeline.now)
        self._note_limits()
        for manifest in self.plot.setting:
            self._act(Act("create", manifest))
        self._start()
        batches = {}
        for time, act in self.plot.acts:
            batches.setdefault(time, []).append(act)
        for time, acts in batches.items():
            after(time, lambda acts=acts: [self._act(act) for act in acts])
        for _ in range(rng.choice([0, 1, 3, 6])):
            after(rng.uniform(0, SECONDS), self._disturb_a_watch)
        for _ in range(rng.choice([0, 1, 1, 2])):
            sort = rng.choice([Bind, Evict, Evict, Nominate, Create, Patch, Effect])
            self._fuses.append([sort, rng.randint(1, {Effect: 40, Patch: 15, Bind: 9}.get(sort, 3))])

    def _play(self, until):
        """`until` gives the last instant to play, which may move."""
        timeline, world = self._timeline, self._world
        for _ in range(_MOST_STEPS):
            wakes = [replica.next_wake for replica in self._replicas]
            if self._others:
                wakes.append(timeline.now + TICK if self._others.busy else self._others.next_wake or math.inf)
            now = min(timeline.next, world.kubelets.timers.earliest(), *wakes, math.inf)
            if now > until():
                return
            self._checker.now = timeline.now = now
            world.advance(now)
            self._publish()
            timeline.do_what_is_due()
            self._run_other_controllers()
            for replica in self._replicas:
                replica.step()
                # Its victims may all have been unbound, so that no eviction shows it.
                self._has_reclaimed |= any("reclaim" in rule for rule in replica.decisions)
        raise Broken("rest", f"pumice is still at work after {_MOST_STEPS} steps")

    def _come_to_rest(self):
        self._last_change = self._timeline.now
        self._play(lambda: self._last_change + _QUIET_SECONDS)

    def _compare_with_a_restart(self):
        """If what was kept step by step is what the objects say, a new process finds nothing to do."""
        self._check_state()
        if self._configuration.keeps_room_in_memory or self._has_reclaimed:
            return
        self._timeline.tell("A RESTART, WHICH SHOULD FIND NOTHING TO DO")
        before = self.tally.copy()
        self._kill()
        self._start()
        self._come_to_rest()
        if done := [sort for sort in self.tally - before if sort in ("Bind", "Evict", "Create", "Delete")]:
            raise Broken("restart", f"a restart found work that was left undone: {done}")

    def _check_state(self):
        check_invariants(self._replicas[0].supervisor.engine)

    def _finish_the_work(self):
        checker, find = self._checker, lambda kind, name: self._store.get(kind, f"default/{name}")
        while True:
            self._come_to_rest()
            useless = [find(POD, name) for name in checker.hopeless()]
            useless += [find(kinds.POD_GROUP, name) for name in checker.deserted()]
            working = [find(POD, name) for name in checker.working()]
            if not useless and not working:
                return
            for pod in working:
                if pod.controller and pod.controller.kind == "ReplicaSet":
                    useless.append(find(kinds.REPLICA_SET, pod.controller.name))
                else:
                    self._write("kubelet:", _ending(pod, "Succeeded"))
            for obj in useless:
                with suppress(WriteError):
                    self._write("user:", Delete(obj))

    def _scale_down(self):
        """Nodes go last, when the engine has had the chance to forget what the work used."""
        self._timeline.tell("THE PODS ARE CLEANED UP, AND THEN THE NODES")
        for kind in (POD, NODE):
            for obj in list(self._store.of(kind).values()):
                with suppress(WriteError):
                    self._write("user:", Delete(obj))
            self._come_to_rest()
        self._check_state()

    def _act(self, act):
        if act.verb == "configure":
            self._timeline.tell("user: configures", act.what.text)
            self._configuration = act.what
            self._note_limits()
            self.tally["reload"] += 1
            for replica in self._replicas:
                replica.configure(act.what)
        elif act.verb in ("lose", "fail"):
            if running := [pod for pod in self._store.of(POD).values() if pod.status.phase == "Running"]:
                pod = running[int(act.what * len(running))]
                self._write("kubelet:", Delete(pod) if act.verb == "lose" else _ending(pod, "Failed"))
        elif found := self._store.get(_kind(act.what), _key(act.what)):
            if act.verb == "delete":
                self._write("user:", Delete(found))
            elif act.verb == "patch":
                self._write("user:", Patch(found, act.patch, status="status" in act.patch))
        elif act.verb == "create":
            self._write("user:", Create(_kind(act.what), act.what))

    def _note_limits(self):
        for queue, amounts in self._configuration.limits.items():
            self._checker.limit("Queue", queue, amounts)

    def _write(self, author, effect):
        self._timeline.tell(author, effect)
        result = self._world.perform(effect)
        self._publish()
        return result

    def _run_other_controllers(self):
        others, now = self._others, self._timeline.now
        for effect in others.run(now) if others else ():
            try:
                others.written(effect, self._write("kubernetes:", effect))
            except WriteError as error:
                others.failed(effect, error.failure, str(error), now)

    def _publish(self, *, by_pumice=False):
        if not (changes := self._world.server.take_changes()):
            return
        self._last_change = self._timeline.now
        for change in self._world.claims.follow(changes) if self._world.claims else changes:
            is_gone = isinstance(change, Removed)
            obj = change.last if is_gone else change
            if is_gone and obj.kind is POD:
                self._timeline.tell(repr(obj), "is gone")
            if obj.kind.name in Checker.KINDS:
                self._checker.see(document_of(obj), is_gone=is_gone, by_pumice=by_pumice)
            if self._others:
                old = self._others_store.remove(obj.kind, obj.key) if is_gone else self._others_store.put(obj)
                self._others.changed(old, None if is_gone else obj)
            for replica in self._replicas if obj.kind in WATCHED else ():
                replica.hear(obj.kind, change)

    def _landed(self, effect):
        self.tally[type(effect).__name__] += 1
        self._publish(by_pumice=True)
        if isinstance(effect, Bind) and self._store.get(NODE, effect.node) is None:
            self._timeline.after(5, self._collect, effect.pod)
        if self._fuses and self._replicas and self._replicas[0].is_leading and isinstance(effect, self._fuses[0][0]):
            self._fuses[0][1] -= 1
            if not self._fuses[0][1]:
                del self._fuses[0]
                self._upset()

    def _collect(self, pod):
        """The API server binds to a node that is gone, and the pod collector then deletes the pod."""
        with suppress(WriteError):
            self._write("kubernetes:", Delete(pod))

    def _sent(self, effect, mishap):
        if isinstance(effect, Evict):
            self._checker.victims.add(effect.pod.uid)
        elif isinstance(effect, Patch) and MARK in (notes := effect.patch.get("metadata", {}).get("annotations", {})):
            # With no mark, an eviction does not outlast a crash; and a victim that was never bound is then spared.
            is_spared = notes[MARK] is None and not effect.target.node_name
            if mishap == "refused" or is_spared:
                self._checker.excuse(effect.target.name)

    def _disturb_a_watch(self):
        rng = self._rng
        for replica in self._replicas:
            kind = rng.choice([POD, rng.choice([kind for kind in WATCHED if self._store.of(kind)])])
            seconds, fault = rng.uniform(0, LONGEST_LAG), rng.choice(["lags", "lags", "is cut", "is cut and expires"])
            self._timeline.tell(f"FAULT the watch of {kind!r} {fault} for {seconds:.1f} s")
            self.tally[f"watch {fault}"] += 1
            if fault == "lags":
                replica.stall(kind, seconds)
            else:
                replica.cut(kind, seconds, must_list=fault != "is cut")

    def _upset(self):
        if self._rng.random() < 0.25:
            self._timeline.after(0, self._act, Act("configure", self._configuration))
            return
        fault = "change of leader" if self._has_standby else "crash"
        self._timeline.tell("FAULT", fault)
        self.tally[fault] += 1
        self._kill()
        self._timeline.after(self._rng.choice([0.1, 2, 17]), self._start)

    def _kill(self):
        self._replicas.pop(0).is_alive = False

    def _start(self):
        self._network.abandon()
        self._timeline.tell("pumice starts to lead")
        while len(self._replicas) < 1 + (self._has_standby and bool(self._fuses or not self.tally)):
            self._replicas.append(Replica(self._timeline, self._network, self._configuration, self._rng))
        self._replicas[0].lead()


def _kind(manifest):
    return kinds.find(manifest["apiVersion"], manifest["kind"])


def _key(manifest):
    return "default/" * _kind(manifest).namespaced + manifest["metadata"]["name"]


def _ending(pod, phase):
    return Patch(pod, {"status": {"phase": phase}}, status=True)


def _spell(word):
    match word:
        case Bind(pod, node, annotations):
            return f"bind {pod.name} to {node}" + (" with cards" if annotations else "")
        case Evict(pod):
            return f"evict {pod.name}: {word.message}"
        case Nominate(pod, node):
            return f"nominate {pod.name} for {node or 'no node'}"
        case MarkWaiting(pod, reason, message):
            return f"mark {pod.name} {reason}: {message}"
        case Create(kind, manifest):
            return f"create {kind.name} {manifest['metadata']['name']} {json.dumps(manifest.get('spec', ''))}"
        case Patch(target, changes):
            return f"patch {target!r} {json.dumps(changes)}"
        case Delete(target):
            return f"delete {target!r}"
    return word
