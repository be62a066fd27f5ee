"""ConfigMaps."""

from __future__ import annotations

from pumice.api.wire import Wire

DEVICE_CONFIG_KEY = "device-config.yaml"
DEVICE_REPORT_PREFIXES = ("kube-system/mindx-dl-", "mindx-dl/mindx-dl-", "mindx-dl/cluster-info-")
"""The keys of the ConfigMaps in which MindCluster reports on nodes."""


class ConfigMapBody(Wire, frozen=True):
    data: dict[str, str] = {}
