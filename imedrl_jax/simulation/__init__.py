"""Running agents in MDPs. Nothing here knows an agent by name."""

from imedrl_jax.simulation.batch import simulate
from imedrl_jax.simulation.embedding import run
from imedrl_jax.simulation.result import Result, Status

__all__ = ["Result", "Status", "run", "simulate"]
