"""The MDP, what an agent sees of it, and building one from checked tables."""

from imedrl_jax.mdp.process import MDP, Task, Transition, as_mdp, mix

__all__ = ["MDP", "Task", "Transition", "as_mdp", "mix"]
