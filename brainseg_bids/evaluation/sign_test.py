"""The paired sign test between two methods."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest

from brainseg_bids.evaluation.scores import HIGHER_IS_BETTER


class SignTest(NamedTuple):
    """The counts of scans on which the first method is better, worse or equal; two-sided ``p``."""

    wins: int
    losses: int
    ties: int
    p: float


def run_sign_test(score: str, first: Sequence[float], second: Sequence[float]) -> SignTest:
    """Compare two methods' values of ``score``, paired by scan, with an exact binomial test."""
    a, b = np.array([first, second]) if HIGHER_IS_BETTER[score] else -np.abs([first, second])
    wins, losses = int(np.sum(a > b)), int(np.sum(a < b))
    p = binomtest(wins, wins + losses).pvalue if wins + losses else 1.0
    return SignTest(wins, losses, len(a) - wins - losses, float(p))
