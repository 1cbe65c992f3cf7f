"""Whether a model fits, which is better, and whether its forecasts would have held."""
