"""One SELECT from start to end: estimated if the planner finds a way, and else run exactly."""

import math
import re
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Unpack

import polars as pl
from cachetools import LRUCache, cached
from sqlglot import exp

from aliquot.engine.columns import EXACT_FLOATS
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.engine.stopping import Stop
from aliquot.errors import QueryError
from aliquot.io.table import Table
from aliquot.sampling.blocks import Blocks
from aliquot.sql import normalise, other_tables, planner, sandbox, syntax
from aliquot.sql.estimate import Estimate, start_plan
from aliquot.sql.exact_rows import ExactRows, Select
from aliquot.sql.plan import NotEstimable, Plan
from aliquot.sql.sandbox import TABLE
from aliquot.sql.view import View

_MOST_PREPARED = 32
_INTERPOLATING = re.compile("median|mad|(quantile|percentile)_cont")
_IN_FLOATS = re.compile(
    "f?avg|mean|fsum|std.*|var(_.*|iance)|sem|skewness|kurtosis.*|corr|covar_.*|regr_.*"
)


def start(
    blocks: Blocks,
    text: str,
    tables: Mapping[str, Table],
    *,
    seed: int = 0,
    confidence: float = 0.95,
    progress: Progress = silent,
) -> Estimate | ExactRows:
    """An estimate that has read nothing yet, or else the query's exact rows."""
    _check_names(tables)
    tree = _parsed(text, tuple(tables))
    select = _checked(blocks, text, tree, tables, progress)

    def values_of(query: str) -> list[str]:
        found = start(blocks, query, tables, seed=seed, progress=progress).refine(rel_error=1)
        if isinstance(found, Estimate) and found.unseen_rows:
            found = found.refine(fraction=1, progress=progress)
        return sorted(found.to_frame().to_series().drop_nulls())

    try:
        # The columns of a PIVOT can depend on the sample.
        planned = _plan if tree.find(exp.Pivot) else _prepared
        plan, view = planned(blocks, tree, select, values_of)
        return start_plan(blocks, plan, seed, confidence, view)
    except NotEstimable as refusal:
        reason = str(refusal)
    except QueryError as error:
        # A mistake in the query itself shows again in a moment, in the user's own words.
        reason = f"a sample cannot answer it: {error}".rstrip(".")
    rows = select.run(blocks, reason, Executor.anywhere(), progress)
    return replace(rows, rows_read=rows.rows.height) if _is_head(tree) else rows


def run(
    blocks: Blocks,
    text: str,
    tables: Mapping[str, Table],
    seed: int,
    confidence: float,
    progress: Progress = silent,
    **stop: Unpack[Stop],
) -> Estimate | ExactRows:
    started = start(blocks, text, tables, seed=seed, confidence=confidence, progress=progress)
    return started.refine(progress=progress, **stop)


def _plan(
    blocks: Blocks, tree: exp.Expr, select: Select, values_of: Callable[[str], list[str]]
) -> tuple[Plan, View]:
    schema = blocks.schema.parsed
    no_rows = pl.Schema({name: schema[name] for name in select.columns}).to_frame()

    def names_of(query: str) -> list[str]:
        """DuckDB judges the query as it was written, and names its columns."""
        with sandbox.naming_columns(select.known_names(blocks)):
            described = sandbox.describe(query, no_rows, select.columns, select.tables)
        return [name for name, _ in described]

    if not isinstance(tree, exp.Query):
        raise NotEstimable("the planner cannot read it")
    pivotless = normalise.without_pivots(normalise.inlined(tree), values_of, names_of)
    if not pivotless.find(exp.AggFunc):
        raise NotEstimable(normalise.ROWS)
    names = names_of(syntax.render(pivotless) if tree.find(exp.Pivot) else select.text)
    plan = planner.plan(pivotless, select, no_rows)
    if plan.remainder is None or len(plan.remainder.columns) != len(names):
        raise NotEstimable("the planner cannot tell which columns it means")
    return plan, View(tuple(zip(plan.remainder.columns, names, strict=True)))


def _plan_key(blocks: Blocks, _: exp.Expr, select: Select, __: object) -> Hashable:
    return blocks.fingerprint(), select.text, *select.tables.items()


# As with a database's prepared statements, a text that is asked again is not planned again.
_parsed = lru_cache(_MOST_PREPARED)(syntax.parse)
_prepared = cached(LRUCache(_MOST_PREPARED), _plan_key, threading.Lock())(_plan)


def _check_names(tables: Mapping[str, Table]) -> None:
    seen = {TABLE}
    for name in tables:
        if name.lower() in seen or not name or name.startswith("_") or "\0" in name:
            raise QueryError(
                f"A table cannot be called {name!r}. Each needs a name of its own, whatever its "
                f"case, that is not {TABLE} and does not start with an underscore."
            )
        seen.add(name.lower())


def _checked(
    blocks: Blocks, text: str, tree: exp.Expr, tables: Mapping[str, Table], progress: Progress
) -> Select:
    def used(table: str, names: list[str]) -> list[str]:
        return syntax.columns_used(tree, sandbox.sql_names(names), table)

    kept = {
        name: other_tables.keep(table, partial(used, name), progress)
        for name, table in tables.items()
        if syntax.scans(tree, name) or isinstance(tree, exp.Command)
    }
    aliases = sandbox.sql_names(blocks.schema.names)
    columns = {name: aliases[name] for name in used(TABLE, list(aliases)) or list(aliases)[:1]}
    roundings = dict(_roundings(blocks, tree, columns))
    flaws, remarks = ([n for n, own in roundings.items() if own == kind] for kind in (True, False))
    return Select(text, columns, kept, flaws, remarks)


def _roundings(
    blocks: Blocks, tree: exp.Expr, columns: Mapping[str, str]
) -> Iterator[tuple[str, bool]]:
    """Where DuckDB drops digits that `estimate` would keep, and whether they are the column's own."""
    schema = blocks.schema.parsed
    for node in tree.find_all(exp.Anonymous):
        function = syntax.function_name(node)
        interpolates = _INTERPOLATING.fullmatch(function)
        if not interpolates and not _IN_FLOATS.fullmatch(function):
            continue
        for name in syntax.columns_used(node, columns):
            dtype, reach = schema[name], max(map(abs, blocks.bounds(name)))
            if dtype.is_numeric() and EXACT_FLOATS <= reach < math.inf and not dtype.is_float():
                rounds = f"DuckDB's {function} rounds the values of {name!r}"
                yield f"Not exact: {rounds}. `estimate` keeps every digit.", True
            elif interpolates and dtype.is_decimal():
                yield f"DuckDB's {function} has no more decimal places than {name!r}.", False


def _is_head(tree: exp.Expr) -> bool:
    """Whether it only takes the first rows, so that DuckDB stops once it has them."""
    clauses = {clause for clause, given in tree.args.items() if given}
    is_plain = (
        clauses == {"expressions", "from_", "limit"} and len(list(tree.find_all(exp.Select))) == 1
    )
    return is_plain and not syntax.with_aggregates(tree.copy()).find(exp.AggFunc, exp.Window)
