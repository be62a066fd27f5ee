"""The arguments of Volcano's `extender`."""

from __future__ import annotations

from pumice.api.errors import FieldError
from pumice.api.extender import Service, VolcanoExtender
from pumice.api.times import parse_duration
from pumice.api.wire import show
from pumice.framework.profile import PluginConfig
from pumice.plugins.extenders import ExtenderFilter, ExtenderScore
from pumice.policy.kube.extenders import is_http
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options

_SWITCH_OF = {
    "predicate": "enablePredicate",
    "prioritize": "enableNodeOrder",
    "preemptable": "enablePreemptable",
    "reclaimable": "enableReclaimable",
    "jobEnqueueable": "enableJobEnqueued",
    "jobEnqueued": "enableJobEnqueued",
    "jobReady": "enableJobReady",
    "queueOverused": "enabledOverused",
}
_UNSWITCHED = ("allocateFunc", "deallocateFunc", "onSessionOpen", "onSessionClose")
_TIMEOUT_SECONDS = 1.0


def extender(options: Options, draft: Draft) -> None:
    verbs = {name: options.text(f"extender.{name}Verb") for name in _SWITCH_OF}
    verbs = {name: verb if options.switch(_SWITCH_OF[name]) else "" for name, verb in verbs.items()}
    verbs |= {name: options.text(f"extender.{name}Verb") for name in _UNSWITCHED}
    url = options.text("extender.urlPrefix")
    service = Service(url.rstrip("/"), _timeout(options))
    ignorable, resources = options.flag("extender.ignorable", False), _managed(options)
    if not any(verbs.values()):
        options.setting["name"].warn("has no verb that is switched on, so it has no effect")
        return
    if not is_http(url):
        options.argument("extender.urlPrefix").error(
            f"expected a URL that starts with http:// or https://, got {show(url)}"
        )
    draft.extenders += (
        VolcanoExtender(
            service,
            filter_verb=verbs["predicate"],
            prioritize_verb=verbs["prioritize"],
            preempt_verb=verbs["preemptable"] or verbs["reclaimable"],
            ignorable=ignorable,
            resources=resources,
            preemptable_verb=verbs["preemptable"],
            reclaimable_verb=verbs["reclaimable"],
            enqueueable_verb=verbs["jobEnqueueable"],
            enqueued_verb=verbs["jobEnqueued"],
            ready_verb=verbs["jobReady"],
            overused_verb=verbs["queueOverused"],
            allocate_verb=verbs["allocateFunc"],
            deallocate_verb=verbs["deallocateFunc"],
            open_verb=verbs["onSessionOpen"],
            close_verb=verbs["onSessionClose"],
        ),
    )
    draft.filters.append(PluginConfig(ExtenderFilter, origin=options.setting.origin))
    draft.scorers.append(PluginConfig(ExtenderScore, origin=options.setting.origin))
    draft.node_tuning.append(options.setting)


def _timeout(options: Options) -> float:
    try:
        return max(0, parse_duration(options.text("extender.httpTimeout", "1s"))) or _TIMEOUT_SECONDS
    except FieldError as error:
        options.argument("extender.httpTimeout").warn(f"{error.message}: using 1s, as Volcano does")
        return _TIMEOUT_SECONDS


def _managed(options: Options) -> frozenset[str]:
    setting = options.argument("extender.managedResources")
    names = setting.value if setting.given else []
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        return frozenset(names)
    setting.error(f"expected a list of resources, got {show(names)}")
    return frozenset()
