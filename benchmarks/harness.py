"""Timing a function in a process of its own, so that peers share no memory and no warm-up."""

import os
import platform
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

WORK = Path(os.environ.get("BENCH_DIR", Path(__file__).parent / "work"))
"""Where the generated inputs are kept between runs."""
REPEATS = int(os.environ.get("BENCH_REPEATS", 3))
_WOKEN_BYTES = 3 * 10**9


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int
    result: Any

    def __str__(self):
        return f"{duration(self.seconds)}, {self.peak_bytes / 1e9:.2f} GB"


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def ratio(theirs, ours):
    return f"{theirs / ours:.3g}x"


@contextmanager
def scratch():
    WORK.mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(dir=WORK))
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def _wake_memory():
    """A virtual machine hands idle memory back, and whoever touches it next waits seconds for it.

    That would always be the first contender. Another process does it, to leave this one's peak alone.
    """
    subprocess.run([sys.executable, "-c", f"b'.' * {_WOKEN_BYTES}"], check=True)


def _timed(function, arguments):
    with scratch() as folder:
        os.sync()
        _wake_memory()
        start = time.perf_counter()
        result = function(folder, *arguments)
        seconds = time.perf_counter() - start
    # Unlike getrusage, this does not count the memory of the process that spawned this one.
    peak = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
    return Timing(seconds, int(peak.split()[1]) * 1024, result)


def cold(function, *arguments):
    """Run `function(empty_folder, *arguments)` once in a new process, its imports aside."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_timed, function, arguments).result()


def race(*contenders, repeats=REPEATS):
    """Each contender's median `cold` run. They take turns, so a slow minute hits all alike."""
    rounds = [[cold(*contender) for contender in contenders] for _ in range(repeats)]
    return [
        sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]
        for runs in zip(*rounds, strict=True)
    ]


def warm(function, repeats=7):
    """The median seconds of a call in this process, after one call that is not counted."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def disk_bytes(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def machine():
    libraries = ", ".join(f"{name} {version(name)}" for name in ("polars", "pyarrow", "duckdb"))
    processor = f"{os.cpu_count()} cores ({platform.machine()})"
    return f"{processor}, Python {platform.python_version()}, {libraries}"


@dataclass(frozen=True)
class Line:
    """One line of the table of figures."""

    work: str
    ours: Any
    peer: Any = ""
    outcome: str = ""
    aim: str = ""
    is_met: bool = True
    ratio: float | None = None

    def __str__(self):
        aim = self.aim if self.is_met else f"**missed:** {self.aim}"
        return " | ".join(map(str, (self.work, _shown(self.ours), self.peer, self.outcome, aim)))


def faster(work, ours, peer, theirs, aim=None):
    """Aliquot beside a peer that it should beat `aim` times. Each is a `Timing` or seconds."""
    times = _seconds(theirs) / _seconds(ours)
    wanted = f"{aim:g}x" if aim else ""
    beside = f"{peer}: {_shown(theirs)}"
    outcome = f"{float(f'{times:.3g}'):,g}x as fast"
    return Line(work, ours, beside, outcome, wanted, times >= (aim or 0), times)


def no_slower(work, ours, peer, theirs, aim=None):
    """Aliquot beside a yardstick, of whose time it may take `aim` times."""
    times = _seconds(ours) / _seconds(theirs)
    wanted = f"at most {aim:g}x" if aim else ""
    beside = f"{peer}: {_shown(theirs)}"
    is_met = not aim or times <= aim
    return Line(work, ours, beside, f"{times:.3g}x the time", wanted, is_met, times)


def within(work, ours, seconds, peer=""):
    return Line(work, ours, peer, "", duration(seconds), _seconds(ours) <= seconds)


def _seconds(run):
    return getattr(run, "seconds", run)


def _shown(run):
    return duration(run) if isinstance(run, float) else run
