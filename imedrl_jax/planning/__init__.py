"""Planning in a known MDP: exactly (`solve`), or by the agents' iterations (`value_iteration`)."""

from imedrl_jax.planning.exact import solve
from imedrl_jax.planning.incremental import value_iteration
from imedrl_jax.planning.solution import Solution

__all__ = ["Solution", "solve", "value_iteration"]
