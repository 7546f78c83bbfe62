"""Agents' parameters: dataclass fields that carry their own description and their own check."""

import math
from collections.abc import Callable, Iterator
from dataclasses import Field, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array

from imedrl_jax.common.errors import InputError, canonical_name, is_concrete, whole_number
from imedrl_jax.common.pytrees import changed, fields_of


class Parameter(NamedTuple):
    name: str
    value: Any
    meaning: str
    check: Callable[[Any, str], object]
    kind: type


def number(
    default: float | None, meaning: str, *, most: float = math.inf, open_ends: bool = False
) -> Any:
    """A number from 0 to `most`, which may be traced. A default of None makes it optional."""

    def check(value: Any, name: str) -> None:
        if value is None and default is None:
            return
        x = np.asarray(value)
        finite = x.ndim == 0 and x.dtype.kind in "iuf" and np.isfinite(x)
        if not (finite and (0 < x < most if open_ends else 0 <= x <= most)):
            low, high = ("above", "below") if open_ends else ("at least", "at most")
            limits = f"{low} 0" + (f" and {high} {most:g}" if most < math.inf else "")
            raise InputError(f"{name} must be a number, {limits}, not {value!r}.")

    return _field(default, meaning, check, float, static=False)


def count(default: int, meaning: str, *, most: int = 2**31 - 1, static: bool = False) -> Any:
    """A whole number, at least 1. It is static if it sets a shape."""
    return _field(
        default, meaning, lambda x, name: whole_number(x, name, most=most), int, static=static
    )


def choice(default: Any, meaning: str, *, among: tuple[Any, ...] = (False, True)) -> Any:
    """One of a few values, each of which gives another program. By default a switch."""

    def check(value: Any, name: str) -> None:
        if value not in among:
            raise InputError(f"{name} must be {' or '.join(map(repr, among))}, not {value!r}.")

    return _field(default, meaning, check, type(default), static=True)


def _field(default: Any, *about: Any, static: bool) -> Any:
    return field(default=default, metadata={"static": static, "about": about})


def _settings_of(agent: Any) -> Iterator[tuple[Field[Any], Any]]:
    """Each field and its value. A part, such as a prior, is followed by its own."""
    for entry in fields_of(agent):
        yield entry, (value := getattr(agent, entry.name))
        yield from _settings_of(value)


def parameters_of(agent: Any) -> Iterator[Parameter]:
    """The agent's declared parameters, with those of its parts."""
    for entry, value in _settings_of(agent):
        if "about" in entry.metadata:
            yield Parameter(entry.name, value, *entry.metadata["about"])


def numbers_of(agent: Any) -> dict[str, Any]:
    """The fields that a sweep can vary, and their values. One that is switched off has None."""
    return {
        entry.name: value
        for entry, value in _settings_of(agent)
        if value is None
        or (isinstance(value, Real | np.ndarray | Array) and type(value) is not bool)
    }


def check_parameters(agent: Any) -> None:
    """Raise `InputError` for a value that makes no sense. Traced values cannot be checked."""
    for parameter in parameters_of(agent):
        if is_concrete(parameter.value):
            parameter.check(parameter.value, parameter.name)


def with_usual_types(agent: Any) -> Any:
    """The agent with 1 for 1.0 or the reverse, as its fields declare, so one program serves."""
    changes = {}
    for entry in fields_of(agent):
        value, kind = getattr(agent, entry.name), entry.metadata.get("about", [entry.type])[-1]
        if fields_of(value):
            changes[entry.name] = with_usual_types(value)
        elif kind in (int, float, bool) and isinstance(value, int | float | np.generic):
            changes[entry.name] = kind(value) if float(value) % 1 == 0 or kind is float else value
    return changed(agent, **changes) if changes else agent


def with_parameter(agent: Any, name: str, value: Any) -> Any:
    """The agent with a new value for a field of its own, or of one of its parts."""
    if not (names := [entry.name for entry, _ in _settings_of(agent)]):
        raise InputError(f"{type(agent).__name__} has no parameters: leave out {name!r}.")
    name, own = canonical_name(name, names, "parameter"), [x.name for x in fields_of(agent)]
    if name in own:
        return changed(agent, **{name: value})
    part = next(x for x in own if name in (y.name for y, _ in _settings_of(getattr(agent, x))))
    return changed(agent, **{part: with_parameter(getattr(agent, part), name, value)})
