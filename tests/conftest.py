import gc
import os
import shutil
import signal
import sys
from pathlib import Path

import jax
import pytest
from jaxtyping import install_import_hook

from tests import shapes

if sys.version_info < (3, 15):  # jaxtyping 0.3's hook cannot import anything on later Pythons
    # The translator has no shapes to check, and checks of its types would take most of its time.
    folders = (Path(__file__).parents[1] / "imedrl_jax").glob("*/__init__.py")
    checked = [f"imedrl_jax.{x.parent.name}" for x in folders if x.parent.name != "_kernels"]
    install_import_hook(checked, f"{shapes.__name__}.enforce")
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # for the commands that tests launch
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the workers share a GPU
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
def gpu():
    try:
        return jax.devices("cuda")[0]
    except RuntimeError:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def cpu():
    """For a fused kernel."""
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    return jax.devices("cpu")[0]


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs the test on the CPU, and on an NVIDIA GPU if there is one."""
    with jax.default_device(found := request.getfixturevalue(request.param)):
        yield found


@pytest.fixture
def as_if_on_a_gpu(cpu, monkeypatch):
    """Drivers are chosen, and work is divided, as for an NVIDIA GPU. It all runs on the CPU."""
    monkeypatch.setattr("imedrl_jax.drivers.choice.kind_of", lambda device: "cuda")
    monkeypatch.setattr("imedrl_jax._kernels.cuda.library", lambda: None)
    jax.clear_caches()
    with jax.default_device(cpu):
        yield
    jax.clear_caches()
