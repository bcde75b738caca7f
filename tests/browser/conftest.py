"""The real server, in the system's Chromium."""

from contextlib import ExitStack

import pytest
from benchmarks.app import chromium, served
from tests.browser.user import User


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with served(tmp_path_factory.mktemp("served")) as address:
        yield address


@pytest.fixture(scope="session")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def arrive(browser, server):
    """Open a new window, by default on the server that the tests share."""
    with ExitStack() as stack:
        yield lambda address=server, scheme="light": stack.enter_context(
            User.at(browser, address, scheme)
        )


@pytest.fixture
def user(arrive):
    return arrive()
