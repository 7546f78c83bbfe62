"""Agents' parameters: dataclass fields that carry their own description and their own check."""

import math
from collections.abc import Callable, Iterator
from dataclasses import field, fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from imedrl_jax.errors import InputError, canonical_name, is_concrete, whole_number


class Parameter(NamedTuple):
    name: str
    value: Any
    meaning: str
    check: Callable[[Any, str], object]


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

    return _field(default, meaning, check, static=False)


def count(default: int, meaning: str, *, most: int = 2**31 - 1, static: bool = False) -> Any:
    """A whole number, at least 1. It is static if it sets a shape."""
    return _field(default, meaning, lambda x, name: whole_number(x, name, most=most), static)


def choice(default: Any, meaning: str, *, among: tuple[Any, ...] = (False, True)) -> Any:
    """One of a few values, each of which gives another program. By default a switch."""

    def check(value: Any, name: str) -> None:
        if value not in among:
            raise InputError(f"{name} must be {' or '.join(map(repr, among))}, not {value!r}.")

    return _field(default, meaning, check, static=True)


def _field(default: Any, meaning: str, check: Callable[[Any, str], object], static: bool) -> Any:
    return field(default=default, metadata={"static": static, "about": (meaning, check)})


def parameters_of(agent: Any) -> Iterator[Parameter]:
    """The agent's parameters, with those of its parts, such as a prior."""
    for entry in fields(agent) if is_dataclass(agent) else ():
        value = getattr(agent, entry.name)
        if "about" in entry.metadata:
            yield Parameter(entry.name, value, *entry.metadata["about"])
        else:
            yield from parameters_of(value)


def numeric_fields(agent: Any) -> Iterator[str]:
    """The names of the numbers that `with_parameter` can set without changing the program."""
    for entry in fields(agent) if is_dataclass(agent) else ():
        value = getattr(agent, entry.name)
        if is_dataclass(value):
            yield from numeric_fields(value)
        elif not entry.metadata.get("static") and not isinstance(value, bool | str):
            yield entry.name


def check_parameters(agent: Any) -> None:
    """Raise `InputError` for a value that makes no sense. Traced values cannot be checked."""
    for name, value, _, check in parameters_of(agent):
        if is_concrete(value):
            check(value, name)


def with_usual_types(agent: Any) -> Any:
    """The agent with 1 for 1.0 or the reverse, as its defaults have them, so one program serves."""
    changes = {}
    for entry in fields(agent) if is_dataclass(agent) else ():
        value = getattr(agent, entry.name)
        if is_dataclass(value):
            changes[entry.name] = with_usual_types(value)
        elif "about" in entry.metadata and value is not None and is_concrete(value):
            kind: Any = float if entry.default is None else type(entry.default)
            changes[entry.name] = kind(value)
    return replace(agent, **changes) if changes else agent


def with_parameter(agent: Any, name: str, value: Any) -> Any:
    """The agent with a new value for a field of its own, or for a parameter of one of its parts."""
    own = [entry.name for entry in fields(agent)]
    parts = {inner.name: part for part in own for inner in parameters_of(getattr(agent, part))}
    if not own:
        raise InputError(f"{type(agent).__name__} has no parameters: leave out {name!r}.")
    name = canonical_name(name, [*own, *parts], "parameter")
    if name not in own:
        name, value = parts[name], with_parameter(getattr(agent, parts[name]), name, value)
    return replace(agent, **{name: value})
