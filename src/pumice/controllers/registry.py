"""The controllers that the engine runs."""

from __future__ import annotations

from pumice.controllers.job import JobController
from pumice.controllers.protocol import Controller


def standard_controllers() -> list[Controller]:
    return [JobController()]
