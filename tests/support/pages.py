"""Fixtures for tests in a real browser. One Firefox serves a whole session.

def test_a_job_is_listed(browser, open_page):
    tab = open_page("simulate", objects=[node("n"), pod("a")])
    assert tab.texts("#timeline .name") == ["default/a"]
"""

import pytest

from tests.support.cli import run
from tests.support.live import eventually, program

_LISTEN = """
window.faults = [];
addEventListener("error", (event) => faults.push(event.message));
addEventListener("securitypolicyviolation", (event) => faults.push(event.violatedDirective));
"""


class Tab:
    def __init__(self, browser, url):
        self.browser = browser
        browser.get(url)
        self.script(_LISTEN)
        eventually(lambda: self.text("#evictions"), seconds=30)  # the last to be drawn

    def script(self, source, *arguments):
        return self.browser.execute_script(source, *arguments)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        return self.script("return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)", selector)

    def text(self, selector):
        return " ".join(self.texts(selector))

    def table(self, title):
        source = """
            const table = [...document.querySelectorAll("table")].find((each) => each.ariaLabel === arguments[0]);
            return [...table.tBodies[0].rows].map((row) => [...row.cells].map((cell) => cell.textContent));
        """
        return self.script(source, title)

    def tiles(self):
        return dict(zip(self.texts("#tiles dt"), self.texts("#tiles dt + dd"), strict=True))

    def press(self, *keys):
        """Goes to whatever has the focus."""
        from selenium.webdriver import ActionChains

        ActionChains(self.browser).send_keys(*keys).perform()

    @property
    def faults(self):
        return self.script("return faults.splice(0)")


@pytest.fixture(scope="session")
def start_browser(tmp_path_factory):
    program("geckodriver")
    from testbed.browser import firefox

    return lambda **options: firefox(tmp_path_factory.mktemp("firefox") / "log", **options)


@pytest.fixture(scope="session")
def browser(start_browser):
    with start_browser() as started:
        yield started


@pytest.fixture
def open_page(browser, tmp_path):
    """Runs a command with `--html`, and opens the page. The test fails if its script errs or its policy is breached."""
    tabs = []

    def open_it(*arguments, within=browser, **keywords):
        path = tmp_path / f"page-{len(tabs)}.html"
        done = run(*arguments, "--html", path, **keywords)
        assert path.exists(), done.stderr
        tabs.append(Tab(within, path.as_uri()))
        return tabs[-1]

    yield open_it
    assert not tabs or tabs[-1].browser is not browser or not tabs[-1].faults
