import json
from base64 import b64decode

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_ssh_public_key

from pumice.api import kinds
from tests.support.job_cluster import Cluster, job, running, task

INIT = {"initContainers": [{"name": "setup", "image": "busybox"}]}


def spec_of(cluster, name):
    return cluster.pod(name).json()["spec"]


def variables(cluster, name, listed="containers"):
    return {each["name"]: each.get("value") for each in spec_of(cluster, name)[listed][0].get("env", ())}


def secret(cluster):
    return {file: b64decode(data) for file, data in cluster.get(kinds.SECRET, "train-ssh").json()["data"].items()}


def test_env_goes_after_the_templates_variables_and_into_init_containers():
    cluster = running(task(pod=INIT, container={"env": [{"name": "A", "value": "b"}]}), plugins={"env": None})

    assert list(variables(cluster, "worker-1")) == ["A", "VK_TASK_INDEX", "VC_TASK_INDEX"]
    assert variables(cluster, "worker-1", "initContainers") == {"VK_TASK_INDEX": "1", "VC_TASK_INDEX": "1"}


def test_svc_lists_hosts_by_a_templates_own_names():
    cluster = running(
        task("param-server", 1, pod={"hostname": "ps"}), task(pod={"subdomain": "net"}), plugins={"svc": []}
    )

    data = cluster.get(kinds.CONFIG_MAP, "train-svc").body.data
    assert (data["param_server.host"], data["VC_PARAM_SERVER_NUM"]) == ("ps.train", "1")
    assert data["VC_WORKER_HOSTS"] == "train-worker-0.net,train-worker-1.net"
    assert set(variables(cluster, "worker-0")) == {key for key in data if key.startswith("VC_")}


def test_svc_flags():
    flags = ["--publish-not-ready-addresses", "-disable-network-policy=true", "--inject-hosts-env=false"]

    cluster = running(plugins={"svc": flags})

    assert cluster.get(kinds.SERVICE, "train").json()["spec"]["publishNotReadyAddresses"] is True
    assert (cluster.all(kinds.NETWORK_POLICY), variables(cluster, "worker-0")) == ([], {})


@pytest.mark.parametrize(("key_seed", "repeats"), [(7, True), (None, False)])
def test_ssh_keys_are_sound_and_repeat_only_with_a_seed(key_seed, repeats):
    first, second = (secret(Cluster(key_seed=key_seed).add(job(plugins={"ssh": []}))) for _ in range(2))

    private = load_pem_private_key(first["id_rsa"], None)
    assert first["id_rsa"].startswith(b"-----BEGIN RSA PRIVATE KEY-----")
    assert (private.key_size, private.public_key()) == (2048, load_ssh_public_key(first["authorized_keys"]))
    assert (first == second) == repeats


def test_ssh_flags():
    flags = [
        "--ssh-private-key=secret",
        "--ssh-public-key",
        "open",
        "--ssh-port=2222",
        "--ssh-key-file-path=/home/a/.ssh",
    ]

    cluster = running(plugins={"ssh": flags})

    files = secret(cluster)
    assert (files["id_rsa"], files["id_rsa.pub"]) == (b"secret", b"open")
    assert b"Host train-worker-1\n  HostName train-worker-1.train\n  Port 2222\n" in files["config"]
    assert spec_of(cluster, "worker-0")["volumes"][0]["secret"]["defaultMode"] == 0o644


def test_mpi_tells_only_the_master_and_repeats_no_port():
    worker = task(container={"ports": [{"name": "ssh", "containerPort": 22}]})

    cluster = running(task("master", 1), worker, plugins={"mpi": []})

    assert variables(cluster, "master-0")["MPI_HOST"] == "train-worker-0.train,train-worker-1.train"
    assert "MPI_HOST" not in variables(cluster, "worker-0")
    ports = [spec_of(cluster, name)["containers"][0]["ports"] for name in ("master-0", "worker-0")]
    assert [[port["name"] for port in each] for each in ports] == [["mpijob-port"], ["ssh"]]


def test_pytorch_ranks_and_the_wait_for_the_master():
    cluster = running(task("master", 1), task(), plugins={"pytorch": ["--wait-master-enabled=true"], "hcclrank": []})

    expected = {"MASTER_ADDR": "train-master-0.train", "MASTER_PORT": "23456", "WORLD_SIZE": "3", "RANK": "2"}
    assert variables(cluster, "worker-1").items() >= expected.items()
    assert spec_of(cluster, "worker-1")["initContainers"][0]["command"][-3:] == ["train-master-0.train", "23456", "300"]
    assert "initContainers" not in spec_of(cluster, "master-0")
    assert cluster.pod("worker-1").annotations["hccl/rankIndex"] == "2"


def test_pytorch_does_nothing_without_a_master():
    assert "RANK" not in variables(running(plugins={"pytorch": []}), "worker-0")


def test_tensorflow_names_roles_and_leaves_a_lone_pod_alone():
    cluster = running(task("store", 1), task(replicas=1), plugins={"tensorflow": ["--ps=store", "--port=5000"]})

    assert json.loads(variables(cluster, "store-0")["TF_CONFIG"]) == {
        "cluster": {"ps": ["train-store-0.train:5000"], "worker": ["train-worker-0.train:5000"]},
        "task": {"type": "ps", "index": 0},
    }
    assert "TF_CONFIG" not in variables(running(task(replicas=1), plugins={"tensorflow": []}), "worker-0")


def test_ray_starts_a_head_and_workers():
    head = task("head", 1, container={"name": "head", "command": ["sleep"]})

    cluster = running(head, task(), plugins={"ray": ["--workerContainer=main"]})

    assert spec_of(cluster, "head-0")["containers"][0]["command"][2] == (
        "ray start --head --block --dashboard-host=0.0.0.0 --port=6379 --dashboard-port=8265 "
        "--ray-client-server-port=10001"
    )
    joining = "ray start --block --address=train-head-0.train:6379"
    assert spec_of(cluster, "worker-0")["containers"][0]["command"] == ["sh", "-c", joining]
    service = cluster.get(kinds.SERVICE, "train-head-svc").json()["spec"]
    assert [port["port"] for port in service["ports"]] == [6379, 8265, 10001]


def test_hcclrank_counts_workers_after_masters_unless_the_template_says():
    fixed = task("extra", 1, metadata={"annotations": {"hccl/rankIndex": "9"}})

    cluster = running(task("master"), task(), fixed, plugins={"hcclrank": []})

    ranks = [cluster.pod(name).annotations["hccl/rankIndex"] for name in ("master-1", "worker-1", "extra-0")]
    assert ranks == ["1", "3", "9"]


@pytest.mark.parametrize("flag", ["--prot=1", "--port=high", "--port", "port=1"])
def test_a_bad_flag_is_announced_and_the_job_runs_with_the_default(flag):
    cluster = running(task("master", 1), plugins={"pytorch": [flag]})

    assert variables(cluster, "master-0")["MASTER_PORT"] == "23456"
    assert [reason for reason, _ in cluster.events] == ["PluginError"]
