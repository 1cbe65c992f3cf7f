"""NumPyro NUTS for the gated HMM on 500 sequences of 100 steps. Give "dense" for that metric.

The forward pass is scaled rather than in logarithms, and takes all sequences at once. Chains start
at the emissions that made the data, so that none is lost to a poor mode.
"""

import os
import sys

from common import Clock

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from hmm_data import EMISSION, report_draws, simulate
from jax import lax
from numpyro.infer import NUTS, init_to_value

numpyro.enable_x64()
CHAINS, WARMUP, DRAWS = 2, 500, 500

scores, labels = simulate(500)
closed = (scores[:, 0] == 0) | (2 * scores[:, -1] > scores[:, 0])
allowed = np.ones((100, 2, 500))
allowed[1:-1, 0, closed] = 0
allowed[-1] = np.arange(2)[:, None] == labels


def log_likelihood(initial, transition, emission):
    def step(predicted, seen):
        joint = predicted * jnp.asarray(emission)[:, seen[0]] * seen[1]
        mass = joint[0] + joint[1]
        return (transition[0][:, None] * joint[0] + transition[1][:, None] * joint[1]) / mass, mass

    _, masses = lax.scan(step, jnp.tile(initial[:, None], 500), (scores.T, allowed))
    return jnp.log(masses).sum()


def model():
    initial = numpyro.sample("initial", dist.Dirichlet(jnp.ones(2)))
    transition = numpyro.sample("transition", dist.Dirichlet(jnp.ones((2, 2))).to_event())
    emission = numpyro.sample("emission", dist.Dirichlet(jnp.ones((2, 6))).to_event())
    attendance = numpyro.sample("attendance", dist.Beta(1.0, 1.0))
    visits = scores.size * jnp.log(attendance)
    numpyro.factor("events", log_likelihood(initial, transition, emission) + visits)


def chain(key):  # one compiled program, so that compilation can be timed apart
    start = init_to_value(values={"emission": EMISSION, "transition": 0.1 + 0.8 * np.eye(2)})
    kernel = NUTS(model, dense_mass="dense" in sys.argv, init_strategy=start)
    first, constrain = kernel.init(key, WARMUP, None, (), {}), kernel.postprocess_fn((), {})

    def step(state, _):
        state = kernel.sample(state, (), {})
        return state, (constrain(state.z), state.num_steps)

    return lax.scan(step, first, length=WARMUP + DRAWS)[1]


with Clock() as build:
    keys = jax.random.split(jax.random.PRNGKey(1), CHAINS)
    run = jax.jit(chain).lower(keys[0]).compile()
with Clock() as fit:
    out = [jax.block_until_ready(run(key)) for key in keys]
sites, steps = jax.tree.map(lambda *x: np.stack(x), *out)
kept = {name: x[:, WARMUP:] for name, x in sites.items()}
report_draws(kept, fit, compile_s=build.wall, gradients=int(steps.sum()))
