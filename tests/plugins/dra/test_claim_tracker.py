"""What the engine makes of claims that change under it, with no controller to tidy up."""

import random
from collections import Counter

import pytest

from pumice.api.effects import Bind, Failure, Patch
from pumice.api.kinds import POD
from pumice.plugins.dra.plugin import DynamicResources
from tests.support.claims import GPU_CLASS, claim, device_slice, devices_of, gpu_node, template, using, using_template
from tests.support.cli import simulate
from tests.support.driver import Driver
from tests.support.manifests import gang, pod
from tests.support.timelines import clock_annotations

DEALLOCATED = {"allocation": None, "reservedFor": None}


def one_gpu(*more):
    return Driver(GPU_CLASS, *gpu_node("n1", 1), claim("c"), claim("d"), pod("a", **using("c")), *more)


def usage(driver):
    placements = driver.engine.cluster.placements.by_uid.values()
    return {each.pod.name: dict(each.allocations[0].usage) for each in placements}


def test_a_device_stays_taken_until_its_claim_is_deallocated():
    driver = one_gpu(pod("b", **using("d")))
    assert driver.settle() == {"a": "n1"}

    driver.delete("Pod", "a")
    assert driver.settle() == {}
    driver.patch("ResourceClaim", "c", status=DEALLOCATED)
    assert driver.settle() == {"b": "n1"}


def test_in_a_trial_a_claim_is_free_once_all_its_users_are_removed():
    driver = one_gpu(pod("a2", **using("c")), pod("b", **using("d")))
    driver.settle()
    cluster, waiting = driver.engine.cluster, driver.engine.store.get(POD, "default/b")
    framework = driver.engine.scheduler.picker.framework(waiting)
    needs, row = framework.pod_class(waiting), cluster.nodes.row_of["n1"]

    fits = []
    with cluster.trial() as trial:
        for placement in list(cluster.placements.by_uid.values()):
            trial.remove(placement)
            fits.append(framework.fits(needs, row))

    assert [*fits, framework.fits(needs, row)] == [False, True, False]


def test_a_shared_claim_is_charged_to_one_user_at_a_time():
    driver = one_gpu(pod("b", **using("c")))
    driver.step()
    assert usage(driver) == {"a": {"deviceclass/gpu": 1}, "b": {}}
    driver.settle()
    assert usage(driver) == {"a": {"deviceclass/gpu": 1}, "b": {}}

    driver.delete("Pod", "a")
    users = driver.objects["ResourceClaim", "c"]["status"]["reservedFor"]
    driver.patch("ResourceClaim", "c", status={"reservedFor": users[1:]})
    assert usage(driver) == {"b": {"deviceclass/gpu": 1}}


def test_no_member_is_bound_until_every_claim_is_written():
    group, *members = gang("g", 2)
    for member, name in zip(members, "cd", strict=True):
        member["spec"] |= using(name)
    driver = Driver(GPU_CLASS, *gpu_node("n1", 2), claim("c"), claim("d"), group, *members)
    driver.step()
    first, slow = (each for each in driver.engine.run(driver.now) if isinstance(each, Patch))

    driver.perform([first])
    assert driver.step() == []
    driver.perform([slow])
    assert driver.settle() == {"g-0": "n1", "g-1": "n1"}


def test_a_device_that_another_scheduler_takes_first_is_chosen_again():
    driver = Driver(GPU_CLASS, *gpu_node("n1", 2), claim("c"), claim("theirs"), pod("a", **using("c")))
    driver.step()
    result = {"request": "gpu", "driver": "gpu.example.com", "pool": "n1", "device": "gpu-0"}
    driver.patch("ResourceClaim", "theirs", status={"allocation": {"devices": {"results": [result]}}})

    assert (driver.settle(), driver.settle(after=1)) == ({}, {"a": "n1"})
    assert devices_of(driver.objects["ResourceClaim", "c"]) == ["n1/gpu-1"]


def blocked_by_its_own_claim():
    """A driver whose pod has a claim with a GPU of a cordoned node, and the write that would deallocate it."""
    driver = one_gpu()
    driver.step(), driver.step()
    objects = driver.objects
    objects["Node", "n1"]["spec"]["unschedulable"] = True
    restarted = Driver(*(each for (kind, _), each in objects.items() if kind != "Pod"), pod("a", **using("c")))
    restarted.patch("ResourceClaim", "c", status={"reservedFor": None})
    [giving_up] = restarted.engine.run(restarted.now)
    return restarted, giving_up


def test_a_deallocation_that_does_not_get_through_is_sent_again():
    driver, giving_up = blocked_by_its_own_claim()

    driver.engine.failed(giving_up, Failure.UNAVAILABLE, "no answer", driver.now)
    driver.settle(after=1)

    assert devices_of(driver.objects["ResourceClaim", "c"]) == []


def test_a_pod_is_not_bound_while_its_claim_may_yet_be_deallocated():
    restarted, _ = blocked_by_its_own_claim()
    restarted.patch("Node", "n1", spec={"unschedulable": False})

    effects = restarted.engine.run(restarted.now)

    assert not any(isinstance(each, Bind) for each in effects)
    restarted.perform(effects)
    assert restarted.settle() == {"a": "n1"}


def test_a_preemptor_that_came_while_its_victim_was_being_bound_is_tried_again():
    driver = one_gpu()
    driver.step()  # the finalizer
    driver.step()  # the reservation
    [in_flight] = driver.engine.run(driver.now)
    driver.apply(pod("urgent", priority=10, **using("d")))
    driver.settle()
    assert driver.evicted == []

    driver.perform([in_flight])
    driver.settle()

    assert driver.evicted == ["a"]


def test_the_work_of_a_backlog_grows_in_step_with_it(monkeypatch):
    asked, ask = Counter(), DynamicResources.ask
    monkeypatch.setattr(DynamicResources, "ask", lambda self, each: asked.update([size]) or ask(self, each))
    for size in (50, 200):
        lengths = [clock_annotations(run_for=f"{100 + index}s") for index in range(size)]
        pods = [pod(f"p-{i}", annotations=length, **using_template("t")) for i, length in enumerate(lengths)]
        assert simulate([GPU_CLASS, *gpu_node("n1", 2), template("t"), *pods])["summary"]["pending"] == 0

    assert asked[200] < 5 * asked[50]


@pytest.mark.parametrize("seed", range(12))
def test_under_churn_every_pod_runs_and_every_device_comes_back(seed):
    rng = random.Random(seed)
    objects = [GPU_CLASS, template("one"), template("two", 2), claim("x"), claim("y", 2)]
    objects += [each for index in range(20) for each in gpu_node(f"n{index}", 3 * (index < 3), cpu=64)]
    objects[5]["metadata"]["annotations"] = clock_annotations(fail_binds=3)
    if seed % 2:
        objects.append(device_slice("fabric", 2, allNodes=True))
    for index in range(25):
        wants = rng.choice([using("x"), using("y"), using("x", "y"), using_template("one"), using_template("two")])
        made = gang(f"g{index}", rng.randint(1, 3), **wants) if index % 2 else [pod(f"p{index}", **wants)]
        clock = {"submit_at": f"{rng.randrange(30)}s", "run_for": f"{rng.randint(1, 9)}s"}
        for each in made[index % 2 :]:
            each["metadata"]["annotations"] = each["metadata"].get("annotations", {}) | clock_annotations(**clock)
        objects += made

    result = simulate(objects)

    assert result["summary"]["pending"] == 0
    assert [devices_of(each) for each in result["objects"] if each["kind"] == "ResourceClaim"] == [[], []]
