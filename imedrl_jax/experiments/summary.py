"""Statistics of regret over seeds, as tables and plots show them."""

from typing import Any, NamedTuple

import numpy as np

from imedrl_jax.common.errors import InputError, canonical_name
from imedrl_jax.experiments.result import Result


class Summary(NamedTuple):
    """Each field has an entry for each recorded time."""

    time: np.ndarray
    mean: np.ndarray
    standard_error: np.ndarray  # NaN with a single seed
    quantile_10: np.ndarray
    median: np.ndarray
    quantile_90: np.ndarray
    maximum: np.ndarray
    confidence_low: np.ndarray  # Student's interval for the mean
    confidence_high: np.ndarray


class Difference(NamedTuple):
    """Of one result's final regret minus another's, seed by seed."""

    mean: float
    confidence_low: float
    confidence_high: float
    p_value: float  # of a two-sided paired t-test


def summarise(result: Result, kind: str = "regret", confidence: float = 0.95) -> Summary:
    """Summarise `result.regret`, or `result.reward_regret`, over its seeds."""
    regret = _regret(result, kind)
    mean, error, margin = _mean_and_margin(regret, confidence)
    quantiles = np.quantile(regret, [0.1, 0.5, 0.9, 1], axis=0)
    times = np.atleast_2d(result.times)[0]
    return Summary._make([times, mean, error, *quantiles, mean - margin, mean + margin])


def compare(
    result: Result, baseline: Result, kind: str = "regret", confidence: float = 0.95
) -> Difference:
    """The paired difference at the horizon. Pairing helps if both were given the same key."""
    from scipy.special import stdtr

    first, second = _regret(result, kind), _regret(baseline, kind)
    if len(first) != len(second) or np.max(result.times) != np.max(baseline.times):
        raise InputError("To be compared, results must have the same seeds and horizon.")
    mean, error, margin = _mean_and_margin(first[:, -1] - second[:, -1], confidence)
    with np.errstate(divide="ignore"):
        p_value = 2 * stdtr(len(first) - 1, -abs(mean) / error) if mean else 1.0
    return Difference(*map(float, (mean, mean - margin, mean + margin, p_value)))


def _regret(result: Result, kind: str) -> np.ndarray:
    kind = canonical_name(kind, ("regret", "reward_regret"), "kind of regret")
    return np.atleast_2d(np.asarray(getattr(result, kind), float))


def _mean_and_margin(values: np.ndarray, confidence: float) -> tuple[Any, Any, Any]:
    """The mean along the first axis, its standard error, and half its interval's width."""
    from scipy.special import stdtrit

    if not 0 < confidence < 1:
        raise InputError(f"confidence must be between 0 and 1, such as 0.95, not {confidence}.")
    error = values.std(0) / (np.sqrt(len(values) - 1) or np.nan)
    return values.mean(0), error, error * stdtrit(len(values) - 1, (1 + confidence) / 2)
