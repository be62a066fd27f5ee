"""The filter that keeps a pod inside a network domain."""

from __future__ import annotations

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.columns import Mask
from pumice.cluster.network import Domain
from pumice.cluster.nodes import Nodes
from pumice.framework.needs import Needs
from pumice.framework.plugin import Filter


class WithinDomain(Filter[Domain]):
    """It is in no profile. The domain is chosen for a gang, not read off a pod, so `confine` supplies the ask."""

    name = "network-topology-aware"
    reads = Reads.NODE_NAME

    def ask(self, pod: Pod) -> None:
        return None

    def reject(self, ask: Domain, nodes: Nodes) -> dict[str, Mask]:
        outside = np.ones(len(nodes.table), bool)
        outside[ask.rows] = False
        return {"node(s) were outside the job's network domain": outside[nodes.rows]}

    def confine(self, needs: Needs, domain: Domain) -> Needs:
        question = self, domain
        scopes = (*needs.steady, question), needs.local, needs.wide
        confined = Needs(needs.judge, [question, *needs.questions], scopes, needs.reads)
        confined.within = needs, domain
        return confined
