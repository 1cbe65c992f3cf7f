"""From posterior draws to estimates and bands."""
