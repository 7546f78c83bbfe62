"""`sweep`: agents, their parameters, MDPs and mixtures, in every combination."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import jax
import numpy as np

from imedrl_jax.agents.parameters import numeric_fields
from imedrl_jax.errors import InputError, canonical_name, is_concrete, whole_number
from imedrl_jax.experiments.grid import Sweep, axis_name
from imedrl_jax.experiments.hosts import together
from imedrl_jax.io.recipes import fingerprint
from imedrl_jax.mdp import MDP
from imedrl_jax.simulation.arguments import as_key, as_staged, recorded_times
from imedrl_jax.simulation.job import Options, prepare
from imedrl_jax.simulation.recipe import Recipe
from imedrl_jax.simulation.resources import check_room_for_results
from imedrl_jax.simulation.result import Result
from imedrl_jax.simulation.saving import autosaving
from imedrl_jax.tables import as_numbers


def sweep(
    mdp: MDP | Sequence[MDP] | Mapping[str, MDP],
    agents: Mapping[str, Any],
    epsilon: Any = None,
    horizon: float = 5000,
    seeds: float = 256,
    key: Any = 0,
    *,
    parameters: Mapping[str, Any] | None = None,
    checkpoints: Any = None,
    autosave: str | os.PathLike[str] | None = None,
    resumable: bool = True,
    progress: Callable[[int], object] | None = None,
    driver: Literal["serial", "lockstep"] | None = None,
    devices: Sequence[Any] | None = None,
) -> Sweep:
    """`simulate` in every cell of a grid, with one compilation for each agent.

    Regret is measured against each cell's own optimum. All cells share `key`, so any two are
    paired. After `jax.distributed.initialize`, every process must make the same call, and each
    gets the whole result. The other arguments are those of `simulate`.

    Args:
        mdp: One MDP, or several of one shape: a list, a dict by label, or a stacked pytree.
        agents: Agents by label.
        epsilon: Values for `mix`.
        parameters: Values by the name of a numeric parameter, for every agent that has it.

    >>> import imedrl_jax as ij
    >>> mdp = ij.make_env("river-swim-6")
    >>> found = sweep(mdp, {"IMED-RL": ij.IMEDRL()}, [0, 0.01], horizon=500, seeds=4)
    >>> found.axes, found.sel(epsilon=0.01).counts.shape
    ({'agent': ('IMED-RL',), 'epsilon': (0.0, 0.01)}, (4, 6, 2))
    """
    with together() as team, autosaving(autosave if team.leads else None) as save:
        blank = unstarted_sweep(mdp, agents, epsilon, horizon, seeds, key, parameters, checkpoints)
        how: Any = {"driver": driver, "devices": devices, "resumable": resumable}
        return complete_sweep(blank, Options(progress=progress, save=save, team=team, **how))


def unstarted_sweep(
    mdp: Any,
    agents: Any,
    epsilon: Any,
    horizon: Any,
    seeds: Any,
    key: Any,
    parameters: Mapping[str, Any] | None = None,
    checkpoints: Any = None,
) -> Sweep:
    """The sweep that `sweep` completes, from its arguments."""
    if not isinstance(agents, Mapping) or not agents or len(set(map(str, agents))) < len(agents):
        raise InputError('agents must be a dict with distinct labels, such as {"a": IMEDRL()}.')
    if not is_concrete(mdp, list(agents.values()), epsilon, key):
        raise InputError("sweep is a loop on the host. Under jit or vmap, use run.")
    stack, names = _read_mdps(mdp)
    axes: dict[str, tuple[Any, ...]] = {"agent": tuple(map(str, agents))}
    axes |= {"mdp": names} if names else {}
    axes |= {} if epsilon is None else {"epsilon": _values(epsilon, "epsilon")}
    if wrong := [x for x in axes.get("epsilon", ()) if not 0 <= x <= 1]:
        raise InputError(f"epsilon is a probability: it must be in [0, 1], not {wrong[0]:g}.")
    known = list(dict.fromkeys(name for x in agents.values() for name in numeric_fields(x)))
    grid = {
        canonical_name(name, known, "numeric parameter"): _values(values, name)
        for name, values in (parameters or {}).items()
    }
    axes |= {axis_name(name): values for name, values in grid.items()}

    shared = {
        "key": as_key(key),
        "seeds": whole_number(seeds, "seeds"),
        "epsilon": axes.get("epsilon"),
    }
    recipes = {
        str(label): Recipe(
            mdp=stack,
            agent=agent,
            parameters={name: x for name, x in grid.items() if name in numeric_fields(agent)},
            **shared,  # type: ignore[arg-type]
        )
        for label, agent in agents.items()
    }
    times = recorded_times(horizon, checkpoints)
    check_room_for_results(list(recipes.values()), len(times))
    for recipe in recipes.values():
        for cell in map(recipe.cell, range(int(np.prod(recipe.shape[2:])))):
            as_staged(cell.first_agent(), cell.mdp.task)
    return Sweep(axes, {label: Result.blank(recipe, times) for label, recipe in recipes.items()})


def complete_sweep(found: Sweep, options: Options) -> Sweep:
    """Take every run to the horizon. `options.save` is given the whole sweep."""
    if options.team.size > 1:
        options.team.agree(_settings_of(found))
    runs, save, progress, done = dict(found.runs), options.save, options.progress, 0
    jobs = {}
    for label, result in found.runs.items():

        def save_all(result: Result, label: str = label) -> None:
            if save:
                save(replace(found, runs=runs | {label: result}))

        def report(steps: int, before: int = done) -> None:
            if progress:
                progress(before + steps)

        jobs[label] = prepare(result, replace(options, save=save and save_all, progress=report))
        done += len(result.status) * int(result.times[-1])
    # No work starts until every agent is known to fit every cell.
    for label, job in jobs.items():
        runs[label] = job()
    return replace(found, runs=runs)


def _settings_of(found: Sweep) -> bytes:
    """What hosts must have in common, for their runs to make one sweep."""
    recipes = [fingerprint(x.origin.recipe) for x in found.runs.values() if x.origin]
    text = json.dumps([found.axes, found.times.tolist(), recipes])
    return b"".join([text.encode(), *(x.status.tobytes() for x in found.runs.values())])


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
