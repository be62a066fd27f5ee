"""Whatever a parser is given, it gives a result or an input error. `PUMICE_FUZZ=50` tries fifty times as much."""

import asyncio
import copy
import json
import os
import random
from contextlib import suppress

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pumice.api.errors import FieldError, InputError
from pumice.api.kinds import NODE
from pumice.api.load import LoadSource
from pumice.api.manifests import parse_documents, read_manifests
from pumice.api.nesting import MAX_DEPTH, nests_deeply, pruned
from pumice.api.quantity import millis, spell
from pumice.api.schedules import read_schedule
from pumice.api.times import format_time, parse_duration, parse_time
from pumice.live.kube.auth import Credentials, CredentialsError
from pumice.live.kube.client import ApiError, Client
from pumice.live.kube.kubeconfig import Endpoint, Server, User, find_endpoint
from pumice.live.metrics.node_usage import LoadPoller
from pumice.policy import load_policy
from tests.support import claims, devices
from tests.support.caps import capped
from tests.support.cli import run
from tests.support.configs import kube, volcano
from tests.support.extender import extender
from tests.support.manifests import node, pod, priority_class
from tests.support.mutations import TEXTS, fault_of, mutate, samples

EFFORT = int(os.environ.get("PUMICE_FUZZ", "1"))
MARKS = [*"-:,;[]{}\"'\\#&*!|>%@`?=/.\t\n\r ", "---\n", "<<: ", "&a ", "*a", "!!int ", "\ufeff", "\u2028", "\\ud800"]
SCRAPS = st.sampled_from(MARKS) | st.sampled_from(TEXTS) | st.text(max_size=3) | st.integers().map(str)
SEEDS = st.integers(0, 2**32)


def fuzz(examples, **strategies):
    chosen = settings(
        max_examples=examples * EFFORT, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )
    return lambda test: chosen(given(**strategies)(test))


@st.composite
def edited(draw, *sound):
    """One of these, with a few stretches cut out or replaced."""
    text = draw(st.sampled_from(sound))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(SCRAPS) + text[start + draw(st.integers(0, 4)) :]
    return text


def mutated(value, seed):
    chance, holder = random.Random(seed), [copy.deepcopy(value)]
    mutate(holder, chance)
    return holder[0] if holder else None


def is_clean(done):
    return done.status == 0 or (done.status == 2 and "error: " in done.stderr)


@fuzz(150, text=edited("1", "500m", "1.5Gi", "-1e3", ".5E+2", "8Ei"))
def test_quantities(text):
    with capped(), suppress(FieldError):
        amount = millis(text)
        assert abs(amount) < 2**63 * 1000
        assert millis(spell("cpu", amount)) == amount


@fuzz(
    150,
    duration=edited("90s", "1h30m", "-1.5µs", "0"),
    time=edited("2026-01-02T15:04:05Z", "9999-12-31T20:00:00-01:00"),
)
def test_durations_and_times(duration, time):
    with capped(), suppress(FieldError):
        assert abs(parse_duration(duration)) <= 2**63 / 10**9
    with capped(), suppress(FieldError):
        assert parse_time(format_time(parse_time(time))) == parse_time(time) // 1


@fuzz(
    100,
    text=edited("*/5 * * * *", "0 2 29 feb mon-fri", "1,2-30/4 ? 1-31 * 0", "@daily", "@every 1h"),
    zone=st.sampled_from([None, "Europe/Paris"]) | edited("Europe/Paris"),
)
def test_schedules(text, zone):
    with capped(), suppress(FieldError):
        schedule, since, now = read_schedule(text, zone), 1.76e9, 1.77e9
        assert since < (schedule.latest(since, now) or now) <= now < (schedule.following(since, now) or 2e9)


OBJECTS = [node("n1"), pod("p", labels={"a": "b"}, annotations={"note": "one\ntwo\n"})]
LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
MERGING = (
    "apiVersion: v1\nkind: Node\nx: &x {name: n1, labels: {? a : !!str b}}\nmetadata:\n  <<: [*x]\n  y: >-\n   z\n"
)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "file"


@fuzz(
    300,
    text=edited(yaml.safe_dump_all(OBJECTS), yaml.safe_dump(LIST), json.dumps(LIST, indent=1), MERGING),
    encoding=st.sampled_from(["utf-8", "utf-8", "utf-8", "utf-16", "latin-1"]),
)
def test_yaml_and_json(file, text, encoding):
    file.write_bytes(text.encode(encoding, "replace"))
    try:
        with capped():
            read_manifests([str(file)])
    except InputError as error:
        problems = error.problems
    else:
        problems = ()
    assert all(problem.file == str(file) and problem.message for problem in problems)


@fuzz(50, keys=st.lists(st.text('[]{}"\\a', max_size=3), min_size=1, max_size=5), depth=st.integers(90, 260))
def test_depth_is_told_from_brackets_in_text(keys, depth):
    value = []
    for level in range(depth - 1):
        value = {keys[level % len(keys)]: value, "other": keys[0]}
    text = json.dumps(value).encode()

    assert nests_deeply(text) == nests_deeply(pruned(text)) == (depth > MAX_DEPTH)
    assert json.loads(pruned(text))["other"] == keys[0]


@pytest.mark.parametrize("key", ["tiers", "profiles", "partitions"])
@fuzz(100, pick=SEEDS, seed=SEEDS)
def test_configurations(key, pick, seed):
    sound = random.Random(pick).choice([each for _, configs in samples() for each in configs if key in each])
    with capped(), suppress(InputError):
        load_policy(parse_documents(json.dumps(mutated(sound, seed)), "config", configuration=True))


KUBECONFIG = {
    "current-context": "c",
    "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "n"}}],
    "clusters": [{"name": "c", "cluster": {"server": "https://[::1]:1/a", "proxy-url": "http://u:p@localhost:1"}}],
    "users": [{"name": "u", "user": {"token": "t", "as": "a", "as-groups": ["g"], "client-key-data": "aGk="}}],
}


@fuzz(100, text=edited(yaml.safe_dump(KUBECONFIG)) | SEEDS.map(lambda seed: json.dumps(mutated(KUBECONFIG, seed))))
def test_kubeconfigs(file, text):
    """Nothing is connected to."""
    file.write_text(text.replace("server:", "insecure-skip-tls-verify: true\n    server:"))
    with suppress(InputError, CredentialsError), pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", os.devnull)  # the system's authorities take long to load
        asyncio.run(Credentials(find_endpoint(str(file))).current())


@fuzz(
    30,
    text=edited(
        'device.attributes["gpu.example.com"].model == "a" && device.driver.matches(r"^g\\w+")',
        "device.capacity['gpu.example.com'].memory.compareTo(quantity('1Gi')) >= 0",
        "cel.bind(v, semver('1.2.3-a', true), v.isLessThan(v) || [1].all(x, x > v.major()))",
    ),
    label=edited("rack:a", "example.com/pool: b"),
)
def test_selectors(text, label):
    objects = [claims.GPU_CLASS, *claims.gpu_node("n1", 2), claims.claim("c", 1, text), pod("p", **claims.using("c"))]
    with capped():
        assert is_clean(run("explain", objects=objects))
        assert run("explain", "--node-selector", label, objects=[node("n1")]).status in (0, 2)


MIG = {"mode": "mig", "migProfiles": [{"name": "1g", "memoryMB": 4000, "placements": [{"start": 0, "size": 1}]}]}
REGISTERED = {
    "vgpu": (
        [devices.vgpu_node("n", 8000, 8000)],
        devices.vgpu(1000),
        devices.VGPU_CARDS,
        "n-0[small-1],NVIDIA,1000,10:;",
    ),
    "hami": ([devices.hami_node("n", 8000, MIG)], devices.hami(1000), devices.HAMI_CARDS, "n-0,NVIDIA,1000,10:;"),
    "ascend": (
        [devices.ascend_node("n", 2, networks=(0, 1))],
        devices.ascend(3072),
        "hami.io/Ascend310P-devices-allocated",
        "n-0,Ascend310P,3072,0:;",
    ),
    "gpushare": ([devices.gpushare_node("n", 2, 8000)], {"volcano.sh/gpu-memory": 10}, "volcano.sh/gpu-index", "0,1"),
    "mindcluster": (devices.mindcluster_node("n", 2), {devices.NPU_CORES: 2}, "huawei.com/npu-core", "0-vir02"),
}


@pytest.mark.parametrize("protocol", REGISTERED)
@fuzz(15, data=st.data())
def test_device_annotations(protocol, data):
    objects, ask, key, ledger = copy.deepcopy(REGISTERED[protocol])
    for texts in (each.get("data") or each["metadata"].get("annotations", {}) for each in objects):
        texts |= {name: data.draw(st.just(text) | edited(text)) for name, text in texts.items()}
    labels = {"ring-controller.atlas": "ascend-310P"}
    objects += [devices.tenant("old", "n", data.draw(edited(ledger)), ask, key=key, labels=labels)]
    objects += [devices.device_pod("new", ask, labels=labels)]
    with capped():
        assert run(data.draw(st.sampled_from(["simulate", "explain", "devices"])), objects=objects).status == 0


async def answering(reply, use):
    """Calls `use` with a client of a server on loopback, which answers anything with these bytes."""

    async def answer(reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(reply)
            await writer.drain()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SSL_CERT_FILE", os.devnull)
            async with asyncio.timeout(30), Client(Endpoint(Server(address), User(), "default", "test")) as client:
                return await use(client)


def http(body, status="200 OK"):
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(body.encode())}\r\n\r\n{body}"


def bodies(*sound):
    whole = edited(*map(json.dumps, sound)) | st.builds(mutated, st.sampled_from(sound), SEEDS).map(json.dumps)
    return whole.map("{}\n".format)


STATUS = {"kind": "Status", "code": 409, "message": "it has changed"}
CHUNKED = (
    "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 429 Slow\r\nRetry-After: 0\r\n"
    "Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"
)
PAGE = {"metadata": {"resourceVersion": "1", "continue": "a"}, "items": [node("n1")]}


@fuzz(
    60,
    reply=edited(http("{}"), CHUNKED)
    | st.builds(http, bodies(STATUS), st.just("409 Conflict"))
    | bodies(PAGE, {"type": "ADDED", "object": node("n1")}).map(http),
    encoding=st.sampled_from(["utf-8", "latin-1"]),
)
def test_replies_of_the_api_server(reply, encoding):
    async def call_each_way(client):
        client.request = client.attempt  # with no waiting to try again
        with suppress(ApiError):
            await client.attempt("POST", "/api/v1/pods", b"")
        with suppress(ApiError):
            await anext(client.pages(NODE, "", {}))
        with suppress(ApiError):
            [batch async for batch in client.watch(NODE, "", {}, "1")]

    asyncio.run(answering(reply.encode(encoding, "replace"), call_each_way))


VECTOR = {"data": {"result": [{"metric": {"instance": "n1:9100"}, "value": [1.5, "0.5"]}], "more": []}}
ADAPTED = {"items": [{"describedObject": {"name": "n1"}, "timestamp": "9999-01-01T00:00:00Z", "value": "500m"}]}


@pytest.mark.parametrize("sound", [VECTOR, ADAPTED], ids=["Prometheus", "its adapter"])
@fuzz(40, data=st.data())
def test_replies_about_load(sound, data):
    measurements = []

    class Engine:
        measured = measurements.append

    async def poll(client):
        Engine.load_source = LoadSource(client.endpoint.server.server if sound is VECTOR else "", (60,))
        poller = LoadPoller(client, Engine.measured)
        return await poller._poll(poller.informed(Engine).load_source)

    problem = asyncio.run(answering(http(data.draw(bodies(sound))).encode(), poll))

    assert problem or measurements
    assert all(0 <= part <= 1 for each in measurements for load in each.by_node.values() for part in load)


VERDICTS = {
    "filter": {"nodenames": ["n1"], "failedNodes": {"n2": "no"}, "failedAndUnresolvableNodes": {}, "error": ""},
    "prioritize": [{"host": "n1", "score": 1}, {"host": "n2", "score": 2}],
    "preempt": {"nodeNameToMetaVictims": {"n1": {"pods": [{"uid": "low"}], "numPDBViolations": 0}}},
}
VOLCANO_VERDICTS = {
    "predicate": {"status": "no", "code": 2},
    "prioritize": {"nodeScore": {"n1": 1.5, "n2": 2}, "errorMessage": ""},
    "preemptable": {"status": 1, "victims": [{"UID": "low"}]},
}


@pytest.mark.parametrize("verdicts", [VERDICTS, VOLCANO_VERDICTS], ids=["kube-scheduler's", "Volcano's"])
@fuzz(15, data=st.data())
def test_replies_of_extenders(verdicts, data):
    verb = data.draw(st.sampled_from(list(verdicts)))
    body = data.draw(bodies(verdicts[verb])).encode()
    low = pod("low", 3, nodeName="n1")
    low["metadata"]["uid"] = "low"
    objects = [node("n1"), node("n2", 2), priority_class("high", 9), low, pod("small")]
    with extender(**{verb: lambda _: body}) as server:
        arguments = {"extender.urlPrefix": server.url, f"extender.{verb}Verb": verb}
        config = kube(extenders=[server.config | {"nodeCacheCapable": True}])
        if verdicts is VOLCANO_VERDICTS:
            entry = {"name": "extender", "arguments": arguments}
            config = volcano("priority", "predicates", entry, actions="allocate, preempt")
        objects.append(pod("large", 3, priorityClassName="high"))
        assert run("simulate", "--call-extenders", "--until", "2s", objects=objects, config=config).status == 0


@fuzz(120, seed=SEEDS)
def test_whole_inputs(seed):
    if fault := fault_of(seed):
        raise fault
