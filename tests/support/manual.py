"""Running the manual's examples, on the table of taxi trips that they speak of."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

from commands import aliquot

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language):
    text = page if isinstance(page, str) else page.read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def write_trips(folder, rows=2000):
    rng = np.random.default_rng(0)
    distance, tipped = rng.gamma(2, size=rows).round(2), rng.integers(2, size=rows)
    trips = pl.DataFrame(
        {
            "user": rng.integers(300, size=rows),
            "vendor": rng.choice(["Blue", "Blue ", "Green"], rows),
            "distance": distance,
            "fare": (3 + 2 * distance + tipped + rng.random(rows)).round(2),
            "tip": tipped * rng.random(rows).round(2),
            "tipped": tipped,
        }
    )
    trips.write_csv(folder / "trips.csv")
    for number, half in enumerate(trips.iter_slices(rows // 2), 1):
        half.write_parquet(folder / f"trips/{number}.parquet", mkdir=True)


def run_examples(text):
    """A page's Python, then those of its shell lines that call `aliquot`."""
    names = {}
    exec("\n".join(examples(text, "python")), names)
    assert "aq" in names
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for line in "".join(examples(text, "sh")).splitlines():
        words = shlex.split(line, comments=True)
        if "aliquot" not in words or "app" in words:
            continue
        if {"|", ">"} & set(words):
            shell = ["bash", "-o", "pipefail", "-c", line]
            subprocess.run(shell, check=True, env={**os.environ, "PATH": path})
        else:
            outcome = aliquot(*words[1:])
            assert outcome.code == 0, f"{line}\n{outcome.err}"
