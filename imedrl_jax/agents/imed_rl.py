"""IMED-RL (Pesquerel and Maillard, 2022), Algorithm 1.

At each step, in the state s:

1. Keep the `skeleton`, and find the bias b of the estimated MDP on it.
2. Give each action its potential φ = m + p·b. The `kinf_threshold` γ is the greatest.
3. Give each action its `index`, from its visits N and from K: the least divergence from its
   estimated law of reward plus next bias to a law with a mean above γ.
4. `choose` an action of least index.

The folder `index` does the planning, and spares most of the K's without changing any action.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from imedrl_jax._xla.reductions import first, greatest
from imedrl_jax.agents.base import choose_among, survives
from imedrl_jax.agents.index.base import Actions, Skeleton
from imedrl_jax.agents.index.kinf import KinfAgent, KinfState, rises_with_kinf
from imedrl_jax.agents.parameters import number
from imedrl_jax.common.errors import InputError, is_concrete
from imedrl_jax.mdp import Task
from imedrl_jax.numerics.sampling import quick_uniform


def often_played(actions: Actions) -> Bool[Array, " A"]:
    """Eq. 12: N(s, a) ≥ log² max N(s, ·)."""
    return actions.visits >= greatest(actions.log_visits) ** 2


class IMEDRL(KinfAgent):
    """Play an action of least index N·K + log N (Pesquerel and Maillard, 2022, Eq. 13).

    N counts the pair's visits. K is `kinf` of its estimated law of reward plus next bias, with
    the state's best estimated potential as the threshold. The bias is that of the estimated MDP
    on the skeleton (Eq. 12). Ties are broken at random.

    Its variants are fields, which combine: `prior`, `optimistic`, `known_supports` and
    `known_rewards` for the estimates, `skeleton`, `threshold` for replanning, and `epsilon`.
    """

    skeleton: Skeleton = often_played
    epsilon: ArrayLike | None = number(None, "If given, each other action's probability.", most=1)

    def kinf_threshold(self, actions: Actions) -> Float[Array, ""]:
        """γ: the best potential of any action, in the skeleton or not."""
        return greatest(actions.potentials)

    @rises_with_kinf
    def index(self, actions: Actions, kinf: Float[Array, " A"]) -> Float[Array, " A"]:
        """Eq. 13. An action that was never played has the index −∞."""
        return actions.visits * kinf + actions.log_visits

    def choose(self, state: KinfState, s: Array, key: Array) -> tuple[KinfState, Array]:
        action = choose_among(self.least_indexes(state, s, key), key)
        return state, self.explore(self.actions(state, s, key), action)

    def explore(self, actions: Actions, action: Array) -> Array:
        """Appendix E: each action takes a slice ε of a uniform number, and `action` the rest."""
        if self.epsilon is None:
            return action
        available = actions.potentials > -jnp.inf
        slices = quick_uniform(actions.key) / self.epsilon
        return lax.cond(
            slices < available.sum(), lambda: first(available.cumsum() > slices), lambda: action
        )

    @survives("init", "update", "skeleton", "kinf_threshold", "index", "explore")
    def recall(self, state: KinfState, s: Array, key: Array) -> tuple[Array, Array]:
        action, certain = self.certain_action(state, s, key)
        return self.explore(self.actions(state, s, key), action), certain

    def check(self, task: Task) -> None:
        super().check(task)
        if self.epsilon is not None and is_concrete(self.epsilon, task.available):
            actions = np.sum(np.asarray(task.available), -1).max()
            if np.asarray(self.epsilon) * actions > 1:
                raise InputError(f"With {actions} actions, epsilon must be at most 1/{actions}.")
