"""Under random changes the indexes agree with a plain search, and no pod sleeps through its chance."""

import random

import pytest

from tests.support.driver import Driver
from tests.support.manifests import HOST, ZONE, node, pod
from tests.support.storage import attachment, bound, claim, csi_node, on, storage_class, using, volume

SIZES = {"1Gi": 1, "2Gi": 2, "3Gi": 3}


def random_manifests(rng):
    number = rng.randrange(6)
    host, zone = f"n{rng.randrange(4)}", rng.choice("xy")
    where = rng.choice([{}, {"nodeAffinity": on(host)}, {"nodeAffinity": on(zone, key=ZONE)}])
    selector = rng.choice([{}, {}, {"selector": {"matchLabels": {"tier": "a"}}}])
    wanted = rng.sample([*(f"c{each}" for each in range(6)), "b0", "b1"], rng.randint(1, 2))
    return rng.choice(
        [
            [node(f"n{number % 4}", 99, labels={HOST: host, ZONE: zone})],
            [volume(f"v{rng.randrange(12)}", rng.choice(list(SIZES)), labels={"tier": rng.choice("ab")}, **where)],
            [claim(f"c{number}", rng.choice(list(SIZES)), **selector)],
            bound(f"b{number % 2}", **where),
            [csi_node(host, rng.randrange(4))],
            [attachment(f"b{number % 2}", host)],
            [pod(f"p{rng.randrange(10**6)}", volumes=using(*wanted))],
        ]
    )


def plainly_served(driver, wanted, labels):
    """Whether a node with these labels has a free volume for each claim, the smallest claims choosing first."""
    free = [each for (kind, _), each in driver.objects.items() if kind == "PersistentVolume"]
    free = sorted((each for each in free if "claimRef" not in each["spec"]), key=_rank)
    for each in sorted(wanted, key=lambda each: each["resources"]["requests"]["storage"]):
        found = next((disk for disk in free if _suits(disk, each, labels)), None)
        if found is None:
            return False
        free.remove(found)
    return True


def _rank(disk):
    return disk["spec"]["capacity"]["storage"], disk["metadata"]["labels"]["tier"]


def _suits(disk, wanted, labels):
    terms = disk["spec"].get("nodeAffinity", {"required": {"nodeSelectorTerms": []}})["required"]["nodeSelectorTerms"]
    return (
        all(labels[each["key"]] in each["values"] for term in terms for each in term["matchExpressions"])
        and disk["spec"]["capacity"]["storage"] >= wanted["resources"]["requests"]["storage"]
        and ("selector" not in wanted or disk["metadata"]["labels"]["tier"] == "a")
    )


@pytest.mark.parametrize("seed", range(12))
def test_churn(seed):
    rng, driver = random.Random(seed), Driver(storage_class(), claim("probe-1", "2Gi"))
    driver.apply(claim("probe-2", selector={"matchLabels": {"tier": "a"}}))
    driver.apply(pod("probe", volumes=using("probe-1", "probe-2"), schedulingGates=[{"name": "never"}]))
    fixed, wanted = set(driver.objects), [driver.objects["PersistentVolumeClaim", f"probe-{n}"]["spec"] for n in (1, 2)]
    for _ in range(120):
        if rng.random() < 0.25 and (others := sorted(driver.objects.keys() - fixed)):
            driver.delete(*rng.choice(others))
        else:
            driver.apply(*random_manifests(rng))
        driver.settle(after=11)

        for name, verdict in driver.explain("probe").nodes.items():
            if verdict.plugin in ("", "VolumeBinding"):
                labels = driver.objects["Node", name]["metadata"]["labels"]
                assert verdict.fits == plainly_served(driver, wanted, labels)
        scheduler = driver.engine.scheduler
        for turn in [turn for line in scheduler.backlog.failed for turn in line]:
            assert not driver.explain(turn.pods[0].name).feasible, f"{turn.pods[0]} sleeps, but fits"
