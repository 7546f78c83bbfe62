"""`load_mdp` and `save_mdp`."""

import io
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from imedrl_jax.envs.grids import grid
from imedrl_jax.errors import InputError, plain_name
from imedrl_jax.io import edge_list
from imedrl_jax.io.archive import PathLike, reading, replacing, write_archive
from imedrl_jax.io.csv_table import find_header
from imedrl_jax.io.outcomes import range_for
from imedrl_jax.io.recipes import mdp_arrays, same_kind, stored_law
from imedrl_jax.io.spreadsheets import write_csv
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.tables import make_mdp

FORMAT_VERSION = 1
MAX_TEXT_BYTES, MAX_ARCHIVE_BYTES = 200_000_000, 8_000_000_000

_ARRAYS = {
    "P": ("p", "t", "transitions", "transition"),
    "R": ("r", "rewards", "reward", "meanrewards"),
    "available": ("available",),
    "initial": ("initial",),
    "reward_range": ("rewardrange",),
}


def load_mdp(
    path: PathLike, *, rewards: str = "constant", reward_range: Any = None, initial: Any = None
) -> MDP:
    """Read an `.npz` archive, a CSV edge list or a text grid. docs/environments.md has the forms.

    Args:
        path: The file.
        rewards: "constant" takes rewards as they are. With "bernoulli", they are means.
        reward_range: By default the file's, else (0, 1) if that holds the rewards, else their own.
        initial: The first state or its distribution. By default the file's, else state 0.
    """
    path = Path(path)
    options = {"rewards": rewards, "reward_range": reward_range, "initial": initial}
    if path.suffix.lower() == ".npz" or zipfile.is_zipfile(path):
        with reading(path, "an archive of an MDP", FORMAT_VERSION) as archive:
            return _read_archive(path, archive, **options)
    try:
        return _read_text(path, options)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def save_mdp(mdp: MDP, path: PathLike, *, overwrite: bool = False) -> None:
    """Write an MDP as `.npz`, `.csv` or `.txt`. A format that would lose part of it is refused."""
    mdp, suffix = as_mdp(mdp), Path(path).suffix.lower()
    if suffix == ".npz":
        arrays = mdp_arrays(mdp, whole=True) | ({"layout": mdp.layout} if mdp.layout else {})
        write_archive(path, {"format_version": FORMAT_VERSION} | arrays, overwrite)
    elif suffix == ".csv":
        rows = edge_list.edge_list_rows(mdp)
        write_csv(path, next(rows), rows, overwrite)
    elif suffix == ".txt":
        if not (mdp.layout and _is_plain_grid(mdp, mdp.layout)):
            raise InputError("Text holds only a grid with the default settings: save as .npz.")
        with replacing(path, overwrite) as file:
            file.write("".join(f"{row}\n" for row in mdp.layout).encode())
    else:
        raise InputError(f"The name {path} must end in .npz, .csv or .txt.")


def _is_plain_grid(mdp: MDP, layout: tuple[str, ...]) -> bool:
    plain = grid(layout)
    tables = zip(jax.tree.leaves(mdp), jax.tree.leaves(plain), strict=True)
    return same_kind(mdp, plain) and all(np.allclose(x, y, 1e-6, 0) for x, y in tables)


def _read_archive(path: Path, archive: Any, rewards: str, reward_range: Any, initial: Any) -> MDP:
    if sum(member.file_size for member in archive.zip.infolist()) > MAX_ARCHIVE_BYTES:
        raise InputError(f"{path} unpacks to more than the limit, {MAX_ARCHIVE_BYTES / 1e9:g} GB.")
    names = {plain_name(name): name for name in archive}
    found = {ours: names[x] for ours, theirs in _ARRAYS.items() for x in theirs if x in names}
    tables = {name: archive[x] for name, x in found.items()}
    if "reward_law" in archive:
        law = stored_law(archive)
        tables |= {"rewards": law} if rewards == "constant" else {"R": law.mean, "rewards": rewards}
    elif {"P", "R"} <= set(tables):
        P, R = tables["P"], tables["R"]
        bounds = range_for(R[P > 0] if R.shape == P.shape else R)
        tables = {"rewards": rewards, "reward_range": bounds} | tables
    else:
        raise InputError(
            f"{path} must hold arrays named P [S, A, S] and R [S, A], but has "
            f"{', '.join(list(archive)[:6]) or 'none'}. Save a spreadsheet as CSV."
        )
    given = {"reward_range": reward_range, "initial": initial}
    mdp = make_mdp(**tables | {name: x for name, x in given.items() if x is not None})
    if "reward_law" in archive and tables["P"].dtype == mdp.transitions.dtype:
        # Normalised a second time, a last bit could change, and with it a run.
        start = mdp.initial if initial is not None else jnp.asarray(tables["initial"])
        mdp = replace(mdp, transitions=jnp.asarray(tables["P"]), initial=start)
    return replace(mdp, layout=tuple(archive["layout"].tolist()) if "layout" in archive else None)


def _read_text(path: Path, options: dict[str, Any]) -> MDP:
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"A text file may have {MAX_TEXT_BYTES / 1e6:g} MB at most. Use .npz.")
    if (text := from_bytes(data).best()) is None:
        raise InputError("This is neither text nor an .npz archive.")
    lines = list(io.StringIO(str(text), newline=None))
    if header := find_header(lines, edge_list.COLUMNS):
        return edge_list.read_edge_list(lines, header, **options)
    return _read_grid(lines, **options)


def _read_grid(lines: list[str], rewards: str, reward_range: Any, initial: Any) -> MDP:
    """Cells may be separated as a spreadsheet saves them, and a title may stand above."""
    rows = [re.sub(r"""[\s,;"|]""", "", line) for line in lines]
    drawn = [2 * len(re.findall("[#.SGsg]", row)) > len(row) for row in rows]
    if not any(drawn):
        raise InputError(
            "There is neither a header with state, action, next state, probability and reward, "
            "nor a grid drawn with #, ., S and G."
        )
    first = drawn.index(True)
    if first and len(rows[first - 1]) == len(rows[first]) and re.search("[#.]", rows[first - 1]):
        first -= 1  # more likely a mistyped row than a title
    mdp = grid([""] * first + rows[first:])
    if (rewards, reward_range) == ("constant", None) and initial is None:
        return mdp
    options = {"reward_range": mdp.reward_range if reward_range is None else reward_range}
    options["initial"] = mdp.initial if initial is None else initial
    return replace(
        make_mdp(mdp.transitions, mdp.mean_rewards, rewards=rewards, **options), layout=mdp.layout
    )
