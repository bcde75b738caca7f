"""Files that are no table, or that Aliquot does not read, known by how they start."""

import re
from collections import Counter

from aliquot.errors import SourceError
from aliquot.io.streams import File

_EXPORT = "Export its table as CSV or Parquet."
_UNPACK = "Unpack it first."
_RESAVE = "Open it in a spreadsheet and save it as .xlsx or CSV."
_BY_LINE = "The separator 'none' reads each line as one cell."
_ALONE = "Open it by itself, unpacked and on a disk."
_NO_TABLE = "Choose a file that holds a table."

_BINARY = [
    (rb"%PDF-", "a PDF document", _EXPORT),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\x00|MM\x00\*|RIFF....WEBP", "an image", _NO_TABLE),
    (
        rb"ID3[\x02-\x04]|OggS\x00|fLaC\x00|RIFF....(WAVE|AVI)|\x00...ftyp",
        "sound or video",
        _NO_TABLE,
    ),
    (rb"\x7fELF|MZ\x90\x00|\xcf\xfa\xed\xfe", "a program", _NO_TABLE),
    (rb"SQLite format 3\x00", "a SQLite database", _ALONE),
    (rb".{8}DUCK.\x00", "a DuckDB database", _ALONE),
    (rb"\x00\x01\x00\x00Standard (Jet|ACE)", "an Access database", _EXPORT),
    (rb"PGDMP[\x01-\x08]", "a PostgreSQL dump", "Restore it, and open the database by its URL."),
    (rb"[\x03\x30\x83\x8b].[\x01-\x0c][\x01-\x1f].{8}\x00\x00", "a dBase file", _EXPORT),
    (rb"Obj\x01", "an Avro file", "Read it with `polars.read_avro`, or convert it to Parquet."),
    (rb"\x89HDF\r\n", "an HDF5 file", _EXPORT),
    (rb"CDF[\x01\x02\x05]\x00", "a NetCDF file", _EXPORT),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", _EXPORT),
    (rb"\x80[\x02\x03][]}(cX]|\x80[\x04\x05]\x95", "a Python pickle", _EXPORT),
    (rb"RD[XAB][23]\n|X\n\x00\x00\x00[\x02\x03]", "an R data file", _EXPORT),
    (rb"FEA1.{0,8}\x00", "a Feather file of version 1", "Write it again as version 2 or Parquet."),
    (rb"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh[1-9]1AY&SY", "packed twice", _UNPACK),
    (rb"\x1f\x9d|\xff\x06\x00\x00sNaPpY|\x89LZO", "packed with compress, Snappy or LZO", _UNPACK),
]

_SQL_COMMENTS = r"(?>\s+|--[^\n]*|#[^\n]*|/\*.*?\*/;?|\\\w+[^\n]*)*+"
_SQL = (
    r"(insert|replace)\s+(ignore\s+)?into\s+\S+[^\n]*(\(|values)|copy\s[^\n]*from\s+stdin"
    r"|use\s+\[[^]\n]*\][; \r]*\n"
    r"|create\s+(\w+\s+){0,3}table\s+[^\n,;]*(\(|\n\s*\()"
    r"|((create|drop|lock|alter|set|use|pragma)\s[^\n;]*|(begin|start)( transaction)?);[ \r]*\n"
)
_TEXT = [
    (r"\s*(<\?xml[^>]*>\s*)?(?><!--.*?-->\s*)*<(!doctype html|html|head|body|meta|style|table|tr)\b",
     "an HTML page", f"{_RESAVE} `pandas.read_html` reads its tables too."),
    (r"\s*<(div|p|h[1-6]|center|font|b|br)\b.*<table\b", "an HTML page", _RESAVE),
    (r"MIME-Version:\s", "a web archive or an email", _RESAVE),
    (r"\s*<\?xml.*urn:schemas-microsoft-com:office:spreadsheet", "an XML spreadsheet", _RESAVE),
    (r"\s*(<\?xml|<!doctype|<([\w:.-]+)(\s[^<>]*)?>\s*<[\w!].*(</|/>))", "an XML document",
     f"{_EXPORT} `pandas.read_xml` reads flat records."),
    (r"ID;P[^\n]*\n(P;P|B;|F;|C;)", "a SYLK spreadsheet", _RESAVE),
    (r"\{\\rtf", "an RTF document", _EXPORT),
    (rf"{_SQL_COMMENTS}({_SQL})|--\s+(\w+ )?(MySQL|MariaDB|PostgreSQL|SQL) (database )?dump",
     "a SQL dump or script", "Load it into its database, and open that by its URL."),
    (r"([^\n\"]*\n){0,3}?[ \t]*[|+]( ?:?[-=]{3,}:? ?[|+])+[-=: ]*\r?\n", "a table drawn in text",
     _EXPORT),
    (r"#!/|(import [\w.]+( as \w+)?|from [\w.]+ import [\w, ]+|#include <\S+>)\r?\n", "a program",
     _NO_TABLE),
    (r"(\[?[-\d]{10}[ T][:\d]{8}([.,]\d+)?Z?\]? [^\n,;|\t]{0,40}\b(DEBUG|INFO|WARN(ING)?|ERROR)\b[^\n]*\n){2}",
     "a program's log", _BY_LINE),
    (r"BEGIN:V(CARD|CALENDAR)\s", "contacts or a calendar", _EXPORT),
]  # fmt: skip
_TEXT_OR_PREAMBLE = [
    (r"(\s|[#;][^\n]*\n)*+\[[\w .-]+\]\s*\n\s*[\w.-]+ *=", "a settings file", _NO_TABLE),
    (r"(%YAML|---\r?\n)\s*[-\w ]+:\s|- \w+: [^\n]*\n  \w+:\s|(\w+: [^\n]*\n){0,9}\w+:\r?\n +(- |\w+:)",
     "a YAML document", _EXPORT),
]  # fmt: skip
_BY_SUFFIX = {
    r"md|markdown|rst|tex": "a text document",
    r"ya?ml": "a YAML document",
    r"toml|ini|cfg": "a settings file",
    r"sql": "a SQL dump or script",
    r"py|r|js|sh|ipynb": "a program's source",
}
_COLUMN_NAME = r"\S+( \S+){0,3}\r?\n\S"
_TEXT_BYTES = 2**14


def refuse_binary(file: File) -> None:
    head = file.head(64)
    for start, kind, advice in _BINARY:
        if re.match(start, head, re.DOTALL):
            raise refusal(file, kind, advice)


def refuse_other_text(file: File) -> None:
    """Any text would read as one column, or be cut at its commas."""
    # What is looked for is ASCII, so dropping all else decodes any encoding well enough.
    head = file.head(_TEXT_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    way_out = "If it is delimited text after all, give the option separator."
    for start, kind, advice in _TEXT + ([] if _ends_in_rows(head) else _TEXT_OR_PREAMBLE):
        if re.match(start, head, re.DOTALL | re.IGNORECASE):
            raise refusal(file, kind, f"{advice} {way_out}")
    is_column = re.search(r"(?i)\.[ct]sv(\.\w+)?$", str(file)) and re.match(_COLUMN_NAME, head)
    if not is_column and _is_prose(head):
        raise refusal(file, "prose", _BY_LINE)
    for suffix, kind in _BY_SUFFIX.items():
        if re.search(rf"\.({suffix})(\.(gz|bz2|xz|zst))?$", str(file), re.IGNORECASE):
            raise refusal(file, f"named as {kind}", way_out)


def _ends_in_rows(text: str) -> bool:
    last = text.splitlines()[-4:-1]
    counts = ({line.count(mark) for line in last} for mark in ",;\t")
    return any(len(each) == 1 and each != {0} for each in counts)


def _is_prose(text: str) -> bool:
    """Sentences, with a space after each comma. Under one word they are a column of text."""
    lines = [line for line in text.splitlines() if line.strip()]
    if len(lines) < 3 or " " not in lines[0] or re.search(r"[\t|\x01]|[,;][^\s\d]|   \S+   ", text):
        return False
    _, even = Counter(len(re.findall("[,;]", line)) for line in lines).most_common(1)[0]
    sentences = len(re.findall(r"[a-z][.!?](?!\S)", text))
    has_sentences = 4 * sentences >= len(lines) and len(text.split()) >= 6 * len(lines)
    return has_sentences and even < 0.7 * len(lines) and not re.search(r"[^\d],\d", text)


def refusal(file: File, kind: str, advice: str = _EXPORT) -> SourceError:
    return SourceError(f"{file} is {kind}, which Aliquot does not read. {advice}")
