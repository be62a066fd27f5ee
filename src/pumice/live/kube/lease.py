"""Leader election on a Lease.

It has a thread and a connection of its own, so that neither a long decision nor a queue of writes can hold a renewal
up. A scheduler that is stuck must not keep the Lease that way, so the renewals stop while it is. The server fences
nothing, so the leader must: it starts no write after its deadline, and has each abandoned by the time that a rival
could take over.
"""

from __future__ import annotations

import asyncio
import hashlib
import logging
import math
import random
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

import msgspec

from pumice.api.kinds import NAMESPACE
from pumice.api.times import micro_time
from pumice.api.wire import Json
from pumice.live.kube.client import ApiError, Client, path_of
from pumice.live.kube.kubeconfig import Endpoint
from pumice.live.logs import about
from pumice.live.permissions import LEASE

_log = logging.getLogger(__name__)

DEFAULT_LEASE = "pumice"


def lease_for(scheduler_names: Collection[str], node_selector: Collection[tuple[str, str]]) -> str:
    """Processes with the same work take turns. Those with other scheduler names or other nodes do not wait for them."""
    names = [] if {"volcano", "pumice"} & set(scheduler_names) else sorted(set(scheduler_names))
    if not names and not node_selector:
        return DEFAULT_LEASE
    digest = hashlib.sha256(msgspec.json.encode([names, sorted(node_selector)])).hexdigest()
    return f"{DEFAULT_LEASE}-{digest[:10]}"


class Timing(NamedTuple):
    """In seconds. The first three defaults are kube-scheduler's."""

    lease: int = 15
    deadline: float = 10
    retry: float = 2
    stuck: float = 15  # a scheduler that makes no progress for so long is stuck


class Elector:
    """Takes a Lease and renews it.

    It leads at most once: after another has led, what it believes about its own writes is of no use. A Lease that ran
    out but still names it has had no other holder, so it may go on with that.
    """

    def __init__(
        self, endpoint: Endpoint, namespace: str, name: str, identity: str, timing: Timing, is_stuck: Callable[[], bool]
    ) -> None:
        self._endpoint = endpoint
        self._namespace, self._name = namespace, name
        self._identity = identity
        self._timing = timing
        self._renewed = -math.inf  # when the last renewal that succeeded was begun
        self._is_stuck = is_stuck
        self._withheld = -math.inf  # when a renewal was last left out for that
        self._has_tried = False
        self._is_lost = False
        self._record: Json | None = None
        self._record_since = 0.0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._work, name="lease", daemon=True)
        self._stopping = asyncio.Event()
        self._release = False

    def seconds_to_write(self) -> float:
        age = time.monotonic() - self._renewed
        return self._timing.lease - age if age < self._timing.deadline and not self._is_lost else 0

    async def start(self) -> bool:
        """Returns whether the first attempt took the Lease. If not, the attempts go on."""
        self._thread.start()
        while not self._has_tried and self._thread.is_alive():
            await asyncio.sleep(0.005)
        return self.seconds_to_write() > 0

    async def win(self) -> None:
        while self._renewed == -math.inf and self._thread.is_alive():
            await asyncio.sleep(0.1)

    async def lose(self, is_server_up: Callable[[], bool]) -> None:
        """Returns when another has taken the Lease, or when it cannot be renewed although the server is up."""
        was_down = -math.inf
        while self._thread.is_alive():
            if not is_server_up():
                was_down = time.monotonic()
            elif (
                not self.seconds_to_write() and time.monotonic() > max(was_down, self._withheld) + self._timing.deadline
            ):
                break
            await asyncio.sleep(self._timing.retry / 4)
        self._is_lost = True

    async def stop(self, *, release: bool) -> None:
        """A lease is released only if no write may still land. Otherwise the next leader must wait it out."""
        self._release = release
        self._loop.call_soon_threadsafe(self._stopping.set)
        if self._thread.is_alive():
            await asyncio.to_thread(self._thread.join, self._timing.deadline)
        if not self._thread.is_alive():
            self._loop.close()

    def _work(self) -> None:
        try:
            self._loop.run_until_complete(self._campaign())
        except Exception:
            _log.exception("a fault in leader election")

    async def _campaign(self) -> None:
        async with Client(self._endpoint) as client:
            while not self._stopping.is_set() and not self._is_lost:
                pause = self._timing.retry * random.uniform(0.8, 1.2)
                try:
                    await self._take_or_renew(client)
                except ApiError as error:
                    level = logging.DEBUG if error.status == 409 else logging.WARNING
                    details = about(lease=f"{self._namespace}/{self._name}", error=str(error))
                    _log.log(level, "cannot take or renew the lease", extra=details)
                    pause /= 4 if self.seconds_to_write() else 1
                self._has_tried = True
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), pause)
            if self._release and self._renewed != -math.inf and not self._is_lost:
                self._is_lost = True
                with suppress(ApiError):
                    lease = await self._read(client)
                    if lease and lease["spec"].get("holderIdentity") == self._identity:
                        await self._call(client, "PUT", lease | {"spec": lease["spec"] | {"holderIdentity": ""}})

    async def _take_or_renew(self, client: Client) -> None:
        began = time.monotonic()
        lease = await self._read(client)
        spec: Json = lease.get("spec", {}) if lease else {}
        holder = spec.get("holderIdentity")
        if self._renewed != -math.inf and holder != self._identity and (holder or not self.seconds_to_write()):
            self._is_lost = True
            return
        # Clocks differ, so a lease has expired when we ourselves have seen it stand still for long enough.
        if spec != self._record:
            if holder and holder not in (self._identity, (self._record or {}).get("holderIdentity")):
                _log.info("standing by", extra=about(leader=holder))
            if lease is not None or self._record is None:
                self._record = spec
                self._record_since = time.monotonic()
        if lease is None and self._record:  # deleting the Lease does not stop its holder
            holder = self._record.get("holderIdentity")
        expiry = self._record_since + spec.get("leaseDurationSeconds", self._timing.lease)
        if holder and holder != self._identity and began < expiry:
            return
        if self._is_stuck():
            if self._withheld < self._renewed:
                _log.error("the scheduler is stuck, so the lease is not renewed")
            self._withheld = time.monotonic()
            return
        now = micro_time(time.time())
        ours = spec | {"holderIdentity": self._identity, "leaseDurationSeconds": self._timing.lease, "renewTime": now}
        if spec.get("holderIdentity") != self._identity:
            ours |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        if lease:
            await self._call(client, "PUT", lease | {"spec": ours})
        else:
            await self._create(client, ours)
        self._renewed = began

    async def _create(self, client: Client, spec: Json) -> None:
        lease = {"apiVersion": LEASE.api_version, "kind": LEASE.name, "metadata": {"name": self._name}, "spec": spec}
        try:
            await self._call(client, "POST", lease)
        except ApiError as error:
            if error.missing != NAMESPACE.plural:
                raise
            # A Lease in some other namespace would not keep out a process that starts once this one exists.
            namespace = {"apiVersion": "v1", "kind": NAMESPACE.name, "metadata": {"name": self._namespace}}
            await client.attempt("POST", path_of(NAMESPACE), namespace, seconds=self._timing.deadline / 2)
            _log.info("made the namespace for the lease", extra=about(namespace=self._namespace))
            await self._call(client, "POST", lease)

    async def _read(self, client: Client) -> Json | None:
        try:
            return await self._call(client, "GET")
        except ApiError as error:
            if not error.missing:
                raise
            return None

    async def _call(self, client: Client, method: str, body: Json | None = None) -> Json:
        path = path_of(LEASE, self._namespace, "" if method == "POST" else self._name)
        answer: Json = msgspec.json.decode(await client.attempt(method, path, body, seconds=self._timing.deadline / 2))
        return answer
