"""`pumice run` from start to end."""

from __future__ import annotations

import asyncio
import logging
import math
import secrets
import socket
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from pumice.accounts.records import UsageRecords
from pumice.api.command import INSTALL_NAMESPACE
from pumice.engine import Engine
from pumice.live.configuration import Configuration
from pumice.live.crd_check import warn_of_pruning
from pumice.live.driver import Driver, Observer
from pumice.live.kube.client import Client
from pumice.live.kube.kubeconfig import Endpoint
from pumice.live.kube.lease import Elector, Timing, lease_for
from pumice.live.logs import about
from pumice.live.memory import keep_trimming, short_collections
from pumice.live.shadow import Shadow
from pumice.live.time_zone import local_time_zone

_log = logging.getLogger(__name__)

_DRAIN_SECONDS = 15.0  # a pod is killed 30 s after SIGTERM


class LeaseLostError(Exception):
    """The lease was not renewed in time, so another replica may be leading."""


@dataclass(frozen=True, slots=True)
class Settings:
    """The options of `pumice run`."""

    scheduler_names: tuple[str, ...] = ()
    config_files: tuple[str, ...] = ()
    config_map: tuple[str, str] | None = None
    controllers: bool = True
    leader_elect: bool = True
    listen: tuple[str, int] | None = None
    dry_run: bool = False
    node_selector: frozenset[tuple[str, str]] = frozenset()
    lease_name: str | None = None  # by default it follows from the scheduler names and the node selector
    timing: Timing = field(default_factory=Timing)
    shadow: Shadow | None = None  # of a dry run
    metrics_name_workloads: bool = False


async def serve(endpoint: Endpoint, settings: Settings, stop: asyncio.Event, observer: Observer | None = None) -> None:
    """Schedules until `stop` is set. Raises `InputError`, `CredentialsError` or `LeaseLostError`."""
    identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
    client = Client(endpoint)
    configuration = Configuration(client, settings.config_files, settings.config_map)

    def names() -> frozenset[str]:
        return configuration.policy.served_names(settings.scheduler_names)

    def is_stuck() -> bool:
        return driver.thread.stalled_seconds > settings.timing.stuck

    elector = None
    if settings.leader_elect and not settings.dry_run:
        lease_name = settings.lease_name or lease_for(settings.scheduler_names, settings.node_selector)
        elector = Elector(endpoint, endpoint.namespace, lease_name, identity, settings.timing, is_stuck)

    def make_engine() -> Engine:
        policy = replace(configuration.policy, node_selector=settings.node_selector)
        engine = Engine(
            policy,
            serves=names(),
            controllers=settings.controllers,
            live=True,
            time_zone=local_time_zone(),
            marks_victims=not settings.dry_run,  # there the evictions would wait for ever for their marks
            own_namespace=INSTALL_NAMESPACE if endpoint.namespace == "default" else endpoint.namespace,
        )
        if not settings.dry_run:
            engine.scheduler.hooks.add(UsageRecords(engine.scheduler))
        return engine

    driver: Driver = Driver(
        client,
        make_engine,
        identity=identity,
        controllers=settings.controllers,
        dry_run=settings.dry_run,
        seconds_to_write=elector.seconds_to_write if elector else lambda: math.inf,
        observer=observer,
        shadow=settings.shadow,
    )
    async with AsyncExitStack() as stack:
        stack.enter_context(short_collections())
        stack.callback(driver.thread.stop)
        stack.callback(asyncio.create_task(driver.thread.keep_beating()).cancel)
        await stack.enter_async_context(client)
        if settings.listen:
            from pumice.live.endpoints import serving

            endpoints = serving(
                *settings.listen, driver, configuration, is_stuck, names_workloads=settings.metrics_name_workloads
            )
            await stack.enter_async_context(endpoints)
        if observer:
            await stack.enter_async_context(observer.attend(driver))
        serves = ",".join(sorted(names()))
        _log.info("starting", extra=about(server=endpoint.server.server, serves=serves, id=identity))
        stack.callback(asyncio.create_task(keep_trimming()).cancel)
        if settings.controllers:
            stack.callback(asyncio.create_task(warn_of_pruning(client)).cancel)
        try:
            watching = [configuration.informer.follow()] if configuration.informer else []
            await _first_of(stop.wait(), _operate(driver, configuration, elector), driver.loads.follow(), *watching)
        finally:
            may_write = elector is None or elector.seconds_to_write()
            finished = await driver.outbox.close(_DRAIN_SECONDS if may_write else 0)
            await driver.close()
            if elector:
                await elector.stop(release=finished)
    _log.info("stopped")


async def _operate(driver: Driver, configuration: Configuration, elector: Elector | None) -> None:
    await configuration.settle()
    driver.policy_changed()
    await _first_of(configuration.follow(driver.policy_changed, driver.record_event), _lead(driver, elector))


async def _lead(driver: Driver, elector: Elector | None) -> None:
    if elector is None:
        await driver.lead()
    if not await elector.start():
        await driver.follow()
        await _first_of(driver.stand_by(), elector.win())
    _log.info("leading")
    await _first_of(driver.lead(), elector.lose(lambda: driver.is_current))
    raise LeaseLostError("the lease was not renewed in time, so this replica has stopped writing")


async def _first_of(*work: Coroutine[Any, Any, object]) -> None:
    """Runs them until one ends, cancels the rest, and raises what that one raised."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
