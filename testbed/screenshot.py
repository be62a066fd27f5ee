"""Takes the picture of a page that the docs show."""

import subprocess
import sys
import tempfile
from pathlib import Path

from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from testbed.browser import firefox

_ROOT = Path(__file__).parents[1]
_EXAMPLE = "-f", "examples/busy-day/cluster", "--config", "examples/busy-day/reclaim.yaml"
_CROP = """
document.getElementById("timeline").style.maxHeight = `${8 * 22 + 2}px`;
for (const each of document.querySelectorAll("section:has(#timeline) ~ section")) each.hidden = true;
document.body.style.paddingBottom = "8px";
document.activeElement.blur();
scrollTo(0, 0);
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, firefox(Path(folder, "log")) as browser:
        page = Path(folder, "page.html")
        subprocess.run([sys.executable, "-m", "pumice", "simulate", *_EXAMPLE, "--html", page], cwd=_ROOT, check=True)
        browser.get(page.as_uri())
        Select(browser.find_element("id", "job-order")).select_by_value("wait")
        browser.find_element("id", "map").send_keys(Keys.END, Keys.LEFT)
        browser.execute_script(_CROP)
        browser.save_full_page_screenshot(str(_ROOT / "docs" / "page.png"))


if __name__ == "__main__":
    main()
