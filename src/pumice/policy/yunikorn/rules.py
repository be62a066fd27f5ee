"""A partition's placement rules."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pumice.api.patterns import Pattern, compile_pattern
from pumice.api.queue import ROOT_QUEUE
from pumice.api.wire import one_of, show
from pumice.plugins.yunikorn.config import QUEUE_NAME, PlacementRule, QueueConfig, RuleFilter
from pumice.plugins.yunikorn.placement import is_qualified
from pumice.policy.settings import Setting
from pumice.policy.yunikorn import values

_RULES = ("provided", "user", "tag", "fixed")
_TAGS = ("namespace", "namespace.parentqueue")
_SPECIAL = re.compile(r"[\^$*+?()\[{}|]")


def compile_rules(setting: Setting, queues: Mapping[str, QueueConfig]) -> tuple[PlacementRule, ...]:
    rules = []
    for item in values.items(setting):
        rules.append(_rule(item))
        _check_fixed_path(item, rules[-1], queues)
    return tuple(rules) or (PlacementRule("provided"),)


def _rule(setting: Setting) -> PlacementRule:
    values.keys(setting, "name", "create", "filter", "parent", "value")
    name, value = values.text(setting["name"]).lower(), values.text(setting["value"]).lower()
    if name not in _RULES:
        setting["name"].error(f"expected a placement rule, {one_of(_RULES)}, got {show(name)}")
    elif name in ("tag", "fixed") and not value:
        setting["value"].error(f"is required by a {name} rule")
    elif name == "tag" and value not in _TAGS:
        setting["value"].warn(f"never matches: the tags are {' and '.join(_TAGS)}, and labels are not tags")
    elif name == "fixed" and not all(map(QUEUE_NAME.fullmatch, value.split("."))):
        setting["value"].error(f"expected the name or path of a queue, got {show(value)}")
    elif name == "fixed" and is_qualified(value) and setting["parent"].given:
        setting["parent"].error(f"a fixed rule with the full path {value} may have no parent rule")
    parent = _rule(setting["parent"]) if setting["parent"].given else None
    return PlacementRule(name, value, values.switch(setting["create"]), parent, _filter(setting["filter"]))


def _filter(setting: Setting) -> RuleFilter:
    values.keys(setting, "type", "users", "groups")
    kind = values.text(setting["type"]).lower()
    if kind not in ("", "allow", "deny"):
        setting["type"].error(f"expected allow or deny, got {show(kind)}")
    return RuleFilter(kind != "deny", _patterns(setting["users"]), _patterns(setting["groups"]))


def _patterns(setting: Setting) -> frozenset[str] | Pattern:
    names = [values.text(item) for item in values.items(setting)]
    if len(names) != 1 or not _SPECIAL.search(names[0]):
        return frozenset(names)
    try:
        return compile_pattern(names[0])
    except re.error as error:
        setting.error(f"expected a name or a regular expression, got {show(names[0])}: {error}")
        return frozenset()


def _check_fixed_path(setting: Setting, rule: PlacementRule, queues: Mapping[str, QueueConfig]) -> None:
    """As much of a rule's result as is the same for every application must be able to take one."""
    chain = [rule]
    while chain[0].parent is not None:
        chain.insert(0, chain[0].parent)
    path, is_whole = ROOT_QUEUE, True
    for each in chain:
        if each.name != "fixed" or not each.value:
            is_whole = False
            break
        path = each.value if is_qualified(each.value) else f"{path}.{each.value}"
    nearest = path
    while nearest not in queues:
        nearest = nearest.rpartition(".")[0]
    if nearest == path and is_whole:
        if queues[path].is_parent:
            setting.error(f"the fixed rule names the parent queue {path}, and only a leaf takes applications")
    elif not queues[nearest].is_parent:
        setting.error(f"the fixed rule needs a queue under {nearest}, which is a leaf; give it parent: true")
    elif nearest != path and not rule.creates:
        setting.error(f"the fixed rule names queue {path}, which does not exist; define it, or give create: true")
