from . import agents, envs, rewards
from .agents import IMEDRL, IMEDRL2022, Agent, UniformPrior, make_agent, task_for
from .bounds import (
    Analysis,
    DeterministicBound,
    LowerBound,
    analyze,
    deterministic_lower_bound,
    harden,
    lower_bound,
)
from .common.errors import InputError
from .drivers.status import Status
from .envs import make_env
from .experiments.checking import check_agent
from .experiments.embedding import run
from .experiments.grid import Sweep, load_result
from .experiments.result import Result
from .experiments.resuming import resume
from .experiments.simulating import simulate, sweep
from .experiments.summary import compare, summarise
from .experiments.summary_table import summary_table
from .io.mdp_files import load_mdp, save_mdp
from .io.toolboxes import from_gymnasium, from_mdptoolbox, to_gymnasium, to_gymnax
from .mdp import MDP, Task, Transition, mix
from .mdp.tables import make_mdp
from .numerics.divergence import kinf
from .planning import Solution, solve, value_iteration
from .plotting import plot_exploration, plot_heatmap, plot_policy, plot_regret, plot_sweep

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
    "check_agent",
    "compare",
    "deterministic_lower_bound",
    "envs",
    "from_gymnasium",
    "from_mdptoolbox",
    "harden",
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
