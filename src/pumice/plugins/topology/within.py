"""The filter that keeps a pod inside a network domain."""

from __future__ import annotations

import numpy as np

from pumice.api.pod import Pod
from pumice.cluster.changes import Reads
from pumice.cluster.columns import Mask
from pumice.cluster.network import Domain
from pumice.cluster.nodes import Nodes
from pumice.framework.plugin import Filter
from pumice.framework.runtime import PodClass


class WithinDomain(Filter[Domain]):
    """The filter for a network domain. It is in no profile: a gang's domain is chosen, and `confine` supplies it."""

    name = "network-topology-aware"
    reads = Reads.NODE_NAME

    def ask(self, pod: Pod) -> None:
        return None

    def reject(self, ask: Domain, nodes: Nodes) -> dict[str, Mask]:
        outside = np.ones(len(nodes.table), bool)
        outside[ask.rows] = False
        return {"node(s) were outside the job's network domain": outside[nodes.rows]}

    def confine(self, pod_class: PodClass, domain: Domain) -> PodClass:
        question = self, domain
        scopes = (*pod_class.steady, question), pod_class.local, pod_class.wide
        confined = PodClass(pod_class.framework, [question, *pod_class.questions], scopes, pod_class.reads)
        confined.within = pod_class, domain
        return confined
