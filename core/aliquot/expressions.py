"""A filter or a derived value: SQL that turns each row into one value, whatever the other rows."""

import json
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from aliquot import sandbox
from aliquot.columns import check_names
from aliquot.errors import QueryError
from aliquot.sandbox import Node, Part

_NOT_ROW_WISE = ("SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE", "PARAMETER")
_VOLATILE = ("random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "nextval")


@dataclass(frozen=True)
class Expression:
    label: str
    """As the user wrote it."""
    sql: str
    columns: dict[str, str]
    """The columns that it uses, each with its name in SQL."""
    tree: Node = field(compare=False, repr=False)

    @classmethod
    def parse(cls, text: str, schema: pl.Schema) -> Self:
        """A column's exact name stands for that column; anything else is read as SQL."""
        names = sandbox.sql_names(schema)
        if text in names:
            tree = {"class": "COLUMN_REF", "column_names": [names[text]]}
            return cls(text, f"({sandbox.identifier(names[text])})", {text: names[text]}, tree)
        if not isinstance(text, str):
            raise QueryError(f"Give a column's name or SQL as text, not {text!r}.")
        try:
            select = sandbox.parse(f"select {text}\n")
        except QueryError as error:
            raise QueryError(f"{text!r} is neither a column nor an expression. {error}") from None
        if _without_select_list(select) != _without_select_list(sandbox.parse("select 1")) or (
            len(select["select_list"]) != 1
        ):
            raise QueryError(f"{text!r} is more than one expression.")
        tree = select["select_list"][0]
        if tree["alias"] or (
            tree["class"] == "COLUMN_REF" and not sandbox.columns_used(tree, names)
        ):
            check_names([text], names)
        return cls.of(tree, schema, text)

    @classmethod
    def of(cls, tree: Node, schema: pl.Schema, label: str | None = None) -> Self:
        sql, names = sandbox.render(tree), sandbox.sql_names(schema)
        if any(
            n.get("class") in _NOT_ROW_WISE or n.get("function_name") in ("unnest", "unlist")
            for n in sandbox.walk(tree)
        ):
            raise QueryError(f"{label or sql!r} looks beyond a single row. Use a whole SQL query.")
        if any(node.get("function_name", "").lower() in _VOLATILE for node in sandbox.walk(tree)):
            raise QueryError(
                f"{label or sql!r} would give a row another value each time it is read."
            )
        used = {name: names[name] for name in sandbox.columns_used(tree, names)}
        return cls(label or sql, f"({sql})", used, tree)

    @property
    def column(self) -> str | None:
        """The column, if the expression is nothing more."""
        return self.column_at(self.tree)

    @property
    def conjuncts(self) -> list[Self]:
        """The conditions that AND joins, or else the expression itself."""
        if self.tree.get("type") != "CONJUNCTION_AND":
            return [self]
        return [part for child in self.tree["children"] for part in self._part(child).conjuncts]

    @property
    def unconditional(self) -> Self:
        """The `x` of `case when c then x end`, which is what an aggregate's FILTER becomes."""
        match self.tree:
            case {"case_checks": [check], "else_expr": {"literal": {"kind": kind}}} if (
                "NULL" in kind
            ):
                return self._part(check["then_expr"])
        return self

    def _part(self, node: Node) -> Self:
        sql = sandbox.render(node)
        used = {name: self.columns[name] for name in sandbox.columns_used(node, self.columns)}
        return replace(self, label=sql, sql=f"({sql})", columns=used, tree=node)

    def column_at(self, node: Node) -> str | None:
        words = [word.lower() for word in node.get("column_names", [])]
        return next(
            (name for name, alias in self.columns.items() if [alias.lower()] == words), None
        )


def _without_select_list(select: Node) -> str:
    def is_kept(key: str) -> bool:
        return key != "select_list" and not key.startswith("query_location")

    kept = json.loads(json.dumps(select), object_hook=lambda n: {k: n[k] for k in n if is_kept(k)})
    return json.dumps(kept)


def evaluate(
    select: list[str], expressions: list[Expression], rows: Part, where: Expression | None = None
) -> pl.DataFrame:
    """Run a select list, made of `expressions`, over some rows in their order."""
    used = [*expressions, where] if where else expressions
    aliases = {name: alias for expression in used for name, alias in expression.columns.items()}
    query = f"select {', '.join(select)} from {sandbox.TABLE}"
    return sandbox.run(f"{query} where {where.sql}" if where else query, list, rows, aliases)
