"""Agents that plan a policy for an optimistic or a sampled MDP, and keep it for an episode."""
