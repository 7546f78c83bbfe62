"""Registering dataclasses that can stand in for one another, such as agents or reward laws."""

from dataclasses import fields
from typing import Any, TypeVar

from jax.tree_util import GetAttrKey, register_pytree_with_keys

T = TypeVar("T", bound=type)


def register_variant(cls: T) -> T:
    """`register_dataclass`, except that the class itself is part of the tree's structure.

    Without that, JAX holds two classes with as many fields to be equal, and only their hashes
    keep `jit` from running the program of one for the other. Now and then they do not.
    """
    static = [entry.name for entry in fields(cls) if entry.metadata.get("static")]
    dynamic = [entry.name for entry in fields(cls) if entry.name not in static]
    keys = list(map(GetAttrKey, dynamic))

    def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(node, x) for x in dynamic], (cls, *(getattr(node, x) for x in static))

    def flatten_with_keys(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        children, fixed = flatten(node)
        return list(zip(keys, children, strict=True)), fixed

    def unflatten(fixed: Any, children: Any) -> Any:
        return cls(**dict(zip([*static, *dynamic], [*fixed[1:], *children], strict=True)))

    register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls
