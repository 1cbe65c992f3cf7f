"""Baselines and kernels, from which models are put together."""
