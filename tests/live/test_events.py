import asyncio

from pumice.api.effects import RecordEvent
from pumice.live.kube.client import Client
from pumice.live.kube.kubeconfig import find_endpoint
from pumice.live.writing.events import EventRecorder
from tests.support.driver import decoded
from tests.support.manifests import namespace, node
from tests.support.observing import events, pod


def record(kubeconfig, announcements):
    async def send():
        async with Client(find_endpoint(str(kubeconfig))) as client:
            recorder = EventRecorder(client, "test")
            for each in announcements:
                await recorder.record(each)

    asyncio.run(send())


def test_repeats_fold_into_a_series(cluster, pumice_kubeconfig):
    web = decoded(*cluster.create(pod("web")))

    record(pumice_kubeconfig, [RecordEvent(web, "Waiting", "still")] * 3)

    assert [each["series"]["count"] for each in events(cluster, "web", "Waiting")] == [3]


def test_the_longest_name_and_a_long_note_on_an_object_with_no_namespace(cluster, pumice_kubeconfig):
    name = "a." * 126 + "a"
    target = decoded(*cluster.create(node(name, labels={"kubernetes.io/hostname": "a"})))

    record(pumice_kubeconfig, [RecordEvent(target, "Odd", "€" * 1000, warning=True)])

    assert [each["note"] for each in events(cluster, name, "Odd")] == ["€" * 341]


def test_an_event_in_a_namespace_that_is_going_is_dropped_quietly(cluster, pumice_kubeconfig):
    cluster.create(namespace("going"))
    web = decoded(*cluster.create(pod("going/web")))
    cluster.delete("Namespace", "going")

    record(pumice_kubeconfig, [RecordEvent(web, "Waiting", "still")])

    assert cluster.all("Event", "going") == []
