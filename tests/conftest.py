import gc
import os
import signal
import sys
from pathlib import Path

import jax
import pytest
from jaxtyping import install_import_hook

from tests import shapes

if sys.version_info < (3, 15):  # jaxtyping 0.3's hook cannot import anything on later Pythons
    install_import_hook("imedrl_jax", f"{shapes.__name__}.enforce")
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # for the commands that tests launch
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
jax.config.update("jax_enable_compilation_cache", False)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(autouse=True)
def room_for_compiled_code():
    """Each program keeps memory maps, and at Linux's limit of 65,530 the compiler crashes."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=[False, True], ids=["float32", "float64"])
def double(request):
    """Runs the test in both precisions, and says which."""
    with jax.enable_x64(request.param):
        yield request.param


@pytest.fixture
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sanitized(tmp_path, monkeypatch):
    """Kernels run on the CPU, under AddressSanitizer and UBSan."""
    from imedrl_jax._kernels import host
    from tests.kernels import sanitized_launcher

    monkeypatch.setattr(host, "launcher", sanitized_launcher(tmp_path))
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs the test on the CPU, and on an NVIDIA GPU if there is one."""
    try:
        found = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("needs an NVIDIA GPU")
    with jax.default_device(found):
        yield found
