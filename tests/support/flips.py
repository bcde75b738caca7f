"""Damaging stored files, one bit at a time."""

import numpy as np

from aliquot import AliquotError


def check_flips(place, read, flips=500):
    """Each flip in a file or a folder must leave `read()` as it was, or be refused by name.

    Gives the number refused.
    """
    files = sorted(p for p in (place, *place.rglob("*")) if p.is_file() and p.stat().st_size)
    files = [file for file in files if not file.name.startswith(".")]
    expected, rng, refused = read(), np.random.default_rng(0), 0
    for flip in range(flips):
        file = files[flip % len(files)]
        whole = file.read_bytes()
        damaged, at = bytearray(whole), rng.integers(len(whole))
        damaged[at] ^= 1 << rng.integers(8)
        file.write_bytes(damaged)
        try:
            outcome = read()
        except AliquotError as error:
            outcome = error
        file.write_bytes(whole)
        if isinstance(outcome, AliquotError):
            assert file.name in str(outcome), (file, at)
            refused += 1
        else:
            assert outcome == expected, (file, at)
    return refused
