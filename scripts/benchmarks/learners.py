"""Our agents beside the peer's."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import imedrl_jax as ij
from benchmarks import peer
from benchmarks.timing import on_cores, print_table, seconds_per_step

SHORT, MEDIUM, LONG = 5000, 100_000, 1_000_000
PEER_WINDOW = range(10_000, 20_000)
"""The cost of the peer's IMED-RL over these steps stands for its cost at longer horizons."""

PAPER = list(ij.envs.PRESETS)[:9]
GENERAL = [name for name in ij.agents.AGENTS if name not in ("imed", "ucycle", "imed-cycles")]


def _imed_rl(env: str) -> list[float]:
    mdp, agent = ij.make_env(env), ij.IMEDRL()
    first = peer.step_seconds("imed-rl", mdp, PEER_WINDOW.stop)
    short = np.mean([first[:SHORT], peer.step_seconds("imed-rl", mdp, SHORT, seed=1)])
    ours = seconds_per_step(mdp, agent, SHORT, 64), seconds_per_step(mdp, agent, LONG, 4)
    return [short, ours[0], first[PEER_WINDOW].mean(), ours[1]]


def imed_rl() -> None:
    def rows() -> Iterator[list[Any]]:
        ratios = []
        for env in PAPER:
            short, long = 1e6 * np.reshape(on_cores(1, _imed_rl, env), (2, 2))
            ratios.append([short[0] / short[1], long[0] / long[1]])
            yield [env, *short, ratios[-1][0], *long, ratios[-1][1]]
        means = np.exp(np.log(ratios).mean(0))
        yield ["Geometric mean", "", "", means[0], "", "", means[1]]

    header = "Environment", "Peer, T = 5000", "Ours", "Ratio", "Peer, T = 1e6", "Ours", "Ratio"
    print_table("IMED-RL on one core, µs per step", header, rows())


def _beside_peer(name: str, env: str, horizon: int, seeds: int) -> list[Any]:
    mdp = ij.make_env(env)
    ours = 1e6 * seconds_per_step(mdp, ij.make_agent(name), horizon, seeds)
    if name == "imed-rl":
        theirs = 1e6 * peer.step_seconds(name, mdp, PEER_WINDOW.stop)[PEER_WINDOW].mean()
    elif name in peer.NAMES:
        theirs = 1e6 * peer.step_seconds(name, mdp, horizon).mean()
    else:
        return ["", ours, ""]
    return [theirs, ours, theirs / ours]


def _agent_row(name: str) -> list[Any]:
    cells = [_beside_peer(name, env, MEDIUM, 16) for env in ("river-swim-6", "four-room")]
    return [f"`{name}`", *cells[0], *cells[1]]


def agents() -> None:
    header = "Agent", "Peer, river-swim-6", "Ours", "Ratio", "Peer, four-room", "Ours", "Ratio"
    rows = (on_cores(1, _agent_row, name) for name in GENERAL)
    print_table("Every agent on one core, T = 1e5, µs per step", header, rows)
    theirs, ours, ratio = on_cores(1, _beside_peer, "ucrl2", "river-swim-6", LONG, 16)
    print(
        f"\nucrl2 on river-swim-6, T = 1e6: {theirs:.3g} against {ours:.3g} µs, {ratio:.0f} times"
    )
