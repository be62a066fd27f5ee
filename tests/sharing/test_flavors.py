"""Quota by GPU model. The cluster has two nodes of 8 A100s, a0 and a1, and two of 8 H100s, h0 and h1."""

import json
import os
import random
from collections import Counter

import pytest

from pumice.api.queue import QUEUE_GATE
from tests.sharing.test_properties import livelock_fails  # noqa: F401
from tests.support import manifests, yunikorn
from tests.support.cli import Preset, explain, run, simulate
from tests.support.flavors import node_flavor, policy
from tests.support.manifests import GPU, REQUIRED
from tests.support.shared_clusters import shared_cluster
from tests.support.sharing import CLASSES, evicted, job, job_of, losses, pod, queue, running, starts, tiers
from tests.support.timelines import clock_annotations, final

CAPACITY, PROPORTION = (tiers("preempt, reclaim", second=[name]) for name in ("capacity", "proportion"))
TREE = tiers("preempt, reclaim", second=[{"name": "capacity", "enableHierarchy": True}])
POOLS = {"a": "a100", "h": "h100"}
A100, H100 = ({"nodeSelector": {"pool": pool}} for pool in POOLS.values())
GROUP = "volcano.sh/nodegroup-name"


def node(name, pool=None):
    pool = pool or POOLS[name[0]]
    return manifests.node(name, 64, gpus=8, labels={"pool": pool, GROUP: pool})


def at(time, manifest):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": clock_annotations(submit_at=time)}}


def cluster(*objects):
    nodes = map(node, ("a0", "a1", "h0", "h1"))
    return [*CLASSES, *nodes, *map(node_flavor, POOLS.values()), queue("a"), queue("b"), *objects]


def play(*objects, config=CAPACITY):
    return simulate(cluster(*objects), config=config, until="10h")


def gang(name, nodes, queue="a", priority=None, **keywords):
    return job(name, nodes, 1, priority, queue=queue, gpus=8, **keywords)


def elastic(name, nodes, queue="a", priority=None, **keywords):
    return gang(name, nodes, queue, priority, minimum=1, **keywords)


def models(result):
    """By job: the first letters of the nodes on which its pods run at the end."""
    found = {}
    for each in result["objects"]:
        if each["kind"] == "Pod" and each["status"]["phase"] == "Running":
            found.setdefault(job_of(each["metadata"]["name"]), []).append(each["spec"]["nodeName"][0])
    return {name: "".join(sorted(letters)) for name, letters in found.items()}


@pytest.mark.parametrize(
    "config", [None, CAPACITY, PROPORTION, tiers("backfill")], ids=["none", "capacity", "proportion", "no queue plugin"]
)
def test_a_limit_and_a_guarantee_hold_in_every_configuration(config):
    limited = play(policy("a", h100={"capability": 8}), elastic("any", 4), config=config)
    kept = play(
        policy("b", h100={"guarantee": 16}), elastic("any", 4), gang("owed", 2, "b", at="1h", **H100), config=config
    )

    assert models(limited) == {"any": "aah"}
    assert (models(kept), starts(kept)["owed"], evicted(kept)) == ({"any": "aa", "owed": "hh"}, 3600, [])


@pytest.mark.parametrize("leaves", [[yunikorn.queue("a")], []], ids=["configured", "created by a rule"])
def test_a_limit_holds_in_yunikorns_tree(leaves):
    config = yunikorn.queues_yaml(*leaves)
    config["partitions"][0]["placementrules"] = [{"name": "provided", "create": True}]
    pods = [
        manifests.pod(f"any-{index}", gpus=8, labels={"applicationId": "any", "queue": "root.a"}) for index in range(4)
    ]

    assert models(play(policy("a", h100={"capability": 8}), *pods, config=config)) == {"any": "aah"}


@pytest.mark.parametrize("config", [None, TREE], ids=["kept flat", "as a tree"])
def test_a_limit_binds_the_queues_below_together(config):
    tree = queue("org"), queue("x", parent="org"), queue("y", parent="org")
    jobs = elastic("x", 1, "x", **H100), elastic("y", 1, "y", at="1m", **H100)

    result = play(
        *tree,
        policy("org", h100={"capability": 8}),
        *jobs,
        at("1h", policy("org", h100={"capability": 16})),
        config=config,
    )

    assert starts(result) == {"x": 0, "y": 3600}


def test_a_leafs_guarantee_holds_against_other_branches():
    tree = queue("org"), queue("x", parent="org")

    assert models(play(*tree, policy("x", h100={"guarantee": 8}), elastic("any", 4), config=TREE)) == {"any": "aah"}


def test_a_plain_guarantee_and_one_of_a_flavor_do_not_count_the_same_gpus():
    plain = queue("c", deserved={GPU: 8}, guarantee={GPU: 8})

    result = play(plain, policy("b", h100={"guarantee": 16}), elastic("any", 4), gang("plain", 1, "c", at="1h"))

    assert (models(result), evicted(result)) == ({"any": "a", "plain": "a"}, [])


def test_a_guarantee_of_a_flavor_that_others_already_hold_keeps_no_other():
    guarantee = at("1m", policy("b", h100={"guarantee": 16}))

    result = play(elastic("first", 2, **H100), guarantee, elastic("any", 2, at="1h"))

    assert models(result) == {"first": "hh", "any": "aa"}


@pytest.mark.parametrize("means", ["flavor", "node group"])
@pytest.mark.parametrize("own", ["a100", "h100"])
def test_a_plain_guarantee_keeps_room_only_on_nodes_that_its_queue_may_use(means, own):
    other, amounts = (
        next(pool for pool in POOLS.values() if pool != own),
        {"deserved": {GPU: 16}, "guarantee": {GPU: 16}},
    )
    if means == "flavor":
        objects, config = [queue("b", **amounts), policy("b", **{other: {"capability": 0}})], CAPACITY
    else:
        only, both = ({"nodeGroupAffinity": {REQUIRED: groups}} for groups in ([own], [own, other]))
        objects = [queue("b", **amounts, affinity=only), queue("a", affinity=both)]
        config = tiers("reclaim", second=["capacity", "nodegroup"])

    result = play(*objects, elastic("any", 4), gang("owed", 2, "b", at="1h"), config=config)

    assert (models(result), evicted(result)) == ({"any": 2 * other[0], "owed": 2 * own[0]}, [])


@pytest.mark.parametrize("config", [CAPACITY, PROPORTION], ids=["capacity", "proportion"])
def test_a_share_of_a_flavor_is_taken_back_from_a_queue_within_its_plain_share(config):
    shares = queue("a", deserved={GPU: 32}), policy("b", h100={"deserved": 8})

    result = play(*shares, elastic("lent", 2, **H100), elastic("owed", 2, "b", at="1h", **H100), config=config)

    assert (running(result), losses(result)) == ({"lent": 1, "owed": 1}, {"lent": 1})


@pytest.mark.parametrize(
    ("share", "models"),
    [(policy("b", h100={"deserved": 16}), {}), (queue("b", deserved={GPU: 16}), H100)],
    ids=["of a model", "of any GPUs"],
)
def test_a_job_reclaims_the_gpus_that_it_is_owed_and_brings_its_launcher(share, models):
    owed = gang("owed", 2, "b", at="1h", **models)
    launcher = job("launcher", 1)["spec"]["tasks"][0] | {"name": "launcher"}
    owed["spec"] |= {"minAvailable": 3, "tasks": [launcher, *owed["spec"]["tasks"]]}

    result = play(share, gang("old", 2, **A100), gang("lent", 2, **H100), owed)

    assert (running(result), losses(result)) == ({"old": 2, "owed": 3}, {"lent": 2})


def test_a_plain_share_takes_nothing_from_a_queue_within_its_share_of_a_flavor():
    shares = queue("a", deserved={GPU: 32}), policy("b", h100={"deserved": 8})

    result = play(*shares, elastic("owner", 2, "b", **H100), elastic("plain", 2, at="1h", **H100))

    assert running(result) == {"owner": 1, "plain": 1}


def test_work_that_cannot_be_evicted_does_not_borrow_a_flavor():
    firm = elastic("firm", 4, notes={"volcano.sh/preemptable": "false"})

    assert models(play(policy("b", h100={"deserved": 16}), firm)) == {"firm": "aa"}


@pytest.mark.parametrize("own", ["a100", "h100"])
def test_a_job_goes_first_to_its_own_share_and_another_to_what_nobody_is_owed(own):
    share, other = policy("b", **{own: {"deserved": 16}}), "ah".replace(own[0], "")

    assert models(play(share, elastic("owner", 2, "b"))) == {"owner": 2 * own[0]}
    assert models(play(share, elastic("guest", 2))) == {"guest": 2 * other}


def test_a_higher_priority_preempts_for_its_queues_limit_on_a_flavor():
    jobs = gang("old", 1, priority="low", **A100), gang("low", 1, priority="low", **H100)

    result = play(policy("a", h100={"capability": 8}), *jobs, gang("high", 1, priority="high", at="1h", **H100))

    assert (models(result), losses(result)) == ({"old": "a", "high": "h"}, {"low": 1})


@pytest.mark.parametrize(
    ("taken", "size", "placed"),
    [
        pytest.param("a0", 2, "hh", id="passes over the first node"),
        pytest.param("h0", 2, "aa", id="either way"),
        pytest.param("a0", 3, "ahh", id="mixes only if it must"),
    ],
)
def test_a_gang_stays_on_one_model(taken, size, placed):
    assert models(play(pod("taken", gpus=8, on=taken), gang("train", size)))["train"] == placed


def test_a_gang_makes_room_on_one_model():
    victims = [pod(f"low-{name}", 1, priority, gpus=8, on=name, queue="a") for name, priority in
               {"a0": "low", "a1": "high", "h0": "low", "h1": "mid"}.items()]  # fmt: skip

    assert models(play(*victims, gang("train", 2, priority="high", at="1h")))["train"] == "hh"


def test_a_member_that_comes_later_joins_the_model_of_the_rest():
    result = play(pod("taken", gpus=8, on="a0"), pod("brief", gpus=8, on="a1", run_for="1m"), gang("train", 1),
                  at("1h", gang("train", 2, minimum=1)))  # fmt: skip

    assert models(result)["train"] == "hh"


def test_nodes_of_another_flavor_are_held_for_a_gang_that_is_at_its_limit_on_one():
    declared = {"run_for": "2h", "notes": {"scheduling.pumice/expected-run-time": "2h"}}
    small = [pod(f"small{hour}", gpus=8, queue="b", at=f"{hour}h", **declared, **A100) for hour in range(8)]

    limited = policy("a", h100={"capability": 8}), pod("firm", gpus=1, queue="a", **H100)

    result = play(*limited, *small, gang("large", 2, at="90m"), config=[CAPACITY, Preset("short-waits")])

    assert (starts(result)["large"], models(result)["large"]) == (3 * 3600, "aa")


def test_a_limit_on_a_flavor_is_held_for_a_gang_that_needs_all_of_it():
    declared = {"run_for": "2h", "notes": {"scheduling.pumice/expected-run-time": "2h"}}
    small = [pod(f"small{hour}", gpus=4, queue="a", at=f"{hour}h", **declared, **H100) for hour in range(8)]
    large = gang("large", 1, at="90m", **H100)

    result = play(policy("a", h100={"capability": 8}), *small, large, config=[CAPACITY, Preset("short-waits")])

    assert starts(result)["large"] == 3 * 3600


def test_a_gate_is_lifted_only_within_the_limit_of_the_flavor_that_a_pod_needs():
    gated = {"notes": {QUEUE_GATE: "true"}, "schedulingGates": [{"name": QUEUE_GATE}]}
    pods = [pod(f"gated-{index}", gpus=8, queue="a", **gated, **H100) for index in range(2)]

    result = play(policy("a", h100={"capability": 8}), *pods)

    assert [bool(each["spec"].get("schedulingGates")) for each in final(result, "Pod").values()] == [False, True]


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(policy("a", h100={"capability": 16}), id="the limit is raised"),
        pytest.param(node_flavor("h100", pool="other"), id="the flavor names other nodes"),
        pytest.param(node("h0", "spare"), id="the node in use is relabelled"),
    ],
)
def test_a_pod_at_a_limit_starts_when(change):
    pods = pod("first", gpus=8, queue="a", on="h0"), pod("second", gpus=8, queue="a", **H100)

    assert starts(play(policy("a", h100={"capability": 8}), *pods, at("1h", change)))["second"] == 3600


def test_a_node_counts_for_each_flavor_that_it_has():
    first_two = (
        node_flavor("first", **{manifests.HOST: "h0"}),
        policy("a", first={"capability": 0}, h100={"capability": 16}),
    )

    assert models(play(*first_two, elastic("any", 4))) == {"any": "aah"}


AT_LIMIT = policy("a", h100={"capability": 8}), pod("first", gpus=8, queue="a", on="h0")


def test_explain_names_the_flavor_and_the_change_that_would_start_the_job():
    objects = cluster(*AT_LIMIT, gang("train", 1, **H100))

    [found] = explain(objects, "job/default/train")["jobs"]

    assert found["blockedBy"] == ["queue"]
    assert found["message"] == f"It needs 8 {GPU}, and queue a is at 8 of 8 {GPU} on h100."
    said = run("explain", "job/default/train", objects=objects).stdout
    assert "the capability on h100 in QueuePolicy a from 8 to 16 GPUs" in said


def test_explain_tells_a_pod_which_nodes_are_closed_by_a_limit():
    full = [pod(f"full-{name}", gpus=8, on=name) for name in ("a0", "a1")]

    [found] = explain(cluster(*AT_LIMIT, *full, pod("any", gpus=8, queue="a")), "default/any")["pods"]

    assert found["feasible"] == []
    assert found["nodes"]["h1"]["reasons"] == [
        f"node(s) had flavor h100, where more {GPU} would pass the limit of queue a"
    ]


def test_queue_list_gives_each_flavor_apart_from_the_plain_amounts():
    objects = cluster(*AT_LIMIT)

    listed = {each["name"]: each for each in run("queue", "list", "-o", "json", objects=objects).json()["queues"]}

    assert (listed["a"]["used"], listed["a"]["limit"]) == ({"cpu": "1", GPU: "8"}, {})
    assert listed["a"]["flavors"] == {"h100": {"used": {"cpu": "1", GPU: "8"}, "limit": {GPU: "8"}}}


def test_a_queues_status_has_only_plain_resources():
    [status] = [
        each["status"]
        for each in play(*AT_LIMIT)["objects"]
        if each["kind"] == "Queue" and each["metadata"]["name"] == "a"
    ]

    assert status["allocated"] == {"cpu": "1", GPU: "8", "pods": "1"}


def test_compare_gives_the_use_of_each_flavor(tmp_path):
    (limit := tmp_path / "limit.json").write_text(json.dumps(policy("a", h100={"capability": 8})))

    found = run(
        "compare", "--with", limit, "--until", "1h", "-o", "json", objects=cluster(elastic("any", 4, run_for="2h"))
    ).json()

    use = {
        (each["flavor"], each["queue"]): (each["baseline"]["gpuUse"], each["candidate"]["gpuUse"])
        for each in found["flavors"]
    }
    assert use == {("a100", None): (1, 1), ("a100", "a"): (1, 1), ("h100", None): (1, 0.5), ("h100", "a"): (1, 0.5)}


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        (policy("a", h100={"capability": "many"}), f"QueuePolicy a: spec.flavors[0].capability[{GPU}]"),
        (
            policy("a", h100={"guarantee": 9, "capability": 8}),
            "spec.flavors[0].guarantee[nvidia.com/gpu]: expected at most",
        ),
        (policy("a") | {"spec": {"flavors": [{"name": "h100"}] * 2}}, "spec.flavors[1].name: 'h100' is used twice"),
        (policy("a") | {"spec": {"flavors": [{}]}}, "spec.flavors[0].name: is required"),
        (node_flavor("h100") | {"spec": {}}, "NodeFlavor h100: spec.nodeLabels: is required"),
        (node_flavor("h100", pool="H 100"), "NodeFlavor h100: spec.nodeLabels[pool]"),
    ],
)
def test_bad_input_is_refused(manifest, said):
    done = run("validate", objects=[node("h0"), queue("a"), manifest])

    assert (done.status, said in done.stderr) == (2, True), done.stderr


def random_cluster(seed):
    shared, rng = shared_cluster(seed), random.Random(f"flavors {seed}")
    pools = {name: rng.choice(["x", "x", "y", "y", "none"]) for name in shared.nodes}
    objects, limits = [node_flavor("x"), node_flavor("y"), *shared.manifests()], {}
    for each in objects:
        if each["kind"] == "Node":
            each["metadata"]["labels"]["pool"] = pools[each["metadata"]["name"]]
        elif each["kind"] == "Job" and rng.random() < 0.4:
            each["spec"]["tasks"][0]["template"]["spec"]["nodeSelector"] = {"pool": rng.choice("xy")}
    for name in shared.queues:
        sizes, resource, flavor = sorted(rng.choices(range(9), k=3)), rng.choice(["cpu", GPU]), rng.choice("xy")
        quota = {
            field: {resource: size}
            for field, size in zip(("guarantee", "deserved", "capability"), sizes, strict=True)
            if rng.random() < 0.5
        }
        limits[name, flavor, resource] = quota.get("capability", {resource: 999})[resource]
        objects.append(policy(name, **{flavor: quota}))
    return shared, objects, pools, limits


@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("PUMICE_SEEDS", "8"))), 39, 60}))
def test_a_random_cluster_with_flavors_comes_to_rest_within_its_limits(seed):
    shared, objects, pools, limits = random_cluster(seed)

    result = simulate(objects, config=shared.config)

    assert "stopped" not in result["summary"], "with steady demand, evictions go on"
    held, where = Counter(), {}
    for event in result["events"]:
        if event["type"] == "Bound":
            where[event["name"]] = event["node"]
        sign, name = 1 if event["type"] == "Bound" else -1, event["name"]
        if name in where:
            logged, pool = shared.jobs[job_of(name)], pools[where[name] if sign > 0 else where.pop(name)]
            for key in ((each.name, pool, resource) for each in shared.path(logged.queue) for resource in logged.asks):
                held[key] += sign * logged.asks[key[2]]
                assert held[key] <= limits.get(key, 999), key
