"""JSON arrays, .ods, xz and tar, each read and typed in one pass, beside Polars' own read."""

import lzma
import tarfile
import zipfile
from functools import partial
from xml.sax.saxutils import escape

import polars as pl

from aliquot.api.inputs import as_table
from aliquot.io.reader import Reader
from benchmarks.harness import no_slower, race, scratch
from benchmarks.inputs import lineitem

AIM = 1.5
ROWS, SHEET_ROWS = 500_000, 50_000


def _ours(_, path):
    return Reader(as_table(path, {})).collect().height


def _theirs(_, read, path):
    return read(path).height


def _read_xz(path):
    return pl.read_csv(lzma.decompress(path.read_bytes()), try_parse_dates=True)


def _read_tar(path):
    with tarfile.open(path, "r|*") as archive:
        return pl.read_csv(archive.extractfile(archive.next()).read(), try_parse_dates=True)


def _write_ods(rows, path):
    def cell(value):
        if isinstance(value, int | float):
            return f'<table:table-cell office:value-type="float" office:value="{value}"/>'
        text = f"<text:p>{escape(str(value))}</text:p>"
        return f'<table:table-cell office:value-type="string">{text}</table:table-cell>'

    lines = ("".join(map(cell, row)) for row in [rows.columns, *rows.rows()])
    cells = "".join(f"<table:table-row>{line}</table:table-row>" for line in lines)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Rows">{cells}</table:table>')


def formats():
    rows = pl.read_parquet(lineitem(1), n_rows=ROWS).cast({pl.Decimal: pl.Float64})
    with scratch() as folder:
        rows.write_json(folder / "t.json")
        rows.write_csv(csv := folder / "t.csv")
        (folder / "t.csv.xz").write_bytes(lzma.compress(csv.read_bytes(), preset=1))
        with tarfile.open(folder / "t.tar.gz", "w:gz", compresslevel=1) as archive:
            archive.add(csv, csv.name)
        _write_ods(rows.head(SHEET_ROWS), folder / "t.ods")
        for name, read in {
            "t.json": pl.read_json,
            "t.ods": partial(pl.read_ods, infer_schema_length=None),
            "t.csv.xz": _read_xz,
            "t.tar.gz": _read_tar,
        }.items():
            ours, theirs = race((_ours, folder / name), (_theirs, read, folder / name))
            assert ours.result == theirs.result
            yield no_slower(f"{name[1:]}, {ours.result:,} rows", ours, "Polars", theirs, AIM)


BENCHMARKS = [formats]
