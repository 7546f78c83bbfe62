"""The agents, and their names on the command line."""

import dataclasses
from typing import Any

from imedrl_jax.agents.base import Agent, Stage, StagedAgent
from imedrl_jax.agents.imed_rl import IMEDRL
from imedrl_jax.agents.imed_rl_2022 import IMEDRL2022
from imedrl_jax.agents.priors import UniformPrior
from imedrl_jax.errors import canonical_name, look_up

AGENTS: dict[str, Any] = {"imed-rl": IMEDRL, "imed-rl-2022": IMEDRL2022}


def make_agent(name: str, **parameters: Any) -> StagedAgent:
    """The agent of that name, with the given parameters."""
    kind = look_up(name, AGENTS, "agent")
    fields = [field.name for field in dataclasses.fields(kind)]
    return kind(**{canonical_name(key, fields, "parameter"): x for key, x in parameters.items()})


__all__ = [
    "AGENTS",
    "IMEDRL",
    "IMEDRL2022",
    "Agent",
    "Stage",
    "StagedAgent",
    "UniformPrior",
    "make_agent",
]
