"""The Compare page: choosing the later table, what has changed in it, and the gate."""

from dataclasses import dataclass, replace
from functools import partial

import streamlit as st

from aliquot import demo
from aliquot.api import workspace
from aliquot.api.comparing import compare
from aliquot.api.tables import scan
from aliquot.api.workspace import Entry
from aliquot.app import current, home, inputs, journal, rules
from aliquot.app.code import Expression, python_call, python_rules, reproduce
from aliquot.app.markdown import escape
from aliquot.app.settings import Settings
from aliquot.app.table import PageTable
from aliquot.app.widgets import draw
from aliquot.cleaning.rule_file import Rules
from aliquot.comparing.comparison import TableComparison
from aliquot.display import compare as display
from aliquot.display.document import Rows, describe
from aliquot.display.identifiers import in_result
from aliquot.engine.executor import Progress
from aliquot.errors import AliquotError, RuleError
from aliquot.io.storage import cache_folder
from aliquot.io.writers import write_table

_MONTHS = {1: "january", 7: "july"}


@dataclass(frozen=True)
class Pair:
    """The page's table, under its rules if they apply, and a later one as it is."""

    before: PageTable
    after: PageTable
    ignored: list[str]

    def comparison(self) -> TableComparison:
        earlier, later, given = self.before.uncleaned.dataset, self.after.dataset, self.before.rules
        return self.before.result(
            ("compare", self.after.version, *self.ignored),
            lambda p: compare(earlier, later, rules=given, ignore=self.ignored, progress=p),
        )

    def opening(self, given: Rules | None) -> str:
        """Code that leaves the tables in `ds` and `later`, and any rules in `rules`."""
        later = python_call("aq.open", self.after.location, **self.after.options)
        lines = [
            self.before.uncleaned.python,
            *([python_rules(given)] if given is not None else []),
        ]
        return "\n".join([*lines, f"later = {later}"])

    @property
    def python(self) -> str:
        named = self.before.rules and Expression("rules")
        tables = map(Expression, ("ds", "later"))
        call = python_call("aq.compare", *tables, rules=named, ignore=self.ignored or None)
        return f"{self.opening(self.before.rules)}\nprint({call})"

    @property
    def are_read_alike(self) -> bool:
        """A command takes one set of reading options."""
        return self.before.read == self.after.read

    @property
    def command(self) -> str | None:
        words = self.before.command("compare", self.after.location, ignore=self.ignored)
        return words if self.are_read_alike else None


def choose(table: PageTable) -> Pair | None:
    """The controls above the answer. The page stops here while the later table is being read."""
    kept = table.settings("compare")
    if (location := kept.get("later")) is None:
        st.write(
            "Choose a later table, such as next month's, to see what has changed in it: its "
            "columns, gaps, categories and values."
        )
        _chooser(kept, table.entry)
        if st.button("Or try it on two months of flights", type="tertiary"):
            _demo()
        return None
    entry = workspace.remembered(location)
    with (controls := st.container(horizontal=True, vertical_alignment="center")):
        st.markdown(f"with the later table **{escape(entry.name)}**", width="content")
        with st.popover("Change", type="tertiary"), st.container(width=700):
            _chooser(kept, table.entry)
    later = current.ready(entry)
    names = dict.fromkeys([*table.schema.names, *([] if table.rules else later.schema.names)])
    with controls:
        look = {"placeholder": "Columns to leave out", "label_visibility": "collapsed"}
        return Pair(table, later, kept.multiselect("ignore", "Leave out", names, **look))


def _chooser(kept: Settings, own: Entry) -> None:
    others = {entry.location: entry.name for entry in workspace.entries() if entry.key != own.key}
    by_path, by_upload = st.columns(2, gap="large")
    with by_path.form("later", border=False, clear_on_submit=True):
        typed = st.text_input("A path, a pattern or a URL", placeholder="~/trips/april/")
        recent = st.selectbox("Or a recent table", list(others), None, others.__getitem__)
        is_submitted = st.form_submit_button("Compare", type="primary")
    key = f"later-file-{st.session_state.setdefault('later-files', 0)}"
    upload = by_upload.file_uploader("Or upload it", key=key)
    try:
        if upload:
            st.session_state["later-files"] += 1  # Another key empties the widget.
            entry = home.keep_upload(upload.name, upload)
        elif is_submitted:
            entry = workspace.remembered(inputs.required_path(typed or recent or ""))
        else:
            return
        entry.source()
        if entry.key == own.key:
            raise AliquotError("That is this table itself. Choose another.")
    except AliquotError as error:
        st.error(escape(error))
        return
    kept.set("later", entry.location)
    st.rerun()


def _demo() -> None:
    paths = {
        n: cache_folder("demos") / "months" / f"flights-{m}.parquet" for n, m in _MONTHS.items()
    }

    def make(progress: Progress) -> None:
        for month, path in paths.items():
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                write_table(scan(demo.flights()).filter(month=month), path, overwrite=True)

    january, july = map(workspace.remembered, paths.values())
    Settings(january, "compare").set("later", july.location)
    home.open_table(january, None, make)


def _changes(pair: Pair, found: TableComparison) -> None:
    pictures = display.pictures(found)
    draw(*pictures.parts[:1])  # The largest changes lead.
    draw(display.changes(found), data=found.to_frame)
    draw(*pictures.parts[1:])
    if not pictures.parts:
        draw(display.ranking(found), data=found.to_frame)
    _pin(pair, found)


def _pin(pair: Pair, found: TableComparison) -> None:
    table, name = pair.before, journal.name_of("comparison", pair.python)
    if name in journal.pins(table, "comparison"):
        st.button("Unpin", icon=":material/keep_off:", on_click=journal.unpin, args=(table, name))
        return
    document = replace(describe(found), title=f"Comparison with {pair.after.entry.name}")

    def pin() -> None:
        journal.pin(table, document, pair.python, "comparison", in_result(found))

    st.button("Pin to the report", icon=":material/keep:", on_click=pin)


def _columns(pair: Pair, found: TableComparison) -> None:
    if not (names := list(found.columns)):
        return
    ranking, detail = st.columns(2, gap="large")
    with ranking:
        draw(display.ranking(found), data=found.to_frame)
    with detail:
        name = pair.before.settings("compare").selectbox("column", "Look at", names, names[0])
        draw(display.picture(found.columns[name]))
    draw(display.every_column(found), data=found.to_frame)


def _categories(pair: Pair, found: TableComparison) -> None:
    if found.categories.is_empty():
        st.caption("No category was seen to be new, or to have vanished.")
    draw(display.categories(found), data=found.categories)


def _gate(pair: Pair, found: TableComparison) -> None:
    """Its thresholds are kept apart from the table's rules, whose change would outdate models."""
    earlier, later, kept = pair.before.uncleaned, pair.after, pair.before.settings("compare")
    own = rules.load(earlier.entry)
    drafted = earlier.result(
        ("expectations", own.to_toml()), lambda p: earlier.dataset.expectations(own, progress=p)
    )
    draft = Rules([], drafted.thresholds[len(own.thresholds) :]).to_toml()
    outcome, editor = st.columns(2, gap="large")
    with editor:
        with kept.form("gate", border=False) as form:
            text = form.text_area(
                "gate", "Thresholds, drafted from the earlier table", draft, height=330
            )
            form.submit("Check again")
        actions = st.container(horizontal=True)
        afresh = partial(kept.restore, {n: v for n, v in kept.all().items() if n != "gate"})
        actions.button("Draft afresh", on_click=afresh, disabled=text == draft)
    with outcome:
        try:
            gate = Rules(drafted.rules, own.thresholds) + Rules.parse(text, "The thresholds")
            actions.download_button(
                "Download the rule file", gate.to_toml(), "gate.toml", "application/toml"
            )
            verdict = later.result(
                ("gate", earlier.version, gate.to_toml()),
                lambda p: later.dataset.gate(gate, reference=earlier.dataset, progress=p),
            )
        except RuleError as error:
            st.error(escape(error))
            return
        draw(display.describe_verdict(verdict))
        with st.expander("Every check"):
            draw(Rows(verdict.to_frame().drop("breach")), data=verdict.to_frame)
    has_drift = any(limit.max_drift is not None for limit in gate.thresholds)
    line = later.command("quality", rules=gate, reference=earlier.location if has_drift else None)
    reproduce(
        f"{pair.opening(gate)}\nprint(later.gate(rules, reference=ds))",
        line if pair.are_read_alike else None,
    )


TABS = {
    "What changed": _changes,
    "Every column": _columns,
    "Categories": _categories,
    "Gate": _gate,
}
