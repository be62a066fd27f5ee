"""A cluster to play with: a real control plane, stand-in kubelets, the example's nodes, and pumice."""

import shlex
import signal
import subprocess
import sys
from pathlib import Path

from pumice.api.manifests import read_documents
from pumice.install.installation import NAME
from testbed.binaries import SetupError, binary
from testbed.cluster import NAMESPACE, Cluster
from testbed.control_plane import ControlPlane
from testbed.kubelets import Kubelets

_EXAMPLE = Path(__file__).parent.parent / "examples" / "gpu-cluster"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_STOP_SECONDS = 20
_INVITATION = """
The cluster is up. Its pods run nothing: each ends after its annotation sim.pumice/run-for. In another terminal:

    export KUBECONFIG={kubeconfig} PATH={programs}:$PATH
    kubectl apply -f {jobs}
    kubectl get vcjob,pods -A -o wide          # finetune runs; pretrain and validate wait
    kubectl delete vcjob -n vision finetune    # validate starts
    kubectl uncordon gpu-4
    kubectl delete vcjob -n vision validate    # pretrain starts

Ctrl-C stops it and removes all its data.
"""


def main(flags: list[str]) -> int:
    """`flags` go to `pumice run`."""
    for each in _STOP_SIGNALS:
        signal.signal(each, _interrupt_once)
    try:
        with ControlPlane() as plane, Kubelets(plane):
            cluster = Cluster(plane)
            _furnish(cluster)
            plane.start_controller_manager()
            paths = {"kubeconfig": plane.kubeconfig, "programs": Path(binary("kubectl")).parent}
            paths["jobs"] = _EXAMPLE / "jobs.yaml"
            print(_INVITATION.format_map({name: shlex.quote(str(path)) for name, path in paths.items()}), flush=True)
            return _run_pumice(cluster, flags)
    except KeyboardInterrupt:
        return 0
    except SetupError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def _furnish(cluster: Cluster) -> None:
    for document in read_documents(str(_EXAMPLE / "nodes.yaml")):
        node = document.value
        node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
        cluster.create(node)
    for name in {job.value["metadata"]["namespace"] for job in read_documents(str(_EXAMPLE / "jobs.yaml"))}:
        cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})


def _run_pumice(cluster: Cluster, flags: list[str]) -> int:
    configuration = [] if any(flag.startswith("--config") for flag in flags) else [f"--config-map={NAMESPACE}/{NAME}"]
    command = [sys.executable, "-m", "pumice", "run", f"--kubeconfig={cluster.pumice_kubeconfig()}"]
    process = subprocess.Popen([*command, *configuration, *flags])
    try:
        return process.wait()
    finally:
        process.terminate()
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _interrupt_once(*_: object) -> None:
    for each in _STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)  # a second one would cut the cleaning short
    raise KeyboardInterrupt


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
