"""The plugins that name the victims of the action `shuffle`: `tdm` and `rescheduling`."""

from __future__ import annotations

import re
from datetime import time
from typing import Annotated

from msgspec import Meta

from pumice.api.wire import Json, Wire, show
from pumice.framework.profile import PluginConfig
from pumice.plugins.nodes.rescheduling import Balance, Rebalancing
from pumice.plugins.nodes.tdm import PreemptableLast, Revocation, Timetable, Window, ZoneFilter, ZoneScore
from pumice.policy.settings import Setting
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.load import seconds
from pumice.policy.volcano.options import Options

_ZONE_PREFIX = "tdm.revocable-zone."
_TIME = r"([01]?[0-9]|2[0-3]):([0-5][0-9])"
_Percent = Annotated[float, Meta(ge=0, le=100)]


class _Thresholds(Wire, frozen=True):
    """A percentage of each resource."""

    cpu: _Percent = 100
    memory: _Percent = 100
    pods: _Percent = 100


class _Params(Wire, frozen=True):
    """The `params` of `lowNodeUtilization`."""

    thresholds: _Thresholds = _Thresholds()
    target_thresholds: _Thresholds = _Thresholds()


class _Strategy(Wire, frozen=True):
    """An entry of `strategies`."""

    name: str
    params: Json = {}


def tdm(options: Options, draft: Draft) -> None:
    origin = options.setting.origin
    keys = [key for key in options.setting["arguments"].value or () if key.startswith(_ZONE_PREFIX)]
    windows = [(key.removeprefix(_ZONE_PREFIX), window) for key in keys if (window := _window(options.argument(key)))]
    period = seconds(options.argument("tdm.evict.period"), 60)
    draft.periodics.append(PluginConfig(Timetable, tuple(windows), origin=origin))
    if _evicts(options, draft, "without the shuffle action, pods stay in a zone that has closed"):
        draft.periodics.append(PluginConfig(Revocation, period, origin=origin))
    draft.add_filter(options, ZoneFilter)
    draft.add_scorer(options, ZoneScore)
    draft.add_job_order(options, PreemptableLast)
    if options.switch("enablePreemptable"):
        draft.victim_voters["tdm"] = options.tier
    draft.node_tuning.append(options.setting)


def rescheduling(options: Options, draft: Draft) -> None:
    interval = seconds(options.argument("interval"), 300)
    period = int(seconds(options.argument("metricsPeriod"), 300))
    params = _low_utilization(options.argument("strategies"))
    queues, labels = _queues(options.argument("queueSelector")), _labels(options.argument("labelSelector"))
    if not _evicts(options, draft, "has no effect without the shuffle action") or params is None:
        return
    low, high = params.thresholds, params.target_thresholds
    balance = Balance(
        (low.cpu, low.memory, low.pods),
        (high.cpu, high.memory, high.pods),
        interval,
        period if draft.has_metrics else None,
        queues,
        labels,
    )
    draft.periodics.append(PluginConfig(Rebalancing, balance, origin=options.setting.origin))
    draft.load_periods.add(period)


def _evicts(options: Options, draft: Draft, warning: str) -> bool:
    if options.switch("enabledVictim") and "shuffle" not in draft.actions:
        options.setting["name"].warn(warning)
    return options.switch("enabledVictim") and "shuffle" in draft.actions


def _window(setting: Setting) -> Window | None:
    if match := re.fullmatch(f"{_TIME}-{_TIME}", str(setting.value).strip()):
        hour, minute, last_hour, last_minute = map(int, match.groups())
        return Window(time(hour, minute), time(last_hour, last_minute))
    setting.error(f"expected hours such as 10:00-21:00, got {show(setting.value)}")
    return None


def _low_utilization(strategies: Setting) -> _Params | None:
    params = None
    for item in strategies.items():
        if (strategy := item.parse(_Strategy)) is None:
            continue
        if strategy.name != "lowNodeUtilization":
            item["name"].warn("has no effect, as in Volcano, where the only strategy is lowNodeUtilization")
        elif params is not None:
            item["name"].warn("has no effect: lowNodeUtilization is listed above")
        else:
            params = item["params"].parse(_Params)
    if not strategies.items():
        strategies.warn("without the strategy lowNodeUtilization, nothing is evicted")
    return params


def _queues(setting: Setting) -> frozenset[str]:
    if setting.given and not (isinstance(setting.value, list) and all(isinstance(each, str) for each in setting.value)):
        setting.error(f"expected a list of queues, got {show(setting.value)}")
        return frozenset()
    return frozenset(setting.value or ())


def _labels(setting: Setting) -> tuple[tuple[str, str], ...]:
    labels = setting.value if setting.given else {}
    if not isinstance(labels, dict) or not all(isinstance(each, str) for each in labels.values()):
        setting.error(f"expected labels whose values are strings, got {show(labels)}")
        return ()
    return tuple(labels.items())
