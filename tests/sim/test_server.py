"""What a client that lags behind would meet. The simulator never lags, so these go to the server itself."""

import pytest

from pumice.api.effects import Failure
from pumice.api.kinds import NODE, POD, POD_GROUP
from pumice.api.pod import PodStatus
from pumice.sim.cluster.server import ApiServer, WriteError
from tests.support.timelines import gang, node, pod

RUNNING = PodStatus(phase="Running")


@pytest.fixture
def server():
    return ApiServer(1000.5, b"seed")


def failure_of(write, *arguments, **flags):
    with pytest.raises(WriteError) as caught:
        write(*arguments, **flags)
    return caught.value.failure


def test_a_name_is_taken_once(server):
    server.post(POD, pod("a"))

    assert failure_of(server.post, POD, pod("a")) is Failure.CONFLICT


def test_generated_names_differ_and_are_seeded(server):
    nameless = pod("", meta={"generateName": "web-"})

    names = [server.post(POD, nameless).name for _ in range(2)]

    assert names[0] != names[1]
    assert names[0].startswith("web-")
    assert ApiServer(0, b"seed").post(POD, nameless).name == names[0]


def test_a_write_never_lands_on_a_later_object_of_the_name(server):
    first = server.post(POD, pod("a"))
    server.remove(first)
    server.post(POD, pod("a"))

    assert failure_of(server.bind, first, "n", None, RUNNING) is Failure.GONE
    assert failure_of(server.patch, first, {"metadata": {"labels": {"a": "b"}}}) is Failure.GONE


def test_a_pod_is_bound_once_and_with_its_annotations(server):
    pending = server.post(POD, pod("a"))

    assert server.bind(pending, "n", {"card": "0"}, RUNNING).json()["metadata"]["annotations"] == {"card": "0"}
    assert failure_of(server.bind, pending, "m", None, RUNNING) is Failure.CONFLICT


def test_a_conditional_patch_fails_once_the_object_has_changed(server):
    stale = server.post(NODE, node("n"))
    server.patch(stale, {"spec": {"unschedulable": True}})

    assert failure_of(server.patch, stale, {"spec": {"unschedulable": None}}, if_unchanged=True) is Failure.CONFLICT
    assert not server.patch(stale, {"spec": {"unschedulable": None}}).unschedulable


def test_a_patch_that_changes_nothing_is_no_event(server):
    group = server.patch(server.post(POD_GROUP, gang("g", 1)[0]), {"status": {"phase": "Inqueue"}}, status=True)
    server.take_changes()

    server.patch(group, {"status": {"phase": "Inqueue"}}, status=True)
    server.patch(group, {"spec": {"minMember": 1}})

    assert server.take_changes() == []


def test_status_and_the_rest_are_written_apart(server):
    both = {"metadata": {"labels": {"a": "b"}}, "status": {"nominatedNodeName": "n"}}

    plain = server.patch(server.post(POD, pod("a")), both)
    status = server.patch(server.post(POD, pod("b")), both, status=True)

    assert (plain.labels, plain.status.nominated_node, plain.created) == ({"a": "b"}, "", 1000.5)
    assert (status.labels, status.status.nominated_node) == ({}, "n")
