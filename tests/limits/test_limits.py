"""Past each limit of docs/limits.md the refusal is clear, and comes within a cap on memory and CPU time."""

import json

import pytest
import yaml

from tests.support.caps import capped
from tests.support.claims import GPU_CLASS, claim, gpu_node, using
from tests.support.cli import explain, run, simulate
from tests.support.devices import device_config, device_pod, hami, hami_node, vgpu, vgpu_node
from tests.support.manifests import PREFERRED, container, manifest, member, node, pod, pod_group
from tests.support.topology import hyper_node

BILLION = 10**9
SLOW_IN_PYTHON = "^(a+)+$"
YUNIKORN = "partitions: [{name: default, placementrules: [%s], queues: [{name: root, submitacl: '*'}]}]"
BY_NAMESPACE = YUNIKORN % "{name: tag, value: namespace, create: true}"


def template(containers=1, **metadata):
    spec = {"restartPolicy": "Never", "containers": [container(f"c{index}") for index in range(containers)]}
    return {"metadata": {"labels": {"app": "w"}, **metadata}, "spec": spec}


def job(replicas=1, *, tasks=1, task=None, name="j", **spec):
    listed = [{"name": f"t{i}", "replicas": replicas, "template": template()} | (task or {}) for i in range(tasks)]
    return manifest("batch.volcano.sh/v1alpha1", "Job", name, spec={"tasks": listed, **spec})


def replicated(kind, replicas, name="w", **metadata):
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "w"}}, "template": template(**metadata)}
    spec["template"]["spec"]["restartPolicy"] = "Always"
    return manifest("apps/v1", kind, name, spec=spec)


def batch_job(**spec):
    return manifest("batch/v1", "Job", "b", spec={"template": template(), **spec})


def dumped(obj):
    return obj | {"metadata": obj["metadata"] | {"uid": "u1"}}


def driver(name, members):
    groups = json.dumps([{"name": "g", "minMember": members, "minResource": {"cpu": "1"}}])
    return pod(name, labels={"applicationId": name[-2:]}, annotations={"yunikorn.apache.org/task-groups": groups})


def matching(pattern):
    return hyper_node("rack", 1, selectors=[{"regexMatch": {"pattern": pattern}}])


def bomb(levels, indent=""):
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x, x]"]
    lines += [f"a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * 10)}]" for level in range(levels)]
    return "".join(f"{indent}{line}\n" for line in ["apiVersion: example.com/v1", "kind: Other", *lines])


def refusal(*arguments, **given):
    with capped():
        done = run(*arguments, **given)
    assert done.status == 2, done.stderr
    return done.stderr


TOO_MUCH = {
    "a Job": ([job(BILLION)], "spec.tasks: expected 150000 replicas at most"),
    "partitions": (
        [job(BILLION, task={"partitionPolicy": {"totalPartitions": BILLION, "partitionSize": 1}})],
        "150000 replicas at most",
    ),
    "tasks": ([job(tasks=257)], "spec.tasks: expected 256 at most"),
    "containers": ([job(task={"template": template(65)})], "template.spec.containers: expected 64 at most"),
    "a TF_CONFIG in each pod": ([job(20_000, plugins={"tensorflow": []})], "2,048 MiB at most"),
    "a heavy template": ([replicated("Deployment", 100_000, annotations={"a": "x" * 10**5})], "2,048 MiB at most"),
    **{
        f"a {kind}{origin}": ([given(replicated(kind, BILLION))], f"{kind} default/w: spec.replicas: expected 150000")
        for kind in ("Deployment", "ReplicaSet", "StatefulSet")
        for origin, given in (("", dict), (" from a cluster", dumped))
    },
    "parallelism": ([dumped(batch_job(parallelism=BILLION))], "spec.parallelism: expected 150000 at most"),
    "completions": ([batch_job(completions=BILLION)], "spec.completions: expected 10,000,000 pods at most"),
    "indexes": ([batch_job(completions=10**6, completionMode="Indexed")], "spec.completions: expected 150000"),
    "many workloads": ([job(150_000, name=f"j{i}") for i in range(67)], "10,000,000 pods at most from all workloads"),
    "a minimum": ([pod_group("g", 2**31)], "spec.minMember: expected a whole number from 0 to 2147483647"),
    "an exponent": ([pod("p", cpu="1e999999999")], "requests[cpu]: expected a quantity"),
    "a long quantity": ([pod("p", cpu="9" * 10**6)], "requests[cpu]: expected a quantity"),
    "a duration": ([pod("p", annotations={"sim.pumice/run-for": "9999999999h"})], "under 292 years"),
    "a key full of dots": ([dumped(pod("p", labels={"a." * 100_000: 1}))], "expected a string"),
    "a long pattern": ([matching("a" * 100_001)], "it has over 100,000 characters"),
    "repeats of repeats": ([matching("((a{999}){999}){999}")], "invalid repetition size"),
    "a pattern that compiles large": ([matching(r"\pL{999}" * 20)], "pattern too large"),
}


@pytest.mark.parametrize("command", ["simulate", "validate"])
@pytest.mark.parametrize("case", TOO_MUCH)
def test_an_object_that_asks_too_much_is_refused(command, case):
    objects, told = TOO_MUCH[case]

    assert told in refusal(command, objects=[node("n1"), *objects])


@pytest.mark.parametrize(
    ("obj", "told"),
    [
        (manifest("v1", "Pod", "p"), "spec: is required"),
        (pod("p", affinity={"nodeAffinity": {PREFERRED: [{"weight": 2**63, "preference": {}}]}}), "to 2147483647"),
        (claim("c", -1), "count: expected a whole number, 0 or more"),
        (manifest("v1", "LimitRange", "l", spec={"limits": [{"type": "Pod", "max": {"cpu": "."}}]}), "max[cpu]"),
        (manifest("node.k8s.io/v1", "RuntimeClass", "r", overhead={"podFixed": {"cpu": "."}}), "podFixed[cpu]"),
    ],
    ids=["no spec", "a weight", "ResourceClaim", "LimitRange", "RuntimeClass"],
)
def test_a_uid_does_not_excuse_what_no_cluster_could_hold(obj, told):
    assert told in refusal("simulate", objects=[node("n1"), dumped(obj)])


def test_a_million_pods_from_workloads_are_within_the_limits():
    assert run("validate", objects=[job(125_000, name=f"j{index}") for index in range(8)]).status == 0


TEXTS = {
    "aliases": (bomb(30), "aliases expand"),
    "aliases in many documents": ("---\n".join([bomb(4)] * 3000), "aliases expand"),
    "aliases in many items": ("kind: List\nitems:\n" + f"-{bomb(4, '  ')[1:]}" * 3000, "aliases expand"),
    "YAML's brackets": ("a: " + "[" * 100_000, "nested more than 100 levels"),
    "YAML's dashes": ("- " * 100_000, "nested more than 100 levels"),
    "JSON": ("[" * 100_000 + "]" * 100_000, "nested more than 100 levels"),
    "JSON with empty siblings": ('{"a": [], "b": ' * 101 + "0" + "}" * 101, "nested more than 100 levels"),
    "JSON with brackets in its keys": ('{"\\"]": ' * 101 + "0" + "}" * 101, "nested more than 100 levels"),
}


@pytest.mark.parametrize("flag", ["-f", "--config"])
@pytest.mark.parametrize("case", TEXTS)
def test_text_that_expands_or_nests_too_far_is_refused(flag, case):
    text, told = TEXTS[case]

    assert told in refusal("validate", flag, "-", stdin=text, objects=[])


def test_a_hundred_levels_and_a_shared_template_are_read():
    deep = json.dumps(node("n1"))[:-1] + ', "x": ' + '{"[": ' * 99 + "0" + "}" * 100
    spec = pod("p")["spec"]
    shared = yaml.safe_dump({"kind": "List", "items": [pod(f"p{i}") | {"spec": spec} for i in range(500)]})

    assert "*id001" in shared
    assert [run("validate", "-f", "-", stdin=text).status for text in (deep, shared)] == [0, 0]


@pytest.mark.parametrize(("flag", "mib"), [("-f", 16 * 1024), ("--config", 64)])
def test_a_file_past_the_limit_is_refused_unread(tmp_path, flag, mib):
    with (tmp_path / "huge").open("wb") as file:
        file.write(b"# a comment\n")
        file.truncate(mib * 2**20 + 1)  # a hole, which takes no room

    assert f"huge: is larger than the limit of {mib:,} MiB" in refusal("validate", flag, tmp_path / "huge", objects=[])


def test_a_stream_past_the_limit_or_of_no_text_is_refused():
    assert "larger than the limit" in refusal("validate", "--config", "-", stdin=b"#" * (2**26 + 1), objects=[])
    assert "is not text" in refusal("validate", "-f", "/dev/zero")


HARMLESS = {
    "a pattern in a HyperNode": ([matching(SLOW_IN_PYTHON), node("a" * 60 + "b", cpu=0)], None),
    "a pattern in a placement rule": (
        [pod("p", cpu=99, annotations={"yunikorn.apache.org/user.info": json.dumps({"user": "a" * 9999 + "b"})})],
        YUNIKORN % f"{{name: user, create: true, filter: {{type: deny, users: ['{SLOW_IN_PYTHON}']}}}}",
    ),
    "a Job from a cluster": ([dumped(job(BILLION))], None),
    "a malformed template": ([dumped(job(task={"template": {"spec": {"containers": 1}}})), pod("p", 99)], None),
    "a minimum": ([pod_group("g", BILLION, minTaskMember={"a": BILLION}), member("g", "p")], None),
    "subgroups": (
        [pod_group("g", 1, subGroupPolicy=[{"name": "s", "minSubGroups": BILLION}]), member("g", "p")],
        None,
    ),
    "a task group": ([driver("p1", BILLION)], BY_NAMESPACE),
    "the largest quantity": ([pod("p", cpu="1e999", memory="1e999")], None),
    "cards that a pod asks for": ([hami_node("h", 9), device_pod("p", hami(1, count=BILLION))], None),
    "cards that a node reports": (
        [node("g", cpu=0, resources={"volcano.sh/gpu-number": BILLION, "volcano.sh/gpu-memory": BILLION})],
        None,
    ),
    "a list of cards": (
        [
            vgpu_node("v", 9),
            device_pod("p", vgpu(1), nodeName="v", annotations={"volcano.sh/vgpu-ids-new": "[" * 200_000 + "],N,1,1:"}),
        ],
        None,
    ),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_what_a_cluster_would_take_holds_up_no_other_pod(case):
    objects, config = HARMLESS[case]
    everything = [node("n1"), *objects, pod("other/web")]

    with capped():
        events = simulate(everything, config=config)["events"]
        explained = run("explain", objects=everything, config=config)

    assert ("Bound", "web") in [(event["type"], event["name"]) for event in events]
    assert explained.status == 0, explained.stderr


def repeating(first, form):
    """Each variable holds the last eight times."""
    steps = "".join(f"cel.bind(a{i + 1}, {form.replace('X', f'a{i}')}, " for i in range(10))
    return f"cel.bind(a0, {first}, {steps}a10 == a10" + ")" * 11


@pytest.mark.parametrize(
    ("selector", "is_too_costly"),
    [
        pytest.param(repeating("'a'", "X+X+X+X+X+X+X+X"), True, id="text"),
        pytest.param(repeating("[1]", "X+X+X+X+X+X+X+X"), True, id="a long list"),
        pytest.param(repeating("[1]", "[X,X,X,X,X,X,X,X]"), True, id="lists of lists"),
        pytest.param("['a']" + ".map(a, a+a+a+a+a+a+a+a)" * 10 + " != []", True, id="map"),
        pytest.param("'a'" + ".replace('a', 'aaaaaaaaaaaaaaaa')" * 9 + " != ''", True, id="replace"),
        pytest.param("sets.contains(lists.range(90000), lists.range(90000))", True, id="every pair"),
        pytest.param(f"!'{'a' * 99}b'.matches('{SLOW_IN_PYTHON}')", False, id="a pattern"),
        pytest.param(f"!(device.driver in {['x' * 40] * 220})", False, id="many names"),
        pytest.param("device.attributes.all(d, device.attributes[d].all(k, k + d != ''))", False, id="nested loops"),
        pytest.param("device.driver.replace('-', '.').replace('_', '.').split('.').all(p, p != '')", False, id="words"),
    ],
)
def test_a_selector_that_could_run_away_is_not_evaluated(selector, is_too_costly):
    objects = [GPU_CLASS, *gpu_node("n1", 1), claim("c", 1, selector), pod("p", **using("c"))]

    with capped():
        [explained] = explain(objects)["pods"]

    assert explained["feasible"] == ([] if is_too_costly else ["n1"])
    assert ("cost limit exceeded" in str(explained)) == is_too_costly


def test_members_without_pods_are_limited_in_each_namespace(monkeypatch):
    monkeypatch.setattr("pumice.scheduler.placeholders.MOST_PODS", 100)
    gone, late = driver("a/p1", 61), driver("a/p4", 61)
    gone["metadata"]["annotations"]["sim.pumice/delete-at"] = "5s"
    late["metadata"]["annotations"]["sim.pumice/submit-at"] = "10s"

    result = simulate(
        [node("n1"), gone, driver("a/p2", 61), driver("b/p3", 61), late], config=BY_NAMESPACE, until="20s"
    )

    pods = {each["metadata"]["name"]: each["status"] for each in result["objects"] if each["kind"] == "Pod"}
    assert {name: each["phase"] for name, each in pods.items()} == {"p2": "Failed", "p3": "Pending", "p4": "Pending"}
    assert "over 100 members that have no pod" in pods["p2"]["message"]


@pytest.mark.parametrize(
    ("config_map", "told"),
    [
        (
            device_config(nvidia={"gpuMemoryFactor": "ten"}),
            "data[device-config.yaml]: nvidia.gpuMemoryFactor: expected",
        ),
        (device_config() | {"data": {"device-config.yaml": "a: 1\n\tb: 2"}}, "data[device-config.yaml]: line 2: "),
        (device_config() | {"data": {"volcano-controller.conf": bomb(30)}}, "aliases expand"),
    ],
    ids=["a wrong type", "not YAML", "the controller's"],
)
def test_settings_in_a_config_map_that_cannot_be_read_fail_validation(config_map, told):
    assert told in refusal("validate", objects=[config_map])
    assert run("validate", objects=[device_config(nvidia={"gpuMemoryFactor": 10})]).status == 0
