from . import agents, envs, rewards
from .agents import IMEDRL, IMEDRL2022, Agent, UniformPrior, make_agent, task_for
from .bounds import (
    Analysis,
    DeterministicBound,
    LowerBound,
    analyze,
    deterministic_lower_bound,
    lower_bound,
)
from .divergence import kinf
from .envs import make_env
from .errors import InputError
from .experiments.grid import Sweep
from .experiments.resuming import resume
from .experiments.summary import compare, summarise
from .experiments.sweeping import sweep
from .experiments.table import summary_table
from .io.mdp_files import load_mdp, save_mdp
from .io.results import load_result
from .io.toolboxes import from_gymnasium, from_mdptoolbox, to_gymnasium, to_gymnax
from .mdp import MDP, Task, Transition, mix
from .planning import Solution, solve, value_iteration
from .plotting import plot_exploration, plot_heatmap, plot_policy, plot_regret, plot_sweep
from .simulation import Result, Status, run, simulate
from .tables import make_mdp

__all__ = [
    "IMEDRL",
    "IMEDRL2022",
    "MDP",
    "Agent",
    "Analysis",
    "DeterministicBound",
    "InputError",
    "LowerBound",
    "Result",
    "Solution",
    "Status",
    "Sweep",
    "Task",
    "Transition",
    "UniformPrior",
    "agents",
    "analyze",
    "compare",
    "deterministic_lower_bound",
    "envs",
    "from_gymnasium",
    "from_mdptoolbox",
    "kinf",
    "load_mdp",
    "load_result",
    "lower_bound",
    "make_agent",
    "make_env",
    "make_mdp",
    "mix",
    "plot_exploration",
    "plot_heatmap",
    "plot_policy",
    "plot_regret",
    "plot_sweep",
    "resume",
    "rewards",
    "run",
    "save_mdp",
    "simulate",
    "solve",
    "summarise",
    "summary_table",
    "sweep",
    "task_for",
    "to_gymnasium",
    "to_gymnax",
    "value_iteration",
]
