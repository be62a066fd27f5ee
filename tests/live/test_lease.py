import asyncio
import time

import pytest

from pumice.live.kube.kubeconfig import find_endpoint
from pumice.live.kube.lease import Timing
from pumice.live.service import LeaseLostError, Settings, serve
from testbed.proxy import Faults
from tests.support.live import eventually
from tests.support.manifests import node
from tests.support.observing import await_log, node_of, placements, pod


@pytest.mark.parametrize("loss", ["renewals fail", "another takes it"])
def test_a_leader_that_loses_its_lease_stops_writing(cluster, proxy, pumice_kubeconfig, loss):
    cluster.create(node("n1"), pod("web"))
    proxy.faults = Faults(server_error=1, only=lambda call: call.resource == "pods/binding")
    settings = Settings(timing=Timing(lease=8, deadline=6, retry=0.5))

    async def lead_and_lose():
        serving = asyncio.create_task(serve(find_endpoint(str(pumice_kubeconfig)), settings, asyncio.Event()))
        await asyncio.to_thread(eventually, lambda: proxy.injected["server_error"])
        if loss == "renewals fail":
            proxy.faults = Faults(server_error=1, only=lambda call: call.is_write)
        else:
            cluster.patch("Lease", "pumice", {"spec": {"holderIdentity": "rival"}}, "pumice-system")
        with pytest.raises(LeaseLostError):
            await asyncio.wait_for(serving, 60)
        return len(asyncio.all_tasks()) - 1

    assert asyncio.run(lead_and_lose()) == 0, "a task is left that could write"
    # Its binding is in doubt, so the next leader has to wait the lease out.
    assert cluster.get("Lease", "pumice", "pumice-system")["spec"]["holderIdentity"]


def holders(cluster):
    leases = (each for each in cluster.all("Lease") if each["metadata"]["namespace"] != "kube-system")
    return {f"{each['metadata']['namespace']}/{each['metadata']['name']}": each["spec"] for each in leases}


def test_with_no_flag_a_second_process_stands_by_until_the_first_stops(cluster, start_pumice):
    cluster.create(node("n1"))
    first = start_pumice()
    await_log(first, "scheduling")
    second = start_pumice()
    await_log(second, "standing by")
    assert "leading" not in second.log.read_text()

    first.terminate()
    assert first.wait(60) == 0
    cluster.create(pod("web"))

    assert eventually(lambda: node_of(cluster, "web")) == "n1"
    second.terminate()
    assert second.wait(60) == 0
    assert not holders(cluster)["pumice-system/pumice"]["holderIdentity"]


def test_other_scheduler_names_and_other_nodes_have_leases_of_their_own(cluster, start_pumice):
    flags = [(), ("--scheduler-name=batch",), ("--node-selector=pool:a",), ("--no-leader-elect",)]

    for process in [start_pumice("--no-controllers", *each) for each in flags]:
        await_log(process, "scheduling")

    assert len(holders(cluster)) == 3


def test_a_missing_namespace_is_made_for_the_lease(cluster, start_pumice, tmp_path):
    kubeconfig = tmp_path / "elsewhere"
    kubeconfig.write_text(cluster.plane.kubeconfig.read_text())
    done = cluster.plane.kubectl("config", "set-context", "--current", "--namespace=new", f"--kubeconfig={kubeconfig}")
    assert done.returncode == 0, done.stderr
    cluster.create(node("n1"), pod("web"))

    process = start_pumice("--kubeconfig", kubeconfig)

    assert eventually(lambda: node_of(cluster, "web")) == "n1"
    assert holders(cluster).keys() == {"new/pumice"}
    assert "cannot take" not in process.log.read_text()


@pytest.mark.parametrize("meanwhile", ["nothing happens", "another leads and stops"])
def test_a_leader_outlasts_an_absent_server_unless_another_has_led(cluster, proxy, pumice_kubeconfig, meanwhile):
    cluster.create(node("n1"), pod("before"))
    settings = Settings(timing=Timing(lease=4, deadline=3, retry=0.2))

    def outage():
        eventually(lambda: node_of(cluster, "before"))
        proxy.faults = Faults(server_error=1)
        proxy.cut_watches()
        time.sleep(settings.timing.lease)
        if meanwhile != "nothing happens":
            cluster.patch("Lease", "pumice", {"spec": {"holderIdentity": ""}}, "pumice-system")
        cluster.create(pod("after"))
        proxy.faults = Faults()

    async def lead_through_it():
        stop = asyncio.Event()
        serving = asyncio.create_task(serve(find_endpoint(str(pumice_kubeconfig)), settings, stop))
        await asyncio.to_thread(outage)
        await asyncio.to_thread(eventually, lambda: serving.done() or node_of(cluster, "after"))
        stop.set()
        await serving

    if meanwhile == "nothing happens":
        asyncio.run(lead_through_it())
        assert placements(cluster).keys() == {"before", "after"}
    else:
        with pytest.raises(LeaseLostError):
            asyncio.run(lead_through_it())
        assert placements(cluster).keys() == {"before"}
