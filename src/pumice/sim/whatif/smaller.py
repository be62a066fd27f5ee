"""A smaller job, as adjustments: fewer pods that must start together, or pods that ask for less."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from pumice.api.demand import Demand, spell_term
from pumice.api.job import JobSpec
from pumice.api.kinds import JOB, NATIVE_GROUP
from pumice.api.pod_group import PodGroupSpec
from pumice.api.quantity import millis, spell
from pumice.cluster.gangs import role_of
from pumice.controllers.job.spec import ResolvedJob
from pumice.sim.whatif.changes import AskLess, Operation, Shrink
from pumice.sim.whatif.limits import Limit
from pumice.sim.whatif.search import Adjustment
from pumice.sim.whatif.waiting_job import WaitingJob

_STEPS = {"cpu": (1000, 100), "memory": (2**30, 2**20), "ephemeral-storage": (2**30, 2**20)}  # the largest that suits


def fewer_pods(waiting: WaitingJob, limits: Sequence[Limit]) -> Iterator[list[Adjustment]]:
    obj: Any = waiting.obj
    if waiting.gang is None or (before := waiting.gang.minimum.members) < 2:
        return
    if obj.kind is JOB:
        spec = ResolvedJob(obj).spec
        if any(task.partition_policy for task in spec.tasks):
            return
        patch, parts = partial(_of_job, spec), [task.minimum for task in spec.tasks]
    else:
        patch, parts = partial(_of_group, waiting, obj.body.spec), list(waiting.gang.minimum.roles.values())
    # Only the largest task gives up pods, and it keeps one.
    most = before - 1 if sum(parts) > before or not parts else min(before - sum(parts) + max(parts), before) - 1
    guess = max([waiting.lack, 1, *(-(-each.excess * waiting.size // each.wanted) for each in limits if each.wanted)])
    most = min(most, before - -(-before // 4))  # less than a quarter of its pods is another job, not a smaller one
    if most > 0 and guess < before:
        yield [
            Adjustment(
                lambda fewer: Shrink(before, before - fewer, tuple(patch(before - fewer))), min(guess, most), most
            )
        ]


def smaller_pods(waiting: WaitingJob) -> Iterator[list[Adjustment]]:
    """For pods of which no node has room for even one: what the node that comes nearest would take."""
    shape, table = waiting.shapes[0], waiting.cluster.nodes
    rows = np.flatnonzero(shape.open_but_for())
    if not len(rows) or shape.room[rows].any():
        return
    free = {name: table.resource(name).free[rows].astype(float) for name, size in shape.amounts.items() if size}
    shares = np.minimum.reduce([column / shape.amounts[name] for name, column in free.items()])
    nth = int(np.argsort(-shares, kind="stable")[min(shape.count, len(rows)) - 1])
    adjustments = []
    for name, column in free.items():
        if (size := shape.amounts[name]) > column[nth]:
            step = next((each for each in _STEPS.get(name, ()) if size >= 4 * each), 1)
            top = (size - 1) // step + 1
            asks_alone = any(each.requests.get(name) == millis(spell(name, size)) for each in shape.pod.spec.containers)
            # Less than a quarter of what it asks is another job, not a smaller one.
            if not asks_alone or column[nth] < max(step, size / 4):
                return
            guess = top - int(column[nth] // step)
            adjustments.append(Adjustment(partial(_asking, name, size, top, step), guess, top - max(top // 4, 1)))
    if adjustments:
        yield adjustments


def grain(resource: str) -> int:
    """The finest step in which a request is lowered."""
    return _STEPS.get(resource, (1,))[-1]


def _asking(resource: str, size: int, top: int, step: int, fewer: int) -> AskLess:
    return AskLess(resource, spell(resource, size), spell(resource, (top - fewer) * step))


def _of_job(spec: JobSpec, after: int) -> Iterator[Operation]:
    yield _set("/spec/minAvailable", after)
    index, task = max(enumerate(spec.tasks), key=lambda each: each[1].minimum)
    if after < (of_tasks := sum(each.minimum for each in spec.tasks)) <= spec.min_available:
        fewer = of_tasks - after
        yield _set(f"/spec/tasks/{index}/minAvailable", task.minimum - fewer)
        if task.replicas == task.minimum:
            yield _set(f"/spec/tasks/{index}/replicas", task.replicas - fewer)
            if (spec.min_success or 0) > spec.replicas - fewer:
                yield _set("/spec/minSuccess", spec.replicas - fewer)


def _of_group(waiting: WaitingJob, spec: PodGroupSpec, after: int) -> Iterator[Operation]:
    assert waiting.gang is not None
    if waiting.obj.kind is NATIVE_GROUP:
        yield _set("/spec/schedulingPolicy/gang/minCount", after)
        return
    yield _set("/spec/minMember", after)
    roles, role = waiting.gang.minimum.roles, None
    if (fewer := sum(roles.values()) - after) > 0:
        role = max(roles, key=roles.__getitem__)
        yield _set(f"/spec/minTaskMember/{_escaped(role)}", roles[role] - fewer)
    spared = next((pod for pod in reversed(waiting.pods) if role in (None, role_of(pod))), None)
    of_one = dict(Demand.of_fields(spared.spec)) if spared else {}
    for term, quantity in spec.min_resources.items():
        amount = millis(quantity) // (1 if term.rpartition(".")[2] == "cpu" else 1000)
        left = amount - of_one.get(term, amount // spec.min_member) * (spec.min_member - after)
        yield _set(f"/spec/minResources/{_escaped(term)}", spell_term(term, max(left, 0)))


def _set(path: str, value: int | str) -> Operation:
    return Operation("add", path, value)  # which also replaces


def _escaped(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")
