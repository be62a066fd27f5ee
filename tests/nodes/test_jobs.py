"""Jobs in real containers, under the pumice that the chart installs."""

import pytest

from tests.nodes.workloads import (
    RESTART_IF_EVICTED,
    UNTIL_STOPPED,
    await_phase,
    await_running,
    container,
    job,
    lines,
    out_of_memory,
    pods_of,
    status_of,
    task,
)
from tests.support.cli import run
from tests.support.live import eventually
from tests.support.manifests import priority_class
from tests.support.observing import events, node_of

pytestmark = pytest.mark.real_nodes


def test_the_ranks_of_a_gang_talk_across_nodes_and_each_has_its_own_gpus(real_nodes):
    gather = """
        echo $RANK $NVIDIA_VISIBLE_DEVICES > /tmp/ranks
        barrier='until [ $(wc -l < /tmp/ranks) = $WORLD_SIZE ]; do sleep 0.1; done'
        nc -ll -p $MASTER_PORT -e sh -c "head -n 1 >> /tmp/ranks; $barrier; echo heard" &
        eval "$barrier"
        while pgrep -P $! > /dev/null; do sleep 0.1; done
        sort /tmp/ranks
    """
    report = "until echo $RANK $NVIDIA_VISIBLE_DEVICES | nc $MASTER_ADDR $MASTER_PORT | grep heard; do sleep 0.2; done"
    tasks = task("master", 1, gather, gpus=2), task("worker", 3, report, gpus=2)
    real_nodes.create(job("train", *tasks, plugins={"pytorch": []}))

    assert await_phase(real_nodes, "train", "Completed")["succeeded"] == 4
    heard = dict(line.split() for line in lines(real_nodes, "train-master-0"))
    assert list(heard) == ["0", "1", "2", "3"]
    assert sorted(",".join(heard.values()).split(",")) == [f"n{n}-gpu-{gpu}" for n in (1, 2) for gpu in range(4)]


def test_a_launcher_logs_in_to_each_worker_that_the_host_file_names(real_nodes):
    launch = """
        for host in $(cat /etc/volcano/worker.host); do
            until ssh $host hostname 2> /dev/null; do sleep 0.2; done
        done
    """
    serve = "ssh-keygen -q -t ed25519 -N '' -f /tmp/key; exec /usr/sbin/sshd -D -e -h /tmp/key"
    launcher = task("launcher", 1, launch) | {"policies": [{"event": "TaskCompleted", "action": "CompleteJob"}]}
    real_nodes.create(job("mpi", launcher, task("worker", 2, serve, gpus=4), plugins={"svc": [], "ssh": []}))

    await_phase(real_nodes, "mpi", "Completed")
    assert lines(real_nodes, "mpi-launcher-0") == ["mpi-worker-0", "mpi-worker-1"]
    eventually(lambda: len(pods_of(real_nodes, "mpi")) == 1 and not real_nodes.get("Secret", "mpi-ssh"))


def test_a_victim_has_its_grace_period_and_its_job_restarts_though_it_exits_143(real_nodes):
    # It saves to the volume, as its log goes with it. A save takes until the test has seen the preemptor wait.
    save = "trap 'until [ -e /shared/go ]; do sleep 0.1; done; touch /shared/saved; exit 143' TERM; touch /shared/up"
    shared = real_nodes.plane.folder / "shared"
    shared.mkdir()

    def with_volume(script, gpus):
        main = container(script, gpus=gpus, volumeMounts=[{"name": "shared", "mountPath": "/shared"}])
        volume = {"name": "shared", "hostPath": {"path": str(shared)}}
        spec = {"containers": [main], "volumes": [volume], "nodeSelector": {"kubernetes.io/hostname": "n1"}}
        return task("main", 1, script, terminationGracePeriodSeconds=100, **spec)

    real_nodes.create(priority_class("urgent", 1000))
    real_nodes.create(job("low", with_volume(f"{save}; sleep 9999 & wait", 4), policies=RESTART_IF_EVICTED))
    first = await_running(real_nodes, "low", 1)
    eventually((shared / "up").exists)

    real_nodes.create(job("high", with_volume("test -e /shared/saved", 4), priorityClassName="urgent"))
    eventually(lambda: any(pod["status"].get("nominatedNodeName") for pod in pods_of(real_nodes, "high")))
    eventually(lambda: "deletionTimestamp" in real_nodes.get("Pod", "low-main-0")["metadata"])
    assert real_nodes.get("Pod", "low-main-0")["metadata"]["deletionGracePeriodSeconds"] == 100
    assert not node_of(real_nodes, "high-main-0")
    (shared / "go").touch()

    await_phase(real_nodes, "high", "Completed")
    await_running(real_nodes, "low", 1, instead_of=first)
    assert await_phase(real_nodes, "low", "Running")["retryCount"] == 1


def test_a_pod_that_its_kubelet_refuses_is_made_again_elsewhere_and_costs_no_run(real_nodes):
    real_nodes.nodes["n1"].set_unhealthy_gpus(4)
    eventually(lambda: real_nodes.get("Node", "n1")["status"]["allocatable"]["nvidia.com/gpu"] == "0")

    def is_refused():
        # A Node shows failed GPUs as healthy for up to 10 s. Here that lasts until a pod has been bound to them.
        real_nodes.patch("Node", "n1", {"status": {"allocatable": {"nvidia.com/gpu": "4"}}}, status=True)
        return events(real_nodes, "unlucky-main-0", "UnexpectedAdmissionError")

    real_nodes.patch("Node", "n2", {"spec": {"unschedulable": True}})
    real_nodes.create(job("unlucky", task("main", 1, "true", gpus=4), policies=RESTART_IF_EVICTED))
    eventually(is_refused)
    real_nodes.patch("Node", "n2", {"spec": {"unschedulable": None}})

    assert not await_phase(real_nodes, "unlucky", "Completed").get("retryCount")
    assert node_of(real_nodes, "unlucky-main-0") == "n2"


def test_a_policy_reads_the_exit_code_of_the_first_container_in_the_spec_that_failed(real_nodes):
    policies = [{"exitCode": 7, "action": "AbortJob"}, {"event": "PodFailed", "action": "TerminateJob"}]
    containers = [container("true", "fine"), container("exit 7", "trainer"), container("exit 9", "exporter")]
    real_nodes.create(
        job("several", task("main", 1, "", containers=containers), policies=policies),
        job("init", task("main", 1, "true", initContainers=[container("exit 7", "fetch")]), policies=policies),
    )

    await_phase(real_nodes, "several", "Aborted")
    await_phase(real_nodes, "init", "Aborted")


def test_describe_and_explain_give_the_reasons_of_the_node(real_nodes):
    missing = container(UNTIL_STOPPED, image="localhost/missing:1", imagePullPolicy="Never")
    real_nodes.create(
        job("noimg", task("main", 1, "", containers=[missing])),
        job("greedy", task("main", 1, "", containers=[out_of_memory()])),
        job("looping", task("main", 1, "exit 1", restartPolicy="OnFailure") | {"maxRetry": 100}),
    )

    def says(reason, *command):
        return reason in run(*command, "--kubeconfig", real_nodes.plane.kubeconfig).stdout

    eventually(lambda: says("ErrImageNeverPull", "job", "describe", "noimg"))
    eventually(lambda: says("ErrImageNeverPull", "explain", "job/default/noimg"))
    eventually(lambda: says("OOMKilled", "job", "describe", "greedy"))
    eventually(lambda: says("CrashLoopBackOff", "job", "describe", "looping"))
    assert status_of(real_nodes, "noimg")["state"]["phase"] == "Pending"
