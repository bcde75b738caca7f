"""Keeping the values of columns that identify people or things out of pages that are passed on."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from aliquot.cleaning.effect import Effect
from aliquot.cleaning.export import Cleaning
from aliquot.cleaning.suggestions import Suggestions
from aliquot.comparing.comparison import TableComparison
from aliquot.display.charts import Chart
from aliquot.display.document import (
    Code,
    Document,
    Notes,
    Part,
    Plot,
    Step,
    Text,
    TextTable,
    describe,
)
from aliquot.display.estimate import quoted_in
from aliquot.display.formatting import Line, listing
from aliquot.display.split import CLASS
from aliquot.engine.columns import distinct_names
from aliquot.engine.formatting import printable
from aliquot.engine.results import Result
from aliquot.exploring.looks import Explored
from aliquot.sampling.blocks import Blocks
from aliquot.sparse.report import Sparsity
from aliquot.sparse.spy import Spy
from aliquot.sparse.vocabulary import OneHot
from aliquot.splitting.report import SplitReport
from aliquot.sql.estimate import Estimate
from aliquot.sql.exact_rows import ExactRows
from aliquot.stats.column_profile import ColumnProfile
from aliquot.stats.profile import Profile
from aliquot.stats.randomness import Comparison, draw_pool

LEFT_OUT = "(left out)"

_CONTACT = re.compile(
    r"[\w.+%'-]{0,63}\w@[\w-]+(\.[\w-]+)*"
    r"|(?<![\w.,+-])(\+\d[\d ()-]{7,18}\d"
    r"|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}"
    r"|0\d{1,4}[ /-]?\d{3,4}[ -]?\d{4}"
    r"|0\d([ .]\d\d){4}"
    r"|\d{3}-\d\d-\d{4})(?![\w-])"
)
"""E-mail addresses, and phone and social security numbers."""
_CODE = re.compile(
    r"\d{1,3}(\.\d{1,3}){3}"
    r"|(?i:[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12,})"
    r"|[A-Z]{2}\d\d( ?[A-Z0-9]){11,30}"
    r"|\d{4}([ -]?\d{4}){3}"
)
"""IP addresses, UUIDs and hashes, and bank account and card numbers."""
_PERSONAL_NAME = re.compile(
    r"(^|_)(e_?mail|(tele)?phone|mobile|tel|fax|ssn|passport|iban|address|surname"
    r"|(first|last|full|given|family|user)_?name)(_?(number|no|nr|\d))?$"
)
_KEY_NAME = re.compile(r"(^|_)(name|id|uuid|key|token|login|user|customer|patient|account)$")
_FEW, _MANY, _SAMPLE_ROWS = 20, 100, 20_000


def words_of(name: str) -> str:
    """A column's name in snake case."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower()


def is_identifier(
    name: str, values: Iterable[Any], distinct: float, count: int, *, is_text: bool = True
) -> bool:
    """Judge a column by its name, some of its values, and how many of its cells differ."""
    words = words_of(name)
    is_varied = distinct > _FEW or distinct >= 0.8 * count > 0
    if _PERSONAL_NAME.search(words) and (is_varied or (is_text and distinct > 3)):
        return True
    if not is_text:
        return False
    texts = (value[:1000] for value in values if isinstance(value, str))
    return (
        distinct >= max(0.8 * count, 10)
        or distinct >= max(0.3 * count, _MANY)
        or bool(is_varied and _KEY_NAME.search(words))
        or any(_CONTACT.search(text) or _CODE.fullmatch(text) for text in texts)
    )


def _named_as_ones(names: Iterable[str]) -> list[str]:
    """For columns whose values are not at hand."""
    return [
        name for name in dict.fromkeys(names) if is_identifier(name, (), _FEW + 1, _SAMPLE_ROWS)
    ]


def in_profiles(*profiles: Profile) -> list[str]:
    names = (
        c.name
        for profile in profiles
        for c in profile.columns.values()
        if c.type in ("text", "integer")
        and is_identifier(
            c.name,
            [c.min, c.max, *(top.value for top in c.top_values)],
            c.distinct.value,
            c.count,
            is_text=c.type == "text",
        )
    )
    return list(dict.fromkeys(names))


def in_report(steps: Iterable[Step], *profiles: Profile) -> list[str]:
    others = (name for step in steps for name in step.identifiers)
    return list(dict.fromkeys([*in_profiles(*profiles), *others]))


def in_frame(rows: pl.DataFrame) -> list[str]:
    def identifies(name: str, values: pl.Series) -> bool:
        if values.dtype.is_nested():
            return any(_CONTACT.search(str(cell)) for cell in values.head(_MANY).to_list())
        is_text = values.dtype in (pl.String, pl.Categorical, pl.Enum)
        return (is_text or values.dtype.is_integer()) and is_identifier(
            name, values.head(_MANY), values.n_unique(), len(values), is_text=is_text
        )

    return [c.name for c in rows.head(_SAMPLE_ROWS) if identifies(c.name, c.alias("").drop_nulls())]


def in_blocks(blocks: Blocks) -> list[str]:
    drawn = draw_pool(blocks, len(blocks.schema), 0)
    drawn = drawn[: _SAMPLE_ROWS // int(blocks.sizes.max(initial=1)) + 1]
    return in_frame(blocks.schema.parse(blocks.collect(drawn, blocks.schema.names)))


def in_result(result: Result) -> list[str]:
    """The identifier-like columns whose values a result's document may show."""
    match result:
        case Estimate():
            own = Redactor(in_blocks(result.run.blocks)).named_in(quoted_in(result))
            is_joined = bool(result.plan.remainder and result.plan.remainder.select.tables)
            return own + (in_frame(result.to_frame()) if is_joined else [])
        case Explored():
            documents = (part for part in describe(result).walk() if isinstance(part, Document))
            quoted = "\n".join(document.quotes for document in documents)
            return Redactor(in_blocks(result.blocks)).named_in(quoted)
        case TableComparison():
            return list({name: None for own in result.samples for name in in_frame(own.parsed)})
        case ExactRows():
            return in_frame(result.rows)
        case Suggestions():
            suggested = {suggestion.column for suggestion in result}
            return [name for name in in_blocks(result.blocks) if name in suggested]
        case Effect():
            rules = "\n".join(result.to_frame()["description"])
            return Redactor(in_blocks(result.view.base)).named_in(rules)
        case Cleaning():
            return _named_as_ones(n for rule in result.rules for n in getattr(rule, "columns", ()))
        case Spy():
            return _named_as_ones(
                n.partition("=")[0] for n in result.bins["first_name"] if "=" in n
            )
        case Comparison():
            return _named_as_ones([result.column])
        case SplitReport():
            return [CLASS] if result.balance.height else []
        case Sparsity():
            return [
                part.column
                for part in result.vocabulary.parts
                if isinstance(part, OneHot)
                and is_identifier(part.column, part.categories[:100], part.width, result.rows_read)
            ]
    return []


@dataclass(frozen=True)
class Redactor:
    """Leaves out the values of these columns, and whatever else looks like a way to reach someone."""

    columns: list[str]

    @property
    def notice(self) -> str:
        if not self.columns:
            return ""
        return (
            f"The values of {listing(self.columns, 20)} are left out, as they may be identifiers. "
            "The option identifiers includes them."
        )

    def named_in(self, text: str) -> list[str]:
        return [
            name
            for name in self.columns
            if name.lower() in text.lower()
            and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE)
        ]

    def column(self, column: ColumnProfile) -> ColumnProfile:
        if column.name not in self.columns:
            return column
        counts = ("name", "type", "kind", "count", "missing", "errors", "distinct")
        estimates = {name: own for name, own in column.estimates.items() if name in counts}
        return ColumnProfile(
            **{n: getattr(column, n) for n in counts},
            estimates=estimates,
            min=LEFT_OUT,
            max=LEFT_OUT,
        )

    def profile(self, profile: Profile) -> Profile:
        columns = {name: self.column(column) for name, column in profile.columns.items()}
        return replace(profile, columns=columns, notes=list(map(self.note, profile.notes)))

    def document(self, document: Document) -> Document:
        """A document that quotes one of the columns is left out whole; of a table, only cells.

        Its rows must have been `cut` to text.
        """
        if names := self.named_in(document.quotes):
            sentence = f"Left out, as it shows values of {listing(names)}."
            return Document([Text(sentence)], document.title, document.subtitle, sentence)
        parts = list(map(self._part, document.parts))
        return replace(document, parts=parts, summary=self.text(document.summary))

    def _part(self, part: Part) -> Part:
        match part:
            case Document():
                return self.document(part)
            case Text(text):
                return replace(part, text=self.note(text))
            case Notes(notes):
                return replace(part, notes=list(map(self.note, notes)))
            case TextTable(lines):
                return replace(part, lines=[self._line(line, part.quoting) for line in lines])
            case Plot(Chart() as chart):
                built = chart.built()
                masked = Chart(self.tree(built.design), self.tree(built.rows))
                return replace(part, chart=masked, caption=self.text(part.caption))
            case Plot():
                return part
            case Code(code):
                return replace(part, code=self.code(code))
        raise TypeError(f"{type(part).__name__} cannot be redacted.")

    def _line(self, line: Line, quoting: str | None) -> Line:
        cells = {n: LEFT_OUT if n in self.columns else self.text(cell) for n, cell in line.items()}
        if quoting and (names := self.named_in("\n".join(line.values()))):
            cells[quoting] = f"(left out, as it shows values of {listing(names)})"
        # A pivot table's columns are named for values.
        return dict(zip(distinct_names(map(self.text, cells)), cells.values(), strict=True))

    def code(self, code: str) -> str:
        """A rule file, or a program that holds one."""

        def rule(toml: re.Match[str]) -> str:
            names = self.named_in(toml[0])
            return (
                f"# Here stood a rule on {printable(listing(names))} {LEFT_OUT}\n"
                if names
                else toml[0]
            )

        return self.text(re.sub(r"^\[\[\w+\]\]\n(\w+ = .*(\n|$))*", rule, code, flags=re.MULTILINE))

    def note(self, text: str) -> str:
        """A sentence that names one of the columns loses what else it quotes."""

        def unless_named(quote: re.Match[str]) -> str:
            return quote[0] if quote[0][1:-1] in self.columns else LEFT_OUT

        # The note on an encoding quotes words of any column.
        if self.named_in(text) or (self.columns and text.startswith("The text was read as")):
            text = re.sub(r"""(?<!\w)(['"])(\\.|(?!\1)[^\\])*\1""", unless_named, text)
        return self.text(text)

    def text(self, text: str) -> str:
        # One-hot columns are named for their values.
        if name := next((n for n in self.columns if text.startswith(f"{n}=")), None):
            return f"{name}={LEFT_OUT}"
        return _CONTACT.sub(LEFT_OUT, text)

    def tree(self, data: Any) -> Any:
        """Every text in lists and dicts, such as a chart's."""
        if isinstance(data, dict):
            return {key: self.tree(item) for key, item in data.items()}
        if isinstance(data, list):
            return list(map(self.tree, data))
        return self.text(data) if isinstance(data, str) else data
