"""The header of traces and snapshots, and what a killed recorder leaves."""

import json

import pytest

from pumice.api.formats import header, line_of
from tests.support.cli import run
from tests.support.manifests import node, pod

START = 1_800_000_000


def lines(*documents):
    return b"".join(line_of(each) + b"\n" for each in documents)


def play(data):
    return run("simulate", "-f", "-", "-o", "json", stdin=data, config={"presets": []})


def started(done):
    return [event["name"] for event in done.json()["events"] if event["type"] == "Bound"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        pytest.param({"formatVersion": 3}, "formatVersion: is 3, and this pumice reads up to 2: upgrade", id="newer"),
        pytest.param({"formatVersion": "1"}, "formatVersion: expected a whole number", id="not a number"),
        pytest.param({"apiVersion": "sim.pumice/v2"}, "apiVersion: expected sim.pumice/v1", id="another API version"),
        pytest.param({"start": "noon"}, "start: expected a time", id="a bad start"),
    ],
)
@pytest.mark.parametrize("kind", ["Trace", "Snapshot"])
def test_another_format_is_refused_with_one_error(kind, changes, message):
    documents = [header(kind) | changes, {"of": "a later format"}]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": documents})

    done = play(lines(*documents) if kind == "Trace" else listed)

    assert done.status == 2
    [error] = done.stderr.splitlines()
    assert f"<stdin>:1: {kind}: {message}" in error


def test_a_trace_may_be_cut_anywhere_in_its_last_line():
    before, last = lines(header("Trace"), node("n1"), pod("a")), line_of(pod("b", annotations={"note": "né"}))

    for length in range(1, len(last), 7):
        done = play(before + last[:length])

        assert started(done) == ["a"]
        assert "<stdin>:4: is cut short" in done.stderr
    assert started(play(before + last)) == ["a", "b"]


def test_any_other_damage_is_an_error():
    assert play(lines(node("n1")) + b'{"kind":').status == 2
    assert play(lines(header("Trace")) + b'{"kind":\n' + lines(node("n1"))).status == 2


def test_arrivals_of_one_second_wait_in_order_of_name_as_they_did_on_the_cluster():
    def arrival(name, at):
        made = pod(name, annotations={"sim.pumice/submit-at": at, "sim.pumice/run-for": "5s"})
        made["metadata"] |= {"uid": name, "creationTimestamp": "2027-01-15T08:00:01Z"}
        return made

    arrivals = [arrival("z", "1.1s"), arrival("y", "1.2s"), arrival("x", "1.3s")]

    assert started(play(lines(header("Trace", START), node("n1", 1), *arrivals))) == ["z", "x", "y"]
