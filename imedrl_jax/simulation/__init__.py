"""Running agents on MDPs. This layer knows no agent by name."""

from imedrl_jax.simulation.batch import simulate
from imedrl_jax.simulation.embedding import run
from imedrl_jax.simulation.result import Result, Status, load_result

__all__ = ["Result", "Status", "load_result", "run", "simulate"]
