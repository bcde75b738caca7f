"""Every command: its options, exit code, JSON and files. Text output only has to be there."""

import io
import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import polars as pl
import pytest
from tests.snapshots.pinning import in_brief, rows, summary, written

import aliquot as aq
from commands import aliquot

COMMANDS = (
    "app demo partition profile estimate sql bootstrap quality clean split sparse train predict"
)
STORE_COMMANDS = (
    "create upsert delete drop-columns show rows get sql history files coverage repeated-keys "
    "snapshot snapshots compact vacuum verify demo"
)
QUESTIONS = {
    "profile": "profile dirty.csv",
    "profile sampled": "profile typed.aq --fraction 0.1 --seed 1 --confidence 0.9",
    "profile cleaned": "profile dirty.aq --rules rules.toml --column temp",
    "estimate": "estimate typed.aq quantile loss --q 0.9 --where 'size > 40' --by region --fraction 0.1",
    "estimate steps": "estimate typed.aq mean size --where churned --rel-error 0.02 --seed 3 --steps",
    "difference": "estimate typed.aq mean size --by region --fraction 0.1 --difference north south",
    "compare": "estimate typed.aq mean size --where churned --fraction 0.1 --compare",
    "per block": "estimate typed.aq mean size --by churned --fraction 0.1 --per-block",
    "estimate a file": "estimate odd.parquet pearson 'two words' größe --abs-error 0.1",
    "sql": "sql typed.aq 'select churned, avg(spend) from data group by 1 order by 1' --fraction 0.1",
    "sql exact": "sql dirty.aq 'select * from data order by parcel limit 2'",
    "bootstrap": "bootstrap typed.aq median size --blocks 3 --target population --seed 1",
    "regression": "bootstrap typed.aq regression spend size wait --blocks 3",
    "quality": "quality typed.aq --fraction 0.1 --outliers tukey",
    "gate fails": "quality dirty.aq --rules rules.toml --max-error 0.001 --min-valid-rows 0.5",
    "gate passes": "quality dirty.aq --max-missing 0.2 --max-outlier 0.2",
    "clean preview": "clean dirty.aq --rules rules.toml",
    "leak": "split --check dirty.csv dirty.aq --group zip",
    "sparsity": "sparse dirty.csv --one-hot city --max-categories 3",
}
MISTAKES = [
    "profile absent.csv",
    "profile dirty.csv --no-such-option",
    "estimate dirty.aq mean prize",
    "sql dirty.aq 'drop table data'",
    "partition dirty.csv typed.aq",
    "split dirty.csv out --sizes train=2,test=-1",
    "store show absent",
]


@pytest.fixture(autouse=True)
def _with_the_tables(tables, datasets, tmp_path):
    for name in ("dirty", "odd", "rules"):
        shutil.copy(tables[name], tmp_path)
    for name in ("dirty", "typed"):
        shutil.copytree(datasets[name].path, tmp_path / f"{name}.aq")


def run(line):
    return aliquot(*shlex.split(line))


def text(line):
    outcome = run(line)
    assert outcome.code == 0, outcome.err
    assert outcome.out or outcome.err
    return outcome.out


def answer(line, *, without=()):
    """The exit code and the lines of JSON."""

    def kept(fields):
        return {key: value for key, value in fields.items() if key not in without}

    outcome = run(f"{line} --json")
    assert outcome.code in (0, 1), outcome.err
    documents = [json.loads(line, object_hook=kept) for line in outcome.out.splitlines()]
    return {
        "code": outcome.code,
        "json": [in_brief(d) if isinstance(d, dict) else d for d in documents],
    }


def test_options(pin):
    def options(command):
        heads = re.findall(
            r"^\W{1,4}?(--\S+(?: / --\S+)?)", text(f"{command} --help"), re.MULTILINE
        )
        return re.findall(r"--[\w-]+", " ".join(heads))

    commands = COMMANDS.split() + [f"store {name}" for name in STORE_COMMANDS.split()]
    pin.at_least({command: options(command) for command in commands})


@pytest.mark.parametrize("case", QUESTIONS)
def test_question(pin, case):
    found, as_text = answer(QUESTIONS[case]), run(QUESTIONS[case])
    assert as_text.code == found["code"]
    assert as_text.out
    pin(found)


@pytest.mark.parametrize("line", MISTAKES)
def test_mistake(line):
    outcome = run(line)
    assert (outcome.code, outcome.out) == (2, "")
    assert outcome.err


def test_examples_and_html():
    text("quality dirty.aq --examples weight")
    text("profile odd.parquet --html report.html")
    assert Path("report.html").read_text(encoding="utf-8")


def test_demo(pin):
    assert Path(text("demo weather").strip()).is_file()
    for name in ("orders", "numeric", "customers"):
        text(f"demo {name} {name}.parquet --rows 50 --seed 1")
    pin(
        {
            name: summary(pl.read_parquet(f"{name}.parquet"))
            for name in ("orders", "numeric", "customers")
        }
    )


def test_partition(pin):
    text("partition odd.parquet out.aq --block-rows 60")
    found = answer(
        "partition dirty.csv out.aq --block-rows 200 --seed 2 --memory 256MB --overwrite --separator , "
        "--skip-lines 2 --header --day-first --missing NA --missing 12kg --types zip=integer",
        without=["bytes"],
    )
    pin(found | {"rows": rows(aq.open("out.aq").scan())})


def test_suggest_and_clean(pin):
    suggested = text("quality dirty.aq --suggest")
    Path("suggested.toml").write_text(suggested)
    text("clean dirty.aq suggested.csv --rules suggested.toml")
    pin(
        answer("clean dirty.csv clean.parquet --rules rules.toml --save-rules fitted.toml")
        | {name: written(name) for name in ("clean.parquet", "suggested.csv")}
        | {
            "suggested": tomllib.loads(suggested),
            "fitted": tomllib.loads(Path("fitted.toml").read_text()),
        }
    )


def test_split(pin):
    found = answer(
        "split dirty.csv out --sizes train=0.7,test=0.3 --stratify paid --group zip --seed 1"
    )
    text("split --repeat out again --no-report")
    text("split dirty.aq timed --time day --gap 3d --format csv --rules rules.toml")
    text("split odd.parquet folds --folds 2 --no-report")
    parts = ["out/train", "out/test", "again/test", "timed/test"]
    pin(
        found
        | {part: written(part) for part in parts}
        | {"check": answer("split --check out/train out/test --group zip")}
    )


def test_split_standard_input(pin, monkeypatch):
    lines = "user,n\n" + "".join(f"u{n % 37},{n}\n" for n in range(200))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    pin(answer("split - out --key user") | {"test": rows(aq.open_split("out").scan("test"))})


def test_sparse(pin):
    first = answer(
        "sparse dirty.csv train.npz --target parcel --one-hot-text --save-vocabulary names.json"
    )
    text(
        "sparse dirty.aq test.svm --vocabulary names.json --missing-as zero --dtype float32 --rounding"
    )
    pin(first | {name: rows(aq.scan(name)) for name in ("train.npz", "test.svm")})


def test_train_and_predict(pin):
    train = "train typed.aq spend --model linear --drop at --member-rows 1000 --fraction 0.2 --group user"
    found = answer(f"{train} model.aqm --importance --reference")
    text(train)
    aq.open("typed.aq").block(0).write_parquet("new.parquet")
    text("predict model.aqm new.parquet out.csv --keep user")
    pin(found | {"predictions": pl.read_csv("out.csv")}, tolerance=1e-3)


def test_store(pin, write):
    write("key,hour,price\na,9,4.5\nb,10,12\nc,10,7\nd,9,1\nd,10,2\n", "features.csv")
    write("key,clicked,tag\nb,true,x\nz,false,y\n", "labels.csv")
    varying = ["time", "file", "bytes"]
    text("store create samples --key key --partition-by hour --buckets 2")
    found = {"first": answer("store upsert samples features.csv --batch-id one", without=varying)}
    text("store snapshot samples baseline")
    lines = [
        "upsert samples features.csv --batch-id one",
        "upsert samples labels.csv --skip-unknown",
        "delete samples a",
        "drop-columns samples tag",
    ]
    readings = [
        "show samples",
        "rows samples@baseline --column key --partition 10 --limit 2",
        "get samples b c",
        "sql samples 'select hour, sum(price) as total from data group by 1 order by 1'",
        "history samples",
        "files samples",
        "coverage samples clicked",
        "repeated-keys samples",
        "snapshots samples",
    ]
    found |= {line: answer(f"store {line}", without=varying) for line in lines + readings}
    upkeep = ["snapshot samples baseline --drop", "compact samples", "vacuum samples --grace 0"]
    for line in [*readings, *upkeep, "verify samples", "rows samples --output rows.parquet"]:
        text(f"store {line}")
    pin(
        found
        | {"exported": written("rows.parquet"), "left": aq.SampleStore.open("samples").versions}
    )


def test_store_demo(pin):
    text("store demo requests --seconds 0")
    pin({"columns": sorted(aq.scan("requests").collect_schema())})
