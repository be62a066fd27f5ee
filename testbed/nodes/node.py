"""One real node: a kubelet, kube-proxy, containerd and a device plugin, which node.sh starts."""

import json
import os
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from testbed.binaries import SetupError, binary
from testbed.control_plane import SERVICE_RANGE
from testbed.nodes import images, isolation, network, packages

GPUS = 4
_HERE = Path(__file__).parent
_EVICTION_SIGNALS = "memory.available", "nodefs.available", "nodefs.inodesFree", "imagefs.available"


class Node:
    """It reports the whole machine's CPU and memory, and `GPUS` fake GPUs named NODE-gpu-0 and so on."""

    def __init__(self, name: str, number: int) -> None:
        self.name, self._number = name, number
        self.folder = isolation.SCRATCH / name

    @contextmanager
    def running(self, kubeconfig: Path, archives: Sequence[str]) -> Iterator[None]:
        (self.folder / "cni").mkdir(parents=True)
        (self.folder / "cni/pods.conflist").write_text(json.dumps(self._cni()))
        (self.folder / "kubelet.json").write_text(json.dumps(self._kubelet()))
        (self.folder / "containerd.toml").write_text(self._containerd())
        self.set_unhealthy_gpus(0)
        command = ["sh", _HERE / "node.sh", *archives]
        with (self.folder / "node.log").open("wb") as log:
            options = {"cwd": self.folder, "env": self._environment(kubeconfig), "stdout": log, "stderr": log}
            with isolation.machine(self.name, command, **options) as self._process:
                yield

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            raise SetupError(f"node {self.name} has ended\n{self.logs()}")

    def logs(self) -> str:
        return "\n".join(f"{log}:\n{log.read_text()[-2000:]}" for log in sorted(self.folder.glob("*.log")))

    def container_log(self, pod: dict, run: int) -> list[str]:
        """The lines of one run of a pod's only container. They can be read while the node is unreachable."""
        [path] = self.folder.glob(f"var/log/pods/*_{pod['metadata']['uid']}/*/{run}.log")
        return [line.split(" ", 3)[3] for line in path.read_text().split("\n")[:-1]]

    def set_unhealthy_gpus(self, count: int) -> None:
        """The kubelet hears of it at once, and its Node shows it at the next status update."""
        health = {f"{self.name}-gpu-{index}": "Unhealthy" if index < count else "Healthy" for index in range(GPUS)}
        (self.folder / "gpus.new").write_text(json.dumps(health))
        (self.folder / "gpus.new").replace(self.folder / "gpus.json")

    def _environment(self, kubeconfig: Path) -> dict[str, str]:
        """No proxy or other setting of the caller's gets in."""
        runtime, architecture = packages.runtime(), sysconfig.get_config_var("MULTIARCH")
        programs = runtime / "usr/bin", runtime / "usr/sbin", Path(binary("kubelet")).parent, os.environ["PATH"]
        return {
            "PATH": ":".join(map(str, programs)),
            "LD_LIBRARY_PATH": f"{runtime}/usr/lib/{architecture}:{runtime}/lib/{architecture}",
            "TMPDIR": str(self.folder),
            "KUBECONFIG": str(kubeconfig),
            "NODE_ADDRESS": network.node_address(self._number),
            "POD_RANGE": network.POD_RANGE,
            "GRPC_PYTHON": packages.tool("python"),
            # By default it takes 45 s to give up a connection that was cut.
            "HTTP2_READ_IDLE_TIMEOUT_SECONDS": "3",
            "HTTP2_PING_TIMEOUT_SECONDS": "10",
        }

    def _cni(self) -> dict:
        routes = [{"dst": each} for each in (network.NODE_RANGE, network.POD_RANGE, SERVICE_RANGE)]
        ipam = {"type": "host-local", "subnet": network.pod_range(self._number), "routes": routes}
        bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "hairpinMode": True, "ipam": ipam}
        return {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}

    def _containerd(self) -> str:
        snapshotters = [f"io.containerd.snapshotter.v1.{name}" for name in ("aufs", "btrfs", "devmapper", "zfs")]
        return f"""
            version = 2
            disabled_plugins = {json.dumps(["io.containerd.internal.v1.opt", *snapshotters])}
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{images.WORKLOAD}"
            restrict_oom_score_adj = true
            disable_apparmor = true
            cni = {{bin_dir = "{packages.runtime()}/usr/lib/cni", conf_dir = "{self.folder}/cni"}}
        """

    def _kubelet(self) -> dict:
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            # Its port can be reached only from inside the test bed.
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            # It changes no setting of the machine, and asks for no limit to be raised.
            "protectKernelDefaults": True,
            "oomScoreAdj": 0,
            "maxOpenFiles": 4096,
            "makeIPTablesUtilChains": False,
            # What else the machine does is no reason to refuse or evict a pod.
            "failCgroupV1": False,
            "failSwapOn": False,
            "evictionHard": dict.fromkeys(_EVICTION_SIGNALS, "0%"),
            "imageGCHighThresholdPercent": 100,
            "localStorageCapacityIsolation": False,
            "cgroupDriver": "cgroupfs",
            "volumePluginDir": str(self.folder / "flex"),
            "resolvConf": "",
            "clusterDNS": [network.BRIDGE_ADDRESS],
            "clusterDomain": "cluster.local",
            # Heartbeats and changes of status come sooner than by default. An unchanged Node is written as seldom.
            "nodeLeaseDurationSeconds": 10,
            "nodeStatusUpdateFrequency": "5s",
            "nodeStatusReportFrequency": "5m",
        }
