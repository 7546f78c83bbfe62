"""MDPs, agents and recipes as plain arrays and JSON."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import jax
import numpy as np

from imedrl_jax import rewards
from imedrl_jax.agents import AGENTS, make_agent
from imedrl_jax.agents.parameters import parameters_of
from imedrl_jax.errors import InputError
from imedrl_jax.io.archive import prefixed, under
from imedrl_jax.mdp import MDP
from imedrl_jax.pytrees import register_variant
from imedrl_jax.simulation.recipe import Recipe


@register_variant
@dataclass(frozen=True, kw_only=True)
class OwnLaw(rewards.Constant):
    """What a file keeps of a user's reward law: its means."""

    def sample(self, pair: Any, noise: Any) -> Any:
        raise InputError("A file cannot hold your own reward law, so these runs cannot go on.")

    def atoms(self) -> Any:
        raise InputError("A file cannot hold your own reward law.")


_LAWS = {name: getattr(rewards, name) for name in rewards.__all__} | {"OwnLaw": OwnLaw}


class OwnAgent(NamedTuple):
    """What a file keeps of a user's agent: enough to notice when another is put in its place."""

    kind: str
    checksum: int


def mdp_arrays(mdp: MDP, whole: bool = False) -> dict[str, Any]:
    """Unless it must be kept `whole`, a user's own reward law is reduced to its means."""
    law: Any = mdp.rewards
    if type(law) not in _LAWS.values():
        if whole:
            raise InputError(f"A file cannot hold {type(law).__name__}: use a law from ij.rewards.")
        law = OwnLaw(value=law.mean)
    tables = {name: getattr(mdp, name) for name in ("transitions", "initial", "available")}
    tables |= prefixed("rewards/", {x.name: getattr(law, x.name) for x in fields(law)})
    tables |= {"reward_law": type(law).__name__, "reward_range": mdp.reward_range}
    return {name: np.asarray(table) for name, table in tables.items()}


def stored_law(arrays: Mapping[str, Any]) -> rewards.RewardLaw:
    return _LAWS[str(arrays["reward_law"])](**under("rewards/", arrays))


def recipe_arrays(recipe: Recipe) -> dict[str, Any]:
    settings = {"recipe": json.dumps(_settings(recipe) | {"edition": recipe.edition})}
    return settings | prefixed("mdp/", mdp_arrays(recipe.mdp))


def stored_recipe(arrays: Mapping[str, Any]) -> Recipe:
    tables, settings = under("mdp/", arrays), json.loads(str(arrays["recipe"]))
    low, high = tables["reward_range"].tolist()
    parts = {name: tables[name] for name in ("transitions", "initial", "available")}
    agent, (kind, *words) = settings["agent"], settings["key"]
    return Recipe(
        mdp=MDP(**parts, rewards=stored_law(tables), reward_range=(low, high)),
        agent=OwnAgent(**agent) if "checksum" in agent else make_agent(**agent),
        key=jax.random.wrap_key_data(jax.numpy.array(words, np.uint32), impl=kind),
        seeds=settings["seeds"],
        epsilon=settings["epsilon"] and tuple(settings["epsilon"]),
        parameters={name: tuple(values) for name, values in settings["parameters"].items()},
        x64=settings["x64"],
        edition=settings.get("edition", 1),
    )


def fingerprint(recipe: Recipe) -> dict[str, Any]:
    """Plain values by name, which are equal for recipes that give the same runs."""
    return _settings(recipe) | {"MDP": _checksum(mdp_arrays(recipe.mdp))}


def _settings(recipe: Recipe) -> dict[str, Any]:
    key = recipe.key
    return {
        "x64": recipe.x64,
        "agent": _describe(recipe.agent),
        "key": [str(jax.random.key_impl(key)), *np.asarray(jax.random.key_data(key)).tolist()],
        "seeds": recipe.seeds,
        "epsilon": recipe.epsilon,
        "parameters": recipe.parameters,
    }


def _describe(agent: Any) -> dict[str, Any]:
    """The arguments of `make_agent` if they give this agent, and otherwise an `OwnAgent`."""
    if isinstance(agent, OwnAgent):
        return agent._asdict()
    for name, kind in AGENTS.items():
        if type(agent) is kind:
            values = {x.name: np.asarray(x.value).item() for x in parameters_of(agent)}
            if same_kind(make_agent(name, **values), agent):
                return {"name": name} | values
    return OwnAgent(
        type(agent).__qualname__, _checksum(getattr(agent, "__dict__", agent))
    )._asdict()


def same_kind(first: Any, second: Any) -> bool:
    """Whether two pytrees differ at most in their leaves."""
    return len({jax.tree.structure(first), jax.tree.structure(second)}) == 1


def nearly_same(first: Any, second: Any) -> bool:
    """Whether they differ at most by the rounding of their leaves."""
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return same_kind(first, second) and all(
        x.shape == y.shape and np.allclose(x, y, 1e-6, 0) for x, y in pairs
    )


def _checksum(tree: Any) -> int:
    """Of the numbers and the text in a pytree."""
    total = 0
    for leaf in jax.tree.leaves(tree):
        plain = isinstance(leaf, int | float | str | np.ndarray | np.generic | jax.Array)
        if plain and not jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key):
            total = zlib.crc32(np.ascontiguousarray(leaf).data, total)
    return total
