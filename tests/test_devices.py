"""Several devices, and several hosts, each in processes of their own."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import chex
import jax
import pytest

import imedrl_jax as ij
from tests.common import launch, with_each_law

pytestmark = [pytest.mark.slow, pytest.mark.versions, pytest.mark.usefixtures("scratch_folder")]

COMMAND = "sweep river-swim-6 --epsilon 0,0.1 --agent imed-rl --seeds 7 --horizon 2000 --x64 --out"


def assert_is_the_plain_sweep(path):
    with jax.enable_x64(True):
        plain = ij.sweep(ij.make_env("river-swim-6"), {"imed-rl": ij.IMEDRL()}, [0, 0.1], 2000, 7)
    stored = ij.load_result(path)
    chex.assert_trees_all_equal(stored.runs, plain.runs)
    assert all(stored.runs["imed-rl"].snapshots)
    chex.assert_trees_all_equal(*(ij.resume(x, 2500).runs for x in (stored, plain)))


def run_on_devices(program, *arguments, **variables):
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "3"} | variables
    program = f"import sys, chex, jax, numpy as np, imedrl_jax as ij\n{program}"
    subprocess.run([sys.executable, "-c", program, *arguments], env=variables, check=True)


def test_several_devices():
    assert launch(f"{COMMAND} out", JAX_NUM_CPU_DEVICES="3").wait(120) == 0
    assert_is_the_plain_sweep("out/sweep.npz")
    program = """
def runs(horizon, **options):
    mdp, agents = ij.make_env("river-swim-6"), {"a": ij.agents.PSRL()}
    return ij.sweep(mdp, agents, [0, 0.1], horizon, 5, checkpoints=[300], **options)
one, part = runs(900, devices=jax.devices()[2:]), runs(300, driver="lockstep")
many = ij.resume(part, 900, checkpoints=[], driver="lockstep")
chex.assert_trees_all_close(one.runs, many.runs, rtol=1e-12)
"""
    run_on_devices(program, JAX_ENABLE_X64="1")


def test_the_fused_driver_on_several_devices():
    program = """
from imedrl_jax._kernels import host
from imedrl_jax.drivers import choice
from tests.common import keys
mdp, agent, rows = ij.envs.random_mdp(5, 3, seed=8), ij.IMEDRL(), []
one = ij.sweep(mdp, {"a": agent}, [0, 0.1], 900, 5, checkpoints=[300], devices=jax.devices()[2:])
part = ij.sweep(mdp, {"a": agent}, [0, 0.1], 300, 5, checkpoints=[], driver="fused")
choice.kind_of, choice.cuda.library = lambda device: "cuda", lambda: None
many = ij.resume(part, 900, checkpoints=[])
chex.assert_trees_all_close(one.runs, many.runs, rtol=1e-12)
assert many.runs["a"].driver == "fused"

# A user's own program, whose 4 runs are padded to 2 on each device.
launcher, mesh = host.launcher, jax.sharding.Mesh(jax.devices(), "runs")
host.launcher = lambda text: lambda *x: (rows.append(x[-1]), launcher(text)(*x))[1]
for driver in "serial", "fused":
    runs = jax.jit(jax.vmap(lambda key: ij.run(mdp, agent, key, 900, driver=driver).counts))
    with jax.set_mesh(mesh):
        assert (runs(keys(4)) == one.runs["a"].counts[:4]).all()
assert rows == [2, 2, 2]
split = jax.device_put(keys(3), jax.NamedSharding(mesh, jax.P("runs")))
assert (runs(split) == one.runs["a"].counts[:3]).all() and rows[3:] == [1, 1, 1]
"""
    root = str(Path(__file__).parents[1])
    run_on_devices(program, JAX_ENABLE_X64="1", JAX_PLATFORMS="cpu", PYTHONPATH=root)


def runs_of(kind):
    """Every agent, or every reward law, on however many devices there are."""
    if kind == "agents":
        mdp = ij.envs.bandit([0.2, 0.6, 0.5])
        pairs = {x: (mdp, ij.make_agent(x)) for x in ij.agents.AGENTS}
    else:
        pairs = {name: (mdp, ij.agents.Random()) for name, mdp in with_each_law([[[1]]]).items()}
    record = (lambda _, step: step) if kind == "laws" else None
    return {name: ij.simulate(*pair, 200, 4, record=record) for name, pair in pairs.items()}


@pytest.mark.parametrize("kind", ["agents", "laws"])
def test_everything_gives_the_same_runs_on_several_devices(kind):
    program = """
from tests.test_devices import runs_of
for name, result in runs_of(sys.argv[1]).items():
    result.save(f"{name}.npz")
"""
    run_on_devices(program, kind, PYTHONPATH=str(Path(__file__).parents[1]))
    for name, result in runs_of(kind).items():
        chex.assert_trees_all_close(ij.load_result(f"{name}.npz"), result, rtol=1e-6)


@pytest.fixture
def start_hosts():
    hosts = []

    def start(commands, set_up=("", ""), devices=(1, 1)):
        with socket.create_server(("127.0.0.1", 0)) as free:
            place = f"--coordinator 127.0.0.1:{free.getsockname()[1]} --hosts 2"
        hosts.extend(
            launch(f"{x} {place} --host {i}", set_up[i], JAX_NUM_CPU_DEVICES=str(devices[i]))
            for i, x in enumerate(commands)
        )
        return hosts[-2:]

    yield start
    for host in hosts:
        host.kill()
        host.wait()


SLOW_HOST = """
import time
work = job.Job._work
job.Job._work = lambda *x: (time.sleep(4), work(*x))
"""


@pytest.mark.parametrize("set_up", [("", SLOW_HOST), (SLOW_HOST, "")], ids=["first", "second"])
def test_hosts_of_unequal_size_and_speed(start_hosts, set_up):
    hosts = start_hosts([f"{COMMAND} out{i}" for i in (0, 1)], set_up, devices=(1, 3))
    assert [host.wait(120) for host in hosts] == [0, 0]
    assert not Path("out1").exists()
    assert_is_the_plain_sweep("out0/sweep.npz")


@pytest.mark.parametrize("mistake", ["--key 1", "--agent imed"])
def test_a_mistake_on_one_host_stops_both(start_hosts, mistake):
    hosts = start_hosts([f"{COMMAND} out", f"{COMMAND} out {mistake}"])
    assert [host.wait(120) for host in hosts] == [2, 2]


@pytest.mark.parametrize("stopped", [(0, 1), (1,)])
def test_hosts_save_as_they_go_and_on_sigterm(start_hosts, stopped):
    """Each host has one worker and so one run, and the file must come to hold both."""
    command = "sweep river-swim-6 --epsilon 0 --agent oracle --seeds 2 --out out --horizon 2e9"
    set_up = ["job._SAVE_SECONDS = 0.3; resources.cores = lambda: 1"] * 2

    def steps():
        path = Path("out/sweep.npz")
        return ij.load_result(path).runs["oracle"].counts.sum((1, 2)) if path.exists() else [0]

    hosts, before = start_hosts([command] * 2, set_up), [0]
    while not all(before) and hosts[0].poll() is None:
        time.sleep(0.1)
        before = steps()
    for number in stopped:
        hosts[number].send_signal(signal.SIGTERM)
    assert {host.wait(60) for host in hosts} <= {2, 143}
    assert ((steps() > before) & (steps() < 2e9)).all()


def test_every_host_gets_the_whole_sweep():
    program = """
import sys, jax, imedrl_jax as ij
address, host = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, host, cluster_detection_method="deactivate", coordinator_bind_address=address
)
jax.config.update("jax_enable_x64", True)
agents = {"imed-rl": ij.IMEDRL()}
part = ij.sweep(ij.make_env("river-swim-6"), agents, [0, 0.1], 900, 7, autosave="part.npz")
ij.resume(part, 2000).save(f"{host}.npz")
"""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    hosts = [subprocess.Popen([sys.executable, "-c", program, address, x]) for x in "01"]
    try:
        assert [host.wait(120) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    with jax.enable_x64(True):
        plain = ij.sweep(ij.make_env("river-swim-6"), {"imed-rl": ij.IMEDRL()}, [0, 0.1], 2000, 7)
    for host in 0, 1:
        assert (ij.load_result(f"{host}.npz").counts == plain.counts).all()


@pytest.mark.skipif(sys.platform != "linux", reason="pins a core")
def test_solving_under_jit_on_one_core():
    """A callback that copies large tables can wait for ever for the thread that it is on."""
    program = """
import os
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
import jax, imedrl_jax as ij
for size in [1000, 2000, 4000] * 20:
    assert jax.jit(ij.solve)(ij.envs.river_swim(size)).gain == 0.875
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)
