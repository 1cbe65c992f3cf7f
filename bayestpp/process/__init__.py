"""What every process shares: the next-event law, its inversion, and simulation."""
