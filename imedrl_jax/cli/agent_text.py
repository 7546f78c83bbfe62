"""Agents as they are typed: NAME or MODULE.CLASS, and then any :PARAMETER=VALUE,..."""

import importlib
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import is_dataclass
from typing import Any

from imedrl_jax.agents import AGENTS, make_agent, task_for
from imedrl_jax.agents.parameters import parameters_of, with_parameter
from imedrl_jax.common.errors import InputError, canonical_name
from imedrl_jax.experiments.arguments import as_agent, check_against
from imedrl_jax.mdp import MDP

_WORDS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    "none": None,
}


def read_agents(texts: Iterable[str], mdp: MDP) -> dict[str, Any]:
    """Each agent under a tidy form of its text, checked against the MDP."""
    agents = dict(map(_read_agent, texts))
    for agent in agents.values():
        check_against(as_agent(agent).value, mdp.task)
        task_for(agent, mdp)
    return agents


def _read_agent(text: str) -> tuple[str, Any]:
    name, *settings = re.split(r"[:,;\s]+", re.sub(r"\s*=\s*", "=", text).strip(":,; "))
    own, values = "." in name, {}
    name = name if own else canonical_name(name, AGENTS, "agent")
    known = [] if own else [parameter.name for parameter in parameters_of(make_agent(name))]
    for setting in settings:
        key, _, value = setting.partition("=")
        if not (known or own):
            raise InputError(f"{name} has no parameters: leave out {setting!r}.")
        if not value:
            raise InputError(
                f"In {text!r}, write your own agent as MODULE.CLASS, and each parameter as "
                "NAME=VALUE, with a decimal point."
            )
        if (key := key if own else canonical_name(key, known, f"parameter of {name}")) in values:
            raise InputError(f"{text!r} sets {key} twice. To compare values, repeat --agent.")
        values[key] = _read_value(value if own else value.lower())
    label = ",".join(f"{key}={show_value(value)}" for key, value in values.items())
    agent = _imported(name, values) if own else make_agent(name, **values)
    return f"{name}:{label}" if label else name, agent


def _imported(name: str, values: dict[str, Any]) -> Any:
    """A class or a function is called. As under `python -m`, the working folder is searched."""
    sys.path[:0] = [os.getcwd()] * (os.getcwd() not in sys.path)
    module, _, attribute = name.rpartition(".")
    try:
        found = getattr(importlib.import_module(module), attribute)
        if callable(found) and not is_dataclass(found) and not hasattr(found, "check"):
            return found(**values)
        agent = found() if isinstance(found, type) else found
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot make the agent {name}: {error}. For a class Mine in agent.py, give agent.Mine."
        ) from None
    for key, value in values.items():
        agent = with_parameter(agent, key, value)
    return agent


def _read_value(text: str) -> Any:
    try:
        number = float(text)
    except ValueError:
        return _WORDS.get(text.lower(), text)
    return int(number) if number.is_integer() and abs(number) < 2**31 else number


def show_value(value: Any) -> str:
    """A value as it would be typed."""
    return value if isinstance(value, str) else str(value).lower()
