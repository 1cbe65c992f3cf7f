"""The Pyro model contract and one module per family."""
