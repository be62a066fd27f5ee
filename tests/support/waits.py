"""Jobs that declare their run times. Times are in seconds, and sizes in CPUs."""

from tests.support import sharing
from tests.support.cli import simulate
from tests.support.manifests import GROUP_ANNOTATION, node, pod_group
from tests.support.timelines import clock_annotations

EXPECTED = "scheduling.pumice/expected-run-time"
SHORT_WAITS = {"presets": ["short-waits"]}
HOUR = 3600


def nodes(count, cpu=4):
    return [node(f"n{index}", cpu) for index in range(1, count + 1)]


def task(name, cpu, runs, *, at=0, says=True, notes=None, **keywords):
    """A pod. It `says` the truth, another time, or with None nothing. With no `runs` it never ends."""
    notes = _declared(runs if says is True else says) | (notes or {})
    return sharing.pod(name, cpu, at=f"{at}s", run_for=runs and f"{runs}s", notes=notes, **keywords)


def group(name, size, cpu, runs, *, at=0, says=True, spec=None, **keywords):
    """A PodGroup, which does the declaring, and its pods."""
    made = pod_group(name, size, **spec or {})
    made["metadata"]["annotations"] = _declared(runs if says is True else says) | clock_annotations(submit_at=f"{at}s")
    joins = {GROUP_ANNOTATION: name}
    return [made, *(task(f"{name}-{i}", cpu, runs, at=at, says=None, notes=joins, **keywords) for i in range(size))]


def stream(count, cpu, runs, *, every, first=0, name="small", **keywords):
    return [task(f"{name}{index}", cpu, runs, at=first + index * every, **keywords) for index in range(count)]


def starts(objects, *configs):
    """When each job starts under the preset, which the configurations may name themselves."""
    named = any("presets" in each for each in configs)
    return sharing.starts(simulate(objects, config=[*configs] if named else [*configs, SHORT_WAITS]))


def _declared(seconds):
    return {EXPECTED: f"{seconds}s"} if seconds else {}
