"""A real browser: conda-forge's Firefox, headless, driven by Selenium."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from selenium import webdriver

from testbed.binaries import binary

_PREFERENCES = {
    "network.dns.disabled": True,  # so that it reaches nothing but the addresses that it is given
    "network.proxy.type": 0,
    "general.smoothScroll": False,
}


@contextmanager
def firefox(log: Path, *, dark: bool = False) -> Iterator[webdriver.Firefox]:
    """Errors in scripts and breaches of a content security policy go to `log`."""
    driver = binary("geckodriver")
    program = Path(driver).with_name("firefox").resolve()
    options = webdriver.FirefoxOptions()
    options.binary_location = str(program)
    options.add_argument("-headless")
    for name, value in {**_PREFERENCES, "layout.css.prefers-color-scheme.content-override": int(not dark)}.items():
        options.set_preference(name, value)
    # The package expects the system's GTK, which a server lacks, so one is installed beside it.
    libraries = os.pathsep.join(map(str, (program.parent, Path(driver).parents[1] / "lib")))
    service = webdriver.FirefoxService(driver, log_output=str(log), env=os.environ | {"LD_LIBRARY_PATH": libraries})
    with webdriver.Firefox(options, service) as browser:
        browser.set_window_size(1320, 1000)
        yield browser
