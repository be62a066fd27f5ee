"""Stand-ins for kube-controller-manager's workload controllers, and for operators. Only the simulator runs them."""

from pumice.api import kinds
from pumice.controllers.protocol import Controller


def stand_ins(given: set[object]) -> list[Controller]:
    """Only those that the kinds in the input call for, so that the others cost nothing, not even their import."""
    controllers: list[Controller] = []
    if not given.isdisjoint(kinds.OPERATOR_JOBS):
        from pumice.sim.cluster.controllers.operators import OperatorController

        controllers.append(OperatorController())
        given = given | {kinds.STATEFUL_SET, kinds.BATCH_JOB}
    if kinds.DAEMON_SET in given:
        from pumice.sim.cluster.controllers.daemon_set import DaemonSetController

        controllers.append(DaemonSetController())
    if given & {kinds.DEPLOYMENT, kinds.REPLICA_SET}:
        from pumice.sim.cluster.controllers.deployment import DeploymentController
        from pumice.sim.cluster.controllers.replica_set import ReplicaSetController

        controllers += DeploymentController(), ReplicaSetController()
    if kinds.STATEFUL_SET in given:
        from pumice.sim.cluster.controllers.stateful_set import StatefulSetController

        controllers.append(StatefulSetController())
    if kinds.BATCH_JOB in given:
        from pumice.sim.cluster.controllers.batch_job import BatchJobController

        controllers.append(BatchJobController())
    if given & {kinds.PERSISTENT_VOLUME_CLAIM, kinds.PERSISTENT_VOLUME, kinds.STORAGE_CLASS}:
        from pumice.sim.cluster.controllers.volumes import EphemeralController, VolumeController

        controllers.append(VolumeController())
        if given & {kinds.PERSISTENT_VOLUME, kinds.STORAGE_CLASS}:  # with neither, no claim could ever be bound
            controllers.append(EphemeralController())
    return controllers
