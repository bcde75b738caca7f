"""Whole processes, imports included, on tables that nothing was tuned to."""

import os
import subprocess
import sys
from contextlib import nullcontext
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
FLOOR = "import numpy, polars, pyarrow.compute, pyarrow.parquet, pydantic.main"
RULES = """version = 1
[[rule]]
do = "fill"
column = "{}"
strategy = "median"
"""


def seconds(*command, repeats=REPEATS, home=None):
    """As users run it: with Python's compiled files kept, and a workspace that was used before."""
    with nullcontext(home) if home else scratch() as folder:
        folder = folder.absolute()
        environment = {**os.environ, "ALIQUOT_HOME": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
        options = {"env": environment, "cwd": folder, "check": True, "capture_output": True}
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


def opened():
    """Commands on a file that was opened before, which is the usual way to work."""
    for table, source, column, group in (
        ("flights", demo.flights(), "air_time", "carrier"),
        ("lineitem", lineitem().absolute(), "l_quantity", "l_shipmode"),
    ):
        with scratch() as home:
            seconds(ALIQUOT, "refresh", source, home=home, repeats=1)
            for name, *arguments in (
                ("profile",),
                ("estimate", "median", column),
                ("sql", f"select {group}, avg({column}) from data group by 1"),
                ("quality",),
                ("sparse", "--fraction=0.02"),
                ("sparse",),
            ):
                ours = seconds(ALIQUOT, name, source, *arguments, home=home)
                shown = " ".join([name, *(word for word in arguments if word.startswith("--"))])
                yield within(f"`aliquot {shown}` of {table}, opened before", ours, 0.7)
    yield Line(
        "importing Polars, PyArrow, NumPy and Pydantic", seconds(sys.executable, "-c", FLOOR)
    )


def small_tables():
    """The longer commands, from a CSV file that is small enough for start-up to matter."""
    for table, source, column in (
        ("weather", demo.weather(), "temp"),
        ("flights", demo.flights(), "air_time"),
    ):
        with scratch() as home:
            (home / "rules.toml").write_text(RULES.format(column))
            for name, *arguments in (
                ("split", "parts"),
                ("clean", "clean.parquet", "--rules=rules.toml"),
                ("sparse", "matrix.npz"),
                ("train", column, "model.aqm", "--model=linear"),
            ):
                ours = seconds(ALIQUOT, name, source, *arguments, "--overwrite", home=home)
                yield Line(f"`aliquot {name}` of {table}, to `{arguments[name == 'train']}`", ours)
            ours = seconds(ALIQUOT, "compare", source, "clean.parquet", home=home)
            yield Line(f"`aliquot compare` of {table} with `clean.parquet`", ours)


def _anew(call, path, column):
    fitting._remembered.clear()
    call(aq.open(path), column)


BENCHMARKS = [start, each, opened, small_tables]
