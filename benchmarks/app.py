"""How long each page of the app keeps its user waiting, in the system's Chromium."""

import os
import shutil
import socket
import statistics
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.harness import REPEATS, Line, cold, duration, no_slower, scratch, within
from benchmarks.inputs import blocks, lineitem, wide
from benchmarks.opening import first_profile
from benchmarks.servers import HOST, free_ports, process, wait_until

_CHART, _GRID = ".marks", "[data-testid=stDataFrame] canvas"
PAGES = {
    "Profile": (r"^[\d,]+ rows × ", _GRID),
    "Explore": (r" rows", _CHART),
    "Estimate": (r"% intervals|Exact[.:]", f"{_CHART}, {_GRID}"),
    "Quality": ("Fully valid rows", _CHART),
    "Clean": ("Accept(?! a sugg)|Nothing to suggest", None),
    "Split": ("No leaks|Leaks: ", _CHART),
    "Sparsity": ("of the cells are zero", _CHART),
    "Models": ("Leaving out", None),
    "Report": ("Download the report", None),
    "Blocks": ("[Ll]ike random samples|constant to test", _CHART),
}
"""The words of each page's first result, and the picture that follows them."""
_SHOWS = """([title, words, picture]) => {
    const main = document.querySelector("[data-testid=stMain]");
    const failure = main?.querySelector("[data-testid=stException], [data-testid=stAlertContentError]");
    if (failure) throw new Error(failure.textContent);
    const fresh = [...main?.querySelectorAll(".stElementContainer[data-stale=false]") ?? []];
    return document.title.startsWith(title)
        && fresh.some((element) => new RegExp(words).test(element.textContent))
        && (!picture || fresh.some((element) => element.querySelector(picture)));
}"""


@contextmanager
def served(home, **environment):
    """The address of a new server of the app, whose workspace and folder are `home`."""
    [port] = free_ports(1)
    command = [Path(sys.executable).with_name("aliquot"), "app", "--no-browser", f"--port={port}"]
    environment = {**os.environ, "ALIQUOT_HOME": str(home), **environment}
    with process(command, log := home / "server.log", env=environment, cwd=home):
        wait_until(lambda: socket.create_connection((HOST, port)).close() is None, log)
        yield f"http://{HOST}:{port}"


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def _home_page(browser, path):
    """A new tab of a new server, with the path typed in."""
    with (
        scratch() as home,
        served(home) as address,
        browser.new_context(viewport={"width": 1366, "height": 800}) as window,
    ):
        page = window.new_page()
        page.set_default_timeout(120_000)
        page.goto(address)
        page.get_by_role("textbox", name="A file, a folder, a pattern").fill(str(path.absolute()))
        _pause(page)
        yield page


def _pause(page):
    """A user looks at a page before leaving it."""
    page.wait_for_selector("[data-test-script-state=notRunning]")
    page.get_by_role("progressbar").first.wait_for(state="detached")
    page.wait_for_timeout(2000)


def _until(page, title, words, picture=None):
    page.wait_for_function(_SHOWS, arg=[title, words, picture], polling=20)
    return time.perf_counter()


def _tour(browser, path):
    """Each page's seconds to its first result and to its picture, on its first visit."""
    times = {}
    with _home_page(browser, path) as page:
        for name, (words, picture) in PAGES.items():
            link = page.get_by_test_id("stSidebar").get_by_role("link", name=name)
            link.hover()
            start = time.perf_counter()
            if name == "Profile":
                page.keyboard.press("Enter")
            else:
                link.dispatch_event("click")
            times[name] = [_until(page, name, words, own) - start for own in (None, picture)]
            _pause(page)
    return times


def pages():
    """From the click to a page's first result, and in brackets to its picture: medians.

    The table is shuffled already. Each round has a new server and tab, and visits each page once.
    Report reuses what Profile and Quality found, and the first result of Models is its form.
    """
    tables = {"lineitem": lineitem(), "20,000 × 1,500": wide()}
    with chromium() as browser:
        rounds = {
            label: [_tour(browser, blocks(path).path) for _ in range(REPEATS)]
            for label, path in tables.items()
        }

    for name in PAGES:
        cells, is_met = [], True
        for tours, aim in zip(rounds.values(), (1, 3), strict=True):
            first, drawn = map(statistics.median, zip(*(tour[name] for tour in tours), strict=True))
            cells.append(duration(first) + (f" ({duration(drawn)})" if PAGES[name][1] else ""))
            is_met &= first <= aim
        yield Line(
            f"{name}, of {' and '.join(tables)}", "; ".join(cells), aim="1 s; 3 s", is_met=is_met
        )


def opening():
    """The pass over lineitem's 18M rows, up to its profile: in the app, and in the library."""
    path, previews, app, library = lineitem(), [], [], []
    with chromium() as browser:
        for _ in range(REPEATS):
            library.append(cold(first_profile, path).seconds)
            with _home_page(browser, path) as page:
                os.sync()
                start = time.perf_counter()
                page.keyboard.press("Enter")
                previews.append(_until(page, "Profile", "A preview of") - start)
                app.append(_until(page, "Profile", PAGES["Profile"][0]) - start)
    preview, ours, theirs = map(statistics.median, (previews, app, library))
    yield within("from lineitem's path to its preview", preview, 1.0)
    yield no_slower("from lineitem's path to its profile", ours, "the library", theirs)


def comparing():
    """From naming a later table, which is shuffled already, to the changes and their picture."""
    with chromium() as browser, _home_page(browser, blocks(lineitem(1)).path) as page:
        later = blocks(lineitem()).path
        page.keyboard.press("Enter")
        _until(page, "Profile", *PAGES["Profile"])
        _pause(page)
        page.get_by_test_id("stSidebar").get_by_role("link", name="Compare").dispatch_event("click")
        page.get_by_role("textbox", name="A path, a pattern or a URL").fill(str(later.absolute()))
        _pause(page)
        start = time.perf_counter()
        page.keyboard.press("Enter")
        first, drawn = (_until(page, "Compare", "changed", own) - start for own in (None, _CHART))
    yield Line("Compare, of lineitem's 6M and 18M rows", f"{duration(first)} ({duration(drawn)})")


BENCHMARKS = [pages, opening, comparing]
