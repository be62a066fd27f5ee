"""Fixtures for tests on a real etcd and kube-apiserver. One control plane serves a whole session.

    def test_a_pod_is_bound(cluster, proxy, kubelets, start_pumice):
        cluster.create(node("n1"), pod("web"))
        proxy.faults = Faults(lost_reply=0.3)
        start_pumice()
        eventually(lambda: cluster.get("Pod", "web")["status"]["phase"] == "Running")

`cluster.plane` restarts the API server and runs kubectl.
"""

import os
import subprocess
import sys
import time

import pytest

from testbed.binaries import Unavailable, binary
from testbed.cluster import Cluster
from testbed.control_plane import ControlPlane
from testbed.kubelets import Kubelets
from testbed.proxy import FaultProxy

_UNAVAILABLE = "the test bed cannot be had here"


def eventually(probe, *, seconds=60):
    """What `probe` returns, once that is true. The limit is generous, since only a failing test waits for it."""
    deadline = time.monotonic() + seconds
    while not (outcome := probe()):
        assert time.monotonic() < deadline, f"still {outcome!r} after {seconds} s"
        time.sleep(0.05)
    return outcome


def program(name):
    """The path of one of the test bed's programs. Where they cannot be had, a test is skipped; in CI it fails."""
    try:
        return binary(name)
    except Unavailable as error:
        give_up = pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip
        return give_up(f"{_UNAVAILABLE}: {error}")


def pytest_terminal_summary(terminalreporter):
    reasons = [report.longrepr[2] for report in terminalreporter.stats.get("skipped", ())]
    if missed := [reason.removeprefix("Skipped: ") for reason in reasons if _UNAVAILABLE in reason]:
        terminalreporter.write_line(
            f"{len(missed)} live or browser tests DID NOT RUN, since {missed[0]}", yellow=True, bold=True
        )


@pytest.fixture(scope="session")
def session_cluster():
    program("kube-apiserver")
    with ControlPlane() as plane:
        yield Cluster(plane)


@pytest.fixture
def cluster(session_cluster):
    """Empty but for pumice's CRDs, rights and ConfigMap, whatever the last test did."""
    yield session_cluster
    session_cluster.clear()


@pytest.fixture
def proxy(cluster):
    """Without faults until `proxy.faults` is set. The test fails if the shipped RBAC refused a call through it."""
    with FaultProxy(cluster.plane) as running:
        yield running
    assert not set(running.forbidden)


@pytest.fixture
def pumice_kubeconfig(cluster, proxy):
    """The shipped ServiceAccount, through the proxy."""
    return cluster.pumice_kubeconfig(proxy.port)


@pytest.fixture
def kubelets(cluster):
    with Kubelets(cluster.plane) as running:
        yield running


@pytest.fixture
def controller_manager(cluster):
    """The real one: it collects garbage, and runs Deployments, volumes and the rest."""
    process = cluster.plane.start_controller_manager()
    yield process
    cluster.plane.end(process)


@pytest.fixture
def start_pumice(cluster, pumice_kubeconfig, tmp_path):
    """Starts `pumice run` with more flags. All that it prints is in the file `process.log`, and shown on failure.

    A Lease that a killed process left is released first, which spares the test the 15 s that it takes to run out.
    """
    processes = []

    def release_leases_of_the_dead():
        logs = [process.log.read_text() for process in processes if process.poll() is not None]
        for lease in cluster.all("Lease") if logs else ():
            holder, metadata = lease["spec"].get("holderIdentity"), lease["metadata"]
            if holder and any(f"id={holder}" in log or f'"id":"{holder}"' in log for log in logs):
                cluster.patch("Lease", metadata["name"], {"spec": {"holderIdentity": ""}}, metadata["namespace"])

    def start(*flags, program=("-m", "pumice")):
        release_leases_of_the_dead()
        log = tmp_path / f"pumice-{len(processes)}.log"
        command = [sys.executable, *program, "run", "--kubeconfig", pumice_kubeconfig, *flags]
        with log.open("wb") as output:
            process = subprocess.Popen([str(part) for part in command], stdout=output, stderr=output)
        process.log = log
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()
        print(f"{process.log.name}:\n{process.log.read_text()[-5000:]}")
