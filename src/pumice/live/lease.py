"""Leader election on a Lease.

It has a thread and a connection of its own, so that neither a long decision nor a queue of writes can hold a renewal
up. The server fences nothing, so the leader must: it starts no write after its deadline, and has each abandoned by the
time that a rival could take over.
"""

from __future__ import annotations

import asyncio
import logging
import math
import random
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import msgspec

from pumice.api.wire import Json
from pumice.live.access import LEASE
from pumice.live.client import ApiError, Client, path_of
from pumice.live.events import micro_time
from pumice.live.kubeconfig import Endpoint
from pumice.live.logs import about

_log = logging.getLogger(__name__)


class Timing(NamedTuple):
    """In seconds. The defaults are kube-scheduler's."""

    lease: int = 15
    deadline: float = 10
    retry: float = 2


class Elector:
    """It leads at most once: after a loss, what it believes about its own writes is of no use."""

    def __init__(self, endpoint: Endpoint, namespace: str, name: str, identity: str, timing: Timing) -> None:
        self._endpoint = endpoint
        self._namespace, self._name = namespace, name
        self._identity = identity
        self._timing = timing
        self._renewed = -math.inf  # when the last renewal that succeeded was begun
        self._record: Json | None = None
        self._record_since = 0.0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._work, name="lease", daemon=True)
        self._stopping = asyncio.Event()
        self._release = False

    def seconds_to_write(self) -> float:
        age = time.monotonic() - self._renewed
        return self._timing.lease - age if age < self._timing.deadline else 0

    async def win(self) -> None:
        self._thread.start()
        while self._renewed == -math.inf and self._thread.is_alive():
            await asyncio.sleep(0.1)

    async def lose(self) -> None:
        while self.seconds_to_write():
            await asyncio.sleep(self._timing.retry / 4)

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
            while not self._stopping.is_set() and (self._renewed == -math.inf or self.seconds_to_write()):
                pause = self._timing.retry * random.uniform(0.8, 1.2)
                try:
                    await self._take_or_renew(client)
                except ApiError as error:
                    level = logging.DEBUG if error.status == 409 else logging.WARNING
                    _log.log(level, "cannot take or renew the lease", extra=about(error=str(error)))
                    pause /= 4 if self.seconds_to_write() else 1
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), pause)
            if self._release and self.seconds_to_write():
                self._renewed = 0
                with suppress(ApiError):
                    lease = await self._read(client)
                    if lease and lease["spec"].get("holderIdentity") == self._identity:
                        await self._call(client, "PUT", lease | {"spec": lease["spec"] | {"holderIdentity": ""}})

    async def _take_or_renew(self, client: Client) -> None:
        began = time.monotonic()
        lease = await self._read(client)
        spec: Json = lease.get("spec", {}) if lease else {}
        holder = spec.get("holderIdentity")
        # Clocks differ, so a lease has expired when we ourselves have seen it stand still for long enough.
        if spec != self._record:
            if holder and holder not in (self._identity, (self._record or {}).get("holderIdentity")):
                _log.info("standing by", extra=about(leader=holder))
            if lease is not None or self._record is None:
                self._record = spec
                self._record_since = time.monotonic()
        if lease is None and self._record:  # deleting the Lease does not stop its holder
            holder = self._record.get("holderIdentity")
        if holder and holder != self._identity:
            if self.seconds_to_write():
                self._renewed = 0
                return
            if began < self._record_since + spec.get("leaseDurationSeconds", self._timing.lease):
                return
        now = micro_time(time.time())
        ours = spec | {"holderIdentity": self._identity, "leaseDurationSeconds": self._timing.lease, "renewTime": now}
        if spec.get("holderIdentity") != self._identity:
            ours |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        fresh = {"apiVersion": LEASE.api_version, "kind": LEASE.name, "metadata": {"name": self._name}}
        await self._call(client, "PUT" if lease else "POST", (lease or fresh) | {"spec": ours})
        if self._renewed == -math.inf or self.seconds_to_write():
            self._renewed = began

    async def _read(self, client: Client) -> Json | None:
        try:
            return await self._call(client, "GET")
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def _call(self, client: Client, method: str, body: Json | None = None) -> Json:
        path = path_of(LEASE, self._namespace, "" if method == "POST" else self._name)
        answer: Json = msgspec.json.decode(await client.attempt(method, path, body, seconds=self._timing.deadline / 2))
        return answer
