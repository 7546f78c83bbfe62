"""Statistics of regret over seeds, as tables and plots show them."""

from typing import NamedTuple

import numpy as np

from imedrl_jax.errors import canonical_name
from imedrl_jax.simulation import Result


class Summary(NamedTuple):
    """Each field has an entry for each recorded time."""

    time: np.ndarray
    mean: np.ndarray
    standard_error: np.ndarray  # NaN with a single seed
    quantile_10: np.ndarray
    median: np.ndarray
    quantile_90: np.ndarray
    maximum: np.ndarray


def summarise(result: Result, kind: str = "regret") -> Summary:
    """Summarise `result.regret`, or `result.reward_regret`, over its seeds."""
    kind = canonical_name(kind, ("regret", "reward_regret"), "kind of regret")
    regret = np.atleast_2d(np.asarray(getattr(result, kind), float))
    error = regret.std(0) / (np.sqrt(len(regret) - 1) or np.nan)
    quantiles = np.quantile(regret, [0.1, 0.5, 0.9, 1], axis=0)
    return Summary(np.atleast_2d(result.times)[0], regret.mean(0), error, *quantiles)
