"""What a page tells somebody who comes with a question. All but a few tests read one page, in a real browser."""

import pytest
from selenium.webdriver import Keys

from pumice.plugins.devices.packing.mix import Mix
from tests.support.cli import run
from tests.support.live import eventually
from tests.support.manifests import GPU, node, taint
from tests.support.pages import Tab
from tests.support.sharing import CLASSES, job, pod, queue
from tests.support.timelines import clock_annotations

SWEEP = "research/llama-70b-instruct-finetune-on-support-tickets-lr{}-with-long-context-and-packing-20260101"
PREEMPTS = "presets: [short-waits]"


def declaring(hours):
    return {"run_for": f"{hours}h", "notes": {"scheduling.pumice/expected-run-time": f"{hours}h"}}


def cluster():
    """One node takes pods, until the clock is stopped at 10h.

    `first` has it from 0 to 2h and from 3h to 9h, and `urgent` in between. `second` has it from 9h to 12h.
    """
    cordoned, unready = node("b-cordoned", gpus=8, unschedulable=True), node("c-unready", gpus=8)
    unready["metadata"]["annotations"] = clock_annotations(outages="0s-99h")
    tainted = node("d-tainted", gpus=8, taints=[taint("team", value="speech")])
    return [
        *(node("a-open", gpus=8), cordoned, unready, tainted),
        *(node("e-free", gpus=1), *CLASSES, queue("closed", capability={GPU: 1})),
        job("first", 1, gpus=8, **declaring(6)),
        pod("urgent", 1, "high", gpus=8, at="2h", **declaring(1)),
        pod("second", gpus=8, at="4h", **declaring(3)),
        pod("third", gpus=8, at="8h", **declaring(3)),
        job("withdrawn", 1, gpus=8, at="1h", queue="closed", notes=clock_annotations(delete_at="90m")),
        *(pod(SWEEP.format(rate), gpus=8, at="9h30m", **declaring(3)) for rate in range(7)),
    ]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    page = tmp_path_factory.mktemp("page") / "page.html"
    assert run("simulate", "--until", "10h", "--html", page, objects=cluster(), config=PREEMPTS).status == 0
    return page.as_uri()


@pytest.fixture
def view(browser, address):
    """Goes to a view by its address. The page is loaded again only if another test has left it."""
    tab = Tab(browser, f"{address}#")

    def go(fragment=""):
        tab.script("location.hash = arguments[0]; dispatchEvent(new Event('hashchange'))", fragment)
        return tab

    yield go
    assert not tab.faults


def test_a_waiting_job_has_its_place_in_line_and_its_start(view):
    tab = view("job=default/third")

    assert tab.texts("#waiting td > div")[0] == "default/third 8 GPUs, 1st in default, starts about 12h"
    assert tab.texts("#job li")[-1].startswith("At the end 1st in default, starts about 12h. 0/5 nodes")


def test_so_it_has_in_the_text():
    told = " ".join(run("simulate", "--until", "10h", objects=cluster(), config=PREEMPTS).stdout.split())

    assert f"default/third 1st in default 12h {SWEEP.format(0)} 2nd in default 15h" in told


def test_a_job_that_failed_once_and_was_then_deleted_counts_as_deleted(open_page):
    retried = job("retried", 1, gpus=8, run_for="1h", notes=clock_annotations(delete_at="2h"))
    retried["spec"]["tasks"][0]["template"]["metadata"]["annotations"] |= clock_annotations(exit_code=1)
    retried["spec"] |= {"policies": [{"event": "PodFailed", "action": "RestartJob"}], "queue": "q"}
    tab = open_page(
        "simulate", objects=[node("n", gpus=8), queue("q"), queue("q", capability={GPU: 1}, at="30m"), retried]
    )

    tab.find("#job-0").click()

    assert tab.text("#job p").endswith("deleted at 2h.")
    assert tab.texts("#job li")[0] == "1h Interrupted (Restarted): 1 pod, 8.0 GPU-hours lost."


def test_a_job_that_waited_and_then_ran_says_why(view):
    waited, *_ = view("job=default/second").texts("#job li")

    assert waited.startswith("4h Waited: 0/5 nodes are available")


def test_a_story_has_the_evictions(view):
    told = view("job=default/first").texts("#job li")

    assert told[0] == "2h Evicted for default/urgent (Preempted): 1 pod, 16.0 GPU-hours lost."
    assert told[1].startswith("2h Waited: ")


def test_each_job_counts_as_what_became_of_it(view):
    tab = view("job=default/withdrawn")

    assert tab.text("#job p").endswith("waited 30m, deleted at 1h30m.")
    assert [tab.tiles()[name] for name in ("Jobs started", "Jobs waiting", "p95 wait")] == ["3", "8", "≥ 5h"]
    assert [row[:2] for row in tab.table("All jobs")][-2:] == [["still waiting", "8"], ["deleted while waiting", "1"]]


def test_the_longest_wait_is_first_whether_or_not_it_is_over(view):
    assert view("order=wait").texts("#timeline .name")[:3] == ["default/second", "default/third", "default/first"]


def test_nodes_that_take_no_pods_do_not_look_free(view):
    def told(name):
        return view(f"at=3600&node={name}").find("#node").text.splitlines()[1:3]

    assert "8 of 8 GPUs in use, 0 free" in told("a-open")
    assert told("b-cordoned") == ["Cordoned", "0 of 8 GPUs in use, 8 idle"]
    assert told("c-unready") == ["Not ready", "0 of 8 GPUs in use, 8 idle"]
    assert told("d-tainted") == ["Tainted team=speech", "0 of 8 GPUs in use, 8 idle"]
    colours = """
        const pen = document.getElementById("map").getContext("2d"), scale = devicePixelRatio;
        const cell = (index) => pen.getImageData((8 + 107 * index) * scale, 25 * scale, 12, 12).data.buffer;
        return [1, 2, 3, 4].map((index) => new Set(new Uint32Array(cell(index))).size > 1);
    """
    assert view("at=3600").script(colours) == [True, True, True, False]


def test_room_that_is_kept_for_a_job_is_shown(view):
    tab = view("at=18000&node=a-open")

    assert tab.table("Room kept") == [
        ["default/second", "It is first in line and waits for pods to end.", "4h", "9h", "a-open"]
    ]
    assert "Room is kept for default/second" in tab.text("#node")


def test_the_rest_of_a_list_can_be_opened(view):
    tab = view()
    before, more = len(tab.texts("#waiting a")), tab.find("#waiting td .more")
    hidden = int(more.text.split()[1])

    more.click()

    assert (len(tab.texts("#waiting a")), before + hidden) == (8, 8)


def test_at_phone_width_long_names_differ_and_reasons_can_be_read(view):
    tab = view("find-job=llama")
    size = tab.browser.get_window_size()
    overflowing = """
        const right = document.documentElement.getBoundingClientRect().right;
        const cut = (each) => each.scrollWidth > each.clientWidth || each.getBoundingClientRect().right > right;
        return [...document.querySelectorAll("section, #timeline .name, .stacks td")].filter(cut).length;
    """
    narrow = "document.documentElement.style.width = arguments[0]; dispatchEvent(new Event('resize'))"
    try:
        for window, page in (size["width"], ""), (500, "390px"):  # Firefox has no narrower window
            tab.browser.set_window_size(window, size["height"])
            tab.script(narrow, page)
            eventually(lambda: tab.script(overflowing) == 0, seconds=30)
            assert len(set(tab.texts("#timeline .name"))) == 7
        assert tab.find("#waiting td:last-child").size["width"] > 300
    finally:
        tab.script(narrow, "")
        tab.browser.set_window_size(size["width"], size["height"])


@pytest.mark.parametrize("fragment", ["at=x&from=9&to=1&resource=constructor&order=__proto__&queue=no&job=no", "%zz"])
def test_an_address_that_makes_no_sense_gives_the_first_view(view, fragment):
    first = view().text("main")

    assert view(fragment).text("main") == first


def test_a_reload_shows_the_same_view(view):
    tab = view()
    tab.find("#resources label:nth-child(2)").click()
    tab.find("#legend [data-key=default]").click()
    tab.find("#job-order").send_keys("Longest")
    tab.find("#job-filter").send_keys("default/")
    tab.find("#job-0").click()
    tab.find("#zoom-in").click()
    tab.find("#node-filter").send_keys("-")
    tab.find("#map").send_keys(Keys.RIGHT)
    eventually(lambda: "node=b-cordoned" in tab.browser.current_url, seconds=30)
    shown = """
        const fields = [...document.querySelectorAll("input, select")].map((each) => [each.value, each.checked]);
        const ids = ["job", "node", "moment-text", "legend", "use", "timeline"];
        return [fields, ids.map((id) => document.getElementById(id).textContent)];
    """
    before, url = tab.script(shown), tab.browser.current_url

    tab.browser.get("about:blank")

    assert Tab(tab.browser, url).script(shown) == before
    assert tab.text("#job p").startswith("default/second")


def test_asking_why_a_gang_waits_teaches_the_packing_nothing(monkeypatch, tmp_path):
    gang = job("gang", 5, gpus=8)
    gang["spec"]["tasks"].append(job("", 2, gpus=2)["spec"]["tasks"][0] | {"name": "small"})
    gang["spec"]["minAvailable"] = 7
    objects = [*(node(f"n{index}", 64, gpus=8) for index in range(4)), gang]
    objects += [pod(f"p{hour}", gpus=1, at=f"{hour}h") for hour in range(3)]
    lessons, learn = [], Mix.__init__
    monkeypatch.setattr(Mix, "__init__", lambda mix, seen: lessons[-1].append(dict(seen)) or learn(mix, seen))

    for flags in (), ("--html", tmp_path / "page.html"):
        lessons.append([])
        run("simulate", "-o", "json", *flags, objects=objects, config="presets: [gpu-packing]")

    assert lessons[0] == lessons[1]
    assert any(lessons[0])
