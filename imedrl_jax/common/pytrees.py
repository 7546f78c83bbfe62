"""Pytrees that stand in for one another, such as agents, priors and reward laws."""

import copy
import threading
from dataclasses import Field, dataclass, field, fields, is_dataclass
from types import FunctionType
from typing import Any, ClassVar, Generic, TypeVar, dataclass_transform

import jax
import numpy as np
from jax.tree_util import GetAttrKey, register_dataclass, register_pytree_with_keys

T = TypeVar("T")

_completing = threading.RLock()


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
class Module:
    """A frozen dataclass and a pytree, and so is every subclass, with or without decorators.

    A field is static if its metadata says so, or if it is an `int`, a `bool` or a `str`. A subclass
    may give an inherited field another default, or replace it with a method or a property.
    """

    # A class is completed when it is first used, since decorators come after `__init_subclass__`
    # and JAX registers a class only once. That is also why this is not `equinox.Module`.
    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for base in cls.__bases__:
            _complete(base)
        _declare_overridden_fields(cls)
        if cls.__module__.startswith("imedrl_jax."):
            _complete(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        _complete(cls)
        return super().__new__(cls)


def is_static(entry: Field[Any]) -> bool:
    plain = entry.type in (int, bool, str, "int", "bool", "str")
    return entry.metadata.get("static", plain or isinstance(entry.default, FunctionType))


def fields_of(node: Any) -> tuple[Field[Any], ...]:
    """Those of an instance of a dataclass. Anything else has none."""
    return fields(node) if is_dataclass(node) and not isinstance(node, type) else ()


def changed(node: T, **values: Any) -> T:
    """`dataclasses.replace`, also for a class with an `__init__` of its own."""
    if not _has_own_init(type(node)):
        kept = {x.name: getattr(node, x.name) for x in fields_of(node) if x.init}
        return type(node)(**kept | values)
    vars(node := copy.copy(node)).update(values)
    return node


def same_kind(first: Any, second: Any) -> bool:
    """Whether two pytrees differ at most in their leaves."""
    return len({jax.tree.structure(first), jax.tree.structure(second)}) == 1


def nearly_same(first: Any, second: Any) -> bool:
    """Whether they differ at most by the rounding of their leaves."""
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return same_kind(first, second) and all(
        x.shape == y.shape and np.allclose(x, y, 1e-6, 0) for x, y in pairs
    )


def inherits(node: Any, owner: type, *names: str) -> bool:
    """Whether these methods of `node` are still those of `owner`."""
    return all(getattr(type(node), name) is getattr(owner, name) for name in names)


def definer(cls: type, name: str) -> type:
    return next(x for x in cls.__mro__ if name in vars(x))


def _has_own_init(cls: type) -> bool:
    return (owner := definer(cls, "__init__")) is not object and not _is_dataclass_itself(owner)


def _is_dataclass_itself(cls: type) -> bool:
    return "__dataclass_fields__" in vars(cls)


def _declare_overridden_fields(cls: type) -> None:
    """Otherwise the inherited field would hide the subclass's attribute."""
    for entry in fields(cls) if is_dataclass(cls) else ():
        owner = next((x for x in cls.__mro__ if entry.name in vars(x)), None)
        if owner is None or _is_dataclass_itself(owner):
            continue
        if _has_own_init(cls):
            raise TypeError(f"{cls.__name__} overrides {entry.name}: declare fields, not __init__.")
        value, kind = vars(owner)[entry.name], cls.__annotations__.get(entry.name)
        if kind is None and hasattr(type(value), "__get__"):
            kind = ClassVar
        elif not isinstance(value, Field):
            metadata = {"static": is_static(entry), **entry.metadata}
            setattr(cls, entry.name, field(default=value, metadata=metadata, kw_only=entry.kw_only))
        cls.__annotations__ = {**cls.__annotations__, entry.name: kind or entry.type}


def _complete(cls: Any) -> None:
    with _completing:
        if cls is Module or not issubclass(cls, Module) or "_is_complete" in vars(cls):
            return
        root = Module in cls.__bases__ and not cls.__annotations__  # it leaves all styles open
        undecorated = not (root or _has_own_init(cls) or _is_dataclass_itself(cls))
        if undecorated:
            dataclass(frozen=True, kw_only=True)(cls)
        for entry in fields(cls) if is_dataclass(cls) else ():
            if isinstance(entry.default, FunctionType) and _is_dataclass_itself(cls):
                setattr(cls, entry.name, staticmethod(entry.default))  # for `super()`
        try:
            _register(cls)
        except ValueError:  # one of JAX's decorators came first
            if undecorated and cls.__annotations__:
                raise TypeError(f"{cls.__name__} needs no decorator: remove JAX's.") from None
        cls._is_complete = True


def _register(cls: type) -> None:
    """With the class in the tree's structure. JAX's own decorator leaves it out (see `Held`)."""
    static = {x.name for x in fields(cls) if is_static(x)} if is_dataclass(cls) else set()

    def flatten(node: Any) -> tuple[list[Any], Any]:
        names = tuple(name for name in vars(node) if name not in static)
        fixed = tuple(item for item in vars(node).items() if item[0] in static)
        return [vars(node)[name] for name in names], (cls, names, fixed)

    def flatten_with_keys(node: Any) -> tuple[list[Any], Any]:
        children, rest = flatten(node)
        return list(zip(map(GetAttrKey, rest[1]), children, strict=True)), rest

    def unflatten(rest: Any, children: Any) -> Any:
        node: Any = object.__new__(cls)
        vars(node).update(zip(rest[1], children, strict=True), **dict(rest[2]))
        return node

    register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


@dataclass(frozen=True, eq=False)
class _Object:
    """Equal only to itself, so that no program is reused for an object that may have changed."""

    value: Any


@register_dataclass
@dataclass(frozen=True)
class Held(Generic[T]):
    """A user's object, pytree or not, as an argument of a compiled function.

    It notes the class of each node. JAX holds two registered dataclasses with as many fields to be
    equal, and now and then runs the program of one for the other.
    """

    arrays: list[Any]
    rest: tuple[Any, ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, tree: T) -> "Held[T]":
        nodes: list[Any] = []
        leaves, structure = jax.tree.flatten(tree, lambda node: bool(nodes.append(node)))  # type: ignore[func-returns-value]
        others = tuple(
            x if isinstance(x, bool | str | FunctionType) else None if _is_array(x) else _Object(x)
            for x in leaves
        )
        arrays = [x if other is None else None for x, other in zip(leaves, others, strict=True)]
        return cls(arrays, (structure, others, tuple(type(x) for x in nodes if is_dataclass(x))))

    @property
    def value(self) -> T:
        structure, others, _ = self.rest
        return structure.unflatten(
            x if other is None else other.value if isinstance(other, _Object) else other
            for x, other in zip(self.arrays, others, strict=True)
        )


def is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float)
