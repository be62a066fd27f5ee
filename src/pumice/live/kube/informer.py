"""Keeping a copy of one kind: a list, then a watch from the list's version, and a list again when that is too old."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from typing import Any, NoReturn

from pumice.api.objects import Kind, Object, object_key
from pumice.api.wire import read
from pumice.live.kube.client import ApiError, Client, Status, WatchEvent
from pumice.live.kube.decoding import header, keep
from pumice.live.kube.discovery import change_version, is_not_installed, unknown_version
from pumice.live.logs import about
from pumice.live.permissions import Detail
from pumice.live.slices import Gate, in_slices

_log = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS = 0.1
_LONGEST_BACKOFF_SECONDS = 10.0  # nothing is scheduled meanwhile
_MISSING_KIND_SECONDS = 10.0
# Deleting a CRD deletes its objects first, and the watch shows that. A kind that goes with its objects still there is
# more likely unknown to one API server of several, or to one that is starting.
_DOUBT_SECONDS = 30.0
_SLICE_SECONDS = 0.01

Listener = Callable[[Object | None, Object | None], None]
"""Hears of an object before and after a change; None where it did not exist."""


class Informer:
    """An up-to-date copy of the objects of one kind.

    `notify` is called after each batch of changes, and when the copy becomes current. The copy changes in slices,
    each of which first waits for the `gate`.
    """

    def __init__(
        self,
        client: Client,
        kind: Kind[Any],
        detail: Detail,
        listener: Listener,
        notify: Callable[[], None],
        *,
        only: tuple[str, str] | None = None,
        gate: Gate | None = None,
    ) -> None:
        self.kind = kind
        self.objects: dict[str, Object] = {}
        self.is_current = False  # listed, and followed since without a gap
        self._client = client
        self._detail = detail
        self._listener = listener
        self._notify = notify
        self._gate = gate
        self._namespace = only[0] if only else ""
        self._query: Mapping[str, str] = {"fieldSelector": f"metadata.name={only[1]}"} if only else {}
        self._version = ""
        self._is_missing = False
        self._unlisted_since: float | None = None  # since when discovery has left the kind out
        self._lacks_documents = False
        self._lists_at_once = False

    @property
    def is_installed(self) -> bool:
        return not self._is_missing

    def keep_whole(self) -> bool:
        """From the next list on. Returns whether that is a change."""
        if self._detail is Detail.WHOLE:
            return False
        self._detail, self._lacks_documents = Detail.WHOLE, True
        return True

    def require_list(self) -> None:
        """Has the next `follow` begin with a list."""
        self._version, self.is_current = "", False

    async def follow(self) -> NoReturn:
        backoff = 0.0
        while True:
            began, version, retry_after = time.monotonic(), self._version, 0.0
            try:
                if not await self._list_and_watch():
                    await self._do_without()
                    continue
            except ApiError as error:
                if error.status in (410, 504):  # our version is too old, or newer than a restored server's
                    self._version = ""
                retry_after = min(error.retry_after or 0, _LONGEST_BACKOFF_SECONDS)
                level = logging.DEBUG if backoff <= 1 and (error.is_passing or error.status == 410) else logging.WARNING
                _log.log(level, "cannot follow a kind", extra=about(kind=repr(self.kind), error=str(error)))
            except Exception:
                self._version = ""
                _log.exception("a fault while following a kind", extra=about(kind=repr(self.kind)))
            went_well = self.is_current and (time.monotonic() - began > 1 or "" != version != self._version)
            backoff = 0 if went_well else min(max(2 * backoff, _FIRST_BACKOFF_SECONDS), _LONGEST_BACKOFF_SECONDS)
            self.is_current = False
            await asyncio.sleep(max(retry_after, backoff * random.uniform(0.5, 1)))

    async def _list_and_watch(self) -> bool:
        """Until the watch ends or the version changes. Returns False if the kind is not installed."""
        try:
            if not self._version:
                await self._list()
            await self._watch()
        except ApiError as error:
            # A list that outlasted its continue token is likely to do so again, and one without pages cannot.
            self._lists_at_once |= error.status == 410 and not self._version
            if error.status == 404 and not self._is_missing:
                self.is_current = False  # discovery takes time, and nothing may be decided meanwhile
            if await change_version(self._client, self.kind, error):
                served = self._client.served(self.kind).api_version
                _log.info("a kind is served in another version", extra=about(kind=repr(self.kind), version=served))
                self._version, self._lacks_documents = "", True
            elif await self._is_gone(error):
                return False
            else:
                raise
        return True

    async def _is_gone(self, error: ApiError) -> bool:
        since, self._unlisted_since = self._unlisted_since, None
        if not await is_not_installed(self._client, self.kind, error):
            return False
        self._unlisted_since = time.monotonic() if since is None else since
        return not self.objects or time.monotonic() - self._unlisted_since >= _DOUBT_SECONDS

    async def _list(self) -> None:
        objects, unseen, version = self.objects, set(self.objects), ""
        pages = self._client.pages(
            self.kind,
            self._namespace,
            self._query,
            metadata_only=self._detail is Detail.NAME,
            at_once=self._lists_at_once,
        )
        async for page in pages:
            if self._is_missing:
                self._is_missing = self.is_current = False
                _log.info("a kind has been installed", extra=about(kind=repr(self.kind)))
            version, self._unlisted_since = page.version, None
            async for raw in in_slices(page.items, _SLICE_SECONDS, self._gate):
                if unseen:
                    meta = header(raw)
                    unseen.discard(key := object_key(meta.namespace, meta.name))
                    old = None if self._lacks_documents else objects.get(key)
                    if old and (old.uid, old.resource_version) == (
                        meta.uid,
                        meta.resource_version,
                    ):
                        continue
                self._put(keep(self.kind, self._detail, raw))
        async for key in in_slices(sorted(unseen), _SLICE_SECONDS, self._gate):
            self._remove(key)
        self._version, self._lacks_documents, self._lists_at_once = version, False, False

    async def _watch(self) -> None:
        metadata_only = self._detail is Detail.NAME
        batches = self._client.watch(
            self.kind, self._namespace, self._query, self._version, metadata_only=metadata_only
        )
        async with aclosing(batches):  # this may be cancelled between two slices, while the watch is open
            async for events in batches:
                await self._apply(events)
                self.is_current, self._unlisted_since = True, None
                self._notify()

    async def _apply(self, events: Sequence[WatchEvent]) -> None:
        async for event in in_slices(events, _SLICE_SECONDS, self._gate):
            if event.type in ("ADDED", "MODIFIED"):
                self._put(obj := keep(self.kind, self._detail, event.object))
                self._version = obj.resource_version
            elif event.type == "ERROR":
                status = read(event.object, Status)
                raise ApiError(status.code, status.message)
            else:
                meta = header(event.object)
                if event.type == "DELETED":
                    self._remove(object_key(meta.namespace, meta.name))
                self._version = meta.resource_version

    async def _do_without(self) -> None:
        """The kind's CRD is not installed, so there are none of it."""
        if not self._is_missing and (other := await unknown_version(self._client, self.kind)):
            details = about(kind=repr(self.kind), served=other, supported=", ".join(self.kind.api_versions))
            _log.warning("a kind is served only in a version that pumice cannot read", extra=details)
        elif not self._is_missing:
            level = logging.WARNING if self.objects else logging.INFO
            _log.log(level, "a kind is not installed", extra=about(kind=repr(self.kind)))
        async for key in in_slices(list(self.objects), _SLICE_SECONDS, self._gate):
            self._remove(key)
        self._version, self._is_missing, self.is_current = "", True, True
        self._notify()
        await asyncio.sleep(_MISSING_KIND_SECONDS)

    def _put(self, new: Object) -> None:
        old = self.objects.get(new.key)
        if old is not None and old.uid != new.uid:
            self._remove(old.key)
            old = None
        self.objects[new.key] = new
        self._listener(old, new)

    def _remove(self, key: str) -> None:
        if (old := self.objects.pop(key, None)) is not None:
            self._listener(old, None)
