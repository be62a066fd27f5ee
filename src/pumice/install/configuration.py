"""From `--config` files to the data of pumice's ConfigMap."""

from __future__ import annotations

import os
from collections.abc import Sequence

from pumice.api.errors import InputError, Problem
from pumice.api.manifests.files import display_name
from pumice.api.wire import Json
from pumice.framework.policy import Policy
from pumice.install.rendering import render
from pumice.policy import load_policy
from pumice.policy.settings import Findings
from pumice.policy.sources import Spelling, configurations

_KEYS = {
    Spelling.VOLCANO: "volcano-scheduler.conf",
    Spelling.KUBE: "kube-scheduler.yaml",
    Spelling.YUNIKORN: "queues.yaml",
    Spelling.KUEUE: "kueue.yaml",
    Spelling.PRESETS: "presets.yaml",
}


def config_map_data(paths: Sequence[str]) -> tuple[dict[str, str], Policy, list[Problem]]:
    """A key for each spelling, what they spell, and the warnings. Raises `InputError` for what `run` would refuse."""
    streams = [path for path in paths if path == "-" or (os.path.exists(path) and not os.path.isfile(path))]
    if streams:  # each is read twice: to check it, and to copy it
        raise InputError(Problem("expected an ordinary file", display_name(path)) for path in streams)
    policy, warnings = load_policy(paths)
    findings = Findings()
    documents: dict[str, list[Json]] = {}
    for path in paths:
        for spelling, setting in configurations(path, findings):
            documents.setdefault(_KEYS[spelling], []).append(setting.value)
    if findings.errors:
        raise InputError(findings.errors)
    return {key: render(values).removeprefix("---\n") for key, values in documents.items()}, policy, warnings
