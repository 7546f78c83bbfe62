"""How to write each of StableHLO's operations."""

from imedrl_jax._kernels.rules import algebra, control, indexing, reductions, views
from imedrl_jax._kernels.scalars import ELEMENTWISE
from imedrl_jax._kernels.scope import Rule

RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE, views.elementwise),
    "bitcast_convert": views.bitcast,
    "broadcast_in_dim": views.broadcast,
    "case": control.branch,
    "cholesky": algebra.cholesky,
    "concatenate": views.concatenate,
    "constant": views.constant,
    "convolution": algebra.convolution,
    "dot_general": algebra.dot,
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    "gather": indexing.gather,
    "iota": views.iota,
    "pad": views.pad,
    "reduce": reductions.reduce,
    "reduce_window": reductions.reduce_window,
    "reshape": views.reshape,
    "reverse": views.reverse,
    "scatter": indexing.scatter,
    "slice": views.strided_slice,
    "sort": reductions.sort,
    "transpose": views.transpose,
    "triangular_solve": algebra.triangular_solve,
    "while": control.loop,
}
