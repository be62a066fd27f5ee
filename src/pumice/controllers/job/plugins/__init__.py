"""The job plugins, in the order in which they edit a pod."""

from collections.abc import Mapping

from pumice.controllers.job.plugins.base import JobPlugin
from pumice.controllers.job.plugins.env import Env
from pumice.controllers.job.plugins.hcclrank import HcclRank
from pumice.controllers.job.plugins.mpi import Mpi
from pumice.controllers.job.plugins.pytorch import PyTorch
from pumice.controllers.job.plugins.ray import Ray
from pumice.controllers.job.plugins.ssh import Ssh
from pumice.controllers.job.plugins.svc import Svc
from pumice.controllers.job.plugins.tensorflow import TensorFlow

PLUGINS: Mapping[str, type[JobPlugin]] = {
    "env": Env,
    "svc": Svc,
    "ssh": Ssh,
    "mpi": Mpi,
    "pytorch": PyTorch,
    "tensorflow": TensorFlow,
    "ray": Ray,
    "hcclrank": HcclRank,  # it reads the RANK that pytorch sets
}
