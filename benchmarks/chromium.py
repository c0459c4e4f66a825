"""The Chromium on PATH, without a window or a network, for the tests and the benchmark of the report's browser."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from selenium.webdriver import Chrome, ChromeOptions, ChromeService

# Where Chrome is installed too, as on GitHub's machines, the driver is the one for Chrome.
BROWSER = next(filter(None, map(shutil.which, ("google-chrome", "chromium", "chromium-browser"))), None)
DRIVER = shutil.which("chromedriver")
MISSING = None if BROWSER and DRIVER else "Chromium or chromedriver is not on PATH"
_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server"),
    *("--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1280,900"),
)
_WAIT = """
const [done, questions] = [arguments[0], document.getElementById("questions")];
const check = () => (questions.getAttribute("aria-busy") === "false" ? done() : setTimeout(check, 5));
check();
"""


@contextmanager
def open_chromium() -> Iterator[Chrome]:
    """Both programs are named, so Selenium downloads neither. The driver gives each start a new, empty profile."""
    if not (BROWSER and DRIVER):
        raise SystemExit(f"{MISSING}. On Debian, install chromium and chromium-driver.")
    options = ChromeOptions()
    options.binary_location = BROWSER
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # for whom Chromium does not start with its sandbox
    for flag in (*_FLAGS, *["--no-sandbox"] * is_root):
        options.add_argument(flag)
    with Chrome(options, ChromeService(DRIVER)) as driver:
        driver.set_script_timeout(120)
        yield driver


def wait(driver: Chrome) -> None:
    """Return once the browser of predictions shows what was last chosen."""
    driver.execute_async_script(_WAIT)
