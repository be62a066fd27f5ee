import pytest

from benchmarks import peers
from benchmarks.workloads import GANG_SIZE, generate
from tests.support.cli import simulate
from tests.support.live import program

QUEUES = {
    "partitions": [{"name": "default", "queues": [{"name": "root", "submitacl": "*", "queues": [{"name": "default"}]}]}]
}


@pytest.mark.parametrize(("spell", "config"), [(peers.for_volcano, None), (peers.for_yunikorn, QUEUES)])
@pytest.mark.parametrize(("workload", "bound"), [("gang", GANG_SIZE), ("basic", GANG_SIZE + 3)])
def test_a_workload_means_the_same_in_a_peers_spelling(spell, config, workload, bound):
    objects = generate(workload, nodes=1, pods=2 * GANG_SIZE)
    objects[0]["status"]["allocatable"]["memory"] = f"{GANG_SIZE + 3}Gi"

    assert simulate(list(spell(objects)), config=config, until="10s")["summary"]["bound"] == bound


def test_a_peer_that_binds_nothing_is_stopped_when_its_time_is_up(tmp_path):
    program("kube-apiserver")
    idler = tmp_path / "idler"
    idler.write_text("#!/bin/sh\nexec sleep 600\n")
    idler.chmod(0o700)

    result = peers.yunikorn(idler, 1, generate("gang", nodes=1, pods=GANG_SIZE))

    assert (result.node_of, result.bindings_per_second) == ({}, 0)
