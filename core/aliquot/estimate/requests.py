"""Checks on what a user asks of an estimate."""

from collections.abc import Iterable
from dataclasses import fields

from aliquot.errors import AliquotError


def check_options(given: Iterable[str], options: type) -> None:
    """Refuse a keyword that is no field of a dataclass."""
    known = [option.name for option in fields(options)]
    if unknown := [name for name in given if name not in known]:
        raise AliquotError(f"There is no option {unknown[0]!r}. Choose from {', '.join(known)}.")


def check_confidence(confidence: float) -> float:
    if not 0.5 <= confidence < 1:
        raise AliquotError(
            f"confidence is {confidence}; it must be from 0.5 to below 1, like 0.95."
        )
    return confidence


def check_fraction(fraction: float) -> float:
    if not 0 < fraction <= 1:
        raise AliquotError(f"fraction is {fraction}; it must be above 0 and at most 1, like 0.05.")
    return fraction
