"""Sequences packed end to end, their roles and windows, and the readers that make them."""
