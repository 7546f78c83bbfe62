"""The agents, their names on the command line, and the blocks to build others from."""

from typing import Any

from imedrl_jax.agents.base import Agent, Stage, StagedAgent, choose_among, survives
from imedrl_jax.agents.burnetas_katehakis import BurnetasKatehakis
from imedrl_jax.agents.counts import Counts
from imedrl_jax.agents.cycles import IMEDCycles, UCycle
from imedrl_jax.agents.episodic.base import EpisodicAgent
from imedrl_jax.agents.episodic.confidence import Box, ConfidenceSet, Exactly, KLBall, L1Ball
from imedrl_jax.agents.episodic.model import Model, sample_posterior
from imedrl_jax.agents.estimates import Estimates
from imedrl_jax.agents.imed_rl import IMEDRL
from imedrl_jax.agents.imed_rl_2022 import IMEDRL2022
from imedrl_jax.agents.imed_rl_variants import (
    IMED,
    IMEDRLKnownSupport,
    IMEDRLLazy,
    IMEDRLOptimistic,
    IMEDRLSoft,
)
from imedrl_jax.agents.index.base import Actions, IndexAgent, IndexState
from imedrl_jax.agents.index.kinf import rises_with_kinf
from imedrl_jax.agents.index.prior import UniformPrior
from imedrl_jax.agents.index.search import IndexSearch
from imedrl_jax.agents.knowledge import task_for
from imedrl_jax.agents.parameters import choice, count, number, with_parameter
from imedrl_jax.agents.psrl import PSRL, TSDE
from imedrl_jax.agents.q_learning import QLearning
from imedrl_jax.agents.reference import Oracle, Random
from imedrl_jax.agents.ucrl2 import KLUCRL, UCRL2, UCRL2B
from imedrl_jax.agents.ucrl3 import UCRL3
from imedrl_jax.common.errors import look_up
from imedrl_jax.numerics.sampling import quick_uniform

AGENTS: dict[str, Any] = {
    "imed-rl": IMEDRL,
    "imed-rl-2022": IMEDRL2022,
    "imed-rl-optimistic": IMEDRLOptimistic,
    "imed-rl-known-support": IMEDRLKnownSupport,
    "imed-rl-soft": IMEDRLSoft,
    "imed-rl-lazy": IMEDRLLazy,
    "imed": IMED,
    "burnetas-katehakis": BurnetasKatehakis,
    "psrl": PSRL,
    "tsde": TSDE,
    "ucrl2": UCRL2,
    "ucrl2b": UCRL2B,
    "ucrl3": UCRL3,
    "kl-ucrl": KLUCRL,
    "q-learning": QLearning,
    "ucycle": UCycle,
    "imed-cycles": IMEDCycles,
    "random": Random,
    "oracle": Oracle,
}


def make_agent(name: str, **parameters: Any) -> StagedAgent:
    """The agent of that name, with the given parameters. Those of a prior can be named directly.

    >>> make_agent("psrl", prior=0.1)
    PSRL(max_sweeps=1000, prior=0.1, known_rewards=False)
    """
    agent = look_up(name, AGENTS, "agent")()
    for parameter, value in parameters.items():
        agent = with_parameter(agent, parameter, value)
    return agent


__all__ = [
    "AGENTS",
    "IMED",
    "IMEDRL",
    "IMEDRL2022",
    "KLUCRL",
    "PSRL",
    "TSDE",
    "UCRL2",
    "UCRL2B",
    "UCRL3",
    "Actions",
    "Agent",
    "Box",
    "BurnetasKatehakis",
    "ConfidenceSet",
    "Counts",
    "EpisodicAgent",
    "Estimates",
    "Exactly",
    "IMEDCycles",
    "IMEDRLKnownSupport",
    "IMEDRLLazy",
    "IMEDRLOptimistic",
    "IMEDRLSoft",
    "IndexAgent",
    "IndexSearch",
    "IndexState",
    "KLBall",
    "L1Ball",
    "Model",
    "Oracle",
    "QLearning",
    "Random",
    "Stage",
    "StagedAgent",
    "UCycle",
    "UniformPrior",
    "choice",
    "choose_among",
    "count",
    "make_agent",
    "number",
    "quick_uniform",
    "rises_with_kinf",
    "sample_posterior",
    "survives",
    "task_for",
]
