"""The manual's examples print what it shows, its reference is whole, and its links lead somewhere."""

import os
import re

import pytest

import aliquot as aq
from aliquot.cli import commands
from manual import PAGES, ROOT, examples, run_examples, write_trips

RUNNABLE = [page for page in PAGES if examples(page, "python") and page.name != "cluster.md"]
"""The tests of the cluster run that page."""


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_trips(tmp_path)
    true = run_examples(page.read_text())
    if os.environ.get("UPDATE_SNAPSHOTS") == "1":
        page.write_text(true)
    assert page.read_text() == true, "If the change is meant, set UPDATE_SNAPSHOTS=1."
    for text in examples(page, "toml"):
        assert len(aq.Rules.parse(text))


def test_the_reference_names_every_command_function_and_method():
    text = (ROOT / "docs/reference.md").read_text()
    wanted = [f"`aq.{name}" for name in dir(aq)]
    wanted += [f"`{name}" for name in dir(aq.Dataset) if not name.startswith("_")]
    wanted += [f"`aliquot {command.callback.__name__} " for command in commands.registered_commands]
    assert [name for name in wanted if name not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", page.read_text())
    ):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
