"""What a Job costs its controller, counted in passes and checks."""

from unittest.mock import patch

import pytest

from pumice.controllers.job import JobController, spec
from tests.support.cli import simulate
from tests.support.job_cluster import job, on, running, task
from tests.support.manifests import node


def test_writing_that_pods_have_started_brings_no_further_pass():
    passes, reconcile = [], JobController.reconcile

    def counted(*arguments):
        passes.append(plan := reconcile(*arguments))
        return plan

    with patch.object(JobController, "reconcile", counted):
        simulate([node("n1"), job(task(), policies=[on("PodEvicted", "RestartJob")])])

    assert passes[-1].effects[0].patch["status"]["state"]["phase"] == "Running"


def test_a_status_that_someone_else_changes_is_put_right():
    cluster = running()

    cluster.server.patch(cluster.job, {"status": {"running": 7}}, status=True)

    assert cluster.settle().status.running == 2


@pytest.mark.parametrize(
    ("metadata", "checks"),
    [pytest.param({}, 0, id="admission has checked it"), pytest.param({"uid": "u1"}, 1, id="it came from a cluster")],
)
def test_the_controller_checks_only_a_job_that_admission_has_not(metadata, checks):
    with patch.object(spec, "check_job", wraps=spec.check_job) as check:
        simulate([node("n1"), job(task(), metadata=metadata)])

    assert check.call_count == checks
