"""Limits are checked before memory is taken, and follow a container's quota."""

import inspect
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.lib import format as npy

import imedrl_jax as ij
from imedrl_jax.common import machine
from imedrl_jax.experiments import resources
from imedrl_jax.experiments.cells import Cells
from imedrl_jax.experiments.design import SOLE, Design
from imedrl_jax.io import mdp_files
from tests.common import Fixed

pytestmark = pytest.mark.usefixtures("scratch_folder")


def assert_refused_in_little_memory(message, attempt, most=50e6):
    tracemalloc.start()
    try:
        with pytest.raises(ij.InputError, match=message):
            attempt()
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


def write_zeros(name, shape, size):
    """An archive with one array of bytes, which declares a shape and holds `size` of them."""
    with (
        zipfile.ZipFile("big.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(f"{name}.npy", "w") as file,
    ):
        npy.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for _ in range(size // 16_000):
            file.write(bytes(16_000))


@pytest.mark.parametrize(
    ("load", "name"), [(ij.load_mdp, "P"), (ij.load_result, "mdp/transitions")]
)
def test_archives_that_declare_too_much(load, name):
    write_zeros(name, (3000, 10**6, 3000), 0)
    assert_refused_in_little_memory("header declares", lambda: load("big.npz"))
    write_zeros(name, (16_000, 1, 16_000), 16_000**2)
    assert_refused_in_little_memory("16,000 states", lambda: load("big.npz"))


@pytest.mark.parametrize("end", [10**9, 10**30])
def test_too_many_checkpoints(end):
    mdp, times = ij.envs.bandit([0.5]), range(1, end)
    assert_refused_in_little_memory(
        "checkpoints are too many", lambda: ij.simulate(mdp, Fixed(0), 1e9, checkpoints=times)
    )


def test_an_edge_list_with_too_many_rewards_on_one_pair():
    rows = [f"{s},{s},{s},1,0" for s in range(1, 500)] + [f"0,0,0,1e-4,{r}" for r in range(10_000)]
    Path("mdp.csv").write_text("\n".join(["s,a,s',p,r", *rows]))
    most = mdp_files.MAX_TEXT_BYTES + 50e6  # reading reserves that limit, and leaves it untouched
    assert_refused_in_little_memory("distinct rewards", lambda: ij.load_mdp("mdp.csv"), most)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            "0::/job/step",
            {"job/memory.max": "1000000", "job/step/memory.max": "max", "cpu.max": "50000 100000"},
        ),
        (
            "4:memory:/docker/elsewhere\n2:cpu,cpuacct:/",
            {
                "memory/memory.limit_in_bytes": "1000000",
                "cpu/cpu.cfs_quota_us": "9",
                "cpu/cpu.cfs_period_us": "9",
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_a_containers_quota(groups, files, monkeypatch):
    for name, text in {"own": groups, **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_OWN_GROUPS", Path("own"))
    monkeypatch.setattr(machine, "_GROUPS", Path())
    monkeypatch.setattr(machine, "_quotas", inspect.unwrap(machine._quotas))
    assert (machine.memory(), machine.cores()) == (800_000, 1)
    with pytest.raises(ij.InputError, match="The results would need"):
        ij.simulate(ij.envs.bandit([0.5]), Fixed(0), 1000, 1000)
    with pytest.raises(ij.InputError, match="Tables for 200 states"):
        ij.envs.river_swim(200)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_limit_on_the_address_space():
    program = """
import resource, psutil
from imedrl_jax.common import machine
from imedrl_jax.io import mdp_files
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, -1))
print(machine.memory())
"""
    assert 7e7 < float(subprocess.check_output([sys.executable, "-c", program])) <= 8e7


def test_a_group_on_a_large_device_fits_the_host(monkeypatch):
    class Large:
        def memory_stats(self):
            return {"bytes_limit": 1e12}

    recipe = Design.of_one(ij.envs.river_swim(100), ij.IMEDRL(), 10, 10_000, 0).recipes[SOLE]
    setup = Cells(recipe).setup(0)
    shapes = jax.eval_shape(setup.start, recipe.key)
    monkeypatch.setattr(resources, "memory", lambda: 1e9)
    _, _, group, _ = resources.divide(recipe, setup, shapes, 10_000, [Large()], True, False, 1, 0)
    state = sum(np.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(shapes))
    assert 1e8 < 2 * group * state < 1e9
