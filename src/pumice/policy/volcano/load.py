"""The plugin `usage`, and `metrics`, which says where loads come from."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, field

from pumice.api.errors import FieldError
from pumice.api.load import STALE_SECONDS, Load, LoadSource
from pumice.api.quantity import Quantity, read_amounts
from pumice.api.times import parse_duration
from pumice.api.wire import Wire, show
from pumice.framework.profile import PluginConfig
from pumice.plugins.nodes.usage import PERIOD_SECONDS, Expiry, Scoring, UsageFilter, UsageScore
from pumice.policy.kube.extenders import is_http
from pumice.policy.settings import NOT_SUPPORTED, Setting
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options

_Percent = Annotated[float, Meta(ge=0, le=100)]
_Ratio = Annotated[float, Meta(ge=0, le=1)]
_ADAPTOR = "prometheus_adaptor"


class _Thresholds(Wire, frozen=True):
    """The loads above which a node takes no pods."""

    cpu: _Percent = 80
    mem: _Percent = 80


class _Estimator(Wire, frozen=True, rename=None):
    """The argument `estimator` of `usage`."""

    request_ratio: _Ratio = 0.7
    burst_ratio: _Ratio = 0
    risk_threshold: _Ratio = 0.6
    risk_factor: Annotated[float, Meta(ge=1, le=100)] = 1.2
    be_cpu: Quantity = "250m"
    be_mem: Quantity = "200Mi"


class _Metrics(Wire, frozen=True):
    """The section `metrics`."""

    type: str = "prometheus"
    address: str = ""
    interval: str = ""
    insecure: bool | str = field(default=False, name="tls.insecureSkipVerify")


def usage(options: Options, draft: Draft) -> None:
    weight = options.weight("usage.weight", 5)
    weights = options.weight("cpu.weight", 1), options.weight("memory.weight", 1)
    most = options.argument("thresholds").parse(_Thresholds) or _Thresholds()
    scoring = _scoring(options.argument("estimator"), weights)
    draft.add_filter(options, UsageFilter, Load(most.cpu / 100, most.mem / 100))
    draft.add_scorer(options, UsageScore, scoring, weight if any(weights) else 0)
    if not draft.has_metrics:
        options.setting["name"].warn("has no effect without metrics.address")
    draft.load_periods.add(PERIOD_SECONDS)
    draft.node_tuning.append(options.setting)


def metrics(setting: Setting, draft: Draft) -> None:
    if not draft.load_periods:
        setting.warn("has no effect without the usage or rescheduling plugin")
    elif not isinstance(setting.value, dict):
        return  # which has been reported
    elif (kind := setting["type"].value or "prometheus") not in ("prometheus", _ADAPTOR):
        only = f"only prometheus and {_ADAPTOR} are"
        setting["type"].warn(f"{show(kind)} {NOT_SUPPORTED}: {only}, so no node's load is known")
    elif given := setting.parse(_Metrics):
        interval = seconds(setting["interval"], LoadSource.interval_seconds)
        if interval >= STALE_SECONDS:
            setting["interval"].warn("a load is stale after 5m, so for some of the time none will be known")
        periods = tuple(sorted(draft.load_periods))
        if kind == _ADAPTOR:
            for key in filter(lambda key: setting[key].given, ("address", "tls.insecureSkipVerify")):
                setting[key].warn(f"has no effect: {_ADAPTOR} is reached through the API server")
            draft.load_source = LoadSource("", periods, interval)
        elif not given.address:
            setting["address"].warn("is missing, so no node's load is known")
        elif not is_http(given.address):
            setting["address"].error("expected a URL that starts with http:// or https://")
        else:
            insecure = given.insecure in (True, "true")
            draft.load_source = LoadSource(given.address.rstrip("/"), periods, interval, insecure)
        if draft.load_source is not None:
            draft.periodics.insert(0, PluginConfig(Expiry, origin=setting.origin))


def seconds(setting: Setting, default: float) -> float:
    """A duration of a second or more."""
    if not setting.given:
        return default
    try:
        if (duration := parse_duration(str(setting.value))) >= 1:
            return duration
        problem = f"expected 1s or more, got {show(setting.value)}"
    except FieldError as error:
        problem = error.message
    setting.warn(f"{problem}: using {default:g}s")
    return default


def _scoring(setting: Setting, weights: tuple[int, int]) -> Scoring:
    given = setting.parse(_Estimator) or _Estimator()

    def amount(key: str, resource: str, quantity: Quantity) -> int:
        try:
            return read_amounts({resource: quantity}, "")[0][1]
        except FieldError as error:
            setting[key].error(error.message)
            return 0

    least = amount("be_cpu", "cpu", given.be_cpu), amount("be_mem", "memory", given.be_mem)
    return Scoring(weights, given.request_ratio, given.burst_ratio, given.risk_threshold, given.risk_factor, least)
