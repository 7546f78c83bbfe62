"""`--resume`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from imedrl_jax.errors import InputError
from imedrl_jax.experiments.grid import Sweep
from imedrl_jax.experiments.resuming import check_same, extended
from imedrl_jax.io.results import load_result
from imedrl_jax.simulation import Result


def continued(path: Path, asked: Any) -> Any:
    """The result or the sweep that `path` holds so far of the one `asked` for, which is blank."""
    if not path.exists():
        return asked
    stored = load_result(path)
    try:
        if type(stored) is not type(asked) or (
            isinstance(asked, Sweep) and stored.axes != asked.axes
        ):
            raise InputError("The stored runs are of another experiment, or have other axes.")
        if isinstance(asked, Result):
            return _extended(stored, asked)
        return replace(asked, runs={x: _extended(stored.runs[x], y) for x, y in asked.runs.items()})
    except InputError as error:
        raise InputError(f"Cannot resume {path}. {error}") from None


def _extended(stored: Result, asked: Result) -> Result:
    if stored.origin and asked.origin:
        check_same(stored.origin.recipe, asked.origin.recipe)
    return extended(stored, asked.times[-1])
