"""The output of `queue list`: the scheduler's own figures, whichever configuration defines the tree."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pumice.api.kinds import QUEUE
from pumice.api.node_flavor import on_flavor, split_flavor
from pumice.api.quantity import spell
from pumice.api.requests import PADDING_OF, is_extended
from pumice.api.wire import Json
from pumice.cluster.cluster import Cluster
from pumice.cluster.queues import Queue
from pumice.report.page import Page, Span
from pumice.report.queue_notes import QueueNotes
from pumice.report.words import amount
from pumice.scheduler.scheduler import Scheduler

_COLUMNS = ("used", "deserved", "guarantee", "limit", "wanted")
_UNSHARED = ("pods", *PADDING_OF.values())


@dataclass
class _Load:
    """The jobs and demand of a queue and its descendants."""

    running_jobs: int = 0
    waiting_jobs: int = 0
    waiting_pods: int = 0
    wanted: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class QueueUsage:
    """One queue's line in `queue list`."""

    queue: Queue
    branch: str  # the lines of the tree before its name
    state: str
    problem: str  # why it is not in the tree
    share: float | None
    load: _Load
    notes: QueueNotes
    amounts: Mapping[str, Mapping[str, int]]  # by the names of `_COLUMNS`
    flavors: Mapping[str, Mapping[str, Mapping[str, int]]]  # by flavor, the same, but for what is wanted


def queue_usage(scheduler: Scheduler) -> list[QueueUsage]:
    """Each parent before its children. Last come those that pods or Queues name, but that do not hang in the tree."""
    cluster, shares = scheduler.cluster, scheduler.shares
    loads, objects = _loads(cluster), cluster.store.of(QUEUE)
    branches = dict(_branches(cluster.queues.root, "", ""))
    detached = [each for name, each in sorted(cluster.queues.by_name.items()) if name in objects or each in loads]
    found = []
    for queue in dict.fromkeys([*branches, *detached]):
        if queue not in branches:
            state = "Invalid" if queue.name in objects else "Missing"
        else:
            stated = objects[queue.name].body.status.state if queue.name in objects else ""
            state = stated or ("Open" if queue.spec.is_open else "Closed")
        load = loads[queue]
        deserved = {name: int(size) for name, size in shares.deserved(queue).items()}
        held = cluster.held_by(queue).items()
        used = {name: size for name, size in held if size and split_flavor(name)[0] not in _UNSHARED}
        wanted = {name: size for name, size in load.wanted.items() if size and name not in _UNSHARED}
        columns = used, deserved, cluster.flavors.stated_guarantee(queue), queue.limit, wanted
        amounts, flavors = {}, defaultdict[str, dict[str, dict[str, int]]](dict)
        for title, column in zip(_COLUMNS, columns, strict=True):
            amounts[title], by_flavor = cluster.flavors.apart(column)
            for flavor, sizes in by_flavor.items():
                flavors[flavor][title] = sizes
        share = round(shares.share(queue), 4) if deserved else None
        problem = "" if queue in branches else queue.problem
        notes = QueueNotes.of(scheduler, queue)
        found.append(QueueUsage(queue, branches.get(queue, ""), state, problem, share, load, notes, amounts, flavors))
    return found


def queues_json(found: Sequence[QueueUsage]) -> Json:
    return {"queues": [_queue_json(each) for each in found]}


def queues_text(page: Page, found: Sequence[QueueUsage]) -> None:
    cells = [_cells(each) for each in found]
    given = {title for each in cells for sizes in each.values() for title in sizes}
    amounts = [name for name in _COLUMNS if name in ("used", "wanted") or name in given]
    has_past = any(each.notes.past_share is not None for each in found)
    rows: list[list[Span]] = []
    for each, by_resource in zip(found, cells, strict=True):
        share = "-" if each.share is None else f"{each.share:.0%}"
        state = each.state if each.state == "Open" else (each.state, "yellow")
        jobs = f"{each.load.running_jobs:,}", f"{each.load.waiting_jobs:,}"
        past = ["-" if each.notes.past_share is None else f"{each.notes.past_share:.0%}"] * has_past
        lead: list[Span] = [each.branch + each.queue.name, state, share, *past, *jobs]
        for name in sorted(by_resource) or [""]:
            resource, sizes = split_flavor(name)[0], map(by_resource[name].get, amounts)
            rows.append([*lead, name, *("-" if size is None else amount(resource, size) for size in sizes)])
            lead = [_below(each.branch) + ("│" if each.queue.children else ""), *[""] * (len(lead) - 1)]
    headers = [
        "QUEUE",
        "STATE",
        ">SHARE",
        *[">PAST USE"] * has_past,
        ">RUNNING",
        ">WAITING",
        "RESOURCE",
        *(f">{name.upper()}" for name in amounts),
    ]
    page.table(headers, rows, indent=0)
    for each in found:
        if each.problem:
            page.line(f"{each.queue.name} takes no jobs: {each.problem}.", indent=0)
    for spending in dict.fromkeys(spending for each in found for spending in each.notes.budgets):
        page.line((spending.description, "yellow" if spending.is_spent else ""), indent=0)
    for clause in dict.fromkeys(each.notes.time_limit.clause for each in found if each.notes.time_limit.clause):
        page.line(f"{clause}.", indent=0)


def _cells(usage: QueueUsage) -> defaultdict[str, dict[str, int]]:
    """By resource and column. CPUs and memory are given by flavor only where the queue has an amount of them there."""
    cells: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for flavor, columns in {"": usage.amounts, **usage.flavors}.items():
        stated = {resource for title, column in columns.items() if title != "used" for resource in column}
        for title, column in columns.items():
            for resource, size in column.items():
                if not flavor or is_extended(resource) or resource in stated:
                    cells[on_flavor(resource, flavor) if flavor else resource][title] = size
    return cells


def _queue_json(usage: QueueUsage) -> Json:
    queue, load = usage.queue, usage.load
    return {
        "name": queue.name,
        "parent": queue.parent.name if queue.parent and not usage.problem else None,
        "state": usage.state,
        **({"problem": usage.problem} if usage.problem else {}),
        "share": usage.share,
        "runningJobs": load.running_jobs,
        "waitingJobs": load.waiting_jobs,
        "waitingPods": load.waiting_pods,
        **usage.notes.json(),
        **_spelt(usage.amounts),
        **({"flavors": {name: _spelt(usage.flavors[name]) for name in sorted(usage.flavors)}} if usage.flavors else {}),
    }


def _spelt(columns: Mapping[str, Mapping[str, int]]) -> Json:
    return {title: {name: spell(name, column[name]) for name in sorted(column)} for title, column in columns.items()}


def _branches(queue: Queue, branch: str, indent: str) -> Iterator[tuple[Queue, str]]:
    yield queue, branch
    for child in queue.children:
        own = indent + ("└─ " if child is queue.children[-1] else "├─ ")
        yield from _branches(child, own, _below(own))


def _below(branch: str) -> str:
    return branch.replace("├─", "│ ").replace("└─", "  ")


def _loads(cluster: Cluster) -> defaultdict[Queue, _Load]:
    """A job runs if it has a pod on a node. It waits if it has none, and has pods to place or is yet to make them."""
    loads: defaultdict[Queue, _Load] = defaultdict(_Load)
    running = {each.job.obj.uid: each.job for each in cluster.placements.by_uid.values() if each.job}
    waiting = {job.obj.uid: job for job, _ in cluster.waiting.values()}
    for gang in cluster.gangs.values():
        if gang.job and gang.group and not gang.members and gang.group.body.status.phase in ("", "Pending", "Inqueue"):
            waiting[gang.job.obj.uid] = gang.job
    for uid, job in (waiting | running).items():
        for queue in job.queue.path:
            loads[queue].running_jobs += uid in running
            loads[queue].waiting_jobs += uid not in running
    for leaf, count in Counter(job.queue for job, _ in cluster.waiting.values()).items():
        for queue in leaf.path:
            loads[queue].waiting_pods += count
    for leaf in cluster.queues.by_name.values():
        for queue in leaf.path if any(leaf.wanted.values()) else ():
            loads[queue].wanted.update(leaf.wanted)
    return loads
