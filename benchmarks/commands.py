"""Whole processes, imports included, on tables that nothing was tuned to."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import aliquot as aq
from aliquot import demo
from aliquot.cleaning import fitting
from benchmarks.harness import REPEATS, Line, duration, faster, scratch, warm, within
from benchmarks.inputs import blocks, lineitem, wide

ALIQUOT = Path(sys.executable).with_name("aliquot")
SKRUB = """import sys, pandas, skrub
skrub.TableReport(pandas.read_csv(sys.argv[1]), verbose=0).html()"""


def seconds(*command, repeats=REPEATS):
    """As users run it: with Python's compiled files kept, and a workspace that was used before."""
    with scratch() as home:
        environment = {**os.environ, "ALIQUOT_HOME": str(home), "PYTHONDONTWRITEBYTECODE": ""}
        options = {"env": environment, "cwd": home, "check": True, "capture_output": True}
        return warm(lambda: subprocess.run(command, **options), repeats)


def start():
    yield within("`aliquot --help`", seconds(ALIQUOT, "--help", repeats=9), 0.3)
    theirs = seconds(sys.executable, "-c", SKRUB, demo.flights(), repeats=5)
    for name, options, aim in (("", (), 3), (" `--html`", ("--html=r.html", "--overwrite"), None)):
        ours = seconds(ALIQUOT, "profile", demo.flights(), *options, repeats=5)
        yield faster(
            f"`aliquot profile`{name} of flights", ours, "skrub's `TableReport`", theirs, aim
        )


def each():
    """Each command on a dataset, beside the library's call in a warm process."""
    tables = {
        "flights": (blocks(demo.flights()).path, "air_time"),
        "lineitem": (blocks(lineitem()).path, "l_quantity"),
        "20,000 × 1,500": (blocks(wide()).path, "age_0"),
    }
    for name, (call, arguments) in {
        "profile": (lambda ds, _: ds.profile(), lambda _: []),
        "estimate": (lambda ds, column: ds.estimate("median", column), lambda c: ["median", c]),
        "quality": (lambda ds, _: ds.quality(), lambda _: []),
        "sparse": (lambda ds, _: aq.sparsity(ds, fraction=0.02), lambda _: ["--fraction=0.02"]),
    }.items():
        commands, calls = [], []
        for path, column in tables.values():
            commands.append(seconds(ALIQUOT, name, path.absolute(), *arguments(column), repeats=1))
            calls.append(warm(partial(_anew, call, path, column), 1))
        yield Line(
            f"`aliquot {name}` of {', '.join(tables)}",
            ", ".join(map(duration, commands)),
            f"the library: {', '.join(map(duration, calls))}",
        )


def _anew(call, path, column):
    fitting._remembered.clear()
    call(aq.open(path), column)


BENCHMARKS = [start, each]
