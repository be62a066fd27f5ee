"""A partition's queues, with the checks of each against those above it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pumice.api.quantity import spell
from pumice.api.queue import ROOT_QUEUE
from pumice.api.wire import show
from pumice.plugins.yunikorn.config import ANYONE, QUEUE_NAME, Acl, Allowance, Properties, QueueConfig, Quota
from pumice.policy.settings import Setting
from pumice.policy.yunikorn import values

_QUEUE_KEYS = (
    *("name", "parent", "resources", "maxapplications", "properties"),
    *("adminacl", "submitacl", "childtemplate", "queues", "limits"),
)
_DEEPEST = 100


def compile_queues(partition: Setting) -> list[QueueConfig]:
    top = values.items(partition["queues"])
    if not partition["queues"].given:
        partition["queues"].error("is required")
    if len(top) == 1 and values.text(top[0]["name"]).lower() == ROOT_QUEUE:
        root, children = top[0], values.items(top[0]["queues"])
    else:
        root, children = replace(partition["queues"], value={}), top
    limits = root["limits"] if root["limits"].value else partition["limits"]
    if partition["limits"].value and partition["limits"].value != limits.value:
        partition["limits"].error("must be the same as the limits of root, or be left out")
    if root["resources"]["max"].given or root["resources"]["guaranteed"].given:
        root["resources"].error("queue root may have no resources: it is the whole cluster")
    return _subtree(root, ROOT_QUEUE, children, limits, [])[0]


def _subtree(
    setting: Setting, path: str, children: list[Setting], limits: Setting, above: list[QueueConfig]
) -> tuple[list[QueueConfig], Mapping[str, int]]:
    """Its queues, and what it is guaranteed: its own amounts, and for the other resources its children's."""
    values.keys(setting, *_QUEUE_KEYS)
    parent = above[0] if above else QueueConfig("", True)
    quota = _quota(setting, parent.quota.properties, f"queue {path}")
    _check_against_ancestors(setting, path, quota, above)
    is_parent = values.switch(setting["parent"]) or bool(children) or not above
    template = parent.template
    if values.keys(setting["childtemplate"], "maxapplications", "properties", "resources"):
        template = _quota(setting["childtemplate"], Properties(), f"the template of queue {path}")
        if not is_parent:
            setting["childtemplate"].warn(f"has no effect: queue {path} is a leaf; give it parent: true")
    acl = _acl(setting["adminacl"], _acl(setting["submitacl"], parent.acl))
    config = QueueConfig(path, is_parent, quota, acl, template)
    config = _with_limits(limits, config, above)
    queues, to_children, seen = [config], Counter[str](), set()
    for child in children:
        name = values.text(child["name"]).lower()
        if not QUEUE_NAME.fullmatch(name):
            child["name"].error(f"expected a queue name of 1 to 64 letters, digits and _:#/@-, got {show(name)}")
        elif name in seen:
            child["name"].error(f"duplicate name: queue {path} has two children called {name}")
        elif len(above) >= _DEEPEST:
            child["name"].error(f"queues may be nested at most {_DEEPEST} deep")
        else:
            below = values.items(child["queues"])
            found, guaranteed = _subtree(child, f"{path}.{name}", below, child["limits"], [config, *above])
            queues += found
            to_children.update(guaranteed)
        seen.add(name)
    most = {name: size for each in (*reversed(above), config) for name, size in each.quota.max.items()}
    for what, bound in (("guaranteed", quota.guaranteed), ("max", most)):
        for excess in _excesses(to_children, bound):
            setting["queues"].error(
                f"the guaranteed resources of the children of queue {path} sum to {excess}, its {what}"
            )
    return queues, {**to_children, **quota.guaranteed}


def _quota(setting: Setting, inherited: Properties, title: str) -> Quota:
    resources = setting["resources"]
    values.keys(resources, "guaranteed", "max")
    most, guaranteed = values.amounts(resources["max"]), values.amounts(resources["guaranteed"])
    for excess in _excesses(guaranteed, most):
        resources["guaranteed"].error(f"{title} is guaranteed {excess}, its max")
    properties = values.properties(setting["properties"], inherited)
    return Quota(
        most, guaranteed if any(guaranteed.values()) else {}, values.count(setting["maxapplications"]), properties
    )


def _check_against_ancestors(setting: Setting, path: str, quota: Quota, above: Sequence[QueueConfig]) -> None:
    unchecked = dict(quota.max)
    for ancestor in above:
        for excess in _excesses(unchecked, ancestor.quota.max):
            setting["resources"]["max"].error(
                f"the max of queue {path} is {excess}, the max of its parent {ancestor.path}"
            )
        unchecked = {name: size for name, size in unchecked.items() if name not in ancestor.quota.max}
    if above and (most := above[0].quota.applications) and not 0 < quota.applications <= most:
        message = f"queue {path} must have a maxapplications from 1 to {most}, that of its parent {above[0].path}"
        setting["maxapplications"].error(message)


def _excesses(amounts: Mapping[str, int], bound: Mapping[str, int]) -> Iterator[str]:
    for name, size in amounts.items():
        if size > bound.get(name, size):
            yield f"{spell(name, size)} {'vcore' if name == 'cpu' else name}, which is above {spell(name, bound[name])}"


def _acl(setting: Setting, besides: Acl) -> Acl:
    given = values.text(setting)
    users, _, groups = (ANYONE if given.strip() == ANYONE else given).partition(" ")
    if " " in groups.rstrip():
        setting.error(f'expected an ACL of "*" or "user,user group,group", with one space, got {show(given)}')
    named = [frozenset(filter(None, each.strip().split(","))) for each in (users, groups)]
    # A star among names is not a wildcard.
    users_named, groups_named = (each - {ANYONE} if len(each) > 1 else each for each in named)
    return Acl(besides.users | users_named, besides.groups | groups_named)


def _with_limits(setting: Setting, config: QueueConfig, above: Sequence[QueueConfig]) -> QueueConfig:
    found: dict[str, dict[str, Allowance]] = {"users": {}, "groups": {}}
    path, quota = config.path, config.quota
    for limit in values.items(setting):
        values.keys(limit, "limit", "users", "groups", "maxresources", "maxapplications")
        values.text(limit["limit"])
        allowance = Allowance(values.amounts(limit["maxresources"]), values.count(limit["maxapplications"]))
        if not limit["users"].value and not limit["groups"].value:
            limit.error(f"a limit of queue {path} names no users and no groups")
        if not allowance.applications and not limit["maxresources"].value:
            limit.error(f"a limit of queue {path} has neither maxresources nor maxapplications")
        _check_within(
            limit, f"a limit of queue {path}", allowance, Allowance(quota.max, quota.applications), "the queue's"
        )
        for kind, named in found.items():
            for item in values.items(limit[kind]):
                name = values.text(item)
                who = f"{kind[:-1]} {show(name)}"
                if not name or any(map(str.isspace, name)):
                    item.error(f"expected the name of a {kind[:-1]} or *, got {show(name)}")
                elif name in named:
                    item.error(f"duplicate name: {who} has two limits in queue {path}")
                elif ANYONE in named:
                    item.error(f"{who} follows the wildcard * in the limits of queue {path}: the wildcard must be last")
                named[name] = allowance
                for ancestor, bound in _bounds(name, kind, above):
                    _check_within(limit, f"the limit of {who} in queue {path}", allowance, bound, f"that in {ancestor}")
    if list(found["groups"]) == [ANYONE]:
        setting.error(f"the wildcard * is the only group in the limits of queue {path}: name a group before it")
    return replace(config, users=found["users"], groups=found["groups"])


def _bounds(name: str, kind: str, above: Sequence[QueueConfig]) -> list[tuple[str, Allowance]]:
    """The ancestors' limits for a name or, if they have none, for the wildcard."""
    limits = [(each.path, each.users if kind == "users" else each.groups) for each in above]
    found = ([(path, named[key]) for path, named in limits if key in named] for key in (name, ANYONE))
    return next(filter(None, found), [])


def _check_within(setting: Setting, title: str, allowance: Allowance, bound: Allowance, whose: str) -> None:
    for excess in _excesses(allowance.resources, bound.resources):
        setting["maxresources"].error(f"{title} is {excess}, {whose}")
    if 0 < bound.applications < allowance.applications:
        message = f"{title} is {allowance.applications} applications, which is above {bound.applications}, {whose}"
        setting["maxapplications"].error(message)
