"""`pumice record`: follows a cluster, and adds each change to a trace as soon as it is known."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter
from typing import Any, BinaryIO

from pumice.api import kinds
from pumice.api.formats import line_of
from pumice.api.objects import Kind, Object
from pumice.live.kube.client import ApiError, Client, path_of
from pumice.live.kube.decoding import Unreadable
from pumice.live.kube.informer import Informer
from pumice.live.logs import about
from pumice.live.permissions import Detail
from pumice.live.recording.recording import Recording
from pumice.live.recording.redaction import Redactor
from pumice.live.recording.snapshot import INDISPENSABLE, OF_OPERATORS, SAVED_KINDS

_log = logging.getLogger(__name__)

_MAKERS_OF_PODS = (kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.STATEFUL_SET, *OF_OPERATORS)
_DETAILS: dict[Kind[Any], Detail] = {kinds.CONFIG_MAP: Detail.OURS, kinds.BATCH_JOB: Detail.FIELDS}


class Recorder:
    """The informers and the output file of a `Recording`."""

    def __init__(self, client: Client, redactor: Redactor, output: BinaryIO) -> None:
        self._client = client
        self._redactor = redactor
        self._output = output
        self._informers: dict[Kind[Any], Informer] = {}
        self._recording: Recording | None = None
        self._unwritten: list[bytes] = []
        self._wakeup = asyncio.Event()
        self._is_stopping = False

    def stop(self) -> None:
        self._is_stopping = True
        self._wakeup.set()

    async def record(self, seconds: float | None) -> Counter[str]:
        """Until `stop`, or for that long. Returns how many pods arrived and ended."""
        for kind in (*SAVED_KINDS, kinds.COMMAND, *self._redactor.more_kinds):
            if kind not in _MAKERS_OF_PODS and await self._may_list(kind):
                detail = _DETAILS.get(kind, Detail.WHOLE)
                self._informers[kind] = Informer(self._client, kind, detail, self._changed, self._wakeup.set)
        following = [asyncio.create_task(informer.follow()) for informer in self._informers.values()]
        try:
            while not self._is_stopping:
                await self._wakeup.wait()
                self._wakeup.clear()
                if self._recording is None and all(informer.is_current for informer in self._informers.values()):
                    self._begin(seconds)
                self._flush()
        finally:
            for task in following:
                task.cancel()
            await asyncio.gather(*following, return_exceptions=True)
        self._flush()
        return self._recording.counts if self._recording else Counter()

    async def _may_list(self, kind: Kind[Any]) -> bool:
        try:
            await self._client.request("GET", f"{path_of(kind)}?limit=1")
        except ApiError as error:
            if error.status == 403 and kind not in INDISPENSABLE:
                _log.warning("a kind is left out, as you may not list it", extra=about(kind=repr(kind)))
                return False
            if error.status != 404 or kind in INDISPENSABLE:  # its informer finds out what a 404 means
                raise
        return True

    def _begin(self, seconds: float | None) -> None:
        self._recording = Recording(self._redactor, lambda each: self._unwritten.append(line_of(each)), time.time())
        objects = [obj for informer in self._informers.values() for obj in informer.objects.values()]
        self._recording.begin(filter(None, map(_readable, objects)))
        self._flush()
        _log.info("recording", extra=about(server=self._client.endpoint.server.server))
        if seconds is not None:
            asyncio.get_running_loop().call_later(seconds, self.stop)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if isinstance(new, Unreadable) and not isinstance(old, Unreadable):
            _log.warning("an object cannot be understood", extra=about(object=repr(new), error=new.problem))
        old, new = _readable(old), _readable(new)
        if self._recording is None or (obj := new or old) is None:
            return
        try:
            self._recording.changed(old, new, time.time(), after_gap=not self._informers[obj.kind].is_current)
        except Exception:  # whatever the fault, it must stay with this object
            _log.exception("a fault in pumice", extra=about(object=repr(obj)))

    def _flush(self) -> None:
        if self._unwritten:
            lines, self._unwritten = self._unwritten, []
            self._output.writelines(line + b"\n" for line in lines)
            self._output.flush()


def _readable(obj: Object | None) -> Object | None:
    return obj.remains if isinstance(obj, Unreadable) else obj
