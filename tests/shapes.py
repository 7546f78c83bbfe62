"""Enforces the package's annotations, shapes included, while the tests run."""

from beartype import BeartypeConf, beartype

_check = beartype(conf=BeartypeConf(is_pep484_tower=True))


def enforce(function):
    # JAX rebuilds pytrees around placeholders, so their constructors take anything. Typer asks
    # for one class of context, and passes another.
    exempt = function.__name__ == "__init__" or "context" in function.__annotations__
    return function if exempt else _check(function)
