"""One seed from start to end: work and faults, then rest, then repairs, and then all the work must get done."""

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
from pumice.sim.cluster.server import Removed, WriteError, object_of
from pumice.sim.input.script import Script
from tests.faults import bookings
from tests.faults.checker import LONGEST_LAG, Checker, Violation, _gang_of
from tests.faults.goodput_rules import GoodputChecker
from tests.faults.inputs import SECONDS, Action, Inputs
from tests.faults.network import Network
from tests.faults.replica import WATCHED, Replica
from tests.faults.time_rules import TimeRules
from tests.faults.timeline import TICK, Timeline
from tests.support.controllers import Controllers
from tests.support.invariants import check_invariants
from tests.support.room import RoomError, room_is_kept_only_by_the_rules

_QUIET_SECONDS = 700  # longer than any of pumice's timeouts
_LASTING_SECONDS = 900  # for which a pod stays stuck, or its binding refused
_MOST_STEPS = 1500
_FIGURES = (kinds.QUEUE_POLICY, kinds.CLUSTER_USAGE_RECORD, kinds.USAGE_RECORD)  # they are saved even at rest


class FaultRun:
    """A fake cluster, its users and the replicas of pumice, for one seed."""

    inputs_type = Inputs

    def __init__(self, seed, *, with_reservations=True, with_time_rules=True, with_goodput=True):
        self.seed = seed
        self.inputs = self.inputs_type(seed)
        self.counts = Counter()  # of faults, and of the writes that landed
        self._rng = rng = Random(f"faults {seed}")
        script = Script(Manifests(), builtin_queues=not self.inputs.configuration.policy.defines_queues)
        if with_goodput:
            self.inputs.add_goodput(seed)
            self.inputs.add_outages(seed)
        if with_reservations:
            self.inputs.add_reservations(seed, script.start)
        if with_time_rules:
            self.inputs.add_time_rules(seed)
        script.kinds |= {_kind(each) for each in self.inputs.initial_objects}
        script.kinds |= {_kind(action.what) for _, action in self.inputs.actions if action.verb == "create"}
        self._cluster = FakeCluster(script)
        self._store = self._cluster.server.store
        self._timeline = Timeline(script.start, rng)
        self._checker, self._time_rules = GoodputChecker(), TimeRules(_gang_of)
        self._network = Network(self._timeline, self._cluster, rng, self._landed, self._sent)
        self._others_store = Store()
        controllers = stand_ins(script.kinds)
        self._others = Controllers(self._others_store, 0, controllers) if controllers else None
        self._configuration = self.inputs.configuration
        self._replicas = []  # the leader first
        self._has_standby = rng.random() < 0.2
        self._crash_triggers = []  # pumice dies once so many more writes of a sort have landed
        self._last_change = script.start
        self._faults_ended = math.inf
        self._network.refused_pod = self.inputs.refused_pod
        self._stuck = {} if self.inputs.theme == "stuck pods" else None  # by UID: terminating pods that do not go
        self._has_reclaimed = False  # who came by reclaim is known only to the process that did it

    def run(self):
        """Raises `Violation`, or whatever pumice raised."""
        timeline = self._timeline
        self.run_the_faults()
        with self._virtual_time():
            timeline.record("THE FAULTS STOP")
            self._network.stop_faults()
            self._crash_triggers.clear()
            self._faults_ended = self._time_rules.faults_ended = timeline.now
            self._outlast_the_lasting_faults()
            self._come_to_rest()
            self._checker.at_rest()
            self._compare_with_a_restart()
            self._restart_a_job()
            timeline.record("NODES AND QUEUES ARE REPAIRED, AND WHATEVER RUNS IS LET FINISH")
            for action in self.inputs.repairs:
                self._perform(action)
            self._finish_the_work()
            self._checker.all_done(self._time_rules.stopped_jobs)
            self._check_state()
            self._scale_down()
        self.counts += self._network.counts

    def run_the_faults(self):
        with self._virtual_time():
            self._begin()
            self._play(lambda: self._timeline.start + SECONDS)

    @contextmanager
    def _virtual_time(self):
        timeline = self._timeline
        with patch.multiple(writes, time=timeline, random=self._rng), patch.object(supervisor, "time", timeline):
            yield

    def log(self):
        inputs = self.inputs
        return (
            f"seed {self.seed}: {inputs.dialect} {inputs.features} {inputs.configuration.text}\n"
            + self._timeline.log(_describe)
        )

    def _begin(self):
        rng, after = self._rng, self._timeline.after
        self._cluster.advance(self._timeline.now)
        self._note_configuration()
        for manifest in self.inputs.initial_objects:
            self._perform(Action("create", manifest))
        self._start()
        batches = {}
        for time, action in self.inputs.actions:
            batches.setdefault(time, []).append(action)
        for time, actions in batches.items():
            after(time, lambda actions=actions: [self._perform(action) for action in actions])
        for _ in range(rng.choice([0, 1, 3, 6])):
            after(rng.uniform(0, SECONDS), self._break_a_watch)
        for _ in range(rng.choice([0, 1, 1, 2])):
            sort = rng.choice([Bind, Evict, Evict, Nominate, Create, Patch, Effect])
            self._crash_triggers.append([sort, rng.randint(1, {Effect: 40, Patch: 15, Bind: 9}.get(sort, 3))])

    def _play(self, until):
        """`until` gives the last instant to play, which may move."""
        timeline, cluster = self._timeline, self._cluster
        for _ in range(_MOST_STEPS):
            wakes = [replica.next_wake for replica in self._replicas]
            if self._others:
                wakes.append(timeline.now + TICK if self._others.busy else self._others.next_wake or math.inf)
            now = min(timeline.next, cluster.kubelets.timers.earliest(), *wakes, math.inf)
            if now > timeline.now + 2:
                self._check_room(min(now, until()))
            if now > until():
                return
            self._checker.now = timeline.now = now
            cluster.advance(now)
            self._publish()
            timeline.do_what_is_due()
            self._run_other_controllers()
            for replica in self._replicas:
                replica.step()
                # Its victims may all have been unbound, so that no eviction shows it.
                self._has_reclaimed |= any("reclaim" in rule for rule in replica.decisions)
        raise Violation("rest", f"pumice is still at work after {_MOST_STEPS} steps")

    def _check_room(self, until):
        """Nothing will change before then."""
        self._checker.now = until
        self._checker.check_deadlines(self._faults_ended)
        for complaint in bookings.complaints(*self._checker.calendar(), until, self._faults_ended):
            raise Violation("reservation", complaint)
        self._time_rules.check_deadlines(until)
        for complaint in self._time_rules.complaints:
            raise Violation(*complaint)
        self._checker.now = self._timeline.now
        if self._replicas and self._replicas[0].is_leading:
            try:
                room_is_kept_only_by_the_rules(self._replicas[0].supervisor.engine)
            except RoomError as error:
                raise Violation(error.rule, str(error).removeprefix(f"{error.rule}: ")) from error

    def _come_to_rest(self):
        """A pod with a long grace period is waited for."""
        self._last_change, ending = self._timeline.now, self._cluster.kubelets.timers.earliest
        self._play(lambda: ending() if ending() < math.inf else self._last_change + _QUIET_SECONDS)

    def _outlast_the_lasting_faults(self):
        if self._stuck is None and self._network.refused_pod is None:
            return
        timeline, end = self._timeline, self._timeline.now + _LASTING_SECONDS
        timeline.after(_LASTING_SECONDS, timeline.record, "STUCK PODS GO, AND NO BINDING IS REFUSED")
        self._play(lambda: end + TICK)
        stuck, self._stuck, self._network.refused_pod = self._stuck or {}, None, None
        for pod in filter(None, map(self._store.current, stuck.values())):
            self._cluster.kubelets.stop_at(pod, timeline.now + TICK)

    def _restart_a_job(self):
        """A member fails while others wait for the room. pumice may crash too, once it has had time to take note."""
        checker = self._checker
        if self.inputs.theme != "restart" or not (names := checker.restartable()):
            return
        name = self._rng.choice(names)
        self._timeline.record("A JOB RESTARTS")
        self.counts["Job restart"] += 1
        checker.expect_restart(name)
        self._write("kubelet:", _ending(self._store.get(POD, f"default/{name}"), "Failed"))
        if self._rng.random() < 0.5:
            self._timeline.after(self._rng.uniform(0.2, 4), self._crash)
        self._come_to_rest()
        checker.check_restart()

    def _compare_with_a_restart(self):
        """If what was kept step by step is what the objects say, a new process finds nothing to do."""
        self._check_state()
        if self._configuration.keeps_room_in_memory or self._has_reclaimed:
            return
        self._timeline.record("A RESTART, WHICH SHOULD FIND NOTHING TO DO")
        before = self.counts.copy()
        self._kill()
        self._start()
        self._come_to_rest()
        if self.counts["Moved"] > before["Moved"]:
            return  # a move may become worth its cost through time alone
        if done := [sort for sort in self.counts - before if sort in ("Bind", "Evict", "Create", "Delete")]:
            raise Violation("restart", f"a restart found work that was left undone: {done}")

    def _check_state(self):
        check_invariants(self._replicas[0].supervisor.engine)

    def _finish_the_work(self):
        checker, find = self._checker, lambda kind, name: self._store.get(kind, f"default/{name}")
        while True:
            self._come_to_rest()
            useless = [find(POD, name) for name in checker.incomplete_gangs_pods()]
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
        self._timeline.record("THE PODS ARE CLEANED UP, AND THEN THE NODES")
        for kind in (POD, NODE):
            for obj in list(self._store.of(kind).values()):
                with suppress(WriteError):
                    self._write("user:", Delete(obj))
            self._come_to_rest()
        self._check_state()

    def _perform(self, action):
        if action.verb == "configure":
            self._timeline.record("user: configures", action.what.text)
            self._configuration = action.what
            self._note_configuration()
            self.counts["reload"] += 1
            for replica in self._replicas:
                replica.configure(action.what)
        elif action.verb in ("take down", "bring up"):
            if node := self._store.get(NODE, action.what):
                self._timeline.record(f"FAULT {action.verb}", node.name)
                self.counts["outage"] += action.verb == "take down"
                self._cluster.kubelets.set_down(node, down=action.verb == "take down")
                self._publish()
        elif action.verb in ("lose", "fail"):
            if running := [pod for pod in self._store.of(POD).values() if pod.status.phase == "Running"]:
                pod = running[int(action.what * len(running))]
                self._write("kubelet:", Delete(pod) if action.verb == "lose" else _ending(pod, "Failed"))
        elif found := self._store.get(_kind(action.what), _key(action.what)):
            if action.verb == "delete":
                self._write("user:", Delete(found))
            elif action.verb == "patch":
                self._write("user:", Patch(found, action.patch, status="status" in action.patch))
        elif action.verb == "create":
            self._write("user:", Create(_kind(action.what), action.what))

    def _note_configuration(self):
        self._checker.has_goodput = self._configuration.policy.goodput and self._configuration.policy.gangs
        self._checker.holds_room = self._configuration.keeps_room_in_memory
        for queue, amounts in self._configuration.limits.items():
            self._checker.limit("Queue", queue, amounts)

    def _write(self, author, effect):
        self._timeline.record(author, effect)
        result = self._cluster.perform(effect)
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
        if not (changes := self._cluster.server.take_changes()):
            return
        if not (by_pumice and all(object_of(change).kind in _FIGURES for change in changes)):
            self._last_change = self._timeline.now
        for change in self._cluster.claims.follow(changes) if self._cluster.claims else changes:
            is_gone = isinstance(change, Removed)
            obj = change.last if is_gone else change
            if is_gone and obj.kind is POD:
                self._timeline.record(repr(obj), "is gone")
            elif self._stuck is not None and obj.kind is POD and obj.deleted is not None and obj.name.startswith("w0"):
                self._cluster.kubelets.timers.cancel(obj.key)
                self._stuck[obj.uid] = obj
            if obj.kind.name in Checker.KINDS:
                self._checker.see(document_of(obj), is_gone=is_gone, by_pumice=by_pumice)
            if obj.kind.name in TimeRules.KINDS:
                self._time_rules.see(document_of(obj), self._timeline.now, is_gone=is_gone)
            if self._others:
                old = self._others_store.remove(obj.kind, obj.key) if is_gone else self._others_store.put(obj)
                self._others.changed(old, None if is_gone else obj)
            for replica in self._replicas if obj.kind in WATCHED else ():
                replica.receive(obj.kind, change)

    def _landed(self, effect):
        kind = effect.kind if isinstance(effect, Create) else effect.target.kind if isinstance(effect, Patch) else None
        self.counts[kind.name if kind in _FIGURES else type(effect).__name__] += 1
        self._publish(by_pumice=True)
        if isinstance(effect, Bind) and self._store.get(NODE, effect.node) is None:
            self._timeline.after(5, self._collect, effect.pod)
        if (
            self._crash_triggers
            and self._replicas
            and self._replicas[0].is_leading
            and isinstance(effect, self._crash_triggers[0][0])
        ):
            self._crash_triggers[0][1] -= 1
            if not self._crash_triggers[0][1]:
                del self._crash_triggers[0]
                self._crash_or_reload()

    def _collect(self, pod):
        """The API server binds to a node that is gone, and the pod collector then deletes the pod."""
        with suppress(WriteError):
            self._write("kubernetes:", Delete(pod))

    def _tell_time_rules(self, effect, fault):
        rules, now = self._time_rules, self._timeline.now
        if isinstance(effect, Bind):
            rules.binding_sent(effect.pod.uid, now)
        elif isinstance(effect, Evict) and effect.reason == "TimeLimitExceeded":
            self.counts["time limit"] += 1
            rules.eviction_sent(effect.pod.uid, now)
        elif isinstance(effect, Evict) and effect.beneficiary:
            rules.room_made_for(effect.beneficiary.name)
        elif isinstance(effect, Create) and effect.kind is kinds.COMMAND:
            rules.termination_sent(effect.manifest["target"]["name"], now)
            if fault:
                rules.termination_in_doubt()

    def _sent(self, effect, fault):
        self._tell_time_rules(effect, fault)
        if isinstance(effect, Evict):
            self.counts[effect.reason] += effect.reason in ("Moved", "GangBroken")
            self._checker.eviction_sent(effect.pod.uid, effect.beneficiary and effect.beneficiary.name)
        if fault == "refused" and isinstance(effect, Bind):
            self._checker.binding_refused(effect.pod.name)
        if fault == "refused" and isinstance(effect, Bind | Evict | Nominate):
            self._checker.forget_evictions()
        elif isinstance(effect, Patch) and MARK in (notes := effect.patch.get("metadata", {}).get("annotations", {})):
            # With no mark, an eviction does not outlast a crash; and a victim that was never bound is then spared.
            is_spared = notes[MARK] is None and not effect.target.node_name
            if fault == "refused" or is_spared:
                self._checker.excuse(effect.target.name)

    def _break_a_watch(self):
        rng = self._rng
        for replica in self._replicas:
            kind = rng.choice([POD, rng.choice([kind for kind in WATCHED if self._store.of(kind)])])
            seconds, fault = rng.uniform(0, LONGEST_LAG), rng.choice(["lags", "lags", "is cut", "is cut and expires"])
            self._timeline.record(f"FAULT the watch of {kind!r} {fault} for {seconds:.1f} s")
            self.counts[f"watch {fault}"] += 1
            if fault == "lags":
                replica.stall(kind, seconds)
            else:
                replica.cut(kind, seconds, must_list=fault != "is cut")

    def _crash_or_reload(self):
        if self._rng.random() < 0.25:
            self._timeline.after(0, self._perform, Action("configure", self._configuration))
        else:
            self._crash()

    def _crash(self):
        fault = "change of leader" if self._has_standby else "crash"
        self._timeline.record("FAULT", fault)
        self.counts[fault] += 1
        self._kill()
        self._timeline.after(self._rng.choice([0.1, 2, 17]), self._start)

    def _kill(self):
        self._replicas.pop(0).is_alive = False

    def _start(self):
        self._network.abandon()
        self._timeline.record("pumice starts to lead")
        parts = self._timeline, self._network, self._configuration, self._rng, self._checker
        while len(self._replicas) < 1 + (self._has_standby and bool(self._crash_triggers or not self.counts)):
            self._replicas.append(Replica(*parts, keeps_accounts=self.inputs.keeps_accounts))
        self._replicas[0].lead()


def _kind(manifest):
    return kinds.find(manifest["apiVersion"], manifest["kind"])


def _key(manifest):
    return "default/" * _kind(manifest).namespaced + manifest["metadata"]["name"]


def _ending(pod, phase):
    return Patch(pod, {"status": {"phase": phase}}, status=True)


def _describe(word):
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
