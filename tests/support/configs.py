"""Builders of scheduler configurations, and a way to hear what pumice says of them."""

import json

from pumice.api.manifests import parse_documents
from pumice.policy import load_policy
from tests.support.cli import run
from tests.support.manifests import node


def kube(*profiles, **fields):
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return header | {"profiles": list(profiles)} | fields


def configured(plugin, **args):
    """A profile that gives one plugin arguments."""
    return {"pluginConfig": [{"name": plugin, "args": args}]}


def point(enabled=(), disabled=()):
    """One extension point. `enabled` is names, or a dictionary of weights."""
    weights = enabled if isinstance(enabled, dict) else dict.fromkeys(enabled)
    return {
        "enabled": [{"name": name, "weight": weight} for name, weight in weights.items()],
        "disabled": [{"name": name} for name in disabled],
    }


def volcano(*plugins, actions="enqueue, allocate, backfill", **fields):
    """One tier. A plugin is a name or a whole entry."""
    entries = [{"name": each} if isinstance(each, str) else each for each in plugins]
    return {"actions": actions, "tiers": [{"plugins": entries}]} | fields


def policy_of(config):
    return load_policy(parse_documents(json.dumps(config), "config"))[0]


def complaints(config):
    """The exit status, and the lines on standard error."""
    done = run("explain", "-o", "json", objects=[node("n1")], config=config)
    return done.status, done.stderr.splitlines()
