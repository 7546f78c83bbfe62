"""Time IMED-RL here and in its authors' package, side by side. Needs Linux, to pin cores.

pip install --no-deps statisticalrl-learners==2.2507 six
python scripts/benchmark.py
"""

import importlib.util
import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

import imedrl_jax as ij

SHORT, LONG = 5000, 1_000_000
PEER_WINDOW = range(10_000, 20_000)
"""The peer's cost over these steps stands for its cost at the long horizon."""

CORES = sorted(os.sched_getaffinity(0))


def peer_seconds_per_step(env: str, horizon: int, seed: int) -> np.ndarray:
    """The time in the peer's `play` and `update` at each step. The environment is not counted."""
    vars(np)["infty"] = np.inf  # the peer was written for NumPy 1
    from statisticalrl_learners.MDPs_discrete.IMED_RL import IMEDRL

    mdp, key, rng = ij.make_env(env), jax.random.key(seed), np.random.default_rng(seed)
    cumulative, means = np.cumsum(np.asarray(mdp.transitions), -1), np.asarray(mdp.mean_rewards)
    # Calls into JAX would evict the peer's data from the cache, so only random rewards make one.
    is_random = np.not_equal(*jax.device_get(mdp.rewards).support())
    random_reward = jax.jit(lambda t, s, a: mdp.step(jax.random.fold_in(key, t), s, a)[1])
    agent, state = IMEDRL(mdp.num_states, mdp.num_actions), int(mdp.reset(key))
    np.random.seed(seed)  # noqa: NPY002
    agent.reset(state)
    seconds = np.zeros(horizon)
    for t in range(horizon):
        began = time.perf_counter()
        action = int(agent.play(state))
        seconds[t] = time.perf_counter() - began
        pair = state, action
        next_state = int(cumulative[pair].searchsorted(rng.random() * cumulative[pair][-1]))
        reward = float(random_reward(t, *pair) if is_random[pair] else means[pair])
        began = time.perf_counter()
        agent.update(state, action, reward, next_state)
        seconds[t] += time.perf_counter() - began
        state = next_state
    return seconds


def our_seconds_per_step(env: str, horizon: int, seeds: int) -> float:
    """The median of three calls of `simulate`, after one that compiles."""
    mdp, agent = ij.make_env(env), ij.IMEDRL()
    ij.simulate(mdp, agent, 10, seeds)
    seconds = []
    for key in range(3):
        began = time.perf_counter()
        ij.simulate(mdp, agent, horizon, seeds, key)
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds)) / (horizon * seeds)


def compare(env: str) -> tuple[float, float, float, float]:
    """Seconds per step: the peer's and ours at the short horizon, then at the long one."""
    first = peer_seconds_per_step(env, PEER_WINDOW.stop, seed=0)
    short = np.mean([first[:SHORT], peer_seconds_per_step(env, SHORT, seed=1)])
    ours = our_seconds_per_step(env, SHORT, 64), our_seconds_per_step(env, LONG, 4)
    return float(short), ours[0], float(first[PEER_WINDOW].mean()), ours[1]


def on_cores(count: int, function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` in a fresh process that sees only `count` cores, and no accelerator."""
    os.sched_setaffinity(0, CORES[:count])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _cpu_only) as pool:
            return pool.submit(function, *args).result()
    finally:
        os.sched_setaffinity(0, CORES)


def _cpu_only() -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    jax.config.update("jax_platforms", "cpu")


def cold_command_seconds() -> float:
    command = [Path(sys.executable).with_name("imedrl"), "run", "river-swim-6", "--out"]
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        subprocess.run([*command, folder], check=True, capture_output=True)
        return time.perf_counter() - began


def report_per_core(envs: list[str]) -> None:
    print("\nOne core, µs per step, compilation excluded\n")
    print("| Environment | Peer, T = 5000 | Ours | Ratio | Peer, T = 1e6 | Ours | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for env in envs:
        pairs = 1e6 * np.reshape(on_cores(1, compare, env), (2, 2))
        ratios.append(pairs[:, 0] / pairs[:, 1])
        cells = [f"{peer:,.0f} | {ours:.3g} | {peer / ours:,.0f}" for peer, ours in pairs]
        print(f"| {env} | {' | '.join(cells)} |", flush=True)
    short, long = np.exp(np.log(ratios).mean(0))
    print(f"| Geometric mean | | | {short:,.0f} | | | {long:,.0f} |")


def report_all_cores() -> None:
    cores = len(CORES)
    print(f"\n{cores} cores against one, 256 seeds\n")
    for env, horizon in ("river-swim-6", SHORT), ("river-swim-6", 100_000), ("two-room", SHORT):
        one, many = (on_cores(n, our_seconds_per_step, env, horizon, 256) for n in (1, cores))
        print(f"{env}, T = {horizon:,}: {one / many:.2f} times", flush=True)
    ours = on_cores(cores, cold_command_seconds)
    peer = on_cores(1, peer_seconds_per_step, "river-swim-6", SHORT, 0).sum() * 256 / cores
    print(
        f"\n`imedrl run river-swim-6`, cold: {ours:.1f} s. The peer, from one run scaled to 256 "
        f"on {cores} cores: {peer:.0f} s, {peer / ours:.0f} times as long."
    )


def report_accelerator() -> None:
    print(f"\n{jax.devices()[0].device_kind}, river-swim-6, T = {SHORT}\n")
    for seeds in 256, 4096, 65_536:
        rate = 1e-6 / our_seconds_per_step("river-swim-6", SHORT, seeds)
        print(f"{seeds:,} seeds: {rate:,.1f} million steps a second", flush=True)


def main(
    envs: Annotated[list[str] | None, typer.Argument(help="By default, every preset.")] = None,
) -> None:
    """Print the tables of docs/performance.md."""
    print(f"JAX {jax.__version__}, Python {platform.python_version()}, {platform.machine()}")
    if jax.default_backend() != "cpu":
        report_accelerator()
    if importlib.util.find_spec("statisticalrl_learners") is None:
        sys.exit("Install the peer first: pip install --no-deps statisticalrl-learners==2.2507 six")
    report_per_core(envs or list(ij.envs.PRESETS))
    report_all_cores()


if __name__ == "__main__":
    typer.run(main)
