"""The real server, in the system's Chromium. Set SCREENSHOTS to a folder to keep pictures."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    home = tmp_path_factory.mktemp("served")
    command = [Path(sys.executable).with_name("aliquot"), "app", "--no-browser", f"--port={port}"]
    environment = {**os.environ, "ALIQUOT_HOME": str(home)}
    with subprocess.Popen(command, env=environment, cwd=home) as process:
        try:
            for _ in range(300):
                with socket.socket() as client:
                    if not client.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser, server):
    """A laptop's window. Any request that would leave the server is stopped, and fails the test."""
    scheme = os.environ.get("COLOR_SCHEME", "light")
    context = browser.new_context(
        viewport={"width": 1366, "height": 900}, color_scheme=scheme, base_url=server
    )
    trouble = []

    def block(route):
        trouble.append(route.request.url)
        route.abort()

    context.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), block)
    page = context.new_page()
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    yield page
    expect(page.get_by_test_id("stException")).to_have_count(0)
    context.close()
    assert not trouble


@pytest.fixture
def shoot(page):
    def shoot(name):
        expect(page.get_by_test_id("stStatusWidget")).to_have_count(0)
        expect(page.get_by_test_id("stException")).to_have_count(0)
        if folder := os.environ.get("SCREENSHOTS"):
            page.wait_for_timeout(1200)
            page.screenshot(path=Path(folder) / f"{name}.png")
        charts = page.locator("svg.marks").filter(visible=True)
        expect(charts.filter(has_not=page.locator(".role-mark > *"))).to_have_count(0)

    return shoot
