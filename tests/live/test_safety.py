"""Whatever is killed, no node is over-committed, no gang stays partly bound and no pod is forgotten.

PUMICE_KILLS=20 runs the long version.
"""

import json
import os
import random
import signal
import time
from collections import Counter, defaultdict

from benchmarks import census
from testbed.proxy import Faults
from tests.support.live import eventually
from tests.support.manifests import GROUP_ANNOTATION, node
from tests.support.observing import await_log, fetch, gang, node_of, placements, pod, scheduled_condition, why_waiting

KILLS = int(os.environ.get("PUMICE_KILLS", "3"))
NODE_CPUS = 4
BINDINGS = "create", "pods/binding"
BAD_WEATHER = Faults(
    throttle=0.05,
    server_error=0.05,
    late_error=0.1,
    lost_reply=0.1,
    cut_watch=0.03,
    delay=0.15,
    watch_lag=0.1,
    only=lambda call: call.resource != "leases",
)


def add_work(cluster, rng, wave):
    """More nodes, and more gangs than they have room for."""
    cluster.create(*(node(f"n{wave}-{index}", NODE_CPUS) for index in range(10)))
    for index in range(8):
        cluster.create(*gang(f"g{wave}-{index}", rng.randint(5, 7)))


def await_binding(proxy, count):
    """Returns in the midst of a burst, so it looks more often than `eventually` does."""
    target, deadline = proxy.calls[BINDINGS] + count, time.monotonic() + 60
    while proxy.calls[BINDINGS] < target:
        assert time.monotonic() < deadline
        time.sleep(0.002)


def gangs_of(cluster):
    members = defaultdict(list)
    for each in cluster.all("Pod"):
        members[each["metadata"]["annotations"][GROUP_ANNOTATION]].append(each)
    return members


def partly_bound(gangs):
    return [name for name, pods in gangs.items() if len({"nodeName" in each["spec"] for each in pods}) > 1]


def unsettled(cluster):
    gangs = gangs_of(cluster)
    used = Counter(each["spec"]["nodeName"] for pods in gangs.values() for each in pods if "nodeName" in each["spec"])
    assert max(used.values(), default=0) <= NODE_CPUS
    free = NODE_CPUS * len(cluster.all("Node")) - used.total()
    waiting = {name: pods for name, pods in gangs.items() if not any("nodeName" in each["spec"] for each in pods)}
    return [
        *(f"{name} is partly bound" for name in partly_bound(gangs)),
        *(f"{name} would fit" for name, pods in waiting.items() if len(pods) <= free),
        *(
            f"{each['metadata']['name']} has the wrong condition"
            for pods in gangs.values()
            for each in pods
            if scheduled_condition(each).get("status") != str("nodeName" in each["spec"])
        ),
    ]


def await_settled(cluster):
    deadline = time.monotonic() + 120
    while problems := unsettled(cluster):
        assert time.monotonic() < deadline, problems
        time.sleep(0.5)


def test_kills_while_gangs_bind(cluster, proxy, start_pumice):
    rng, caught_partly_bound = random.Random(1), 0
    proxy.faults = BAD_WEATHER
    for wave in range(KILLS + 10):
        # Where a kill lands and which faults strike is chance, so it goes on until the run has shown something.
        if wave >= KILLS and caught_partly_bound and len(proxy.injected) == 5:
            break
        add_work(cluster, rng, wave)
        process = start_pumice()
        await_binding(proxy, rng.randint(1, 30))
        time.sleep(rng.uniform(0, 0.2))
        process.kill()
        process.wait()
        caught_partly_bound += bool(partly_bound(gangs_of(cluster)))

    start_pumice()

    await_settled(cluster)
    print(f"{caught_partly_bound} of {wave} kills left a gang partly bound; faults: {dict(proxy.injected)}")
    assert caught_partly_bound
    assert len(proxy.injected) == 5


def test_the_api_server_restarts_while_gangs_bind(cluster, proxy, start_pumice):
    rng = random.Random(2)
    add_work(cluster, rng, 0)
    proxy.faults = BAD_WEATHER
    process = start_pumice()
    await_binding(proxy, 15)

    cluster.plane.restart_api_server()
    add_work(cluster, rng, 1)

    await_settled(cluster)
    assert process.poll() is None


def test_what_went_while_a_watch_was_too_old_is_made_up(cluster, proxy, start_pumice):
    cluster.create(node("n1", 1), pod("first", nodeName="n1"), pod("second"))
    process = start_pumice("--no-leader-elect")  # a slow restart would outlast its Lease
    why_waiting(cluster, "second")
    listed = proxy.calls["list", "pods"]

    process.send_signal(signal.SIGSTOP)
    proxy.cut_watches()
    cluster.delete("Pod", "first", gracePeriodSeconds=0)
    cluster.plane.restart_api_server()
    process.send_signal(signal.SIGCONT)

    assert eventually(lambda: node_of(cluster, "second")) == "n1"
    assert proxy.calls["list", "pods"] > listed


def test_a_standby_finishes_what_a_killed_leader_began(cluster, proxy, start_pumice):
    leader = start_pumice("--leader-elect")
    await_log(leader, "scheduling")
    standby = start_pumice("--leader-elect")
    await_log(standby, "standing by")
    add_work(cluster, random.Random(3), 0)
    await_settled(cluster)
    proxy.faults = Faults(throttle=1, only=lambda call: call.resource == "pods/binding" and call.name.endswith("-0"))
    add_work(cluster, random.Random(4), 1)
    eventually(lambda: partly_bound(gangs_of(cluster)))
    assert "leading" not in standby.log.read_text()

    leader.kill()
    proxy.faults = BAD_WEATHER

    await_settled(cluster)


def test_a_standby_does_not_keep_the_pods_that_have_gone(cluster, start_pumice, tmp_path, port):
    cluster.create(node("n1"), pod("stays", nodeName="n1"))
    await_log(start_pumice("--leader-elect"), "scheduling")
    counts = tmp_path / "census.json"
    standby = start_pumice("--leader-elect", "--listen", f"127.0.0.1:{port}", program=(census.__file__, counts))
    eventually(lambda: fetch(port, "/readyz")[0] == 200)  # it stands still during each census

    def remembered():
        counts.unlink(missing_ok=True)
        standby.send_signal(signal.SIGUSR1)
        eventually(counts.exists)
        return json.loads(counts.read_text()).get("Pod.uid", 0)

    assert remembered()
    for index in range(450):
        cluster.create(pod(f"p{index}", nodeName="n1"))
        cluster.delete("Pod", f"p{index}", gracePeriodSeconds=0)

    assert remembered() < 300


def test_a_new_leader_does_not_trust_its_watch(cluster, proxy, start_pumice):
    cluster.create(node("n1", 2), pod("waiting", 3))
    leader = start_pumice("--leader-elect")
    why_waiting(cluster, "waiting")
    standby = start_pumice("--leader-elect")
    await_log(standby, "standing by")
    eventually(lambda: proxy.calls["watch", "pods"] >= 2)
    proxy.faults = Faults(watch_lag=3600, only=lambda call: call.resource == "pods")
    cluster.create(pod("unseen", 2, nodeName="n1"))

    leader.terminate()
    assert leader.wait(60) == 0
    await_log(standby, "scheduling")
    cluster.patch("Node", "n1", {"status": {"allocatable": {"cpu": "4"}}}, status=True)  # enough, but for that pod
    cluster.create(node("n2", 3))

    assert eventually(lambda: node_of(cluster, "waiting")) == "n2"


def test_room_is_held_while_a_binding_is_in_doubt(cluster, proxy, start_pumice):
    cluster.create(node("n1", 1), pod("a"), pod("b"))
    proxy.faults = Faults(server_error=1, only=lambda call: call.resource == "pods/binding" and call.name == "a")
    start_pumice()

    assert "Insufficient cpu" in why_waiting(cluster, "b")
    eventually(lambda: proxy.injected["server_error"] >= 3)
    proxy.faults = Faults()

    assert eventually(lambda: placements(cluster)) == {"a": "n1"}


def test_a_lost_reply_does_not_free_the_room(cluster, proxy, start_pumice):
    cluster.create(node("n1", 1), pod("a"), pod("b"))
    proxy.faults = Faults(lost_reply=1, watch_lag=3600, only=lambda call: call.name == "a" or call.verb == "watch")
    process = start_pumice("--verbose")
    eventually(lambda: proxy.injected["lost_reply"])
    proxy.faults = Faults(watch_lag=3600)

    await_log(process, 'wrote write=Bind object="Pod default/a"')

    assert "Insufficient cpu" in why_waiting(cluster, "b")
    assert placements(cluster) == {"a": "n1"}
