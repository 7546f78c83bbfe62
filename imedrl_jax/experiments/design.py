"""What to run: a recipe for each agent, on the axes of a grid."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from imedrl_jax.agents.parameters import check_parameters, numbers_of, with_parameter
from imedrl_jax.common.errors import InputError, canonical_name, is_concrete, whole_number
from imedrl_jax.drivers.run import Recorder
from imedrl_jax.experiments.arguments import as_key, as_logged, recorded_times
from imedrl_jax.experiments.grid import Sweep, axis_name
from imedrl_jax.experiments.recipe import Recipe
from imedrl_jax.experiments.resources import check_room_for_results
from imedrl_jax.experiments.result import Result
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.mdp.tables import as_numbers

SOLE = ""
"""The label of the agent of a design without axes."""


@dataclass(frozen=True, eq=False)
class Design:
    axes: dict[str, tuple[Any, ...]]
    """As in `Sweep`. With none, there is one agent and one cell."""
    recipes: dict[str, Recipe]
    earlier: dict[str, Result] = field(default_factory=dict)
    """Runs to go on from."""

    def __post_init__(self) -> None:
        check_room_for_results(*self.recipes.values())

    @classmethod
    def of(
        cls,
        mdp: Any,
        agents: Any,
        horizon: Any,
        seeds: Any,
        key: Any,
        checkpoints: Any = None,
        record: Recorder | None = None,
        logged: Any = None,
        epsilon: Any = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> "Design":
        """From the arguments of `sweep`."""
        if not isinstance(agents, Mapping) or len(set(map(str, agents))) < max(1, len(agents)):
            raise InputError('agents must be a dict with distinct labels, such as {"a": IMEDRL()}.')
        if not is_concrete(mdp, list(agents.values()), epsilon, key := as_key(key), logged):
            raise InputError("This is a loop on the host. Under jit or vmap, use run.")
        stack, names = _read_mdps(mdp)
        axes: dict[str, tuple[Any, ...]] = {"agent": tuple(map(str, agents))}
        axes |= {"mdp": names} if names else {}
        axes |= {} if epsilon is None else {"epsilon": _values(epsilon, "epsilon")}
        if wrong := [x for x in axes.get("epsilon", ()) if not 0 <= x <= 1]:
            raise InputError(f"epsilon is a probability: it must be in [0, 1], not {wrong[0]:g}.")
        numbers = {str(label): numbers_of(agent) for label, agent in agents.items()}
        known = list(dict.fromkeys(name for own in numbers.values() for name in own))
        grid = {
            canonical_name(name, known, "numeric parameter"): _values(values, name)
            for name, values in (parameters or {}).items()
        }
        axes |= {axis_name(name): values for name, values in grid.items()}

        def varies(name: str, own: dict[str, Any]) -> bool:
            """A parameter that is switched off stays so, if some other agent has it on."""
            all_off = all(other.get(name) is None for other in numbers.values())
            return name in own and (all_off or own[name] is not None)

        shared = Recipe(
            mdp=stack,
            agent=None,
            key=key,
            seeds=whole_number(seeds, "seeds"),
            times=recorded_times(horizon, checkpoints),
            epsilon=axes.get("epsilon"),
            record=record,
            logged=as_logged(logged, stack.task),
        )
        recipes = {
            label: replace(
                shared, agent=agent, parameters={x: grid[x] for x in grid if varies(x, own)}
            )
            for (label, own), agent in zip(numbers.items(), agents.values(), strict=True)
        }
        for recipe in recipes.values():
            for name, values in recipe.parameters.items():
                for value in values:
                    check_parameters(with_parameter(recipe.agent, name, value))
        return cls(axes, recipes)

    @classmethod
    def of_one(cls, mdp: Any, agent: Any, *arguments: Any) -> "Design":
        """From the arguments of `simulate`: a sweep of one cell."""
        return replace(cls.of(as_mdp(mdp), {SOLE: agent}, *arguments), axes={})

    @property
    def steps(self) -> int:
        return sum(recipe.steps for recipe in self.recipes.values())

    def assemble(self, runs: dict[str, Result]) -> Result | Sweep:
        return Sweep(self.axes, runs) if self.axes else runs[SOLE]


def _values(values: Any, name: str) -> tuple[float, ...]:
    numbers = np.atleast_1d(as_numbers(values, name))
    if numbers.ndim != 1 or len(numbers) == 0 or len(np.unique(numbers)) < len(numbers):
        raise InputError(f"{name} must be a list of different numbers.")
    return tuple(numbers.tolist())


def _read_mdps(mdps: Any) -> tuple[MDP, tuple[Any, ...]]:
    """One MDP and no labels, or a stack on the host and its labels."""
    if isinstance(mdps, MDP):
        if mdps.initial.ndim > 2:
            raise InputError("A stack of MDPs must have one leading axis: reshape it.")
        if mdps.initial.ndim == 1:
            return mdps, ()
        return jax.device_get(mdps), tuple(range(len(mdps.initial)))
    members = list(mdps.values() if isinstance(mdps, Mapping) else mdps)
    if not members or not all(isinstance(x, MDP) and x.initial.ndim == 1 for x in members):
        raise InputError("Expected an MDP, from make_env or make_mdp, or a list or a dict of them.")
    labels = tuple(map(str, mdps) if isinstance(mdps, Mapping) else range(len(members)))
    kinds = [(jax.tree.structure(x), [y.shape for y in jax.tree.leaves(x)]) for x in members]
    for label, kind in zip(labels, kinds, strict=True):
        if kind != kinds[0]:
            raise InputError(
                f"MDP {label} differs from MDP {labels[0]} in its sizes, reward law or reward "
                "range. Sweep it separately."
            )
    return jax.tree.map(lambda *tables: np.stack(tables), *members), labels
