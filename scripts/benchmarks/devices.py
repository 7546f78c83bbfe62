"""More than one core."""

import imedrl_jax as ij
from benchmarks import peer
from benchmarks.interfaces import command_seconds
from benchmarks.learners import SHORT
from benchmarks.timing import CORES, on_cores, seconds_per_step


def _imed_rl(env: str, horizon: int, seeds: int) -> float:
    return seconds_per_step(ij.make_env(env), ij.IMEDRL(), horizon, seeds)


def _peer_run() -> float:
    return peer.step_seconds("imed-rl", ij.make_env("river-swim-6"), SHORT).sum()


def cores() -> None:
    count = len(CORES)
    print(f"\n{count} cores against one, 256 seeds\n")
    for env, horizon in ("river-swim-6", SHORT), ("river-swim-6", 100_000), ("two-room", SHORT):
        one, many = (on_cores(n, _imed_rl, env, horizon, 256) for n in (1, count))
        print(f"{env}, T = {horizon:,}: {one / many:.2f} times", flush=True)
    ours, theirs = (
        on_cores(count, command_seconds, "run river-swim-6")[0],
        on_cores(1, _peer_run) * 256 / count,
    )
    print(
        f"\n`imedrl run river-swim-6`, cold: {ours:.1f} s. The peer, from one run scaled to 256 "
        f"on {count} cores: {theirs:.0f} s, {theirs / ours:.0f} times as long."
    )
