"""Plans of moves against an exact solver, on small fragmented clusters.

A seed makes a cluster in which a job waits though enough GPUs are free. CP-SAT finds the moves that lose the least
work, if there are any: any movable job may go to any nodes, also into room that others leave. Then pumice plans.
Its plan is given back to the solver, which must accept it.
"""

import argparse
import random
import statistics
import sys
import time
from dataclasses import dataclass, field, replace

from ortools.sat.python import cp_model

from benchmarks.topology import GPU, Json, engine_with, group, hyper_node, node, pod
from pumice.api.times import format_time
from pumice.engine import Engine
from pumice.policy.defaults import DEFAULT_POLICY
from pumice.scheduler.defrag.movers import Movers
from pumice.scheduler.defrag.plan import MovePlan, plan_moves

WHOLE = {"cpu": 96, GPU: 8}
NOW = 1_800_000_000
LEAST_FOUND, MOST_EXCESS = 0.99, 0.10


@dataclass(frozen=True)
class Node:
    name: str
    rack: str
    model: str


@dataclass(frozen=True)
class Job:
    """Pods of one size. They run on `nodes`, or wait if there are none."""

    name: str
    pods: int
    asks: dict[str, int]
    model: str  # the only one that it takes, if any
    nodes: list[str] = field(default_factory=list)
    minutes: int = 0  # since its last checkpoint
    is_movable: bool = False

    @property
    def cost(self) -> int:
        return self.pods * self.asks[GPU] * self.minutes


@dataclass(frozen=True)
class Problem:
    nodes: list[Node]
    running: list[Job]
    waiting: Job
    needs_one_rack: bool


Assignment = dict[tuple[str, int], str]
"""The node of each pod that starts or is moved, by its job's name and its index."""


def make_problem(seed: int) -> Problem:
    """It draws until the job does not fit, and the GPUs that are free would be enough."""
    rng = random.Random(f"defrag {seed}")
    while True:
        problem, free = _draw(rng)
        waiting = problem.waiting
        slots = dict.fromkeys([each.rack * problem.needs_one_rack for each in problem.nodes], 0)
        for each in (each for each in problem.nodes if waiting.model in ("", each.model)):
            slots[each.rack * problem.needs_one_rack] += min(
                free[each.name][name] // waiting.asks[name] for name in WHOLE
            )
        if max(slots.values()) < waiting.pods and waiting.pods * waiting.asks[GPU] <= sum(
            each[GPU] for each in free.values()
        ):
            return problem


def _draw(rng: random.Random) -> tuple[Problem, dict[str, dict[str, int]]]:
    nodes = [Node(f"n{index:02}", f"r{index // 4}", rng.choice("aaab")) for index in range(rng.choice([8, 12, 16]))]
    gpus, pods = rng.choice([8, 8, 8, 4]), rng.randint(1, 4)
    waiting = Job("train", pods, {"cpu": gpus * rng.randint(6, 11), GPU: gpus}, rng.choice(["", "", "", "a"]))
    free, running = {each.name: dict(WHOLE) for each in nodes}, list[Job]()
    to_fill = 8 * len(nodes) - round(pods * gpus * rng.uniform(1, 1.5)) - rng.randint(0, 6)
    for index in range(200):
        gpus = rng.choices([1, 2, 3, 4, 8], [10, 6, 1, 4, 1])[0]
        asks = {"cpu": gpus * rng.randint(4, 14), GPU: gpus}
        job = Job(f"job{index}", rng.choices([1, 2, 3], [17, 2, 1])[0], asks, rng.choice([""] * 8 + ["a", "b"]))
        left = {name: dict(amounts) for name, amounts in free.items()}
        for _ in range(job.pods if job.pods * gpus <= to_fill else 0):
            suitable = (each.name for each in nodes if job.model in ("", each.model))
            if fitting := [name for name in suitable if all(left[name][each] >= asks[each] for each in WHOLE)]:
                job.nodes.append(chosen := rng.choice(fitting))
                left[chosen] = {each: left[chosen][each] - asks[each] for each in WHOLE}
        if len(job.nodes) == job.pods:
            running.append(
                replace(job, minutes=rng.randint(1, rng.choice([30, 60, 240])), is_movable=rng.random() < 0.85)
            )
            free, to_fill = left, to_fill - job.pods * gpus
    return Problem(nodes, running, waiting, pods > 1 and rng.random() < 0.3), free


def least_cost(problem: Problem, given: Assignment | None = None) -> int | None:
    """In GPU-minutes. With `given`, exactly those pods must start or be moved, to exactly those nodes."""
    model, costs = cp_model.CpModel(), []
    loads: dict[str, list[tuple[Job, cp_model.LinearExprT]]] = {each.name: [] for each in problem.nodes}
    for job in (*problem.running, problem.waiting):
        moves = model.new_int_var(job is problem.waiting, job is problem.waiting or job.is_movable, "")
        arrives = {each: model.new_int_var(0, job.pods * (job.model in ("", each.model)), "") for each in problem.nodes}
        model.add(sum(arrives.values()) == job.pods * moves)
        costs.append(job.cost * moves)
        for each, number in arrives.items():
            loads[each.name].append((job, number + job.nodes.count(each.name) * (1 - moves)))
            if given is not None:
                model.add(number == [given.get((job.name, index)) for index in range(job.pods)].count(each.name))
    if problem.needs_one_rack:
        racks = {each.rack: model.new_bool_var("") for each in problem.nodes}
        model.add_exactly_one(racks.values())
        for each, number in arrives.items():
            model.add(number <= problem.waiting.pods * racks[each.rack])
    for here in loads.values():
        for resource, whole in WHOLE.items():
            model.add(sum(job.asks[resource] * number for job, number in here) <= whole)
    model.minimize(sum(costs))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.cp_model_probing_level = 0
    status = solver.solve(model)
    if status not in (cp_model.OPTIMAL, cp_model.INFEASIBLE):
        raise RuntimeError(f"the solver ended with {solver.status_name(status)}")
    return round(solver.objective_value) if status == cp_model.OPTIMAL else None


def manifests(problem: Problem) -> list[Json]:
    objects = [node(each.name, WHOLE, {"rack": each.rack, "model": each.model}) for each in problem.nodes]
    objects += [hyper_node(name, 1, "rack") for name in sorted({each.rack for each in problem.nodes})]
    waiting = problem.waiting
    objects.append(group(waiting.pods, {"highestTierAllowed": 1} if problem.needs_one_rack else None, 0))
    objects += [
        pod(f"train-{index}", waiting.asks, 0, nodeSelector=_selector(waiting)) for index in range(waiting.pods)
    ]
    for job in problem.running:
        named = {"name": job.name, "uid": job.name}
        owner, parallel = {"apiVersion": "apps/v1", "kind": "StatefulSet"}, {"podManagementPolicy": "Parallel"}
        objects.append(owner | {"metadata": named | {"namespace": "default"}, "spec": parallel})
        notes = {"scheduling.pumice/movable": str(job.is_movable).lower()}
        if job.pods > 1:
            objects.append(own := group(job.pods, None, 0))
            own["metadata"] |= named | {"uid": f"group of {job.name}"}
            notes["scheduling.k8s.io/group-name"] = job.name
        for index, where in enumerate(job.nodes):
            objects.append(member := pod(f"{job.name}-{index}", job.asks, nodeName=where, nodeSelector=_selector(job)))
            member["metadata"] |= {"annotations": notes, "ownerReferences": [owner | named | {"controller": True}]}
            member["status"] = {"phase": "Running", "startTime": format_time(NOW - 60 * job.minutes)}
    return objects


def _selector(job: Job) -> dict[str, str]:
    return {"model": job.model} if job.model else {}


def plan(problem: Problem) -> tuple[Assignment | None, float]:
    """What pumice would do, and the CPU time in which it found that."""
    engine = engine_with(manifests(problem), Engine(replace(DEFAULT_POLICY, goodput=True), controllers=False))
    engine.run(NOW, limit=0)
    scheduler = engine.scheduler
    unit, began = scheduler.backlog.first(), time.process_time()
    assert unit is not None
    found = plan_moves(scheduler, unit, Movers(scheduler, unit))
    seconds = time.process_time() - began
    if not isinstance(found, MovePlan):
        return None, seconds
    placements = [*found.placements, *(each for targets in found.moves.values() for each in targets)]
    names = (each.pod.name.partition("-") for each in placements)
    nodes = (engine.cluster.nodes.names[each.row] for each in placements)
    return {(job, int(index)): where for (job, _, index), where in zip(names, nodes, strict=True)}, seconds


@dataclass
class Result:
    possible: int = 0
    wrong: int = 0
    costs: list[tuple[int, int]] = field(default_factory=list)  # pumice's and the least, wherever it found a plan
    seconds: list[float] = field(default_factory=list)

    @property
    def mean_excess(self) -> float:
        return statistics.mean(own / least - 1 for own, least in self.costs)


def compare(seeds: range) -> Result:
    result = Result()
    for problem in map(make_problem, seeds):
        least, (found, seconds) = least_cost(problem), plan(problem)
        result.possible += least is not None
        result.seconds.append(seconds)
        if found is not None and least is not None and (own := least_cost(problem, found)) is not None:
            result.costs.append((own, least))
        else:
            result.wrong += found is not None
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many clusters")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    result = compare(range(options.first, options.first + options.seeds))
    found, best = len(result.costs), sum(own == least for own, least in result.costs)
    print(
        f"{result.possible} of {options.seeds} clusters have a plan; pumice found {found}, and {result.wrong} wrongly"
    )
    print(f"its plans cost {result.mean_excess:.1%} more than the best on average, and {best} are the best")
    median, longest = (1000 * each(result.seconds) for each in (statistics.median, max))
    print(f"a search took {median:.0f} ms of CPU in the median, and at most {longest:.0f} ms")
    return int(bool(result.wrong) or found < LEAST_FOUND * result.possible or result.mean_excess > MOST_EXCESS)


if __name__ == "__main__":
    sys.exit(main())
