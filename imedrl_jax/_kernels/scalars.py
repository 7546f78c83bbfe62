"""Numbers in C++: their types, their literals, and each elementwise operation.

Where C++ leaves a result undefined, as for an overflow or a division by 0, these give XLA's.
"""

import functools

import numpy as np

from imedrl_jax._kernels.graph import Operation, UntranslatableError

_LIBRARY = {
    "abs": "fabs",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "power": "pow",
    "remainder": "fmod",
    "cosine": "cos",
    "sine": "sin",
    "round_nearest_even": "rint",
    "round_nearest_afz": "round",
} | {x: x for x in "atan2 cbrt ceil exp2 floor fma log log2 sqrt tan tanh".split()}  # noqa: SIM905

# By the kinds of operand, as NumPy names them. T is their type, U the unsigned one of that width,
# and W one that C++ does not promote to a signed integer.
_FORMS: dict[str, dict[str, str]] = {
    "add": {"f": "{0} + {1}", "iu": "{W}({0}) + {W}({1})", "b": "{0} | {1}"},
    "subtract": {"f": "{0} - {1}", "iu": "{W}({0}) - {W}({1})"},
    "multiply": {"f": "{0} * {1}", "iu": "{W}({0}) * {W}({1})", "b": "{0} & {1}"},
    "divide": {
        "f": "{0} / {1}",
        "i": "{1} == 0 ? -1 : {1} == -1 ? {T}(0 - {W}({0})) : {0} / {1}",
        "u": "{1} == 0 ? {T}(-1) : {0} / {1}",
    },
    "remainder": {
        "i": "{1} == 0 ? {0} : {1} == -1 ? 0 : {0} % {1}",
        "u": "{1} == 0 ? {0} : {0} % {1}",
    },
    "negate": {"f": "-{0}", "iu": "0 - {W}({0})"},
    "abs": {"i": "{0} < 0 ? 0 - {W}({0}) : {W}({0})"},
    "sign": {"f": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}", "i": "({0} > 0) - ({0} < 0)"},
    "maximum": {"f": "greater<{U}>({0}, {1})", "biu": "{0} > {1} ? {0} : {1}"},
    "minimum": {"f": "-greater<{U}>(-{0}, -{1})", "biu": "{0} < {1} ? {0} : {1}"},
    "clamp": {
        "f": "-greater<{U}>(-greater<{U}>({0}, {1}), -{2})",
        "biu": "{0} > {2} || {1} > {2} ? {2} : {1} < {0} ? {0} : {1}",
    },
    "rsqrt": {"f": "1 / sqrt{f}({0})"},
    "is_finite": {"f": "{0} - {0} == 0"},
    "select": {"b": "{0} ? {1} : {2}"},
    "and": {"biu": "{0} & {1}"},
    "or": {"biu": "{0} | {1}"},
    "xor": {"biu": "{0} ^ {1}"},
    "not": {"b": "!{0}", "iu": "~{0}"},
    "shift_left": {"iu": "{U}({1}) < {bits} ? {W}({0}) << {U}({1}) : 0"},
    "shift_right_logical": {"iu": "{U}({1}) < {bits} ? {U}({0}) >> {U}({1}) : 0"},
    "shift_right_arithmetic": {"iu": "i{bits}({0}) >> ({U}({1}) < {bits} ? {U}({1}) : {bits} - 1)"},
    "count_leading_zeros": {"iu": "leading_zeros({U}({0})) - (64 - {bits})"},
    "popcnt": {"iu": "ones({U}({0}))"},
}

ELEMENTWISE = {*_FORMS, *_LIBRARY, "compare", "convert", "bitcast_convert"}

_COMPARISONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}


def type_of(dtype: np.dtype) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def literal(number: object, dtype: np.dtype) -> str:
    x, name = np.array(number).astype(dtype), type_of(dtype)
    if dtype.kind != "f":
        return f"{name}({int(x)}{'ull' * (abs(int(x)) >= 2**63)})"
    if np.isfinite(x):
        return f"{name}({float(x).hex()})"
    return f"bits<{name}>(u{name[1:]}({x.view(f'u{dtype.itemsize}'):#x}ull))"


def expression(operation: Operation, *operands: str) -> str:
    """One entry of the result, from those of the operands."""
    kind, given, wanted = operation.kind, operation.operands[0].dtype, operation.results[0].dtype
    if kind == "convert":
        return converted(operands[0], given, wanted)
    if kind == "bitcast_convert":
        return f"bits<{type_of(wanted)}>({operands[0]})"
    if kind == "compare":
        if operation.word("compare_type") == "TOTALORDER":
            operands = tuple(f"ordinal<i{8 * given.itemsize}>({x})" for x in operands)
        return f" {_COMPARISONS[operation.word('comparison_direction')]} ".join(operands)
    return arithmetic(kind, given, *operands)


def arithmetic(kind: str, dtype: np.dtype, *operands: str) -> str:
    if dtype.kind == "f" and kind in _LIBRARY:
        return f"{_LIBRARY[kind]}{_words(dtype)['f']}({', '.join(operands)})"
    for kinds, form in _FORMS.get(kind, {}).items():
        if dtype.kind in kinds:
            return form.format(*operands, **_words(dtype))
    raise UntranslatableError(f"the operation {kind} on {dtype}")


def converted(x: str, given: np.dtype, wanted: np.dtype) -> str:
    """A float that is beyond an integer's range gives its end, and NaN gives 0."""
    name = type_of(wanted)
    if given.kind != "f" or wanted.kind in "bf":
        return f"{name}({x})"
    least, most = np.iinfo(wanted).min, np.iinfo(wanted).max
    return (
        f"{x} != {x} ? 0 : {x} <= {literal(float(least), given)} ? {literal(least, wanted)} : "
        f"{x} >= {literal(most + 1.0, given)} ? {literal(most, wanted)} : {name}({x})"
    )


@functools.cache
def _words(dtype: np.dtype) -> dict[str, object]:
    bits = 8 * dtype.itemsize
    types = {"T": type_of(dtype), "U": f"u{bits}", "W": f"u{max(32, bits)}"}
    return {**types, "bits": bits, "f": "f" * (bits == 32)}
