"""Job, the kinds that make Jobs, and Command. A status keeps whatever its controller writes."""

from __future__ import annotations

from pumice.api import wire
from pumice.api.command import CLOSE_QUEUE, OPEN_QUEUE
from pumice.api.job import Action
from pumice.api.wire import Json
from pumice.install.crds.job_spec import JOB_SPEC, update_rules
from pumice.install.crds.schema import (
    AGE,
    ANY_OBJECT,
    COUNT,
    DNS_NAME,
    EMBEDDED_METADATA,
    FLAG,
    TEXT,
    TEXTS,
    TIME,
    about,
    cel_list,
    checked,
    column,
    definition,
    each,
    list_of,
    map_of,
    one_of,
    open_record,
    record,
    rule,
    text,
)

_BATCH = "batch.volcano.sh/v1alpha1"
_FLOW = "flow.volcano.sh/v1alpha1"
_MOST_FLOWS = 1000
_STATE = open_record(**each(TEXT, "phase reason message"), lastTransitionTime=TIME)


def job() -> Json:
    counts = each(COUNT, "pending running succeeded failed terminating unknown minAvailable version retryCount")
    status = open_record(state=_STATE, **counts, runningDuration=TEXT, controlledResources=map_of(TEXT))
    schema = checked(
        record(required="spec", spec=checked(JOB_SPEC, *update_rules()), status=status),
        rule("size(self.metadata.name) <= 63", "validate failed: a Job's name may have 63 characters at most"),
        rule(
            "size(self.metadata.name) > 63 || !has(self.spec.tasks) || self.spec.tasks.all(t, "
            "size(self.metadata.name) + size(t.?name.orValue('default0')) + 3 "
            "+ size([10, 100, 1000, 10000, 100000].filter(n, t.replicas > n)) <= 63)",
            "validate failed: the pod name JOB-TASK-INDEX has over 63 characters",
            at="spec.tasks",
        ),
    )
    columns = [
        column("Status", "status.state.phase"),
        column("Queue", "spec.queue"),
        column("MinAvailable", "status.minAvailable", "integer"),
        *(column(name.title(), f"status.{name}", "integer") for name in ("pending", "running", "succeeded", "failed")),
        column("Reason", "status.state.reason"),
        AGE,
        column("Retries", "status.retryCount", "integer", wide=True),
        column("Message", "status.state.message"),
    ]
    schema = about(schema, "Pods of several tasks that start together.")
    return definition(_BATCH, "Job", "jobs", schema, short_names=["vcjob", "vj"], columns=columns)


def cron_job() -> Json:
    spec = record(
        required="schedule jobTemplate",
        schedule=checked(
            about(text(1024) | {"minLength": 1}, "In cron's format."),
            rule("!self.contains('TZ')", "cannot use TZ or CRON_TZ in schedule: use timeZone"),
        ),
        timeZone=checked(
            about(text(256) | {"minLength": 1}, "Such as Europe/Paris."),
            rule("self.lowerAscii() != 'local'", "expected a time zone such as Europe/Paris or UTC"),
        ),
        concurrencyPolicy=about(one_of("Allow", "Forbid", "Replace"), "If a run is still going.", default="Allow"),
        suspend=about(FLAG, "Starts no more runs.", default=False),
        startingDeadlineSeconds=about(COUNT | {"format": "int64"}, "How late a run may start."),
        successfulJobsHistoryLimit=about(COUNT, "How many completed Jobs to keep.", default=3),
        failedJobsHistoryLimit=about(COUNT, "How many failed Jobs to keep.", default=1),
        jobTemplate=record(required="spec", metadata=EMBEDDED_METADATA, spec=JOB_SPEC),
    )
    status = open_record(active=list_of(ANY_OBJECT), lastScheduleTime=TIME, lastSuccessfulTime=TIME)
    schema = checked(
        about(record(required="spec", spec=spec, status=status), "Makes a Job on a schedule."),
        rule("size(self.metadata.name) <= 52", "the name must be no more than 52 characters"),
    )
    columns = [
        column("Schedule", "spec.schedule"),
        column("TimeZone", "spec.timeZone"),
        column("Suspend", "spec.suspend", "boolean"),
        column("Last Schedule", "status.lastScheduleTime", "date"),
        AGE,
    ]
    return definition(_BATCH, "CronJob", "cronjobs", schema, short_names=["cronvcjob", "cronvj"], columns=columns)


def job_template() -> Json:
    schema = record(required="spec", spec=JOB_SPEC, status=open_record(jobDependsOnList=TEXTS))
    schema = about(schema, "A Job for JobFlows to make.")
    columns = [column("Queue", "spec.queue"), AGE]
    return definition(_FLOW, "JobTemplate", "jobtemplates", schema, short_names=["jt"], columns=columns)


def job_flow() -> Json:
    flow = checked(
        record(
            required="name",
            name=about(DNS_NAME, "A JobTemplate."),
            dependsOn=record(
                targets=about(list_of(DNS_NAME, most=_MOST_FLOWS), "Flows that must complete first."), probe=ANY_OBJECT
            ),
            patch=record(jobSpec=ANY_OBJECT),
        ),
        rule(
            "!has(self.dependsOn) || !has(self.dependsOn.targets) || !(self.name in self.dependsOn.targets)",
            "the flows are not a DAG, as they form a cycle",
            at="dependsOn",
        ),
    )
    spec = record(
        flows=list_of(flow, most=_MOST_FLOWS)
        | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
        jobRetainPolicy=about(one_of("retain", "delete"), "What becomes of the Jobs once all have completed."),
    )
    lists = each(TEXTS, "pendingJobs runningJobs completedJobs failedJobs terminatedJobs unKnowJobs")
    schema = about(record(spec=spec, status=open_record(state=_STATE, **lists)), "Jobs that run one after another.")
    columns = [column("Status", "status.state.phase"), AGE, column("Running", "status.runningJobs", wide=True)]
    return definition(_FLOW, "JobFlow", "jobflows", schema, short_names=["jf"], columns=columns)


def command() -> Json:
    names = "apiVersion kind name uid"
    target = record(required=names, **each(TEXT, names), **each(FLAG, "controller blockOwnerDeletion"))
    actions: dict[str, list[str]] = {"Job": list(Action), "Queue": [OPEN_QUEUE, CLOSE_QUEUE]}
    schema = checked(
        record(required="action target", **each(TEXT, "action reason message"), target=target),
        rule(f"self.target.kind in {cel_list(actions)}", "expected Job or Queue", at="target.kind"),
        *(
            rule(
                f"self.target.kind != '{kind}' || self.action in {cel_list(its)}",
                f"expected {wire.one_of(its)}",
                at="action",
            )
            for kind, its in actions.items()
        ),
    )
    schema = about(schema, "Acts once on a Job or a Queue.")
    columns = [column("Action", "action"), column("Kind", "target.kind"), column("Target", "target.name"), AGE]
    return definition(
        "bus.volcano.sh/v1alpha1", "Command", "commands", schema, columns=columns, status_subresource=False
    )
