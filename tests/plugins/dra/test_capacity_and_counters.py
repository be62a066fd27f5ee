"""Devices that are shared by capacity, and devices that are partitions of the same hardware."""

from uuid import UUID

import pytest

from tests.support.claims import (
    DRIVER,
    GPU_CLASS,
    asking,
    claim,
    counters,
    devices_of,
    option,
    partition,
    shared_gpu,
    slice_of,
    template,
    using,
    using_template,
)
from tests.support.cli import explain, run, simulate
from tests.support.driver import Driver
from tests.support.manifests import gang, manifest, node, pod, priority_class
from tests.support.timelines import clock_annotations, history, times

CARD = {"sharedCounters": [{"name": "card", "counters": counters(memory="40Gi", left=1, right=1)}]}
PARTITIONS = [
    partition("whole", memory="40Gi", left=1, right=1),
    partition("left", memory="20Gi", left=1),
    partition("right", memory="20Gi", right=1),
]


def named(name):
    return f'device.attributes["{DRIVER}"].name == "{name}"'


def users(**claims):
    """A claim with these keywords, and a pod for it, under each name."""
    return [each for name, wants in claims.items() for each in (claim(name, **wants), pod(name, **using(name)))]


def results(run):
    claims = (each for each in run["objects"] if each["kind"] == "ResourceClaim" and devices_of(each))
    return {each["metadata"]["name"]: each["status"]["allocation"]["devices"]["results"] for each in claims}


@pytest.mark.parametrize(
    ("policy", "asked", "given"),
    [
        pytest.param({}, "30Gi", "30Gi", id="with no policy, what is asked"),
        pytest.param({}, None, "80Gi", id="with no policy and no amount, all"),
        pytest.param({}, "81Gi", None, id="never more than there is"),
        pytest.param({"default": "8Gi"}, None, "8Gi", id="the default"),
        pytest.param({"default": "8Gi", "validValues": ["8Gi", "16Gi"]}, "9Gi", "16Gi", id="the next valid value"),
        pytest.param({"default": "8Gi", "validValues": ["8Gi", "16Gi"]}, "17Gi", None, id="above every valid value"),
        pytest.param({"default": "4Gi", "validRange": {"min": "4Gi"}}, "1Gi", "4Gi", id="the minimum"),
        pytest.param({"default": "4Gi", "validRange": {"min": "4Gi", "step": "3Gi"}}, "8Gi", "10Gi", id="a step"),
        pytest.param({"default": "4Gi", "validRange": {"min": "4Gi", "max": "8Gi"}}, "9Gi", None, id="the maximum"),
    ],
)
def test_a_share_is_rounded_up_by_the_policy(policy, asked, given):
    objects = [GPU_CLASS, node("n1"), slice_of("n1", [shared_gpu(**policy)]), *users(a=asking(memory=asked))]

    shares = [each["consumedCapacity"] for each in results(simulate(objects)).get("a", ())]

    assert shares == ([{"memory": given}] if given else [])


def test_requests_share_a_device_but_one_request_gets_different_ones():
    small = option(capacity={"requests": {"memory": "1Gi"}})
    both = {"requests": [{"name": "x", "exactly": small}, {"name": "y", "exactly": small}]}
    apart = both | {"constraints": [{"distinctAttribute": f"{DRIVER}/id"}]}
    gpus = [shared_gpu(f"gpu-{index}") | {"attributes": {"id": {"int": index}}} for index in range(2)]
    claims = users(both=both, apart=apart, pair=asking(2, memory="1Gi"), three=asking(3, memory="1Gi"))

    given = results(simulate([GPU_CLASS, node("n1", cpu=8), slice_of("n1", gpus), *claims]))

    assert {name: [each["device"][-1] for each in its] for name, its in given.items()} == {
        "both": ["0", "0"],
        "apart": ["0", "1"],
        "pair": ["0", "1"],
    }
    assert len({UUID(each["shareID"]) for its in given.values() for each in its}) == 6


@pytest.mark.parametrize("where", [{}, {"allNodes": True}], ids=["a node's own", "one that all nodes reach"])
def test_a_gang_waits_whole_until_capacity_is_given_back(where):
    first = pod("first", annotations=clock_annotations(run_for="10s"), **using_template("t"))
    later = gang("g", 2, **using_template("t"))
    for each in later:
        each["metadata"]["annotations"] = each["metadata"].get("annotations", {}) | clock_annotations(submit_at="1s")
    nodes = [node(f"n{index}") for index in range(20)]

    result = simulate(
        [
            GPU_CLASS,
            *nodes,
            slice_of("n1", [shared_gpu()], **where),
            template("t", **asking(memory="30Gi")),
            first,
            *later,
        ]
    )

    assert times(result, "Bound") == [0, 10, 10]


def test_a_queue_is_held_to_its_limit_on_a_capacity():
    limit = {"capability": {"memory.deviceclass/gpu": "50Gi"}}
    queue = manifest("scheduling.volcano.sh/v1beta1", "Queue", "default", spec=limit)
    claims = users(a=asking(memory="20Gi"), b=asking(), c=asking(memory="20Gi"), d=asking(memory="20Gi"))

    result = simulate(
        [GPU_CLASS, queue, node("n1", cpu=8), slice_of("n1", [shared_gpu(), shared_gpu("gpu-1")]), *claims]
    )

    assert sorted(results(result)) == ["a", "c"]


def test_preemption_frees_only_as_many_shares_as_it_needs():
    low = [pod(f"low-{index}", **using_template("t")) for index in range(4)]
    urgent = pod("urgent", annotations=clock_annotations(submit_at="5s"), priorityClassName="urgent", **using("big"))
    cluster = [GPU_CLASS, priority_class("urgent", 100), node("n1", cpu=8), slice_of("n1", [shared_gpu()])]

    result = simulate(
        [*cluster, template("t", **asking(memory="20Gi")), claim("big", **asking(memory="30Gi")), *low, urgent]
    )

    assert (len(times(result, "Evicted")), "big" in results(result)) == (2, True)


def test_a_share_that_another_scheduler_takes_first_is_chosen_again():
    gpus = slice_of("n1", [shared_gpu(), shared_gpu("gpu-1")])
    driver = Driver(GPU_CLASS, node("n1"), gpus, claim("theirs"), *users(a=asking(memory="50Gi")))
    driver.step()
    share = {"request": "gpu", "driver": DRIVER, "pool": "n1", "device": "gpu-0", "shareID": "1"}
    allocation = {"devices": {"results": [share | {"consumedCapacity": {"memory": "50Gi"}}]}}
    driver.patch("ResourceClaim", "theirs", status={"allocation": allocation})

    assert (driver.settle(), driver.settle(after=1)) == ({}, {"a": "n1"})
    assert devices_of(driver.objects["ResourceClaim", "a"]) == ["n1/gpu-1"]


def split_pool():
    """As from Kubernetes 1.35 on, with the counters in a slice of their own."""
    devices, shared = slice_of("n1", PARTITIONS), slice_of("n1", [], **CARD)
    shared["metadata"]["name"] = "n1-counters"
    for each in (devices, shared):
        each["spec"]["pool"]["resourceSliceCount"] = 2
    return [devices, shared]


@pytest.mark.parametrize("slices", [[slice_of("n1", PARTITIONS, **CARD)], split_pool()], ids=["one slice", "two"])
def test_a_whole_card_and_its_partitions_take_turns(slices):
    pods = [pod(name, annotations=clock_annotations(run_for="10s"), **using(name)) for name in ("a", "b", "c")]
    claims = [claim("a", 1, named("left")), claim("b", 1, named("whole")), claim("c", 1, named("right"))]

    result = simulate([GPU_CLASS, node("n1", cpu=8), *slices, *claims, *pods], config={"presets": []})

    assert [(time, name) for time, what, name in history(result) if what == "Bound"] == [(0, "a"), (0, "c"), (10, "b")]


def test_the_search_goes_back_on_a_partition_that_leaves_no_room():
    result = simulate([GPU_CLASS, node("n1"), slice_of("n1", PARTITIONS, **CARD), *users(a=asking(2))])

    assert [each["device"] for each in results(result)["a"]] == ["left", "right"]


def test_more_partitions_than_can_exist_at_once_are_refused_without_trying_every_layout():
    spans = [range(start, start + width) for width in (1, 2, 4) for start in range(0, 16, width)]
    devices = [partition(f"p{index}", **{f"s{each}": 1 for each in span}) for index, span in enumerate(spans)]
    card = [{"name": "card", "counters": counters(**{f"s{each}": 1 for each in range(16)})}]

    [answer] = explain([GPU_CLASS, node("n1"), slice_of("n1", devices, sharedCounters=card), *users(a=asking(17))])[
        "pods"
    ]

    assert answer["nodes"]["n1"]["reasons"] == ["cannot allocate all claims"]


def test_partitions_wait_for_the_slice_with_their_counters():
    devices, shared = split_pool()
    driver = Driver(GPU_CLASS, node("n1"), devices, *users(a=asking()))
    assert driver.settle() == {}

    driver.apply(shared)

    assert driver.settle() == {"a": "n1"}


def test_a_device_on_one_node_takes_the_counters_of_one_on_another():
    devices = [partition(name, left=1) | {"nodeName": name} for name in ("n1", "n2")]
    nodes = [node(f"n{index}") for index in range(20)]
    first = pod("a", annotations=clock_annotations(run_for="10s"), **using("a"))
    second = pod("b", nodeSelector={"kubernetes.io/hostname": "n2"}, **using("b"))
    pool = slice_of("hosts", devices, perDeviceNodeSelection=True, **CARD)

    result = simulate([GPU_CLASS, *nodes, pool, claim("a"), claim("b"), first, second])

    assert times(result, "Bound") == [0, 10]


def test_the_shares_of_a_partition_take_its_counters_once():
    shared = PARTITIONS[0] | shared_gpu("whole", "40Gi")
    claims = users(a=asking(memory="1Gi"), b=asking(memory="1Gi"), c=asking(1, named("left")))

    result = simulate([GPU_CLASS, node("n1", cpu=8), slice_of("n1", [shared, *PARTITIONS[1:]], **CARD), *claims])

    assert sorted(results(result)) == ["a", "b"]


def test_a_counter_that_the_pool_lacks_is_told():
    objects = [GPU_CLASS, node("n1"), slice_of("n1", [partition("p", cores=1)], **CARD), *users(a=asking())]

    assert "consumes a counter that its resource pool does not define" in explain(objects)["pods"][0]["message"]


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (claim("c", **asking(memory="lots")), "spec.devices.requests[0].exactly.capacity.requests[memory]"),
        (template("t", **asking(memory="-1")), "spec.spec.devices.requests[0].exactly.capacity.requests[memory]"),
        (slice_of("s", [shared_gpu(memory="lots")]), "spec.devices[0].capacity[memory].value"),
        (slice_of("s", [shared_gpu(validValues=["1Gi"])]), "spec.devices[0].capacity[memory].requestPolicy.default"),
        (slice_of("s", [partition("p", left=-1)], **CARD), "spec.devices[0].consumesCounters[0].counters[left]"),
        (slice_of("s", [{"name": "d"}], perDeviceNodeSelection=True), "spec.devices[0]: expected exactly one"),
    ],
)
def test_bad_input_names_the_field(bad, field):
    done = run("simulate", objects=[bad])

    assert (done.status, field in done.stderr) == (2, True), done.stderr
