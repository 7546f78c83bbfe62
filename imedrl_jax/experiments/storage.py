"""The file format of results and sweeps. docs/results.md describes it."""

import json
import zlib
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

from imedrl_jax.agents import AGENTS, make_agent
from imedrl_jax.agents.parameters import parameters_of
from imedrl_jax.common.files import PathLike
from imedrl_jax.common.pytrees import is_key, same_kind
from imedrl_jax.experiments.recipe import OwnAgent, Recipe
from imedrl_jax.io.archive import prefixed, under, write_archive
from imedrl_jax.io.mdp_arrays import mdp_arrays, stored_mdp
from imedrl_jax.mdp import Transition

FORMAT_VERSION = 4

FIELDS = "regret", "reward_regret", "counts", "status", "planner_limit_hits"
Tables = dict[str, Any]
"""A row for each run in each of `FIELDS`, in "snapshots", and in each "records/NAME"."""


def is_over_time(name: str) -> bool:
    """Whether that table has a column for each checkpoint."""
    return name in FIELDS[:2] or name.startswith("records/")


def versions() -> dict[str, str]:
    return {package: version(package) for package in ("imedrl_jax", "jax")}


def write(path: PathLike, arrays: Mapping[str, Any], overwrite: bool) -> None:
    heading = {"format_version": FORMAT_VERSION, "versions": json.dumps(versions())}
    write_archive(path, {**heading, **arrays}, overwrite)


def arrays_of(tables: Tables, recipe: Recipe | None = None) -> dict[str, Any]:
    arrays = dict(tables)
    if (snapshots := arrays.pop("snapshots", None)) is not None:
        arrays["snapshots/sizes"] = np.array(list(map(len, snapshots)), int)
        arrays["snapshots/bytes"] = np.frombuffer(b"".join(snapshots), np.uint8)
    if recipe:
        origin = {"edition": recipe.edition, "ran_on": recipe.ran_on}
        arrays["recipe"] = json.dumps(_settings(recipe) | origin)
        arrays |= prefixed("mdp/", mdp_arrays(recipe.mdp))
        arrays |= prefixed("logged/", vars(recipe.logged) if recipe.logged else {})
    return arrays


def stored_tables(arrays: Mapping[str, Any]) -> Tables:
    """The snapshots of formats 2 and 3 are of states that no agent has now, so they are left."""
    tables = {name: arrays[name] for name in arrays if name.startswith("records/")}
    if "snapshots/bytes" in arrays:
        runs = np.split(arrays["snapshots/bytes"], np.cumsum(arrays["snapshots/sizes"]))[:-1]
        tables["snapshots"] = np.array([x.tobytes() for x in runs], object)
    elif "recipe" in arrays:
        tables["snapshots"] = np.full(len(arrays["status"]), b"", object)
    return tables | {name: arrays[name] for name in FIELDS}


def stored_recipe(arrays: Mapping[str, Any]) -> Recipe | None:
    if "recipe" not in arrays:
        return None
    settings, logged = json.loads(str(arrays["recipe"])), under("logged/", arrays)
    agent, (kind, *words) = settings["agent"], settings["key"]
    return Recipe(
        mdp=stored_mdp(under("mdp/", arrays)),
        agent=OwnAgent(**agent) if "checksum" in agent else make_agent(**agent),
        key=jax.random.wrap_key_data(jax.numpy.array(words, np.uint32), impl=kind),
        seeds=settings["seeds"],
        times=arrays["times"],
        epsilon=settings["epsilon"] and tuple(settings["epsilon"]),
        parameters={name: tuple(values) for name, values in settings["parameters"].items()},
        logged=Transition(**logged) if logged else None,
        x64=settings["x64"],
        edition=settings.get("edition", 1),
        ran_on=tuple(map(tuple, settings.get("ran_on", ()))),
    )


def fingerprint(recipe: Recipe) -> dict[str, Any]:
    """Plain values by name, which are equal for recipes that give the same runs."""
    tables = {"MDP": mdp_arrays(recipe.mdp), "logged": recipe.logged}
    return _settings(recipe) | {name: _checksum(x) for name, x in tables.items()}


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


def _checksum(tree: Any) -> int:
    """Of the numbers and the text in a pytree."""
    total = 0
    for leaf in jax.tree.leaves(tree):
        plain = isinstance(leaf, int | float | str | np.ndarray | np.generic | jax.Array)
        if plain and not is_key(leaf):
            total = zlib.crc32(np.ascontiguousarray(leaf).data, total)
    return total
