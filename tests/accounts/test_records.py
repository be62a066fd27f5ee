"""The accounts that a live engine keeps in the API server."""

import json
from collections import Counter

import pytest

from pumice.accounts.records import UsageRecords
from pumice.api.effects import Create, Delete, Failure, Patch
from pumice.api.times import format_time
from tests.support.driver import START, Driver
from tests.support.manifests import namespace, node
from tests.support.sharing import pod

HOUR, DAY = 3600, 86400
RECORD = "ClusterUsageRecord"


class Keeper(Driver):
    """A leader that keeps accounts. Its next write of them may be `lost`, or land with its answer `unheard`."""

    fault = None

    def __init__(self, *objects, now=START):
        super().__init__(*objects)
        self.now, self.writes = now, Counter()
        self.engine.scheduler.hooks.add(UsageRecords(self.engine.scheduler))
        self.run_for(0)

    def run_for(self, seconds):
        self.settle(seconds)
        while self.report():
            self.now += 1 if self.fault else 0

    def perform(self, effects):
        for effect in effects:
            kind = effect.kind if isinstance(effect, Create) else getattr(effect, "target", effect)
            kind = getattr(kind, "kind", kind)
            self.writes[getattr(kind, "name", "")] += 1
            if isinstance(effect, Delete):
                self.delete(kind.name, self._name(effect.target))
            elif isinstance(effect, Create | Patch) and kind.name == RECORD and (fault := self.fault):
                self.fault = None
                if fault == "unheard":
                    self.patch(RECORD, effect.target.name, **effect.patch)
                self.engine.failed(effect, Failure.UNAVAILABLE, "no answer", self.now)
            else:
                super().perform([effect])

    def specs(self, kind=RECORD):
        return {name: each["spec"] for (its_kind, name), each in self.objects.items() if its_kind == kind}

    def sum_of(self, column, part="use"):
        return sum(row.get(column, 0) for spec in self.specs().values() for row in spec.get(part, ()))


def running(name, since=START, **keywords):
    return pod(name, 0, gpus=1, on="n1", status={"phase": "Running", "startTime": format_time(since)}, **keywords)


@pytest.mark.parametrize("fault", ["lost", "unheard"])
def test_a_write_that_fails_is_counted_once(fault):
    keeper = Keeper(node("n1", gpus=8), running("train"))
    keeper.run_for(HOUR)

    keeper.fault = fault
    keeper.run_for(HOUR)
    keeper.run_for(HOUR)
    keeper.run_for(HOUR)

    assert (keeper.sum_of("allocated"), keeper.sum_of("jobs")) == (keeper.now - START, 1)


def test_a_new_leader_counts_the_gap_for_pods_that_still_run_and_their_loss_from_their_start():
    first = Keeper(node("n1", gpus=8), running("stays", START - DAY), running("goes", START - DAY))
    first.run_for(HOUR)
    first.delete("Pod", "goes")

    second = Keeper(*first.objects.values(), running("came", START + 2 * HOUR), now=START + 3 * HOUR)
    second.delete("Node", "n1")
    second.run_for(0)
    second.run_for(HOUR)

    assert (second.sum_of("allocated"), second.sum_of("lost"), second.sum_of("jobs")) == (5 * HOUR, 4 * HOUR, 1)
    assert second.sum_of("total", "capacity") == 8 * 3 * HOUR


def test_a_process_that_finds_anothers_write_starts_from_there():
    first = Keeper(node("n1", gpus=8), running("train"))
    first.run_for(HOUR)
    second = Keeper(*first.objects.values(), now=START + 2 * HOUR)

    first.apply(*(each for (kind, _), each in second.objects.items() if kind == RECORD))
    first.run_for(2 * HOUR)
    first.run_for(HOUR)

    assert first.sum_of("allocated") == 4 * HOUR


def test_writes_are_few_and_a_cluster_with_no_gpus_gets_none():
    busy, plain = Keeper(node("n1", gpus=8), namespace("default")), Keeper(node("n1"), pod("web"))

    for index in range(60):
        busy.apply(running(f"p{index}", busy.now))
        busy.run_for(20)
        busy.delete("Pod", f"p{index}")
    plain.run_for(DAY)

    assert (busy.writes[RECORD], busy.writes["UsageRecord"], plain.writes[RECORD]) == (5, 5, 0)


def test_a_record_stays_small_and_keeps_its_sums_however_many_queues_a_tenant_names(monkeypatch):
    monkeypatch.setattr("pumice.accounts.figures._MOST_ROWS", 110)
    flood = [running(f"flood/p{n}", queue=f"q{n}") for n in range(150)]
    keeper = Keeper(node("n1", gpus=999, pods=999), *flood, *(running(f"team{n}/p") for n in range(20)))

    keeper.run_for(HOUR)

    [spec] = keeper.specs().values()
    assert (len(spec["use"]), keeper.sum_of("allocated")) == (111, 170 * HOUR)
    assert len(json.dumps(spec)) < 150 * len(spec["use"])


def test_each_namespace_has_a_copy_of_its_own_rows_and_all_goes_after_400_days():
    keeper = Keeper(node("n1", gpus=8), namespace("a"), namespace("b"), running("a/train"), running("b/train"))
    keeper.run_for(HOUR)
    [(name, copy), _] = keeper.specs("UsageRecord").items()
    [period] = copy["periods"].values()
    assert (name, [(row["namespace"], row["allocated"]) for row in period["use"]]) == ("a/2027-01-v1", [("a", HOUR)])

    keeper.delete("Pod", "a/train", "b/train")
    keeper.run_for(0)
    keeper.run_for(DAY)
    keeper.run_for(399 * DAY)
    assert "2027-01-15-v1" in keeper.specs()

    keeper.run_for(420 * DAY)
    keeper.run_for(420 * DAY)
    assert (min(keeper.specs()) > "2028", keeper.specs("UsageRecord")) == (True, {})
