"""Pods that ask for `nvidia.com/gpu` on nodes whose GPUs are offered through DRA."""

import random

import pytest

from pumice.api.effects import Bind, Patch
from pumice.api.kinds import POD
from tests.support.claims import (
    EXTENDED_CLASS,
    GPU_CLASS,
    asking,
    claim,
    counters,
    devices_of,
    gpu_node,
    partition,
    shared_gpu,
    slice_of,
    taint_rule,
    template,
    using,
    using_template,
)
from tests.support.cli import explain, run, simulate
from tests.support.driver import Driver
from tests.support.manifests import gang, manifest, node, pod, priority_class
from tests.support.timelines import clock_annotations, final, history, job, times

GPU = "nvidia.com/gpu"


def container(name, gpus, resource=GPU, **fields):
    amounts = {resource: str(gpus)}
    return {"name": name, "image": "work", "resources": {"limits": amounts, "requests": amounts}, **fields}


def wanting(gpus, resource=GPU):
    """Keywords for a pod."""
    return {"containers": [container("main", gpus, resource)]}


def nodes_of(result):
    return {name: each["spec"].get("nodeName") for name, each in final(result, "Pod").items()}


def plugin_node(name, gpus):
    made = node(name)
    for amounts in made["status"].keys() & {"capacity", "allocatable"}:
        made["status"][amounts][GPU] = str(gpus)
    return made


def test_the_pod_gets_a_claim_and_the_kubelet_is_told_whose_devices_are_whose():
    starting = [container("fetch", 4), container("sidecar", 1, restartPolicy="Always"), container("check", 1)]
    train = pod("train", initContainers=starting, **wanting(2))

    result = simulate([EXTENDED_CLASS, *gpu_node("n1", 4), train])

    [(name, made)], after = final(result, "ResourceClaim").items(), final(result, "Pod")["train"]
    status = after["status"]["extendedResourceClaimStatus"]
    counts = {each["name"]: each["exactly"]["count"] for each in made["spec"]["devices"]["requests"]}
    assert (status["resourceClaimName"], len(devices_of(made))) == (name, 4)
    assert made["metadata"]["annotations"] == {"resource.kubernetes.io/extended-resource-claim": "true"}
    assert made["metadata"]["ownerReferences"][0]["uid"] == after["metadata"]["uid"]
    assert sorted((each["containerName"], counts[each["requestName"]]) for each in status["requestMappings"]) == [
        ("check", 2),
        ("fetch", 1),
        ("fetch", 1),
        ("fetch", 2),
        ("main", 2),
        ("sidecar", 1),
    ]


def test_a_gang_spans_both_sorts_of_node_and_only_one_needs_a_claim():
    result = simulate([EXTENDED_CLASS, *gpu_node("dra", 2), plugin_node("plugin", 2), *gang("g", 2, **wanting(2))])

    assert sorted(nodes_of(result).values()) == ["dra", "plugin"]
    assert [devices_of(each) for each in final(result, "ResourceClaim").values()] == [["dra/gpu-0", "dra/gpu-1"]]


def test_jobs_are_admitted_and_take_turns_at_the_devices():
    jobs = [job(name, 2) for name in ("a", "b")]
    for each in jobs:
        pods = each["spec"]["tasks"][0]["template"]
        pods["spec"] |= wanting(2)
        pods["metadata"] = {"annotations": clock_annotations(run_for="10s")}

    result = simulate([EXTENDED_CLASS, *gpu_node("n1", 4), *jobs])

    assert (times(result, "Bound"), final(result, "ResourceClaim")) == ([0, 0, 10, 10], {})


def test_devices_that_are_claimed_or_tainted_are_not_given_again():
    pods = [pod("a", **using("c")), pod("b", **wanting(3)), pod("c", **wanting(2))]

    result = simulate(
        [EXTENDED_CLASS, *gpu_node("n1", 4), taint_rule("r", device="gpu-3"), claim("c"), *pods], config={"presets": []}
    )

    assert nodes_of(result) == {"a": "n1", "b": None, "c": "n1"}


@pytest.mark.parametrize("limited", [GPU, "deviceclass/gpu"])
def test_a_queue_is_held_to_its_limit_under_either_name(limited):
    queue = manifest("scheduling.volcano.sh/v1beta1", "Queue", "default", spec={"capability": {limited: "3"}})

    result = simulate([EXTENDED_CLASS, queue, *gpu_node("n1", 8), pod("a", **wanting(2)), pod("b", **wanting(2))])

    assert nodes_of(result) == {"a": "n1", "b": None}


def limited_to(gpus):
    return manifest("scheduling.volcano.sh/v1beta1", "Queue", "default", spec={"capability": {GPU: str(gpus)}})


@pytest.mark.parametrize("first", [wanting(2), using_template("two"), wanting(1) | using_template("one")])
@pytest.mark.parametrize("second", [wanting(2), using_template("two"), wanting(1) | using_template("one")])
@pytest.mark.parametrize(("limit", "node_of_second"), [(3, None), (4, "n1")])
def test_a_claim_counts_once_against_a_limit_on_the_resource(first, second, limit, node_of_second):
    cluster = [EXTENDED_CLASS, limited_to(limit), *gpu_node("n1", 8), template("one"), template("two", 2)]

    result = simulate([*cluster, pod("a", **first), pod("b", annotations=clock_annotations(submit_at="5s"), **second)])

    assert nodes_of(result) == {"a": "n1", "b": node_of_second}


def test_running_claims_are_charged_once_their_class_stands_for_the_resource():
    later = EXTENDED_CLASS | {"metadata": {"name": "gpu", "annotations": clock_annotations(submit_at="5s")}}
    plain = pod("b", annotations=clock_annotations(submit_at="9s"), **wanting(2))

    result = simulate(
        [GPU_CLASS, later, limited_to(3), *gpu_node("n1", 8), claim("c", 2), pod("a", **using("c")), plain]
    )

    assert nodes_of(result) == {"a": "n1", "b": None}


@pytest.mark.parametrize("holding", [wanting(1), using("c")], ids=["by the same resource", "by a claim"])
def test_preemption_frees_a_device(holding):
    urgent = pod("urgent", annotations=clock_annotations(submit_at="5s"), priorityClassName="urgent", **wanting(1))
    cluster = [EXTENDED_CLASS, priority_class("urgent", 100), *gpu_node("n1", 1), claim("c")]

    result = simulate([*cluster, pod("low", **holding), pod("bystander"), urgent])

    assert [name for _, what, name in history(result) if what == "Evicted"] == ["low"]
    assert nodes_of(result)["urgent"] == "n1"


def test_the_report_counts_the_devices_as_the_resource():
    text = run("simulate", objects=[EXTENDED_CLASS, *gpu_node("n1", 4), pod("a", **wanting(3))]).stdout

    assert [line.split()[1:3] for line in text.splitlines() if line.split()[:1] == [GPU]] == [["4", "3"]]


def test_every_class_has_an_implicit_name():
    driver = Driver(*gpu_node("n1", 1), pod("a", **wanting(1, "deviceclass.resource.kubernetes.io/gpu")))
    assert driver.settle() == {}

    driver.apply(GPU_CLASS)

    assert driver.settle() == {"a": "n1"}


def test_a_shared_device_serves_as_many_pods_as_its_default_allows():
    pods = [pod(name, **wanting(1)) for name in "abc"]

    result = simulate([EXTENDED_CLASS, node("n1"), slice_of("n1", [shared_gpu(default="30Gi")]), *pods])

    assert nodes_of(result) == {"a": "n1", "b": "n1", "c": None}


def test_a_class_that_cannot_be_used_is_named_and_stops_no_other_node():
    unusable = EXTENDED_CLASS | {"spec": EXTENDED_CLASS["spec"] | {"future": 1}}

    [answer] = explain([unusable, *gpu_node("dra", 1), plugin_node("plugin", 1), pod("a", **wanting(1))])["pods"]

    assert answer["feasible"] == ["plugin"]
    assert "DeviceClass gpu has the field spec.future" in answer["nodes"]["dra"]["reasons"][0]


def test_a_waiting_pod_follows_the_slices_and_the_device_plugin():
    machine, devices = gpu_node("n1", 1)
    driver = Driver(EXTENDED_CLASS, machine, pod("a", **wanting(1)), pod("b", **wanting(1)))
    assert driver.settle() == {}

    driver.apply(devices)
    assert driver.settle() == {"a": "n1"}
    driver.apply(plugin_node("n1", 2))
    assert driver.settle() == {"b": "n1"}
    assert sum(kind == "ResourceClaim" for kind, _ in driver.objects) == 1


def objects_just_before_the_binding():
    driver = Driver(EXTENDED_CLASS, *gpu_node("n1", 1), pod("a", **wanting(1)))
    while effects := [each for each in driver.engine.run(driver.now) if not isinstance(each, Bind)]:
        driver.perform(effects)
    return driver.objects


def test_after_a_restart_a_pod_uses_the_claim_that_was_made_for_it():
    restarted = Driver(*objects_just_before_the_binding().values())

    assert restarted.settle() == {"a": "n1"}
    assert sum(kind == "ResourceClaim" for kind, _ in restarted.objects) == 1


def test_a_pod_that_goes_to_a_device_plugin_after_all_gives_its_claim_up():
    objects = objects_just_before_the_binding()
    objects["Node", "n1"]["spec"]["unschedulable"] = True

    restarted = Driver(*objects.values(), plugin_node("n2", 1))

    assert restarted.settle() == {"a": "n2"}
    assert [devices_of(each) for (kind, _), each in restarted.objects.items() if kind == "ResourceClaim"] == [[]]
    assert not restarted.objects["Pod", "a"]["status"].get("extendedResourceClaimStatus")


def test_a_server_without_the_feature_fails_the_binding_and_is_not_written_to_for_ever():
    driver = Driver(EXTENDED_CLASS, *gpu_node("n1", 1), pod("a", **wanting(1)))
    driver.step()  # the claim
    [naming] = driver.engine.run(driver.now)
    assert isinstance(naming, Patch)

    driver.engine.written(naming, driver.engine.store.get(POD, "default/a"))

    assert driver.settle() == {}
    assert "turn on DRAExtendedResource" in str(driver.objects["Pod", "a"]["status"])


@pytest.mark.parametrize("seed", range(6))
def test_under_churn_with_every_feature_all_pods_run_and_all_claims_go(seed):
    rng = random.Random(seed)
    card = [{"name": "card", "counters": counters(left=1, right=1)}]
    halves = [partition("whole", left=1, right=1), partition("left", left=1), partition("right", right=1)]
    objects = [
        EXTENDED_CLASS,
        priority_class("urgent", 100),
        template("one"),
        template("part", **asking(memory="30Gi")),
    ]
    objects += [*gpu_node("n0", 4), taint_rule("r", pool="n0", device="gpu-1"), plugin_node("n1", 2)]
    objects += [node("n2"), slice_of("n2", halves, sharedCounters=card)]
    objects += [node("n3"), slice_of("n3", [shared_gpu(default="40Gi")]), *(node(f"n{i}") for i in range(4, 20))]
    objects[4]["metadata"]["annotations"] = clock_annotations(fail_binds=3)
    for index in range(25):
        wants = rng.choice([wanting(1), wanting(2), using_template("one"), using_template("part")])
        wants |= {"priorityClassName": "urgent"} if index % 6 == 0 else {}
        made = gang(f"g{index}", rng.randint(1, 3), **wants) if index % 2 else [pod(f"p{index}", **wants)]
        clock = {"submit_at": f"{rng.randrange(30)}s", "run_for": f"{rng.randint(1, 9)}s"}
        for each in made[index % 2 :]:
            each["metadata"]["annotations"] = each["metadata"].get("annotations", {}) | clock_annotations(**clock)
        objects += made

    result = simulate(objects)

    assert (result["summary"]["pending"], final(result, "ResourceClaim")) == (0, {})
