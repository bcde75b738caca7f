"""DuckDB's aggregates as measures, or as arithmetic on them."""

from dataclasses import dataclass

from sqlglot import exp

from aliquot.sql import syntax
from aliquot.sql.plan import NotEstimable
from aliquot.sql.query import arity
from aliquot.sql.syntax import bare, function_name, render

_STATISTICS = {
    **{name: name for name in ("count", "sum", "mean", "kurtosis", "min", "max", "median", "mad")},
    "count_star": "count",
    "avg": "mean",
    "stddev": "std",
    "stddev_samp": "std",
    "skewness": "skew",
    "corr": "pearson",
}
_ONE = exp.Literal.number(1)
_QUANTILES = ("quantile_cont", "quantile", "quantile_disc", "approx_quantile")
_OF_ONE = {
    **dict.fromkeys(("var_samp", "variance"), "pow(stddev({x}), 2)"),
    "var_pop": "if(count({x}) = 1, 0, var_samp({x}) * (1 - 1 / count({x})))",
    "stddev_pop": "sqrt(var_pop({x}))",
    "sem": "sqrt(var_pop({x}) / count({x}))",
    **dict.fromkeys(("geomean", "geometric_mean"), "exp(avg(ln({x})))"),
    **dict.fromkeys(("fsum", "kahan_sum", "sumkahan"), "sum({x}::double)"),
    "favg": "avg({x})",
}
_OF_PAIRS = {
    "covar_samp": "corr({y}, {x}) * stddev({y1}) * stddev({x1})",
    "covar_pop": "covar_samp({y}, {x}) * (1 - 1 / count({x1}))",
    "regr_slope": "corr({y}, {x}) * stddev({y1}) / stddev({x1})",
    "regr_intercept": "avg({y1}) - regr_slope({y}, {x}) * avg({x1})",
    "regr_r2": "pow(corr({y}, {x}), 2)",
    "regr_count": "count({x1})",
    "regr_avgx": "avg({x1})",
    "regr_avgy": "avg({y1})",
    "regr_sxx": "var_samp({x1}) * (count({x1}) - 1)",
    "regr_syy": "var_samp({y1}) * (count({x1}) - 1)",
    "regr_sxy": "covar_samp({y}, {x}) * (count({x1}) - 1)",
    **dict.fromkeys(("wavg", "weighted_avg"), "sum({y} * {x}) / sum({x1})"),
}
"""`x1` and `y1` are `x` and `y` in the rows that have both."""


@dataclass(frozen=True)
class Call:
    """An aggregate that is a measure."""

    statistic: str
    arguments: list[exp.Expr]
    """Null in the rows that its FILTER leaves out."""
    q: float = 0.5
    is_literal: bool = True
    is_discrete: bool = False


def translate(aggregate: exp.Expr) -> Call | exp.Expr:
    """A measure, or else an expression of simpler aggregates."""
    call, condition = aggregate, None
    if isinstance(call, exp.Filter):
        call, condition = call.this, call.expression.this
    if isinstance(call, exp.WithinGroup):
        return _without_order(call, condition)
    arguments = [a for a in call.expressions if not isinstance(a, exp.Star)]
    name = function_name(call)
    refusal = NotEstimable(f"no sample gives an interval for its {name}")

    def filtered(values: list[exp.Expr]) -> list[exp.Expr]:
        return [_only_if(condition, v) for v in values or [_ONE]] if condition else values

    if any(isinstance(a, exp.Order) for a in arguments):
        raise refusal
    if arguments and isinstance(arguments[0], exp.Distinct):
        if name != "count" or len(arguments[0].expressions) != 1:
            raise NotEstimable(f"no sample gives an interval for a {name} of distinct values")
        return Call("distinct", filtered(arguments[0].expressions))
    if name in _STATISTICS and len(arguments) <= arity(_STATISTICS[name]):
        return Call(_STATISTICS[name], filtered(arguments))
    if name in ("count_if", "countif"):
        return Call("count", filtered([_only_if(arguments[0], _ONE)]), is_literal=False)
    if name == "approx_count_distinct":
        return Call("distinct", filtered(arguments), is_literal=False)
    if name in _QUANTILES and len(arguments) == 2:
        values, level = filtered(arguments[:1]), bare(arguments[1])
        if isinstance(level, exp.Literal) and level.is_number and 0 <= float(level.name) <= 1:
            is_continuous = name == "quantile_cont"
            return Call("quantile", values, float(level.name), is_continuous, not is_continuous)
        if isinstance(level, exp.Array):
            each = ([values[0].copy(), own.copy()] for own in level.expressions)
            return exp.Array(
                expressions=[exp.AnonymousAggFunc(this=name, expressions=e) for e in each]
            )
    if name in _OF_ONE:
        return _formula(_OF_ONE[name], x=filtered(arguments)[0])
    if name in _OF_PAIRS:
        y, x = filtered(arguments)
        y1, x1 = (_only_if(exp.paren(b).is_(exp.Null()).not_(), a) for a, b in ((y, x), (x, y)))
        return _formula(_OF_PAIRS[name], y=y, x=x, y1=y1, x1=x1)
    raise refusal


def _without_order(call: exp.WithinGroup, condition: exp.Expr | None) -> exp.Expr:
    """The standard's `percentile_cont(q) within group (order by x)` as DuckDB's own function."""
    name, ordered = function_name(call.this), call.expression.expressions[0]
    if not name.startswith("percentile") or ordered.args.get("desc"):
        raise NotEstimable(f"no sample gives an interval for its {name}")
    values = _only_if(condition, ordered.this) if condition else ordered.this
    function = name.replace("percentile", "quantile")
    return _formula(f"{function}({{x}}, {{q}})", x=values, q=call.this.expressions[0])


def _only_if(condition: exp.Expr, value: exp.Expr) -> exp.Expr:
    return exp.Case(ifs=[exp.If(this=condition.copy(), true=value.copy())])


def _formula(template: str, **arguments: exp.Expr) -> exp.Expr:
    texts = {name: f"({render(argument)})" for name, argument in arguments.items()}
    return syntax.with_aggregates(syntax.read(f"({template.format(**texts)})"))
