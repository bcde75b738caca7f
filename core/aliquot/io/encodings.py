"""Which encoding some bytes are in, and a note that lets the user check that."""

import codecs
import re
from collections.abc import Sequence
from itertools import islice

_WESTERN = "cp1252"
_KNOWN = (
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (*range(1250, 1258), 866, 874, 932, 949)),
    *("iso8859-2", "koi8-r", "koi8-u", "mac-roman", "euc-jp", "big5", "gb18030"),
)
"""Those that tables come in. Each rare one that is allowed takes files from a common one."""
_ASCII = bytes(range(128))
_WORD = re.compile(r"[0-9A-Za-z]{0,12}[^\x00-\x7f][^\s,;|\"]*")
_INSIDE = re.compile(r"(?<=[a-z])[^\x00-\x7f](?![^\x00-\x7f])|(?<=[A-Z])[^\x00-\x7f](?=[a-z])")
_AT_HOME = "[\u00a0\u00ad®™²³°ºª´·×\u00df-\u024f\u2013\u2014\u2019\u201d\u2026»]"  # noqa: RUF001
_SIGNS = set("€£¥°µ²³½¼§©®™±×«»\u00a0\u2013\u2014\u2018\u2019\u201c\u201d\u2026")
_ALPHABETS = ("áéíñóúü¡¿ºª", "àâçèéêëîïôùûœ", "äåæéöøüß", "àáâãçéêíóôõúºª", "àèéìòù")
_KANA = re.compile(rb"(?:\x82[\x9f-\xf1]|\x83[\x40-\x96]|\x81\x5b){2,}")
_TELLING_BYTES = 2**14


def detect(data: bytes) -> list[str]:
    """The encodings that text may be in, the likeliest first. There are none for binary data."""
    is_wide = data.count(0) * 20 > len(data) or data.startswith((b"\xff\xfe", b"\xfe\xff"))
    if not is_wide and _is_utf8(data):
        return ["utf-8"]
    import chardet

    data = _telling(data, is_wide)
    found = chardet.detect_all(data, True, include_encodings=_KNOWN, compat_names=False)
    scores = {codecs.lookup(g["encoding"]).name: g["confidence"] for g in found if g["encoding"]}
    if is_wide or data.isascii():
        return list(scores)
    odd = data.translate(None, _ASCII)
    # Most such files are Western, and a list of names says too little for chardet to tell.
    letters = set(odd.decode(_WESTERN, "replace").lower()) - _SIGNS
    if _WESTERN in scores:
        is_one_language = any(letters <= set(alphabet) for alphabet in _ALPHABETS)
        scores[_WESTERN] *= (10 if len(letters) <= 3 else 2) if is_one_language else 1.1
    # chardet rules out Shift-JIS that has only kana, as all of them start with one of two bytes.
    if len(b"".join(_KANA.findall(data))) >= len(odd):
        scores["cp932"] = 1.0
    texts = {name: data.decode(name, "ignore") for name in scores}
    ranked = sorted(scores, key=lambda name: (_is_garbled(texts[name]), -scores[name]))
    # Letters that several encodings share say nothing of those further down.
    if ranked and texts[ranked[0]] == texts.get(_WESTERN):
        ranked.sort(key=lambda name: name != _WESTERN)
    return ranked


def _is_garbled(text: str) -> bool:
    """Whether lone capitals, signs or other scripts' letters stand in Latin words, as in `KŠse`."""
    strangers = [c for c in _INSIDE.findall(text) if not re.match(_AT_HOME, c) or c.isupper()]
    return 2 * len(strangers) >= len(_WORD.findall(text))


def _is_utf8(data: bytes) -> bool:
    """Also with a rare broken character, which is then an error, and no cause to garble the rest."""
    if data.isascii():
        return True
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(data)
    broken = text.count("\ufffd") - data.count("\ufffd".encode())
    return 10 * broken <= len(text) - len(text.encode("ascii", "ignore")) > 0


def _telling(data: bytes, is_wide: bool) -> bytes:
    """The lines that are not ASCII, as the detector looks only at the start of what it is given."""
    if not is_wide:
        lines = data.splitlines(keepends=True)
        data = b"".join(dict.fromkeys(line for line in lines if not line.isascii()))
    return data[:_TELLING_BYTES]


def notes(data: bytes, found: Sequence[str]) -> tuple[str, ...]:
    """Show the text that a guess gives, and what the next best would give."""
    if not found or found[0] == "utf-8":
        return ()
    is_wide = found[0].startswith("utf")
    data, readings = _telling(data, is_wide), dict[str, str]()
    for name in found:
        text = data.decode(name, "ignore")
        words = dict.fromkeys(word[0][:20] for word in islice(_WORD.finditer(text), 50))
        readings.setdefault(", ".join(map(repr, islice(words, 3))), name)
    (sample, name), *others = readings.items()
    note = f"The text was read as {name}" + (f", which gives {sample}." if sample else ".")
    if is_wide:
        return (note,)
    rivals = "".join(f"; {name} gives {sample}" for sample, name in others[:2])
    return (f"{note} If that is wrong, set the option encoding{rivals}.",)
