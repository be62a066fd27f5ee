"""Looking at a live cluster, and at a running `pumice run`."""

import http.client
from contextlib import closing

from tests.support import manifests
from tests.support.live import eventually

OURS = {"schedulerName": "volcano"}


def pod(name, cpu=1, **keywords):
    return manifests.pod(name, cpu, **OURS | keywords)


def gang(name, size, cpu=1, **keywords):
    return manifests.gang(name, size, cpu, **OURS | keywords)


def node_of(cluster, name):
    return cluster.get("Pod", name)["spec"].get("nodeName")


def placements(cluster):
    pods = cluster.all("Pod")
    return {each["metadata"]["name"]: each["spec"]["nodeName"] for each in pods if "nodeName" in each["spec"]}


def scheduled_condition(found):
    return next((each for each in found["status"].get("conditions", ()) if each["type"] == "PodScheduled"), {})


def why_waiting(cluster, name):
    return eventually(lambda: scheduled_condition(cluster.get("Pod", name)).get("message"))


def events(cluster, name, reason):
    found = cluster.all("events.k8s.io/v1/Event")
    return [each for each in found if (each["regarding"].get("name"), each["reason"]) == (name, reason)]


def await_log(process, words):
    eventually(lambda: words in process.log.read_text() or process.poll() is not None)
    assert words in process.log.read_text()


def fetch(port, path):
    """The status and the body; a status of 0 while nothing listens."""
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
    except ConnectionError:
        return 0, ""


def metrics(port):
    lines = (line.rpartition(" ") for line in fetch(port, "/metrics")[1].splitlines() if not line.startswith("#"))
    return {series: float(value) for series, _, value in lines}
