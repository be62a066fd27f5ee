"""ConfigMaps."""

from __future__ import annotations

from pumice.api.wire import Wire

DEVICE_CONFIG_KEY = "device-config.yaml"
DEVICE_REPORT_PREFIXES = ("kube-system/mindx-dl-", "mindx-dl/mindx-dl-", "mindx-dl/cluster-info-")
"""The keys of the ConfigMaps in which MindCluster reports on nodes."""

CONTROLLER_CONFIG_MAPS = ("pumice-system/volcano-controller-configmap", "volcano-system/volcano-controller-configmap")
"""The keys of those that may say how HyperNodes are made. Namespaces of users are not among them, on purpose."""


class ConfigMapBody(Wire, frozen=True):
    """A ConfigMap."""

    data: dict[str, str] = {}
