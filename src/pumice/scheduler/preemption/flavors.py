"""Making room on one flavor at a time. A share of a flavor is a claim only there, and a gang should stay on one."""

from __future__ import annotations

from copy import copy

from pumice.api.node_flavor import FlavorSet
from pumice.cluster.reservations import ReservationKind
from pumice.framework.sharing import PreemptionRule
from pumice.framework.unit import PendingUnit
from pumice.scheduler.placement.nodes import NodePicker


class RulesByFlavor:
    """A copy of each rule for each set of flavors, so that each has its own eligibility, obstacles and caches."""

    def __init__(self, picker: NodePicker) -> None:
        self._picker = picker
        self._copies: dict[tuple[PreemptionRule, FlavorSet], PreemptionRule] = {}

    def expand(self, rules: list[PreemptionRule], unit: PendingUnit) -> list[PreemptionRule]:
        """A gang tries each flavor before it mixes them. One pod first seeks the cheapest victims on any."""
        sets = [each for tier in self._picker.flavors_for(unit) for each in tier] if rules else []
        by_flavor_first = len(unit.pods) > 1 or unit.job.queue.spec.flavor_groups
        expanded = []
        for rule in rules:
            copies = [self._on(rule, each) for each in sets if rule.reserves is not ReservationKind.WHOLE_NODE]
            expanded += [*copies, rule] if by_flavor_first else [rule, *copies]
        return expanded

    def _on(self, rule: PreemptionRule, flavors: FlavorSet) -> PreemptionRule:
        if (found := self._copies.get((rule, flavors))) is None:
            present = self._picker.cluster.flavors.sets
            self._copies = {key: each for key, each in self._copies.items() if key[1] in present}
            found = self._copies[rule, flavors] = copy(rule)
            found.flavors = flavors
        return found
