"""A user's own plugin in a tier."""

from __future__ import annotations

from pumice.plugins.custom import interface
from pumice.policy.custom import as_filter, as_order, as_score, load_custom
from pumice.policy.volcano.draft import Draft
from pumice.policy.volcano.options import Options


def custom_plugin(options: Options, draft: Draft) -> None:
    """Its arguments go to its class, but for a score's `NAME.weight`."""
    setting = options.setting
    name, origin = setting["name"].value, setting.origin
    arguments = {key: options.argument(key).value for key in setting["arguments"].value if key != f"{name}.weight"}
    if (custom := load_custom(name, arguments, setting["name"])) is None:
        return
    filters = []
    if issubclass(custom.plugin, interface.Filter) and options.switch("enablePredicate"):
        filters.append(as_filter(custom, origin))
    if issubclass(custom.plugin, interface.Score):
        weight = options.weight(f"{name}.weight", 1)
        if options.switch("enableNodeOrder") and weight:
            check, score = as_score(custom, weight, origin)
            filters.append(check)
            draft.scorers.append(score)
    if filters:
        draft.filters += filters
        draft.node_tuning.append(setting)
    if issubclass(custom.plugin, interface.Order) and options.switch("enableJobOrder"):
        draft.job_order.append(as_order(custom, origin)[1])
