"""Stand-ins for kube-controller-manager's workload controllers. Only the simulator runs them."""

from pumice.controllers.protocol import Controller
from pumice.sim.cluster.controllers.batch_job import BatchJobController
from pumice.sim.cluster.controllers.deployment import DeploymentController
from pumice.sim.cluster.controllers.replica_set import ReplicaSetController
from pumice.sim.cluster.controllers.stateful_set import StatefulSetController
from pumice.sim.cluster.controllers.volumes import EphemeralController, VolumeController

_ALL = (
    DeploymentController,
    ReplicaSetController,
    StatefulSetController,
    BatchJobController,
    VolumeController,
    EphemeralController,
)


def stand_ins(given: set[object]) -> list[Controller]:
    """Only those that the kinds in the input call for, so that the others cost a pod nothing."""
    return [each() for each in _ALL if not given.isdisjoint(each.needed_for)]
