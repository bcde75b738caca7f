"""Which parts of a remainder depend on estimates, and what that asks of the sample."""

import math
from collections.abc import Iterator

from sqlglot import exp

from aliquot.engine.columns import identifier
from aliquot.sql.exact_rows import Select
from aliquot.sql.normalise import is_aggregate, own_nodes, sources
from aliquot.sql.plan import GROUP, REPLICATE, Grouping, NotEstimable, Remainder, Sort
from aliquot.sql.query import TOTALS
from aliquot.sql.syntax import bare, conjuncts, function_name, render

_NEIGHBOURS = ("lag", "lead", "first_value", "last_value", "nth_value", "first", "last")
_RANKS = ("rank", "dense_rank", "row_number")
_UNBIASED = ("sum", "avg", "mean", "count", "ntile", "percent_rank", "cume_dist")
"""Others, such as the greatest of many noisy values, would lie to one side of the truth."""
_WHOLE_ROWS = "it compares whole rows of aggregates, as DISTINCT or UNION does"


class Lineage:
    def __init__(self) -> None:
        self.groups: dict[str, tuple[int, Grouping]] = {}
        """By the alias under which the remainder reads them, with the grouping's number."""
        self._is_literal = True
        self._subqueries: dict[str, exp.Expr] = {}
        self._largest_unseen, self._uses_neighbours = math.inf, False
        self._least_sums, self._sums_groups = list[tuple[int, int, float]](), False

    def add(self, alias: str, number: int, grouping: Grouping, is_literal: bool) -> None:
        self.groups[alias] = number, grouping
        self._is_literal &= is_literal

    def remainder(self, tree: exp.Expr, select: Select) -> Remainder:
        """Of a tree in which tables of groups have replaced every scan. It takes the tree apart."""
        self._subqueries = {own.alias: own.this for own in tree.find_all(exp.Subquery) if own.alias}
        while isinstance(tree, exp.Subquery) and not any(map(tree.args.get, ("order", "limit"))):
            tree = tree.this
        for own in tree.find_all(exp.Select, exp.SetOperation):
            self._check(own)
        for own in tree.find_all(exp.Select, exp.SetOperation, exp.Subquery):
            if own is not tree or not self._is_one_grouping(tree) or tree.args.get("offset"):
                self._check_limit(own)
        largest_unseen = self._largest_unseen
        self._check_limit(tree)
        branches = _branches(tree)
        if not branches or any(branch.args.get("distinct") for branch in branches):
            raise NotEstimable(_WHOLE_ROWS)
        shown = len(branches[0].expressions)
        order, limit, offset = (tree.args.pop(name, None) for name in ("order", "limit", "offset"))
        sorted_by = _sort_columns(tree, branches[0], order.expressions if order else [])
        items = zip(*(branch.expressions for branch in branches), strict=True)
        names = [f"{'km'[any(map(self._is_estimated, own))]}{i}" for i, own in enumerate(items)]
        sorts = tuple(Sort(names[i], *direction) for i, *direction in sorted_by)

        direct = self._direct(tree, names)
        plain = {name: int(own.name[1:]) for name, own in direct.items() if self._measure(own)}
        picking = {sort.column for sort in sorts if limit or offset}
        only_shown = {id(own) for name, own in direct.items() if name not in picking}
        used = (column for column in tree.find_all(exp.Column) if id(column) not in only_shown)
        is_whole = bool(direct) and not any(map(tree.args.get, ("where", "qualify")))
        is_alone = is_whole and [len(own.queries) for _, own in self.groups.values()] == [1]
        is_ranked = bool(limit and sorts and sorts[0].column in plain and sorts[0].nulls_last)
        only_renames = is_alone and len(direct) == len(names) and not (limit or offset)
        others = (exp.Window, exp.Subquery, exp.Select, exp.AggFunc)
        is_row_wise = self._is_one_grouping(tree) and len(list(tree.find_all(*others))) == 1
        return Remainder(
            select,
            operands=frozenset(filter(None, map(self._measure, used))),
            sql=self._with_group_numbers(tree, branches, names, is_row_wise),
            columns=tuple(names[:shown]),
            sorts=sorts,
            offset=_whole_number(offset) or 0,
            limit=_whole_number(limit),
            plain=plain,
            largest_unseen=largest_unseen,
            largest_unseen_if_cut=self._largest_unseen,
            least_sums=tuple(self._least_sums),
            sums_groups=self._sums_groups,
            uses_neighbours=self._uses_neighbours,
            shows_every_group=is_whole and not (limit or offset),
            is_ranking=is_alone and is_ranked and not tree.find(exp.Window),
            is_literal=self._is_literal,
            is_union=len(branches) > 1,
            is_row_wise=is_row_wise,
            renames={name: own.name for name, own in direct.items() if only_renames},
        )

    def _direct(self, tree: exp.Expr, names: list[str]) -> dict[str, exp.Column]:
        """The result's columns that are the first grouping's own keys and measures."""
        alias = self._groups_alias(tree) if isinstance(tree, exp.Select) else None
        if alias is None or self.groups[alias][0]:
            return {}
        items = zip(names, map(bare, tree.expressions), strict=True)
        return {n: own for n, own in items if isinstance(own, exp.Column) and own.table == alias}

    def _with_group_numbers(
        self, tree: exp.Expr, branches: list[exp.Select], names: list[str], is_row_wise: bool
    ) -> str:
        """The upper half of a row's number is its place among the parts of a union."""
        for number, branch in enumerate(branches):
            alias = self._groups_alias(branch)
            group = f"{number << 32}::bigint + {f'{alias}.{GROUP}' if alias else 0}"
            branch.append("expressions", exp.alias_(exp.var(group), GROUP))
            if is_row_wise:
                branch.append("expressions", exp.column(REPLICATE, alias))
        columns = [*names, GROUP, *[REPLICATE] * is_row_wise]
        return f"from ({render(tree)}) as _rows({', '.join(map(identifier, columns))})"

    def _groups_alias(self, select: exp.Select) -> str | None:
        """The table of groups that has a row for each of this SELECT's, if one has."""
        aliases = [source.alias for source in sources(select)]
        return aliases[0] if len(aliases) == 1 and aliases[0] in self.groups else None

    def _measure(self, node: exp.Expr) -> tuple[int, int] | None:
        if isinstance(node, exp.Column) and node.table in self.groups and node.name[0] == "m":
            return self.groups[node.table][0], int(node.name[1:])
        return None

    def _statistic(self, node: exp.Expr) -> str | None:
        if isinstance(node, exp.Column) and (found := self._measure(node)):
            return self.groups[node.table][1].queries[0].measures[found[1]].statistic
        return None

    def _origins(self, column: exp.Column) -> Iterator[exp.Expr]:
        """What a subquery selects for one of its columns."""
        if query := self._subqueries.get(column.table):
            selects = _selects(query)
            names = [item.alias for item in selects[0].expressions] if selects else []
            if column.name in names:
                yield from (bare(own.expressions[names.index(column.name)]) for own in selects)

    def _is_estimated(self, node: exp.Expr) -> bool:
        """Whether its value could be another if the estimates were."""
        is_call = isinstance(node, exp.Window) and node.arg_key != "windows"
        if (is_call or is_aggregate(node)) and (select := node.parent_select):
            # Estimates may decide which rows it is computed over, and in which order.
            filters = [where.this for where in select.find_all(exp.Where)]
            deciding = [own for own in filters if node not in own.walk()]
            if any(map(self._is_estimated, [*deciding, *(select.args.get("windows") or ())])):
                return True
        if isinstance(node, exp.Column):
            return bool(self._measure(node)) or any(map(self._is_estimated, self._origins(node)))
        return any(map(self._is_estimated, node.iter_expressions()))

    def _is_total(self, node: exp.Expr) -> bool:
        """Whether it grows with a group's rows, so that it is small for a group that is unseen."""
        node = bare(node)
        if statistic := self._statistic(node):
            return statistic in TOTALS
        if isinstance(node, exp.Column):
            origins = list(self._origins(node))
            return bool(origins) and all(map(self._is_total, origins))
        if isinstance(node, exp.Cast) or function_name(node) in ("round", "coalesce"):
            return self._is_total(node.this if isinstance(node, exp.Cast) else node.expressions[0])
        if isinstance(node, exp.Add):
            return self._is_total(node.left) and self._is_total(node.right)
        if isinstance(node, exp.Mul | exp.Div):
            is_scaled = self._is_total(node.left) and _is_shared(node.right)
            return is_scaled or (
                isinstance(node, exp.Mul) and _is_shared(node.left) and self._is_total(node.right)
            )
        return False

    def _has_groups(self, query: exp.Expr) -> bool:
        """Whether its rows stand for groups, of which the sample may have missed some."""
        return any(
            any(self.groups[own.alias][1].sets)
            if own.alias in self.groups
            else self._has_groups(own.this)
            for select in _selects(query)
            for own in sources(select)
        )

    def _check(self, query: exp.Expr) -> None:
        if (
            isinstance(query, exp.SetOperation)
            and not _branches(query)
            and self._is_estimated(query)
        ):
            raise NotEstimable(_WHOLE_ROWS)
        if not self._has_groups(query):
            return
        if _is_looked_into(query) or self._keeps_unmatched(query):
            self._largest_unseen = 0
        if not isinstance(query, exp.Select):
            return
        if any(
            self._is_estimated(own) for c in ("group", "distinct") if (own := query.args.get(c))
        ):
            raise NotEstimable("it groups by an aggregate")
        if query.args.get("distinct") and self._is_estimated(query):
            raise NotEstimable(_WHOLE_ROWS)
        tests = [own for own in conjuncts(query.args.get("where")) if self._is_estimated(own)]
        if tests and not any(map(self._rules_out_small_groups, tests)):
            self._needs_every_group(query)
        for node in own_nodes(query):
            self._sums_groups |= function_name(node) in ("sum", "avg", "mean")
            if isinstance(node, exp.Window) and node.arg_key != "windows":
                self._check_window(node, query)
            elif is_aggregate(node):
                self._check_summary(node.this if isinstance(node, exp.Filter) else node, query)

    def _rules_out_small_groups(self, test: exp.Expr) -> bool:
        """Whether a condition asks for a first rank, a share of the whole, or a sum that is noted."""
        if not isinstance(test, exp.GT | exp.GTE | exp.LT | exp.LTE):
            return isinstance(test, exp.EQ) and self._is_rank(test.left)
        more, less = [test.left, test.right][:: 1 if isinstance(test, exp.GT | exp.GTE) else -1]
        if self._statistic(bare(more)) == "sum" and less.is_number:
            self._least_sums += [
                (*own, float(less.to_py())) for own in [self._measure(bare(more))] if own
            ]
            return True
        is_share = any(side.find(exp.Subquery, exp.Window) for side in (more, less))
        # A rank has been checked as a window.
        return (self._is_total(more) and _is_shared(less) and is_share) or self._is_rank(less)

    def _check_limit(self, query: exp.Expr) -> None:
        is_limited = query.args.get("limit") or query.args.get("offset")
        if is_limited and (order := query.args.get("order")) and self._has_groups(query):
            self._check_ranking(order, query)

    def _is_one_grouping(self, query: exp.Expr) -> bool:
        is_direct = isinstance(query, exp.Select) and self._groups_alias(query) is not None
        return is_direct and len(self.groups) == 1

    def _keeps_unmatched(self, query: exp.Expr) -> bool:
        """Whether a missing group would give a row, rather than take one away."""
        if isinstance(query, exp.SetOperation):
            return not _branches(query)
        return any(
            join.side in ("RIGHT", "FULL")
            or ((join.side or join.kind == "ANTI") and self._has_groups(join.this))
            for join in query.args.get("joins") or ()
        )

    def _is_rank(self, node: exp.Expr) -> bool:
        if isinstance(node, exp.Column):
            return any(map(self._is_rank, self._origins(node)))
        return isinstance(node, exp.Window) and function_name(node.this) in _RANKS

    def _check_ranking(self, order: exp.Expr, query: exp.Expr) -> None:
        """A small group can come first by anything but the size of a total."""
        first = order.expressions[0]
        keys = [first.this]
        if isinstance(query, exp.SetOperation):
            keys = [
                item
                for own in _selects(query)
                for item in own.expressions
                if item.alias == first.this.name
            ]
        elif isinstance(first.this, exp.Var | exp.Star):
            keys = query.expressions[:1]
        if not (first.args.get("desc") and all(map(self._is_total, keys))):
            self._needs_every_group(query)

    def _check_window(self, window: exp.Window, query: exp.Select) -> None:
        call = next(window.this.find_all(exp.Anonymous, exp.AnonymousAggFunc), window.this)
        named = (own for own in query.args.get("windows") or () if own.name == window.alias)
        spec = next(named, window)
        name, order = function_name(call), window.args.get("order") or spec.args.get("order")
        if name in _RANKS and order:
            self._check_ranking(order, query)
        elif name in (*_NEIGHBOURS, *_RANKS) or (
            name in _UNBIASED and (window.args.get("spec") or spec.args.get("spec"))
        ):
            is_running_sum = name == "sum" and "UNBOUNDED" in render(window).upper()
            self._uses_neighbours |= not (is_running_sum and self._is_total(call.expressions[0]))
            if order and self._is_estimated(order):
                self._check_ranking(order, query)
        else:
            self._check_summary(call, query)

    def _check_summary(self, call: exp.Expr, query: exp.Select) -> None:
        """An aggregate of groups. Only a sum of totals allows for the unseen ones by itself."""
        name, arguments = function_name(call), call.expressions
        is_picked = any(self._is_estimated(own.this) for own in query.find_all(exp.Where))
        if name == "sum" and self._is_total(arguments[0]) and not is_picked:
            return
        is_plain = all(isinstance(bare(a), exp.Column) for a in arguments if self._is_estimated(a))
        if any(map(self._is_estimated, arguments)) and not (name in _UNBIASED and is_plain):
            raise NotEstimable(f"no sample gives an interval for its {name} of aggregates")
        self._largest_unseen = 0

    def _needs_every_group(self, query: exp.Expr) -> None:
        """Or at least every one that passes a condition such as `count(*) > 100`."""
        floors = [
            float(test.right.name) - 1
            for test in conjuncts(query.args.get("where"))
            if isinstance(test, exp.GT | exp.GTE) and self._is_count(test.left)
            if isinstance(test.right, exp.Literal) and test.right.is_number
        ]
        self._largest_unseen = min(self._largest_unseen, max([0, *floors]))

    def _is_count(self, node: exp.Expr) -> bool:
        node = bare(node)
        origins = self._origins(node) if isinstance(node, exp.Column) else ()
        return self._statistic(node) == "count" or any(map(self._is_count, origins))


def _sort_columns(
    tree: exp.Expr, first: exp.Select, order: list[exp.Ordered]
) -> list[tuple[int, bool, bool]]:
    """Each key's place among the columns, where it is added if need be, and its direction."""
    found = []
    for ordered in order:
        key, items = bare(ordered.this), first.expressions
        direction = bool(ordered.args.get("desc")), not ordered.args.get("nulls_first")
        if isinstance(key, exp.Var | exp.Star):
            return [(i, *direction) for i in range(len(items))]
        known: list[exp.Expr] = (
            list(map(bare, items))
            if tree is first
            else [exp.column(i.alias, quoted=True) for i in items]
        )
        if key not in known and tree is not first:
            raise NotEstimable("it sorts a union by more than its columns")
        if key not in known:
            known.append(key)
            first.append("expressions", exp.alias_(key, f"_sort_{len(known)}"))
        found.append((known.index(key), *direction))
    return found


def _is_looked_into(query: exp.Expr) -> bool:
    """Whether an expression, such as IN or EXISTS, reads its rows one by one."""
    place = query.parent
    while isinstance(place, exp.Subquery | exp.SetOperation):
        place = place.parent
    if (
        isinstance(query, exp.Select)
        and any(map(is_aggregate, own_nodes(query)))
        and not query.args.get("group")
    ):
        return False
    return place is not None and not isinstance(place, exp.From | exp.Join)


def _is_shared(node: exp.Expr) -> bool:
    """Whether it is the same for many groups: a number, a subquery's value or a window's sum."""
    node = bare(node)
    if isinstance(node, exp.Mul | exp.Div):
        return _is_shared(node.left) and _is_shared(node.right)
    return isinstance(node, exp.Literal | exp.Subquery | exp.Window)


def _selects(query: exp.Expr) -> list[exp.Select]:
    """Those whose rows make up a query's."""
    if isinstance(query, exp.SetOperation):
        return _selects(query.left) + _selects(query.right)
    if isinstance(query, exp.Subquery):
        return _selects(query.this)
    return [query] if isinstance(query, exp.Select) else []


def _branches(query: exp.Expr) -> list[exp.Select]:
    """Likewise, but none unless only UNION ALL joins them."""
    if isinstance(query, exp.SetOperation):
        left, right = _branches(query.left), _branches(query.right)
        is_plain = isinstance(query, exp.Union) and not any(
            map(query.args.get, ("distinct", "by_name"))
        )
        return left + right if is_plain and left and right else []
    return _branches(query.this) if isinstance(query, exp.Subquery) else _selects(query)


def _whole_number(clause: exp.Expr | None) -> int | None:
    if clause is None:
        return None
    number = clause.args.get("count") or clause.expression
    options = clause.args.get("limit_options")
    if (
        not isinstance(number, exp.Literal)
        or not number.is_int
        or (options and options.args.get("percent"))
    ):
        raise NotEstimable("its LIMIT or OFFSET is not a plain number")
    return int(number.name)
