"""Estimates the reproduction rate of a bug, and the number of passing runs that rules the bug out."""

import math
from collections.abc import Callable

from failstop.model.verification import Rate

MIN_RUN_COUNT, MAX_RUN_COUNT = 5, 100
ALPHA = 0.05


def estimate_rate(shown: int, runs: int) -> Rate:
    def compute_cdf(count: int, probability: float) -> float:
        return sum(
            _compute_binomial_probability(failure_count, runs, probability) for failure_count in range(count + 1)
        )

    low = _bisect_probability(lambda probability: 1 - compute_cdf(shown - 1, probability) > ALPHA / 2) if shown else 0.0
    high = _bisect_probability(lambda probability: compute_cdf(shown, probability) < ALPHA / 2) if shown < runs else 1.0
    return Rate(shown, runs, round(low, 4), round(high, 4))


def count_runs_to_rule_out(probability: float) -> int:
    """Return how many consecutive runs must pass to reject a failure probability of `probability` at level `ALPHA`."""
    return 1 if probability >= 1 else math.ceil(math.log(ALPHA) / math.log1p(-max(probability, 1e-4)))


def _compute_binomial_probability(failure_count: int, run_count: int, probability: float) -> float:
    log_combinations = (
        math.lgamma(run_count + 1) - math.lgamma(failure_count + 1) - math.lgamma(run_count - failure_count + 1)
    )
    return math.exp(
        log_combinations
        + failure_count * math.log(probability)
        + (run_count - failure_count) * math.log1p(-probability)
    )


def _bisect_probability(is_too_high: Callable[[float], bool]) -> float:
    low, high = 0.0, 1.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (low, middle) if is_too_high(middle) else (middle, high)
    return (low + high) / 2
