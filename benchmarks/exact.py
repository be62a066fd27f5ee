"""Gang placement against an exact solver, on small clusters that are nearly full.

A seed makes a cluster and a gang. CP-SAT says whether the gang can be placed, and in how low a tier; then pumice tries.
Whatever pumice binds is given back to the solver, which must accept it.
"""

import argparse
import random
import sys
from collections import Counter
from dataclasses import dataclass

from ortools.sat.python import cp_model

from benchmarks.topology import GPU, bindings, engine_with, group, hyper_node, node, pod

RESOURCES = ("cpu", "memory", GPU)
GOALS = {"identical": 1.0, "mixed": 0.99}
TOP = 3


@dataclass(frozen=True)
class Node:
    name: str
    free: tuple[int, ...]
    rack: str
    spine: str
    model: str

    def domain(self, tier: int) -> str:
        return (self.rack, self.spine, "")[tier - 1]


@dataclass(frozen=True)
class Problem:
    """A gang and the nodes to place it on."""

    nodes: list[Node]
    pods: list[tuple[tuple[int, ...], str]]  # what each asks for, and the only model of node that it takes, if any
    least: int
    limit: int | None  # the highest tier that the gang may span, if it has a topology
    subgroup_size: int  # each subgroup must share a rack; 0 for none
    affinity: str  # "apart" for a node each, "near" for one spine, or empty


def make_problem(seed: int, kind: str) -> Problem:
    rng = random.Random(f"{kind} {seed}")

    def shape() -> tuple[tuple[int, ...], str]:
        return (rng.randint(1, 9), rng.randint(1, 12), rng.choice([0, 0, 1, 1, 2, 4])), rng.choice(["", "", "", "a"])

    nodes = []
    for spine in range(rng.randint(1, 2)):
        for rack in range(rng.randint(2, 3)):
            for index in range(rng.randint(1, 4)):
                free = rng.randint(2, 16), rng.randint(4, 24), rng.choice([0, 1, 2, 2, 4])
                nodes.append(Node(f"n{spine}{rack}{index}", free, f"r{spine}{rack}", f"s{spine}", rng.choice("aab")))
    limit = rng.choice([None, None, 1, 2, TOP])
    shapes = [shape() for _ in range(1 if kind == "identical" else rng.randint(2, 4))]
    # The gang is about as large as some domain has room for, which is where a wrong choice shows.
    scope = rng.choice(nodes), rng.randint(1, limit) if limit else TOP
    left = [[*each.free, each.model] for each in nodes if each.domain(scope[1]) == scope[0].domain(scope[1])]
    pods = []
    for asks, model in (rng.choice(shapes) for _ in range(60)):
        fitting = [each for each in left if model in ("", each[3]) and all(map(int.__ge__, each[:3], asks))]
        if fitting and len(pods) < 24:
            chosen = rng.choice(fitting)
            chosen[:3] = map(int.__sub__, chosen[:3], asks)
            pods.append((asks, model))
    pods += [rng.choice(shapes) for _ in range(max(2 - len(pods), rng.choice([0, 0, 1])))]
    rng.shuffle(pods)
    twist = rng.choice(["", "", "", "", "surplus", "subgroups", "apart", "near"])
    if twist == "subgroups":
        size = rng.randint(2, min(4, len(pods)))
        pods = pods[: max(1, len(pods) // size - rng.randint(0, 1)) * size]
        return Problem(nodes, pods, len(pods), limit, size, "")
    if twist in ("apart", "near"):
        pods = pods[: max(2, min(len(pods), len(left)) * 2 // 3)]
        return Problem(nodes, pods, len(pods), limit, 0, twist)
    return Problem(nodes, pods, len(pods) - (twist == "surplus"), limit, 0, "")


def lowest_tier(problem: Problem, given: dict[int, str] | None = None) -> int | None:
    """The lowest tier in which the gang fits; with `given`, when its pods must be on exactly those nodes."""
    tiers = range(1, problem.limit + 1) if problem.limit else [TOP]
    return next((tier for tier in tiers if _is_solvable(problem, tier, given)), None)


def _is_solvable(problem: Problem, tier: int, given: dict[int, str] | None) -> bool:
    model, everyone = cp_model.CpModel(), range(len(problem.pods))
    assignments = {
        (index, each): model.new_bool_var("")
        for index, (asks, wanted) in enumerate(problem.pods)
        for each in problem.nodes
        if wanted in ("", each.model) and all(map(int.__ge__, each.free, asks))
        if given is None or given.get(index) == each.name
    }

    def keep_together(indices: range, level: int) -> None:
        chosen = {each.domain(level): model.new_bool_var("") for each in problem.nodes}
        model.add_exactly_one(chosen.values())
        for (index, each), assigned in assignments.items():
            if index in indices:
                model.add_implication(assigned, chosen[each.domain(level)])

    for index in everyone:
        model.add_at_most_one(assignments[index, each] for each in problem.nodes if (index, each) in assignments)
    model.add(sum(assignments.values()) >= max(problem.least, len(given or ())))
    for each in problem.nodes:
        here = [index for index in everyone if (index, each) in assignments]
        for resource, free in enumerate(each.free):
            model.add(sum(problem.pods[index][0][resource] * assignments[index, each] for index in here) <= free)
        if problem.affinity == "apart":
            model.add_at_most_one(assignments[index, each] for index in here)
    keep_together(everyone, min(tier, 2) if problem.affinity == "near" else tier)
    for start in everyone[:: problem.subgroup_size] if problem.subgroup_size else ():
        keep_together(range(start, start + problem.subgroup_size), 1)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.cp_model_probing_level = 0
    solver.parameters.linearization_level = 2
    status = solver.solve(model)
    if status not in (cp_model.OPTIMAL, cp_model.INFEASIBLE):
        raise RuntimeError(f"the solver ended with {solver.status_name(status)}")
    return bool(status == cp_model.OPTIMAL)


def place(problem: Problem) -> dict[int, str]:
    """The node that pumice gives to each pod."""
    objects, whole = [], (64, 128, 8)
    for each in problem.nodes:
        labels = {"rack": each.rack, "spine": each.spine, "model": each.model}
        objects.append(node(each.name, dict(zip(RESOURCES, whole, strict=True)), labels))
        used = dict(zip(RESOURCES, map(int.__sub__, whole, each.free), strict=True))
        objects.append(pod(f"on-{each.name}", used, nodeName=each.name))
    for tier, label in enumerate(("rack", "spine"), 1):
        objects += [hyper_node(name, tier, label) for name in sorted({each.domain(tier) for each in problem.nodes})]
    limit = problem.limit and ({"mode": "soft"} if problem.limit == TOP else {"highestTierAllowed": problem.limit})
    objects.append(group(problem.least, limit or None, problem.subgroup_size))
    key = "spine" if problem.affinity == "near" else "kubernetes.io/hostname"
    term = {"labelSelector": {"matchLabels": {"job": "train"}}, "topologyKey": key}
    terms = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    affinity = {"": {}, "near": {"podAffinity": terms}, "apart": {"podAntiAffinity": terms}}[problem.affinity]
    for index, (asks, model) in enumerate(problem.pods):
        requests, part = dict(zip(RESOURCES, asks, strict=True)), index // (problem.subgroup_size or len(problem.pods))
        selector = {"model": model} if model else {}
        objects.append(pod(f"train-{index}", requests, part, nodeSelector=selector, affinity=affinity))
    return {int(name.removeprefix("train-")): where for name, where in bindings(engine_with(objects)).items()}


def compare(kind: str, seeds: range) -> Counter[str]:
    """Counts the gangs that are `possible`, `placed`, placed in the `lowest` tier, and placed in a `wrong` way."""
    counts: Counter[str] = Counter()
    for seed in seeds:
        problem = make_problem(seed, kind)
        best, found = lowest_tier(problem), place(problem)
        reached = lowest_tier(problem, found) if found else None
        if problem.least < len(found):  # the surplus may reach further than the minimum had to
            reached = reached and lowest_tier(problem, dict(list(found.items())[: problem.least]))
        counts.update(
            possible=int(best is not None),
            placed=int(reached is not None),
            lowest=int(reached is not None and reached == best),
            wrong=int(bool(found) and reached is None),
        )
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2000, help="how many clusters for each kind of gang")
    seeds, failed = range(parser.parse_args().seeds), False
    for kind, goal in GOALS.items():
        counts = compare(kind, seeds)
        print(
            f"{kind}: {counts['possible']} of {len(seeds)} gangs can be placed; pumice placed {counts['placed']}, "
            f"{counts['lowest']} in the lowest tier, and {counts['wrong']} wrongly",
            flush=True,
        )
        failed |= bool(counts["wrong"]) or counts["placed"] < goal * counts["possible"]
        failed |= kind == "identical" and counts["lowest"] < counts["possible"]
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
