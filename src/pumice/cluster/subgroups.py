"""What a PodGroup says beyond how many: its subgroups, and how close together its pods must be."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from pumice.api.label_topology import Slices
from pumice.api.pod import Pod
from pumice.api.pod_group import NetworkTopology, PodGroupSpec
from pumice.api.selectors import EVERYTHING, compile_selector, whole_number

Subgroup = tuple[int, tuple[str, ...]]
"""The index of a policy, and the values of its `matchLabelKeys`."""


class GangLayout:
    """A gang's subgroups and topology constraints, and how far its placed pods meet them.

    It follows its gang's members, so where they are needs no other record than the pods themselves.
    """

    def __init__(self, spec: PodGroupSpec) -> None:
        self.topology = spec.network_topology
        self.policies = spec.sub_group_policy
        self._selectors = [
            (index, EVERYTHING if each.label_selector is None else compile_selector(each.label_selector), keys)
            for index, each in enumerate(self.policies)
            if (keys := each.match_label_keys)
        ]
        self.terms = (  # all that it asks for, as a key
            self.topology,
            tuple([(each.sub_group_size, each.min_sub_groups, each.network_topology) for each in self.policies]),
        )
        self.rows: dict[Subgroup | None, dict[int, int]] = {}  # how many pods each has on a row; None: the whole gang
        self._ready_counts: Counter[Subgroup] = Counter()
        self._complete = [0] * len(self.policies)

    @property
    def is_met(self) -> bool:
        return not any(map(self.lacks_subgroups, range(len(self.policies))))

    def subgroup_of(self, labels: Mapping[str, str]) -> Subgroup | None:
        for index, selector, keys in self._selectors:
            if selector.matches(labels):
                values = tuple([labels[key] for key in keys if key in labels])
                if len(values) == len(keys):
                    policy = self.policies[index]
                    return index, _slice(values, policy.sub_group_size) if type(policy) is Slices else values
        return None

    def by_subgroup(self, pods: Iterable[Pod]) -> dict[Subgroup | None, list[Pod]]:
        grouped: dict[Subgroup | None, list[Pod]] = {}
        for pod in pods:
            grouped.setdefault(self.subgroup_of(pod.labels), []).append(pod)
        return grouped

    def topology_of(self, subgroup: Subgroup | None) -> NetworkTopology | None:
        return None if subgroup is None else self.policies[subgroup[0]].network_topology

    def lacks(self, subgroup: Subgroup | None) -> int:
        """How many more of a subgroup's pods must be placed together."""
        return (
            0 if subgroup is None else max(0, self.policies[subgroup[0]].sub_group_size - self._ready_counts[subgroup])
        )

    def lacks_subgroups(self, policy: int) -> int:
        return max(0, self.policies[policy].min_sub_groups - self._complete[policy])

    def least_pods(self, pods: Iterable[Pod]) -> int:
        """The fewest of these that could complete the subgroups that the gang lacks."""
        subgroups = [each for each in self.by_subgroup(pods) if each and self.lacks(each)] if self.policies else []
        return sum(
            sum(sorted(self.lacks(each) for each in subgroups if each[0] == index)[: self.lacks_subgroups(index)])
            for index in range(len(self.policies))
        )

    def shortfall(self, pods: Iterable[Pod]) -> tuple[str, int, int] | None:
        """A policy that these pods could not satisfy, how many whole subgroups it would have, and how many it needs."""
        if self.is_met:
            return None
        grouped = self.by_subgroup(pods).items()
        more = Counter(each[0] for each, members in grouped if each and 0 < self.lacks(each) <= len(members))
        for index, policy in enumerate(self.policies):
            if more[index] < self.lacks_subgroups(index):
                return policy.name, self._complete[index] + more[index], policy.min_sub_groups
        return None

    def would_break(self, pods: Iterable[Pod]) -> list[Subgroup]:
        """The subgroups that are complete, and would not be without these pods."""
        return [
            each
            for each, members in self.by_subgroup(pods).items()
            if each and 0 <= self._ready_counts[each] - self.policies[each[0]].sub_group_size < len(members)
        ]

    def falls_with(self, pod: Pod) -> tuple[int, bool]:
        """How many members are of no use without a placed pod, itself included; and if too few subgroups are left."""
        for index, _ in self.would_break([pod]):
            policy = self.policies[index]
            return policy.sub_group_size, self._complete[index] <= policy.min_sub_groups
        return 1, False

    def count(self, labels: Mapping[str, str], row: int | None, amount: int) -> None:
        """Counts members in or out: placed ones, or with no row those that have succeeded."""
        subgroup = self.subgroup_of(labels)
        if subgroup is not None:
            before, size = self._ready_counts.pop(subgroup, 0), self.policies[subgroup[0]].sub_group_size
            if before + amount:
                self._ready_counts[subgroup] = before + amount
            self._complete[subgroup[0]] += (before + amount >= size) - (before >= size)
        if row is not None:
            for key in (None,) if subgroup is None else (None, subgroup):
                rows = self.rows.setdefault(key, {})
                if left := rows.pop(row, 0) + amount:
                    rows[row] = left
                elif not rows:
                    del self.rows[key]


def _slice(values: tuple[str, ...], size: int) -> tuple[str, ...]:
    """The last value is a completion index."""
    return *values[:-1], str((whole_number(values[-1]) or 0) // max(size, 1))
