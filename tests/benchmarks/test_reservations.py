import json
import random

from benchmarks import philly, reservations
from benchmarks.reservations import DAY, HOUR, ORIGIN
from pumice.api.times import format_time
from pumice.scheduler.calendar.calendar import Calendar


def test_overlapping_faults_are_one_outage(tmp_path):
    marks = [(1, "start"), (2, "start"), (3, "end"), (4, "end"), (6, "start")]
    events = [{"node_id": "a", "event_time": day, "event_type": f"fault_{what}"} for day, what in marks]
    (tmp_path / "faults.json").write_text(json.dumps(events))
    spans = reservations.outages(tmp_path / "faults.json", 400, 7 * DAY, random.Random(1))
    assert list(filter(None, spans)) == [[[DAY, 4 * DAY], [6 * DAY, 7 * DAY]]]


def measured():
    """One node is booked from hour 20 to 22. `old` runs there until then, and `new` waits from hour 19 for 4 GPUs."""
    spec = {"start": format_time(ORIGIN + 20 * HOUR), "duration": "2h", "nodes": 1}
    jobs = [philly.Job("old", 0, DAY, 19 * HOUR, [2]), philly.Job("new", 19 * HOUR, HOUR, DAY, [4])]
    booked = philly.manifest("scheduling.pumice/v1alpha1", "Reservation", "booked", {}, spec=spec)
    return reservations.measure([*philly.manifests(jobs, 1), booked], DAY)


def test_the_audit_sums_what_is_there_idled_and_lost():
    audit, lost = measured()
    assert audit.seconds == {"booked": 2 * HOUR, "there": 2 * HOUR, "offered": 8 * DAY, "idled": 4 * HOUR}
    assert (lost, audit.late()) == (2 * 20 * HOUR, {"booked": False})


def test_a_node_that_is_not_cleared_is_not_there(monkeypatch):
    monkeypatch.setattr(Calendar, "_eviction_times", lambda *_: {})
    assert measured()[0].seconds["there"] == 0
