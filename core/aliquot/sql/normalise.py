"""A SELECT in the one form that the planner reads: no CTE, PIVOT or star, and every column qualified."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import count, product

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify

from aliquot.engine.columns import identifier
from aliquot.sql import syntax
from aliquot.sql.expression_tree import other_alias
from aliquot.sql.plan import NotEstimable
from aliquot.sql.sandbox import TABLE
from aliquot.sql.syntax import Verbatim, render

_COUNT = exp.AnonymousAggFunc(this="count", expressions=[exp.Star()])
ROWS = "it asks for rows, not for aggregates"
_MOST_CELLS = 100


def inlined(tree: exp.Expr) -> exp.Expr:
    """A copy with each CTE written out wherever it is used, and with its aggregates marked."""
    tree = syntax.with_aggregates(tree.copy())
    # From the inside out and from the last to the first, so that no name is captured.
    for clause in reversed(list(tree.find_all(exp.With))):
        owner = clause.parent
        assert owner is not None
        if clause.pop().args.get("recursive"):
            raise NotEstimable("it is recursive")
        for cte in reversed(clause.expressions):
            for scan in syntax.scans(owner, cte.alias):
                own = scan.args.get("alias")
                names = own.columns if own else []
                alias = exp.TableAlias(
                    this=own.this if own else scan.this,
                    columns=[*names, *(c.copy() for c in cte.args["alias"].columns[len(names) :])],
                )
                carried = {key: scan.args.get(key) for key in ("pivots", "sample", "joins")}
                scan.replace(exp.Subquery(this=cte.this.copy(), alias=alias, **carried))
    return tree


def without_pivots(
    tree: exp.Expr, values_of: Callable[[str], list[str]], names_of: Callable[[str], list[str]]
) -> exp.Expr:
    """Each PIVOT as a GROUP BY with filtered aggregates.

    `values_of` runs a query for the values that become columns, and `names_of` names a query's.
    """
    for pivot in reversed(list(tree.find_all(exp.Pivot))):
        if pivot.args.get("unpivot"):
            raise NotEstimable("it has UNPIVOT")
        is_clause = pivot.arg_key == "pivots"
        source = pivot.parent if is_clause else pivot.this
        assert source is not None
        whole = source if is_clause else pivot
        fields = pivot.args["fields"] if is_clause else pivot.expressions
        calls = (pivot.expressions if is_clause else pivot.args.get("using")) or [_COUNT]
        for field in fields:
            if not isinstance(field, exp.In):
                key = f"({render(field)})"
                found = f"select {key}::varchar, count(*) from {render(source)} group by {key}"
                listed = list(map(exp.Literal.string, values_of(found)))
                field.replace(exp.In(this=field.copy(), expressions=listed))
        fields = pivot.args["fields"] if is_clause else pivot.expressions
        if not fields or not all(field.expressions for field in fields):
            raise NotEstimable("its PIVOT has no list of columns")
        if len(calls) * math.prod(len(field.expressions) for field in fields) > _MOST_CELLS:
            raise NotEstimable(f"its PIVOT has more than {_MOST_CELLS} columns")
        names = names_of(f"from {render(whole)}" if is_clause else render(whole))
        cells = [
            _filtered(call.unalias().copy(), zip((f.this for f in fields), values, strict=True))
            for values in product(*(field.expressions for field in fields))
            for call in calls
        ]
        keys = [exp.column(name, quoted=True) for name in names[: len(names) - len(cells)]]
        named = (exp.alias_(c, n, quoted=True) for c, n in zip([*keys, *cells], names, strict=True))
        plain = source.copy()
        plain.set("pivots", None)
        select = exp.Select(expressions=list(named), from_=exp.From(this=plain))
        select.set("group", exp.Group(expressions=[key.copy() for key in keys]) if keys else None)
        if is_clause:
            whole.replace(exp.Subquery(this=select, alias=pivot.args.get("alias")))
        else:
            whole.replace(select)
    return tree


def _filtered(cell: exp.Expr, values: Iterable[tuple[exp.Expr, exp.Expr]]) -> exp.Expr:
    tests = (f"({render(on)}) is not distinct from ({render(v.unalias())})" for on, v in values)
    condition, holder = syntax.read(" and ".join(tests)), exp.Paren(this=cell)
    for call in list(holder.find_all(exp.AnonymousAggFunc)):
        call.replace(exp.Filter(this=call.copy(), expression=exp.Where(this=condition.copy())))
    return holder


def qualified(tree: exp.Expr, schemas: Mapping[str, Iterable[str]]) -> exp.Expr:
    """With stars, ordinals and aliases resolved, and a name of its own for each table in a FROM."""
    schema: dict[str, object] = {
        identifier(table): {identifier(name): "unknown" for name in names}
        for table, names in schemas.items()
    }
    try:
        tree = qualify(tree, dialect=Verbatim, schema=schema)
    except SqlglotError:
        raise NotEstimable("the planner cannot tell which columns it means") from None
    numbers = count()
    for select in reversed(list(tree.find_all(exp.Select))):
        columns = list(select.find_all(exp.Column))
        for source in sources(select):
            if not isinstance(source, exp.Table | exp.Subquery) or source.alias_column_names:
                raise NotEstimable("its FROM has more than tables and subqueries")
            old, new = source.alias_or_name, other_alias(next(numbers))
            source.set("alias", exp.TableAlias(this=exp.to_identifier(new)))
            for column in (column for column in columns if column.table == old):
                column.set("table", exp.to_identifier(new))
        # The ordinal of a constant is left, which a constant merged in later would pass for.
        for group in filter(None, [select.args.get("group")]):
            for item in list(group.find_all(exp.Literal)):
                sets = (exp.Group, exp.Rollup, exp.Cube, exp.GroupingSets)
                if item.is_int and isinstance(item.parent, sets):
                    item.replace(select.expressions[int(item.name) - 1].unalias().copy())
        # What is left unqualified, as in ORDER BY, names one of the select's own columns.
        selected = {item.alias: item.unalias() for item in select.expressions}
        for column in columns:
            if not column.table and column.parent_select is select and column.name in selected:
                column.replace(enclosed(selected[column.name].copy()))
    return tree


def sources(select: exp.Select) -> list[exp.Expr]:
    clauses = [select.args.get("from_"), *(select.args.get("joins") or ())]
    return [clause.this for clause in clauses if clause]


def enclosed(node: exp.Expr) -> exp.Expr:
    """In parentheses, if it could otherwise mix with what is around it."""
    whole = (exp.Column, exp.Paren, exp.Literal, exp.Anonymous, exp.AnonymousAggFunc, exp.Cast)
    return node if isinstance(node, whole) else exp.Paren(this=node)


def is_aggregate(node: exp.Expr) -> bool:
    """Whether it is a whole call of an aggregate, with any FILTER, that is not a window's."""
    call = node
    while isinstance(call, exp.Filter | exp.WithinGroup):
        call = call.this
    is_part = node.arg_key == "this" and isinstance(
        node.parent, exp.Window | exp.Filter | exp.WithinGroup
    )
    return isinstance(call, exp.AnonymousAggFunc) and not is_part


def own_nodes(select: exp.Select) -> list[exp.Expr]:
    """Those that are not inside another SELECT."""
    return list(select.walk(prune=lambda node: node is not select and isinstance(node, exp.Select)))


def aggregating(scan: exp.Table) -> exp.Select:
    """The SELECT that aggregates a scan of the table, with those in between merged into it."""
    select = scan.parent_select
    if select is None or not isinstance(scan.parent, exp.From | exp.Join):
        raise NotEstimable(ROWS)
    while True:
        _check_joins(select, scan)
        if select.args.get("group") or any(map(is_aggregate, own_nodes(select))):
            break
        select = _merged(select)
    for column in select.find_all(exp.Column):
        if column.table == scan.alias:
            column.set("table", exp.to_identifier(TABLE))
    scan.set("alias", None)
    return select


def _check_joins(select: exp.Select, source: exp.Expr) -> None:
    if select.args.get("sample") or any(own.args.get("sample") for own in sources(select)):
        raise NotEstimable("it draws a sample of its own")
    if any(own.args.get("joins") for own in sources(select)):
        raise NotEstimable("it has joins in parentheses")
    joins: list[exp.Join] = select.args.get("joins") or []
    if len(joins) == 1 and joins[0].side == "RIGHT" and source.parent is joins[0]:
        first = select.args["from_"].this
        select.args["from_"].set("this", source)
        joins[0].set("this", first)
        joins[0].set("side", "LEFT")
    for join in joins:
        if join.method or isinstance(join.this, exp.Lateral):
            raise NotEstimable(f"it has a join that is {join.method or 'LATERAL'}")
        is_optional = source.parent is join and (join.side or join.kind in ("SEMI", "ANTI"))
        if is_optional or join.side in ("RIGHT", "FULL"):
            raise NotEstimable(f"a join keeps rows that have no match in {TABLE}")
        if not join.args.get("on"):
            join.set("kind", "CROSS")  # A comma would bind less tightly than the joins after it.


def _merged(inner: exp.Select) -> exp.Select:
    """The SELECT around one that only filters, joins and computes columns, with that one merged in."""
    source = inner.parent
    if not isinstance(source, exp.Subquery) or not isinstance(source.parent, exp.From | exp.Join):
        is_used = any(isinstance(n, exp.AggFunc) for n in inner.root().walk())
        raise NotEstimable(
            f"it reads the rows of {TABLE} in a subquery"
            if inner.parent_select and is_used
            else ROWS
        )
    outer, place = source.parent_select, source.parent
    assert outer is not None
    for clause in ("distinct", "limit", "offset", "qualify"):
        if inner.args.get(clause):
            raise NotEstimable(f"it has {clause.upper()} before it aggregates")
    if any(isinstance(n, exp.Window) or syntax.is_unnest(n) for n in own_nodes(inner)):
        raise NotEstimable("it has a window or UNNEST over single rows")
    _check_joins(outer, source)
    place = source.parent
    selected = {item.alias: item.unalias() for item in reversed(inner.expressions)}
    for column in list(outer.find_all(exp.Column)):
        if column.table == source.alias:
            column.replace(enclosed(selected[column.name].copy()))
    conditions = [inner.args.get("where"), place.args.get("on"), outer.args.get("where")]
    if parts := [enclosed(part) for own in conditions for part in syntax.conjuncts(own)]:
        outer.set("where", exp.Where(this=exp.and_(*parts, copy=False)))
    joins, after = list(outer.args.get("joins") or []), 0
    if isinstance(place, exp.Join):
        after = (place.index or 0) + 1
        place.set("on", None)
        place.set("kind", "CROSS")
    place.set("this", inner.args["from_"].this)
    outer.set("joins", [*joins[:after], *(inner.args.get("joins") or ()), *joins[after:]])
    return outer
