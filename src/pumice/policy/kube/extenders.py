"""A KubeSchedulerConfiguration's `extenders`."""

from __future__ import annotations

from base64 import b64decode
from dataclasses import replace
from typing import Annotated, NamedTuple, cast
from urllib.parse import urlsplit

from msgspec import Meta, field

from pumice.api.errors import FieldError
from pumice.api.extender import Extender, Service, Tls
from pumice.api.requests import is_extended
from pumice.api.times import parse_duration
from pumice.api.wire import Wire, show
from pumice.framework.profile import PluginConfig, Profile
from pumice.plugins.extenders import ExtenderFilter, ExtenderScore
from pumice.plugins.nodes.fit import IgnoredResources, ResourceFit
from pumice.policy.settings import Setting


class _Tls(Wire, frozen=True):
    """An extender's `tlsConfig`."""

    insecure: bool = False
    server_name: str = ""
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_data: str = ""
    cert_data: str = ""
    key_data: str = ""


class _Managed(Wire, frozen=True):
    """An entry of `managedResources`."""

    name: str
    ignored_by_scheduler: bool = False


class _Extender(Wire, frozen=True):
    """An entry of `extenders`."""

    url_prefix: str
    filter_verb: str = ""
    prioritize_verb: str = ""
    preempt_verb: str = ""
    bind_verb: str = ""
    weight: Annotated[int, Meta(ge=0)] = 0
    enable_https: bool = field(default=False, name="enableHTTPS")
    tls_config: _Tls = _Tls()
    http_timeout: str = ""
    node_cache_capable: bool = False
    managed_resources: tuple[_Managed, ...] = ()
    ignorable: bool = False


class ExtenderSettings(NamedTuple):
    """The compiled extenders, which every profile gets."""

    extenders: tuple[Extender, ...]
    ignored: frozenset[str]  # resources that only an extender accounts for

    def added_to(self, profile: Profile) -> Profile:
        if not self.extenders:
            return profile
        filters = [
            # As in kube-scheduler, they take the place of the plugin's own `ignoredResources`.
            replace(use, args=replace(cast(IgnoredResources, use.args or IgnoredResources()), names=self.ignored))
            if use.plugin is ResourceFit and self.ignored
            else use
            for use in profile.filters
        ]
        return replace(
            profile,
            filters=(*filters, PluginConfig(ExtenderFilter)),
            scorers=(*profile.scorers, PluginConfig(ExtenderScore)),
            extenders=self.extenders,
        )


def read_extenders(setting: Setting) -> ExtenderSettings:
    extenders: list[Extender] = []
    managed: dict[str, bool] = {}
    for item in setting.items():
        if not isinstance(item.value, dict) or (given := item.parse(_Extender)) is None:
            continue
        for resource, place in zip(given.managed_resources, item["managedResources"].items(), strict=False):
            if not is_extended(resource.name):
                place["name"].error(
                    f"expected an extended resource, such as example.com/fpga, got {show(resource.name)}"
                )
            elif resource.name in managed:
                place["name"].error(f"repeats {show(resource.name)}: keep one")
            managed[resource.name] = resource.ignored_by_scheduler
        if given.bind_verb and any(each.bind_verb for each in extenders):
            item["bindVerb"].error("only one extender may bind")
        if given.prioritize_verb and not given.weight:
            item["weight"].error("is required with prioritizeVerb: expected 1 or more")
        verbs = given.filter_verb, given.prioritize_verb, given.preempt_verb, given.bind_verb
        if not any(verbs):
            item.warn("has no verb, so it is never called")
        resources = frozenset(each.name for each in given.managed_resources)
        extenders.append(
            Extender(_service(given, item), *verbs, given.weight, given.node_cache_capable, given.ignorable, resources)
        )
    # kube-scheduler asks the ignorable ones last.
    extenders.sort(key=lambda each: each.ignorable)
    return ExtenderSettings(tuple(extenders), frozenset(name for name, is_ignored in managed.items() if is_ignored))


def _service(given: _Extender, setting: Setting) -> Service:
    if not is_http(given.url_prefix):
        setting["urlPrefix"].error(f"expected a URL that starts with http:// or https://, got {show(given.url_prefix)}")
    seconds = 0.0
    try:
        seconds = parse_duration(given.http_timeout or "0s")
    except FieldError as error:
        setting["httpTimeout"].error(error.message)
    if seconds < 0:
        setting["httpTimeout"].error(f"expected a duration above 0, got {show(given.http_timeout)}")
    return Service(given.url_prefix.rstrip("/"), seconds or Service.timeout_seconds, _tls(given, setting))


def is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False


def _tls(given: _Extender, setting: Setting) -> Tls:
    tls, place = given.tls_config, setting["tlsConfig"]
    has_authority = bool(tls.ca_file or tls.ca_data)
    if tls.insecure and has_authority:
        place["insecure"].error("contradicts caFile or caData: give only one")
    if bool(tls.cert_file or tls.cert_data) != bool(tls.key_file or tls.key_data):
        place.error("expected both a certificate and its key, or neither")
    trusts_anyone = given.enable_https and not has_authority
    if trusts_anyone and not tls.insecure:
        setting["enableHTTPS"].warn("without tlsConfig.caFile or caData any certificate passes, as in kube-scheduler")
    data = [
        _decoded(text, place[key])
        for key, text in (("caData", tls.ca_data), ("certData", tls.cert_data), ("keyData", tls.key_data))
    ]
    return Tls(tls.insecure or trusts_anyone, tls.server_name, tls.ca_file, tls.cert_file, tls.key_file, *data)


def _decoded(text: str, setting: Setting) -> bytes:
    try:
        return b64decode("".join(text.split()), validate=True)
    except ValueError:
        setting.error("expected PEM, encoded in base64")
        return b""
