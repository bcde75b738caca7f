"""Where an expression's values can lie, given where its columns' do and what a filter implies."""

import math
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from aliquot.sampling.sketches import Range
from aliquot.sql.query import Expression
from aliquot.sql.sandbox import Node

UNKNOWN: Range = (-math.inf, math.inf)
Ranges = Callable[[str], Range]

_RISING: dict[str, Callable[[float], float]] = {
    "ln": math.log,
    "log10": math.log10,
    "log2": math.log2,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "floor": math.floor,
    "ceil": math.ceil,
}
_TRUTHS = ("COMPARISON", "CONJUNCTION", "BETWEEN")
_TRUTH_OPERATORS = (
    "COMPARE_IN",
    "COMPARE_NOT_IN",
    "OPERATOR_NOT",
    "OPERATOR_IS_NULL",
    "OPERATOR_IS_NOT_NULL",
)
_TRUTH_FUNCTIONS = ("~~", "!~~", "~~*", "!~~*", "contains", "starts_with", "regexp_matches")


def range_of(expression: Expression, columns: Ranges, where: Expression | None = None) -> Range:
    """Bounds on an expression over the rows that pass `where`. An unknown bound is infinite."""
    implied = list(_implied(where, where.tree)) if where else []

    def narrowed(name: str) -> Range:
        low, high = columns(name)
        for _, (at_least, at_most) in (pair for pair in implied if pair[0] == name):
            low, high = max(low, at_least), min(high, at_most)
        return low, high

    return _range(expression, expression.tree, narrowed)


def columns_bounding(expression: Expression) -> list[str]:
    """The columns on which its range depends. A comparison's depends on none."""
    names: list[str] = []

    def noting(name: str) -> Range:
        names.append(name)
        return UNKNOWN

    range_of(expression, noting)
    return names


def _implied(where: Expression, node: Node) -> Iterator[tuple[str, Range]]:
    def constant(side: Node) -> Range:
        return _range(where, side, lambda _: UNKNOWN)

    kind = node.get("type", "")
    if kind == "CONJUNCTION_AND":
        for child in node["children"]:
            yield from _implied(where, child)
    elif kind == "COMPARE_BETWEEN" and (name := where.column_at(node["input"])):
        yield name, (constant(node["lower"])[0], constant(node["upper"])[1])
    elif node["class"] == "COMPARISON":
        for side, other, upper in (("left", "right", "LESS"), ("right", "left", "GREATER")):
            if name := where.column_at(node[side]):
                low, high = constant(node[other])
                if kind == "COMPARE_EQUAL":
                    yield name, (low, high)
                elif "THAN" in kind:
                    yield name, (-math.inf, high) if upper in kind else (low, math.inf)


def _range(expression: Expression, node: Node, columns: Ranges) -> Range:
    def of(child: Node) -> Range:
        return _range(expression, child, columns)

    kind = node["class"]
    if name := expression.column_at(node):
        return columns(name)
    if kind == "CONSTANT":
        return _constant(node)
    if (
        kind in _TRUTHS
        or node.get("type") in _TRUTH_OPERATORS
        or node.get("function_name") in _TRUTH_FUNCTIONS
    ):
        return 0, 1
    if kind == "CAST":
        low, high = of(node["child"])
        target = node["type_expr"].get("type_name", "").upper()
        # A cast to a whole number rounds.
        return (
            (low, high)
            if target == "DOUBLE"
            else (np.floor(low), np.ceil(high))
            if "INT" in target != "INTERVAL"
            else UNKNOWN
        )
    if kind == "CASE":
        return _union(
            [*(of(check["then_expr"]) for check in node["case_checks"]), of(node["else_expr"])]
        )
    if node.get("type") == "OPERATOR_COALESCE":
        return _union(list(map(of, node["children"])))
    if kind == "FUNCTION":
        try:
            low, high = _apply(
                node["function_name"].lower(), [of(a["expression"]) for a in node["arguments"]]
            )
        except (ArithmeticError, ValueError):
            return UNKNOWN
        return (low, high) if low <= high else UNKNOWN
    return UNKNOWN


def _constant(node: Node) -> Range:
    literal = node.get("literal", {})
    if literal.get("kind") in ("INTEGER", "NUMERIC"):
        return (value := float(literal["text"])), value
    # NULL adds nothing to a union.
    return (math.inf, -math.inf) if "NULL" in literal.get("kind", "") else UNKNOWN


def _union(ranges: list[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _apply(function: str, arguments: list[Range]) -> Range:
    match function, arguments:
        case "-", [(low, high)]:
            return -high, -low
        case "+", [(a, b), (c, d)]:
            return a + c, b + d
        case "-", [(a, b), (c, d)]:
            return a - d, b - c
        case "*", [first, second]:
            return _union(
                [(x * y, x * y) if x and y else (0, 0) for x, y in product(first, second)]
            )
        case "/", [first, (low, high)] if low > 0 or high < 0:
            return _apply("*", [first, (1 / high, 1 / low)])
        case "abs", [(low, high)]:
            return max(low, -high, 0), max(-low, high)
        case "round", [(low, high), *_] if len(arguments) == 1 or arguments[1][0] >= 0:
            return math.floor(low), math.ceil(high)
        case "nullif", [first, _]:
            return first
        # Either may be null, and then these two give the other.
        case "least" | "greatest", _:
            return _union(arguments)
        case _, [(low, high)] if function in _RISING:
            return _RISING[function](low), _RISING[function](high)
    return UNKNOWN
