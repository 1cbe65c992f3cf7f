"""One order for the hidden states of a fit, chosen before sampling starts."""

import numpy as np
import torch

from bayestpp.inference import engine
from bayestpp.models.base import Model
from bayestpp.models.hidden.states import HiddenStates


def in_one_order(target: engine.Target, model: Model) -> engine.Target:
    """`target`, now starting from the peaks that it leads to, each with its states in order.

    Two peaks that differ by a swap of states are one solution. Taken for rivals, they would send
    chains to where the sampler's coordinates do not fit, and then look like a failure to mix.
    """
    swappable = isinstance(model, HiddenStates) and len(model.interchangeable) < model.num_states
    if not (swappable and target.starts[1:] and (gaussian := engine.laplace(target)).converged):
        return target
    peaks = target.values(np.array([gaussian.mean, *gaussian.rivals]), gaussian.widths)
    ordered = model.align(model.complete({name: torch.tensor(x) for name, x in peaks.items()}))
    transforms = target.transforms(target.starts[0], target.log_widths)
    parts = [transforms[name].inv(ordered[name]).reshape(len(x), -1) for name, x in peaks.items()]
    if (starts := torch.cat(parts, 1)).isfinite().all():
        target.starts = list(starts.numpy())
    return target
