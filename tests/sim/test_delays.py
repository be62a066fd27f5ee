from tests.support.cli import simulate
from tests.support.manifests import node, pod


def bound_at(*flags):
    result = simulate([node("n1"), pod("a"), pod("b")], *flags)
    return {event["name"]: event["time"] for event in result["events"] if event["type"] == "Bound"}


def test_each_binding_has_a_delay_of_its_own_within_the_longest():
    times = bound_at("--delays", "2s")

    assert 0 < min(times.values()) < max(times.values()) <= 2
    assert bound_at() == {"a": 0, "b": 0}


def test_the_seed_decides_the_delays():
    first, again, other = (bound_at("--delays", "2s", "--seed", seed) for seed in (1, 1, 2))

    assert first == again != other


def test_a_pod_that_waits_at_the_end_is_told_why():
    result = simulate([node("n1", cpu=1), pod("large", cpu=2)], "--delays", "2s")

    [large] = [each for each in result["objects"] if each["kind"] == "Pod"]
    assert "Insufficient cpu" in large["status"]["conditions"][0]["message"]
