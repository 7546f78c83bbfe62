"""MDPs as plain arrays by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from imedrl_jax import rewards
from imedrl_jax.common.errors import InputError
from imedrl_jax.io.archive import prefixed, under
from imedrl_jax.mdp import MDP


class OwnLaw(rewards.Constant):
    """What a file keeps of a user's reward law: its means."""

    def sample(self, pair: Any, noise: Any) -> Any:
        raise InputError("A file cannot hold your own reward law, so these runs cannot go on.")

    def atoms(self) -> Any:
        raise InputError("A file cannot hold your own reward law.")


_LAWS = {name: getattr(rewards, name) for name in rewards.__all__} | {"OwnLaw": OwnLaw}


def mdp_arrays(mdp: MDP, whole: bool = False) -> dict[str, Any]:
    """Unless it must be kept `whole`, a user's own reward law is reduced to its means."""
    law: Any = mdp.rewards
    if type(law) not in _LAWS.values():
        if whole:
            raise InputError(f"A file cannot hold {type(law).__name__}: use a law from ij.rewards.")
        law = OwnLaw(value=law.mean)
    tables = {name: getattr(mdp, name) for name in ("transitions", "initial", "available")}
    tables |= prefixed("rewards/", vars(law))
    tables |= {"reward_law": type(law).__name__, "reward_range": mdp.reward_range}
    return {name: np.asarray(table) for name, table in tables.items()}


def stored_law(arrays: Mapping[str, Any]) -> rewards.RewardLaw:
    return _LAWS[str(arrays["reward_law"])](**under("rewards/", arrays))


def stored_mdp(arrays: Mapping[str, Any]) -> MDP:
    """Unchecked, so it may be a stack."""
    low, high = arrays["reward_range"].tolist()
    tables = {name: arrays[name] for name in ("transitions", "initial", "available")}
    return MDP(**tables, rewards=stored_law(arrays), reward_range=(low, high))
