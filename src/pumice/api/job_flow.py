"""Volcano's JobFlow, a graph of Jobs, and the JobTemplates that they are made from."""

from __future__ import annotations

from typing import Literal

from pumice.api.job import JobSpec
from pumice.api.objects import Resource
from pumice.api.wire import Json, Wire


class _TemplateStatus(Wire, frozen=True):
    """A JobTemplate's `status`."""

    job_depends_on_list: tuple[str, ...] = ()


class JobTemplateBody(Wire, frozen=True):
    """A JobTemplate."""

    spec: JobSpec = JobSpec()
    status: _TemplateStatus = _TemplateStatus()


class _Dependencies(Wire, frozen=True):
    """The steps that a step waits for."""

    targets: tuple[str, ...] = ()


class _Step(Wire, frozen=True):
    """One of a JobFlow's `flows`."""

    name: str = ""  # of a JobTemplate
    depends_on: _Dependencies = _Dependencies()


class JobFlowSpec(Wire, frozen=True):
    """A JobFlow's `spec`."""

    flows: tuple[_Step, ...] = ()
    job_retain_policy: Literal["", "retain", "delete"] = ""


class _FlowState(Wire, frozen=True):
    """A JobFlow's `status.state`."""

    phase: str = ""


class _FlowStatus(Wire, frozen=True):
    """A JobFlow's `status`."""

    state: _FlowState = _FlowState()
    conditions: dict[str, Json] = {}
    job_status_list: tuple[Json, ...] = ()


class JobFlowBody(Wire, frozen=True):
    """A JobFlow."""

    spec: JobFlowSpec = JobFlowSpec()
    status: _FlowStatus = _FlowStatus()


JobTemplate = Resource[JobTemplateBody]
JobFlow = Resource[JobFlowBody]
