import contextlib
import re
import shutil

import pytest

from tests.admin.browser import browser_page
from tests.support.proxy import ADMIN_TOKEN
from tests.support.require import require


@pytest.fixture(scope="module")
def open_page():
    require(shutil.which("chromium"), "needs chromium on PATH")
    with browser_page() as opener:
        yield opener


@pytest.fixture
def dashboard(open_page, start):
    """Opens a proxy's sign-in page. The test fails on a script error, an alert, or a request elsewhere."""
    faults = []

    def open_dashboard(proxy):
        page, ours = pages.enter_context(open_page()), (proxy.origin + "/", "blob:")
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: re.search("40[014]", line.text) or faults.append(line.text))
        page.on(
            "request", lambda r: (r.url.startswith(ours) and ADMIN_TOKEN not in r.url) or faults.append(r.url)
        )
        page.goto(proxy.origin + "/loopbreak")
        return page

    with contextlib.ExitStack() as pages:
        yield open_dashboard
        assert faults == []


@pytest.fixture
def page(proxy, dashboard):
    return dashboard(proxy)
