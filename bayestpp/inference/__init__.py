"""Fitting by NUTS, SVI and MAP, and the posterior that results."""
