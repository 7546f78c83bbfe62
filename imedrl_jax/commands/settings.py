"""The options that `imedrl run` and `imedrl sweep` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imedrl_jax.commands.console import print_summary
from imedrl_jax.errors import InputError, canonical_name, whole_number
from imedrl_jax.simulation.arguments import MAX_HORIZON


@dataclass(frozen=True, kw_only=True)
class Settings:
    agents: list[str]
    seeds: int
    horizon: int
    key: int
    table: str
    paired: bool
    out: Path | None
    overwrite: bool
    resume: bool

    @classmethod
    def read(
        cls, agents: list[str] | None, seeds: float, horizon: float, table: str, **rest: Any
    ) -> "Settings":
        if rest["resume"] and not (rest["out"] and (rest["overwrite"] or rest["out"].is_dir())):
            raise InputError("--resume needs the --out folder of an earlier run.")
        return cls(
            agents=agents or ["imed-rl"],
            seeds=whole_number(seeds, "--seeds"),
            horizon=whole_number(horizon, "--horizon", most=MAX_HORIZON),
            table=canonical_name(table, ("text", "csv", "latex"), "kind of table"),
            **rest,
        )

    def print_summary(self, title: str, results: Any, first_agent: str) -> None:
        heading = f"Regret at T = {self.horizon:,} on {title}"
        print_summary(heading, results, self.table, first_agent if self.paired else None)

    @property
    def recorded(self) -> dict[str, Any]:
        """For settings.json."""
        return {"seeds": self.seeds, "horizon": self.horizon, "key": self.key}
