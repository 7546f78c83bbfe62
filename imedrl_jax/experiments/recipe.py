"""All that is needed to repeat a set of runs."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from imedrl_jax.agents.parameters import with_parameter
from imedrl_jax.common.errors import InputError
from imedrl_jax.drivers.run import Recorder
from imedrl_jax.mdp import MDP, Transition, mix

EDITION = 2
"""Of the regret's definition and of the agents. Runs of two editions are never mixed."""


class OwnAgent(NamedTuple):
    """What a file keeps of a user's agent: enough to notice when another is put in its place."""

    kind: str
    checksum: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """One agent's runs: `seeds` of them in each cell of a grid, which by default has one cell.

    Runs are numbered cell by cell. The grid's axes are the MDPs, ε, and then the parameters.
    """

    mdp: MDP
    """One MDP, or a stack of them along a first axis."""
    agent: Any
    key: Array
    seeds: int
    times: np.ndarray
    """The checkpoints. The last is the horizon."""
    epsilon: tuple[float, ...] | None = None
    parameters: dict[str, tuple[float, ...]] = field(default_factory=dict)
    record: Recorder | None = None
    logged: Transition | None = None
    x64: bool = field(default_factory=lambda: bool(jax.config.read("jax_enable_x64")))
    edition: int = EDITION
    ran_on: tuple[tuple[str, str], ...] = ()
    """Each driver that has made a part of the runs, with its kind of device."""

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = [math.prod(self.mdp.initial.shape[:-1]), len(self.epsilon or [0])]
        return *sizes, *map(len, self.parameters.values())

    @property
    def runs(self) -> int:
        return math.prod(self.shape) * self.seeds

    @property
    def steps(self) -> int:
        return self.runs * int(self.times[-1])

    def cell(self, number: int) -> "Recipe":
        """The recipe of one cell."""
        which, mixture, *settings = np.unravel_index(number, self.shape)
        mdp, grid = self.mdp, zip(self.parameters.items(), settings, strict=True)
        if mdp.initial.ndim > 1:
            mdp = jax.tree.map(lambda table: table[which], mdp)
        if self.epsilon is not None:
            with jax.enable_x64(self.x64):
                mdp = mix(mdp, self.epsilon[mixture])
        parameters = {name: values[setting : setting + 1] for (name, values), setting in grid}
        return replace(self, mdp=mdp, epsilon=None, parameters=parameters)

    def with_agent(self, agent: Any) -> "Recipe":
        """With the user's own agent, if one is given, in place of what a file has kept of it."""
        if agent is None and isinstance(self.agent, OwnAgent):
            raise InputError(
                f"A file cannot hold your own agent: give the same {self.agent.kind} as agent=."
            )
        return self if agent is None else replace(self, agent=agent)

    def first_agent(self) -> Any:
        """The agent of the first cell, with its parameters."""
        agent = self.agent
        for name, values in self.parameters.items():
            agent = with_parameter(agent, name, values[0])
        return agent
