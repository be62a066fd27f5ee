"""Plugins that change no decision, and note the work that they are given in a list."""

from dataclasses import replace

import numpy as np

from pumice.cluster.changes import Reads
from pumice.framework.plugin import Filter, RelativeScorer
from pumice.framework.profile import PluginConfig
from pumice.policy.defaults import DEFAULT_POLICY, DEFAULT_PROFILE


def with_spy(spy, notes):
    side = "filters" if issubclass(spy, Filter) else "scorers"
    uses = (*getattr(DEFAULT_PROFILE, side), PluginConfig(spy, notes.append))
    return replace(DEFAULT_POLICY, default_profile=replace(DEFAULT_PROFILE, **{side: uses}))


class AttemptSpy(RelativeScorer):
    """Notes the label `kind` of each pod for which a node is sought."""

    name = "AttemptSpy"
    reads = Reads.NODE_NAME

    def __init__(self, cluster, args):
        super().__init__(cluster)
        self._note = args

    def ask(self, pod):
        self._note(pod.labels.get("kind"))

    def score(self, ask, feasible):
        return np.zeros(len(feasible))


class LabelReadingSpy(Filter):
    """Notes the names of the nodes that it is asked about."""

    name = "NodeSpy"
    reads = Reads.NODE_LABELS

    def __init__(self, cluster, args):
        super().__init__(cluster)
        self._note = args

    def ask(self, pod):
        return True

    def reject(self, ask, nodes):
        for name in filter(None, np.array(nodes.table.names)[nodes.rows].tolist()):
            self._note(name)
        return {"never": nodes.none()}


class PodReadingSpy(LabelReadingSpy):
    reads = Reads.NODE_PODS
