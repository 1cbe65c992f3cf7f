"""Linear-time recursions and their gradients: arrays in, arrays out."""
