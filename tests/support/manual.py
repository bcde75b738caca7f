"""Running the manual's examples, on the table of taxi trips that they speak of."""

import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from doctest import ELLIPSIS, OutputChecker
from pathlib import Path

import numpy as np
import polars as pl

from commands import aliquot

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_PYTHON = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(\n```text\n(?P<output>.*?)^```)?", re.MULTILINE | re.DOTALL
)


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
    """Run a page's Python, then those of its shell lines that call `aliquot`.

    Gives the page with the true output in each text block that directly follows some Python.
    There, `...` stands for any text.
    """
    names = {}

    def run(example):
        with redirect_stdout(io.StringIO()) as out:
            exec(example["code"], names)
        printed = re.sub(r" +\n", "\n", out.getvalue())
        shown = example["output"]
        if shown is None or OutputChecker().check_output(shown, printed, ELLIPSIS):
            return example[0]
        return f"```python\n{example['code']}```\n\n```text\n{printed}```"

    text = _PYTHON.sub(run, text)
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
    return text
