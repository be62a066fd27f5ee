"""The estimated start in a waiting group's status, held against what `simulate` then does."""

import random

import pytest

from pumice.api.run_times import EXPECTED_RUN_TIME
from pumice.api.times import format_time
from pumice.policy import load_policy
from tests.support.cli import simulate
from tests.support.driver import START, Driver
from tests.support.manifests import GPU, node
from tests.support.places import place_of, training
from tests.support.reservations import reservation
from tests.support.sharing import CLASSES, queue, starts

HOUR = 3600
PACKING, SHORT_WAITS = ("gpu-packing",), ("gpu-packing", "short-waits")


def live(objects, presets):
    driver = Driver(*objects, policy=load_policy(presets)[0], live=True)
    driver.report()
    return driver


def estimates(driver):
    """In seconds from the start, for each group that waits."""
    places = {name: place_of(driver, name) for kind, name in list(driver.objects) if kind == "PodGroup"}
    return {name: place.start and place.start - START for name, place in places.items() if place}


def simulated(driver, presets):
    flags = [word for preset in presets for word in ("--config", preset)]
    return starts(simulate(list(driver.objects.values()), *flags))


def told_and_real_starts(seed, queues, presets):
    """On a random cluster. Every other one has a limit on its first queue."""
    rng = random.Random(seed)
    objects = [node(f"n{index}", 64, gpus=8) for index in range(rng.randint(4, 8))]
    objects += [queue("vision", capability={GPU: 32} if seed % 2 else None), queue("speech")]
    for index in range(rng.randint(12, 20)):
        size, gpus = rng.choice([(1, 1), (1, 2), (1, 4), (1, 8), (2, 8), (2, 8), (4, 8)])
        objects += training(f"job{index}", size, gpus, f"{rng.randint(20, 400)}m", queue=rng.choice(queues))
    driver = live(objects, presets)
    real = simulated(driver, presets)
    return [(start, real[name]) for name, start in estimates(driver).items()]


@pytest.mark.parametrize("presets", [PACKING, SHORT_WAITS], ids=["by arrival", "with holds"])
@pytest.mark.parametrize(
    ("queues", "least_right"),
    [
        pytest.param(["vision"], 1, id="in one queue, always"),
        pytest.param(["vision", "speech"], 0.6, id="mostly where the order of two queues changes as they run"),
    ],
)
def test_on_random_clusters_an_estimate_is_the_minute_at_which_the_job_starts(queues, least_right, presets):
    pairs = [each for seed in range(8) for each in told_and_real_starts(seed, queues, presets)]

    assert len(pairs) > 50
    assert sum(told == real for told, real in pairs) >= least_right * len(pairs)


@pytest.mark.parametrize("presets", [PACKING, SHORT_WAITS], ids=["by arrival", "with holds"])
def test_each_job_waits_for_those_ahead_of_it_to_run(presets):
    jobs = [each for name in "abcd" for each in training(name, 2, 8, "1h")]
    driver = live([node("n1", gpus=8), node("n2", gpus=8), *jobs], presets)

    assert estimates(driver) == {"b": HOUR, "c": 2 * HOUR, "d": 3 * HOUR}
    assert estimates(driver).items() <= simulated(driver, presets).items()


def test_nothing_is_estimated_from_a_job_that_declares_no_run_time():
    jobs = [*training("a", 1, 8, "1h"), *training("b", 1, 8), *training("c", 1, 8)]

    assert estimates(live([node("n1", gpus=8), *jobs], PACKING)) == {"b": HOUR, "c": None}


def test_an_estimate_is_withdrawn_once_the_job_in_its_way_has_overrun():
    driver = live([node("n1", gpus=8), *training("a", 1, 8, "1h"), *training("b", 1, 8)], PACKING)

    driver.now += HOUR + 60
    assert HOUR <= estimates(driver)["b"] <= HOUR + 60, "few jobs end on the second"
    driver.now += 120
    assert estimates(driver) == {"b": None}


def test_an_estimate_follows_a_change_to_what_a_running_job_declares():
    driver = live([node("n1", gpus=8), *training("a", 1, 8, "1h"), *training("b", 1, 8)], SHORT_WAITS)

    driver.patch("PodGroup", "a", metadata={"annotations": {EXPECTED_RUN_TIME: "3h"}})
    driver.now += 10

    assert estimates(driver) == {"b": 3 * HOUR}


@pytest.mark.parametrize(
    ("booked_for", "start"),
    [pytest.param((), 5 * HOUR, id="after maintenance"), pytest.param(("vision",), 2 * HOUR, id="when its own begins")],
)
def test_a_reservation_is_grounds_for_an_estimate(booked_for, start):
    objects = [node("n1", gpus=8), queue("vision"), queue("speech"), *training("a", 1, 8, queue="speech")]
    driver = live(objects, PACKING)

    booking = reservation("r", format_time(START + 2 * HOUR), 3, None, *booked_for)
    driver.apply(booking, *training("b", 1, 8, "4h", queue="vision"))
    if not booked_for:
        driver.delete("Pod", "a-0")
    driver.now += 10

    assert estimates(driver) == {"b": start}
    assert simulated(driver, PACKING)["b"] == start


def test_a_job_that_may_preempt_gets_no_estimate_since_it_could_start_sooner():
    running = [*training("low", 1, 8, "5h", priority="low"), *training("peer", 1, 8, "1h", priority="high")]
    driver = live([*CLASSES, node("n1", gpus=8), node("n2", gpus=8), *running], PACKING)

    driver.apply(*training("urgent", 2, 8, priority="high"))
    driver.now += 10

    assert estimates(driver) == {"urgent": None}
    assert simulated(driver, PACKING)["urgent"] <= HOUR


def test_a_job_that_is_too_large_to_play_forward_gets_the_start_of_its_hold(monkeypatch):
    monkeypatch.setattr("pumice.scheduler.explain.estimates._MOST_WORK", 1)
    jobs = [each for name in "abc" for each in training(name, 2, 8, "1h")]

    assert estimates(live([node("n1", gpus=8), node("n2", gpus=8), *jobs], SHORT_WAITS)) == {"b": HOUR, "c": None}
