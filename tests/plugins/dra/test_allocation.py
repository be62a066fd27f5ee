import pytest

from tests.support.claims import (
    API,
    DRIVER,
    GPU_CLASS,
    claim,
    device_slice,
    devices_of,
    gpu_node,
    option,
    template,
    using,
    using_template,
)
from tests.support.cli import explain, run, simulate
from tests.support.manifests import gang, manifest, namespace, node, pod
from tests.support.timelines import clock_annotations, final, history, job

SAME_NUMA = [{"matchAttribute": f"{DRIVER}/numa"}]


def at(obj, **clock):
    metadata = obj["metadata"]
    return obj | {"metadata": metadata | {"annotations": metadata.get("annotations", {}) | clock_annotations(**clock)}}


def bound(result):
    return {event["name"]: (event["time"], event["node"]) for event in result["events"] if event["type"] == "Bound"}


def held(result):
    return {name: devices_of(each) for name, each in final(result, "ResourceClaim").items()}


def test_a_claim_is_protected_allocated_and_reserved():
    configured = GPU_CLASS | {
        "spec": GPU_CLASS["spec"] | {"config": [{"opaque": {"driver": DRIVER, "parameters": {"a": 1}}}]}
    }
    own = {"opaque": {"driver": DRIVER, "parameters": {"b": 2}}}

    result = simulate([configured, *gpu_node("n1", 2), claim("c", config=[own]), pod("a", **using("c"))])

    written = final(result, "ResourceClaim")["c"]
    only_n1 = {"key": "metadata.name", "operator": "In", "values": ["n1"]}
    assert written["metadata"]["finalizers"] == ["resource.kubernetes.io/delete-protection"]
    assert written["status"] == {
        "reservedFor": [{"resource": "pods", "name": "a", "uid": final(result, "Pod")["a"]["metadata"]["uid"]}],
        "allocation": {
            "devices": {
                "results": [{"request": "gpu", "driver": DRIVER, "pool": "n1", "device": "gpu-0"}],
                "config": [
                    {"source": "FromClass", "requests": ["gpu"], "opaque": {"driver": DRIVER, "parameters": {"a": 1}}},
                    {"source": "FromClaim", **own},
                ],
            },
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [only_n1]}]},
        },
    }


def fallback(*options):
    return [{"name": "gpu", "firstAvailable": [each | {"name": f"o{i}"} for i, each in enumerate(options)]}]


@pytest.mark.parametrize(
    ("wanted", "indices"),
    [
        pytest.param(claim("c", 2), [1, 2], id="the first that are free"),
        pytest.param(claim("c", 2, constraints=SAME_NUMA), [2, 3], id="a constraint passes over a lone one"),
        pytest.param(claim("c", "All"), [], id="all cannot be had while one is taken"),
        pytest.param(claim("c", requests=fallback(option(4), option(1))), [1], id="the best option that can be had"),
        pytest.param(
            claim(
                "c", requests=fallback(option(1, "false"), option("All", f'device.attributes["{DRIVER}"].index > 1'))
            ),
            [2, 3],
            id="falling back on all gives all",
        ),
        pytest.param(
            claim("c", requests=[{"name": f"r{i}", "exactly": option()} for i in range(4)]), [], id="one too many"
        ),
    ],
)
def test_which_devices_are_chosen(wanted, indices):
    pods = [pod("a", **using("first")), pod("b", **using("c"))]

    result = simulate([GPU_CLASS, *gpu_node("n1", 4), claim("first"), wanted, *pods])

    assert held(result) == {"first": ["n1/gpu-0"], "c": [f"n1/gpu-{index}" for index in indices]}


def test_a_search_that_would_take_for_ever_gives_up():
    last = option(2, f'device.attributes["{DRIVER}"].index % 2 == 0')
    requests = [{"name": "many", "exactly": option(20)}, {"name": "last", "exactly": last}]
    wanted = claim("c", requests=requests, constraints=[SAME_NUMA[0] | {"requests": ["last"]}])

    [answer] = explain([GPU_CLASS, *gpu_node("n1", 64), wanted, pod("a", **using("c"))])["pods"]

    assert answer["nodes"]["n1"]["reasons"] == ["timed out trying to allocate devices"]


def test_admin_access_takes_a_device_from_no_one():
    monitor = claim("ops/monitor", requests=[{"name": "gpu", "exactly": option("All", adminAccess=True)}])
    objects = [
        GPU_CLASS,
        *gpu_node("n1", 1),
        monitor,
        pod("ops/a", **using("monitor")),
        claim("c"),
        pod("b", **using("c")),
    ]

    assert "resource.kubernetes.io/admin-access" in run("simulate", objects=objects).stderr
    result = simulate([namespace("ops", {"resource.kubernetes.io/admin-access": "true"}), *objects])
    assert held(result) == {"monitor": ["n1/gpu-0"], "c": ["n1/gpu-0"]}


def test_a_templated_claim_lasts_as_long_as_its_pod():
    pods = [at(pod("a", **using_template("t")), run_for="10s"), pod("b", **using_template("t"))]

    result = simulate([GPU_CLASS, *gpu_node("n1", 1), template("t"), *pods])

    assert bound(result) == {"a": (0, "n1"), "b": (10, "n1")}
    [status] = final(result, "Pod")["b"]["status"]["resourceClaimStatuses"]
    assert held(result) == {status["resourceClaimName"]: ["n1/gpu-0"]}


def test_a_shared_claim_draws_its_users_together_and_is_freed_by_the_last():
    users = [at(pod(name, **using("shared")), run_for=time) for name, time in (("a", "10s"), ("b", "20s"))]
    other = pod("c", nodeSelector={"kubernetes.io/hostname": "n1"}, **using("other"))

    result = simulate(
        [GPU_CLASS, *gpu_node("n1", 1), *gpu_node("n2", 1), claim("shared"), claim("other"), *users, other]
    )

    assert bound(result) == {"a": (0, "n1"), "b": (0, "n1"), "c": (20, "n1")}
    assert not final(result, "ResourceClaim")["shared"]["status"]


def test_a_claim_has_at_most_256_users():
    pods = [at(pod(f"p-{index}", None, **using("c")), run_for="5s") for index in range(257)]

    result = simulate([GPU_CLASS, *gpu_node("n1", 1, pods=300), claim("c"), *pods])

    assert sorted(time for time, _ in bound(result).values()) == [0] * 256 + [5]


def test_a_claim_that_is_deleted_keeps_its_device_until_its_pod_ends():
    pods = [at(pod("a", **using("c")), run_for="10s"), pod("b", **using("d"))]

    result = simulate([GPU_CLASS, *gpu_node("n1", 1), at(claim("c"), delete_at="5s"), claim("d"), *pods])

    assert (bound(result)["b"], held(result)) == ((10, "n1"), {"d": ["n1/gpu-0"]})


@pytest.mark.parametrize("late", range(5), ids=["class", "node", "slice", "claim", "template"])
def test_a_pod_starts_when_the_last_thing_that_it_needs_arrives(late):
    objects = [GPU_CLASS, *gpu_node("n1", 2), claim("c"), template("t")]
    objects[late] = at(objects[late], submit_at="7s")
    entries = using("c")["resourceClaims"] + using_template("t")["resourceClaims"]

    assert history(simulate([*objects, pod("a", resourceClaims=entries)])) == [(7, "Bound", "a")]


def test_a_device_that_many_nodes_reach_goes_to_one_claim_at_a_time():
    nodes = [node(f"n{index:02}", labels={"rack": str(index % 2)}) for index in range(40)]
    rack = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["1"]}]}]}
    pods = [at(pod(name, **using_template("t")), run_for="10s") for name in "abc"]

    result = simulate(
        [GPU_CLASS, *nodes, device_slice("rack", 2, nodeSelector=rack), template("t"), *pods],
        until="15s",
        config={"presets": []},
    )

    assert bound(result) == {"a": (0, "n01"), "b": (0, "n03"), "c": (10, "n01")}
    assert [each["status"]["allocation"]["nodeSelector"] for each in final(result, "ResourceClaim").values()] == [rack]


def test_a_gang_that_lacks_a_device_takes_none():
    cluster = [GPU_CLASS, *gpu_node("n1", 2), *gpu_node("n2", 1), template("t")]

    result = simulate([*cluster, *gang("large", 4, **using_template("t")), *gang("small", 3, **using_template("t"))])

    assert sorted(bound(result)) == ["small-0", "small-1", "small-2"]
    assert sorted(device for [device] in filter(None, held(result).values())) == ["n1/gpu-0", "n1/gpu-1", "n2/gpu-0"]


def test_a_gang_that_shares_a_claim_is_not_held_up_by_one_that_does_not():
    gangs = [*gang("apart", 2, **using_template("t")), *gang("sharing", 2, **using("c"))]

    result = simulate([GPU_CLASS, *gpu_node("n1", 1), template("t"), claim("c"), *gangs])

    assert sorted(bound(result)) == ["sharing-0", "sharing-1"]


@pytest.mark.parametrize("pods", [[pod("a-0", **using("c"))], gang("a", 1, **using("c"))], ids=["alone", "in a gang"])
def test_a_failed_binding_gives_its_devices_back(pods):
    broken, devices = gpu_node("n1", 1)

    result = simulate([GPU_CLASS, at(broken, fail_binds="always"), devices, *gpu_node("n2", 1), claim("c"), *pods])

    assert (bound(result)["a-0"][1], held(result)) == ("n2", {"c": ["n2/gpu-0"]})


def test_an_unused_allocation_that_blocks_its_pod_is_given_up():
    first = simulate([GPU_CLASS, *gpu_node("n1", 1), claim("c"), pod("a", **using("c"))])
    left = claim("c") | {"status": {"allocation": final(first, "ResourceClaim")["c"]["status"]["allocation"]}}
    nodes = [*gpu_node("n1", 1, unschedulable=True), *gpu_node("n2", 1)]

    assert held(simulate([GPU_CLASS, *nodes, left, pod("a", **using("c"))])) == {"c": ["n2/gpu-0"]}


def test_explain_judges_pods_and_jobs_with_the_claims_that_they_would_get():
    training = job("train", 4)
    training["spec"]["tasks"][0]["template"]["spec"] |= using_template("t")
    pods = [pod("a", **using_template("t")), pod("b", **using_template("absent"))]

    result = explain([GPU_CLASS, *gpu_node("n1", 3, cpu=8), node("n2"), template("t"), training, *pods])

    assert result["pods"][0]["feasible"] == ["n1"]
    assert 'ResourceClaim not created yet from template "absent"' in result["pods"][1]["message"]
    assert [(each["fits"], each["blockedBy"]) for each in result["jobs"]] == [(3, ["nodes"])]
    assert "cannot allocate all claims" in result["jobs"][0]["message"]


def test_a_tainted_device_from_a_cluster_is_not_handed_out():
    machine, devices = gpu_node("n1", 2)
    devices["metadata"]["uid"] = "from-a-cluster"
    devices["spec"]["devices"][0]["taints"] = [{"key": "broken", "effect": "NoSchedule"}]

    assert held(simulate([GPU_CLASS, machine, devices, claim("c"), pod("a", **using("c"))])) == {"c": ["n1/gpu-1"]}


@pytest.mark.parametrize(("enabled", "feasible"), [(True, []), (False, ["n1"])])
def test_both_spellings_can_turn_it_off(enabled, feasible):
    predicates = {"name": "predicates", "arguments": {"predicate.DynamicResourceAllocationEnable": enabled}}
    changes = {"enabled" if enabled else "disabled": [{"name": "DynamicResources"}]}
    kube = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}

    for config in (
        {"actions": "allocate", "tiers": [{"plugins": [predicates]}]},
        kube | {"profiles": [{"plugins": {"multiPoint": changes}}]},
    ):
        [answer] = explain([GPU_CLASS, node("n1"), claim("c"), pod("a", **using("c"))], config=config)["pods"]
        assert answer["feasible"] == feasible


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (
            claim("c", requests=[{"name": "gpu", "deviceClassName": "gpu"}]),
            "spec.devices.requests[0]: expected exactly",
        ),
        (claim("c", "two"), "spec.devices.requests[0].exactly.count"),
        (claim("c", constraints=[{"matchAttribute": "numa"}]), "spec.devices.constraints[0].matchAttribute"),
        (template("t", config=[{"requests": ["nic"]}]), "spec.spec.devices.config[0].requests[0]"),
        (device_slice("s", 1), "spec: expected exactly one of nodeName"),
        (device_slice("s", 1, allNodes=True, attributes={"fw": {"version": "1"}}), "spec.devices[0].attributes[fw]"),
        (manifest(API, "ResourceSlice", "s"), "spec.driver"),
        (pod("a", resourceClaims=[{"name": "gpu"}]), "spec.resourceClaims[0]"),
    ],
)
def test_bad_input_names_the_field(bad, field):
    done = run("simulate", objects=[bad])

    assert (done.status, field in done.stderr) == (2, True), done.stderr
