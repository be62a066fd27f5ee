"""The policy that a Volcano configuration builds up, an action or a plugin at a time."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pumice.framework.plugin import Filter, RelativeScorer, Scorer
from pumice.framework.policy import Policy, Profile, Use
from pumice.plugins.devices.settings import HAMI_ONLY, DeviceSettings
from pumice.plugins.nodes.fit import ResourceFit
from pumice.plugins.nodes.node_name import NodeName
from pumice.policy.kube.registry import PLUGINS
from pumice.policy.settings import Setting

_KUBE_ORDER = {name: index for index, name in enumerate(PLUGINS)}


@dataclass
class Draft:
    """It starts as a configuration with no plugins would leave it."""

    actions: list[str] = field(default_factory=list)
    filters: list[Use[Filter[Any]]] = field(default_factory=lambda: [Use(NodeName), Use(ResourceFit)])
    scorers: list[Use[Scorer[Any] | RelativeScorer[Any]]] = field(default_factory=list)
    node_tuning: list[Setting] = field(default_factory=list)  # where it departs from kube-scheduler's view of nodes
    devices: DeviceSettings = HAMI_ONLY
    by_priority: bool = False
    gangs: bool = False

    def policy(self) -> Policy:
        # Reasons come in kube-scheduler's order whatever the tiers, and those of Volcano's own filters last.
        filters = sorted(self.filters, key=lambda use: _KUBE_ORDER.get(use.plugin.name, len(_KUBE_ORDER)))
        return Policy(Profile(tuple(filters), tuple(self.scorers)), by_priority=self.by_priority, gangs=self.gangs)
