"""Running the command line inside the test process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest.mock import patch

import pytest

from aliquot.cli import main


@dataclass(frozen=True)
class Outcome:
    code: int
    out: str
    err: str


def aliquot(*arguments):
    with (
        patch("sys.argv", ["aliquot", *map(str, arguments)]),
        patch("signal.signal"),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as stopped,
    ):
        main()
    return Outcome(stopped.value.code, out.getvalue(), err.getvalue())
