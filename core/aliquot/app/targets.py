"""The column that a user most likely wants to predict."""

import re

from aliquot.app.table import PageTable
from aliquot.display.identifiers import is_identifier, words_of
from aliquot.engine.columns import cells, floats
from aliquot.models.settings import FEW_VALUES
from aliquot.sparse.vocabulary import default_target

_TARGET_NAME = re.compile(r"target|label|class|outcome|response|y")
_OUTCOME_NAME = re.compile(r"(^|_)(target|label|churn(ed)?|fraud|default(ed)?|survived)$")
_MEASURE_NAME = re.compile(r"(price|amount|fare|cost|revenue|sales|income|salary|delay)$")
_KEY_NAME = re.compile(
    r"(^|_)((uu|gu|user|row|order)?id|\w{0,8}key|code|zip|zipcode|postcode|number|no|nr|row|sku"
    r"|serial|user|customer|patient|account|uid|mrn|invoice|order|subject|fold|session)(_?\d+)?$"
    r"|^(id_|index$|unnamed)"
)
_JOINED_ID = re.compile(
    r"(?<!pa)(?<!val)(?<!vo)(?<!^b)(?<!_b)(?<!gr)(?<!hybr)(?<!ac)(?<!lip)(?<!rap)(?<!hum)(?<!sol)(?<!flu)"
    r"(?<!liqu)(?<!cov)(?<!ro)(?<!_a)(?<!^a)id$"
)
"""Such as storeid, but not paid, valid or thyroid."""
_SAMPLE_ROWS, _NEARLY_ALL = 2000, 0.95


def likely_target(table: PageTable, among: list[str]) -> str | None:
    """The split's classes, a label, a yes or no, a measure, or any other column but an identifier."""

    def first(_: object) -> str | None:
        offered = set(among)
        guesses = dict.fromkeys(name for name in _guesses(table, among) if name in offered)
        return next((name for name in guesses if _is_sensible(table, name)), None)

    return table.result(("target", *among), first)


def _guesses(table: PageTable, among: list[str]) -> list[str]:
    schema, stored = table.schema, table.stored
    # A column that a rule made, such as a check's flag, is a feature.
    kept = [name for name in reversed(among) if name in stored.schema]
    varied = table.with_values(kept, 2, float("inf"))
    numbers = [name for name in varied if stored.schema[name].kind == "number"]
    return [
        *(table.written.split.manifest.recipe.stratify if table.written else ()),
        *filter(None, [default_target(schema)]),
        *(name for name in among if _TARGET_NAME.fullmatch(name.lower())),
        *(name for name in among if _OUTCOME_NAME.search(words_of(name))),
        *(name for name in varied if schema[name].kind == "boolean"),
        *(name for name in table.with_values(numbers, 2, 2) if stored.stats.bounds(name) == (0, 1)),
        *(name for name in numbers if _MEASURE_NAME.search(name.lower())),
        # Amounts and delays are skewed, and keys and years are not.
        *(
            name
            for name in table.with_values(numbers, FEW_VALUES + 1, float("inf"))
            if abs(stored.stats[name].moments.skew) > 1
        ),
        # Whole numbers may be codes, whatever they are called.
        *(name for name in numbers if not stored.schema[name].parsed_dtype.is_integer()),
        *varied,
        *(name for name in reversed(among) if name not in stored.schema),
    ]


def _is_sensible(table: PageTable, name: str) -> bool:
    blocks, kind = table.dataset.blocks, table.schema[name].kind
    if kind == "boolean" or _TARGET_NAME.fullmatch(name.lower()):
        return True
    if _KEY_NAME.search(words := words_of(name)) or _JOINED_ID.search(words):
        return False
    first = range(min(len(blocks), int(blocks.sizes.cumsum().searchsorted(_SAMPLE_ROWS)) + 1))
    values = cells(blocks.schema.parse(blocks.collect(first, [name])), name).alias("").drop_nulls()
    distinct, count = values.n_unique(), len(values)
    if is_identifier(name, values.head(100), distinct, count, is_text=kind == "text"):
        return False
    if kind == "text":
        return 2 <= distinct <= FEW_VALUES
    is_serial = distinct >= _NEARLY_ALL * count and not (floats(values) % 1).any()
    return count > 0 and (not is_serial or bool(_MEASURE_NAME.search(name.lower())))
