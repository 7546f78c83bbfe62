"""`imedrl analyze`."""

import json
import math
from typing import Any

import numpy as np

from imedrl_jax.bounds import analyze
from imedrl_jax.cli.console import print_table
from imedrl_jax.cli.environment import Environment
from imedrl_jax.common.errors import InputError

_PAIRS_SHOWN = 10


def describe(environment: Environment, as_json: bool) -> None:
    mdp, found = environment.mdp, analyze(environment.mdp)
    facts: dict[str, Any] = {"states": mdp.num_states, "actions": mdp.num_actions}
    bounds, notes = {}, []
    for name in (
        *("ergodic", "communicating", "weakly_communicating", "deterministic"),
        *("gain", "bias_span", "diameter", "least_gap"),
    ):
        try:
            facts[name] = getattr(found, name)
        except InputError as error:
            notes.append(str(error))
    for name, compute in environment.bounds.items():
        try:
            bounds[name] = compute()
        except InputError as error:
            notes.append(f"No bound by {name}. {error}")
    if not environment.bounds:
        notes.append(environment.why_no_bound)

    if as_json:
        listed = {
            name: vars(bound) | {"constant": bound.constant} for name, bound in bounds.items()
        }
        everything = {"gaps": found.gaps, "lower_bounds": listed, "notes": notes}
        print(json.dumps(_plain({"env": environment.title} | facts | everything)))
        return
    rows = [(name.replace("_", " "), _show(value)) for name, value in facts.items()]
    print_table(environment.title, ["property", "value"], rows)
    if bounds:
        rows = [(name, _show_bound(bound)) for name, bound in bounds.items()]
        print_table("Regret is at least C·log T", ["bound", "C"], rows)
        name, first = next(iter(bounds.items()))
        rates = np.asarray(first.rates)
        pairs = sorted(map(tuple, np.argwhere(rates > 0)), key=lambda pair: -rates[pair])
        table = [
            [*map(str, x), _show(found.gaps[x]), _show(rates[x])] for x in pairs[:_PAIRS_SHOWN]
        ]
        header = ["state", "action", "gap", "visits per log T"]
        print_table(
            f"{len(table)} of {len(pairs)} pairs to explore, by the first", header, table, labels=0
        )
    print(*notes, sep="\n")


def _show(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "depends on the state" if math.isnan(value) else f"{value:.6g}"


def _show_bound(bound: Any) -> str:
    ends = dict.fromkeys(map(_show, (bound.constant, getattr(bound, "upper", bound.constant))))
    return " to ".join(ends) + (f" ({bound.method})" if hasattr(bound, "method") else "")


def _plain(value: Any) -> Any:
    """Strict JSON, in which null stands for an infinite or undefined number."""
    if isinstance(value, dict):
        return {name: _plain(x) for name, x in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
