"""The policy in force, which follows its files and its ConfigMap. A bad change leaves the last good one in force."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import NoReturn

import msgspec

from pumice.api.command import INSTALL_NAMESPACE
from pumice.api.effects import RecordEvent
from pumice.api.errors import InputError, Problem
from pumice.api.kinds import CONFIG_MAP
from pumice.api.manifests import Document, parse_documents
from pumice.api.objects import Object
from pumice.framework.policy import Policy
from pumice.live.kube.client import Client
from pumice.live.kube.informer import Informer
from pumice.live.logs import about
from pumice.live.permissions import Detail
from pumice.policy import load_policy

_log = logging.getLogger(__name__)

_POLL_SECONDS = 2.0


class Configuration:
    """The last good policy from files and a ConfigMap. Raises `InputError` if the files are bad from the start."""

    def __init__(self, client: Client, files: Sequence[str], config_map: tuple[str, str] | None) -> None:
        self.is_valid = True
        self._files = files
        self._config_map = config_map
        # An installation names its ConfigMap before there is one. Any other that is missing may be misspelt.
        self._installed = set(product((INSTALL_NAMESPACE, client.endpoint.namespace), ("pumice", "pumice-shadow")))
        self._uses_config_map = False  # whether the policy in force took anything from it
        self._wakeup = asyncio.Event()
        self.informer = config_map and Informer(
            client, CONFIG_MAP, Detail.WHOLE, lambda *_: None, self._wakeup.set, only=config_map
        )
        self._contents = self._read()
        self.policy, _ = load_policy(files)

    async def settle(self) -> None:
        """Waits for the ConfigMap. Raises `InputError` if it is bad or missing, since no good one is in force."""
        while self.informer and not self.informer.is_current:
            self._wakeup.clear()
            await self._wakeup.wait()
        if self._config_map and self._config_map_object() is None and self._config_map not in self._installed:
            raise InputError([Problem("does not exist", subject=f"ConfigMap {'/'.join(self._config_map)}")])
        self._contents = self._read()
        self.policy = self._load()

    async def follow(self, changed: Callable[[], None], record_event: Callable[[RecordEvent], None]) -> NoReturn:
        while True:
            # Contents are compared, not times: a kubelet updates a mounted ConfigMap by swapping a link.
            await asyncio.sleep(_POLL_SECONDS)
            before, self._contents = self._contents, self._read()
            if self._contents == before:
                continue
            config_map = self._config_map_object()
            try:
                if config_map is None and before[1] is not None:
                    raise InputError([Problem("the ConfigMap has been deleted")])
                if self._uses_config_map and not self._contents[1]:  # far more often a slip than a wish
                    raise InputError([Problem("the ConfigMap has been emptied: restart pumice to run without it")])
                self.policy, self.is_valid = self._load(), True
            except Exception as error:  # whatever is wrong with it, the old one still works
                self.is_valid = False
                _log.error("the configuration is refused, and the last good one stays", extra=about(error=str(error)))
                if config_map is not None:
                    message = f"the last good configuration stays in force: {error}"
                    record_event(RecordEvent(config_map, "InvalidConfiguration", message, warning=True))
            else:
                _log.info("the configuration is reloaded")
                changed()

    def _config_map_object(self) -> Object | None:
        return next(iter(self.informer.objects.values()), None) if self.informer else None

    def _read(self) -> tuple[list[bytes | None], dict[str, str] | None]:
        config_map = self._config_map_object()
        data = None if config_map is None else config_map.json().get("data") or {}
        return [_contents(path) for path in self._files], data

    def _load(self) -> Policy:
        sources: list[str | Document] = [*self._files]
        if self._config_map and (data := self._contents[1]):
            text = msgspec.json.encode({"kind": "ConfigMap", "data": data}).decode()
            sources += parse_documents(text, f"ConfigMap {'/'.join(self._config_map)}", configuration=True)
        policy, warnings = load_policy(sources)
        self._uses_config_map = bool(self._contents[1])
        for warning in warnings:
            _log.warning("a doubtful setting", extra=about(problem=str(warning)))
        return policy


def _contents(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except OSError:
        return None  # it may name a preset; if not, loading says what is wrong
