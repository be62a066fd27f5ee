"""Manifests of Volcano's other kinds. Keywords such as `submit_at` become `sim.pumice/*` annotations."""

from tests.support.timelines import timed


def queue(name, spec=None, *, state=None, meta=None, **clock):
    fields = {"spec": spec or {}} | ({"status": {"state": state}} if state else {})
    return timed("scheduling.volcano.sh/v1beta1", "Queue", name, meta=meta, fields=fields, **clock)


def command(action, target, name=None, **clock):
    fields = {"action": action, "target": {"kind": "Queue" if action.endswith("Queue") else "Job", "name": target}}
    return timed("bus.volcano.sh/v1alpha1", "Command", name or f"{action.lower()}-{target}", fields=fields, **clock)


def cron_job(name, schedule, job, **spec):
    spec = {"schedule": schedule, "jobTemplate": {"spec": job["spec"]}} | spec
    return timed("batch.volcano.sh/v1alpha1", "CronJob", name, fields={"spec": spec})


def job_template(name, job):
    return timed("flow.volcano.sh/v1alpha1", "JobTemplate", name, fields={"spec": job["spec"]})


def job_flow(name, steps, **spec):
    """`steps` gives each template the ones that it depends on."""
    flows = [{"name": step, "dependsOn": {"targets": list(targets)}} for step, targets in steps.items()]
    return timed("flow.volcano.sh/v1alpha1", "JobFlow", name, fields={"spec": {"flows": flows} | spec})
