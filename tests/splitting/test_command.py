import io
import json
import subprocess
import sys

import polars as pl
import pytest

from aliquot import demo
from commands import aliquot

USERS = "id,user\n" + "".join(f"{n:03},u{n % 20}\n" for n in range(100))


def test_a_split_comes_with_its_report(tmp_path):
    done = aliquot("split", demo.weather(), tmp_path / "o", "--time=time_hour", "--gap=1d")
    assert done.code == 0
    assert "no overlapping time" in done.out
    assert "Drift in" in done.out
    assert "left_out" in done.err


def test_json_then_check_then_repeat(write, tmp_path):
    sizes = ["--sizes=a=0.6,b=0.2", "--sizes=c=0.2"]
    done = aliquot("split", write(USERS), tmp_path / "o", *sizes, "--stratify=user", "--json")
    result = json.loads(done.out)
    assert result["rows"] == result["report"]["sizes"] == {"a": 60, "b": 20, "c": 20}
    assert aliquot("split", "--check", tmp_path / "o").code == 0
    leaky = aliquot("split", "--check", tmp_path / "o/a", tmp_path / "o/b", "--group=user")
    assert leaky.code == 1
    assert "b has 20 rows (100%) whose group is in another part too" in leaky.out
    aliquot("split", "--repeat", tmp_path / "o", tmp_path / "again", "--no-report")
    assert pl.read_parquet(tmp_path / "again/b").equals(pl.read_parquet(tmp_path / "o/b"))


def test_standard_input_to_a_folder_or_to_standard_output(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(USERS.encode())))
    assert aliquot("split", "-", tmp_path / "o", "--key=user").code == 0
    written = (tmp_path / "o/test/test.csv").read_text()
    assert set() < set(written.split()) < set(USERS.split())
    script = "from aliquot.cli import main; main()"
    command = [sys.executable, "-c", script, "split", "-", "--key=user", "--part=test"]
    assert subprocess.check_output(command, input=USERS, text=True) == written


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["out", "--sizes=0.8"],
        ["out", "--sizes=a=most,b=0.2"],
        ["out", "--sizes=a=0.5,a=0.5"],
        ["out", "--folds=0"],
        ["out", "--repeat"],
        ["out", "--check", "--seed=1"],
        ["--part=test"],
    ],
)
def test_bad_usage_exits_with_2(write, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    done = aliquot("split", write(USERS), *arguments)
    assert (done.code, done.out) == (2, "")
    assert "Error" in done.err
