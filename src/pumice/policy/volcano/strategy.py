"""The arguments of `resource-strategy-fit`."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from pumice.api.admission.spelling import resource_warning
from pumice.api.wire import Wire
from pumice.plugins.nodes.strategy import MOST, Proportional, Reserve, ScarceAvoidance, Strategy, StrategyFit
from pumice.policy.settings import Setting
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options

_Weight = Annotated[int, Meta(ge=0, le=2**31)]
_GB = 10**9


class _Strategy(Wire, frozen=True):
    """An entry of the argument `resources`."""

    type: Literal["MostAllocated", "LeastAllocated"] = "LeastAllocated"
    weight: _Weight = 1


class _Scarce(Wire, frozen=True):
    """The argument `sra`."""

    enable: bool = False
    resources: str = ""
    weight: _Weight = 1
    resource_weight: dict[str, _Weight] = {}


class _Proportional(Wire, frozen=True):
    """The argument `proportional`."""

    enable: bool = False
    resources: str = ""
    resource_proportion: dict[str, Annotated[float, Meta(ge=0, le=10**6)]] = {}


def resource_strategy_fit(options: Options, draft: Draft) -> None:
    weight = options.weight("resourceStrategyFitWeight", 10)
    strategies = _strategies(options.argument("resources"))
    scarce_weight, scarce = _scarce(options.argument("sra"))
    reserves = _reserves(options.argument("proportional"))
    draft.add_scorer(options, StrategyFit, strategies, weight)
    draft.add_scorer(options, ScarceAvoidance, scarce, scarce_weight if scarce else 0)
    if options.switch("enablePredicate") and reserves:
        draft.add_filter(options, Proportional, reserves)
    draft.node_tuning.append(options.setting)


def _strategies(setting: Setting) -> tuple[tuple[str, Strategy], ...]:
    if not setting.value:
        return ("cpu", Strategy(packs=False, weight=1)), ("memory", Strategy(packs=False, weight=1))
    if not isinstance(setting.value, dict):
        setting.error("expected a mapping such as {cpu: {type: LeastAllocated, weight: 1}}")
        return ()
    strategies = []
    for name in map(str, setting.value):
        if name == "*" or "*" in name[:-1]:
            setting[name].warn("has no effect: a pattern is a prefix followed by one *")
        elif given := setting[name].parse(_Strategy):
            strategies.append((name, Strategy(given.type == MOST, given.weight)))
            if not name.endswith("*") and (doubt := resource_warning(name)):
                setting[name].warn(doubt)
    return tuple(strategies)


def _scarce(setting: Setting) -> tuple[int, tuple[tuple[str, int], ...]]:
    given = setting.parse(_Scarce)
    if given is None or not given.enable:
        return 0, ()
    names = _listed(given.resources, setting["resources"])
    _warn_of_unlisted(setting["resourceWeight"], given.resource_weight.keys() - names)
    return given.weight, tuple((name, weight) for name in names if (weight := given.resource_weight.get(name, 1)))


def _reserves(setting: Setting) -> tuple[Reserve, ...]:
    given = setting.parse(_Proportional)
    if given is None or not given.enable:
        return ()
    names, each = _listed(given.resources, setting["resources"]), given.resource_proportion
    known = {f"{name}.{part}" for name in names for part in ("cpu", "memory")}
    _warn_of_unlisted(setting["resourceProportion"], each.keys() - known)
    return tuple(
        Reserve(name, each.get(f"{name}.cpu", 0) * 1000, each.get(f"{name}.memory", 0) * _GB) for name in names
    )


def _listed(text: str, setting: Setting) -> list[str]:
    names = list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    for doubt in filter(None, map(resource_warning, names)):
        setting.warn(doubt)
    if not names:
        setting.warn("lists no resource, so this has no effect")
    return names


def _warn_of_unlisted(setting: Setting, keys: set[str]) -> None:
    for key in sorted(keys):
        setting[key].warn("has no effect unless resources lists the resource")
