import contextlib
import shutil

from playwright.sync_api import sync_playwright

from tests.support.proxy import ADMIN_TOKEN

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]


@contextlib.contextmanager
def browser_page(*flags):
    """Starts the Chromium on PATH, and gives a function that opens a page with a profile of its own."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*FLAGS, *flags])
        with browser:
            yield browser.new_page


def sign_in(page, token=ADMIN_TOKEN):
    page.locator("#token:focus").wait_for()
    page.keyboard.type(token)
    page.keyboard.press("Enter")


def press(page, role, name):
    """Reach a control with Tab alone, and press Enter."""
    target = page.get_by_role(role, name=name).first
    target.wait_for()
    for _ in range(150):
        if target.evaluate("node => node === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reaches {name}")


def go(page, place):
    page.evaluate("place => { location.hash = place }", place)


def visit(page, place="/"):
    sign_in(page)
    page.locator("#tiles .tile").first.wait_for()
    go(page, place)
    return page
