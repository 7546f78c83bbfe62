"""Pictures. Each function takes and returns Matplotlib axes, and loads Matplotlib only then."""

from imedrl_jax.plotting.policy import plot_policy
from imedrl_jax.plotting.regret import plot_regret
from imedrl_jax.plotting.sweeps import plot_heatmap, plot_sweep
from imedrl_jax.plotting.visits import plot_exploration

__all__ = ["plot_exploration", "plot_heatmap", "plot_policy", "plot_regret", "plot_sweep"]
