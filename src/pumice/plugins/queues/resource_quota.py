"""`resourcequota`: a gang is admitted only if its namespace's quotas have room for all of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from pumice.api.errors import FieldError
from pumice.api.kinds import RESOURCE_QUOTA
from pumice.api.objects import Resource
from pumice.api.quantity import Quantity, read_amounts, spell
from pumice.api.quota import QuotaBody
from pumice.cluster.gangs import Gang
from pumice.framework.sharing import Gate


class WithinQuota(Gate):
    """The admission gate for ResourceQuotas."""

    name = "resourcequota"
    kinds = (RESOURCE_QUOTA,)

    def objection(self, gang: Gang, ahead: Iterable[Gang]) -> str:
        # Pods that exist have been let in by the quota, and count in what it has used.
        wanted = _minimum(gang) if not gang.members else {}
        for quota in self._quotas(gang):
            used = _amounts(quota.body.status.used)
            for name, hard in _amounts(quota.body.spec.hard).items():
                if name in wanted:
                    left = hard - used.get(name, 0) - sum(_minimum(other).get(name, 0) for other in ahead)
                    if wanted[name] > left:
                        needs, has = spell(name, wanted[name]), spell(name, max(left, 0))
                        return f"It needs {needs} {name}, and ResourceQuota {quota.name} has {has} left."
        return ""

    def rules_out(self, gang: Gang) -> bool:
        wanted = _minimum(gang) if not gang.members else {}
        limits = (each for quota in self._quotas(gang) for each in _amounts(quota.body.spec.hard).items())
        return any(wanted.get(name, 0) > hard for name, hard in limits)

    def _quotas(self, gang: Gang) -> list[Resource[QuotaBody]]:
        """Whether a scoped quota takes in a group's pods cannot be told from the group."""
        assert gang.group is not None
        quotas = self.cluster.store.of(RESOURCE_QUOTA).values()
        return [each for each in quotas if each.namespace == gang.group.namespace and not each.body.spec.requirements]


def _minimum(gang: Gang) -> dict[str, int]:
    return _amounts(gang.group.body.spec.min_resources) if gang.group else {}


def _amounts(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    """Under one name for each resource: to a quota, `cpu` and `requests.cpu` are the same."""
    try:
        return dict(read_amounts({name.removeprefix("requests."): size for name, size in quantities.items()}, ""))
    except FieldError:
        return {}
