"""The live page in a real browser, while its data changes or stops coming. A simulation provides the data."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from selenium.webdriver import ActionChains

from pumice.report.html.document import live_page
from tests.support.cli import run
from tests.support.live import eventually
from tests.support.manifests import node
from tests.support.pages import Tab
from tests.support.sharing import pod


class Dashboard(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.answers.wait()
        body = live_page()[0] if self.path == "/" else self.server.history
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def histories(tmp_path_factory):
    """As of 2h and of 4h. In between, five large jobs arrive, and go to the top of the order by size."""
    objects = [node("n", gpus=8), pod("a-runs", gpus=8), pod("clock", at="9h")]
    objects += [pod(f"early-{index}", gpus=1) for index in range(60)]
    objects += [pod(f"late-{index}", 99, gpus=8, at="3h") for index in range(5)]
    page, made = tmp_path_factory.mktemp("page") / "page.html", []
    for until in "2h", "4h":
        run("simulate", "--until", until, "--html", page, objects=objects, config="presets: []")
        data = json.loads(re.search(r'application/json">(.*?)</script>', page.read_text(), re.DOTALL)[1])
        made.append(json.dumps(data | {"live": True, "inStep": True}).encode())
    return made


@pytest.fixture
def server(histories):
    with ThreadingHTTPServer(("127.0.0.1", 0), Dashboard) as started:
        started.history, started.answers = histories[0], threading.Event()
        started.handle_error = lambda *_: None  # the page gives up on a request that hangs
        started.answers.set()
        threading.Thread(target=started.serve_forever, args=[0.01]).start()
        yield started
        started.answers.set()
        started.shutdown()


@pytest.fixture
def tab(browser, server):
    yield (opened := Tab(browser, f"http://127.0.0.1:{server.server_port}/#order=size"))
    assert not opened.faults
    browser.get("about:blank")


def ask_again(tab):
    tab.script("document.dispatchEvent(new Event('visibilitychange'))")


@pytest.fixture
def refresh(tab, server, histories):
    def to_later():
        server.history = histories[1]
        ask_again(tab)
        eventually(lambda: tab.tiles()["Jobs waiting"] == "65", seconds=30)

    return to_later


def test_a_refresh_keeps_selected_text_and_scroll_positions(tab, refresh):
    tab.find("#waiting td .more").click()
    tab.script("""
        document.getElementById("timeline").scrollTop = 20 * 22;
        getSelection().selectAllChildren(document.querySelector("#waiting tbody tr"));
    """)
    seen = """
        const box = document.getElementById("timeline"), top = box.getBoundingClientRect().top;
        const rows = [...box.querySelectorAll(".row")];
        return [`${getSelection()}`, rows.find((row) => row.getBoundingClientRect().top >= top)?.title];
    """
    before = eventually(lambda: (found := tab.script(seen))[1] == "default/early-19" and found, seconds=30)

    refresh()

    assert tab.script(seen) == before
    assert "default/early-59" in before[0]


def test_a_drag_outlasts_a_refresh_and_a_search_finds_what_came_after_the_zoom(tab, refresh):
    chart = tab.find("#use svg")
    ActionChains(tab.browser, duration=0).move_to_element_with_offset(chart, -400, 0).click_and_hold().perform()

    refresh()
    ActionChains(tab.browser, duration=0).move_by_offset(300, 0).release().perform()

    assert tab.text("#job-count") == "61 of 66"
    tab.find("#job-filter").send_keys("late-3")
    assert tab.texts("#timeline .name") == ["default/late-3"]


def test_a_hang_is_told_wherever_the_page_is_scrolled_to_and_costs_no_pause_afterwards(tab, server, histories):
    tab.script("""
        const [later, now] = [setTimeout, performance.now.bind(performance)];
        window.pauses = [];
        window.setTimeout = (act, pause) => pauses.push(pause) && later(act, pause === 5000 ? 0 : pause);
        window.lateBy = 0;
        performance.now = () => now() + lateBy;
        scrollTo(0, 600);
    """)
    assert tab.text("#moment-text") == "present"
    server.answers.clear()

    ask_again(tab)

    eventually(lambda: tab.text("#notice").startswith("pumice does not answer. This is how things stood"), seconds=30)
    assert tab.text("#moment-text") != "present"
    box = tab.script("return [document.getElementById('notice').getBoundingClientRect().toJSON(), innerHeight]")
    assert 0 <= box[0]["top"] < round(box[0]["bottom"]) <= box[1]

    tab.script("lateBy = 25000; pauses.length = 0")
    server.history = histories[1]
    server.answers.set()

    eventually(lambda: tab.tiles()["Jobs waiting"] == "65" and tab.text("#moment-text") == "present", seconds=30)
    assert tab.script("return pauses.find((pause) => pause >= 3000)") < 25000
