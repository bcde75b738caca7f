"""Results as JSON values that can be stored and compared: no wording, paths, ids or timings.

These tests show that behaviour has not changed, not that it is right. They use documented names
only. After a change that is meant, run `UPDATE_SNAPSHOTS=1 pytest tests/snapshots` and read the diff.
"""

import hashlib
import inspect
import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

import aliquot as aq

LONGEST = 16
"""A longer list is stored as its summary."""
LARGEST = 1500
"""So is a field of a JSON document with more characters than this."""
COUNTED = {"notes"}
VARYING = {"path", "dropped_path", "source", "id", "seconds", "releases", "disk_bytes"}
CHECKSUMS = {"fingerprint", "checksum", "csv_checksums"}
WORDING = {
    "description",
    "detail",
    "estimator",
    "evidence",
    "held_out",
    "reason",
    "stopped",
    "suits",
}
OMITTED = VARYING | CHECKSUMS | WORDING
MEASURED = {"On disk", "Data frame"}
"""The forms in a sparsity report whose sizes are up to other libraries."""


def plain(value):
    """Any value as JSON's types."""
    match value:
        case aq.Figure():
            return plain([value.value, value.low, value.high, value.exact])
        case pl.DataFrame():
            if "form" in value:
                value = value.filter(~pl.col("form").is_in(MEASURED))
            return {f"{c.name}: {c.dtype}": plain(c) for c in value if c.name not in OMITTED}
        case {"form": form} if form in MEASURED:
            return form
        case Mapping():
            return {
                str(key): len(item) if key in COUNTED else plain(item)
                for key, item in value.items()
                if key not in OMITTED
            }
        case pl.Series():
            return plain(value.to_list())
        case np.ndarray() | np.generic():
            return plain(value.tolist())
        case list() | tuple() | range():
            items = [plain(item) for item in value]
            return items if len(items) <= LONGEST else summary(items)
        case float():
            return float(f"{value:.10g}") if math.isfinite(value) else str(value)
        case None | int() | str():
            return value
    assert not type(value).__module__.startswith("aliquot"), f"Pin the attributes of {value!r}."
    return str(value)


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def summary(value):
    """A large value in brief. Its floats are summed, not hashed, so that a tolerance applies."""
    floats = []
    items = [plain(item) for item in value] if isinstance(value, list) else plain(value)
    rest = json.loads(json.dumps(items), parse_float=lambda text: floats.append(float(text)))
    brief = {"length": len(value), "digest": digest(json.dumps(rest, sort_keys=True))}
    if floats:
        terms = np.arcsinh(floats) * (1 + np.arange(len(floats)) * 0.618034 % 1)
        brief["sums"] = plain([terms[terms > 0].sum(), terms[terms < 0].sum()])
    return brief


def rows(table):
    """A table's shape, with digests of its names and types and of its cells in order."""
    frame = table.lazy().collect()
    floats = pl.selectors.float().round_sig_figs(10)
    cells = [[str(cell) for cell in column.to_list()] for column in frame.with_columns(floats)]
    types = [f"{name}: {dtype}" for name, dtype in frame.schema.items()]
    return f"{frame.height} x {frame.width}, types {digest(str(types))}, cells {digest(str(cells))}"


def written(path):
    """The rows of a Parquet file or the lines of a text file, or of a folder of either."""
    path = Path(path)
    if path.is_dir():
        if files := sorted(path.glob("*.parquet")):
            return rows(pl.concat(map(pl.read_parquet, files)))
        (path,) = path.glob("*.csv")
    if path.suffix == ".parquet":
        return rows(pl.read_parquet(path))
    lines = path.read_text(encoding="utf-8").splitlines()
    return f"{len(lines)} lines, {digest(str(lines))}"


def attributes(thing, names):
    return {name: getattr(thing, name) for name in names.split()}


def parsed(result):
    """A result's JSON, with its large fields in brief."""
    return in_brief(json.loads(result.to_json()))


def in_brief(document):
    return {
        key: summary(item)
        if key not in COUNTED and len(json.dumps(plain(item))) > LARGEST
        else item
        for key, item in document.items()
    }


def check_views(result):
    assert repr(result)
    assert result._repr_html_()
    assert result.to_html()


def is_refused(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except aq.AliquotError:
        return True
    return False


def signatures(owner, names, prefix=""):
    return {prefix + name: parameters(getattr(owner, name)) for name in names.split()}


def parameters(function):
    """Each parameter's position, if it has one, and default. A `**` may give way to named ones."""
    found = []
    for position, p in enumerate(inspect.signature(function).parameters.values()):
        if p.kind is p.VAR_KEYWORD:
            continue
        found.append(p.name)
        if p.kind is not p.KEYWORD_ONLY:
            found[-1] += f"@{position}"
        if p.default is not p.empty and not callable(p.default):
            found[-1] += f"={p.default!r}"
    return found


def differences(stored, found, tolerance, path=""):
    """A line for each place where two plain values differ."""
    if isinstance(stored, dict) and isinstance(found, dict):
        for key in stored | found:
            if key in stored and key in found:
                yield from differences(stored[key], found[key], tolerance, f"{path}/{key}")
            else:
                yield f"{path}/{key} is {'gone' if key in stored else 'new'}"
    elif isinstance(stored, list) and isinstance(found, list) and len(stored) == len(found):
        for index, pair in enumerate(zip(stored, found, strict=True)):
            yield from differences(*pair, tolerance, f"{path}/{index}")
    elif not _is_same(stored, found, tolerance):
        yield f"{path} was {stored!r} and is {found!r}"


def _is_same(stored, found, tolerance):
    if type(stored) is not type(found):
        return False
    if isinstance(stored, float):
        return math.isclose(stored, found, rel_tol=tolerance, abs_tol=tolerance / 100)
    return stored == found


class Snapshot:
    """One test's entry in the JSON file beside its module."""

    def __init__(self, node, *, update):
        self.node, self.update = node, update
        self.path = node.path.with_name(node.path.stem.removeprefix("test_") + ".json")

    def __call__(self, values, *, tolerance=1e-7):
        """The values must be the stored ones."""
        __tracebackhide__ = True
        found = plain(values)
        self._report(differences(self._stored(found), found, tolerance))

    def at_least(self, lists):
        """Each list of words must still hold the stored ones."""
        __tracebackhide__ = True
        stored = self._stored({key: " ".join(words) for key, words in lists.items()})
        self._report(
            f"{key} has lost {word}"
            for key, words in stored.items()
            for word in words.split()
            if word not in " ".join(lists.get(key, [])).split()
        )

    def _report(self, lines):
        __tracebackhide__ = True
        if text := "\n".join(lines):
            raise AssertionError(f"{self.node.name} differs from {self.path.name}:\n{text}")

    def _stored(self, found):
        entries = json.loads(self.path.read_text()) if self.path.exists() else {}
        if self.update:
            entries[self.node.name] = found
            self._save(entries)
        assert self.node.name in entries, "There is no snapshot yet. Set UPDATE_SNAPSHOTS=1."
        return entries[self.node.name]

    def _save(self, entries):
        """A line for each key, which keeps the file small and its diffs readable."""

        def entry(name):
            lines = (
                f"  {json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}"
                for key, value in entries[name].items()
            )
            return f" {json.dumps(name)}: {{\n" + ",\n".join(lines) + "\n }"

        names = sorted(n for n in entries if hasattr(self.node.module, n.partition("[")[0]))
        self.path.write_text("{\n" + ",\n".join(map(entry, names)) + "\n}\n")
