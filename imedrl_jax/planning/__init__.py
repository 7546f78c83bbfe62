"""Planning in a known MDP: exactly (`solve`), or by the agents' sweeps (`value_iteration`)."""

from imedrl_jax.planning.exact import solve
from imedrl_jax.planning.solution import Solution
from imedrl_jax.planning.sweeps import value_iteration

__all__ = ["Solution", "solve", "value_iteration"]
