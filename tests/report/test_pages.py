"""The pages of `simulate` and `compare`, in a real browser."""

import re
import zipfile
from contextlib import nullcontext
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from selenium.webdriver import ActionChains, Keys

from tests.support import claims, devices
from tests.support.cli import run
from tests.support.live import eventually
from tests.support.manifests import GPU, node
from tests.support.reservations import gpu_nodes, reservation
from tests.support.sharing import job, pod, queue, tiers

ROOT = Path(__file__).parents[2]
EXAMPLE = "-f", ROOT / "examples/busy-day/cluster"
RECLAIM = ROOT / "examples/busy-day/reclaim.yaml"


@pytest.fixture
def tab(open_page):
    """`big` holds all 8 GPUs from 0 to 2h and from 3h to 13h. `own` evicts it, and holds 4 in between."""
    objects = [
        *(node(name, gpus=4) for name in ("n1", "n2")),
        *(queue(name, deserved={GPU: 4}) for name in ("lender", "borrower")),
        job("big", 2, queue="borrower", gpus=4, run_for="10h"),
        job("own", 1, queue="lender", gpus=4, run_for="1h", at="2h"),
        pod("huge", gpus=64, at="12h"),
    ]
    return open_page("simulate", objects=objects, config=tiers("reclaim", second=["capacity"]))


def legend(tab):
    return dict(zip(tab.texts("#legend .name"), tab.texts("#legend b"), strict=True))


def click_at(tab, share, drag_to=None):
    """On the first chart, so far along its time axis."""
    chart = tab.find("#use svg")
    width = chart.size["width"]
    actions = ActionChains(tab.browser, duration=0)
    for each, then in (share, actions.click_and_hold), (drag_to or share, actions.release):
        actions.move_to_element_with_offset(chart, round(52 + each * (width - 64) - width / 2), 0)
        then()
    actions.perform()


def test_a_page_tells_what_happened(tab):
    assert tab.tiles() == {
        "Useful GPU-hours": "84.0",
        "GPU-hours lost": "16.0",
        "GPUs held": "96.2%",
        "Jobs started": "2",
        "Jobs waiting": "1",
        "Median wait": "1h",
        "p95 wait": "never",
    }
    assert tab.texts("#timeline .name") == ["default/big", "default/own", "default/huge"]
    assert tab.table("All jobs") == [["at once", "1", ""], ["up to 1h", "1", ""], ["never started", "1", ""]]
    assert tab.table("Evictions") == [
        ["2h", "default/big", "borrower", "default/own", "lender", "Reclaimed", "2", "16.0"]
    ]
    ((who, pods, waited, why),) = tab.table("What waits")
    assert (who, pods, waited) == ("default/huge 64 GPUs, 1st in default", "1", "1h")
    assert "nvidia.com/gpu" in why


def test_bars_and_areas_lie_where_the_times_say(tab):
    bars = tab.script("""
        const track = document.querySelector("#job-0 .track");
        const hour = (pixels) => Math.round((13 * pixels) / track.clientWidth);
        const ends = (bar) => [bar.offsetLeft, bar.offsetLeft + bar.offsetWidth];
        return [...track.children].map((bar) => [bar.className, ...ends(bar).map(hour)]);
    """)
    covered = """
        const [index, hour, gpus] = arguments, chart = document.querySelectorAll("#use svg")[index];
        const areas = [...chart.querySelectorAll("path:not(.capacity)")], full = areas[0].getBBox();
        const point = new DOMPoint(full.x + (full.width * hour) / 13, full.y + full.height * (1 - gpus / 8));
        return areas.findLast((each) => each.isPointInFill(point))?.style.fill;
    """
    borrower, lender, _ = tab.script(
        "return [...document.querySelectorAll('#legend i')].map((i) => i.style.background)"
    )

    assert bars == [["wait", 2, 3], ["run", 0, 2], ["run", 3, 13], ["lost", 0, 2], ["eviction", 2, 2]]
    assert [tab.script(covered, 0, *point) for point in ((1, 7), (2.5, 3), (2.5, 5))] == [borrower, lender, None]
    assert [tab.script(covered, 1, hour, 1) for hour in (1, 5)] == ["var(--lost)", "var(--useful)"]


def test_a_click_chooses_a_moment_and_a_drag_zooms(tab):
    click_at(tab, 2.5 / 13)
    assert legend(tab) == {"borrower": "0", "lender": "4", "default": "0"}
    assert "default/own 4 GPUs" in tab.text("#node")

    click_at(tab, 5 / 13, drag_to=8 / 13)
    assert tab.texts("#timeline .name") == ["default/big"]
    assert legend(tab)["borrower"] == "8"

    tab.find("#zoom-all").click()
    assert len(tab.texts("#timeline .name")) == 3


def test_all_of_it_works_by_keyboard(tab):
    def tab_to(selector):
        for _ in range(20):
            tab.press(Keys.TAB)
            if tab.script("return document.activeElement.matches(arguments[0])", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to("[name=resource]")
    tab.press(Keys.RIGHT)
    assert legend(tab)["borrower"] == "2"
    tab.press(Keys.LEFT)
    tab_to("#moment")
    tab.press(Keys.END)
    assert (tab.text("#moment-text"), legend(tab)["borrower"]) == ("13h", "0")
    tab_to("[data-key=lender]")
    tab.press(Keys.ENTER)
    assert tab.texts("#timeline .name") == ["default/own"]
    tab.press(Keys.ENTER)  # the focus has stayed, though the legend was drawn again
    tab_to("#map")
    tab.press(Keys.RIGHT)
    assert tab.text("#node h3") == "n2"
    tab_to("#timeline")
    tab.press(Keys.DOWN, Keys.DOWN, Keys.ENTER)
    story = "default/own, in queue lender: 1 pod, 4 GPUs, waited 0s, started at 2h, succeeded at 3h."
    assert (tab.text("#job"), tab.text("#map-when")) == (story, "at 2h")


def test_the_map_shows_each_card_and_its_tenants(open_page):
    shared = [devices.vgpu_node("a-shared", 16000, 16000), devices.device_pod("part", devices.vgpu(12000))]
    claimed = [claims.GPU_CLASS, *claims.gpu_node("b-claimed", 2), claims.claim("c"), pod("user", **claims.using("c"))]
    out_of_reach = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Exists"}]}]}
    pool = claims.device_slice("rack", 1, nodeSelector=out_of_reach)
    tab = open_page("simulate", objects=[*shared, *claimed, pool], config="presets: []")
    filled = """
        const pen = document.getElementById("map").getContext("2d"), scale = devicePixelRatio;
        const { data } = pen.getImageData(39 * scale, 21 * scale, 1, 46 * scale);
        return data.filter((red, index) => index % 4 === 0 && data[index + 2] - red > 60).length / (46 * scale);
    """

    assert tab.texts("#node li") == ["a-shared-0 free", "a-shared-1", "default/part 75%"]
    assert tab.script(filled) == pytest.approx(0.75, abs=0.04)
    tab.find("#node-filter").send_keys("claimed")
    assert tab.texts("#node li")[:3] == ["b-claimed/gpu-0", "default/user 100%", "b-claimed/gpu-1 free"]
    assert "GPUs held35.0%of 5 on 2 nodes" in tab.text("#tiles")


def test_a_long_timeline_holds_only_the_rows_in_sight(open_page):
    tab = open_page("simulate", objects=[node("n", cpu=999, pods=999), *(pod(f"p{i}") for i in range(400))])

    tab.find("#timeline").send_keys(Keys.END)

    assert tab.text("#timeline [aria-selected=true] .name") == "default/p399"
    assert len(tab.texts("#timeline .row")) <= 30
    tab.find("#job-filter").send_keys("p12")
    assert tab.texts("#timeline .name") == ["default/p12", *(f"default/p12{i}" for i in range(10))]


def test_an_empty_input_makes_a_page(open_page):
    tab = open_page("simulate", objects=[])

    assert (tab.text("#node"), tab.text("#job"), tab.text("#waiting")) == ("No nodes.", "No jobs.", "Nothing.")
    assert not re.search("NaN|undefined|Infinity", tab.script("return document.querySelector('main').outerHTML"))


def test_a_comparison_shows_both_sides_and_its_script_agrees_with_the_command(open_page):
    tab = open_page("compare", *EXAMPLE, "--with-config", RECLAIM, "--fail-if", "evicted-pods>0")

    assert tab.text("#verdicts").startswith("Failed evicted-pods>0")
    assert tab.texts("#use h3")[:2] == ["Baseline: GPUs held", "Candidate: GPUs held"]
    for side, role in reversed(list(enumerate(("Baseline", "Candidate")))):
        tab.find(f"#sides label:nth-child({side + 1})").click()
        for told, worked_out in ("By queue", "Waits by queue"), ("By job size", "Waits by size"):
            expected = [[cell.split(" → ")[-side] for cell in (row[0], *row[-4:])] for row in tab.table(told)]
            assert [row[:3] + row[4:] for row in tab.table(worked_out)] == expected, role
        assert list(tab.tiles().values())[:2] == [row[1 + side] for row in tab.table("Overall")[:2]]
    assert tab.text("#evictions") == "Nobody."
    assert "side=baseline" in tab.browser.current_url


def test_the_policy_lets_nothing_else_run_or_load(tab):
    tab.script("""
        const style = document.createElement("style");
        style.textContent = "body { display: none }";
        const image = document.createElement("img");
        image.src = URL.createObjectURL(new Blob([]));
        document.body.append(style, image);
        try { document.body.innerHTML = "<b>markup</b>"; } catch {}
    """)
    breaches = set()

    eventually(lambda: breaches.update(tab.faults) or len(breaches) == 3, seconds=30)

    assert breaches == {"style-src-elem", "img-src", "require-trusted-types-for"}
    assert tab.find("body").is_displayed()


@pytest.mark.parametrize("dark", [False, True])
def test_text_is_legible_in_light_and_dark(open_page, start_browser, browser, dark):
    contrasts = """
        const light = (colour) => {
            const [r, g, b] = colour.match(/[\\d.]+/g).map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
            return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
        };
        const behind = (each) => {
            const colour = getComputedStyle(each).backgroundColor;
            return colour.startsWith("rgba") ? behind(each.parentElement) : light(colour);
        };
        const hasText = (each) => [...each.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
        const ratios = [...document.querySelectorAll("header *, main *")].filter(hasText)
            .map((each) => light(getComputedStyle(each).color) / behind(each));
        return [behind(document.body), Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)))];
    """
    objects = [node("n", gpus=8), *(pod(f"p{i}", gpus=8, run_for="1h") for i in range(2))]

    with start_browser(dark=True) if dark else nullcontext(browser) as within:
        background, least = open_page("compare", "--add-nodes", "n=2", objects=objects, within=within).script(contrasts)

    assert (background < 0.2) == dark
    assert least >= 4.5


def test_a_page_is_the_same_every_time_and_names_no_other_file(tmp_path):
    pages = []
    for name in "first", "second":
        assert run("simulate", *EXAMPLE, "--until", "3h", "--html", tmp_path / name).status == 0
        pages.append((tmp_path / name).read_text())

    assert pages[0] == pages[1]
    assert re.findall(r"""(?:src|href)=["']([^"']*)|url\(|@import""", pages[0]) == ["data:,"]


def test_the_wheel_holds_the_assets(tmp_path):
    wheel = next(WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"]))

    assets = {f"pumice/report/html/assets/{each.name}" for each in (ROOT / "src/pumice/report/html/assets").iterdir()}
    assert "pumice/report/html/assets/page.css" in assets
    assert assets <= set(zipfile.ZipFile(wheel).namelist())


def test_a_page_lists_the_reservations_and_says_which_keeps_a_node(open_page):
    asked = [reservation("repair", 1, 2, rack="a"), reservation("big", 1, 2, 5)]
    tab = open_page("simulate", objects=[*gpu_nodes("ab"), *asked, pod("work", gpus=8, at="2h", run_for="10m")])

    assert tab.table("Reservations") == [
        ["repair", "Ended", "1h", "2h", "(maintenance)", "1", "n0"],
        ["big", "Refused", "1h", "2h", "(maintenance)", "0", "It needs 5 nodes, and only 2 match."],
    ]
    assert "Kept by Reservation repair" in tab.find("#node").text
