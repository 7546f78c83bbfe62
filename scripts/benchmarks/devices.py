"""More than one core, and accelerators."""

import subprocess
import sys
import tempfile
from pathlib import Path

import jax

import imedrl_jax as ij
from benchmarks import peer
from benchmarks.learners import SHORT
from benchmarks.timing import CORES, on_cores, seconds, seconds_per_step


def _imed_rl(env: str, horizon: int, seeds: int) -> float:
    return seconds_per_step(ij.make_env(env), ij.IMEDRL(), horizon, seeds)


def _cold_command() -> float:
    command = [Path(sys.executable).with_name("imedrl"), "run", "river-swim-6", "--out"]
    with tempfile.TemporaryDirectory() as folder:
        return seconds(lambda: subprocess.run([*command, folder], check=True, capture_output=True))


def _peer_run() -> float:
    return peer.step_seconds("imed-rl", ij.make_env("river-swim-6"), SHORT).sum()


def cores() -> None:
    count = len(CORES)
    print(f"\n{count} cores against one, 256 seeds\n")
    for env, horizon in ("river-swim-6", SHORT), ("river-swim-6", 100_000), ("two-room", SHORT):
        one, many = (on_cores(n, _imed_rl, env, horizon, 256) for n in (1, count))
        print(f"{env}, T = {horizon:,}: {one / many:.2f} times", flush=True)
    ours, theirs = on_cores(count, _cold_command), on_cores(1, _peer_run) * 256 / count
    print(
        f"\n`imedrl run river-swim-6`, cold: {ours:.1f} s. The peer, from one run scaled to 256 "
        f"on {count} cores: {theirs:.0f} s, {theirs / ours:.0f} times as long."
    )


def accelerator() -> None:
    if jax.default_backend() == "cpu":
        print("\nNo accelerator.")
        return
    print(f"\n{jax.devices()[0].device_kind}, river-swim-6, T = {SHORT}\n")
    for seeds in 256, 4096, 65_536:
        rate = 1e-6 / _imed_rl("river-swim-6", SHORT, seeds)
        print(f"{seeds:,} seeds: {rate:,.1f} million steps a second", flush=True)
