import pytest

from tests.support.driver import Driver
from tests.support.manifests import gang, node, pod, taint
from tests.support.spies import LabelReadingSpy, PodReadingSpy, with_spy


def warmed_up(spy):
    asked = []
    driver = Driver(*(node(f"n{index:02}") for index in range(60)), policy=with_spy(spy, asked))
    for index in range(3):
        driver.apply(pod(f"warm-{index}", labels={"round": str(index)}))
        driver.settle()
    assert len(set(asked)) == 60
    asked.clear()
    return driver, asked


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        pytest.param({"metadata": {"labels": {"disk": "ssd"}}}, ["n30"], id="what it reads"),
        pytest.param({"spec": {"taints": [taint("spot")]}}, [], id="a taint"),
        pytest.param({"spec": {"unschedulable": True}}, [], id="a cordon"),
        pytest.param({"status": {"allocatable": {"cpu": "9"}}}, [], id="resources"),
        pytest.param({}, [], id="a heartbeat"),
    ],
)
def test_a_plugin_is_asked_again_only_where_what_it_reads_has_changed(patch, expected):
    driver, asked = warmed_up(LabelReadingSpy)

    driver.patch("Node", "n30", **patch)
    driver.apply(pod("next"))

    assert len(driver.settle()) == 1
    assert asked == expected


def test_pods_of_other_sizes_share_the_answers_that_do_not_depend_on_size():
    driver, asked = warmed_up(LabelReadingSpy)

    driver.apply(*(pod(f"p{size}", cpu=f"{size}m") for size in range(100, 120)))

    assert len(driver.settle()) == 20
    assert asked == []


def test_a_placement_costs_a_look_at_one_node_whatever_the_pods_labels():
    driver, asked = warmed_up(PodReadingSpy)

    driver.apply(*(pod(f"p{index}", labels={"own": str(index)}) for index in range(10)))

    assert len(driver.settle()) == 10
    assert len(asked) == 10


def test_no_answer_from_a_trial_outlives_its_rollback():
    driver = Driver(node("n1"), node("n2"), *gang("a-gang", 9), *(pod(f"p{index}") for index in range(8)))

    assert list(driver.settle().values()) == ["n1", "n2"] * 4
