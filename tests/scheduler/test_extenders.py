import datetime
import ssl
import time
from base64 import b64encode

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from pumice.api.effects import Answer, Bind, Call, MarkWaiting
from tests.support.cli import explain, run, simulate
from tests.support.configs import complaints, kube, policy_of
from tests.support.driver import Driver
from tests.support.extender import choosing, extender, keeping, offered, proposed
from tests.support.manifests import container, gang, node, pod, priority_class

CALL, FPGA = "--call-extenders", "example.test/fpga"
NODES = [node("n1"), node("n2"), node("n3")]
UNCALLED = {"urlPrefix": "http://127.0.0.1:1", "filterVerb": "filter", "nodeCacheCapable": True}
ONLY_FPGA = {"managedResources": [{"name": FPGA, "ignoredByScheduler": True}]}
WANTS_FPGA = {"containers": [container(requests={"cpu": 1, FPGA: 1})]}


def events(objects, *extenders, sort="Bound"):
    result = simulate(objects, CALL, config=kube(extenders=list(extenders)))
    return {each["name"]: each["node"] for each in result["events"] if each["type"] == sort}


def condition(objects, *extenders):
    result = simulate(objects, CALL, config=kube(extenders=list(extenders)))
    [[only]] = [each["status"]["conditions"] for each in result["objects"] if each["kind"] == "Pod"]
    return only["reason"], only["message"]


@pytest.mark.parametrize("by_name", [True, False], ids=["names", "whole nodes"])
def test_it_filters_what_the_plugins_let_through_and_scores_the_rest(by_name):
    scores = [{"host": "n3", "score": 1}, {"Host": "n1", "Score": 10}]
    with extender(filter=lambda asked: keeping(asked, "n2", "n3"), prioritize=lambda _: scores) as server:
        bound = events([*NODES, node("tiny", cpu="1m"), pod("a")], server.config | {"nodeCacheCapable": by_name})

    assert bound == {"a": "n3"}
    asked = [(verb, offered(request)) for verb, request in server.requests]
    assert asked == [("filter", ["n1", "n2", "n3"]), ("prioritize", ["n2", "n3"])]


def test_offline_it_is_not_called_without_the_flag_and_never_binds():
    with extender(filter=lambda asked: keeping(asked, "n2"), bind=lambda _: {}) as server:
        done = run("simulate", "-o", "json", objects=[*NODES, pod("a")], config=kube(extenders=[server.config]))
        assert (done.json()["summary"]["bound"], server.requests) == (1, [])
        assert f"the extender {server.url} was not called" in done.stderr

        assert events([*NODES, pod("a")], server.config) == {"a": "n2"}
    assert [verb for verb, _ in server.requests] == ["filter"]


def test_explain_gives_its_reasons_and_weighted_scores():
    scores = [{"Host": "n2", "Score": 3}]
    with extender(filter=lambda asked: keeping(asked, "n2", "n3"), prioritize=lambda _: scores) as server:
        [said] = explain([*NODES, pod("a")], CALL, config=kube(extenders=[server.config | {"weight": 2}]))["pods"]

    assert (said["nodes"]["n1"]["plugin"], said["nodes"]["n1"]["reasons"]) == ("Extenders", ["not here"])
    assert said["nodes"]["n2"]["scores"]["Extenders"] == 60


def test_it_sees_only_the_pods_that_it_manages_and_may_keep_a_resource_to_itself():
    with extender(filter=lambda asked: keeping(asked, "n3")) as server:
        bound = events([*NODES, pod("a", **WANTS_FPGA), pod("b")], server.config | ONLY_FPGA)

    assert bound == {"a": "n3", "b": "n1"}
    assert [request["Pod"]["metadata"]["name"] for _, request in server.requests] == ["a"]


@pytest.mark.parametrize(("size", "bound"), [(4, 4), (5, 0)])
def test_a_gang_is_placed_whole_on_what_it_allows(size, bound):
    with extender(filter=lambda asked: keeping(asked, "n2")) as server:
        assert list(events([*NODES, *gang("g", size)], server.config).values()) == ["n2"] * bound
    assert len(server.requests) == size


def test_a_pod_that_it_turns_down_waits_and_is_asked_about_again_when_a_node_comes():
    late = node("late") | {"metadata": {"name": "late", "annotations": {"sim.pumice/submit-at": "1m"}}}
    with extender(filter=lambda asked: keeping(asked, "late")) as server:
        assert condition([*NODES, pod("a")], server.config) == ("Unschedulable", "0/3 nodes are available: 3 not here.")
        assert events([*NODES, late, pod("a")], server.config) == {"a": "late"}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        pytest.param(lambda _: time.sleep(0.5), "filter did not answer within 0.2 s", id="hangs"),
        pytest.param(lambda _: 500, "filter answered with status 500", id="errs"),
        pytest.param(lambda _: {"error": "no \x1b[2J"}, r"'no \x1b[2J'", id="reports an error"),
        pytest.param(lambda _: {"NodeNames": ["n9"]}, "it names the node 'n9', which was not offered", id="strays"),
        pytest.param(lambda _: b"<html>", "cannot be understood", id="is no JSON"),
        pytest.param(lambda _: {"NodeNames": 3}, "cannot be understood", id="has the wrong shape"),
    ],
)
def test_a_fault_fails_the_attempt_unless_it_is_ignorable(answer, words):
    with extender(filter=answer) as server:
        config = server.config | {"nodeCacheCapable": True} | ({"httpTimeout": "200ms"} if "0.2 s" in words else {})
        reason, message = condition([*NODES, pod("a")], config)
        assert (reason, message.startswith(f"extender {server.url}: "), words in message) == ("SchedulerError", 1, 1)

        assert events([*NODES, pod("a")], config | {"ignorable": True}) == {"a": "n1"}


@pytest.mark.parametrize(
    "answer", [500, {"Host": "n2"}, [{"Host": "n2", "Score": "high"}], [{"Host": "n9", "Score": 9}]]
)
def test_a_fault_in_scoring_is_passed_over(answer):
    with extender(prioritize=lambda _: answer) as server:
        assert events([*NODES, pod("a")], server.config) == {"a": "n1"}


@pytest.mark.parametrize(("score", "chosen"), [(-(10**12), "n2"), (10**12, "n1")])
def test_a_score_out_of_range_keeps_its_meaning(score, chosen):
    with extender(prioritize=lambda _: [{"Host": "n1", "Score": score}]) as server:
        assert events([*NODES, pod("a")], server.config) == {"a": chosen}


def crowded(*asking):
    residents = [pod(f"on-{name}-{index}", 2, nodeName=name) for name in ("n1", "n2") for index in (0, 1)]
    return [*NODES[:2], priority_class("high", 10), *residents, *(asking or [pod("a", 2, priorityClassName="high")])]


@pytest.mark.parametrize("by_name", [True, False], ids=["UIDs", "whole pods"])
def test_it_chooses_among_the_nodes_for_preemption(by_name):
    with extender(preempt=lambda asked: choosing({"n2": proposed(asked)["n2"]})) as server:
        config = server.config | {"nodeCacheCapable": by_name}
        assert events(crowded(), config, sort="Evicted") == {"on-n2-1": "n2"}
        assert [proposed(request).keys() for _, request in server.requests] == [{"n1", "n2"}]

        [said] = explain(crowded(), CALL, config=kube(extenders=[config]))["pods"]
    assert said["preemption"] == {"node": "n2", "victims": ["default/on-n2-1"]}


def with_uids(objects):
    for each in objects:
        if "nodeName" in each.get("spec", {}):
            each["metadata"]["uid"] = each["metadata"]["name"]
    return objects


@pytest.mark.parametrize(
    ("victims", "evicted"),
    [
        pytest.param({"n2": ["on-n2-0"]}, {"on-n2-0"}, id="another victim"),
        pytest.param({"n2": ["on-n2-0", "on-n2-1"]}, {"on-n2-0", "on-n2-1"}, id="more victims"),
        pytest.param({}, set(), id="no node"),
        pytest.param({"n2": ["on-n1-0"]}, set(), id="a pod of another node"),
        pytest.param({"n2": ["important"]}, set(), id="a pod that may not be taken"),
        pytest.param({"n2": ["empty"]}, set(), id="victims that make no room"),
    ],
)
def test_its_victims_go_if_they_may_and_if_that_makes_room(victims, evicted):
    others = [pod("important", 0, nodeName="n2", priority=99), pod("empty", 0, nodeName="n2")]
    with extender(preempt=lambda _: choosing(victims)) as server:
        assert events(with_uids([*crowded(), *others]), server.config, sort="Evicted").keys() == evicted


def test_a_gang_preempts_with_its_consent():
    group, *members = gang("g", 2, 2, priorityClassName="high")
    group["spec"]["priorityClassName"] = "high"
    with extender(preempt=lambda asked: choosing(proposed(asked))) as server:
        assert events(crowded(group, *members), server.config).keys() == {"g-0", "g-1"}
    assert len(server.requests) == 2


def test_a_pod_preempts_elsewhere_when_the_only_free_node_is_turned_down():
    with extender(filter=lambda asked: keeping(asked, "n1", "n2")) as server:
        assert events([*crowded(), node("n3")], server.config) == {"a": "n1"}


def driver_with(config, *manifests):
    return Driver(*NODES, *manifests, policy=policy_of(kube(extenders=[config])))


def effects_of(driver, sort):
    effects = []
    for _ in range(5):
        effects += driver.engine.run(driver.now, 100)
    assert not driver.engine.busy
    return [each for each in effects if isinstance(each, sort)]


def test_a_slow_one_delays_only_its_pods_which_it_is_asked_about_one_at_a_time():
    driver = driver_with(UNCALLED | ONLY_FPGA, pod("a", **WANTS_FPGA), pod("b", **WANTS_FPGA), pod("c"))
    bind, call = effects_of(driver, Bind | Call)
    assert (bind.pod.name, call.pod.name) == ("c", "a")

    driver.engine.answered(call, Answer(b'{"NodeNames": ["n3"]}'))
    bind, call = effects_of(driver, Bind | Call)
    assert (bind.pod.name, bind.node, call.pod.name) == ("a", "n3", "b")


def test_after_a_fault_it_is_asked_again_with_backoff():
    driver, pauses = driver_with(UNCALLED, pod("a")), []
    for _ in range(3):
        [call] = effects_of(driver, Call)
        driver.engine.answered(call, Answer(error="down"))
        assert [mark.reason for mark in effects_of(driver, MarkWaiting | Call)] == ["SchedulerError"]
        pauses.append(driver.engine.next_wake - driver.now)
        driver.now = driver.engine.next_wake

    assert pauses == [1, 2, 4]


@pytest.mark.parametrize("gone", [("Pod", "a"), ("Node", "n3")], ids=["pod", "node"])
def test_an_answer_about_what_has_gone_binds_nothing(gone):
    driver = driver_with(UNCALLED, pod("a"))
    [call] = effects_of(driver, Call)
    driver.delete(*gone)
    driver.engine.answered(call, Answer(b'{"NodeNames": ["n3"]}'))

    assert effects_of(driver, Bind) == []


def test_tls_checks_the_server_and_shows_a_client_certificate(tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=extender")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("extender.test")]), critical=False)
    certificate, secret = tmp_path / "tls.crt", tmp_path / "tls.key"
    certificate.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))
    secret.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, secret)
    context.load_verify_locations(certificate)
    context.verify_mode = ssl.CERT_REQUIRED
    own = {"certFile": str(certificate), "keyFile": str(secret)}
    trust = {"caData": b64encode(certificate.read_bytes()).decode(), "serverName": "extender.test"}

    with extender(context, filter=lambda asked: keeping(asked, "n2")) as server:
        settings = [own | trust, own | {"insecure": True}, trust, own, own | trust | {"serverName": "other.test"}]
        outcomes = [events([*NODES, pod("a")], server.config | {"tlsConfig": each}) for each in settings]

    assert outcomes == [{"a": "n2"}, {"a": "n2"}, {}, {}, {}]


ERRORS = {
    "urlPrefix: expected a URL": [UNCALLED | {"urlPrefix": "localhost:80"}],
    "urlPrefix: is required": [{"filterVerb": "filter"}],
    "weight: is required with prioritizeVerb": [UNCALLED | {"prioritizeVerb": "score"}],
    "extenders[1].bindVerb: only one extender may bind": [UNCALLED | {"bindVerb": "bind"}] * 2,
    "expected an extended resource": [UNCALLED | {"managedResources": [{"name": "cpu"}]}],
    "repeats 'example.test/fpga'": [UNCALLED | ONLY_FPGA] * 2,
    "httpTimeout: expected a duration": [UNCALLED | {"httpTimeout": "soon"}],
    "caData: expected PEM, encoded in base64": [UNCALLED | {"tlsConfig": {"caData": "-----BEGIN"}}],
    "expected both a certificate and its key": [UNCALLED | {"tlsConfig": {"certFile": "tls.crt"}}],
}


@pytest.mark.parametrize("words", ERRORS)
def test_errors_in_the_configuration(words):
    status, [line] = complaints(kube(extenders=ERRORS[words]))

    assert (status, words in line) == (2, True), line
