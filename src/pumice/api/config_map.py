"""ConfigMaps."""

from __future__ import annotations

from pumice.api.wire import Wire


class ConfigMapBody(Wire, frozen=True):
    data: dict[str, str] = {}
