"""Volcano's CronJob."""

from __future__ import annotations

from typing import Literal

from pumice.api.core import TemplateMetadata
from pumice.api.job import JobSpec
from pumice.api.objects import Resource
from pumice.api.pod_group import Count
from pumice.api.wire import Json, Wire


class _JobTemplate(Wire, frozen=True):
    """A CronJob's `jobTemplate`."""

    metadata: TemplateMetadata = TemplateMetadata()
    spec: JobSpec = JobSpec()


class CronJobSpec(Wire, frozen=True):
    """A CronJob's `spec`."""

    schedule: str = ""
    time_zone: str | None = None
    concurrency_policy: Literal["Allow", "Forbid", "Replace"] = "Allow"
    suspend: bool = False
    starting_deadline_seconds: Count | None = None
    successful_jobs_history_limit: Count = 3
    failed_jobs_history_limit: Count = 1
    job_template: _JobTemplate = _JobTemplate()


class _CronJobStatus(Wire, frozen=True):
    """A CronJob's `status`."""

    active: tuple[Json, ...] = ()
    last_schedule_time: str = ""
    last_successful_time: str = ""


class CronJobBody(Wire, frozen=True):
    """A Volcano CronJob."""

    spec: CronJobSpec = CronJobSpec()
    status: _CronJobStatus = _CronJobStatus()


CronJob = Resource[CronJobBody]
