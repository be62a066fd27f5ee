"""What the common operators create, each in its own order, under the defaults and under Volcano's stock tiers."""

import pytest

from tests.support.cli import simulate
from tests.support.manifests import COSCHEDULING_LABEL, GROUP_ANNOTATION, TASK
from tests.support.timelines import final, history, node, pod, timed, workload
from tests.support.volcano import queue

STOCK = """
actions: "enqueue, allocate, backfill"
tiers:
- plugins: [{name: priority}, {name: gang}, {name: conformance}]
- plugins: [{name: overcommit}, {name: drf}, {name: predicates}, {name: proportion}, {name: nodeorder}]
"""
VOLCANO, COSCHEDULING = "scheduling.volcano.sh/v1beta1", "scheduling.x-k8s.io/v1alpha1"


@pytest.fixture(params=[None, STOCK], ids=["defaults", "volcano"])
def play(request):
    return lambda objects, until=None: simulate(objects, config=request.param, until=until)


def owned_by(api_version, kind, name):
    reference = {"apiVersion": api_version, "kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}
    return {"ownerReferences": [reference]}


def group(name, members, cpu, owner, *, api_version=VOLCANO, spec=None, **clock):
    spec = {"minMember": members, "minResources": {"cpu": str(cpu)}} | (spec or {})
    return timed(api_version, "PodGroup", name, meta=owner, fields={"spec": spec}, **clock)


def member(name, group_name, owner=None, *, task=None, **keywords):
    annotations = {GROUP_ANNOTATION: group_name} | ({TASK: task} if task else {})
    return pod(name, meta={"annotations": annotations} | (owner or {}), **keywords)


def bound(result):
    return {name: time for time, event_type, name in history(result) if event_type == "Bound"}


def phase(result, name):
    return final(result, "PodGroup")[name]["status"]["phase"]


def reasons(result):
    conditions = ((name, each["status"].get("conditions", ())) for name, each in final(result, "Pod").items())
    return {name: each["reason"] for name, listed in conditions for each in listed if each["status"] == "False"}


class TestKubeflow:
    @pytest.mark.parametrize(
        ("api_version", "joining", "done"),
        [
            (VOLCANO, {"annotations": {GROUP_ANNOTATION: "llm"}}, "Completed"),
            (COSCHEDULING, {"labels": {COSCHEDULING_LABEL: "llm"}}, "Finished"),
        ],
    )
    def test_a_train_job_s_two_batch_jobs_are_one_gang(self, play, api_version, joining, done):
        def job(name, size, at):
            spec = {"parallelism": size, "completions": size, "completionMode": "Indexed"}
            made = workload("Job", name, spec, template={"run_for": "1m"}, submit_at=at)
            made["spec"]["template"]["spec"]["restartPolicy"] = "Never"
            for field, values in joining.items():
                made["spec"]["template"]["metadata"][field] |= values
            return made

        owner = owned_by("trainer.kubeflow.org/v1alpha1", "TrainJob", "llm")
        llm = group("llm", 4, 4, owner, api_version=api_version, submit_at="1s")

        result = play([node("n1", 4), llm, job("llm-launcher", 1, "2s"), job("llm-node", 3, "3s")])

        assert list(bound(result).values()) == [3] * 4
        assert (list(final(result, "PodGroup")), phase(result, "llm")) == (["llm"], done)

    def test_the_older_operators_group_leaves_pending_before_it_has_pods(self, play, request):
        lacking_nodes = "Pending" if "volcano" in request.node.callspec.id else "Inqueue"  # for an autoscaler to see
        first, second = (owned_by("kubeflow.org/v1", "PyTorchJob", name) for name in "ab")
        objects = [
            node("n1", 4),
            group("a", 4, 4, first),
            group("b", 4, 4, second, submit_at="1s"),
            *(member(f"a-{index}", "a", first, submit_at="2s", run_for="1m") for index in range(4)),
        ]

        before, during, after = play(objects, "1s"), play(objects, "30s"), play(objects)

        assert [(phase(each, "a"), phase(each, "b")) for each in (before, during, after)] == [
            ("Inqueue", lacking_nodes),
            ("Running", lacking_nodes),
            ("Completed", "Inqueue"),
        ]


class TestKubeRay:
    OWNER = owned_by("ray.io/v1", "RayCluster", "tune")

    def cluster(self, workers):
        return [
            group("ray-tune-pg", 1 + workers, 1 + workers, self.OWNER),
            member("head", "ray-tune-pg", self.OWNER, task="headgroup", submit_at="1s"),
            *(self.worker(index, submit_at=f"{2 + index}s") for index in range(workers)),
        ]

    def worker(self, index, **clock):
        return member(f"worker-{index}", "ray-tune-pg", self.OWNER, task="workers", **clock)

    def test_the_head_waits_for_its_workers(self, play):
        assert bound(play([node("n1", 4), *self.cluster(2)])) == {"head": 3, "worker-0": 3, "worker-1": 3}

    def test_autoscaled_workers_start_singly_and_one_too_many_asks_for_a_node(self, play):
        result = play([node("n1", 3), *self.cluster(1), *(self.worker(index, submit_at="1m") for index in (1, 2))])

        assert bound(result) == {"head": 2, "worker-0": 2, "worker-1": 60}
        assert (reasons(result), phase(result, "ray-tune-pg")) == ({"worker-2": "Unschedulable"}, "Running")

    def test_a_group_that_grows_in_place_adds_its_new_workers_together(self, play):
        grown = [
            group("ray-tune-pg", 4, 4, self.OWNER, submit_at="1m"),
            *(self.worker(i, submit_at="61s") for i in (1, 2)),
        ]

        result = play([node("n1", 3), node("n2", 1, submit_at="2m"), *self.cluster(1), *grown])

        assert bound(result) == {"head": 2, "worker-0": 2, "worker-1": 120, "worker-2": 120}
        assert {event_type for _, event_type, _ in history(result)} == {"Bound"}

    def test_a_group_that_shrinks_to_fit_starts(self, play):
        result = play([node("n1", 2), *self.cluster(3), group("ray-tune-pg", 2, 2, self.OWNER, submit_at="1m")])

        assert bound(result) == {"head": 60, "worker-0": 60}


class TestSpark:
    @staticmethod
    def application(name, start, spec=None):
        """The group comes before the driver, and gets it as its owner afterwards."""
        key, driver = f"{name}-podgroup", owned_by("sparkoperator.k8s.io/v1beta2", "SparkApplication", name)
        end = {"delete_at": f"{start + 100}s"}
        return [
            group(key, 1, 4, {}, spec=spec, submit_at=f"{start}s"),
            member(f"{name}-driver", key, submit_at=f"{start + 1}s", run_for="100s"),
            group(key, 1, 4, driver, spec=spec, submit_at=f"{start + 2}s"),
            *(member(f"{name}-exec-{index}", key, submit_at=f"{start + 20}s", **end) for index in range(3)),
        ]

    @pytest.mark.parametrize(("cpu", "spec"), [(5, None), (16, {"queue": "etl"})], ids=["cluster", "queue"])
    def test_a_second_driver_does_not_take_the_room_of_the_first_one_s_executors(self, play, cpu, spec):
        first, second = self.application("a", 0, spec), self.application("b", 5, spec)[:3]

        result = play([node("n1", cpu), queue("etl", {"capability": {"cpu": "4"}}), *first, *second])

        assert bound(result) == {"a-driver": 1, "a-exec-0": 20, "a-exec-1": 20, "a-exec-2": 20, "b-driver": 101}

    def test_a_failed_executor_does_not_give_up_the_room_for_its_replacement(self, play):
        first, second = self.application("a", 0), self.application("b", 5)[:3]
        first[3:] = [
            member(f"a-exec-{i}", "a-podgroup", submit_at="20s", run_for="10s", exit_code=137) for i in range(3)
        ]

        assert bound(play([node("n1", 5), *first, *second]))["b-driver"] == 101


class TestLeaderWorkerSet:
    @staticmethod
    def replica(index, minimum, workers_at):
        name, start = f"serve-{index}", 10 * index
        key, leader = f"{name}-rev1", owned_by("apps/v1", "StatefulSet", "serve")
        workers = workload(
            "StatefulSet", name, {"replicas": 2, "podManagementPolicy": "Parallel"}, submit_at=workers_at
        )
        workers["spec"]["ordinals"] = {"start": 1}
        workers["spec"]["template"]["metadata"]["annotations"][GROUP_ANNOTATION] = key
        return [
            member(name, key, leader, submit_at=f"{start}s"),
            group(
                key,
                minimum,
                3,
                owned_by("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "serve"),
                submit_at=f"{start + 1}s",
            ),
            workers,
        ]

    def test_a_leader_waits_for_the_group_that_is_made_after_it(self, play):
        objects = [node("n1", 5), *self.replica(0, 3, "2s"), *self.replica(1, 3, "12s")]

        assert reasons(play(objects, "0s")) == {"serve-0": "WaitingForGang"}
        assert bound(play(objects)) == {"serve-0": 2, "serve-0-1": 2, "serve-0-2": 2}
        assert sorted(final(play(objects), "PodGroup")) == ["serve-0-rev1", "serve-1-rev1"]

    def test_with_leader_ready_a_leader_starts_alone_but_only_if_its_workers_would_fit(self, play):
        result = play([node("n1", 4), *self.replica(0, 1, "1m"), *self.replica(1, 1, "1h")], "30m")

        assert bound(result) == {"serve-0": 1, "serve-0-1": 60, "serve-0-2": 60}


class TestKueue:
    ADMISSION, TOPOLOGY = "kueue.x-k8s.io/admission", "kueue.x-k8s.io/topology"
    NODES = tuple(node(name, 2, meta={"labels": {"flavor": name}}) for name in ("on-demand", "spot"))

    def life(self, make, name, admitted_at, placed_at):
        def gates(*names):
            return {"schedulingGates": [{"name": each} for each in names]}

        flavor = {"nodeSelector": {"flavor": "spot"}}
        return [
            make(name, spec=gates(self.ADMISSION, self.TOPOLOGY)),
            make(name, spec=gates(self.TOPOLOGY) | flavor, submit_at=admitted_at),
            make(name, spec=flavor, submit_at=placed_at),
        ]

    def test_a_pod_goes_where_it_was_narrowed_to_once_its_last_gate_is_lifted(self, play):
        result = play([*self.NODES, *self.life(pod, "p", "1m", "2m")])

        assert [(event["time"], event["node"]) for event in result["events"]] == [(120, "spot")]

    def test_a_gang_waits_for_the_last_of_its_pods_and_asks_for_no_nodes_meanwhile(self, play):
        def make(name, **keywords):
            return member(name, "g", **keywords)

        objects = [
            *self.NODES,
            group("g", 2, 2, {}),
            *self.life(make, "a", "1m", "2m"),
            *self.life(make, "b", "1m", "3m"),
        ]

        assert "Unschedulable" not in reasons(play(objects, "150s")).values()
        assert bound(play(objects)) == {"a": 180, "b": 180}

    def test_a_suspended_job_is_resumed_with_a_node_selector(self, play):
        suspended = workload("Job", "j", {"parallelism": 2, "suspend": True})
        resumed = workload("Job", "j", {"parallelism": 2, "suspend": False}, submit_at="1m")
        for each in (suspended, resumed):
            each["spec"]["template"]["spec"]["restartPolicy"] = "Never"
        resumed["spec"]["template"]["spec"]["nodeSelector"] = {"flavor": "spot"}

        result = play([*self.NODES, suspended, resumed])

        assert [(event["time"], event["node"]) for event in result["events"]] == [(60, "spot")] * 2

    def test_a_group_that_is_still_gated_does_not_keep_out_one_that_was_let_go(self, play):
        held = [member(f"a-{i}", "a", spec={"schedulingGates": [{"name": self.ADMISSION}]}) for i in range(4)]
        free = [member(f"b-{i}", "b", submit_at="1m") for i in range(4)]

        result = play([*self.NODES, group("a", 4, 4, {}), *held, group("b", 4, 4, {}, submit_at="1m"), *free])

        assert list(bound(result).values()) == [60] * 4
