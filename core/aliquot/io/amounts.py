"""Numbers as accounts and reports write them: `$4.99`, `12%`, `(1,234.50)`, or in other digits."""

import re
import unicodedata

import polars as pl

PERCENT, NEGATIVE, OTHER_DIGITS = "%", "(-)", ""
"""Besides a currency, these are what may set an amount apart from a plain number."""

_CODES = (
    "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|HKD|SGD|TWD|INR|KRW|IDR|THB|VND|MYR|SEK|NOK|DKK|PLN"
    "|CZK|HUF|RON|RUB|UAH|TRY|ILS|AED|SAR|ZAR|NGN|KES|EGP|BRL|MXN|ARS|CLP"
)
_WORDS = "(?:kr|Rs|Rp|Fr|руб)[.]?|zł|Kč|Ft|lei|TL|грн|円|元|원"  # noqa: RUF001
_CURRENCY = f"(?:(?:US|CA|AU|NZ|HK|NT|MX|[ACRS])?[$]|[¢£¥฿\u20a0-\u20c0]|{_CODES}|{_WORDS})"
_UNIT = f"(?:{_CURRENCY}|%)"
_SPACES, _SIGNS = " \t\u00a0\u202f", "-+\u2212"
_NUMBER = f"[.,]?[0-9](?:[0-9.,'{_SPACES}]*[0-9])?"
_FORMS = [
    ("[-+\u2212]?", f"(?:{_UNIT}_{_NUMBER}|{_NUMBER}_{_UNIT})"),
    (_UNIT, "[-+\u2212]", _NUMBER),
    (f"{_UNIT}?", "[(]", _NUMBER, "[)]"),
    ("[(]", f"(?:{_UNIT}_{_NUMBER}_[)]|{_NUMBER}_(?:{_UNIT}_[)]|[)]_{_UNIT}))"),
    (f"(?:{_UNIT}_{_NUMBER}-|{_NUMBER}-_{_UNIT}|{_NUMBER}[.,][0-9]+-)",),  # `2-` is a grade.
    (f"(?:{_CURRENCY}_-|-_{_CURRENCY})",),  # Excel's accounting format writes a zero so.
]
_AMOUNT = f"^_(?:{'|'.join(map('_'.join, _FORMS))})_$".replace("_", f"[{_SPACES}]*")

# Full-width, Arabic, Persian, Devanagari, Bengali and Thai digits, and full-width marks.
_ZEROS = "\uff10\u0660\u06f0\u0966\u09e6\u0e50"
_AS_ASCII = {chr(ord(zero) + digit): str(digit) for zero in _ZEROS for digit in range(10)}
_AS_ASCII |= {
    mark: unicodedata.normalize("NFKC", mark)
    for mark in "\uff0c\uff0e\uff0d\uff0b\uff05\uff08\uff09\uff04\uffe5\u3000"
}
_AS_ASCII |= {"\u066b": ".", "\u066c": ",", "\u066a": "%"}
_TRANSLATION = str.maketrans(_AS_ASCII)
_LONGEST = 64


def looks_like_amount(cell: str) -> bool:
    if len(cell) > _LONGEST:
        return False
    plain = cell.translate(_TRANSLATION)
    return bool(re.match(_AMOUNT, plain) or (plain != cell and re.fullmatch(f"-?{_NUMBER}", plain)))


def split(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each amount as a plain number, and its unit. Other cells stay, and their unit is null."""
    units = text.clear(len(text))
    if text.str.contains(f"[{''.join(_AS_ASCII)}]").any():
        plain = text.str.replace_many(_AS_ASCII)
        text, units = plain, units.set((plain != text).fill_null(False), OTHER_DIGITS)
    places = text.str.contains(_AMOUNT).arg_true()
    if places.is_empty():
        return text, units
    amounts = text.gather(places)
    found = amounts.str.strip_chars(f"0123456789.,'(){_SPACES}{_SIGNS}")
    words = found.unique().to_list()
    if dotted := [f"{word}." for word in words if word.isalpha()]:
        amounts = amounts.str.replace_many(dotted, [""])
    digits = amounts.str.strip_chars(f"(){_SPACES}{_SIGNS}{''.join(words)}")
    numbers = ("-" + digits).zip_with(amounts.str.contains("[-(\u2212]"), digits).replace("-", "0")
    return text.clone().scatter(places, numbers), units.scatter(places, found.replace("", NEGATIVE))


def is_unit(mark: str) -> bool:
    return mark not in (NEGATIVE, OTHER_DIGITS)
