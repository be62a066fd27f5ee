"""Running `trace import`, and reading the trace that it prints."""

from itertools import groupby

from tests.support.cli import run

GPU = "nvidia.com/gpu"


def imported(log, *flags):
    return run("trace", "import", "-", *flags, stdin=log)


def of_kind(done, kind="PodGroup"):
    return [each for each in done.json()["items"] if each["kind"] == kind]


def members(done):
    """The pods of each job."""
    found = {}
    for each in of_kind(done, "Pod"):
        found.setdefault(each["metadata"]["annotations"]["scheduling.k8s.io/group-name"], []).append(each)
    return list(found.values())


def pods(done):
    """For each job, how many pods of each size."""
    sizes = ([each["spec"]["containers"][0]["resources"]["limits"] for each in job] for job in members(done))
    return [[(len(list(alike)), size) for size, alike in groupby(job)] for job in sizes]


def jobs(done):
    """The name, time of submission, run time and GPUs of each."""

    def annotation(obj, name):
        return float(obj["metadata"]["annotations"][f"sim.pumice/{name}"].removesuffix("s"))

    return [
        (
            group["metadata"]["name"],
            annotation(group, "submit-at"),
            annotation(first, "run-for"),
            sum(count * int(size.get(GPU, 0)) for count, size in sizes),
        )
        for group, (first, *_), sizes in zip(of_kind(done), members(done), pods(done), strict=True)
    ]
