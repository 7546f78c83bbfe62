"""Turning a JAX function into one C++ kernel, in which a GPU's thread or a CPU takes each row.

| Step | Module |
|---|---|
| Lower to StableHLO, and read it | `graph` |
| Order a block's operations, and choose which share a loop | `plan` |
| Write a block, with updates in place | `scope`, on `text` and `arrays` |
| Write each kind of operation | `scalars`, and the folder `rules` |
| Place the arrays, and add the entry point | `source` |
| Compile, keep and launch it | `host`, `cuda` and `cache` |
| Call it inside `jit` | `kernel` |
"""

from imedrl_jax._kernels.graph import UntranslatableError
from imedrl_jax._kernels.kernel import Kernel

__all__ = ["Kernel", "UntranslatableError"]
