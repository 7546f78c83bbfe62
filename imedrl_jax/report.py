"""The folder that `imedrl run` writes."""

import csv
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from imedrl_jax.errors import InputError
from imedrl_jax.plotting import plot_regret
from imedrl_jax.simulation import Result
from imedrl_jax.summary import Summary, summarise

_SETTINGS, _TABLE, _PLOT = "settings.json", "regret.csv", "regret.png"


class Report:
    """A folder, claimed before the work starts so that no run is wasted and none overwritten."""

    def __init__(self, folder: Path, settings: dict[str, Any], overwrite: bool) -> None:
        self.folder, self._settings, self._overwrite = folder, settings, overwrite
        for name in (_SETTINGS, _TABLE, _PLOT, *(f"{agent}.npz" for agent in settings["agents"])):
            if (path := folder / name).exists() and not overwrite:
                raise InputError(f"{path} exists. Choose another --out, or add --overwrite.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(
                f"Cannot write in the folder {folder} ({error.strerror}). Choose another --out."
            ) from None

    def add(self, agent: str, result: Result) -> None:
        """Store one agent's runs at once, so that they outlast an interruption of the next."""
        result.save(self.folder / f"{agent}.npz", overwrite=self._overwrite)
        (self.folder / _SETTINGS).write_text(json.dumps(self._settings, indent=2) + "\n")

    def finish(self, results: Mapping[str, Result], title: str) -> None:
        """Write the table and the plot."""
        from matplotlib.figure import Figure

        with (self.folder / _TABLE).open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["agent", *Summary._fields])
            for agent, result in results.items():
                for time, *numbers in zip(*summarise(result), strict=True):
                    table.writerow([agent, time, *(f"{x:.7g}" for x in numbers)])
        figure = Figure(figsize=(6.4, 4.2), layout="constrained")
        plot_regret(results, figure.subplots()).set_title(title, parse_math=False)
        figure.savefig(self.folder / _PLOT, dpi=150)
