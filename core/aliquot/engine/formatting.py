"""Sizes, numbers and text as people write and read them."""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from numbers import Real

from aliquot.errors import AliquotError

_PREFIXES = "KMGT"
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def parse_bytes(size: float | str) -> int:
    """Read a size such as 1e9, "1GB" or "512 MiB"."""
    if isinstance(size, Real) and math.isfinite(size):
        return int(size)
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(I?))?B?", str(size).strip().upper())
    if not match:
        raise AliquotError(f"{size!r} is not a size. Write it like '1GB' or '500MB'.")
    amount, prefix, binary = match.groups()
    power = _PREFIXES.index(prefix) + 1 if prefix else 0
    return int(float(amount) * (1024 if binary else 1000) ** power)


def format_bytes(size: float) -> str:
    power = min(int(math.log10(max(size, 1)) // 3), len(_PREFIXES))
    return f"{size / 1000**power:.1f} {_PREFIXES[power - 1]}B" if power else f"{size:.0f} B"


def format_number(value: float | Decimal) -> str:
    """Four significant digits, or all the digits before the point. A decimal keeps them all."""
    if isinstance(value, Decimal):
        return format_in_full(value)
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    if isinstance(value, int) or 1000 <= abs(value) < 1e15:
        return f"{round(value):,}"
    return f"{value + 0.0:.4g}"


def format_in_full(value: float | Decimal) -> str:
    """Every digit, but for the last two of a float, which hold only its rounding."""
    if isinstance(value, float):
        if not math.isfinite(value):
            return format_number(value)
        return f"{int(value):,}" if 1e15 <= abs(value) < 2**53 else f"{value + 0.0:,.15g}"
    return f"{value:,}" if isinstance(value, int) else f"{value:,f}"


def format_share(share: float) -> str:
    """A percentage that never rounds "a few" to none or "most" to all."""
    if 0 < share < 0.001:
        return f"{share * 100:.1g}%" if share >= 1e-6 else "<0.0001%"
    return ">99.9%" if 0.999 < share < 1 else f"{share * 100:.3g}%"


def format_confidence(level: float) -> str:
    return f"{100 * level:.10g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[object], most: int = 8, shown: Callable[[object], str] = repr) -> str:
    return ", ".join(map(shown, items[:most])) + ", ..." * (len(items) > most)


def shorten(text: str, length: int = 60) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def printable(text: str) -> str:
    """With its control characters spelled out, so that a terminal does not obey them."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
