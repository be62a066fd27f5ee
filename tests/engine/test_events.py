from pumice.api.effects import Failure
from tests.support.driver import Driver, decoded
from tests.support.manifests import apart, gang, namespace, node, pod, term


def test_a_binding_in_flight_holds_its_room_through_other_updates():
    driver = Driver(node("n1", cpu=1), pod("first"))
    [bind] = driver.engine.run(driver.now)

    driver.patch("Pod", "first", metadata={"labels": {"edited": "yes"}})
    driver.apply(pod("second"))
    assert driver.settle() == {}

    driver.engine.failed(bind, Failure.UNAVAILABLE, "no answer", driver.now)
    assert driver.settle() == {"second": "n1"}


def test_a_pod_that_someone_else_bound_first_counts_where_it_is():
    driver = Driver(node("n1", cpu=1), node("n2", cpu=1), pod("first"))
    [bind] = driver.engine.run(driver.now)

    driver.patch("Pod", "first", spec={"nodeName": "n2"})
    driver.engine.failed(bind, Failure.CONFLICT, "already bound", driver.now)
    driver.apply(pod("second"))

    assert driver.settle() == {"second": "n1"}
    assert driver.engine.next_wake is None


def test_a_pod_of_the_same_name_replaces_one_whose_deletion_was_missed():
    driver = Driver(node("n1", cpu=1), pod("web"))
    driver.settle()
    old = driver.objects.pop(("Pod", "web"))

    driver.apply(pod("web"))
    driver.engine.forget(decoded(old))

    assert driver.settle() == {"web": "n1"}


def test_a_limit_counts_a_gang_as_one_attempt():
    driver = Driver(node("n1", cpu=8), *gang("a", 3), pod("b"), pod("c"))

    assert [name for name, _ in driver.step(limit=2)] == ["a-0", "a-1", "a-2", "b"]
    assert driver.engine.busy
    assert driver.settle() == {"c": "n1"}


def test_explaining_places_nothing():
    driver = Driver(node("n1", cpu=1), pod("a"), pod("b"))

    assert driver.explain("b").best == driver.explain("a").best == "n1"
    assert driver.settle() == {"a": "n1"}


def test_a_pod_that_changes_together_with_a_namespace_is_judged_as_it_now_is():
    driver = Driver(node("n1"), pod("web", cpu=9, affinity=apart(term({"app": "db"}))))
    assert driver.settle() == {}

    driver.apply(namespace("ml"), pod("web", cpu=1, affinity=apart(term({"app": "db"}))))

    assert driver.settle() == {"web": "n1"}
