import asyncio

import pytest

from pumice.live.kubeconfig import find_endpoint
from pumice.live.lease import Timing
from pumice.live.service import LeaseLostError, Settings, serve
from testbed.proxy import Faults
from tests.support.live import eventually
from tests.support.manifests import node
from tests.support.observing import pod


@pytest.mark.parametrize("loss", ["renewals fail", "another takes it"])
def test_a_leader_that_loses_its_lease_stops_writing(cluster, proxy, pumice_kubeconfig, loss):
    cluster.create(node("n1"), pod("web"))
    proxy.faults = Faults(server_error=1, only=lambda call: call.resource == "pods/binding")
    settings = Settings(leader_elect=True, timing=Timing(lease=8, deadline=6, retry=0.5))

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
