"""Stand-ins for kube-controller-manager's workload controllers. Only the simulator runs them."""

from pumice.controllers.protocol import Controller
from pumice.sim.stand_ins.batch_job import BatchJobController
from pumice.sim.stand_ins.deployment import DeploymentController
from pumice.sim.stand_ins.replica_set import ReplicaSetController
from pumice.sim.stand_ins.stateful_set import StatefulSetController
from pumice.sim.stand_ins.volumes import EphemeralController, VolumeController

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
