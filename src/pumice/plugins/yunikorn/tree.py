"""The configured queues, those that placement creates, and the accounts of their users and groups."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from pumice.api.kinds import QUEUE_POLICY
from pumice.api.objects import Object
from pumice.api.queue import DEFAULT_QUEUE, ROOT_QUEUE
from pumice.api.queue_policy import policy_names
from pumice.api.wire import printable
from pumice.cluster.cluster import Cluster
from pumice.cluster.queues import JOBS, Account, Queue, QueueSpec
from pumice.plugins.yunikorn.config import ANYONE, Allowance, Partition, Properties, QueueConfig, User
from pumice.plugins.yunikorn.labels import with_namespace
from pumice.plugins.yunikorn.placement import RECOVERY_QUEUE

_NO_PROPERTIES = Properties()


class Tree:
    """The queue tree of a partition, which grows and shrinks with its applications."""

    def __init__(self, cluster: Cluster, partition: Partition) -> None:
        self.configs = {config.path: config for config in partition.queues}
        self._cluster = cluster
        self._queues = cluster.queues
        self._preempts_for_quota = partition.preempts_for_quota
        self._users_of_created: Counter[str] = Counter()  # a leaf's applications, or a parent's children
        self._accounts: WeakValueDictionary[tuple[str, str, str], Account] = WeakValueDictionary()
        self._queues.builtin = (ROOT_QUEUE,)
        self._queues.define(self.specs())
        self._queues.drop_leaf(self._queues.get(DEFAULT_QUEUE))

    def specs(self) -> list[QueueSpec]:
        return [self._spec(config) for config in self.configs.values()]

    def properties(self, queue: Queue) -> Properties:
        config = self.configs.get(queue.name)
        return config.quota.properties if config else _NO_PROPERTIES

    def enter(self, path: str, namespace: Object | None) -> Queue:
        """Counts an application in, and creates whatever is missing of its queue's path."""
        if path not in self.configs:
            self._create(path, is_parent=False)
        if path in self._users_of_created:
            self._users_of_created[path] += 1
            self.follow_namespace(path, namespace)
        return self._queues.by_name[path]

    def leave(self, path: str) -> None:
        if path in self._users_of_created:
            self._users_of_created[path] -= 1
            if not self._users_of_created[path]:
                del self._users_of_created[path]
                self._queues.drop_leaf(self._queues.by_name[path])
                self._follow_policy(path)
                self.leave(self.configs.pop(path).parent)

    def follow_namespace(self, path: str, namespace: Object | None, *, has_changed: bool = False) -> None:
        """Of namespaces that share a created queue, the last to speak has its way."""
        if path not in self._users_of_created or path == RECOVERY_QUEUE:
            return
        config = self.configs[path]
        quota = with_namespace(config.template if has_changed else config.quota, namespace)
        if quota != config.quota:
            self._cluster.changes.accounts.add(self._put(replace(config, quota=quota)))

    def set_limit(self, title: str, resource: str, amount: int) -> None:
        """Changes one limit of the queue, user or group that has this `Account.title`, as a new configuration would."""
        for config in [each for each in self.configs.values() if self._queues.get(each.path).title == title]:
            quota = config.quota
            most = {"applications": amount} if resource == JOBS else {"max": {**quota.max, resource: amount}}
            self._put(replace(config, quota=replace(quota, **most)))
        for account in (each for each in self._accounts.values() if each.title == title):
            if resource == JOBS:
                account.most_jobs = amount
            else:
                account.limit = {**account.limit, resource: amount}

    def set_properties(self, path: str, **changed: Any) -> None:
        """Changes some of one queue's properties, as a new configuration would."""
        quota = self.configs[path].quota
        self._put(replace(self.configs[path], quota=replace(quota, properties=replace(quota.properties, **changed))))

    def accounts(self, queue: Queue, user: User) -> tuple[Account, ...]:
        """Those of the user, and of the one group that the application counts to, at each queue that limits them."""
        configs = [self.configs[each.name] for each in queue.path]
        named = (name for config in configs for name in config.groups if name in user.groups or name == ANYONE)
        group, accounts = next(named, ""), []
        for config in configs:
            if allowance := config.users.get(user.name) or config.users.get(ANYONE):
                accounts.append(self._account(config.path, "user", user.name, allowance))
            if allowance := config.groups.get(group):
                accounts.append(self._account(config.path, "group", group, allowance))
        return tuple(accounts)

    def slots(self, queue: Queue, accounts: tuple[Account, ...]) -> tuple[Account, ...]:
        # A created queue counts its applications from the start, since a Namespace may give it a limit later.
        is_created = queue.name in self._users_of_created
        return tuple(each for each in (*queue.path, *accounts) if each.most_jobs or (each is queue and is_created))

    def _account(self, path: str, kind: str, name: str, allowance: Allowance) -> Account:
        if (account := self._accounts.get((path, kind, name))) is None:
            who = "the pool of other groups" if (kind, name) == ("group", ANYONE) else f"{kind} {printable(name)}"
            account = Account(f"{who} in queue {path}", allowance.resources, allowance.applications)
            self._accounts[path, kind, name] = account
        return account

    def _create(self, path: str, *, is_parent: bool) -> None:
        above = path.rpartition(".")[0]
        if above not in self.configs:
            self._create(above, is_parent=True)
        if above in self._users_of_created:
            self._users_of_created[above] += 1
        parent = self.configs[above]
        config = QueueConfig(path, is_parent, acl=parent.acl, template=parent.template)
        self._users_of_created[path] = 0
        self._put(config if is_parent or path == RECOVERY_QUEUE else replace(config, quota=parent.template))

    def _put(self, config: QueueConfig) -> Queue:
        self.configs[config.path] = config
        self._follow_policy(config.path)
        return self._queues.put_leaf(self._spec(config))

    def _follow_policy(self, path: str) -> None:
        """Amounts by flavor are added only when the whole tree is defined."""
        if self._cluster.flavors.in_use:
            policies = self._cluster.store.of(QUEUE_POLICY)
            named = (policies[name] for name in policy_names(path) if name in policies)
            self._cluster.must_reassign |= any(policy.body.spec.flavors for policy in named)

    def _spec(self, config: QueueConfig) -> QueueSpec:
        quota = config.quota
        return QueueSpec(
            config.path,
            config.parent or ROOT_QUEUE,
            priority=quota.properties.priority_offset,
            limit=quota.max,
            deserved=quota.guaranteed,
            reclaimable=quota.properties.is_preemptable,
            most_jobs=quota.applications,
            over_quota_seconds=quota.properties.quota_preemption_delay if self._preempts_for_quota else 0,
        )
