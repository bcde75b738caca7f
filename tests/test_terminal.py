"""Users' text cannot control a terminal, whichever command prints it."""

import os
import subprocess
import sys
from contextlib import suppress

import polars as pl
import pytest

import aliquot as aq
from commands import aliquot

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It has no pseudo-terminals.")
CODES = "\x1b[95m\x9b"
ROWS = pl.DataFrame(
    {f"id{CODES}": [f"{CODES}{n}" for n in range(60)], "x": range(60), "y": range(60)}
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("terminal")
    ROWS.write_csv(folder / "t.csv")
    aq.partition(ROWS, folder / "t.aq").train("y", model="linear").save(folder / "m.aqm")
    return folder


def on_a_terminal(folder, *arguments):
    screen, terminal = os.openpty()
    command = [sys.executable, "-c", "from aliquot.cli import main; main()", *arguments]
    with (folder / "t.csv").open() as rows:
        process = subprocess.Popen(
            command, cwd=folder, stdin=rows, stdout=terminal, stderr=terminal
        )
    os.close(terminal)
    shown = b""
    with process, os.fdopen(screen, "rb", 0) as output, suppress(OSError):
        while more := output.read(2**16):
            shown += more
    return shown.decode()


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["predict", "m.aqm", "t.csv", "--keep", f"id{CODES}"],
        ["split", "-", "--part", "train"],
        ["profile", "t.aq"],
        ["profile", "t.aq", f"surplus{CODES}"],
    ],
)
def test_a_terminal_shows_control_codes_as_text(folder, arguments):
    shown = on_a_terminal(folder, *arguments)
    assert r"\x1b[95m\x9b" in shown
    assert "\x1b[95m" not in shown
    assert "\x9b" not in shown


def test_a_pipe_gets_the_cells_as_they_are(folder):
    printed = aliquot("predict", folder / "m.aqm", folder / "t.csv", "--keep", f"id{CODES}").out
    assert f"\n{CODES}59," in printed
