"""Agents as they are typed on the command line: NAME, or NAME:PARAMETER=VALUE,..."""

import re
from collections.abc import Iterable
from typing import Any

from imedrl_jax.agents import AGENTS, StagedAgent, make_agent, task_for
from imedrl_jax.agents.parameters import parameters_of
from imedrl_jax.errors import InputError, canonical_name
from imedrl_jax.mdp import MDP

_WORDS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    "none": None,
}


def read_agents(texts: Iterable[str], mdp: MDP) -> dict[str, StagedAgent]:
    """Each agent under a tidy form of its text, checked against the MDP."""
    agents = dict(map(_read_agent, texts))
    for agent in agents.values():
        agent.check(mdp.task)
        task_for(agent, mdp)
    return agents


def _read_agent(text: str) -> tuple[str, StagedAgent]:
    name, *settings = re.split(r"[:,;\s]+", re.sub(r"\s*=\s*", "=", text).strip(":,; "))
    name, values = canonical_name(name, AGENTS, "agent"), {}
    known = [parameter.name for parameter in parameters_of(make_agent(name))]
    for setting in settings:
        key, _, value = setting.partition("=")
        if not known:
            raise InputError(f"{name} has no parameters: leave out {setting!r}.")
        if not value:
            raise InputError(
                f"In {text!r}, write each parameter as NAME=VALUE, with a decimal point."
            )
        if (key := canonical_name(key, known, f"parameter of {name}")) in values:
            raise InputError(f"{text!r} sets {key} twice. To compare values, repeat --agent.")
        values[key] = _read_value(value.lower())
    label = ",".join(f"{key}={show_value(value)}" for key, value in values.items())
    return f"{name}:{label}" if label else name, make_agent(name, **values)


def _read_value(text: str) -> Any:
    try:
        number = float(text)
    except ValueError:
        return _WORDS.get(text, text)
    return int(number) if number.is_integer() and abs(number) < 2**31 else number


def show_value(value: Any) -> str:
    """A value as it would be typed."""
    return str(value).lower()
