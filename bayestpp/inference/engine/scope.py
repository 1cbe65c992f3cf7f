"""Borrowing the global state of Pyro and torch, and giving it back."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyro
import torch
from torch.distributions import Distribution

PYRO_LOCK = threading.RLock()
"""Held while anything uses Pyro's handler stack, its parameter store or torch's generator."""


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Hold `PYRO_LOCK` and seed torch's generator, restoring its state afterwards."""
    with PYRO_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def unvalidated() -> Iterator[None]:
    """Hold `PYRO_LOCK` and skip the argument checks of distributions."""
    with PYRO_LOCK:
        torch_flag = Distribution._validate_args  # Pyro would overwrite it with its own
        try:
            with pyro.validation_enabled(False):
                yield
        finally:
            Distribution.set_default_validate_args(torch_flag)
