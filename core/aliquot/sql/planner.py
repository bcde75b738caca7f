"""A SELECT as the aggregates that a sample can estimate, and a remainder to compute from them."""

from dataclasses import dataclass, field, replace
from itertools import chain, combinations, product

import polars as pl
from sqlglot import exp

from aliquot.sql import aggregates, normalise, sandbox, syntax
from aliquot.sql.aggregates import Call
from aliquot.sql.exact_rows import Select
from aliquot.sql.expression import Expression
from aliquot.sql.expression_tree import ExpressionTree
from aliquot.sql.joins import Joined
from aliquot.sql.lineage import Lineage
from aliquot.sql.normalise import is_aggregate, sources
from aliquot.sql.plan import (
    GROUP,
    OWN_REPLICATE,
    REPLICATE,
    SET,
    Grouping,
    NotEstimable,
    Plan,
    groups_table,
)
from aliquot.sql.query import Joins, Measure, Query
from aliquot.sql.sandbox import TABLE
from aliquot.sql.syntax import bare, function_name, render

_MOST_QUERIES = 32
_AFTER_GROUPING = ("expressions", "having", "qualify", "windows", "order")


def plan(tree: exp.Expr, select: Select, no_rows: pl.DataFrame) -> Plan:
    """Of a tree with no CTE or PIVOT. `no_rows` has the columns that it may use."""
    if syntax.is_volatile(tree):
        raise NotEstimable("it draws random values")
    if tree.find(exp.Collate) or any(t.this == exp.DType.ENUM for t in tree.find_all(exp.DataType)):
        raise NotEstimable("it has a collation or an enum, which sorts in its own way")
    if tree.find(exp.PositionalColumn):
        raise NotEstimable("it refers to a column by its position in the table")
    if not syntax.scans(tree):
        raise NotEstimable(f"it does not read {TABLE}")
    schemas = {name: table.columns for name, table in select.tables.items()}
    tree = normalise.qualified(tree, {TABLE: select.columns.values(), **schemas})
    if any(map(syntax.is_star, tree.walk())):
        raise NotEstimable("the planner cannot tell which columns it means")
    groupings, lineage = list[Grouping](), Lineage()
    while scans := syntax.scans(tree):
        grouped = _Grouped(normalise.aggregating(scans[0]), select, no_rows, len(lineage.groups))
        grouping = grouped.extract()
        groupings += [] if grouping in groupings else [grouping]
        grouped.read_from(groupings.index(grouping))
        lineage.add(grouped.alias, groupings.index(grouping), grouping, grouped.is_literal)
    if sum(len(grouping.queries) for grouping in groupings) > _MOST_QUERIES:
        raise NotEstimable(f"it groups the rows in more than {_MOST_QUERIES} ways")
    return Plan(tuple(groupings), lineage.remainder(tree, select))


@dataclass
class _Grouped:
    """Turns a SELECT that aggregates the table's rows into one that reads a table of groups."""

    node: exp.Select
    select: Select
    no_rows: pl.DataFrame
    number: int
    keys: list[exp.Expr] = field(default_factory=list)
    sets: list[tuple[int, ...]] = field(default_factory=list)
    measures: list[Measure] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    """Each measure's SQL, from which DuckDB tells its type."""
    types: list[str] = field(default_factory=list)
    is_literal: bool = True

    def __post_init__(self) -> None:
        self.alias = f"_grouped_{self.number}"
        self._joined = Joined(self.node, self.select.tables)
        self._aliases = {TABLE, *(source.alias for source in sources(self.node))}

    def extract(self) -> Grouping:
        node = self.node
        clauses = [node.args["from_"], *(node.args.get("joins") or ())]
        if len([scan for clause in clauses for scan in syntax.scans(clause)]) > 1:
            raise NotEstimable(f"it joins {TABLE} to itself")
        condition = node.args.get("where")
        where = self._expression(condition.this) if condition else None
        self._find_keys()
        for clause in _AFTER_GROUPING:
            parts = node.args.get(clause) or []
            for part in parts if isinstance(parts, list) else [parts]:
                self._substitute(part)
        if not self.measures:
            raise NotEstimable("it asks for groups, but for no aggregate of them")
        self._joined.check()
        keys = [
            replace(self._expression(key), joined_values=self._joined.count_values(key))
            for key in self.keys
        ]
        query = Query(tuple(self.measures), where, tuple(keys))
        if len(clauses) > 1 or any(expression.is_joined for expression in query.expressions):
            sql = " ".join(map(render, clauses))
            used = {n: a for c in clauses for n, a in self._columns(c).items()}
            query = replace(query, joins=Joins(sql.removeprefix("FROM "), used, self.select.tables))
        typed = ", ".join([*(key.sql for key in keys), *self.calls])
        typed = f"select {typed} {query.rows_sql}" + " group by " * bool(keys)
        typed += ", ".join(str(i + 1) for i in range(len(keys)))
        described = sandbox.describe(typed, self.no_rows, self.select.columns, query.tables)
        self.types = [dtype for _, dtype in described]
        queries = (replace(query, keys=tuple(keys[i] for i in own)) for own in self.sets)
        return Grouping(tuple(queries), tuple(self.sets))

    def read_from(self, grouping: int) -> None:
        """Replace its FROM, WHERE and GROUP BY with the groups of one replicate."""
        names = [
            *(f"k{i}" for i in range(len(self.keys))),
            *(f"m{i}" for i in range(len(self.calls))),
        ]
        casts = (f"try_cast({n} as {t}) as {n}" for n, t in zip(names, self.types, strict=True))
        table = groups_table(grouping)
        groups = (
            f"(select {REPLICATE}, {GROUP}, {SET}, {', '.join(casts)} from {table} "
            f"where {table}.{REPLICATE} = {OWN_REPLICATE})"
        )
        node, having = self.node, self.node.args.get("having")
        source = exp.Table(
            this=exp.var(groups), alias=exp.TableAlias(this=exp.to_identifier(self.alias))
        )
        node.set("from_", exp.From(this=source))
        node.set("where", exp.Where(this=having.this) if having else None)
        for clause in ("joins", "group", "having"):
            node.set(clause, None)

    def _find_keys(self) -> None:
        group = self.node.args.get("group")
        items = list(group.iter_expressions()) if group else []
        if group and group.args.get("all"):
            selected = (item.unalias() for item in self.node.expressions)
            items = [
                item
                for item in selected
                if not item.find(exp.AnonymousAggFunc, exp.Window) and item.find(exp.Column)
            ]
        self.sets = [
            tuple(sorted(set(chain.from_iterable(chosen))))
            for chosen in product(*map(self._sets_of, items))
        ]
        if len(self.sets) > 1 and not all(key.find(exp.Column) for key in self.keys):
            raise NotEstimable("it has a constant among its grouping sets")

    def _sets_of(self, item: exp.Expr) -> list[tuple[int, ...]]:
        """The grouping sets that one item of GROUP BY stands for."""
        if isinstance(item, exp.GroupingSets):
            return [own for part in item.expressions for own in self._sets_of(part)]
        if isinstance(item, exp.Tuple | exp.Rollup | exp.Cube):
            units = [self._sets_of(part)[0] for part in item.expressions]
            sizes = range(len(units), -1, -1)
            chosen = [units[:n] for n in sizes] if isinstance(item, exp.Rollup) else [units]
            if isinstance(item, exp.Cube) and len(units) > 5:
                raise NotEstimable(f"it groups the rows in more than {_MOST_QUERIES} ways")
            if isinstance(item, exp.Cube):
                chosen = [list(own) for n in sizes for own in combinations(units, n)]
            return [tuple(chain.from_iterable(own)) for own in chosen]
        self.keys += [] if bare(item) in self.keys else [bare(item).copy()]
        return [(self.keys.index(bare(item)),)]

    def _substitute(self, node: exp.Expr) -> None:
        """Put the groups' columns in the place of the keys and the aggregates."""
        is_own = node.parent_select is self.node
        if node in self.keys and node.find(exp.Column):
            node.replace(self._column(f"k{self.keys.index(node)}"))
        elif is_own and function_name(node) in ("grouping", "grouping_id"):
            node.replace(self._grouping(node.expressions))
        elif is_own and (ratio := self._ratio(node)):
            node.replace(self._measure(ratio, node))
        elif is_own and is_aggregate(node):
            found = aggregates.translate(node)
            if isinstance(found, Call):
                found = self._as_denominator(found, node)
                node.replace(self._measure(found, node))
            else:
                self.is_literal = False
                node.replace(found)
                self._substitute(found)
        elif isinstance(node, exp.Column) and node.table == TABLE:
            raise NotEstimable(f"{node.name} is neither a group's key nor in an aggregate")
        else:
            for child in list(node.iter_expressions()):
                self._substitute(child)

    def _ratio(self, node: exp.Expr) -> Call | None:
        sides = [bare(node.left), bare(node.right)] if isinstance(node, exp.Div) else []
        calls = [aggregates.translate(side) for side in sides if is_aggregate(side)]
        sums = [call for call in calls if isinstance(call, Call) and call.statistic == "sum"]
        arguments = [argument for call in sums for argument in call.arguments]
        # A ratio's guard knows the values that rows have, but not that a FILTER leaves some out.
        is_filtered = any(isinstance(a, exp.Case) and not a.args.get("default") for a in arguments)
        return Call("ratio", arguments) if len(sums) == 2 and not is_filtered else None

    def _as_denominator(self, call: Call, node: exp.Expr) -> Call:
        """An estimate is best divided by the rows' estimated count, even if the true one is known."""
        division = node.find_ancestor(exp.Div)
        if call.arguments or not division or not (self.keys or self.node.args.get("where")):
            return call
        above = (
            column.name
            for column in division.left.find_all(exp.Column)
            if column.table == self.alias
        )
        is_sampled = any(self.measures[int(name[1:])].arguments for name in above if name[0] == "m")
        return replace(call, arguments=[exp.Literal.number(1)]) if is_sampled else call

    def _measure(self, call: Call, node: exp.Expr) -> exp.Column:
        measure = Measure(
            call.statistic, tuple(map(self._argument, call.arguments)), call.q, call.is_discrete
        )
        self.is_literal &= call.is_literal
        if measure not in self.measures:
            self.measures.append(measure)
            self.calls.append(render(node))
        return self._column(f"m{self.measures.index(measure)}")

    def _grouping(self, keys: list[exp.Expr]) -> exp.Expr:
        """GROUPING has a bit for each key, which is set where the grouping set lacks it."""
        numbers = [self.keys.index(bare(key)) for key in keys]
        masks = [int("".join(str(int(n not in own)) for n in numbers), 2) for own in self.sets]
        return syntax.read(f"(list_extract({masks}, {self.alias}.{SET} + 1)::bigint)")

    def _column(self, name: str) -> exp.Column:
        return exp.column(name, self.alias)

    def _argument(self, node: exp.Expr) -> Expression:
        return replace(self._expression(node), joined_ranges=self._joined.ranges(node))

    def _expression(self, node: exp.Expr) -> Expression:
        node = bare(node)
        if syntax.scans(node):
            raise NotEstimable(f"it compares rows of {TABLE} with a subquery of {TABLE}")
        inner = {source.alias for own in node.find_all(exp.Select) for source in sources(own)}
        if any(c.table not in self._aliases | inner for c in node.find_all(exp.Column)):
            raise NotEstimable(f"it aggregates {TABLE} anew for each row of another query")
        tree = ExpressionTree(node, columns := self._columns(node))
        label = node.copy()
        for column in label.find_all(exp.Column):
            column.set("table", None)
            column.this.set("quoted", not column.name.isidentifier())
        name = tree.column or render(label)
        return Expression(name, f"({tree.sql})", columns, tree.column, tree.is_joined)

    def _columns(self, node: exp.Expr) -> dict[str, str]:
        used = {c.name.lower() for c in node.find_all(exp.Column) if c.table == TABLE}
        return {name: alias for name, alias in self.select.columns.items() if alias.lower() in used}
