"""Kernels at given parameter values: their sums over histories, links and simulation."""
