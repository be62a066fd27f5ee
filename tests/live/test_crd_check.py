import pytest

from pumice.api import kinds
from pumice.install.crds import definitions
from pumice.live.crd_check import pruned_fields
from testbed.control_plane import ApiError
from tests.support.job_cluster import job, task
from tests.support.live import eventually

CRD, JOBS = "CustomResourceDefinition", "jobs.batch.volcano.sh"
OBJECT = {"type": "object"}
OPEN = {"x-kubernetes-preserve-unknown-fields": True}
STRINGS = OBJECT | {"additionalProperties": {"type": "string"}}


def having(**fields):
    return OBJECT | {"properties": fields}


def install_job_crd(cluster, template):
    """Returns it once the server has taken it up, which shows in that it no longer refuses a Job with no spec."""

    def is_served():
        try:
            return cluster.dry_run({key: value for key, value in job().items() if key != "spec"})
        except ApiError:
            return False

    schema = having(spec=having(tasks={"type": "array", "items": having(template=template)}))
    [version] = cluster.get(CRD, JOBS)["spec"]["versions"]
    stored = cluster.patch(CRD, JOBS, {"spec": {"versions": [version | {"schema": {"openAPIV3Schema": schema}}]}})
    eventually(is_served)
    return stored


@pytest.mark.parametrize("kind", [kinds.JOB, kinds.CRON_JOB, kinds.JOB_TEMPLATE, kinds.JOB_FLOW], ids=repr)
def test_our_own_crds_prune_nothing(kind):
    [definition] = [each for each in definitions() if each["spec"]["names"]["kind"] == kind.name]

    assert pruned_fields(kind, definition) == []


@pytest.mark.parametrize(
    ("template", "lost"),
    [
        pytest.param(having(metadata=OBJECT), ["labels", "annotations"], id="bare metadata"),
        pytest.param(having(metadata=OBJECT) | OPEN, ["labels", "annotations"], id="bare in an open template"),
        pytest.param(having(metadata=having(labels=STRINGS, annotations=OBJECT)), ["annotations"], id="a bare map"),
        pytest.param(having(metadata=having(labels=STRINGS, annotations=STRINGS)), [], id="spelt out"),
        pytest.param(OBJECT | OPEN, [], id="an open template"),
    ],
)
def test_it_foretells_what_the_server_drops(cluster, template, lost):
    metadata = {"labels": {"a": "b"}, "annotations": {"c": "d"}}
    definition = install_job_crd(cluster, template)

    stored = cluster.dry_run(job(task(metadata=metadata)))["spec"]["tasks"][0]["template"]["metadata"]

    assert [part for part in metadata if not stored.get(part)] == lost
    assert pruned_fields(kinds.JOB, definition) == [f"spec.tasks.template.metadata.{part}" for part in lost]


def test_run_warns_at_start(cluster, start_pumice):
    install_job_crd(cluster, having(metadata=OBJECT))

    process = start_pumice()

    eventually(lambda: f"drops the labels or annotations of templates crd={JOBS}" in process.log.read_text())
