"""Compiling a kernel with NVRTC, and launching it on an NVIDIA GPU."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imedrl_jax._kernels.cache import cached
from imedrl_jax.common.errors import InputError

_WARP = 32

_WARPS_PER_PROCESSOR = 8
"""So many always fit in its registers."""

_OPTIONS: dict[str, Any] = {"std": "c++17", "ftz": True, "disable_warnings": True}
"""Subnormal numbers count as 0, as they do for XLA on a CPU."""


def library() -> Any:
    try:
        import cuda.core
    except ImportError:
        raise InputError(
            "On a GPU, a fused kernel needs the package cuda-core. Install imedrl_jax with the "
            "extra cuda13 or cuda12."
        ) from None
    return cuda.core


def compiled(text: str, architecture: str, log: Any = None, **options: Any) -> bytes:
    """For a kind of card such as "sm_90". It needs neither a card nor a driver."""
    core = library()
    settings = core.ProgramOptions(arch=architecture, **_OPTIONS, **options)
    return bytes(core.Program(text, "c++", settings).compile("cubin", logs=log).code)


def launcher(text: str, ordinal: int) -> Callable[..., None]:
    core = library()
    device = core.Device(ordinal)  # of this thread
    kernel = _loaded(text, f"sm_{device.arch}")
    warps = _WARPS_PER_PROCESSOR * device.properties.multiprocessor_count

    def launch(context: Any, buffers: Sequence[Any], rows: int) -> None:
        """On XLA's stream. Rows in one warp wait for each other's branches, so they spread out."""
        lanes = min(_WARP, -(-rows // warps))
        shape = core.LaunchConfig(grid=-(-rows // lanes), block=lanes)
        addresses = [x.__cuda_array_interface__["data"][0] for x in buffers]
        device.set_current()
        stream = core.Stream.from_handle(context.stream)
        core.launch(stream, shape, kernel, *addresses, np.int64(rows))

    return launch


@functools.lru_cache(256)
def _loaded(text: str, architecture: str) -> Any:
    from cuda.bindings import nvrtc

    key = text, architecture, str(_OPTIONS), str(nvrtc.nvrtcVersion())
    binary = cached(functools.partial(compiled, text, architecture), *key)
    return library().ObjectCode.from_cubin(binary).get_kernel("kernel")
