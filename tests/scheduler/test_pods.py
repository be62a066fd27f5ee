from tests.support.driver import Driver
from tests.support.manifests import apart, gang, node, pod, term

GATES = [{"name": "example.com/quota"}, {"name": "example.com/data"}]


def nominated(name, to, **keywords):
    """A pod that cannot take its room yet, as one that waits for its victims to go."""
    return pod(name, status={"nominatedNodeName": to}, schedulingGates=GATES, **keywords)


def test_pods_go_by_priority_then_arrival_then_name():
    driver = Driver(pod("z"))
    driver.now += 1
    driver.apply(pod("a-10"), pod("a-9"), pod("urgent", priority=1), node("n1"))

    assert list(driver.settle()) == ["urgent", "z", "a-9", "a-10"]


def test_a_pod_that_fits_nowhere_does_not_hold_up_the_next():
    assert Driver(node("n1"), pod("a", cpu=9), pod("b")).settle() == {"b": "n1"}


def test_another_schedulers_pods_are_left_alone_but_take_room():
    theirs = pod("theirs", schedulerName="other"), pod("bound", cpu=4, schedulerName="other", nodeName="n1")
    driver = Driver(node("n1"), node("n2"), *theirs, pod("ours", schedulerName="pumice"), serves=frozenset({"pumice"}))

    assert driver.settle() == {"ours": "n2"}


def test_a_pod_waits_until_its_last_gate_is_lifted():
    driver = Driver(node("n1"), pod("web", schedulingGates=GATES))
    assert driver.report() == []

    driver.patch("Pod", "web", spec={"schedulingGates": GATES[1:]})
    assert driver.settle() == {}
    assert driver.explain("web").gates == ("example.com/data",)

    driver.patch("Pod", "web", spec={"schedulingGates": None})
    assert driver.settle() == {"web": "n1"}


def test_one_gated_member_holds_its_gang():
    driver = Driver(node("n1"), *gang("train", 2))
    driver.patch("Pod", "train-1", spec={"schedulingGates": GATES})
    assert driver.settle() == {}

    driver.patch("Pod", "train-1", spec={"schedulingGates": None})
    assert len(driver.settle()) == 2


def test_a_nominated_pod_takes_its_node_over_a_better_one():
    driver = Driver(node("roomy", cpu=64), node("tight", cpu=1), pod("web", status={"nominatedNodeName": "tight"}))

    assert driver.settle() == {"web": "tight"}


def test_a_nominated_pod_goes_elsewhere_if_its_node_will_not_do():
    driver = Driver(node("n1", cpu=1), node("n2"), pod("web", cpu=2, status={"nominatedNodeName": "n1"}))

    assert driver.settle() == {"web": "n2"}


def test_reserved_room_is_kept_from_all_but_higher_priorities():
    others = pod("equal", priority=5), pod("higher", priority=6)
    driver = Driver(node("n1"), nominated("nominee", "n1", cpu=4, priority=5), *others)
    assert driver.settle() == {"higher": "n1"}
    assert driver.why_waiting("equal")[1] == (
        "0/1 nodes are available: 1 Insufficient cpu. Room is reserved for Pod default/nominee, "
        "which waits for pods to terminate, until 2027-01-15T08:02:00Z at the latest."
    )

    driver.delete("Pod", "nominee")
    assert driver.settle() == {"equal": "n1"}


def test_a_nominee_that_repels_one_pod_does_not_hold_up_its_like():
    nominee = nominated("nominee", "n1", affinity=apart(term({"app": "db"})))
    driver = Driver(node("n1"), nominee, pod("a", labels={"app": "db"}), pod("b", labels={"app": "web"}))
    assert driver.settle() == {"b": "n1"}

    driver.apply(pod("c", labels={"app": "web"}))
    assert driver.settle() == {"c": "n1"}


def test_a_refused_pod_frees_its_room_and_tries_another_node():
    driver = Driver(node("n1", cpu=1), node("n2", cpu=1), pod("web"))
    driver.refusing = {"n1"}
    assert driver.settle() == {"web": "n1"}

    assert driver.engine.next_wake == driver.now + 1
    assert driver.settle(after=1) == {"web": "n2"}


def test_refusals_are_retried_ever_more_slowly_up_to_ten_seconds():
    driver = Driver(node("n1"), pod("web"))
    driver.refusing = {"n1"}
    pauses = [0]

    for _ in range(6):
        assert driver.settle(after=pauses[-1]) == {"web": "n1"}
        pauses.append(driver.engine.next_wake - driver.now)

    assert pauses[1:] == [1, 2, 4, 8, 10, 10]
