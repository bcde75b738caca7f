"""An ordered list of rules, and the TOML file that holds it."""

import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Self,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
)

import polars as pl
import tomli_w
from pydantic import ValidationError

from aliquot.cleaning.rules import Bound, Entry, Rule, Threshold, Value
from aliquot.engine.options import validated
from aliquot.errors import RuleError
from aliquot.io.storage import Location, locate
from aliquot.io.transaction import new_file

if TYPE_CHECKING:
    import pandas as pd

    from aliquot.cleaning.transformer import RulesTransformer


def _is_frame(given: object) -> bool:
    pandas = getattr(sys.modules.get("pandas"), "DataFrame", ())
    return isinstance(given, (pl.DataFrame, pl.LazyFrame, pandas))


Frame: TypeAlias = Annotated[
    "pl.DataFrame | pl.LazyFrame | pd.DataFrame", _is_frame, "a Polars or pandas frame"
]

E = TypeVar("E", bound=Entry)

VERSION = 1
KINDS: dict[str, type[Rule]] = {
    get_args(kind.model_fields["do"].annotation)[0]: kind for kind in get_args(Rule)
}


class RuleFields(TypedDict, total=False):
    """The fields of every kind of rule, as keywords. The kind itself checks their values."""

    do: str
    column: str
    columns: list[str]
    values: list[Value]
    to: str
    decimal: str
    day_first: bool
    date_format: str
    epoch: str
    mapping: dict[str, Value]
    pattern: str
    replacement: str
    min: Bound
    max: Bound
    outliers: str
    allowed: list[Value]
    where: str
    on_fail: str
    flag_column: str
    sql: str
    into: list[str]
    value: Value
    strategy: str
    fitted: dict[str, Any]


@dataclass(frozen=True, init=False, repr=False)
class Rules:
    """Rules apply in order. Editing gives a new list, so the old one is the way to undo.

    Each of `rules`, and of the gate's `thresholds`, is a mapping with the fields of a rule file.

    >>> rules = aq.Rules([{"do": "trim", "column": "city"}]).add(do="drop_duplicates")
    >>> [rule.do for rule in rules]
    ['trim', 'drop_duplicates']
    """

    rules: tuple[Rule, ...]
    thresholds: tuple[Threshold, ...]

    @validated
    def __init__(self, rules: Iterable[Any] = (), thresholds: Iterable[Any] = ()) -> None:
        object.__setattr__(self, "rules", tuple(_rule(n, rule) for n, rule in enumerate(rules, 1)))
        limits = (_entry(Threshold, t, f"Threshold {n}") for n, t in enumerate(thresholds, 1))
        object.__setattr__(self, "thresholds", tuple(limits))

    def __repr__(self) -> str:
        lists = (self.rules, self.thresholds) if self.thresholds else (self.rules,)
        return f"Rules({', '.join(repr(list(map(_fields, own))) for own in lists)})"

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def __len__(self) -> int:
        return len(self.rules)

    def __add__(self, other: "Rules") -> "Rules":
        return Rules(self.rules + other.rules, self.thresholds + other.thresholds)

    @validated
    def add(self, **rule: Unpack[RuleFields]) -> Self:
        """With one more rule at the end. `do` names its kind, which decides its other fields.

        >>> len(rules.add(do="fill", column="fare", strategy="median"))
        3
        """
        return replace(self, rules=(*self.rules, _rule(len(self) + 1, rule)))

    @validated
    def without(self, index: int) -> Self:
        """Without the rule at `index`. Positions count from 0, or back from -1, as in a list.

        >>> [rule.do for rule in rules.without(-1)]
        ['trim']
        """
        index = self._position(index)
        return replace(self, rules=self.rules[:index] + self.rules[index + 1 :])

    @validated
    def moved(self, index: int, to: int) -> Self:
        """The rule at `index` ends up at the position `to`.

        >>> [rule.do for rule in rules.moved(1, 0)]
        ['drop_duplicates', 'trim']
        """
        others, to = self.without(index).rules, self._position(to)
        return replace(self, rules=(*others[:to], self.rules[index], *others[to:]))

    @validated
    def apply(self, frame: Frame) -> Any:
        """Clean a Polars `frame`, lazy or not, or a pandas one. The result is of the same kind.

        A rule that has to learn does so from the frame, at once even if it is lazy.

        >>> rules.apply(pl.DataFrame({"city": ["Oslo", " Oslo", "Lima "]}))["city"].to_list()
        ['Oslo', 'Lima']
        """
        from aliquot.cleaning import frames  # It compiles rules, and so imports this module.

        rows, schema = frames.as_polars(frame)
        return frames.cleaned(frame, rows, frames.compile_for(rows, schema, self))

    def transformer(self) -> "RulesTransformer":
        """A step for a scikit-learn Pipeline, which learns only from the rows that it is fitted on.

        A Pipeline cannot drop rows, so the rules that would are left out.

        >>> filling = aq.Rules().add(do="fill", column="x", strategy="mean").transformer()
        >>> test = pl.DataFrame({"x": [None, 9.0]})
        >>> filling.fit(pl.DataFrame({"x": [1.0, 3.0]})).transform(test)["x"].to_list()
        [2.0, 9.0]
        """
        from aliquot.cleaning.transformer import RulesTransformer  # It brings scikit-learn with it.

        return RulesTransformer(self)

    def _position(self, index: int) -> int:
        try:
            return range(len(self))[index]
        except IndexError:
            valid = f"Give {-len(self)} to {len(self) - 1}" if self.rules else "There are no rules"
            raise RuleError(f"No rule has the position {index!r}. {valid}.") from None

    @classmethod
    @validated
    def parse(cls, text: str, origin: str = "The rules") -> Self:
        """Read the `text` of a rule file. Errors call it `origin`.

        >>> aq.Rules.parse(rules.to_toml()) == rules
        True
        """
        try:
            content = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise RuleError(f"{origin}: this is not TOML. {error}.") from None
        if (version := content.pop("version", None)) != VERSION:
            is_newer = isinstance(version, int) and version > VERSION
            advice = "Upgrade Aliquot" if is_newer else f"Start the file with version = {VERSION}"
            raise RuleError(f"{origin}: the version is {version}. {advice}.")
        lists = content.pop("rule", []), content.pop("threshold", [])
        if content or not all(isinstance(entries, list) for entries in lists):
            found = f" not {next(iter(content))!r}" if content else " with double brackets"
            raise RuleError(f"{origin}: write [[rule]] and [[threshold]] tables,{found}.")
        try:
            return cls(*lists)
        except RuleError as error:
            raise RuleError(f"{origin}: {error}") from None

    @classmethod
    @validated
    def load(cls, path: Location) -> Self:
        """Read the rule file at `path`.

        >>> rules.save("rules.toml", overwrite=True)
        >>> aq.Rules.load("rules.toml") == rules
        True
        """
        try:
            text = locate(path).read_bytes().decode("utf-8-sig")
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", "it is not UTF-8")
            raise RuleError(f"Cannot read {path}: {reason}.") from None
        return cls.parse(text, str(path))

    def to_toml(self) -> str:
        """The text of a rule file.

        >>> rules.to_toml().splitlines()[:5]
        ['version = 1', '', '[[rule]]', 'do = "trim"', 'columns = ["city"]']
        """
        return "\n".join([f"version = {VERSION}\n", *map(_table, (*self, *self.thresholds))])

    @validated
    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write a rule file to `path`. One that exists is replaced only with `overwrite`.

        >>> rules.save("rules.toml", overwrite=True)
        """
        with new_file(locate(path), overwrite=overwrite) as draft:
            draft.write_text(self.to_toml(), encoding="utf-8")


def as_rules(given: Rules | Location) -> Rules:
    return given if isinstance(given, Rules) else Rules.load(given)


def _fields(entry: Entry) -> dict[str, Any]:
    """What was said of a rule, its kind and its columns first."""
    fields = entry.model_dump(exclude_defaults=True)
    return {name: fields[name] for name in ("do", "columns") if name in fields} | fields


def _table(entry: Entry) -> str:
    fields = _fields(entry)
    heading = "[[threshold]]" if isinstance(entry, Threshold) else "[[rule]]"
    return "\n".join([heading, *(f"{key} = {_inline(value)}" for key, value in fields.items()), ""])


def _inline(value: Any) -> str:
    """One line for each field reads better than the nested tables that tomli-w would write."""
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, dict):
        pairs = (
            f"{tomli_w.dumps({key: 0}).removesuffix('0' + chr(10))}{_inline(item)}"
            for key, item in value.items()
        )
        return f"{{ {', '.join(pairs)} }}"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").removesuffix("\n")


def _rule(number: int, rule: Rule | Mapping[str, Any]) -> Rule:
    if isinstance(rule, Entry):
        return rule
    kind = rule.get("do") if isinstance(rule, Mapping) else None
    if not isinstance(kind, str) or kind not in KINDS:
        raise RuleError(f"Rule {number}, field do: {kind!r} is not one of {', '.join(KINDS)}.")
    return _entry(KINDS[kind], rule, f"Rule {number} ({kind})")


def _entry(kind: type[E], fields: E | Mapping[str, Any], where: str) -> E:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        advice = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            advice = f"there is no such field; the fields are {', '.join(kind.model_fields)}"
        elif problem["loc"] and problem["type"] != "missing":
            advice = f"{problem['input']!r} does not fit: {advice[0].lower()}{advice[1:]}"
        field = f", field {problem['loc'][0]}" if problem["loc"] else ""
        raise RuleError(f"{where}{field}: {advice}.") from None
