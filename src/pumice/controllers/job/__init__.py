"""Volcano's Job."""

from pumice.controllers.job.controller import JobController
from pumice.controllers.job.lifecycle import command
from pumice.controllers.job.manifests import planned

__all__ = ["JobController", "command", "planned"]
