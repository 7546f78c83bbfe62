"""Enforces the package's annotations, shapes included, while the tests run."""

from beartype import BeartypeConf, beartype

_check = beartype(conf=BeartypeConf(is_pep484_tower=True))


def enforce(function):
    # JAX rebuilds pytrees around placeholders, so their constructors take anything.
    return function if function.__name__ == "__init__" else _check(function)
