"""The first look, linked charts in the engine and in Chromium, and how often their bands hold."""

import gzip
import shutil
import statistics
import time
from collections import defaultdict
from itertools import count

import duckdb
import numpy as np
import polars as pl

import aliquot as aq
from aliquot import demo
from aliquot.api.inputs import as_table
from aliquot.display.preview import describe_preview
from aliquot.engine.stopping import StoppingRule
from aliquot.exploring.binning import COUNT, Binning
from aliquot.exploring.explorer import Explorer
from aliquot.exploring.selection import condition
from aliquot.sampling.aggregate import execute
from aliquot.sql.query import Query
from aliquot.stats.bins import Ranges
from aliquot.stats.preview import preview
from benchmarks.app import chromium, served
from benchmarks.coverage import RUNS, holds, summary, table
from benchmarks.harness import WORK, Line, faster, scratch, warm, within
from benchmarks.inputs import lineitem, wide

SCALES = {3: ("18M", 10), 30: ("180M", 100)}
"""TPC-H's scale, with its rows and how many times DuckDB's speed is the aim."""
CHARTS = 8


def first_look():
    """From the path to the preview's Document, the listing included."""
    small = lineitem(1)
    with scratch() as folder:
        rows = pl.read_parquet(small)
        rows.write_parquet(folder / "one.parquet", row_group_size=rows.height)
        for number, part in enumerate(rows.iter_slices(rows.height // 3000 + 1)):
            part.write_parquet(folder / "many" / f"{number:04}.parquet", mkdir=True)
        with (
            lineitem(1, "csv").open("rb") as plain,
            gzip.open(folder / "t.csv.gz", "wb", 1) as packed,
        ):
            shutil.copyfileobj(plain, packed)
        sources = {
            "Parquet of 18M rows": lineitem(),
            "CSV of 18M rows": lineitem(3, "csv"),
            "one row group of 6M rows": folder / "one.parquet",
            "3,000 files": folder / "many",
            "gzip of 6M rows": folder / "t.csv.gz",
            "1,500 columns": wide(),
        }
        for name, path in sources.items():
            seconds = warm(lambda path=path: describe_preview(preview(as_table(path, {}))), 3)
            yield within(f"a preview: {name}", seconds, 1)


def _kept(scale):
    """As `aq.open` keeps it, but with the other inputs."""
    source, target = lineitem(scale), WORK / f"lineitem-{scale}.sample.aq"
    if target.exists():
        return aq.open(target)
    return aq.partition(source, target, keep=min(600_000 * scale, 5 * 10**6))


def _brushes():
    return (f"l_quantity >= {n % 30} and l_quantity < {n % 30 + 12 + n // 30}" for n in count(1))


def key_in_sql(bins):
    """The same bins, as someone would write them for DuckDB."""
    name = bins.column.name
    if not isinstance(bins, Ranges) or bins.is_of_single_values:
        return name
    if bins.period:
        unit = {"1d": "day", "1w": "week", "1mo": "month"}[bins.period]
        return f"date_trunc('{unit}', {name})"
    return f"floor({name} / {bins.edges[1] - bins.edges[0]})"


def duckdb_charts(path, keys, aggregate, brushes, repeats=3):
    """The quicker of a query for each chart and one for them all."""
    database = duckdb.connect()
    database.execute("set parquet_metadata_cache = true")

    def run(*groupings):
        rows = f"from '{path}' where {next(brushes)}"
        for own in groupings:
            sets = ", ".join(f"({key})" for key in own)
            query = f"select {', '.join(own)}, {aggregate} {rows} group by grouping sets ({sets})"
            database.sql(query).fetchall()

    return min(
        warm(lambda: run(keys), repeats), warm(lambda: run(*([key] for key in keys)), repeats)
    )


def selection():
    """A new selection's first look, which is drawn at once, and its sharpest."""
    for scale, (rows, aim) in SCALES.items():
        explorer, brushes = Explorer(_kept(scale).blocks), _brushes()
        names, schema = explorer.telling[:CHARTS], explorer.blocks.schema.parsed
        [mean] = Query.of(schema, "mean", ["l_extendedprice"]).measures
        for measure, sql in [(COUNT, "count(*)"), (mean, "avg(l_extendedprice)")]:

            def looks(explorer=explorer, names=names, brushes=brushes, measure=measure):
                return explorer.looks(names, next(brushes), measure)

            first, sharpest = warm(lambda: next(looks()), 15), warm(lambda: list(looks()))
            keys = list(map(key_in_sql, explorer.bins(names)))
            exact = duckdb_charts(lineitem(scale), keys, sql, _brushes())
            work = f"{CHARTS} charts of {measure.label}, {rows} rows"
            yield within(f"{work}: first look", first, 0.05)
            yield faster(f"{work}: first look", first, "DuckDB, exact", exact, aim)
            yield faster(f"{work}: sharpest", sharpest, "DuckDB, exact", exact)


_REDRAWN = """brushed => {
    window.redrawn = new Promise((done) => addEventListener("pointerup", () => {
        const start = performance.now(), charts = document.querySelectorAll("[class*=st-key-card-] .marks");
        const changes = [...charts].filter((_, place) => place != brushed).map((chart) =>
            new Promise((changed) => new MutationObserver(changed)
                .observe(chart.querySelector("g"), { subtree: true, attributeFilter: ["d"] })));
        Promise.all(changes).then(() => requestAnimationFrame(() => done(performance.now() - start)));
    }, { once: true, capture: true }));
}"""
_DRAWN = """() => {
    const cards = [...document.querySelectorAll("[class*=st-key-card-]")];
    return cards.length >= 8 && cards.every((card) => card.querySelector(".role-mark > *"));
}"""


def _explored(page, address, path):
    """The seconds from the link to the charts."""
    page.goto(address)
    page.get_by_role("textbox", name="A file, a folder").fill(str(path.absolute()))
    page.keyboard.press("Enter")
    page.get_by_text("rows × ").first.wait_for()
    page.get_by_text("A preview of").wait_for(state="detached")
    page.wait_for_selector("[data-test-script-state=notRunning] [data-testid=stDataFrame]")
    page.get_by_role("progressbar").first.wait_for(state="detached")
    page.wait_for_timeout(3000)
    start = time.perf_counter()
    page.get_by_test_id("stSidebar").get_by_role("link", name="Explore").dispatch_event("click")
    page.wait_for_function(_DRAWN, polling=20)
    return time.perf_counter() - start


def _brush(page, place, start):
    page.wait_for_timeout(3000)
    box = page.locator(f".st-key-card-{place} .marks").bounding_box()
    left, y = box["x"] + box["width"] * start, box["y"] + box["height"] / 2
    page.evaluate(_REDRAWN, place)
    page.mouse.move(left, y)
    page.mouse.down()
    page.mouse.move(left + box["width"] * 0.1, y)
    page.mouse.up()
    return page.evaluate("window.redrawn") / 1000


def page():
    """In Chromium: opening the page, and from releasing a brush until the other charts have changed."""
    tables = {f"{rows} rows": _kept(scale).path for scale, (rows, _) in SCALES.items()}
    with chromium() as browser:
        for name, path in (tables | {"1,500 columns": wide()}).items():
            with scratch() as home, served(home) as address:
                tab = browser.new_page(viewport={"width": 1366, "height": 800})
                tab.set_default_timeout(120_000)
                aim = 1 if name in tables else 2
                yield within(f"opening Explore, {name}", _explored(tab, address, path), aim)
                if name in tables:
                    times = [_brush(tab, 0, start) for start in (0.1, 0.3, 0.5, 0.7, 0.2, 0.6, 0.4)]
                    yield within(f"a brush, {name}", statistics.median(times), 0.5)
                tab.close()


def cells(kind, runs=RUNS, rows=200_000):
    """How often each bar, point and cell holds its exact value, from a twentieth of the rows."""
    frame, hits, where = table(kind, rows), defaultdict(int), "u < 0.5"
    day = (pl.int_range(pl.len()) * 70 // pl.len()).cast(pl.Date)
    with scratch() as folder:
        ds = aq.partition(frame.with_columns(day=day), folder, block_rows=frame.height // 400)
        schema = ds.blocks.schema.parsed
        grids = [(bins,) for bins in Explorer(ds.blocks).bins(["x", "y", "g", "day"])]
        measures = [Query.of(schema, name, ["x"]).measures[0] for name in ("sum", "mean", "median")]
        linked = [
            Binning(ds.blocks, grids, condition(where, schema), m) for m in (COUNT, *measures)
        ]
        truths = [execute(ds.blocks, own) for own in linked]
        grouped = {
            "trend": lambda **how: ds.trend("day", "mean", "x", every="1w", where=where, **how),
            "pivot": lambda **how: ds.pivot("mean", "x", rows="g", columns="u < 0.2", **how),
        }
        exact = {name: ask(fraction=1).to_frame() for name, ask in grouped.items()}
        for seed in range(runs):
            for own, truth in zip(linked, truths, strict=True):
                found = execute(ds.blocks, own, stop=StoppingRule(fraction=0.05), seed=seed)
                for place, (bands, known) in enumerate(zip(found.cells, truth.cells, strict=True)):
                    is_filled = truth.counts[place] > 0
                    hits[f"bars of {own.measure.statistic}", place] += holds(bands, known.value)[
                        is_filled
                    ]
            for name, ask in grouped.items():
                keys, estimate = exact[name].columns[:-3], ask(fraction=0.05, seed=seed).to_frame()
                both = exact[name].join(estimate, keys, "left", maintain_order="left")
                slack = 1e-9 * both["value"].abs()
                is_held = both["value"].is_between(
                    both["low_right"] - slack, both["high_right"] + slack
                )
                hits[name, 0] += is_held.fill_null(True).to_numpy()  # An unseen cell is not drawn.
    found = [(chart, int(own), runs) for (chart, _), counts in hits.items() for own in counts]
    return pl.DataFrame(found, ["chart", "hits", "runs"], orient="row")


def bands():
    kinds = ("normal", "lognormal", "Pareto", "99.9% zeros", "sentinels", "rare groups", "flights")
    found = pl.concat(cells(kind, RUNS // 2) for kind in kinds)
    for part in found.partition_by("chart", maintain_order=True):
        yield summary(f"95% bands from 5% of the rows: {part['chart'][0]}", part)


def false_alarms():
    """Contrasts of rows picked at random, from 30 of them to half of the table."""
    flights = aq.scan(demo.flights()).collect().sample(30_000, seed=0).with_row_index("id")
    with scratch() as folder:
        ds, shares = aq.partition(flights, folder), np.resize([2, 10, 100, 1000], RUNS)
        wheres = (f"hash(id + {n * 30_000}) % {share} = 0" for n, share in enumerate(shares))
        named = sum(bool(ds.contrast(where).columns) for where in wheres)
    yield Line(
        "random selections in which a column is named",
        f"{named} of {RUNS}",
        aim="1%",
        is_met=named <= RUNS / 100,
    )


BENCHMARKS = [first_look, selection, page, bands, false_alarms]
