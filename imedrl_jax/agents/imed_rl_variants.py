"""Presets of IMED-RL: three from its paper's appendices, one of our own, and IMED for bandits."""

from imedrl_jax.agents.imed_rl import IMEDRL
from imedrl_jax.agents.index.prior import UniformPrior
from imedrl_jax.common.errors import InputError
from imedrl_jax.mdp import Task


class IMEDRLKnownSupport(IMEDRL):
    """IMED-RL that is told which next states each pair can reach (Appendix E of the paper).

    The bound B and the prior range over those states alone.
    """

    known_supports = True


class IMEDRLSoft(IMEDRL):
    """IMED-RL that plays each other action with a small probability (Appendix E of the paper).

    That keeps a communicating MDP's every state in reach, at the price of linear regret.
    """

    epsilon = 1e-3


class IMEDRLLazy(IMEDRL):
    """IMED-RL that replans only when its estimates have moved enough (Appendix F.1 of the paper).

    It also replans whenever the time doubles, so that no error of the bias lasts for ever.
    """

    threshold = 0.01


class IMEDRLOptimistic(IMEDRL):
    """IMED-RL whose pseudo-observation leads to the best state, not to a uniform one.

    It finds distant rewards that IMED-RL can miss. It is this library's own, and has no theorem.
    """

    optimistic = True


class IMED(IMEDRL):
    """IMED for bandits (Honda and Takemura, 2015): IMED-RL with one state and no prior."""

    prior = UniformPrior(reward_weight=0.0, transition_weight=0.0)

    def check(self, task: Task) -> None:
        super().check(task)
        if task.num_states != 1:
            raise InputError(
                f"IMED is for bandits, which have one state, not {task.num_states}. Use imed-rl."
            )
