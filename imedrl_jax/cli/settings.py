"""The options that `imedrl run` and `imedrl sweep` share."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imedrl_jax.cli.console import print_summary
from imedrl_jax.common.errors import InputError, canonical_name, whole_number
from imedrl_jax.experiments.arguments import MAX_HORIZON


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
    def read(cls, options: Mapping[str, Any]) -> "Settings":
        """From all of a command's options."""
        out = options["out"] and Path(options["out"])
        if options["resume"] and not (out and (options["overwrite"] or out.is_dir())):
            raise InputError("--resume needs the --out folder of an earlier run.")
        return cls(
            agents=list(options["agents"] or ["imed-rl"]),
            seeds=whole_number(options["seeds"], "--seeds"),
            horizon=whole_number(options["horizon"], "--horizon", most=MAX_HORIZON),
            table=canonical_name(options["table"], ("text", "csv", "latex"), "kind of table"),
            out=out,
            **{name: options[name] for name in ("key", "paired", "overwrite", "resume")},
        )

    def print_summary(self, title: str, results: Any, first_agent: str) -> None:
        heading = f"Regret at T = {self.horizon:,} on {title}"
        print_summary(heading, results, self.table, first_agent if self.paired else None)

    @property
    def recorded(self) -> dict[str, Any]:
        """For settings.json."""
        return {"seeds": self.seeds, "horizon": self.horizon, "key": self.key}
