"""SplitMix64, which turns any pattern of bits into one that looks random. It must never change."""

import numpy as np
import numpy.typing as npt

Hashes = npt.NDArray[np.uint64]

STEP = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def mix(states: Hashes) -> Hashes:
    """The generator's output for each state."""
    bits = stir(states + STEP)
    bits ^= bits >> np.uint64(31)
    return bits


def stir(bits: Hashes) -> Hashes:
    """The rounds alone, in place: enough where only the leading bits count."""
    for shift, factor in _ROUNDS:
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits
