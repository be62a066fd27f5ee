"""A careless tenant in the fault simulation: whatever it writes, and whatever fails, a team gets what it deserves.

The tenant fills the cluster from queue q0. The team then asks for all that q1 deserves, and has one pod in q0 as well.
"""

import json
from collections import Counter
from random import Random

import pytest

from pumice.api.effects import Evict
from pumice.api.kinds import POD
from pumice.cluster.jobs import Job
from pumice.cluster.priorities import GroupPriorities
from pumice.plugins.preemption import protections
from tests.faults.checker import Violation
from tests.faults.inputs import NODES, QUEUES, SECONDS, Action, Configuration, Inputs
from tests.faults.run import FaultRun
from tests.support import manifests, sharing

SEEDS = range(30)
_CPU = 2  # of every pod, so that room is never lost to fragmentation
_PAST_ANY_COOLDOWN = 4000
_NO_HIGH_PODS = {
    "hard": {"pods": "0"},
    "scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]},
}
HABITS = {  # what each writes in its PodGroup's spec, and in its pods' annotations
    "a class that its quota forbids": ({"priorityClassName": "high"}, {}),
    "a system class": ({"priorityClassName": "system-node-critical"}, {}),
    "not preemptable": ({}, {"volcano.sh/preemptable": "false"}),
    "an endless cooldown": ({}, {"volcano.sh/cooldown-time": "9999h"}),
    "no patience": ({}, {}),
    "growth": ({}, {}),
}


class CarelessInputs(Inputs):
    def __init__(self, seed):
        self._rng = rng = Random(f"plot {seed}")
        self.dialect, self.features = "volcano", []
        actions = rng.choice(["preempt, reclaim", "reclaim, preempt", "gangpreempt, gangreclaim"])
        parts = [sharing.tiers(actions, ["conformance", "cdp", "sla"], ["capacity"])]
        parts += [{"presets": ["short-waits"]}] * (rng.random() < 0.3)
        self.configuration = Configuration(json.dumps(parts), {})
        quota = manifests.manifest("v1", "ResourceQuota", "classes", spec=_NO_HIGH_PODS)
        queues = [sharing.queue(name, deserved=8, state="Open") for name in QUEUES]
        self.initial_objects = [*sharing.CLASSES, quota, *queues, *map(self._node, NODES)]
        self.actions, self.repairs = [], []
        self.habits = rng.choices(sorted(HABITS), k=2)
        self._submit(0, "team-guest", 1, queue=QUEUES[0], priorityClassName="mid")
        for index in range(5):
            self._submit_carelessly(f"tenant{index}", rng.uniform(1, 5 if index < 3 else SECONDS - 10))
        for index in range(2):
            self._submit(rng.uniform(10, SECONDS - 5), f"team{index}", 2, queue=QUEUES[1], priorityClassName="mid")

    def add_goodput(self, seed):
        pass

    def add_outages(self, seed):
        pass

    def add_reservations(self, seed, origin):
        """None, since they would take nodes from the team too."""

    def add_time_rules(self, seed):
        """None, since they would stop the team too."""

    def _submit_carelessly(self, name, time):
        habit = self._rng.choice(self.habits)
        spec, notes = HABITS[habit]
        group = self._submit(time, name, self._rng.randint(2, 3), notes, queue=QUEUES[0], **spec)
        if habit == "no patience":
            group["metadata"]["annotations"] = {"sla-waiting-time": "1s"}
        elif habit == "growth":
            size = group["spec"]["minMember"]
            self.actions.append((time + 4, Action("patch", group, {"spec": {"minMember": size + 1}})))
            self.actions.append((time + 4, Action("create", self._member(name, size, notes))))

    def _submit(self, time, name, size, notes=None, **spec):
        group = manifests.pod_group(name, size, **spec)
        members = [self._member(name, index, notes) for index in range(size)]
        self.actions += [(time, Action("create", each)) for each in (group, *members)]
        return group

    def _member(self, group, index, notes):
        notes = {manifests.GROUP_ANNOTATION: group} | (notes or {})
        priority, grace = "mid" if group.startswith("team") else "low", self._rng.choice([0, 3, 15])
        return sharing.pod(f"{group}-{index}", _CPU, priority, grace=grace, notes=notes, schedulerName="volcano")


class CarelessRun(FaultRun):
    inputs_type = CarelessInputs

    def _write(self, author, effect):
        result = super()._write(author, effect)
        if author == "user:" and "growth" in self.inputs.habits:  # a gang that has grown is rightly in part
            for pod in self._store.of(POD).values():
                if pod.name.startswith("tenant"):
                    self._checker.excuse(pod.name)
        return result

    def _sent(self, effect, fault):
        super()._sent(effect, fault)
        if isinstance(effect, Evict) and effect.pod.name.startswith("team") and effect.reason == "Preempted":
            raise Violation("tenant", f"{effect.pod.name} was preempted by a lower priority")

    def _compare_with_a_restart(self):
        until = self._timeline.now + _PAST_ANY_COOLDOWN
        self._play(lambda: until)
        pods = self._store.of(POD)
        owed = [f"default/team{job}-{index}" for job in range(2) for index in range(2)]
        if missing := [key for key in owed if key not in pods or not pods[key].node_name]:
            raise Violation("tenant", f"{missing} do not run, though their queue deserves the room")
        super()._compare_with_a_restart()


@pytest.fixture(autouse=True)
def invariants_hold():
    """Takes the place of the fixture that looks inside every engine, as in `test_seeds.py`."""


def test_a_team_gets_what_it_deserves_beside_a_careless_tenant():
    counts = Counter()
    for seed in SEEDS:
        run = CarelessRun(seed)
        try:
            run.run()
        except Exception as error:
            error.add_note(run.log())
            raise
        counts += run.counts + Counter(run.inputs.habits)

    assert {*HABITS, "Evict", "crash"} <= counts.keys()


@pytest.mark.parametrize(
    "plant",
    [
        pytest.param((GroupPriorities, "_refusal", lambda *_: ""), id="any priority is believed"),
        pytest.param((Job, "charged_as", lambda job, **_: job), id="protected work borrows"),
        pytest.param((protections, "_LONGEST_COOLDOWN_ON_BORROWED_ROOM", 10**9), id="any cooldown is believed"),
    ],
)
def test_a_planted_fault_is_caught(plant, monkeypatch):
    def is_caught(seed):
        try:
            CarelessRun(seed).run()
        except Violation as error:
            return error.args[0] == "tenant"
        return False

    monkeypatch.setattr(*plant)

    assert any(map(is_caught, SEEDS))
