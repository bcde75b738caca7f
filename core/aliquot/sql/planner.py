"""A SELECT of plain aggregates is estimated. Any other runs exactly in DuckDB, and says so."""

import copy
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self, Unpack

import polars as pl
import pyarrow as pa

from aliquot.engine.executor import Executor, Progress, silent
from aliquot.engine.options import validated
from aliquot.engine.results import Result, has_nanoseconds, plain
from aliquot.engine.stopping import Stop
from aliquot.errors import QueryError
from aliquot.sampling.aggregate import every_row
from aliquot.sampling.blocks import Blocks
from aliquot.sql import exact, sandbox
from aliquot.sql.estimate import Estimate, Sort, View, start_estimate
from aliquot.sql.query import Expression, Measure, Query, arity
from aliquot.sql.sandbox import Node
from aliquot.stats import digits

_AGGREGATES = {
    **{name: name for name in ("count", "sum", "mean", "kurtosis", "min", "max", "median", "mad")},
    "count_star": "count",
    "avg": "mean",
    "stddev": "std",
    "stddev_samp": "std",
    "skewness": "skew",
    "quantile_cont": "quantile",
    "corr": "pearson",
}
_INTERPOLATING = re.compile("median|mad|(quantile|percentile)_cont")
_IN_FLOATS = re.compile(
    "f?avg|mean|fsum|std.*|var(_.*|iance)|sem|skewness|kurtosis.*|corr|covar_.*|regr_.*"
)


@dataclass(frozen=True, repr=False)
class ExactRows(Result):
    """The result of a query that could not be estimated. Its `notes` say why.

    >>> top = ds.sql("select dest, count(*) from data group by 1 order by 2 desc limit 1")
    >>> top.exact, top.notes
    (True, ['Ran exactly in DuckDB, because it has LIMIT or DISTINCT.'])
    """

    rows: pl.DataFrame
    rows_read: int
    notes: list[str]
    exact: bool = True

    def to_frame(self) -> pl.DataFrame:
        """The query's rows.

        >>> top.to_frame().row(0)
        ('ORD', 17283)
        """
        return self.rows

    def to_json(self) -> str:
        """The rows and the other fields as one line of JSON.

        >>> top.to_json()
        '{"rows": [{"dest": "ORD", ...}], "rows_read": 336776, ...}'
        """
        return json.dumps(plain(self))

    @validated
    def refine(self, *, progress: Progress = silent, **stop: Unpack[Stop]) -> Self:
        """The same result, so that any answer to a query can be refined.

        >>> top.refine(rel_error=0.001) is top
        True
        """
        return self


class _NotEstimable(Exception):
    pass


def start(blocks: Blocks, text: str, seed: int, confidence: float) -> Estimate | str:
    """The query as an estimate that has read nothing yet, or else why it cannot be one."""
    tree, schema = sandbox.parse(text), blocks.schema.parsed
    # DuckDB judges the query as it was written, and names its columns.
    names = sandbox.run_select(text, lambda _: [], schema).columns if _is_plain(tree) else []
    try:
        query, view = _translate(tree, schema, names)
        return start_estimate(blocks, query, seed, confidence, view)
    except _NotEstimable as reason:
        return str(reason)
    except QueryError:
        return "it is more than a row-by-row filter, grouping and plain aggregates"


def run(
    blocks: Blocks,
    text: str,
    seed: int,
    confidence: float,
    progress: Progress = silent,
    **stop: Unpack[Stop],
) -> Estimate | ExactRows:
    started = start(blocks, text, seed, confidence)
    if isinstance(started, Estimate):
        return started.refine(progress=progress, **stop)
    return run_exactly(blocks, text, started, progress)


def run_exactly(blocks: Blocks, text: str, reason: str, progress: Progress) -> ExactRows:
    rows, truncated = Executor.anywhere().call(partial(_select, blocks, text), progress)
    tree = sandbox.parse(text)
    read = sandbox.columns_used(tree, sandbox.sql_names(blocks.schema.names))
    flaws = [*exact.rounding_notes(blocks.schema, read, truncated), *_roundings(blocks, tree)]
    ran = f"Ran {'over every row' if flaws else 'exactly'} in DuckDB, because {reason}."
    return ExactRows(rows, blocks.table_rows, [ran, *dict.fromkeys(flaws)], not flaws)


def _select(blocks: Blocks, text: str, progress: Progress) -> tuple[pl.DataFrame, set[str]]:
    """The result, and the columns that lost their nanoseconds on the way."""
    schema, fine = blocks.schema.parsed, set[str]()

    def stream(names: list[str]) -> Iterator[pa.Table]:
        watched = [name for name in names if has_nanoseconds(schema[name])]
        return digits.watch_nanoseconds(every_row(blocks, names, progress), watched, fine)

    rows = sandbox.run_select(text, stream, schema)
    return rows, fine.intersection(digits.may_lose_nanoseconds(schema, rows.dtypes))


def _roundings(blocks: Blocks, tree: Node) -> Iterator[str]:
    """Where DuckDB's own aggregates drop digits that an estimate would keep."""
    schema = blocks.schema.parsed
    for node in sandbox.walk(tree):
        function = node.get("function_name", "").lower()
        interpolates = _INTERPOLATING.fullmatch(function)
        if not interpolates and not _IN_FLOATS.fullmatch(function):
            continue
        for name in sandbox.columns_used(node, sandbox.sql_names(schema)):
            dtype, reach = schema[name], max(map(abs, blocks.bounds(name)))
            is_long = dtype.is_numeric() and 2**53 <= reach < math.inf and not dtype.is_float()
            if is_long or (interpolates and dtype.is_decimal()):
                yield (
                    f"Not exact: DuckDB's {function} rounds the values of {name!r}. "
                    "Ask for it as a plain aggregate, without LIMIT, HAVING or a subquery."
                )


def _is_plain(tree: Node) -> bool:
    table = tree.get("from_table", {})
    return (
        table.get("type") == "BASE_TABLE"
        and not (table["sample"] or table["column_name_alias"] or tree["cte_map"]["map"])
        and not any(node.get("class") == "SUBQUERY" for node in sandbox.walk(tree))
    )


def _translate(tree: Node, schema: pl.Schema, names: list[str]) -> tuple[Query, View]:
    if not _is_plain(tree):
        raise _NotEstimable("it reads more than the plain table")
    for clause in ("having", "qualify", "sample"):
        if tree[clause]:
            raise _NotEstimable(f"it has {clause.upper()}")
    if any(modifier["type"] != "ORDER_MODIFIER" for modifier in tree["modifiers"]):
        raise _NotEstimable("it has LIMIT or DISTINCT")
    if len(tree["group_sets"]) > 1 or len(tree["select_list"]) != len(names):
        raise _NotEstimable("it has grouping sets or a star")
    translator = _Translator(_unqualified(tree), schema)
    columns = tuple(zip(map(translator.place, translator.items), names, strict=True))
    sorts = translator.sorts([source for source, _ in columns])
    if not translator.measures:
        raise _NotEstimable("it has no aggregate")
    where = translator.tree["where_clause"]
    query = Query(
        tuple(translator.measures), where and Expression.of(where, schema), tuple(translator.keys)
    )
    return query, View(columns, sorts)


def _unqualified(tree: Node) -> Node:
    """`data.x` and `d.x` as plain `x`."""
    tree = copy.deepcopy(tree)
    table = (tree["from_table"]["alias"] or sandbox.TABLE).lower()
    for node in sandbox.walk(tree):
        if len(words := node.get("column_names", [])) > 1 and words[0].lower() == table:
            del words[0]
            node["is_qualified"] = True
    return tree


class _Translator:
    def __init__(self, tree: Node, schema: pl.Schema) -> None:
        self.tree, self.schema = tree, schema
        self.items: list[Node] = tree["select_list"]
        self.measures: list[Measure] = []
        grouped = [self._selected(node, prefer_column=True) for node in tree["group_expressions"]]
        if tree["aggregate_handling"] == "FORCE_AGGREGATES":
            grouped = [item for item in self.items if not self._measure(item)]
        keys = (Expression.of(node, schema) for node in grouped)
        self.keys = list({key.sql: key for key in keys}.values())

    def place(self, node: Node) -> str:
        """The working name of a select item, which is a key or a measure."""
        if measure := self._measure(node):
            self.measures += [] if measure in self.measures else [measure]
            return f"m{self.measures.index(measure)}"
        wanted = Expression.of(node, self.schema)
        for number, key in enumerate(self.keys):
            if key.sql == wanted.sql or (key.column and key.column == wanted.column):
                return f"k{number}"
        raise _NotEstimable(
            f"{wanted.label} is neither a group's key nor an aggregate with an interval"
        )

    def sorts(self, selected: list[str]) -> tuple[Sort, ...]:
        sorts = []
        for order in (order for modifier in self.tree["modifiers"] for order in modifier["orders"]):
            node = order["expression"]
            is_all = node["class"] == "STAR" and not node.get("expr")
            columns = (
                selected if is_all else [self.place(self._selected(node, prefer_column=False))]
            )
            is_last = "FIRST" not in order["null_order"]
            sorts += [Sort(column, order["type"] == "DESCENDING", is_last) for column in columns]
        return tuple(sorts)

    def _selected(self, node: Node, *, prefer_column: bool) -> Node:
        """The select item that a position or an alias stands for, or else the node itself."""
        if node.get("literal", {}).get("kind") == "INTEGER":
            return self.items[int(node["literal"]["text"]) - 1]
        words = [word.lower() for word in node.get("column_names", [])]
        is_column = sandbox.columns_used(node, sandbox.sql_names(self.schema))
        if node.get("is_qualified") or (prefer_column and is_column):
            return node
        return next(
            (item for item in reversed(self.items) if [item["alias"].lower()] == words), node
        )

    def _measure(self, node: Node) -> Measure | None:
        if node["class"] != "FUNCTION":
            return None
        name, arguments = (
            node["function_name"].lower(),
            [a["expression"] for a in node["arguments"]],
        )
        if name == "/":
            sums = [
                measure
                for a in arguments
                if (measure := self._measure(a)) and measure.statistic == "sum"
            ]
            return (
                Measure("ratio", sums[0].arguments + sums[1].arguments) if len(sums) == 2 else None
            )
        if name not in _AGGREGATES or node["export_state"]:
            return None
        statistic, q = _AGGREGATES[name], 0.5
        if statistic == "quantile":
            if len(arguments) != 2 or node["order_bys"]["orders"]:
                return None
            level = arguments.pop().get("literal", {})
            if (
                level.get("kind") not in ("INTEGER", "NUMERIC")
                or not 0 <= (q := float(level["text"])) <= 1
            ):
                return None
        if node["distinct"]:
            statistic = "distinct" if statistic == "count" else ""
        if not statistic or len(arguments) > arity(statistic):
            return None
        if not node["filter"]:
            return Measure(statistic, tuple(Expression.of(a, self.schema) for a in arguments), q)
        texts = [sandbox.render(argument) for argument in arguments] or ["1"]
        cases = [f"case when {sandbox.render(node['filter'])} then {text} end" for text in texts]
        return Measure(statistic, tuple(Expression.parse(case, self.schema) for case in cases), q)
