"""The error that bad input raises, and the checks that several modules share."""

import contextlib
import difflib
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import jax

T = TypeVar("T")


class InputError(ValueError):
    """Input that the library refuses. The message names the cause and the fix."""


def is_concrete(*trees: Any) -> bool:
    """Whether values can be inspected, which they cannot while JAX traces them."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def at_once_if_concrete(*trees: Any) -> contextlib.AbstractContextManager[Any]:
    """A block whose results can be inspected if its inputs can, even inside a user's `jit`."""
    return jax.ensure_compile_time_eval() if is_concrete(*trees) else contextlib.nullcontext()


def look_up(name: str, choices: Mapping[str, T], kind: str) -> T:
    """The entry for `canonical_name(name)`."""
    return choices[canonical_name(name, choices, kind)]


def plain_name(text: str) -> str:
    """A name without its letter case and separators."""
    return "".join(filter(str.isalnum, str(text).lower()))


def canonical_name(name: str, choices: Collection[str], kind: str) -> str:
    """Find `name`, whatever its letter case and separators, or suggest what was meant."""
    names = {plain_name(choice): choice for choice in choices}
    if plain_name(name) in names:
        return names[plain_name(name)]
    close = difflib.get_close_matches(plain_name(name), names, n=1)
    hint = f" Did you mean {names[close[0]]!r}?" if close else ""
    raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def whole_number(value: Any, name: str, least: int = 1, most: int = 2**31 - 1) -> int:
    """`value` as an int. Floats such as 1e6 pass if they are whole."""
    number = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(number, bool) or not isinstance(number, int | float) or number % 1 != 0:
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    if not least <= (whole := int(number)) <= most:
        raise InputError(f"{name} must be between {least:,} and {most:,}, not {whole:,}.")
    return whole
