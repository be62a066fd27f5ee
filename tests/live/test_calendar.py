"""Reservations and `pumice reserve` on a real API server."""

import time

import pytest

from pumice.api.times import format_time
from testbed.control_plane import ApiError
from tests.support import sharing
from tests.support.cli import run
from tests.support.live import eventually
from tests.support.reservations import CHECKPOINTS, gpu_nodes, reservation


def submit(cluster, name, **keywords):
    cluster.create(sharing.pod(name, gpus=8, schedulerName="volcano", **keywords))


def node_of(cluster, name):
    return cluster.get("Pod", name)["spec"].get("nodeName")


def status(cluster, name):
    return cluster.get("Reservation", name).get("status", {})


def test_a_promise_outlasts_a_change_of_leader_and_a_restart(cluster, kubelets, start_pumice):
    def reserve(*arguments):
        return run("reserve", *arguments, "--kubeconfig", cluster.plane.kubeconfig)

    cluster.create(*gpu_nodes("aab"), sharing.queue("paper"))
    leader = start_pumice()
    submit(cluster, "cheap", on="n1", grace=1, notes={CHECKPOINTS: "1m"})
    submit(cluster, "dear", on="n0", grace=1)
    eventually(lambda: "scheduling" in leader.log.read_text())
    standby = start_pumice()

    flags = "--queue", "paper", "--gpus", 8, "-l", "rack=a", "--from", "+2h", "--for", "6h"
    assert "default/cheap" in reserve("paper", *flags, "--dry-run").stdout
    assert not cluster.all("Reservation")
    assert "reservation/paper confirmed" in reserve("paper", *flags).stdout
    assert status(cluster, "paper")["nodes"] == ["n1"]
    refused = reserve("repair", "-l", "rack=a", "--from", "+3h", "--for", "1h")
    assert (refused.status, "The earliest start that would do is" in refused.stderr) == (1, True)

    eventually(lambda: "standing by" in standby.log.read_text())
    leader.terminate()
    assert leader.wait(30) == 0
    cluster.create(reservation("repair", format_time(time.time() + 3 * 3600), 1, rack="a"))
    assert eventually(lambda: status(cluster, "repair").get("phase")) == "Refused"

    # Bringing the start forward spares the test the wait.
    cluster.patch("Reservation", "paper", {"spec": {"start": format_time(time.time())}})
    eventually(lambda: status(cluster, "paper")["phase"] == "Active" and not cluster.get("Pod", "cheap"))
    standby.kill()
    standby.wait()

    cluster.patch("Node", "n2", {"spec": {"unschedulable": True}})
    submit(cluster, "other")
    start_pumice()
    [condition] = eventually(lambda: cluster.get("Pod", "other")["status"].get("conditions"))
    assert "kept by Reservation paper for queue paper" in condition["message"]
    assert (status(cluster, "paper")["nodes"], node_of(cluster, "dear")) == (["n1"], "n0")
    assert [line.split()[:2] for line in reserve("list").stdout.splitlines()[1:]] == [
        ["paper", "Active"],
        ["repair", "Refused"],
    ]

    assert reserve("cancel", "paper").stdout == "reservation/paper cancelled\n"
    assert eventually(lambda: node_of(cluster, "other")) == "n1"


def test_what_no_scheduler_confirms_is_withdrawn(cluster):
    cluster.create(*gpu_nodes("a"))
    flags = "-l", "rack=a", "--from", "+1h", "--for", "1h", "--timeout", "1ms", "--kubeconfig", cluster.plane.kubeconfig
    done = run("reserve", "repair", *flags)
    assert (done.status, "it is withdrawn" in done.stderr, cluster.all("Reservation")) == (1, True, [])


@pytest.mark.parametrize("spec", [{"start": "Friday"}, {"duration": "2d"}, {"duration": "0s"}, {"nodes": 0}])
def test_the_api_server_refuses_a_bad_one(session_cluster, spec):
    good = reservation("r", 1, 1)
    session_cluster.dry_run(good)
    with pytest.raises(ApiError, match=f"spec.{next(iter(spec))}"):
        session_cluster.dry_run(good | {"spec": good["spec"] | spec})
