"""The arithmetic that spares trials may count too much room, but never too little. Trials without it are the judge."""

import pytest

from benchmarks.loads import full_cluster, production_day
from pumice.cluster.end_times import EndTimes
from pumice.scheduler.backfill.room_over_time import RoomOverTime
from pumice.scheduler.placement import gang, subgroups
from pumice.scheduler.placement.nodes import NodePicker
from pumice.scheduler.placement.open_room import OpenRoom
from pumice.scheduler.placement.place import would_place
from tests.support.cli import run


def fits_by_trial(picker, unit, gone=()):
    with pytest.MonkeyPatch.context() as patch, picker.cluster.trial() as trial:
        for module in (gang, subgroups):
            patch.setattr(module, "sure_to_fail", lambda *_: None)
        patch.setattr(NodePicker, "kept_from", lambda *_: {})
        patch.setattr(OpenRoom, "slots", lambda self, pod_class: self._room.slots(pod_class).copy())
        for end in gone:
            trial.remove(end.placement)
        return bool(would_place(picker, unit))


@pytest.mark.parametrize("seed", [1, 2])
def test_nothing_that_a_count_rules_out_would_fit(seed, monkeypatch):
    refusals, early_starts = [], []
    sure_to_fail, endings_needed = gang.sure_to_fail, RoomOverTime.endings_needed

    def checked_refusal(picker, group, unit):
        if blocked := sure_to_fail(picker, group, unit):
            refusals.append(fits_by_trial(picker, unit))
        return blocked

    def checked_endings(self, end_times):
        found = endings_needed(self, end_times)
        if found is None or found.least:
            too_few = end_times[: found.least - 1] if found else end_times
            early_starts.append(fits_by_trial(self._picker, self._unit, too_few))
        return found

    for module in (gang, subgroups):
        monkeypatch.setattr(module, "sure_to_fail", checked_refusal)
    monkeypatch.setattr(RoomOverTime, "endings_needed", checked_endings)

    objects = list(production_day.generate(40, 120, seed))
    run("simulate", "--summary", "--config", str(production_day.CONFIG), "--until", "18h", objects=objects)

    assert set(refusals) == set(early_starts) == {False}


def test_a_backlog_that_can_hold_no_room_does_not_look_at_every_pod_for_each_gang(monkeypatch):
    looks, patience_ends = [], EndTimes.patience_ends
    monkeypatch.setattr(EndTimes, "patience_ends", lambda *arguments: looks.append(1) or patience_ends(*arguments))

    def looks_for(gangs):
        looks.clear()
        run("simulate", "--summary", objects=list(full_cluster.deep_backlog(30, gangs, flat=True)))
        return len(looks)

    assert 0 < looks_for(60) < 2 * looks_for(15)
