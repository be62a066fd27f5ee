"""The preset `goodput`: victims by the work that they lose, and waits for their checkpoints."""

import itertools
import random

import pytest

from tests.support import kueue, sharing
from tests.support.cli import run, simulate
from tests.support.manifests import GROUP_ANNOTATION, HOST, pod_group
from tests.support.manifests import node as any_node
from tests.support.sharing import CLASSES, losses, queue, starts
from tests.support.timelines import final

HOUR, GPU = 3600, "nvidia.com/gpu"
EVICT_AT = "scheduling.pumice/evict-at"
GOODPUT = {"presets": ["goodput"]}
VOLCANO = sharing.tiers("preempt, reclaim", second=["capacity"])
CONFIGS = {"default": None, "volcano": [VOLCANO, GOODPUT]}


def nodes(count, **keywords):
    return [*CLASSES, *(any_node(f"n{index:02}", 64, gpus=8, **keywords) for index in range(count))]


def saves(interval):
    return {"scheduling.pumice/checkpoint-interval": interval, "scheduling.pumice/movable": "false"}


def job(name, pods=1, gpus=8, priority="low", **keywords):
    return sharing.job(name, pods, 1, priority, gpus=gpus, **keywords)


def urgent(pods=1, gpus=8, at="10h5m", name="urgent", **keywords):
    return job(name, pods, gpus, "high", at=at, **keywords)


def evictions(result):
    return [(each["time"], each["name"]) for each in result["events"] if each["type"] == "Evicted"]


def pod_named(result, name):
    return next(each for each in result["objects"] if each["kind"] == "Pod" and each["metadata"]["name"] == name)


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        pytest.param(
            [*nodes(2), job("saved", notes=saves("1h")), job("unsaved", at="1h"), urgent()],
            {"saved": 1},
            id="an old job that has just saved, before a newer one that has not",
        ),
        pytest.param(
            [*nodes(2), job("low", at="0s"), job("mid", priority="mid", at="10h"), urgent()],
            {"low": 1},
            id="the lowest priority, whatever it loses",
        ),
        pytest.param(
            [*nodes(2), job("big", at="5h"), *(job(f"small{n}", gpus=2, at="10h") for n in range(4)), urgent()],
            {f"small{n}": 1 for n in range(4)},
            id="four new pods, before one old one",
        ),
        pytest.param(
            [*nodes(1), job("half", gpus=4, at="9h"), *(job(f"s{n}", gpus=1, at="8h") for n in range(4)), urgent(1, 4)],
            {"half": 1},
            id="one pod that loses more than each of four, and less than all",
        ),
        pytest.param(
            [*nodes(1), job("half", gpus=4, at="9h"), *(job(f"s{n}", gpus=1, at="8h") for n in range(4)), urgent(1, 1)],
            {"s3": 1},
            id="one of the four, where one is enough",
        ),
        pytest.param(
            [*nodes(5), job("gang", 4, at="9h"), job("lone", at="7h"), urgent()],
            {"lone": 1},
            id="a gang counts whole",
        ),
        pytest.param(
            [*nodes(8), job("gang", 4, at="9h"), *(job(f"lone{n}", at="7h") for n in range(4)), urgent(4)],
            {"gang": 4},
            id="a gang that frees all that is needed counts once",
        ),
        pytest.param(
            [*nodes(8), job("gang", 4, at="9h"), job("old", at="7h"), job("new", 3, at="10h"), urgent(4)],
            {"new": 3, "old": 1},
            id="a gang does not go for one last pod",
        ),
        pytest.param(
            [*nodes(6), job("elastic", 4, minimum=2), job("rigid", 2, at="10h"), urgent(2)],
            {"elastic": 2},
            id="an elastic gang shrinks before a rigid one goes",
        ),
    ],
)
def test_the_victims_are_those_that_lose_least(objects, expected, config):
    result = simulate(objects, config=CONFIGS[config], until="10h6m")

    assert losses(result) == expected
    assert starts(result)["urgent"] == 10 * HOUR + 300


def test_what_a_budget_allows_goes_to_the_pod_that_loses_least():
    web = {"app": "web"}
    olds = job("old", gpus=4, labels=web), job("new", gpus=4, at="10h", labels=web)

    result = simulate([*nodes(1), sharing.budget("web", web, maxUnavailable=1), *olds, urgent(1, 4)], until="11h")

    assert losses(result) == {"new": 1}


def test_a_pod_that_frees_nothing_needed_takes_none_of_what_a_budget_allows():
    web = {"app": "web"}
    covered = [sharing.pod(name, 1, "low", on="n00", labels=web, gpus=gpus) for name, gpus in (("cpu", 0), ("gpu", 8))]
    other = sharing.pod("other", 1, "mid", on="n01", gpus=8)

    result = simulate([*nodes(2), sharing.budget("web", web, maxUnavailable=1), *covered, other, urgent()], until="11h")

    assert losses(result) == {"gpu": 1}


def test_reclaim_that_breaks_a_budget_is_not_chosen_for_losing_less():
    web, queues = {"app": "web"}, [queue("a", deserved={GPU: 16}), queue("b")]
    jobs = job("own", queue="a"), job("web", queue="b", at="10h", labels=web), urgent(queue="a")

    result = simulate(
        [*nodes(2), *queues, sharing.budget("web", web, maxUnavailable=0), *jobs],
        config=CONFIGS["volcano"],
        until="11h",
    )

    assert evictions(result)[0][1] == "own-w-0"


def test_without_the_preset_the_newest_goes():
    objects = [*nodes(2), job("saved", notes=saves("1h")), job("unsaved", at="1h"), urgent()]

    assert losses(simulate(objects, config=VOLCANO, until="11h")) == {"unsaved": 1}


def test_an_elastic_gang_grows_again():
    objects = [*nodes(6), job("elastic", 4, minimum=2), job("rigid", 2, at="10h"), urgent(2, run_for="1h")]

    assert sharing.running(simulate(objects, until="12h")) == {"elastic": 4, "rigid": 2}


def test_a_gang_whose_policy_restarts_it_is_not_elastic():
    restarting = job("elastic", 4, minimum=2)
    restarting["spec"]["policies"] = [{"event": "PodEvicted", "action": "RestartJob"}]
    objects = [*nodes(6), restarting, job("rigid", 2, at="10h"), urgent(2)]

    assert losses(simulate(objects, until="11h")) == {"rigid": 2}


def test_a_checkpoint_that_the_job_reports_counts():
    reported = {"scheduling.pumice/last-checkpoint": "2026-01-01T10:00:00Z", "scheduling.pumice/movable": "false"}
    objects = [*nodes(2), job("old"), job("old", at="10h", notes=reported), job("new", at="9h"), urgent()]

    assert losses(simulate(objects, until="11h")) == {"old": 1}


@pytest.mark.parametrize("seed", range(12))
def test_no_other_victims_for_a_pod_would_lose_less(seed):
    draw, residents = random.Random(seed), {}
    objects = nodes(draw.choice((3, 16)))
    for each in objects[len(CLASSES) :]:
        name, free = each["metadata"]["name"], 8
        while free:
            gpus, minutes = draw.choice([size for size in (1, 2, 4) if size <= free]), draw.randrange(600)
            pod, free = f"{name}-{free}", free - gpus
            residents.setdefault(name, {})[pod] = gpus, gpus * ((605 - minutes) * 60 + 1)
            objects.append(sharing.pod(pod, 1, "low", on=name, at=f"{minutes}m", gpus=gpus))
    wanted = draw.randint(2, 7)

    victims = sharing.evicted(simulate([*objects, urgent(1, wanted)], until="11h"))

    lost = {pod: loss for pods in residents.values() for pod, (_, loss) in pods.items()}
    choices = (c for pods in residents.values() for n in range(9) for c in itertools.combinations(pods.values(), n))
    least = min(sum(loss for _, loss in each) for each in choices if sum(gpus for gpus, _ in each) >= wanted)
    assert sum(map(lost.get, victims)) == least


def test_a_gang_with_a_network_limit_takes_the_rack_that_loses_least():
    racks = [any_node(f"{rack}{n}", 64, gpus=8, labels={"rack": rack}) for rack in "ab" for n in range(2)]
    tiers = [sharing.manifests.manifest("topology.volcano.sh/v1alpha1", "HyperNode", rack) for rack in "ab"]
    for rack in tiers:
        selector = {"labelMatch": {"matchLabels": {"rack": rack["metadata"]["name"]}}}
        rack["spec"] = {"tier": 1, "members": [{"type": "Node", "selector": selector}]}
    starts_at = {"a0": "10h", "a1": "1h", "b0": "8h", "b1": "8h"}
    pods = [sharing.pod(f"on{name}", 1, "low", on=name, at=at, gpus=8) for name, at in starts_at.items()]
    gang = urgent(2)
    gang["spec"]["networkTopology"] = {"mode": "hard", "highestTierAllowed": 1}

    assert sharing.evicted(simulate([*CLASSES, *racks, *tiers, *pods, gang], until="11h")) == ["onb0", "onb1"]


def test_room_under_a_limit_is_made_by_those_that_lose_least():
    team = queue("team", capability={GPU: 16})
    running = job("saved", queue="team", notes=saves("1h")), job("unsaved", queue="team", at="1h")

    assert losses(simulate([*nodes(4), team, *running, urgent(queue="team")], until="11h")) == {"saved": 1}


def test_reclaim_is_preferred_to_preemption_that_loses_more():
    queues = queue("ours", deserved={GPU: 16}), queue("theirs", deserved={GPU: 0})
    running = job("own", queue="ours"), job("borrower", queue="theirs", at="10h")
    objects = [*nodes(2), *queues, *running, urgent(queue="ours")]

    assert losses(simulate(objects, config=[VOLCANO, GOODPUT], until="11h")) == {"borrower": 1}


def test_kueue_s_victims_are_those_that_lose_least():
    preemption = {"withinClusterQueue": "LowerPriority"}
    quota = kueue.cluster_queue("team", {"any": {GPU: 16}}, preemption=preemption)
    tree = kueue.flavor("any"), quota, kueue.local_queue("team"), kueue.priority_class("top", 1000)
    saved = kueue.job("saved", "team", {GPU: 8}, notes=saves("1h"))
    others = (
        kueue.job("unsaved", "team", {GPU: 8}, at="1h"),
        kueue.job("top", "team", {GPU: 8}, priority="top", at="605m"),
    )

    result = simulate([*nodes(4), *tree, saved, *others], config={"presets": ["kueue", "goodput"]}, until="11h")

    assert losses(result) == {"saved": 1}


class TestDeclaringIsNoLoophole:
    @pytest.mark.parametrize(
        "notes",
        [
            pytest.param({}, id="nothing"),
            pytest.param(saves("10000h"), id="a checkpoint a year"),
            pytest.param({"scheduling.pumice/last-checkpoint": "1999-01-01T00:00:00Z"}, id="one long ago"),
            pytest.param({"scheduling.pumice/start-up-time": "10000h"}, id="an endless start-up"),
        ],
    )
    def test_a_borrower_is_reclaimed_at_once_whatever_it_says_it_would_lose(self, notes):
        queues = [queue(name, deserved={GPU: gpus}) for name, gpus in (("owner", 16), ("a", 0), ("b", 0))]
        running = job("older", queue="a"), job("declaring", queue="b", at="1h", notes=notes)
        objects = [*nodes(2), *queues, *running, job("owed", queue="owner", at="10h")]

        assert evictions(simulate(objects, config=[VOLCANO, GOODPUT], until="11h")) == [(10 * HOUR, "declaring-w-0")]

    def test_a_job_that_never_saves_goes_once_others_have_lost_a_day_of_its_work(self):
        saving = job("saving", notes=saves("4h"))
        stream = [urgent(name=f"urgent{n}", at=f"{4 * n + 3}h", run_for="1h") for n in range(1, 17)]

        result = simulate([*nodes(2), job("never"), saving, *stream], until="70h")

        # From its second day on it is spared eight times, and each time the other loses three hours.
        turns = [time // HOUR for time, name in evictions(result) if name == "never-w-0"]
        assert turns[0] == 27 + 8 * 4


class TestWaitingForACheckpoint:
    """The victim saves on the hour, and the preemptor comes five minutes before."""

    SAVED = 10 * HOUR + 15

    def play(self, *more, until="11h", config=None, preemptor=None, pods=1):
        objects = [*nodes(pods), job("victim", pods, notes=saves("1h")), preemptor or urgent(pods, at="9h55m"), *more]
        return simulate(objects, config=config, until=until)

    @pytest.mark.parametrize("pods", [1, 3])
    def test_the_victim_goes_just_after_it(self, pods):
        result = self.play(pods=pods)

        assert {time for time, _ in evictions(result)} == {self.SAVED}
        assert starts(result)["urgent"] == self.SAVED

    def test_the_victim_is_told_and_the_preemptor_is_nominated(self):
        result = self.play(until="9h56m")

        assert pod_named(result, "victim-w-0")["metadata"]["annotations"][EVICT_AT] == "2026-01-01T10:00:15Z"
        assert pod_named(result, "urgent-w-0")["status"]["nominatedNodeName"] == "n00"

    @pytest.mark.parametrize(
        ("comes", "config"),
        [
            pytest.param(585, None, id="over ten minutes"),
            pytest.param(595, GOODPUT | {"checkpointWait": "2m"}, id="over the configured time"),
            pytest.param(595, GOODPUT | {"checkpointWait": "0s"}, id="turned off"),
        ],
    )
    def test_nobody_waits_for_longer_than_the_bound(self, comes, config):
        assert starts(self.play(preemptor=urgent(at=f"{comes}m"), config=config))["urgent"] == comes * 60

    def test_a_large_gang_does_not_wait_to_save_a_little(self):
        more = [any_node(f"spare{n}", 64, gpus=8) for n in range(15)]

        assert starts(self.play(*more, preemptor=urgent(16, at="9h55m")))["urgent"] == 595 * 60

    def test_a_victim_that_reports_a_checkpoint_goes_at_once(self):
        report = saves("1h") | {"scheduling.pumice/last-checkpoint": "2026-01-01T09:57:00Z"}

        assert evictions(self.play(job("victim", at="9h57m", notes=report))) == [(597 * 60, "victim-w-0")]

    @pytest.mark.parametrize("pods", [1, 3])
    def test_the_victim_is_spared_if_the_preemptor_is_deleted(self, pods):
        result = self.play(preemptor=urgent(pods, at="9h55m", notes={"sim.pumice/delete-at": "9h57m"}), pods=pods)

        assert evictions(result) == []
        assert EVICT_AT not in pod_named(result, "victim-w-0")["metadata"]["annotations"]

    def test_the_victim_is_spared_if_room_comes_free(self):
        late = any_node("late", 64, gpus=8)
        late["metadata"]["annotations"] = {"sim.pumice/submit-at": "9h57m"}

        result = self.play(late)

        assert (evictions(result), starts(result)["urgent"]) == ([], 597 * 60)

    def test_a_victim_is_spared_if_enough_comes_free_for_only_the_other_to_go(self):
        late = any_node("late", 64, gpus=8, annotations={"sim.pumice/submit-at": "9h57m"})
        second = any_node("other", 64, gpus=8), job("second", notes=saves("1h"))

        result = self.play(late, *second, preemptor=urgent(2, at="9h55m"))

        assert (len(evictions(result)), starts(result)["urgent"]) == (1, self.SAVED)

    @pytest.mark.parametrize(("priority", "lost"), [("mid", {}), ("high", {"victim": 1})])
    def test_a_job_that_counted_on_the_room_of_a_deleted_preemptor_needs_its_own_right(self, priority, lost):
        others = job("small", gpus=1, at="1m"), job("fixed", gpus=7, priority="high", at="1m")
        deleted = urgent(1, 4, at="9h55m", notes={"sim.pumice/delete-at": "9h58m"})
        heir = job("heir", gpus=4, priority=priority, at="9h56m")
        victim = job("victim", priority="mid", notes=saves("1h"))

        result = simulate([*nodes(2), victim, *others, deleted, heir], config=[VOLCANO, GOODPUT], until="11h")

        assert losses(result) == lost
        assert starts(result).get("heir") == (self.SAVED if lost else None)

    def test_a_higher_preemptor_takes_over_the_wait(self):
        preemptor = job("first", priority="mid", at="9h55m")

        told, ended = (self.play(urgent(at="9h57m"), preemptor=preemptor, until=until) for until in ("9h58m", "11h"))

        assert pod_named(told, "victim-w-0")["metadata"]["annotations"][EVICT_AT] == "2026-01-01T10:00:15Z"
        assert (evictions(ended), sharing.running(ended)) == ([(self.SAVED, "victim-w-0")], {"urgent": 1})

    def members(self, *notes):
        group = pod_group("victim", len(notes))
        group["metadata"]["annotations"] = saves("1h")
        notes = [{GROUP_ANNOTATION: "victim"} | each for each in notes]
        return [group, *(sharing.pod(f"victim-{n}", gpus=8, notes=each) for n, each in enumerate(notes))]

    @pytest.mark.parametrize(("exit_code", "expected"), [("0", []), ("1", [(597 * 60, "victim-1")])])
    def test_a_gang_goes_early_if_a_member_fails_but_not_if_one_succeeds(self, exit_code, expected):
        first = {"sim.pumice/run-for": "9h57m", "sim.pumice/exit-code": exit_code}
        gang = self.members(first, {"sim.pumice/run-for": "9h58m"})

        assert evictions(simulate([*nodes(2), *gang, urgent(2, at="9h55m")], until="11h")) == expected

    @pytest.mark.parametrize("member", [0, 1])
    def test_one_member_may_report_for_its_gang(self, member):
        notes = [{}, {}]
        notes[member] = {"sim.pumice/submit-at": "9h57m", "scheduling.pumice/last-checkpoint": "2026-01-01T09:57:00Z"}
        report = self.members(*notes)[1 + member]

        result = simulate([*nodes(2), *self.members({}, {}), report, urgent(2, at="9h55m")], until="11h")

        assert {time for time, _ in evictions(result)} == {597 * 60}

    def test_the_group_of_a_victim_that_is_told_says_that_it_runs(self):
        result = simulate([*nodes(2), *self.members({}, {}), urgent(2, at="9h55m")], until="9h59m")

        status = final(result, "PodGroup")["victim"]["status"]
        assert (status["phase"], [each["type"] for each in status["conditions"]]) == ("Running", ["Scheduled"])

    def test_no_victim_runs_past_its_time_limit(self):
        result = self.play(sharing.queue_rules("default", maxRunTime="9h58m"))

        assert evictions(result) == [(595 * 60, "victim-w-0")]

    def test_a_job_that_is_about_to_save_goes_before_one_that_would_lose_more_than_the_wait(self):
        result = self.play(any_node("other", 64, gpus=8), job("newer", at="9h30m"))

        assert evictions(result) == [(self.SAVED, "victim-w-0")]

    @pytest.mark.parametrize("config", CONFIGS)
    @pytest.mark.parametrize(("pods", "gpus", "interval"), [(1, 1, "30m"), (16, 8, "1h")])
    def test_a_checkpoint_that_is_not_worth_the_wait_does_not_make_its_job_the_victim(
        self, pods, gpus, interval, config
    ):
        pins = [{"nodeSelector": {HOST: name}, "gpus": gpus} for name in ("n00", "n01")]
        running = job("saving", notes=saves(interval), **pins[0]), job("newer", at="9h45m", **pins[1])
        objects = [*nodes(pods + 1), *running, urgent(pods, at="9h55m")]

        assert evictions(simulate(objects, config=CONFIGS[config], until="11h")) == [(595 * 60, "newer-w-0")]

    def test_a_wait_of_over_ten_minutes_cannot_be_configured(self):
        result = run("validate", objects=nodes(1), config=GOODPUT | {"checkpointWait": "1h"})

        assert result.status == 2
        assert "checkpointWait: expected at most 600s, got '1h'" in result.stderr
