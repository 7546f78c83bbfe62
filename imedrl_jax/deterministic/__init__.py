"""The mathematics of deterministic MDPs (Tranos and Proutiere), for their bounds and agents.

An edge is an available pair, and a cycle is a simple one. Edges are numbered s·A + a.
"""
