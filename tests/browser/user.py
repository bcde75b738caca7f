"""Someone at a laptop, who lets a page come to rest before each move, and looks it over.

Set SCREENSHOTS to a folder to keep a picture of each look.
"""

import os
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect

PATIENCE = 90_000
expect.set_options(timeout=PATIENCE)

# Streamlit says when its script has ended, but not when its charts and tables have been drawn.
_WATCH = """new MutationObserver(() => { window.changed = performance.now(); })
    .observe(document, { childList: true, subtree: true })"""
_IS_AT_REST = """since => performance.now() - Math.max(since, window.changed) > 250
    && document.querySelector("[data-test-script-state=notRunning] [data-testid=stMain] h1")
    && !document.querySelector("[role=progressbar], [data-stale=true], [data-testid=stSkeleton]")"""
_FLAWS = """() => {
    const shown = (query) => [...document.querySelectorAll(query)].filter((e) => e.checkVisibility());
    const isCut = (e) => e.scrollWidth > e.clientWidth + 1;
    return [
        ...shown("[data-testid=stException]").map((e) => `traceback: ${e.textContent}`),
        ...shown("svg.marks").filter((e) => !e.querySelector(".role-mark > *")).map(() => "empty chart"),
        ...shown("[data-testid=stMain], h1, button p, a p, label p").filter(isCut)
            .map((e) => `clipped: ${e.textContent.slice(0, 80)}`),
        ...shown("[data-testid=stMarkdownContainer] :is(img, a[href^=http], a[href^=mailto])")
            .map((e) => `markup ran: ${e.outerHTML}`),
    ];
}"""


class User:
    def __init__(self, page):
        self.page = page

    @classmethod
    @contextmanager
    def at(cls, browser, address, scheme):
        """A request that would leave the server is stopped. That fails the test, as a dialog does."""
        trouble = []

        def block(route):
            trouble.append(route.request.url)
            route.abort()

        size = {"width": 1366, "height": 800}
        with browser.new_context(viewport=size, color_scheme=scheme, base_url=address) as window:
            window.set_default_timeout(PATIENCE)
            window.add_init_script(_WATCH)
            window.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), block)
            page = window.new_page()
            page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
            yield cls(page)
        assert not trouble

    def rest(self):
        self.page.wait_for_function(
            _IS_AT_REST, arg=self.page.evaluate("performance.now()"), polling=50
        )

    def look(self, name):
        """Fail on a traceback, an empty chart, a clipped label, or users' text shown as markup."""
        if not self.page.url.startswith("file:"):
            self.rest()
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.wait_for_timeout(700)
            self.page.screenshot(path=Path(folder) / f"{name}.png")
        assert not self.page.evaluate(_FLAWS)

    def sees(self, text):
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    def sees_title(self, text):
        expect(self.page.locator("h1")).to_have_text(text)

    def sees_chart(self):
        expect(self.page.locator(".marks").filter(visible=True).first).to_be_visible()

    def opens(self, path):
        self.page.goto("/")
        self.types("A file, a folder, a pattern", path)
        self.page.wait_for_url("**/Profile*")

    def goes_to(self, label):
        self.rest()
        self.page.get_by_test_id("stSidebar").get_by_role("link", name=label).click()
        expect(self.page).to_have_title(f"{label} · Aliquot")

    def goes_on(self, label):
        self.rest()
        self.page.get_by_role("link", name=f"Next: {label}").click()
        expect(self.page).to_have_title(f"{label} · Aliquot")

    def button(self, label):
        return self.page.get_by_role("button", name=label).first

    def presses(self, label):
        self.rest()
        self.button(label).click()

    def clicks(self, text):
        self.rest()
        self.page.get_by_text(text, exact=True).click()

    def opens_tab(self, name):
        self.rest()
        self.page.get_by_role("tab", name=name).click()
        expect(
            self.page.get_by_role("tabpanel", name=name).locator(".stElementContainer").first
        ).to_be_attached()

    def types(self, label, text, key="Enter"):
        self.rest()
        box = self.page.get_by_label(label).and_(self.page.locator("input, textarea"))
        box.fill(str(text))
        box.press(key)

    def picks(self, label, option):
        self.rest()
        box = self.page.get_by_role("combobox", name=label)
        box.scroll_into_view_if_needed()  # A list closes when the page moves.
        self.rest()
        box.click()
        box.fill(option)
        self.page.get_by_role("option", name=option).first.click()
        box.blur()

    def opens_download(self):
        """The menu under the page's first table or chart."""
        self.rest()
        self.page.get_by_text("Download", exact=True).filter(visible=True).first.click()

    def downloads(self, label, path):
        with self.page.expect_download() as download:
            self.presses(label)
        download.value.save_as(path)
        return path
