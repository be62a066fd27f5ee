"""What `pumice job submit --dry-run` says of whether and when Jobs would start."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import msgspec

from pumice.api import kinds
from pumice.api.decoding import decode
from pumice.api.errors import FieldError
from pumice.api.quantity import Quantity, read_amounts, spell
from pumice.api.wire import Json
from pumice.cli import connection, live_cluster
from pumice.cli.process import collector_paused
from pumice.controllers.job.manifests import planned
from pumice.live.commands import fetch_if_allowed, queues_of
from pumice.live.kube.client import Client
from pumice.live.own_namespace import OwnJob, with_groups
from pumice.report.from_status import clock_time, place_in_words
from pumice.report.verdicts import job_verdict
from pumice.report.words import duration
from pumice.sim.explain import Explainer
from pumice.sim.input.script import Script
from pumice.sim.whatif.adviser import Adviser
from pumice.sim.whatif.snapshot import Job


def outlooks(kubeconfig: str | None, context: str | None, jobs: Sequence[Json]) -> list[list[str]]:
    """Some sentences for each Job, as the server would have stored it."""

    async def from_statuses(client: Client) -> list[list[str]]:
        return [await _from_own_namespace(client, job) for job in jobs]

    if not live_cluster.may_read(kubeconfig, context):
        return connection.talk(kubeconfig, context, from_statuses)
    with collector_paused():
        manifests, policy = live_cluster.read(kubeconfig, context, (), None)
        if policy.extenders:
            return [["Whether it would start is not known, as the scheduler's extenders are not asked."] for _ in jobs]
        added = [decode(kinds.JOB, msgspec.json.encode(job)) for job in jobs]
        manifests.objects += added
        manifests.start = float(int(time.time()))
        explainer = Explainer(Script(manifests, builtin_queues=not policy.defines_queues), policy, advises=True)
        asked = [explainer.named([f"job/{job.key}"])[1][0] for job in added]
        adviser = explainer.adviser([], asked, named=True)
        assert adviser is not None
        return [list(_from_cluster(explainer, adviser, job)) for job in asked]


def _from_cluster(explainer: Explainer, adviser: Adviser, job: Job) -> Iterator[str]:
    """The verdict is the first line of `explain`."""
    verdict = job_verdict(explainer, adviser, job)
    yield f"It {verdict.words}{verdict.reason and f': {verdict.reason}'}."
    if verdict.starts or (waiting := explainer.what_must_start(job)) is None:
        return
    start, reason = adviser.estimate(explainer.waiting_job(waiting))
    if start is None:
        yield f"Its start is unknown: {reason}."
    else:
        when = f"in {duration(start.seconds)}, at about {clock_time(adviser.now + start.seconds, adviser.now)}"
        yield f"It would start {when}, if jobs run as long as they declare and no others arrive."


async def _from_own_namespace(client: Client, job: Json) -> list[str]:
    """Its place is not guessed: that depends on its priority, size and run time against those of others' jobs."""
    namespace = job["metadata"]["namespace"]
    needs = _amounts(planned(decode(kinds.JOB, msgspec.json.encode(job)))[0]["spec"].get("minResources", {}))
    quotas = await fetch_if_allowed(client, kinds.RESOURCE_QUOTA, namespace)
    if obstacle := next((each for quota in quotas for each in _over_quota(needs, quota)), None):
        return [obstacle]
    [queue] = await queues_of(client, [job])
    others = await with_groups(client, namespace, await fetch_if_allowed(client, kinds.JOB, namespace))
    unknown = f"Whether it would start at once cannot be told with rights in namespace {namespace} alone."
    return [unknown, _line(job, queue, others)]


def _over_quota(needs: Mapping[str, int], quota: Json) -> Iterator[str]:
    """Whether a scoped quota takes in a Job's pods is left to the API server."""
    spec, title = quota.get("spec", {}), f"ResourceQuota {quota['metadata']['name']}"
    used = _amounts(quota.get("status", {}).get("used", {}))
    for name, hard in () if spec.get("scopes") or spec.get("scopeSelector") else _amounts(spec.get("hard", {})).items():
        wanted, left = needs.get(name, 0), max(hard - used.get(name, 0), 0)
        asked = f"it needs {spell(name, wanted)} {name}"
        if wanted > hard:
            yield f"It would never start: {asked}, and {title} allows {spell(name, hard)}."
        elif wanted > left:
            yield f"It would wait: {asked}, and {title} has {spell(name, left)} left."


def _line(job: Json, queue: str, others: Sequence[OwnJob]) -> str:
    """A Job that names no queue goes where the others that name none have gone."""
    named = job["spec"].get("queue")
    mates = [each for each in others if each.queue == queue or each.job["spec"].get("queue") == named]
    placed = [(place, each.name) for each in mates if (place := each.place)]
    if not placed:
        return "Once it is submitted, `pumice job list` gives its place in line and any estimated start."
    place, name = max(placed, key=lambda each: each[0].first)
    waiting = f"At least {place.first:,} {'job waits' if place.first == 1 else 'jobs wait'} in its queue"
    return f"{waiting}: job/{name} is {place_in_words(place, time.time())}."


def _amounts(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    """To a quota, `cpu` and `requests.cpu` are the same."""
    with suppress(FieldError):
        return dict(read_amounts({name.removeprefix("requests."): size for name, size in quantities.items()}, ""))
    return {}
