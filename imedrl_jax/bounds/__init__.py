"""What an MDP is like, and how little regret any learner can have on it."""

from imedrl_jax.bounds.analysis import Analysis, analyze
from imedrl_jax.bounds.deterministic import DeterministicBound, deterministic_lower_bound
from imedrl_jax.bounds.ergodic import LowerBound, lower_bound
from imedrl_jax.bounds.hardening import harden

__all__ = [
    "Analysis",
    "DeterministicBound",
    "LowerBound",
    "analyze",
    "deterministic_lower_bound",
    "harden",
    "lower_bound",
]
