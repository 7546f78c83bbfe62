"""The fused driver: on a CPU, in CUDA's compiler, and on a GPU."""

import io
import re
import statistics

import jax
import numpy as np

import imedrl_jax as ij
from benchmarks.learners import SHORT
from benchmarks.timing import CORES, on_cores, print_table, seconds, seconds_per_step, warm_seconds
from imedrl_jax._kernels import cuda
from imedrl_jax.drivers import fused
from imedrl_jax.experiments.cells import Cells
from imedrl_jax.experiments.design import SOLE, Design


def _nanoseconds(env: str, horizon: int, seeds: int) -> list[float]:
    given = ij.make_env(env), ij.IMEDRL(), horizon, seeds
    return [1e9 * seconds_per_step(*given, driver=x) for x in ("serial", "fused")]


def on_a_cpu() -> None:
    cases = [("river-swim-6", SHORT, 256), ("river-swim-6", 10**6, 16)]
    cases += [(env, SHORT, 64) for env in ("four-room", "two-room", "grid-16x16")]
    print_table(
        "`imed-rl` on one core, ns a step",
        ("Environment", "T", "`serial`", "`fused`"),
        ([*case[:2], *on_cores(1, _nanoseconds, *case)] for case in cases),
    )


def _compiled(mdp: ij.MDP, name: str) -> list[tuple[float, int]]:
    """Seconds, and the bytes of a thread's frame, for each kind of card."""
    try:
        setup = Cells(Design.of_one(mdp, ij.make_agent(name), SHORT, 1, 0).recipes[SOLE]).setup(0)
    except ij.InputError:  # the agent is not for this MDP
        return []
    runs = jax.eval_shape(jax.vmap(setup.start), jax.random.split(jax.random.key(0), 1))
    text, found = fused.kernel(setup, runs, jax.tree.map(lambda _: False, setup)).source.text, []
    for card in "sm_80", "sm_90":
        log = io.StringIO()
        took = seconds(
            lambda *x: cuda.compiled(*x, ptxas_options="-v", no_cache=True), text, card, log
        )
        found.append((took, max(map(int, re.findall(r"(\d+) bytes stack frame", log.getvalue())))))
    return found


def nvrtc() -> None:
    def row(name: str) -> list[str | float]:
        mdps = [ij.envs.bandit([0.2, 0.5, 0.4])] if name == "imed" else presets
        times, frames = zip(*(x for mdp in mdps for x in _compiled(mdp, name)), strict=True)
        jax.clear_caches()
        return [name, statistics.median(times), max(times), max(frames)]

    presets = list(map(ij.make_env, ij.envs.PRESETS))
    print_table(
        "NVRTC for sm_80 and sm_90, over the presets",
        ("Agent", "Median, s", "Longest, s", "Largest frame, bytes"),
        map(row, ij.agents.AGENTS),
    )


def _speeds(env: str, horizon: int, seeds: int, driver: str) -> list[float]:
    """Million steps a second: with the results left on the card, and through `simulate`."""
    mdp, agent = ij.make_env(env), ij.IMEDRL()
    runs = jax.jit(jax.vmap(lambda key: ij.run(mdp, agent, key, horizon, driver=driver)))
    inside = warm_seconds(runs, jax.random.split(jax.random.key(0), seeds))
    whole = seconds_per_step(mdp, agent, horizon, seeds, driver=driver)
    return [1e-6 * horizon * seeds / inside, 1e-6 / whole]


def _sweep_seconds() -> float:
    mdp, epsilon = ij.make_env("river-swim-6"), np.geomspace(1e-5, 1e-1, 16)
    return warm_seconds(ij.sweep, mdp, {"imed-rl": ij.IMEDRL()}, epsilon, 100_000, 256)


def accelerator() -> None:
    if jax.default_backend() != "gpu":
        print("\nNo GPU.")
        return
    cases = [("river-swim-6", SHORT, seeds, "fused") for seeds in (256, 4096, 65_536)]
    cases += [("river-swim-6", 10**6, 256, "fused")]
    cases += [
        (env, 500, seeds, driver)  # on both sides of the rule that chooses between the two
        for env in ("river-swim-6", "two-room", "grid-12x12")
        for seeds in (256, 4096)
        for driver in ("fused", "lockstep")
    ]
    print_table(
        f"`imed-rl` on {jax.devices()[0].device_kind}, million steps a second",
        ("Environment", "T", "Seeds", "Driver", "`jit(vmap(run))`", "`simulate`"),
        ([*case, *_speeds(*case)] for case in cases),
    )
    card, cores = _sweep_seconds(), on_cores(len(CORES), _sweep_seconds)
    print(
        f"\n16 ε by 256 seeds at T = 1e5: {card:.3g} s, against {cores:.3g} s on {len(CORES)} "
        f"cores, or {cores / card:.3g} times as fast."
    )
