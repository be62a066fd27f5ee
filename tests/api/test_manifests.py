import io
import json

import pytest
import yaml

from pumice.api.errors import InputError
from pumice.api.manifests import read_manifests

POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
  - name: main
    image: web:1
    resources:
      requests:
        cpu: 500m
"""


def node(name, **fields):
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, **fields}


def listed(*items):
    return {"apiVersion": "v1", "items": list(items), "kind": "List"}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text):
        (tmp_path / "in").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_manifests(["in"])

    return read


@pytest.fixture
def errors(read):
    def errors(text):
        with pytest.raises(InputError) as caught:
            read(text)
        return [str(problem) for problem in caught.value.problems]

    return errors


TWO = [node("a"), node("b")]
BARE = [{"metadata": {"name": name}} for name in "ab"]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(yaml.safe_dump_all(TWO), id="several documents"),
        pytest.param(yaml.safe_dump(listed(*TWO)), id="a List"),
        pytest.param(json.dumps(listed(listed(TWO[0]), TWO[1], {"kind": "List", "items": None})), id="Lists in a List"),
        pytest.param(json.dumps({"apiVersion": "v1", "kind": "NodeList", "items": BARE}), id="a typed list"),
        pytest.param("".join(map(json.dumps, TWO)), id="JSON end to end"),
        pytest.param("\n".join(map(json.dumps, TWO)) + "\n", id="JSON lines"),
        pytest.param("\n---\n".join(map(json.dumps, TWO)), id="JSON between separators"),
        pytest.param(yaml.safe_dump_all(TWO, default_flow_style=True), id="flow style"),
        pytest.param(yaml.safe_dump_all(TWO).replace("\n", "\r\n").encode("utf-16"), id="from PowerShell"),
        pytest.param(json.dumps(listed(*TWO), indent="\t").encode("utf-8-sig"), id="a byte order mark"),
    ],
)
def test_ways_to_write_two_nodes(read, text):
    assert [json.loads(obj.raw) for obj in read(text).objects] == TWO


def test_folders_are_read_in_name_order_and_then_standard_input(tmp_path, monkeypatch):
    for path in ("c.yml", "b/z.json", "a.yaml", "notes.txt", ".git/x.yaml"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(json.dumps(node(path[0])))
    (tmp_path / "b/up").symlink_to(tmp_path)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(POD.encode())))

    assert [obj.name for obj in read_manifests([str(tmp_path), "-"]).objects] == ["a", "b", "c", "web"]


def test_other_kinds_are_counted_without_a_warning(read):
    others = [("v1", "ServiceAccount"), ("serving.knative.dev/v1", "Service"), ("example.com/v1", "AllowList")]

    manifests = read(yaml.safe_dump_all({"apiVersion": version, "kind": kind} for version, kind in others))

    assert (manifests.skipped, manifests.warnings) == ({"ServiceAccount": 1, "Service": 1, "AllowList": 1}, [])


@pytest.mark.parametrize("dump", [yaml.safe_dump, lambda value: json.dumps(value, indent=1)], ids=["YAML", "JSON"])
def test_an_error_in_a_list_has_its_line(errors, dump):
    text = dump(listed(node("a"), node("b", status={"capacity": {"cpu": "1", "nvidia.com/gpu": "lots"}})))
    line = text[: text.index("lots")].count("\n") + 1

    assert errors(text) == [
        f"in:{line}: Node b: status.capacity[nvidia.com/gpu]: expected a quantity such as 2, 500m or 4Gi, got 'lots'"
    ]


def test_all_errors_come_together(errors):
    labelled = POD.replace("name: web", "name: web\n  labels: {gpu: yes}")
    old = "apiVersion: scheduling.k8s.io/v1beta1\nkind: PriorityClass\nmetadata: {name: high}\n"

    assert errors("---\n".join([labelled, "a:\n\tb: 1\n", old, "hello\n", "apiVersion: v1\n"])) == [
        "in:5: Pod default/web: metadata.labels[gpu]: expected a string, got true: put it in quotes"
        " (YAML reads y, n, yes, no, on and off as booleans)",
        "in:15: is indented with a tab: YAML allows only spaces",
        "in:17: PriorityClass high: apiVersion: 'scheduling.k8s.io/v1beta1' is not served for PriorityClass:"
        " use scheduling.k8s.io/v1",
        "in:21: expected an object with apiVersion and kind, got 'hello'",
        "in:23: kind: is required: expected a kind such as Pod or Node",
    ]


def test_each_missing_file_is_told(tmp_path):
    with pytest.raises(InputError, match=r"one: cannot be read: no such file.*\n.*two: cannot be read"):
        read_manifests([str(tmp_path / "one"), str(tmp_path / "two")])


@pytest.mark.parametrize(
    ("right", "wrong", "meant"),
    [
        ("spec:\n", "spec:\n  nodeSelecter: {a: b}\n", "nodeSelector"),
        ("spec:\n", "spec:\n  nodeAffinity: {}\n", "affinity.nodeAffinity"),
        ("requests", "request", "requests"),
        ("name: web", "name: web\n  lables: {}", "labels"),
        ("name: web", "name: web\n  annotations: {sim.pumice/runfor: 1m}", "sim.pumice/run-for"),
        ("requests:\n        cpu: 500m", "limits: {nvida.com/gpu: 1}", "nvidia.com/gpu"),
        ("kind: Pod", "kind: pod", "Pod"),
    ],
)
def test_a_slip_is_told_once_with_the_real_name(read, right, wrong, meant):
    (warning,) = read("---\n".join([POD.replace(right, wrong)] * 3)).warnings

    assert warning.message.endswith(f"did you mean {meant}? (and in 2 more)")


@pytest.mark.parametrize(
    ("right", "wrong", "meant"),
    [
        ("cpu: 500m", "memory: 512m", "512Mi"),
        ("spec:", "  annotations: {scheduling.volcano.sh/group-name: g}\nspec:", "scheduling.k8s.io/group-name"),
    ],
)
def test_what_is_valid_but_hardly_meant_gets_a_warning(read, right, wrong, meant):
    (warning,) = read(POD.replace(right, wrong)).warnings

    assert warning.message.endswith(f"did you mean {meant}?")


def test_closed_standard_input_is_bad_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", None)

    with pytest.raises(InputError, match="<stdin>: cannot be read: it is closed"):
        read_manifests(["-"])


def test_real_names_that_are_not_read_get_no_warning(read):
    text = POD + "      limits: {nvidia.com/gpumem: 1, nvidia.com/vgpu: 1}\n    tty: true\n  dnsPolicy: Default\n"

    assert read(text).warnings == []


def test_generated_names_differ_and_repeat(read):
    text = "---\n".join([POD.replace("name: web", "generateName: web-")] * 2)

    first, again = ([obj.name for obj in read(text).objects] for _ in range(2))

    assert first == again
    assert len(set(first)) == 2


def test_a_later_problem_finds_its_own_document(read):
    manifests = read(f"{POD}---\n{POD}")

    assert [manifests.problem(obj, "metadata.name", "no").line for obj in manifests.objects] == [4, 16]


def test_names_cannot_command_the_terminal(errors):
    told = errors(json.dumps(node("a\x1b[2J", status={"capacity": {"b\x1b": "x"}})))

    assert all(line.isprintable() for line in told)


def wrong_values(value):
    """`value` with each of its parts, in turn, replaced by something of another shape."""
    yield from (None, "x", -1, 1.5, True, [], [None], {}, {"a": None})
    if isinstance(value, dict):
        yield from (value | {key: wrong} for key in value for wrong in wrong_values(value[key]))
    elif isinstance(value, list):
        yield from ([wrong] for wrong in wrong_values(value[0]))


SAMPLES = """
apiVersion: v1
kind: Pod
metadata: {name: p, labels: {a: b}, annotations: {a: b}, ownerReferences: [{name: a}]}
spec:
  hostNetwork: true
  resources: {limits: {cpu: 2}}
  containers: [{name: a, image: a, ports: [{containerPort: 1}], resources: {limits: {cpu: 1}}}]
  tolerations: [{operator: Exists}]
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: a, labelSelector: {}, matchLabelKeys: [a]}]
status: {phase: Running}
---
{apiVersion: v1, kind: Node, metadata: {name: a}, status: {capacity: {cpu: 1}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: a, labels: {a: b}}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: a}, spec: {limits: [{type: Container, max: {cpu: 1}}]}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: a}, value: 1}
---
{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: a}, spec: {minResources: {cpu: 1}}}
---
{apiVersion: v1, kind: NodeList, items: [{metadata: {generateName: a}}]}
"""


@pytest.mark.parametrize("sample", list(yaml.safe_load_all(SAMPLES)), ids=lambda sample: sample["kind"])
def test_any_wrong_shape_is_an_input_error_with_a_line(errors, sample):
    told = errors("\n".join(map(json.dumps, [sample, *wrong_values(sample)])))

    assert all(line.split(":")[1].isdigit() and not line.startswith("in:1:") for line in told)
